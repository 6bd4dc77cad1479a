"""Hanabi (Bard et al., 2020), as JaxMARL 0.2.0 plays it.

A card is the number colour × ranks + rank, both from 0. A hint is a colour, or the number of
colours + a rank. A set of cards, or of hints, is an int with a bit for each.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from warpenv import Compiled, Environment, Group, Spec, State
from warpenv.envs.hanabi.render import draw
from warpenv.envs.hanabi.tables import DISCARD, NO_CARD, PASS, PLAY, Tables, observation, tabulate
from warpenv.schema import Discrete

Count = Annotated[int, Field(ge=1, le=30)]


class Hanabi(Environment):
    """The group `players` takes turns to build fireworks from cards that only the others can see."""

    render_fps: ClassVar[int] = 2

    num_players: Compiled[Annotated[int, Field(ge=2, le=5)]] = 2
    card_knowledge: Literal["probabilities", "possibilities"] = "probabilities"
    hand_size: Compiled[Count | None] = None
    num_colors: Compiled[Annotated[int, Field(ge=1, le=6)]] = 5
    num_cards_of_rank: Annotated[tuple[Count, ...], Field(min_length=1, max_length=5)] = (3, 2, 2, 2, 1)
    max_info_tokens: Compiled[Count] = 8
    max_life_tokens: Compiled[Count] = 3
    shaped: Compiled[bool] = False
    hint_bonus: NonNegativeFloat = 0.5
    misplay_penalty: NonNegativeFloat = 1.0

    @cached_property
    def tables(self) -> Tables:
        """The deck, the hints and the moves that follow from the settings."""
        hand_size = self.hand_size or (5 if self.num_players < 4 else 4)
        return tabulate(self.num_players, hand_size, self.num_colors, self.num_cards_of_rank)

    @model_validator(mode="after")
    def _check(self) -> Self:
        hand_size, deck_size = self.tables.hand_size, len(self.tables.deck)
        if self.num_players * hand_size >= deck_size:
            raise ValueError(
                f"{self.num_players} hands of {hand_size} leave none of {deck_size} cards to draw"
            )
        return self

    def declare(self) -> Spec:
        tables = self.tables
        sees = observation(tables, self.card_knowledge, self.max_info_tokens, self.max_life_tokens)
        moves = Discrete(len(tables.move_kind))
        players = Group(self.num_players, sees, moves, masked=True, bounds=(0, 1), shaped=self.shaped)
        each_slot = State(int, "players", tables.hand_size)
        return Spec(
            groups={"players": players},
            fields={
                "deck": State(np.int8, len(tables.deck)),  # in the order of the draws
                "hands": each_slot,
                "possible": each_slot,  # the set of cards that hints have not ruled out
                "told": each_slot,  # the set of hints that have touched the card
                "fireworks": State(int, self.num_colors),  # heights
                "discarded": State(int, len(tables.copies)),  # copies of each card
                **dict.fromkeys(("mover", "drawn", "turns_left", "info_tokens", "life_tokens"), State(int)),
                **dict.fromkeys(("last_move", "last_card"), State(int)),
                **dict.fromkeys(("last_scored", "last_gave_token"), State(bool)),
            },
            metrics=["fireworks", "misplays"],
            world_reward="mean",
            turn="mover",
        )

    def reset(self) -> None:
        tables = self.tables
        self.deck = self.random.permutation(tables.deck)
        self.drawn = self.hands.size
        self.hands = self.deck[: self.hands.size].reshape(self.hands.shape)
        self.possible[:] = tables.all_cards
        self.told[:] = self.fireworks[:] = self.discarded[:] = 0
        self.info_tokens, self.life_tokens = self.max_info_tokens, self.max_life_tokens
        self.mover = 0
        self.turns_left = self.num_players + 1  # counted from the turn of the last draw
        self.last_move, self.last_card = len(tables.move_kind) - 1, NO_CARD
        self.last_scored = self.last_gave_token = False

    def step(self) -> bool:
        tables, mover = self.tables, self.mover
        move = self.players[mover].action
        kind = tables.move_kind[move]
        self.last_move, self.last_card = move, NO_CARD
        self.last_scored = self.last_gave_token = False
        if kind in (PLAY, DISCARD):
            self.last_card = self._take_and_draw(mover, tables.move_slot[move])
            if kind == PLAY:
                self._play(self.last_card)
            else:
                self.discarded[self.last_card] += 1
                self.info_tokens += 1
        else:
            self._hint((mover + tables.move_offset[move]) % self.num_players, tables.move_hint[move])

        self.mover = (mover + 1) % self.num_players
        if self.drawn == len(self.deck):
            self.turns_left -= 1
        return self.life_tokens == 0 or self.turns_left == 0 or self.fireworks.sum() == len(tables.copies)

    def _take_and_draw(self, player: int, slot: int) -> int:
        """Take a card out of a hand, which closes up. The new card, if there is one, goes last."""
        card = self.hands[player, slot]
        new_card, possible = NO_CARD, 0
        if self.drawn < len(self.deck):
            new_card, possible = self.deck[self.drawn], self.tables.all_cards
            self.drawn += 1
        for field, last in ((self.hands, new_card), (self.possible, possible), (self.told, 0)):
            for later in range(slot + 1, self.tables.hand_size):
                field[player, later - 1] = field[player, later]
            field[player, -1] = last
        return card

    def _fits(self, card: int) -> bool:
        """Whether it is the next of its firework."""
        colour, rank = divmod(card, self.tables.num_ranks)
        return rank == self.fireworks[colour]

    def _play(self, card: int) -> None:
        """A card that fits scores. Any other is discarded, and costs a life."""
        colour, rank = divmod(card, self.tables.num_ranks)
        if self._fits(card):
            self.fireworks[colour] += 1
            self.last_scored = True
            self.players.reward = 1
            self.metrics.fireworks += 1
            if rank == self.tables.num_ranks - 1 and self.info_tokens < self.max_info_tokens:
                self.info_tokens += 1
                self.last_gave_token = True
        else:
            self.discarded[card] += 1
            self.life_tokens -= 1
            self.metrics.misplays += 1
            forfeit = self.fireworks.sum() if self.life_tokens == 0 else 0
            self.players.reward = -forfeit
            if self.shaped:
                self.players.shaped_reward = forfeit - self.misplay_penalty

    def _hint(self, player: int, hint: int) -> None:
        """The player learns which of its cards are of this colour or rank, and so which are not."""
        named = self.tables.cards_of_hint[hint]
        touched = _has(named, self.hands[player])
        self.possible[player] &= np.where(touched, named, ~named)
        self.told[player] |= touched << hint
        self.info_tokens -= 1
        if self.shaped:
            newest = (touched * np.arange(len(touched))).max()
            fits = self._fits(self.hands[player, newest])
            self.players.shaped_reward = self.hint_bonus if fits else -self.hint_bonus

    def observe(self) -> None:
        tables, obs = self.tables, self.players.obs
        obs.deck[:, : len(self.deck) - self.drawn] = True
        obs.info_tokens[:, : self.info_tokens] = obs.life_tokens[:, : self.life_tokens] = True
        obs.short_hands = self.hands[tables.seats, -1] == NO_CARD
        obs.fireworks = self.fireworks[tables.colour] == tables.rank + 1
        obs.discards = self.discarded[tables.deck] > tables.copy_number
        for player in self.players:
            for place in range(self.hands.size - tables.hand_size):
                card = self.hands[self._slot_at(player.index + 1, place)]
                if card != NO_CARD:
                    player.obs.hands[place][card] = True
        copies_left = tables.copies - self.discarded - (tables.rank < self.fireworks[tables.colour])
        for player in self.players:
            for place in range(self.hands.size):
                slot = self._slot_at(player.index, place)
                self._show_knowledge(player.obs.knowledge[place], slot, copies_left)
        if tables.move_kind[self.last_move] != PASS:
            for player in self.players:
                self._show_last_move(player.obs.last_move, player.index)
        self.players.mask = tables.move_kind == PASS
        for move in range(len(tables.move_kind)):
            self.players[self.mover].mask[move] = self._is_legal(move)

    def _slot_at(self, first_player: int, place: int) -> tuple[int, int]:
        """The holder and the slot at a place, where hands are laid end to end from `first_player`'s on."""
        offset, slot = divmod(place, self.tables.hand_size)
        return (first_player + offset) % self.num_players, slot

    def _show_knowledge(self, shown: Any, slot: tuple[int, int], copies_left: np.ndarray) -> None:
        shown.told = _as_flags(self.told[slot], len(self.tables.cards_of_hint))
        possible = _as_flags(self.possible[slot], len(copies_left))
        if self.card_knowledge == "possibilities":
            shown.cards = possible
        else:
            weights = possible * copies_left
            shown.cards = weights * (1 / max(weights.sum(), 1))

    def _show_last_move(self, shown: Any, observer: int) -> None:
        tables, move = self.tables, self.last_move
        offset, hint = tables.move_offset[move], tables.move_hint[move]
        player = (self.mover - 1) % self.num_players
        shown.player[(player - observer) % self.num_players] = True
        shown.kind[tables.move_kind[move]] = True
        if tables.move_kind[move] in (PLAY, DISCARD):
            shown.slot[tables.move_slot[move]] = shown.card[self.last_card] = True
            shown.scored, shown.gave_token = self.last_scored, self.last_gave_token
        else:
            shown.target[(player + offset - observer) % self.num_players] = shown.hint[hint] = True
            shown.touched = _has(tables.cards_of_hint[hint], self.hands[(player + offset) % self.num_players])

    def _is_legal(self, move: int) -> bool:
        tables = self.tables
        kind = tables.move_kind[move]
        hand = self.hands[(self.mover + tables.move_offset[move]) % self.num_players]
        if kind in (PLAY, DISCARD):
            has_card = hand[tables.move_slot[move]] != NO_CARD
            return has_card and (kind == PLAY or self.info_tokens < self.max_info_tokens)
        touches = bool(_has(tables.cards_of_hint[tables.move_hint[move]], hand).any())
        return kind != PASS and self.info_tokens > 0 and touches

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        return draw(data, self.tables, self.max_info_tokens, self.max_life_tokens)


def _has(cards: int, hand: np.ndarray) -> np.ndarray:
    """1 for each card of the hand that is in the set, and 0 for the others."""
    return (cards >> hand) & 1


def _as_flags(members: int, count: int) -> np.ndarray:
    """(count,) 1 for each member of a set, and 0 elsewhere."""
    return (members >> np.arange(count)) & 1
