"""The learning algorithms: a file each, read from top to bottom."""

from warpenv.train.algorithms.algorithm import Algorithm
from warpenv.train.algorithms.ppo import A2C, PPO

# By the name that the setting `algorithm` gives them.
ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO, "a2c": A2C}
