"""The environments that can be asked for by a short name. `warpenv.envs` enters the built-in ones."""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    """What is known of an environment without importing it."""

    path: str  # module:Class
    gymnasium_id: str
    max_episode_steps: int | None = None  # the class's default
    reward_threshold: float | None = None  # the return at which the task counts as solved


BUILT_IN: dict[str, BuiltIn] = {}
COMMANDS: dict[str, str] = {}  # subcommands of `warpenv` that environments bring, each as module:command
