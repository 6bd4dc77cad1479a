"""A picture of the table, as a spectator sees it. A card is one unit wide, and rows go downwards."""

from collections.abc import Mapping

import numpy as np

from warpenv.envs.canvas import BLUE, GREEN, GREY, INK, ORANGE, Canvas, Point
from warpenv.envs.hanabi.tables import DISCARD, NO_CARD, PASS, PLAY, Tables

PIXELS = 56  # to a unit
LEFT = 1.9  # the width of the labels
NAMES = ("red", "yellow", "green", "white", "blue", "violet")
COLOURS = ("#cf3f3f", "#d9a514", GREEN, "#8b9099", BLUE, "#8b55c0")  # white is grey on white paper
FAINT = "#e9eaec"
HAND_ROW, DISCARD_SIDE, DISCARDS_IN_ROW = 1.45, 0.44, 15


def draw(data: Mapping[str, np.ndarray], tables: Tables, info_tokens: int, life_tokens: int) -> np.ndarray:
    """One replica as (height, width, 3) bytes: the hands, the fireworks, the tokens and the discards."""
    below_hands = 1.3 + HAND_ROW * len(tables.seats)
    width = LEFT + max(7, tables.hand_size + 0.2, DISCARD_SIDE * max(info_tokens, life_tokens))
    height = below_hands + 2.2 + DISCARD_SIDE * np.ceil(len(tables.deck) / DISCARDS_IN_ROW)
    canvas = Canvas(round(width * PIXELS), round(height * PIXELS), width, (width / 2, -height / 2))
    heading = f"{_last_move(data, tables)}. Deck: {len(tables.deck) - data['drawn']}"
    canvas.text((width / 2, -0.4), heading, 0.3, INK)

    for player, hand in enumerate(data["hands"]):
        y = -1.3 - HAND_ROW * player
        canvas.text((LEFT / 2, y), f"player {player}", 0.3, ORANGE if player == data["mover"] else GREY)
        for slot in np.flatnonzero(hand != NO_CARD):
            _card(canvas, (LEFT + 0.5 + slot, y), 0.88, hand[slot], tables)
            _hints(canvas, (LEFT + 0.5 + slot, y - 0.57), data["possible"][player, slot], tables)

    canvas.text((LEFT / 2, -below_hands), "fireworks", 0.3, INK)
    for colour, built in enumerate(data["fireworks"]):
        centre = LEFT + 0.5 + colour, -below_hands
        canvas.square(centre, 0.88, COLOURS[colour] if built else FAINT)
        canvas.text(centre, str(built), 0.55, "white" if built else COLOURS[colour])

    tokens = (
        ("hints", data["info_tokens"], info_tokens, INK),
        ("lives", data["life_tokens"], life_tokens, ORANGE),
    )
    for row, (label, left, most, ink) in enumerate(tokens):
        y = -below_hands - 0.9 - 0.5 * row
        canvas.text((LEFT / 2, y), label, 0.3, INK)
        for i in range(most):
            canvas.disc((LEFT + 0.26 + DISCARD_SIDE * i, y), 0.17, ink if i < left else FAINT)

    canvas.text((LEFT / 2, -below_hands - 2), "discards", 0.3, INK)
    for i, card in enumerate(np.repeat(np.arange(len(tables.copies)), data["discarded"]).tolist()):
        row, column = divmod(i, DISCARDS_IN_ROW)
        centre = LEFT + 0.26 + DISCARD_SIDE * column, -below_hands - 2 - DISCARD_SIDE * row
        _card(canvas, centre, 0.9 * DISCARD_SIDE, card, tables)
    return canvas.pixels()


def _card(canvas: Canvas, centre: Point, side: float, card: int, tables: Tables) -> None:
    colour, rank = divmod(card, tables.num_ranks)
    canvas.square(centre, side, COLOURS[colour])
    canvas.text(centre, str(rank + 1), 0.65 * side, "white")


def _hints(canvas: Canvas, centre: Point, possible: int, tables: Tables) -> None:
    """Under a card, the colours and the ranks that hints have not ruled out."""
    (x, y), colours = centre, len(tables.cards_of_hint) - tables.num_ranks
    for hint in np.flatnonzero(tables.cards_of_hint & possible):
        if hint < colours:
            canvas.disc((x + 0.16 * (hint - (colours - 1) / 2), y), 0.065, COLOURS[hint])
        else:
            rank = hint - colours
            canvas.text((x + 0.16 * (rank - (tables.num_ranks - 1) / 2), y - 0.2), str(rank + 1), 0.22, INK)


def _last_move(data: Mapping[str, np.ndarray], tables: Tables) -> str:
    move, players = data["last_move"], len(tables.seats)
    kind, player = tables.move_kind[move], (data["mover"] - 1) % players
    if kind == PASS:
        return "A new game"
    if kind in (PLAY, DISCARD):
        verb = "discards" if kind == DISCARD else "plays" if data["last_scored"] else "misplays"
        colour, rank = divmod(data["last_card"], tables.num_ranks)
        return f"Player {player} {verb} {NAMES[colour]} {rank + 1}"
    hint, colours = tables.move_hint[move], len(data["fireworks"])
    named = NAMES[hint] if hint < colours else hint - colours + 1
    return f"Player {player} hints {named} to player {(player + tables.move_offset[move]) % players}"
