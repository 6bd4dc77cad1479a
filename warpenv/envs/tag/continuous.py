"""Taggers chase runners in a square, steering by acceleration and turns."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import NonNegativeFloat, NonPositiveFloat, PositiveFloat, PositiveInt

from warpenv import Compiled, Constant, Environment, Group, Scratch, Size, Spec, State
from warpenv.envs.tag.render import draw_continuous
from warpenv.neighbours import neighbour_fields
from warpenv.schema import And, Continuous, Discrete, Element, Set

if TYPE_CHECKING:
    from warpenv.policies import FixedPolicy

FEATURES = 7  # of each other agent
DRAWN = -1  # in place of a start that is not given


class TagContinuous(Environment):
    """The group `taggers` chases the group `runners`, who may leave the game once tagged."""

    num_taggers: Size = 1
    num_runners: Size = 10
    grid_length: PositiveFloat = 10.0
    episode_length: PositiveInt = 100
    starting_location_x: tuple[float, ...] | None = None
    starting_location_y: tuple[float, ...] | None = None
    starting_directions: tuple[float, ...] | None = None

    max_speed: PositiveFloat = 1.0
    skill_level_tagger: NonNegativeFloat = 1.0
    skill_level_runner: NonNegativeFloat = 1.0
    min_acceleration: float = -1.0
    max_acceleration: float = 1.0
    num_acceleration_levels: Size = 10
    min_turn: float = -math.pi / 2
    max_turn: float = math.pi / 2
    num_turn_levels: Size = 10

    observation: Literal["flat", "set"] = "flat"
    use_full_observation: Compiled[bool] = True
    num_other_agents_observed: Size = 2

    tagging_distance: NonNegativeFloat = 0.01  # a fraction of grid_length
    runner_exits_game_after_tagged: bool = True
    tag_reward_for_tagger: NonNegativeFloat = 1.0
    tag_penalty_for_runner: NonPositiveFloat = -1.0
    step_penalty_for_tagger: NonPositiveFloat = 0.0
    step_reward_for_runner: NonNegativeFloat = 0.0
    edge_hit_penalty: NonPositiveFloat = 0.0
    end_of_game_reward_for_runner: NonNegativeFloat = 1.0

    def declare(self) -> Spec:
        agents = self.num_taggers + self.num_runners
        if self.num_other_agents_observed > agents:
            raise ValueError(f"num_other_agents_observed is more than the {agents} agents that there are")
        slots = agents - 1 if self.use_full_observation else self.num_other_agents_observed
        sees: Element = Continuous(FEATURES * slots + 1)
        if self.observation == "set":
            sees = And({"others": Set(Continuous(FEATURES), slots), "time": Continuous(1)})
        steers = Discrete(self.num_acceleration_levels + 1, self.num_turn_levels + 1)
        return Spec(
            source="tag_continuous.cu",
            check_indices=False,  # every index is an action or a result of the search, and none is state
            groups={
                "taggers": Group(self.num_taggers, sees, steers),
                "runners": Group(self.num_runners, sees, steers, mortal=True),
            },
            fields={
                **{name: State(float, agents) for name in ("x", "y", "speed", "direction", "acceleration")},
                "in_game": State(int, agents),
                "just_left": State(int, agents),
                "acceleration_table": self._table("acceleration"),
                "turn_table": self._table("turn"),
                "start_x": self._start("starting_location_x", agents, self.grid_length),
                "start_y": self._start("starting_location_y", agents, self.grid_length),
                "start_direction": self._start("starting_directions", agents, math.tau),
                "tags_made": Scratch(int, "taggers"),
                **neighbour_fields(agents, tagged_by=1, nearest=1 if self.use_full_observation else slots),
            },
            sizes={"slots": slots, "as_set": self.observation == "set"},
            metrics=["tags"],
        )

    def _table(self, name: str) -> Constant:
        """Choice 0 changes nothing; the others run evenly between the two ends, taken as float32."""
        low, high = (float(np.float32(getattr(self, f"{end}_{name}"))) for end in ("min", "max"))
        if low > high:
            raise ValueError(f"min_{name} ({low:g}) is above max_{name} ({high:g})")
        return Constant(float, value=[0, *np.linspace(low, high, getattr(self, f"num_{name}_levels"))])

    def _start(self, name: str, agents: int, limit: float) -> Constant:
        values = getattr(self, name)
        if values is not None and (len(values) != agents or min(values) < 0 or max(values) > limit):
            raise ValueError(f"{name} needs {agents} values from 0 to {limit:g}")
        return Constant(float, agents, value=values or DRAWN)

    def fixed_policies(self, data: Path | None = None) -> Mapping[str, "FixedPolicy"]:
        from warpenv.envs.tag.scripts import continuous_policy
        from warpenv.policies import FixedPolicy

        return {"scripted": FixedPolicy(continuous_policy)}

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        return draw_continuous(data, self.num_taggers)
