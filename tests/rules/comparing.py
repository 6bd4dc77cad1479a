"""Playing two simulators of one game from the same states."""

from dataclasses import replace
from functools import partial

import warpenv
from warpenv.check.backends import advance, compare


def with_team(env_class, team_size):
    class WithTeam(env_class):
        def declare(self):
            return replace(super().declare(), team_size=team_size)

    return WithTeam


def assert_compiled_equals_interpreted(env, device, steps=6, num_envs=3, **options):
    """Integers exactly, and floats to a few roundings."""
    compiled = warpenv.make(env, num_envs, device, **options)
    interpreted = warpenv.make(env, num_envs, interpret=True, **options)
    agreement = compare(interpreted, partial(advance, compiled), steps, tolerance=2e-5)
    assert agreement.on_threshold == 0
    return compiled
