"""Environments whose rules exist in both languages, for comparing results and speed.

warpenv bench tests/rules/twins.py:PythonTag --against tag_gridworld
"""

import math
from dataclasses import replace

import numpy as np

from warpenv import Constant, Environment, Group, Scratch, Size, Spec, State
from warpenv.envs.classic.cartpole import CartPole
from warpenv.envs.mpe.spread import MpeSpread
from warpenv.envs.tag.gridworld import TagGridWorld
from warpenv.schema import And, Continuous, Ranges


def in_python(spec):
    fields = {name: field for name, field in spec.fields.items() if not isinstance(field, Scratch)}
    return replace(spec, source=None, fields=fields)


class PythonCartPole(CartPole):
    def declare(self):
        return in_python(super().declare())

    def reset(self):
        self.position, self.velocity, self.angle, self.angular_velocity = self.random.uniform(-0.05, 0.05, 4)

    def step(self):
        cart = self.agent[0]
        sine, cosine, dt = math.sin(self.angle), math.cos(self.angle), self.seconds_per_step
        per_mass, moment = 1 / (self.cart_mass + self.pole_mass), self.pole_mass * self.pole_half_length
        force = self.force if cart.action == 1 else -self.force
        push = (force + moment * self.angular_velocity**2 * sine) * per_mass
        inertia = self.pole_half_length * (4 / 3 - self.pole_mass * cosine**2 * per_mass)
        angular_acceleration = (self.gravity * sine - cosine * push) / inertia
        self.position += dt * self.velocity
        self.velocity += dt * (push - moment * angular_acceleration * cosine * per_mass)
        self.angle += dt * self.angular_velocity
        self.angular_velocity += dt * angular_acceleration
        has_failed = abs(self.position) > self.max_position or abs(self.angle) > self.max_angle
        cart.reward = (-1 if has_failed else 0) if self.sutton_barto_reward else 1
        return has_failed

    def observe(self):
        self.agent[0].obs = self.position, self.velocity, self.angle, self.angular_velocity


TAG_MOVES = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))


class PythonTag(TagGridWorld):
    def declare(self):
        return in_python(super().declare())

    def reset(self):
        if self.scatter_taggers:
            self.x[:-1] = self.random.integer(1, max(self.grid_length, 2), self.num_taggers)
            self.y[:-1] = self.random.integer(1, max(self.grid_length, 2), self.num_taggers)

    def step(self):
        for agent in self.everyone:
            dx, dy = TAG_MOVES[agent.action]
            x, y = self.x[agent.id] + dx, self.y[agent.id] + dy
            agent.reward = -self.wall_hit_penalty if min(x, y) < 0 or max(x, y) > self.grid_length else 0
            self.x[agent.id] = min(max(x, 0), self.grid_length)
            self.y[agent.id] = min(max(y, 0), self.grid_length)
        tag = ((self.x[:-1] == self.x[-1]) & (self.y[:-1] == self.y[-1])).any()
        self.taggers.reward += self.tag_reward_for_tagger if tag else -self.step_cost_for_tagger
        self.runners.reward += -self.tag_penalty_for_runner if tag else self.step_cost_for_tagger
        self.metrics.tags += tag
        return tag or self.t >= self.episode_length

    def observe(self):
        per_cell, time = 1 / self.grid_length, self.t / self.episode_length
        count, runner = len(self.everyone), self.num_taggers
        if self.use_full_observation:
            for agent in self.everyone:
                for other in range(count):
                    agent.obs[other] = self.x[other] * per_cell
                    agent.obs[count + other] = self.y[other] * per_cell
                    agent.obs[2 * count + other] = other == runner
                    agent.obs[3 * count + other] = other == agent.id
                agent.obs[-1] = time
            return
        chaser = ((self.x[:-1] - self.x[-1]) ** 2 + (self.y[:-1] - self.y[-1]) ** 2).argmin()
        for agent in self.everyone:
            runs = agent.id == runner
            opponent = chaser if runs else runner
            places = self.x[agent.id], self.y[agent.id], self.x[opponent], self.y[opponent]
            agent.obs[:4] = np.array(places) * per_cell
            agent.obs[4:] = runs, time


HEADINGS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))


class PythonSpread(MpeSpread):
    def declare(self):
        return in_python(super().declare())

    def reset(self):
        self.position[:] = self.random.uniform(-1, 1, self.position.shape)
        self.velocity[:] = 0

    def squared_distance(self, a, b):
        return ((self.position[b] - self.position[a]) ** 2).sum()

    def contact(self, a, b):
        """The push on b from a."""
        distance = math.sqrt(self.squared_distance(min(a, b), max(a, b)))
        depth, margin = 2 * self.agent_radius - distance, self.contact_margin
        smooth_depth = max(depth, 0) + margin * math.log(1 + math.exp(-abs(depth) * (1 / margin)))
        return (self.position[b] - self.position[a]) * (
            self.contact_force * smooth_depth / max(distance, 1e-18)
        )

    def step(self):
        count, dt = self.num_agents, self.seconds_per_step
        force = np.zeros((count, 2))
        for agent in self.agents:
            own = np.array(HEADINGS[agent.action]) * self.acceleration
            for other in range(count):
                if other != agent.id:
                    own += self.contact(other, agent.id)
            force[agent.id] = own
        self.position[:count] += dt * self.velocity
        self.velocity[:] = (1 - self.damping) * self.velocity + dt * force

        gaps = 0.0
        for landmark in range(count, 2 * count):
            gaps += math.sqrt(min(self.squared_distance(agent, landmark) for agent in range(count)))
        touching = (2 * self.agent_radius) ** 2
        for agent in self.agents:
            collisions = sum(
                (other != agent.id) & (self.squared_distance(other, agent.id) < touching)
                for other in range(count)
            )
            agent.reward = -((1 - self.local_ratio) * gaps + self.local_ratio * collisions)

    def observe(self):  # messages stays zero
        count = self.num_agents
        for agent in self.agents:
            own = self.position[agent.id]
            agent.obs.velocity = self.velocity[agent.id]
            agent.obs.position = own
            agent.obs.landmarks = self.position[count:] - own
            for k in range(count - 1):
                agent.obs.others[k] = self.position[k + (k >= agent.id)] - own


class Climate(Environment):
    """Regions save, abate and trade, and their emissions warm the planet. Nearly all of it is numpy."""

    num_regions: Size = 27
    depreciation: float = 0.1
    damage: float = 0.00236
    max_episode_steps: int | None = 20

    def declare(self):
        regions, rng = self.num_regions, np.random.default_rng(0)
        trade = rng.uniform(size=(regions, regions))
        sees = And({"own": Continuous(3), "shares": Continuous(regions), "climate": Continuous(4)})
        return Spec(
            groups={"regions": Group(regions, sees, {"saving": Ranges(0, 0.9), "abatement": Ranges(0, 1)})},
            fields={
                **{name: State(float, "regions") for name in ("capital", "productivity", "output")},
                "carbon": State(float, 3),
                "warming": State(float),
                "labour": Constant(float, value=rng.uniform(1, 3, regions)),
                "trade": Constant(float, value=trade / trade.sum(1, keepdims=True)),
                "cycle": Constant(float, value=[[0.88, 0.196, 0], [0.12, 0.797, 0.001], [0, 0.007, 0.999]]),
            },
        )

    def reset(self):
        self.capital[:] = self.random.uniform(1, 2, self.num_regions)
        self.productivity[:] = 1
        self.output[:] = 1
        self.carbon[:] = 0.85, 0.46, 1.74
        self.warming = 0.85

    def step(self):
        saving, abatement = self.regions.action.saving, self.regions.action.abatement
        gross = self.productivity * self.capital**0.3 * self.labour**0.7
        self.output[:] = gross * (1 - 0.05 * abatement**2.6) / (1 + self.damage * self.warming**2)
        kept = (1 - saving) * self.output
        consumption = 0.8 * kept + 0.2 * (kept @ self.trade)
        self.regions.reward = self.labour * np.log(consumption / self.labour)
        self.capital[:] = (1 - self.depreciation) * self.capital + saving * self.output
        self.productivity *= 1.01
        self.carbon[:] = self.cycle @ self.carbon
        self.carbon[0] += 0.001 * ((1 - abatement) * gross).sum()
        self.warming += 0.1 * (4.3 * np.log(self.carbon[0] / 0.588) - self.warming)

    def observe(self):
        self.regions.obs.own = np.stack([self.capital, self.productivity, self.output], axis=1)
        self.regions.obs.shares = self.output / self.output.sum()
        self.regions.obs.climate = *self.carbon, self.warming


class CppClimate(Climate):
    def declare(self):
        spec = super().declare()
        scratch = {name: Scratch(float, "regions") for name in ("gross", "kept", "share")}
        return replace(spec, source="climate.cu", fields={**spec.fields, **scratch})
