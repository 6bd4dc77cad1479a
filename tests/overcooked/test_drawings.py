"""Layouts by name, as drawings and as files."""

import re
import textwrap

import pytest

from warpenv.envs.overcooked.things import COUNTER, FIRST_PILE, FLOOR, PLATE_PILE, POT, SERVING, ingredient
from warpenv.envs.overcooked.v1 import Overcooked
from warpenv.envs.overcooked.v2 import OvercookedV2
from warpenv.registry import resolve

CLEAN = "WWPWW\nOA AX\nWBWWW"
STATIONS = [
    [COUNTER, COUNTER, POT, COUNTER, COUNTER],
    [FIRST_PILE, FLOOR, FLOOR, FLOOR, SERVING],
    [COUNTER, PLATE_PILE, COUNTER, COUNTER, COUNTER],
]
UNTIDY = {
    "crlf": CLEAN.replace("\n", "\r\n") + "\r\n",
    "cr": CLEAN.replace("\n", "\r"),
    "bom": f"\ufeff{CLEAN}",
    "indented": f"\n{textwrap.indent(CLEAN, '    ')}\n  ",
    "all but the first indented": CLEAN.replace("\n", "\n\t"),
    "blank lines and trailing spaces": CLEAN.replace("\n", "  \n \n"),
}


@pytest.mark.parametrize("drawing", UNTIDY.values(), ids=UNTIDY)
@pytest.mark.parametrize("version", [Overcooked, OvercookedV2])
def test_an_untidy_drawing_reads_as_a_clean_one(version, drawing, tmp_path):
    file = tmp_path / "kitchen.txt"
    file.write_bytes(drawing.encode())
    for layout in drawing, file, str(file):
        plan = version(layout=layout).plan
        assert plan.stations.tolist() == STATIONS and plan.starts == ((1, 1), (1, 3))


def test_a_run_file_holds_a_drawing(tmp_path):
    file = tmp_path / "run.yaml"
    file.write_text(f"env: overcooked\nsettings:\n  layout: |\n{textwrap.indent(CLEAN, '    ')}\n")
    assert resolve(file).plan.stations.tolist() == STATIONS


def test_the_settings_keep_the_drawing_when_its_file_changes(tmp_path):
    file = tmp_path / "kitchen.txt"
    file.write_text(CLEAN)
    stored = Overcooked(layout=file).model_dump(mode="json")
    file.write_text(CLEAN[::-1])
    assert Overcooked(**stored).plan.stations.tolist() == STATIONS


def test_a_bad_name_lists_the_good_ones():
    with pytest.raises(
        ValueError, match=r"'two_rooms': there is no such layout.*cramped_room, .*, counter_circuit"
    ):
        Overcooked(layout="two_rooms")
    with pytest.raises(
        ValueError, match=r"'cramped': there is no such layout.*cramped_room, .*, demo_cook_wide"
    ):
        OvercookedV2(layout="cramped")


@pytest.mark.parametrize(
    ("drawing", "place", "shown"),
    [
        ("WWPWW\nOARAX\nWBWWW", "row 2, column 3 of the drawing: 'R' stands for nothing", "OARAX\n      ^"),
        ("WWPWW\nOA\tAX\nWBWWW", "row 2, column 3 of the drawing: '\\t' stands for", "OA?AX\n      ^"),
        ("WWPWW\nOA A \nWBWXW", "row 2, column 5 of the drawing: this row has 4 cells", "OA A\n        ^"),
        (
            "WWPWW\nOA AX\nWBW W",
            "row 3, column 4 of the drawing: the edge cannot be floor",
            "WBW W\n       ^",
        ),
    ],
)
def test_a_bad_drawing_shows_the_cell(drawing, place, shown):
    with pytest.raises(ValueError, match=re.escape(place)) as refusal:
        Overcooked(layout=drawing)
    assert f"\n    {shown}" in str(refusal.value)


@pytest.mark.parametrize(
    ("version", "settings", "message"),
    [
        (Overcooked, {"layout": "\n \n"}, "empty"),
        (Overcooked, {"layout": CLEAN.splitlines()}, "a drawing in one string, or the path of a file$"),
        (Overcooked, {"layout": CLEAN.replace("P", "W")}, r"no pot \(P\)"),
        (Overcooked, {"layout": CLEAN.replace("O", "W")}, "no pile"),
        (Overcooked, {"layout": CLEAN.replace(" ", "A")}, r"two chefs \(A\), not 3"),
        (Overcooked, {"layout": "WWWWW\n" * 65}, "at most 64 rows"),
        (Overcooked, {"layout": "W" * 10**6}, "no such layout"),
        (Overcooked, {"layout": "W\n" * 10**6}, "at most 65,536 characters"),
        (OvercookedV2, {"layout": f"{'P' * 19}\nO{'A' * 17}X\n{'B' * 19}"}, "17 chefs"),
        (OvercookedV2, {"layout": "W1PWW\nOA AX\nWBWWW"}, "nothing shows the recipe"),
        (OvercookedV2, {"possible_recipes": [[0, 0, 1]]}, "ingredient 1, but the piles hold only"),
        (OvercookedV2, {"possible_recipes": [[0, 0]]}, "possible_recipes"),
        (OvercookedV2, {"layout": "two_rooms", "op_ingredient_permutations": [0, 0]}, "twice"),
    ],
)
def test_a_kitchen_that_cannot_be_played_is_refused(version, settings, message):
    with pytest.raises(ValueError, match=message) as refusal:
        version(**settings)
    assert len(str(refusal.value)) < 1000


def test_a_file_that_is_no_drawing_is_named(tmp_path):
    file = tmp_path / "kitchen.txt"
    for content, message in (CLEAN.encode("utf-16"), "is not UTF-8"), (b"W?W", "row 1, column 2"):
        file.write_bytes(content)
        with pytest.raises(ValueError, match=rf"kitchen\.txt.*{message}"):
            Overcooked(layout=file)


def test_a_drawing_asks_for_every_soup_that_its_piles_can_make():
    onion, third = ingredient(0), ingredient(2)
    menu = OvercookedV2(layout="W2PRW\nOA AX\nWBWWW").menu
    assert menu == (3 * onion, 2 * onion + third, onion + 2 * third, 3 * third)
