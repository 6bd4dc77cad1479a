"""SMAX (Rutherford et al., 2024), as JaxMARL 0.2.0 plays it."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt, field_validator

from warpenv import Compiled, Environment, Group, Spec, State
from warpenv.envs.smax import formations
from warpenv.envs.smax.maps import MAPS, Armies
from warpenv.envs.smax.observations import observation_schema, show_army, show_world, world_state_schema
from warpenv.envs.smax.physics import SUBSTEP_SECONDS, fight, separate
from warpenv.envs.smax.render import draw_battle
from warpenv.envs.smax.script import scripted_action
from warpenv.envs.smax.units import ATTACK, FULL_HEALTH, NUM_KINDS, RADIUS, SIDE, STOP, Units
from warpenv.schema import Discrete

WARP = 32  # GPU threads


class Smax(Environment):
    """The group `allies` fights a scripted army or, if `two_sided`, the group `enemies`."""

    render_fps: ClassVar[int] = 4

    map: str = "2s3z"
    two_sided: Compiled[bool] = False
    older_rules: Compiled[bool] = False  # those of JaxMARL 0.1.0
    see_enemy_actions: bool = True
    walls_cause_death: bool = True
    use_self_play_reward: bool = False
    won_battle_bonus: float = 1.0
    episode_length: PositiveInt = 101

    @field_validator("map")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in MAPS:
            raise ValueError(f"there is no map {name!r}; the maps are {', '.join(MAPS)}")
        return name

    @cached_property
    def armies(self) -> Armies:
        """Who fights on this map."""
        return MAPS[self.map]

    def declare(self) -> Spec:
        allies, enemies, units = self.armies.num_allies, self.armies.num_enemies, self.armies.num_units

        def army(size: int, foes: int) -> Group:
            sees, acts = observation_schema(units), Discrete(ATTACK + foes)
            return Group(size, sees, acts, masked=True, mortal=True, dead_earn=True, dead_choice=STOP)

        groups = {"allies": army(allies, enemies)}
        fields = {name: State(float, units) for name in ("x", "y", "cooldown")}
        fields |= {name: State(int, units) for name in ("kind", "health", "action")}
        if self.two_sided:
            groups["enemies"] = army(enemies, allies)
        else:
            fields |= {name: State(float, enemies) for name in ("goal_x", "goal_y")}
        return Spec(
            groups=groups,
            fields=fields,
            metrics=["won", "lost"],
            global_state=world_state_schema(units),
            world_reward="mean",
            team_size=WARP * math.ceil(units / WARP),  # most of a step has one item for each unit
        )

    @property
    def _units(self) -> Units:
        return Units(
            self.armies.num_allies, self.kind, self.x, self.y, self.health, self.cooldown, self.action
        )

    def reset(self) -> None:
        allies = self.armies.num_allies
        if self.armies.kinds is not None:
            self.kind = np.array(self.armies.kinds)
            x, y = formations.facing(self.random, self.armies)
        else:
            self.kind = np.tile(self.random.integer(NUM_KINDS, size=allies), 2)
            if self.random.bernoulli(0.5):
                x, y = formations.surrounded(self.random, self.armies)
            else:
                x, y = formations.reflected(self.random, self.armies)
        separate(x, y, RADIUS[self.kind], self.x, self.y)
        self.health = FULL_HEALTH[self.kind]
        self.cooldown[:] = 0
        self.action[:] = STOP
        if not self.two_sided:  # each enemy's goal is its start, mirrored through the centre
            self.goal_x, self.goal_y = SIDE - self.x[allies:], SIDE - self.y[allies:]

    def step(self) -> bool:
        allies = self.armies.num_allies
        self.action[:allies] = self.allies.action
        self.action[allies:] = self.enemies.action if self.two_sided else self._scripted_actions()

        health_before = self.health.copy()
        fight(self._units, self._reload_jitter(), self.walls_cause_death, corpses_collide=self.older_rules)
        harm = (health_before - self.health) / FULL_HEALTH[self.kind]

        alive = self.health > 0
        allies_live, enemies_live = alive[:allies].any(), alive[allies:].any()
        won, lost = allies_live and not enemies_live, enemies_live and not allies_live
        self.metrics.won += won
        self.metrics.lost += lost
        self.allies.alive = alive[:allies]
        self.allies.reward = self._reward(harm[allies:].mean(), won, lost)
        if self.two_sided:
            self.enemies.alive = alive[allies:]
            self.enemies.reward = self._reward(harm[:allies].mean(), lost, won)
        return not (allies_live and enemies_live) or self.t >= self.episode_length

    def _scripted_actions(self) -> np.ndarray:
        draws, actions = self._chase_draws(), np.zeros(self.armies.num_enemies, int)
        for enemy in range(len(actions)):
            me, goal = self.armies.num_allies + enemy, (self.goal_x[enemy], self.goal_y[enemy])
            actions[enemy] = scripted_action(self._units, me, *goal, draws[enemy])
        return actions

    def _chase_draws(self) -> np.ndarray:
        return self.random.uniform(size=self.armies.num_enemies)

    def _reload_jitter(self) -> np.ndarray:
        return self.random.uniform(-SUBSTEP_SECONDS, 2 * SUBSTEP_SECONDS, size=self.armies.num_units)

    def _reward(self, harm_done: float, won: bool, lost: bool) -> float:
        if self.use_self_play_reward:
            return self.won_battle_bonus * (int(won) - int(lost))
        return harm_done + self.won_battle_bonus * int(won)

    def observe(self) -> None:
        options = self.see_enemy_actions, not self.older_rules
        show_army(self.allies, self._units, False, *options)
        if self.two_sided:
            show_army(self.enemies, self._units, True, *options)
        show_world(self.global_state, self._units)

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        return draw_battle(data, self.armies.num_allies)
