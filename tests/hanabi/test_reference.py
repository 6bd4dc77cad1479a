"""Whole games beside JaxMARL 0.2.0 and the Hanabi Learning Environment 0.0.4, from the same decks."""

from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import warpenv
from tests.grids.comparing import put, state
from tests.hanabi.playing import deal, make_moves, peeking_moves, random_moves
from warpenv.registry import resolve

pytestmark = pytest.mark.reference

GAMES = 64
SMALL = {"num_colors": 2, "hand_size": 2, "max_info_tokens": 3, "max_life_tokens": 1}
ODD = {"num_colors": 6, "num_cards_of_rank": (2, 3, 1), "hand_size": 3, "max_life_tokens": 4}
SIZES = [{"num_players": players} for players in (2, 3, 4, 5)]
EVERY_RULE = {
    "a hint touches several cards",
    "a hint is repeated",
    "no token is left",
    "a card is discarded",
    "a card is misplayed",
    "a firework gives a token",
    "a firework finds no room for a token",
    "a hand is short",
    "the last life takes a score back",
    "the last round ends",
    "every firework is complete",
}


def rules_that_fired(before, after, reward, ended, tables):
    """By name, the replicas in which each rule has just applied."""
    hinted = after["info_tokens"] < before["info_tokens"]
    newly_told = (after["told"] != before["told"]).sum((1, 2))
    lost_life = after["life_tokens"] < before["life_tokens"]
    complete = after["fireworks"] == tables.num_ranks
    completed = (complete & (after["fireworks"] > before["fireworks"])).any(1)
    gained_token = after["info_tokens"] > before["info_tokens"]
    return {
        "a hint touches several cards": hinted & (newly_told > 1),
        "a hint is repeated": hinted & (newly_told == 0),
        "no token is left": after["info_tokens"] == 0,
        "a card is discarded": gained_token & ~completed,
        "a card is misplayed": lost_life,
        "a firework gives a token": completed & gained_token,
        "a firework finds no room for a token": completed & ~gained_token,
        "a hand is short": (after["possible"] == 0).any((1, 2)),
        "the last life takes a score back": ended & (reward < 0),
        "the last round ends": ended & ~lost_life & ~complete.all(1),
        "every firework is complete": ended & complete.all(1),
    }


@cache
def jaxmarl_of(**settings):
    """JaxMARL's start and step for a batch. Each gives the state, and the outputs with an axis of players."""
    jax, jaxmarl = pytest.importorskip("jax"), pytest.importorskip("jaxmarl")
    env = resolve("hanabi", **settings)
    sizes = env.model_dump(include={"num_colors", "hand_size", "max_info_tokens", "max_life_tokens"})
    copies = env.num_cards_of_rank
    game = jaxmarl.make(
        "hanabi", num_agents=env.num_players, num_ranks=len(copies), num_cards_of_rank=copies, **sizes
    )

    def joined(*by_agent):
        return [jax.numpy.stack([each[agent] for agent in game.agents]) for each in by_agent]

    def start(deck):
        obs, now = game.reset_from_deck_of_pairs(jax.numpy.stack(divmod(deck, len(copies)), -1))
        return now, joined(obs, game.get_legal_moves(now))

    def step(now, move):
        obs, now, reward, done, _ = game.step_env(jax.random.key(0), now, dict.fromkeys(game.agents, move))
        return now, joined(obs, game.get_legal_moves(now), reward, done)

    quickly = {"xla_backend_optimization_level": 0}  # compiling takes far longer than these few games
    return [jax.jit(jax.vmap(each), compiler_options=quickly) for each in (start, step)]


def play_beside_jaxmarl(reference, sim, decks, choose):
    """Compare each replica's first game. Returns how often each rule applied, and the scores."""
    start, advance = reference
    step, playing, fired = deal(sim, decks), np.ones(sim.num_envs, bool), Counter()

    def compare(obs, masks):
        ours, theirs = step.obs["players"].cpu().numpy()[playing], np.array(obs)[playing]
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)  # a float32 quotient; zeros are exact
        np.testing.assert_array_equal(step.action_mask["players"].cpu()[playing], np.array(masks)[playing])

    theirs, shown = start(decks)
    compare(*shown)
    scores = np.zeros(sim.num_envs)
    while playing.any():
        before, moves = state(sim), choose(step)
        step = make_moves(sim, moves)
        theirs, (obs, masks, rewards, dones) = advance(theirs, moves)
        reward, ended = step.reward["players"].cpu().numpy(), step.terminated.cpu().numpy()
        compare(obs, masks)
        np.testing.assert_array_equal(reward[playing], np.array(rewards)[playing])
        np.testing.assert_array_equal(ended[playing], np.array(dones)[playing, 0])
        assert not step.illegal["players"].cpu()[playing].any()
        for rule, where in rules_that_fired(before, state(sim), reward[:, 0], ended, sim.env.tables).items():
            fired[rule] += where[playing].sum()
        scores[playing] = np.array(theirs.score)[playing]
        playing &= ~ended
    return +fired, scores


@pytest.mark.parametrize("settings", [*SIZES, SMALL, {"num_players": 3, **ODD}], ids=str)
def test_random_and_scripted_games_equal_jaxmarls(device, settings):
    sim = warpenv.make("hanabi", GAMES, device, autoreset="next_step", **settings)
    rng, fired = np.random.default_rng(0), Counter()
    reference = jaxmarl_of(**settings)
    for player in (random_moves, peeking_moves, peeking_moves):
        decks = rng.permuted(np.tile(sim.env.tables.deck, (GAMES, 1)), axis=1)
        decks[0] = sim.env.tables.deck[np.argsort(sim.env.tables.copy_number, kind="stable")]  # all fit
        fired += play_beside_jaxmarl(reference, sim, decks, lambda step, play=player: play(sim, step, rng))[0]
    assert set(fired) == EVERY_RULE


def test_trained_games_equal_jaxmarls(device):
    lines = Path(__file__).with_name("trained_games.txt").read_text().splitlines()[1:]
    decks, moves, scores = zip(*(lines[i % len(lines)].split() for i in range(GAMES)), strict=True)

    def numbers(words, length):
        return np.array([list(word.ljust(length, "a").encode()) for word in words]) - ord("a")

    sim, turns = warpenv.make("hanabi", GAMES, device, autoreset="next_step"), iter(numbers(moves, 90).T)
    _, theirs = play_beside_jaxmarl(jaxmarl_of(num_players=2), sim, numbers(decks, 50), lambda _: next(turns))
    assert theirs.tolist() == list(map(int, scores)) and theirs.mean() > 15


@pytest.mark.parametrize("settings", [*SIZES, SMALL], ids=str)
def test_possibilities_equal_the_hanabi_learning_environments(settings):
    """It deals each card as it is drawn, so that card is put on top of our deck just before."""
    hle = pytest.importorskip("hanabi_learning_environment.pyhanabi")
    sim = warpenv.make("hanabi", 1, "cpu", autoreset="disabled", card_knowledge="possibilities", **settings)
    env, rng, fired = sim.env, np.random.default_rng(0), Counter()
    sizes = {"players": env.num_players, "colors": env.num_colors, "hand_size": env.tables.hand_size}
    tokens = {"max_information_tokens": env.max_info_tokens, "max_life_tokens": env.max_life_tokens}
    game = hle.HanabiGame({**sizes, **tokens, "seed": 1, "random_start_player": False})
    encoder = hle.ObservationEncoder(game)

    def hands_after_dealing(theirs):
        while theirs.cur_player() == hle.CHANCE_PLAYER_ID:
            theirs.deal_random_card()
        return [[5 * card.color() + card.rank() for card in hand] for hand in theirs.player_hands()]

    for player in [random_moves] * 10 + [peeking_moves] * 30:
        theirs = game.new_initial_state()
        sim.reset(seed=0)
        put(sim, hands=hands_after_dealing(theirs))
        step, score = sim.observe(), 0
        while True:
            seen = [encoder.encode(theirs.observation(seat)) for seat in range(env.num_players)]
            np.testing.assert_array_equal(step.obs["players"][0], seen)
            assert (score, step.terminated.item()) == (theirs.score(), theirs.is_terminal())
            if theirs.is_terminal():
                break
            before, mover = state(sim), theirs.cur_player()
            legal = sorted(map(game.get_move_uid, theirs.legal_moves()))
            assert step.action_mask["players"][0, mover].nonzero().flatten().tolist() == legal

            (move,), undrawn = player(sim, step, rng), theirs.deck_size()
            theirs.apply_move(game.get_move(int(move)))
            hands = hands_after_dealing(theirs)
            if theirs.deck_size() < undrawn:
                sim.data["deck"][0, -undrawn] = hands[mover][-1]
            step = make_moves(sim, move)
            reward, ended = step.reward["players"].numpy()[:, 0], step.terminated.numpy()
            score += reward.item()
            for rule, where in rules_that_fired(before, state(sim), reward, ended, env.tables).items():
                fired[rule] += where.sum()
    assert EVERY_RULE - set(+fired) <= ({"the last life takes a score back"} if settings == SMALL else set())
