"""Teaching a policy's normalisers from a sample of a rollout."""

import math

from torch import Tensor

from warpenv.train.collect.experience import Experience

NORMALISER_ROWS = 4096  # of a rollout, drawn at random, that each member's normalisers learn from


def rows_to_show(experience: Experience, rows: Tensor) -> Tensor:
    """The few of `rows`, drawn at random, that the normalisers learn from."""
    draws = min(len(rows), NORMALISER_ROWS * experience.policy.members.count)
    return rows[experience.policy.draws.integers(len(rows), draws, rows.device)]


def update_normalisers(experience: Experience, rows: Tensor, counted: Tensor) -> None:
    """Add the observations and states at the `rows` that are `counted`. Every process must call it."""
    policy = experience.policy
    if not policy.config.normalise_observations:
        return
    seen = counted & experience.alive.view(-1)[rows]  # the dead may earn, but they observe nothing
    policy.observation_normaliser.update(experience.observations(rows), seen, policy.members.of(rows))
    if policy.config.central_critic:
        few = slice(math.ceil(NORMALISER_ROWS / policy.agents))  # a state may hold every observation
        policy.state_normaliser.update(experience.states(rows[few]), counted[few])
