"""Positions that were worked out by hand. The default game's kernel serves nearly all of them."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import warpenv
from tests.grids.comparing import assert_same_distribution, picture, put, state
from tests.hanabi.playing import make_moves, peeking_moves
from warpenv.envs.hanabi.tables import NO_CARD
from warpenv.registry import resolve

COLOURS = "RYGWB"
DISCARD, PLAY, COLOUR, RANK, PASS = 0, 5, 10, 15, 20  # the first move of each kind, with two players


def cards(text):
    return [5 * COLOURS.index(colour) + int(rank) - 1 for colour, rank in text.split()]


def seen(sim, step, player):
    return sim.groups["players"].observation.decode(step.obs["players"][0, player].cpu().numpy())


def allowed(step, player):
    return step.action_mask["players"][0, player].nonzero().flatten().tolist()


@pytest.fixture
def sim(device):
    sim = warpenv.make("hanabi", 1, device, autoreset="disabled")
    sim.reset(seed=0)
    put(sim, hands=[cards("R1 R2 Y5 G1 B3"), cards("R1 W4 W1 G1 W4")])
    sim.data["deck"][0, 10:12] = torch.tensor(cards("B5 Y2"))
    sim.observe()
    return sim


def test_the_opening(sim):
    step = sim.observe()
    assert step.obs["players"].shape == (1, 2, 658)
    # With every token in hand nobody may discard, and a hint must touch a card.
    assert allowed(step, 0) == [*range(PLAY, COLOUR), COLOUR, COLOUR + 2, COLOUR + 3, RANK, RANK + 3]
    assert allowed(step, 1) == [PASS]
    view = seen(sim, step, 1)
    assert view["hands"] == [[card] for card in cards("R1 R2 Y5 G1 B3")]
    assert [len(view[part]) for part in ("deck", "info_tokens", "life_tokens")] == [40, 8, 3]
    assert not any(view["last_move"].values())
    assert view["knowledge"][0]["cards"] == pytest.approx([0.06, 0.04, 0.04, 0.04, 0.02] * 5)


def test_a_card_that_fits_scores_and_the_hand_closes_up(sim):
    step = make_moves(sim, PLAY + 3)
    assert step.reward["players"].tolist() == [[1, 1]]
    assert sim.data["hands"][0, 0].tolist() == cards("R1 R2 Y5 B3 B5")
    view = seen(sim, step, 1)
    assert view["fireworks"] == cards("G1") and len(view["deck"]) == 39
    shown = {name: flags for name, flags in view["last_move"].items() if flags}
    assert shown == {"player": [1], "kind": [0], "slot": [3], "card": cards("G1"), "scored": [0]}
    assert view["knowledge"][0]["cards"][10] == pytest.approx(2 / 49)
    assert allowed(step, 0) == [PASS]


def test_a_hint_tells_of_every_card_and_moves_with_them(sim):
    step = make_moves(sim, COLOUR + 3)
    view = seen(sim, step, 1)
    shown = {name: flags for name, flags in view["last_move"].items() if flags}
    assert shown == {"player": [1], "kind": [2], "target": [0], "hint": [3], "touched": [1, 2, 4]}
    white, other = view["knowledge"][1], view["knowledge"][0]
    assert white["cards"] == pytest.approx([0] * 15 + [0.3, 0.2, 0.2, 0.2, 0.1] + [0] * 5)
    assert other["cards"][15:20] == [0] * 5 and other["cards"][0] == pytest.approx(3 / 40)
    assert (white["told"], other["told"], len(view["info_tokens"])) == ([3], [], 7)

    view = seen(sim, make_moves(sim, DISCARD + 1), 0)
    assert [card["told"] for card in view["knowledge"][5:]] == [[], [3], [], [3], []]
    assert view["discards"] == [37] and len(view["info_tokens"]) == 8  # white's first 4
    assert view["knowledge"][6]["cards"][18] == pytest.approx(1 / 9)


def test_without_a_token_there_is_no_hint(sim):
    put(sim, info_tokens=0)
    assert allowed(sim.observe(), 0) == list(range(COLOUR))


@pytest.mark.parametrize(("tokens", "gave_token"), [(7, [0]), (8, [])])
def test_a_complete_firework_gives_a_token_if_there_is_room(sim, tokens, gave_token):
    put(sim, fireworks=[0, 4, 0, 0, 0], info_tokens=tokens)
    view = seen(sim, make_moves(sim, PLAY + 2), 0)
    assert (len(view["info_tokens"]), view["last_move"]["gave_token"]) == (8, gave_token)


def test_the_last_life_takes_the_score_back(sim):
    put(sim, fireworks=[0, 2, 0, 1, 0], life_tokens=2)
    step = make_moves(sim, PLAY + 1)
    assert (step.reward["players"].tolist(), step.terminated.item()) == ([[0, 0]], False)
    assert seen(sim, step, 0)["discards"] == [3]
    step = make_moves(sim, PLAY + 1)
    assert (step.reward["players"].tolist(), step.terminated.item()) == ([[-3, -3]], True)
    assert step.episode["misplays"].item() == 2


def test_the_last_firework_ends_the_game(sim):
    put(sim, fireworks=[5, 4, 5, 5, 5])
    assert make_moves(sim, PLAY + 2).terminated.item()


def test_after_the_last_draw_everyone_moves_once_more(sim):
    put(sim, drawn=49, info_tokens=2)
    sim.observe()
    assert not make_moves(sim, DISCARD).terminated.item()
    step = make_moves(sim, DISCARD)
    view = seen(sim, step, 0)
    assert not step.terminated.item() and sim.data["hands"][0, 1, 4] == NO_CARD
    assert (view["deck"], view["short_hands"], view["hands"][4]) == ([], [1], [])
    assert not any(view["knowledge"][9]["cards"])
    assert make_moves(sim, DISCARD).terminated.item()


def test_a_player_learns_nothing_of_its_own_hand_or_the_deck(device):
    sim = warpenv.make("hanabi", 64, device)
    step, rng = sim.reset(seed=0), np.random.default_rng(0)
    for _ in range(20):
        step = make_moves(sim, peeking_moves(sim, step, rng))
    data = state(sim)
    unhinted = (data["last_move"] < COLOUR) | (data["mover"] == 1)  # a hint shows which cards it touched
    data["hands"][:, 0] = rng.integers(25, size=(64, 5))
    put(sim, hands=data["hands"], deck=data["deck"][:, ::-1])
    for kind in ("obs", "action_mask"):
        before, after = (getattr(each, kind)["players"][unhinted, 0] for each in (step, sim.observe()))
        assert len(before) > 10 and torch.equal(before, after)


def test_no_card_is_lost_and_the_return_is_the_score(device):
    sim = warpenv.make("hanabi", 64, device, autoreset="next_step")
    step, rng, games = sim.reset(seed=0), np.random.default_rng(0), 0
    for _ in range(90):
        step = make_moves(sim, peeking_moves(sim, step, rng))
        data, ended = state(sim), step.terminated.cpu().numpy()
        undrawn = np.where(np.arange(50) >= data["drawn"][:, None], data["deck"], NO_CARD)
        held = (np.hstack([undrawn, data["hands"].reshape(64, -1)])[..., None] == np.arange(25)).sum(1)
        played = (data["fireworks"][..., None] > np.arange(5)).reshape(64, -1)
        assert (held + played + data["discarded"] == [3, 2, 2, 2, 1] * 5).all()
        score = np.where(data["life_tokens"] > 0, data["fireworks"].sum(1), 0)
        np.testing.assert_array_equal(step.episode["return"]["players"][:, 0].cpu()[ended], score[ended])
        games += ended.sum()
    assert games >= 64


def test_decks_are_shuffled_fairly(device):
    sim = warpenv.make("hanabi", 4000, device)
    sim.reset(seed=0)
    decks = state(sim)["deck"]
    fair = np.random.default_rng(0).permuted(decks, axis=1)
    for place in (0, 9, 49):
        assert_same_distribution(decks[:, place].tolist(), fair[:, place].tolist())


@pytest.mark.parametrize(("players", "size", "moves"), [(3, 956, 31), (4, 1041, 39), (5, 1280, 49)])
def test_the_sizes_of_larger_games(players, size, moves):
    group = resolve("hanabi", num_players=players).declare().groups["players"]
    assert (group.observation.size, group.actions.num_choices) == (size, moves)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_players": 6}, "num_players"),
        ({"card_knowledge": "bits"}, "'probabilities' or 'possibilities'"),
        ({"num_colors": 1}, "2 hands of 5 leave none of 10 cards"),
        ({"num_cards_of_rank": [3, 0]}, "num_cards_of_rank"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        warpenv.make("hanabi", **settings)


def test_the_picture_shows_each_move(sim):
    before = picture(sim)
    make_moves(sim, PLAY)
    red = [(np.abs(each - (0xCF, 0x3F, 0x3F)).sum(-1) < 9) for each in (before, picture(sim))]
    middle = len(before) // 2
    assert red[1][middle:].sum() - red[0][middle:].sum() > 1000  # the red firework


def test_gymnasium_gets_the_teams_score_once(device):
    envs = gym.make_vec("warpenv/Hanabi-v0", 64, device=device)
    envs.reset(seed=0)
    obs, reward, *_ = envs.step({"players": np.tile([PLAY, PASS], (64, 1))})
    assert obs in envs.observation_space and set(reward) == {0, 1}


def test_shaped_rewards(device):
    sim = warpenv.make("hanabi", 4, device, shaped=True, hint_bonus=0.25, misplay_penalty=2)
    sim.reset(seed=0)
    put(sim, hands=[cards("R1 R2 Y5 G1 B3"), cards("R1 W4 W1 G1 W4")], fireworks=[0, 3, 0, 0, 0])
    put(sim, life_tokens=[3, 3, 3, 1])
    sim.observe()
    step = make_moves(sim, [RANK, COLOUR + 3, PLAY + 1, PLAY + 1])
    assert step.shaped_reward["players"].T.tolist() == [[0.25, -0.25, -2, 3 - 2]] * 2
    assert step.reward["players"].T.tolist() == [[0, 0, 0, -3]] * 2
