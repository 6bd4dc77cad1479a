"""The arguments that an adapter chooses itself, and that its caller therefore cannot."""

from collections.abc import Mapping
from typing import Any


def with_fixed(options: Mapping[str, Any], reason: str, **fixed: Any) -> dict[str, Any]:
    """`options` and `fixed` together. Where they disagree, raises ValueError with the `reason`."""
    for name, value in fixed.items():
        if options.get(name, value) != value:
            raise ValueError(f"{name}={options[name]!r} cannot be chosen: {reason}")
    return {**options, **fixed}


def for_one_world(options: Mapping[str, Any], adapter: str) -> dict[str, Any]:
    """The keywords of `make` for one world that is reset only on request."""
    reason = f"a {adapter} is one world, which only reset() restarts. For a batch, use a VectorEnv"
    return with_fixed(options, reason, num_envs=1, autoreset="disabled")
