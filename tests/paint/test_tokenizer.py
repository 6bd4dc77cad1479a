import gzip
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tests.paint import reference
from warpenv.cli import main
from warpenv.envs.paint.board import parse_map
from warpenv.envs.paint.dataset import tokenize_logs
from warpenv.envs.paint.layouts import get_layout
from warpenv.envs.paint.maps import MAPS, map_from_drawing
from warpenv.envs.paint.tokenizer import tokenize_match, tokenize_turn
from warpenv.schema import from_json

FIXTURE = Path(__file__).parent / "fixtures" / "bridges.json"
LARGEST = map_from_drawing(" ".join(["A" + "." * 31, *["1" * 32] * 30, "." * 31 + "B"]))


@pytest.fixture
def log():
    return json.loads(FIXTURE.read_text())


def run(*arguments):
    return CliRunner().invoke(main, ["tokenize", *map(str, arguments)])


def test_published_matches_give_the_reference_tokens(shared, tmp_path):
    logs = sorted((shared / "data" / "bytefight").glob("*.json.gz"))
    assert run(*logs, "--flip", "--out", tmp_path / "out.npz").exit_code == 0
    expected = [np.load(str(log).replace(".json.gz", ".tokens.npz")) for log in logs]
    with np.load(tmp_path / "out.npz") as written:
        for name in ("tokens", "flipped_tokens", "labels"):
            np.testing.assert_array_equal(
                written[name], np.concatenate([e[name] for e in expected]), strict=True
            )


def test_the_compact_layout_is_the_published_one():
    tokens = get_layout("compact").tokens
    assert (tokens.size, tokens.vocabulary_size) == (971, 2462)
    assert list(tokens.alphabets.values()) == [0, 1, 382, 413, 2414]


@pytest.mark.parametrize("layout", ["full", "fitted"])
def test_the_full_layout_decodes_to_the_whole_position(log, layout):
    match = tokenize_match(log, layout)
    seen = match.schema.decode(match.tokens)
    rows, cols = np.shape(log["walls"])
    for name in ("paint", "beacon", "powerup"):
        board = np.zeros((rows, cols), int)
        for frame, updates in enumerate(log[f"{name}_updates"]):
            for cell, value in updates.items():
                board.flat[int(cell)] = value
            np.testing.assert_array_equal(seen["cells"][name][frame, :rows, :cols], board)
    assert (seen["cells"]["beacon"] * seen["cells"]["paint"]).any(), "the fixture has paint under a beacon"
    assert seen["to_move"][:-1].tolist() == [0, *log["parity_playing"][2:]]
    assert (100 + 40 * (seen["hill_holders"] == -1).sum(1)).tolist() == log["p2_max_stamina"]
    assert seen["hill_holders"].any()
    assert seen["my_stamina"].tolist() == log["p1_stamina"]
    assert seen["opponent_position"].tolist() == log["p2_loc"]
    assert min(seen["my_stamina"][-1], seen["opponent_stamina"][-1]) == -1
    place = seen["cells"]["place"][0]
    assert (place[0, 7], place[0, 0], place[4, 6]) == ("wall", "floor", "hill_3")
    assert (place == "outside").sum() == place.size - rows * cols


@pytest.mark.parametrize("layout", ["compact", "full"])
def test_flipping_equals_exchanging_the_players(log, layout):
    other = dict(log)
    for name in ("loc", "stamina", "max_stamina"):
        other[f"p1_{name}"], other[f"p2_{name}"] = log[f"p2_{name}"], log[f"p1_{name}"]
    for name in ("paint_updates", "beacon_updates", "hill_updates"):
        other[name] = [{key: -value for key, value in frame.items()} for frame in log[name]]
    other["parity_playing"] = [-side for side in log["parity_playing"]]
    other["result"] = {"PLAYER_1": "PLAYER_2", "PLAYER_2": "PLAYER_1"}[log["result"]]
    flipped, expected = tokenize_match(log, layout).flipped(), tokenize_match(other, layout)
    np.testing.assert_array_equal(flipped.tokens, expected.tokens)
    np.testing.assert_array_equal(flipped.labels, expected.labels)


def test_one_turn_is_a_row_of_the_match(log):
    tokens = tokenize_match(log, "full").tokens
    for turn in (0, 17, len(tokens) - 1, -1, -len(tokens)):
        np.testing.assert_array_equal(tokenize_turn(log, turn, "full"), tokens[turn], strict=True)
    with pytest.raises(ValueError, match="has turns 0 to"):
        tokenize_turn(log, len(tokens))


@pytest.mark.parametrize(
    "save",
    [
        lambda log: json.dumps({"game_log": log}).encode(),
        lambda log: gzip.compress(json.dumps(log).encode()),
        lambda log: json.dumps(log | {"map_string": ""}).encode(),
        lambda log: json.dumps(log | {"walls": None, "result": log["result"].lower()}).encode(),
        lambda log: json.dumps(log, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda log: json.dumps(log).encode("utf-16"),
    ],
)
def test_logs_are_read_as_they_are_published(log, save, tmp_path):
    (tmp_path / "log").write_bytes(save(log))
    found, expected = tokenize_match(tmp_path / "log", "full"), tokenize_match(log, "full")
    np.testing.assert_array_equal(found.tokens, expected.tokens)
    np.testing.assert_array_equal(found.labels, expected.labels)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("paint_updates", {"3": 5}, "paint_updates.4.3=5: .*less than or equal to 4"),
        ("paint_updates", {"-1": 1}, "paint_updates.4: the board has no cell -1"),
        ("beacon_updates", {"165": 1}, "no cell 165"),
        ("hill_updates", {"9": 1}, "no hill 9"),
        ("p1_loc", [11, 0], "off the 11×15 board"),
        ("p2_stamina", -2, "p2_stamina.4"),
        ("p2_max_stamina", 420, "holds 0 to 380, got 420; use the full layout"),
    ],
)
def test_a_value_without_a_token_is_refused(log, key, value, message):
    log[key][4] = value
    with pytest.raises(ValueError, match=message):
        tokenize_match(log)


def test_the_largest_board_needs_the_full_layout():
    log = reference.record(reference.listed_powerups(LARGEST), limit=4)
    with pytest.raises(ValueError, match="32×32 board does not fit"):
        tokenize_match(log)
    match = tokenize_match(log, "full")
    assert match.schema.decode(match.tokens[0])["opponent_position"].tolist() == [31, 31]


def test_a_folder_keeps_its_good_logs_and_names_the_rest(log, tmp_path):
    text = json.dumps(log).encode()
    broken = {
        "cut.json": text[:999],
        "cut.json.gz": gzip.compress(text)[:999],
        "empty.json": b"",
        "list.json": b"[]",
        "failed.json": json.dumps(log | {"result": "FAILED"}).encode(),
        "short.json": json.dumps(log | {"p2_loc": log["p2_loc"][1:]}).encode(),
    }
    good = {"a.json": text, "z.JSON": json.dumps(log | {"result": "TIE"}).encode(), "notes.txt": b"no log"}
    for name, data in (broken | good).items():
        (tmp_path / name).write_bytes(data)
    result = run(
        tmp_path, tmp_path / "a.json", "--layout", "full", "--compress", "--json", "--out", tmp_path / "o.npz"
    )
    assert {Path(path).name for path in json.loads(result.stdout)["skipped"]} == set(broken)
    assert all(name in result.stderr for name in broken)
    match = tokenize_match(log, "full")
    frames = len(match.tokens)
    with np.load(tmp_path / "o.npz") as written:
        np.testing.assert_array_equal(written["tokens"], np.tile(match.tokens, (2, 1)))
        assert written["labels"].tolist() == match.labels.tolist() + [0.5] * frames
        assert [Path(name).name for name in written["names"][written["match"][[0, -1]]]] == [
            "a.json",
            "z.JSON",
        ]
        assert np.flatnonzero(written["finished"]).tolist() == [frames - 1, 2 * frames - 1]
        assert written["reasons"].tolist() == [log["reason"]] * 2
        assert from_json(written["schema"].item()) == match.schema


def test_a_run_without_a_usable_log_leaves_the_output_alone(tmp_path):
    (tmp_path / "bad.json").write_text("{}")
    (tmp_path / "out.npz").write_text("earlier")
    result = run(tmp_path, "--out", tmp_path / "out.npz")
    assert result.exit_code == 1 and "bad.json: p1_stamina: Field required" in result.stderr
    assert (tmp_path / "out.npz").read_text() == "earlier"
    assert run(FIXTURE, "--out", tmp_path / "bad.json").exit_code == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.json", "out.npz"]


def test_memory_does_not_grow_with_the_frames(tmp_path):
    peaks = []
    for count in (2, 20):
        for number in range(count):
            (tmp_path / f"{number}.json").write_bytes(FIXTURE.read_bytes())
        tracemalloc.start()
        assert tokenize_logs(tmp_path, tmp_path / "out.npz", flip=True).matches == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        (0, "33,8", "at most 32×32"),
        (1, "2,2", "without walls"),
        (2, "8,0", "off the 8×8 board"),
        (3, "01", "64 digits"),
        (4, "1,1,3", "of its own"),
        (4, "1", "cells for more hills"),
        (5, "1,x", "integers for hill 1"),
        (7, "0,2,Origin", "interval from 1"),
        (7, "20,2,Origin#", "8 fields"),
    ],
)
def test_a_bad_map_string_is_explained(field, text, message):
    fields = MAPS["courtyard"].split("#")
    fields[field] = text
    with pytest.raises(ValueError, match=message):
        parse_map("#".join(fields))
