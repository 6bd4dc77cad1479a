"""Multi-agent reinforcement-learning environments that live on the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from warpenv.envs import BUILT_IN

if TYPE_CHECKING:
    from warpenv.declare.environment import Compiled, Environment, Size
    from warpenv.declare.spec import Constant, Group, Parameter, Scratch, Spec, State
    from warpenv.registry import make
    from warpenv.sim.simulator import Simulator
    from warpenv.sim.snapshot import Snapshot
    from warpenv.sim.step import Step

__all__ = [
    "Compiled",
    "Constant",
    "Environment",
    "Group",
    "Parameter",
    "Scratch",
    "Simulator",
    "Size",
    "Snapshot",
    "Spec",
    "State",
    "Step",
    "make",
    "register",
]
# Imported on first use, lightest first, so that `import warpenv` does not wait for torch.
_MODULES = ("declare.spec", "declare.environment", "registry", "sim.simulator")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("warpenv")
    if name in __all__:
        for module in _MODULES:
            if value := vars(importlib.import_module(f"warpenv.{module}")).get(name):
                return value
    raise AttributeError(f"module 'warpenv' has no attribute {name!r}")


def register(gymnasium_id: str, env: Any, max_episode_steps: int | None = None) -> None:
    """Offer `env`, which is anything that `make` takes, to `gymnasium.make` and `make_vec`.

    A time limit given here replaces the environment's own, and either function can then change it.
    """
    gymnasium.register(
        gymnasium_id,
        entry_point=f"warpenv.adapters.single:{'SingleEnv' if max_episode_steps is None else 'UnlimitedEnv'}",
        vector_entry_point="warpenv.adapters.vector:VectorEnv",
        max_episode_steps=max_episode_steps,
        kwargs={"env": env},
    )


for _name, _built_in in BUILT_IN.items():
    register(_built_in.gymnasium_id, _name, _built_in.max_episode_steps)
