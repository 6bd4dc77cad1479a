"""OvercookedV2, as JaxMARL 0.2.0 plays it: recipes that change, and chefs who may not see them."""

from functools import cached_property
from itertools import combinations_with_replacement
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from warpenv import Compiled, Spec, State, parallel
from warpenv.envs.overcooked.drawings import LONGEST_SIDE, RECIPE_SYMBOLS, Cell
from warpenv.envs.overcooked.kitchen import DELIVERY_REWARD, Kitchen
from warpenv.envs.overcooked.layouts import ONION_LAYOUTS, RECIPE_LAYOUTS, RECIPES
from warpenv.envs.overcooked.things import (
    BUTTON,
    COOKED,
    COOKING_TIME,
    COUNTER,
    DISH,
    DOWN,
    FIRST_PILE,
    FLOOR,
    INDICATOR,
    LEFT,
    NOTHING,
    PLATE,
    POT,
    POT_SIZE,
    RIGHT,
    SERVING,
    UP,
    count_in,
    ingredient,
)
from warpenv.schema import Grid

BUTTON_COST, BUTTON_TIME = 5, 10
LIGHTING_BONUS = 5  # a shaped reward
MOST_CHEFS = 16
# With random_reset: the odds of nothing, a plate, an ingredient and a dish; and of a pot's states.
ODDS_IN_HAND, ODDS_ON_COUNTER = (0.5, 0.1, 0.25, 0.15), (0.5, 0.1, 0.3, 0.1)
EMPTY, IDLE, COOKING, READY = range(4)
ODDS_IN_POT = 0.4, 0.35, 0.15, 0.1

Recipe = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]


class OvercookedV2(Kitchen):
    """The group `chefs` cooks the soup that the recipe asks for, which not every chef may see."""

    layouts = ONION_LAYOUTS | RECIPE_LAYOUTS
    chefs_reversed_in = "cramped_room", "counter_circuit"
    symbols = RECIPE_SYMBOLS
    moves = RIGHT, DOWN, LEFT, UP
    counts_new_plates = False

    possible_recipes: Annotated[tuple[Recipe, ...], Field(min_length=1, max_length=1024)] | None = None
    agent_view_size: Compiled[Annotated[int, Field(ge=1, le=LONGEST_SIDE)] | None] = None
    random_agent_positions: Compiled[bool] = False
    start_cooking_interaction: Compiled[bool] = False
    negative_rewards: bool = False
    sample_recipe_on_delivery: bool = False
    indicate_successful_delivery: Compiled[bool] = False
    op_ingredient_permutations: tuple[NonNegativeInt, ...] = ()

    @cached_property
    def menu(self) -> tuple[int, ...]:
        """The recipes that can be asked for, each as the sum of its ingredients."""
        every_soup = combinations_with_replacement(self._kinds_in_piles(), POT_SIZE)
        recipes = self.possible_recipes or RECIPES.get(str(self.layout)) or every_soup
        return tuple(sum(map(ingredient, recipe)) for recipe in recipes)

    @cached_property
    def buttons(self) -> tuple[Cell, ...]:
        """The row and the column of each button."""
        return self.plan.cells_of(BUTTON)

    @cached_property
    def rooms(self) -> np.ndarray:
        """(chefs, rows, columns) bools: the floor that each chef can reach."""
        return np.array([self.plan.room_around(start) for start in self.plan.starts])

    @cached_property
    def view(self) -> Grid:
        """What a chef observes."""
        reach = self.agent_view_size
        rows, columns = self.plan.stations.shape if reach is None else (2 * reach + 1,) * 2
        return Grid(
            rows, columns, 25 + 5 * self.num_ingredients + self.indicate_successful_delivery, np.uint8
        )

    def _kinds_in_piles(self) -> list[int]:
        return [kind for kind in range(self.num_ingredients) if FIRST_PILE + kind in self.plan.stations]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.plan.starts) > MOST_CHEFS:
            raise ValueError(
                f"the drawing has {len(self.plan.starts)} chefs (A), and the limit is {MOST_CHEFS}"
            )
        permuted, in_piles = self.op_ingredient_permutations, self._kinds_in_piles()
        asked = {
            "possible_recipes": sum(self.possible_recipes or (), ()),
            "op_ingredient_permutations": permuted,
        }
        for setting, kinds in asked.items():
            if missing := set(kinds) - set(in_piles):
                raise ValueError(
                    f"{setting} has ingredient {min(missing)}, but the piles hold only {in_piles}"
                )
        if len(set(permuted)) < len(permuted):
            raise ValueError("op_ingredient_permutations has an ingredient twice")
        is_shown = np.isin(self.plan.stations, (INDICATOR, BUTTON)).any()
        if len(self.menu) > 1 and not is_shown and not self.possible_recipes:
            raise ValueError("nothing shows the recipe: draw an indicator (R), or give possible_recipes")
        return self

    def declare(self) -> Spec:
        fields = {
            "recipe": State(int),
            "delivered": State(bool),  # whether the last step served the right dish
            # The ingredient that each chef sees in each ingredient's channel.
            "shown_kind": State(int, "chefs", self.num_ingredients),
        }
        return self._spec(self.view, fields, ["wrong_deliveries"])

    def reset(self) -> None:
        super().reset()
        self.recipe, self.delivered = self.random.choice(self.menu), False
        self.shown_kind[:] = np.arange(self.num_ingredients)
        if self.op_ingredient_permutations:
            permuted = np.array(self.op_ingredient_permutations)
            for chef in self.chefs:
                self.shown_kind[chef.index, permuted] = self.random.permutation(permuted)
        if self.random_agent_positions or self.random_reset:
            self._scatter_chefs()
        if self.random_reset:
            self._scatter_items()

    def _scatter_chefs(self) -> None:
        is_free = np.ones(self.plan.stations.shape, bool)
        for i in range(len(self.chefs)):
            self.row[i], self.column[i] = self.random.choice(self.rooms[i] & is_free)
            is_free[self.row[i], self.column[i]] = False
        self.direction = self.random.integer(4, size=len(self.chefs))

    def _scatter_items(self) -> None:
        for i in range(len(self.chefs)):
            self.held[i] = self._random_item(ODDS_IN_HAND)
        for cell in np.ndindex(self.plan.stations.shape):
            if self.plan.stations[cell] == COUNTER:
                self.item[cell] = self._random_item(ODDS_ON_COUNTER)
        for pot in self.pots:
            state = self.random.choice(4, weights=ODDS_IN_POT)
            count = self.random.integer(1, POT_SIZE + 1)
            if state != IDLE and not self.start_cooking_interaction:
                count = POT_SIZE
            if state != EMPTY:
                soup = sum(self._random_ingredient() for _ in range(count))
                self.item[pot] = soup + COOKED * (state == READY)
            if state == COOKING:
                self.timer[pot] = self.random.integer(1, COOKING_TIME + 1)

    def _random_ingredient(self) -> int:
        return ingredient(self.random.integer(self.num_ingredients))

    def _random_item(self, odds: tuple[float, ...]) -> int:
        items = NOTHING, PLATE, self._random_ingredient(), self.random.choice(self.menu) + DISH
        return self.random.choice(np.array(items), weights=odds)

    def step(self) -> bool:
        self.delivered = False
        is_over = super().step()
        for button in self.buttons:
            self.timer[button] = max(self.timer[button] - 1, 0)
        if self.delivered and self.sample_recipe_on_delivery:
            self.recipe = self.random.choice(self.menu)
        return is_over

    def _interact(self, chef: Any, hands: np.ndarray) -> None:
        cell = self._cell_ahead(chef.index)
        if self.plan.stations[cell] == BUTTON and self.held[chef.index] == NOTHING:
            self.timer[cell] = BUTTON_TIME
            self.chefs.reward -= BUTTON_COST
        else:
            super()._interact(chef, hands)

    def _light(self, chef: Any, pot: Cell, brought: int) -> None:
        if not self.start_cooking_interaction:
            super()._light(chef, pot, brought)
        elif brought == NOTHING and self.item[pot] != NOTHING:
            chef.shaped_reward = LIGHTING_BONUS * (self.item[pot] == self.recipe)
            self.timer[pot] = COOKING_TIME

    def _serve(self, dish: int) -> None:
        if dish == self.recipe + DISH:
            super()._serve(dish)
            self.delivered = True
        else:
            self.chefs.reward -= DELIVERY_REWARD * self.negative_rewards
            self.metrics.wrong_deliveries += 1

    def observe(self) -> None:
        rows, columns = self.plan.stations.shape
        for viewer, down, across in parallel(np.ndindex(len(self.chefs), *self.view.shape[:2])):
            row, column = down, across
            if self.agent_view_size:
                row += self.row[viewer] - self.agent_view_size
                column += self.column[viewer] - self.agent_view_size
            if 0 <= row < rows and 0 <= column < columns:
                self._show_cell(self.chefs[viewer].obs[down, across], viewer, (row, column))

    def _show_cell(self, channels: Any, viewer: int, cell: Cell) -> None:
        """The channels are for the viewer, other chefs, stations, piles, the item, the recipe and timers."""
        kinds = self.num_ingredients
        per_item = 2 + kinds
        per_chef = 5 + per_item
        stations_at = 2 * per_chef
        piles_at = stations_at + FIRST_PILE - COUNTER
        item_at = piles_at + kinds
        recipe_at = item_at + per_item
        timer_at = recipe_at + per_item

        def show_item(at: int, item: int) -> None:
            channels[at], channels[at + 1] = item & PLATE, item & COOKED != 0
            for k in range(kinds):
                channels[at + 2 + k] = count_in(item, self.shown_kind[viewer, k])

        station = self.plan.stations[cell]
        if station == FLOOR:
            for chef in range(len(self.chefs)):
                if (self.row[chef], self.column[chef]) == cell:
                    at = 0 if chef == viewer else per_chef
                    channels[at] = channels[at + 1 + self.direction[chef]] = 1
                    show_item(at + 5, self.held[chef])
        elif station >= FIRST_PILE:
            channels[piles_at:item_at] = self.shown_kind[viewer] == station - FIRST_PILE
        else:
            channels[stations_at + station - COUNTER] = 1
            show_item(item_at, self.item[cell])
            if station == INDICATOR or (station == BUTTON and self.timer[cell] > 0):
                show_item(recipe_at, self.recipe)
            if station == POT:
                channels[timer_at] = self.timer[cell]
            if self.indicate_successful_delivery and station == SERVING:
                channels[timer_at + 1] = self.delivered
