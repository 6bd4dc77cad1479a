"""Multi-agent reinforcement-learning environments that live on the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from warpenv.envs import BUILT_IN

if TYPE_CHECKING:
    from warpenv.declare.environment import Compiled, Environment, Size
    from warpenv.declare.spec import Constant, Group, Parameter, Scratch, Spec, State
    from warpenv.registry import make
    from warpenv.rules.objects.draws import parallel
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
    "parallel",
    "register",
]
# Each name is imported on first use, so that `import warpenv` does not wait for torch.
_NAMES_BY_MODULE = {
    "warpenv.declare.environment": ("Compiled", "Environment", "Size"),
    "warpenv.declare.spec": ("Constant", "Group", "Parameter", "Scratch", "Spec", "State"),
    "warpenv.registry": ("make",),
    "warpenv.rules.objects.draws": ("parallel",),
    "warpenv.sim.simulator": ("Simulator",),
    "warpenv.sim.snapshot": ("Snapshot",),
    "warpenv.sim.step": ("Step",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("warpenv")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'warpenv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def register(
    gymnasium_id: str, env: Any, max_episode_steps: int | None = None, reward_threshold: float | None = None
) -> None:
    """Offer `env`, which is anything that `make` takes, to `gymnasium.make` and `make_vec`.

    A time limit given here replaces the environment's own, and either function can then change it.
    `reward_threshold` is the return at which the task counts as solved, for `env.spec`.
    """
    single = "SingleEnv" if max_episode_steps is None else "UnlimitedEnv"
    gymnasium.register(
        gymnasium_id,
        entry_point=f"warpenv.adapters.single:{single}",
        vector_entry_point="warpenv.adapters.vector:VectorEnv",
        max_episode_steps=max_episode_steps,
        reward_threshold=reward_threshold,
        kwargs={"env": env},
    )


for _name, _built_in in BUILT_IN.items():
    register(_built_in.gymnasium_id, _name, _built_in.max_episode_steps, _built_in.reward_threshold)
