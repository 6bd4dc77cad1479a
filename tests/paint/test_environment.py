import gzip
import json
import random
from collections import Counter

import numpy as np
import pytest
import torch

import warpenv
from tests.paint import reference
from tests.paint.reference import Game, listed_powerups, move_entry, record
from warpenv.envs.paint.board import Waves
from warpenv.envs.paint.maps import MAPS, map_from_drawing
from warpenv.envs.paint.replay import replay
from warpenv.envs.paint.tokenizer import tokenize_match
from warpenv.policies import find_policy

WINNERS = {"PLAYER_1": 1, "PLAYER_2": -1, "TIE": 0}
YARD = listed_powerups(MAPS["courtyard"])


def assert_replays(log, device, rules="final", layout="full"):
    played, logged = replay(log, rules, layout, device), tokenize_match(log, layout)
    np.testing.assert_array_equal(played.tokens[:, 0], logged.tokens)
    np.testing.assert_array_equal(played.tokens[:, 1], logged.flipped().tokens)
    reason = log["reason"].replace("MATCH_ISSUE", "TIEBREAK")
    assert played[1:] == ((None, None) if reason == "TIMEOUT" else (WINNERS[log["result"]], reason))


@pytest.mark.parametrize("layout", ["compact", "full"])
def test_published_matches_replay_frame_for_frame(shared, device, layout):
    paths = sorted((shared / "data" / "bytefight").glob("*.json.gz"))
    assert paths
    for path in paths:
        stored = json.loads(gzip.decompress(path.read_bytes()))
        log = stored["game_log"] | ({"map_string": ""} if layout == "compact" else {})
        assert_replays(log, device, None, layout)


@pytest.mark.parametrize(("rules", "version"), [("early", "1.0.1"), ("final", "2.0.3"), ("final", None)])
def test_the_engine_version_chooses_the_rules(device, rules, version):
    log = record(YARD, [[move_entry("DOWN", "ERASE")]], rules=rules, coin=1)
    assert_replays(log | {"engine_version": version}, device, None)
    assert_replays(log | {"engine_version": "3.0"}, device, rules)


def test_rules_that_are_not_implemented_are_not_guessed():
    log = record(YARD, [[move_entry("DOWN")]], coin=1)
    with pytest.raises(ValueError, match=r"engine_version '3\.0' are not known"):
        replay(log | {"engine_version": "3.0"})
    with pytest.raises(ValueError, match="the log has beacons"):
        replay(log | {"engine_version": "1.0.0", "beacon_updates": [{}, {"8": 1}]})


@pytest.mark.parametrize(
    "drawing", ["A.1. .#.. ..2B", "\n  A.1.\r\n  .#..\r\n\n  ..2B\n", "A . 1 .\n. # . .\n. . 2 B"]
)
def test_a_drawing_has_a_row_on_each_line_or_in_each_word(drawing):
    assert map_from_drawing(drawing).startswith("3,4#0,0#2,3#000001000000#1,2#0,2_2,2#")


def test_an_ambiguous_drawing_is_refused():
    with pytest.raises(ValueError, match="one row or several"):
        map_from_drawing("A. 1.\n.. .B")


@pytest.mark.parametrize("rules", ["final", "early"])
def test_random_games_replay_like_the_reference(device, rules):
    largest = map_from_drawing(
        " ".join(["." * 32] * 29 + ["." * 28 + "A.11", "." * 29 + "#22", "." * 31 + "B"])
    )
    for seed, text in enumerate([YARD, YARD, listed_powerups(MAPS["bridges"]), listed_powerups(largest)]):
        bids = (seed % 2 * 30, 30)
        assert_replays(
            record(text, rules=rules, seed=seed, bids=bids, peaceful=100, limit=150), device, rules
        )


@pytest.mark.parametrize("rules", ["final", "early"])
def test_regeneration_decays_until_the_tiebreak(device, rules):
    down, up = [move_entry("DOWN")], [move_entry("UP")]
    turns = [up, down, down, up] * 500
    for turn in (981, 1101, 1181, 1301, 1801):  # spend stamina, to see how it comes back
        turns[turn] = [move_entry("DOWN", "ERASE")]
    log = record(listed_powerups(MAPS["courtyard"], every=5000), turns, rules=rules)
    assert (len(log["actions"]), log["result"]) == (2001, "TIE") and log["p1_stamina"][-1] < 100
    assert_replays(log, device, rules)


def paint(row, col):
    return {"name": "Paint", "location": [row, col]}


@pytest.mark.parametrize(
    "turn",
    [
        [],
        [paint(0, 1)],  # no move
        [move_entry("UP")],
        [move_entry("DOWN"), move_entry("LEFT", "ERASE")],  # pays, then finds the edge
        [move_entry("DOWN"), paint(5, 5)],
        [move_entry("DOWN"), move_entry(-1, "BEACON_TRAVEL", (9, 9))],
        [move_entry("DOWN", place=True)],
        [move_entry("DOWN"), *[paint(0, 0)] * 7],
    ],
)
def test_an_illegal_turn_loses(device, turn):
    log = record(YARD, [turn], coin=1)
    assert (log["result"], log["reason"]) == ("PLAYER_2", "INVALID_TURN")
    assert_replays(log, device)


def test_a_powerup_revives_a_mover_who_hands_over_domination(device):
    # Player 2 takes the two-cell hill, which is 1 of 2, and player 1 levels it. Player 2 takes the other
    # hill, and gets both when player 1 erases its own cell, on which a power-up lies.
    text = "#".join([*map_from_drawing("A1..... ....... ....... .1B2...").split("#")[:6], "1", "0,0,1"])
    down, up = move_entry("DOWN"), move_entry("UP")
    turns = [[paint(3, 1), up], [paint(0, 1), down], [down, paint(3, 3)], [up, move_entry("RIGHT", "ERASE")]]
    log = record(text, turns)
    assert (log["p1_stamina"][-1], log["p2_max_stamina"][-1], log["reason"]) == (34, 180, "TIMEOUT")
    assert_replays(log, device)


def expected_mask(game, after_move):
    entries, area = game.entries(), game.rows * game.cols
    allowed = [game.allows(entry) for entry in entries]
    try:
        game.clone().place_beacon()
    except reference.Illegal:
        after_move = False
    targets = [row * game.cols + col for row, col in (entry["beacon_target"] for entry in entries[12:])] or [
        0
    ]
    first = [game.n > 0, *allowed[:12], any(allowed[12:]), after_move]
    return [*first, *(cell in targets for cell in range(area)), True, *[False] * 100]


def test_masked_play_follows_the_reference(device):
    sim = warpenv.make("paint", device=device, autoreset="disabled", map=YARD, layout="fitted")
    rng, played, tokens = random.Random(0), Counter(), sim.groups["players"].observation
    waiting = [True, *[False] * 14, True, *[False] * 63, True, *[False] * 100]
    for episode in range(6):
        step, game, after_move = sim.reset(seed=episode), Game(YARD), False
        assert step.action_mask["players"][0].tolist() == [waiting[:79] + [True] * 101] * 2
        step = sim.step({"players": torch.tensor([[[0, 0, 3], [0, 0, episode % 2 * 9]]], device=device)})
        game.bid(3, episode % 2 * 9, 0)
        while not game.outcome() and game.t < 120:
            me, masks = (1 - game.mover) // 2, step.action_mask["players"][0].tolist()
            assert masks[me] == expected_mask(game, after_move) and masks[1 - me] == waiting
            weights = [2, *[3] * 4, *[1] * 4, *[0.5] * 4, 3, 30]
            (entry,) = rng.choices(range(15), np.multiply(weights, masks[me][:15]))
            (target,) = rng.choices(range(64), masks[me][15:79])
            if entry == 0:
                game.end_turn()
            elif entry == 14:
                game.place_beacon()
            else:
                game.play(
                    game.entries()[entry - 1]
                    if entry < 13
                    else move_entry(-1, "BEACON_TRAVEL", divmod(target, 8))
                )
            after_move, played[entry] = 5 <= entry <= 13, played[entry] + 1
            step = sim.step({"players": torch.tensor([[[entry, target, 0]] * 2], device=device)})
            seen = tokens.decode(step.obs["players"][0, 0])
            assert (seen["my_stamina"], seen["opponent_stamina"]) == (game.stamina[1], game.stamina[-1])
            assert all(seen["cells"]["paint"][cell] == layers for cell, layers in game.paint.items())
            winner = game.outcome()[0] if game.outcome() else 0
            assert step.reward["players"][0].tolist() == [winner, -winner]
            assert bool(step.terminated) == bool(game.outcome())
            assert step.terminated or seen["moves"] == game.n
    assert set(played) == set(range(15))


@pytest.mark.parametrize(("symmetry", "axes"), [("horizontal", (1,)), ("vertical", (2,)), ("origin", (1, 2))])
def test_waves_are_mirrored_and_fair(device, symmetry, axes):
    text = map_from_drawing("A...... .#..... ....... ....... ....... ....... ......B", Waves(3, 4, symmetry))
    sim = warpenv.make("paint", 2000, device=device, map=text, masked=False, layout="full")
    sim.reset(seed=0)
    bids = torch.tensor([[0, 0, 0, 0]] * 2, device=device).repeat(2000, 1, 1)
    sim.step({"players": bids})
    assert 900 < sim.data["mover"].sum() < 1100, "a fair coin settles equal bids"
    counts = []
    for turn in range(10):
        for entries in ([6, 5] if turn % 4 < 2 else [5, 6], [0, 0]):
            actions = bids.clone()
            actions[:, :, 0] = torch.tensor(entries)
            sim.data["powerup"].zero_()
            sim.step({"players": actions})
        spawned = sim.data["powerup"][:, :49].view(-1, 7, 7).cpu()
        assert torch.equal(spawned, spawned.flip(axes)) and not spawned[:, 1, 1].any()
        counts.append(int(spawned.sum((1, 2)).max()))
    assert counts[:3] + counts[4:9] == [0] * 8 and 8 <= counts[3] <= 10 and 4 <= counts[9] <= 5
    rate = spawned.float().mean(0)
    assert rate[0, 0] > 1.5 * rate[2, 2] > 0.05, "the starts are listed again"


def test_what_the_compact_layout_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="32×32 board does not fit"):
        warpenv.make("paint", map=f"32,32#0,0#31,31#{'0' * 1024}###1#")
    hills = ",".join(map(str, range(1, 11))) + "#" + "_".join(f"1,{col}" for col in range(10))
    with pytest.raises(ValueError, match="stamina can reach 420"):
        warpenv.make("paint", map=f"10,10#0,0#9,9#{'0' * 100}#{hills}#1#")
    with pytest.raises(ValueError, match="one of courtyard"):
        warpenv.make("paint", map="nowhere")


def test_greedy_play_is_legal_and_beats_random_play(device):
    sim = warpenv.make("paint", 64, device=device, map=YARD, layout="fitted")
    greedy, step = find_policy(sim.env, "greedy").build(sim), sim.reset(seed=0)
    results = []
    for _ in range(300):
        actions = sim.sample_actions()
        actions["players"][:, 1] = greedy(step)["players"][:, 1]
        step = sim.step(actions)
        assert not step.illegal["players"].any()
        results += step.reward["players"][step.terminated, 1].tolist()
    assert len(results) > 100 and np.mean(results) > 0.7


def test_the_picture_shows_walls_and_players(device):
    sim = warpenv.make("paint", device=device, map=YARD, layout="fitted")
    sim.reset(seed=0)
    picture = sim.render()
    assert (picture.shape, picture.dtype) == ((128, 128, 3), np.uint8)
    centres = picture[8::16, 8::16].astype(int)
    assert centres[0, 0].argmax() == 2 and centres[7, 7].argmax() == 0 and centres[2, 2].max() < 80
