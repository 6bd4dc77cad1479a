"""What follows from the size of a game: its deck, its moves and the layout of an observation."""

from typing import NamedTuple

import numpy as np

from warpenv.schema import And, Array, Continuous, DiscreteInclusive

PLAY, DISCARD, HINT_COLOUR, HINT_RANK, PASS = range(5)  # the kinds of move, in the observation's order
NO_CARD = 30  # above every card, so no set of cards has it


class Tables(NamedTuple):
    """The constants that the rules look things up in."""

    hand_size: int
    num_ranks: int
    all_cards: int  # as a set
    colour: np.ndarray  # (cards,)
    rank: np.ndarray  # (cards,)
    copies: np.ndarray  # (cards,)
    deck: np.ndarray  # (deck size,) every copy of every card, in order
    copy_number: np.ndarray  # (deck size,) which copy of its card each is, from 0
    cards_of_hint: np.ndarray  # (hints,) the set that each names
    seats: np.ndarray  # (players, players) who sits so many places after each player
    # Each of these is (moves,), and is 0 where it does not apply.
    move_kind: np.ndarray
    move_slot: np.ndarray  # of the card that is played or discarded
    move_offset: np.ndarray  # how many places after the mover a hint's target sits
    move_hint: np.ndarray


def tabulate(players: int, hand_size: int, colours: int, cards_of_rank: tuple[int, ...]) -> Tables:
    """The tables of a game with at most 30 different cards."""
    ranks = len(cards_of_rank)
    cards, copies = np.arange(colours * ranks), np.tile(cards_of_rank, colours)
    bits = (1 << cards).reshape(colours, ranks)
    moves = [(kind, slot, 0, 0) for kind in (DISCARD, PLAY) for slot in range(hand_size)]
    for kind, hints in ((HINT_COLOUR, range(colours)), (HINT_RANK, range(colours, colours + ranks))):
        moves += [(kind, 0, offset, hint) for offset in range(1, players) for hint in hints]
    move_kind, move_slot, move_offset, move_hint = np.transpose([*moves, (PASS, 0, 0, 0)])
    return Tables(
        hand_size=hand_size,
        num_ranks=ranks,
        all_cards=int(bits.sum()),
        colour=cards // ranks,
        rank=cards % ranks,
        copies=copies,
        deck=np.repeat(cards, copies),
        copy_number=np.concatenate([np.arange(count) for count in copies]),
        cards_of_hint=np.concatenate([bits.sum(axis=1), bits.sum(axis=0)]),
        seats=(np.arange(players)[:, None] + np.arange(players)) % players,
        move_kind=move_kind,
        move_slot=move_slot,
        move_offset=move_offset,
        move_hint=move_hint,
    )


def observation(tables: Tables, card_knowledge: str, info_tokens: int, life_tokens: int) -> And:
    """What a player sees. Players are listed from itself on, in the order of their turns."""
    flags, hand_size = DiscreteInclusive, tables.hand_size
    players, cards, hints = len(tables.seats), len(tables.copies), len(tables.cards_of_hint)
    last_move = {
        "player": flags(players),
        "kind": flags(PASS),
        "target": flags(players),
        "hint": flags(hints),
        "touched": flags(hand_size),
        "slot": flags(hand_size),
        "card": flags(cards),
        "scored": flags(1),
        "gave_token": flags(1),
    }
    knowledge = {
        "cards": Continuous(cards) if card_knowledge == "probabilities" else flags(cards),
        "told": flags(hints),
    }
    return And(
        {
            "hands": Array(flags(cards), (players - 1) * hand_size),
            "short_hands": flags(players),
            "deck": flags(len(tables.deck) - players * hand_size),
            "fireworks": flags(cards),
            "info_tokens": flags(info_tokens),
            "life_tokens": flags(life_tokens),
            "discards": flags(len(tables.deck)),
            "last_move": And(last_move),
            "knowledge": Array(And(knowledge), players * hand_size),
        }
    )
