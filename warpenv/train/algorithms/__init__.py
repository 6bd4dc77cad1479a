"""The learning algorithms: a file each, read from top to bottom."""

from warpenv.train.algorithms.algorithm import Algorithm, AlgorithmSettings
from warpenv.train.algorithms.ppo import A2C, PPO
from warpenv.train.algorithms.pqn import PQN
from warpenv.train.algorithms.sac import SAC

__all__ = ["ALGORITHMS", "Algorithm", "AlgorithmSettings", "algorithm_named"]

# By the name that the setting `algorithm` gives them.
ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO, "a2c": A2C, "pqn": PQN, "sac": SAC}


def algorithm_named(name: object) -> type[Algorithm]:
    """The entry of `ALGORITHMS`, or a ValueError that names the missing one."""
    if not isinstance(name, str) or name not in ALGORITHMS:
        raise ValueError(
            f"algorithm={name!r}: expected one of {', '.join(ALGORITHMS)}. "
            "Enter one of your own in warpenv.train.algorithms.ALGORITHMS before you train or resume with it"
        )
    return ALGORITHMS[name]
