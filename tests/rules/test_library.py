"""The functions and forms that random programs leave out, against CPython and numpy."""

import functools
import itertools
import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import warpenv
from tests.rules.comparing import assert_compiled_equals_interpreted, with_team
from warpenv import Compiled, Environment, Group, Size, Spec, State
from warpenv.neighbours import find_nearest
from warpenv.schema import Discrete, Null


class Unit(NamedTuple):
    health: int
    speed: float


class Suit(IntEnum):
    CLUBS = 0
    HEARTS = 1


UNITS = (Unit(4, 0.5), Unit(9, 1.25), Unit(2, 3.0))
MAZE = tuple(tuple((row * column) % 3 for column in range(20)) for row in range(3))


def functions_of(module, *lines):
    return [getattr(module, name) for line in lines for name in line.split()]


ONE_NUMBER = functions_of(
    math,
    "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan",
    "sinh cosh tanh cbrt erf radians degrees fabs isnan isfinite",
)
ONE_ARRAY = functions_of(
    np,
    "sqrt exp2 log1p tan arcsin arctanh square sign rint ceil trunc isinf logical_not negative",
    "flip ravel transpose cumsum diff diag prod mean var std count_nonzero zeros_like ones_like sort",
)
TWO_ARRAYS = functions_of(np, "arctan2 hypot copysign power logical_xor isclose outer")


def scaled(value, by=2, *, plus=0):
    return value * by + plus


tripled = functools.partial(scaled, by=3)


def aliasing(x):
    converted, twice = np.asarray(x, dtype=float), [np.zeros(2)] * 2
    converted += 1
    twice[0][1] = 5
    np.add.at(converted, (np.array([0, 0, 2]), 1), x[:, 0])
    return np.append(converted - x, twice[1])


def results(self, x, n):
    """`x` is (3, 4) floats between 0 and 1, and `n` is (5,) integers from −9 to 9."""
    first, k = x[0, 0], n[0] % 3
    unit, wide = UNITS[k], self.wide

    def near(value):
        return abs(value - first)

    return (
        *[function(first) for function in ONE_NUMBER],
        *[function(x) for function in ONE_ARRAY],
        *[function(x, x[1]) for function in TWO_ARRAYS],
        *(math.atan2(first, n[1]), math.hypot(first, n[1], 2), math.pow(first, n[1]), math.log(first, 3)),
        *(
            math.gcd(n[0], n[1]),
            math.dist(x[0], x[1]),
            round(first * 100, 1),
            (-first) ** n[1],
            2 ** abs(n[1]),
        ),
        *(
            np.repeat(n, 2),
            np.tile(x, (2, 1)),
            np.pad(x, ((1, 0), (2, 1)), constant_values=-1),
            np.roll(x, k),
        ),
        *(np.hstack([x, x[:, :1]]), np.vstack([x, x[0]]), np.column_stack([n, n * first]), x.T.reshape(-1)),
        *(x.std(0, ddof=1), x.max(1, keepdims=True), np.linalg.norm(x, axis=1), x.mean((0, 1)), x @ x.T),
        *(
            np.take_along_axis(x, x.argsort(1), 1),
            np.array(np.unravel_index(x.argmax(), x.shape)),
            x[k, ::-2],
        ),
        *(
            x[[0, 2], 1:3],
            x[:, n % 4],
            x[np.arange(3)[:, None], n % 4],
            x[None, k, None, n % 4],
            np.eye(3)[k],
        ),
        *(np.array_equal(n, n[::-1]), np.dot(x[0], x[1]), np.linspace(0, 1, 4) * x, np.arange(k, k + 3)),
        *(np.array(sorted(n)), min(x[0], key=near), max((v for v in n if v > 8), default=-1), sum(x)),
        *(
            unit.health,
            unit.speed,
            Unit(health=k, speed=first).speed,
            Suit(k % 2) == Suit.HEARTS,
            MAZE[k][n[1]],
        ),
        *(scaled(first, plus=k), tripled(k), self.area, self.total_area(), len(self.table)),
        *(
            wide * 10**9 % 7,
            (self.precise + 1e-12 - self.precise) * 1e12 > 0.9,
            self.bytes * 100,
            self.bytes.sum() - 999,
        ),
        *(np.append(n, k), np.pad(x, 2, "wrap"), np.pad(n, (1, 3), "edge"), np.rot90(x, 3), np.diff(x, 2)),
        *(
            np.linalg.norm(x, 1, 0),
            np.linalg.norm(n, np.inf),
            np.average(x, 1, x[0]),
            np.cumprod(x[0]),
            2.0**-k,
        ),
        *(
            np.bincount(n % 4, minlength=4),
            np.bincount(n % 4, n * first, minlength=5),
            np.isin(n, (1, -2, 3)),
        ),
        *(
            np.tril(x),
            np.triu(x, 1),
            np.nan_to_num(np.log(x - 0.5)),
            np.interp(x, (0.2, 0.5, 0.7), (3, 1, 4)),
        ),
        *(
            np.diag(n),
            np.array(tuple(v + 1 for v in n)),
            unit._replace(health=k).health,
            10 ** -int(k),
            aliasing(x),
        ),
        *(sum(a * b for a, b in itertools.combinations(n, 2)), sum(x[i] * i[0] for i in np.ndindex(x.shape))),
        *(sum(a - 2 * b for a, b in itertools.product(n, range(k))), np.array(sorted(n, reverse=True))),
        *(np.sort(self.many), np.argsort(self.many // 8), np.cumsum(self.many), np.cumsum(self.many / 7)),
    )


class Library(Environment):
    size: Size = 3
    has_extra: Compiled[bool] = False

    def declare(self):
        fields = {
            "x": State(float, 3, 4),
            "n": State(int, 5),
            "many": State(int, 150),
            "out": State(float, 1700),
        }
        fields |= {"wide": State(np.int64), "precise": State(np.float64), "bytes": State(np.uint8, 3)}
        return Spec(groups={"agent": Group(1, Null(), Discrete(1))}, fields=fields)

    @property
    def area(self):
        return self.size * self.x[0, 0]

    @functools.cached_property
    def table(self):
        return tuple({"a": 1, "b": 2}.values())

    def total_area(self):
        return self.extra if self.has_extra else 2 * self.area

    def reset(self):
        self.x[:] = self.random.uniform(0.05, 0.95, (3, 4))
        self.n[:] = self.random.integer(-9, 10, 5)
        self.many[:] = self.random.integer(500, size=150)
        self.bytes[:] = self.random.integer(256, size=3)
        self.wide, self.precise = self.n[2], self.x[0, 1]
        self.out[:] = 0

    def step(self):
        end = 0
        for result in results(self, self.x, self.n):
            self.out[end : end + np.size(result)] = np.ravel(result)
            end += np.size(result)
        return True

    def observe(self):
        pass


class Inheriting(Library):
    def total_area(self):
        return super().total_area() + 1


@pytest.mark.parametrize("team_size", [32, pytest.param(1, marks=pytest.mark.slow)])
def test_each_function_gives_what_numpy_gives(team_size, device):
    env = with_team(Inheriting, team_size)
    sims = [
        warpenv.make(env, 6, device, "disabled"),
        warpenv.make(env, 6, autoreset="disabled", interpret=True),
    ]
    for sim in sims:
        sim.reset(seed=1)
        sim.step(sim.sample_actions())
    found, expected = (sim.data["out"].cpu().numpy() for sim in sims)
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-6)  # a few roundings to 32 bits


class Draws(Environment):
    def declare(self):
        fields = {name: State(float, 50) for name in ("uniform", "normal", "of_agents")}
        fields |= {
            name: State(int) for name in ("integer", "weighted", "cell", "order", "coin", "pair", "cells")
        }
        return Spec(groups={"agents": Group(50, Null(), Discrete(1))}, fields=fields)

    def reset(self):
        self.uniform[:] = self.random.uniform(2, 5, size=50)
        self.integer = self.random.integer(-2, 3)
        for k in range(50):
            self.normal[k] = self.random.normal(1, 3)
        self.weighted = self.random.choice(4, weights=(1, 0, 2, 5))
        row, column = self.random.choice(np.arange(6).reshape(2, 3) % 2 == 1)
        self.cell = 3 * row + column
        self.order = self.random.permutation(3) @ np.array([9, 3, 1])
        self.pair = self.random.choice((1, 2, 3), 2, replace=False) @ np.array([10, 1])
        rows, columns = self.random.choice(np.eye(2, 3, dtype=bool), size=2, replace=False)
        self.cells = rows[0] + 10 * columns[1]
        self.coin = self.random.bernoulli(0.3)
        for agent in self.agents:
            while True:
                self.of_agents[agent.index] = self.random.uniform()
                if self.of_agents[agent.index] < 0.5:
                    break

    def step(self):
        pass

    def observe(self):
        pass


def test_draws_have_their_distributions(device):
    sim = warpenv.make(Draws, 4000, device)
    sim.reset(seed=0)
    drawn = {name: values.cpu().numpy() for name, values in sim.data.items()}
    continuous = {
        "uniform": stats.uniform(2, 3),
        "normal": stats.norm(1, 3),
        "of_agents": stats.uniform(0, 0.5),
    }
    for name, distribution in continuous.items():
        assert stats.kstest(drawn[name].ravel(), distribution.cdf).pvalue > 1e-3, name
        assert np.abs(np.corrcoef(drawn[name].T) - np.eye(50)).max() < 0.08, name  # five standard errors
    odds = {
        "integer": dict.fromkeys(range(-2, 3), 1),
        "weighted": {0: 1, 2: 2, 3: 5},
        "cell": {1: 1, 3: 1, 5: 1},
        "order": dict.fromkeys([5, 7, 11, 15, 19, 21], 1),
        "pair": dict.fromkeys([12, 13, 21, 23, 31, 32], 1),
        "cells": {1: 1, 10: 1},
        "coin": {0: 7, 1: 3},
    }
    for name, wanted in odds.items():
        values, counts = np.unique(drawn[name], return_counts=True)
        assert values.tolist() == list(wanted), name
        shares = np.array(list(wanted.values())) / sum(wanted.values())
        assert stats.chisquare(counts, 4000 * shares).pvalue > 1e-3, name
    assert_compiled_equals_interpreted(Draws, device, steps=1)


class Flock(Environment):
    def declare(self):
        fields = {"place": State(float, "birds", 2), "nearest": State(int, "birds", 3)}
        return Spec(groups={"birds": Group(60, Null(), Discrete(2))}, fields=fields)

    def reset(self):
        self.place[:] = self.random.integer(12, size=(60, 2))  # whole numbers, so that there are ties
        self.nearest[:] = 0

    def step(self):
        x, y = self.place.T
        self.nearest[:] = find_nearest(x, y, 3, self.birds.action == 1, x > 2, within=2.5)

    def observe(self):
        pass


def test_the_search_finds_what_comparing_all_pairs_finds(device):
    assert_compiled_equals_interpreted(Flock, device, steps=2)


class Printing(Flock):
    def step(self):
        print("t", self.t, f"{self.t / 8:.2f}%", self.t > 0, (self.t, 0.5), self.nearest[0] + 1, sep=" | ")


def test_print_shows_what_python_would(capfd):
    for interpret in (False, True):
        sim = warpenv.make(Printing, device="cpu", interpret=interpret)
        sim.reset(seed=0)
        sim.step(sim.sample_actions())
        assert capfd.readouterr().out == "t | 1 | 0.12% | True | (1, 0.5) | [1 1 1]\n"
