"""The functions that rules can call, in one table for each family. A new function is one entry."""

import builtins
from collections.abc import Callable

import numpy as np

from warpenv.rules.translator.library import composed, creation, maths, python, reductions, search, shapes
from warpenv.rules.translator.tracing import Value

FUNCTIONS: dict[object, Callable[..., Value]] = {
    **python.FUNCTIONS,
    **maths.FUNCTIONS,
    **creation.FUNCTIONS,
    **shapes.FUNCTIONS,
    **reductions.FUNCTIONS,
    **composed.FUNCTIONS,
    **search.FUNCTIONS,
}
# Even with known arguments these are translated: their results may be large, or take a type of the rules.
NEVER_KNOWN = {*creation.FUNCTIONS}

_OWN_RANDOM = (
    "draw from self.random, so that a seed decides every replica: uniform, integer, normal, choice, …"
)
_SIZE_VARIES = "the size of its result would depend on data: use np.where(mask, a, b), argmax or a loop"
_MISSING: dict[object, str] = {
    builtins.breakpoint: "compiled rules cannot stop for a debugger: make the simulator with interpret=True",
    builtins.dict: "rules cannot make a dict: use a tuple or an array with an index, or a NamedTuple",
    builtins.set: "rules cannot make a set: use an array of bools, with an element for each possible member",
    **dict.fromkeys(
        (builtins.map, builtins.filter), "write a loop, or a generator inside sum, min, max or any"
    ),
    **dict.fromkeys((np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.delete), _SIZE_VARIES),
}


def why_missing(function: Value) -> str | None:
    """What to write in place of a function that rules often try, and cannot have."""
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(owner).__module__
    if module.startswith(("numpy.random", "random", "_random")):
        return f"rules cannot use {module.split('.mtrand')[0].strip('_')}: {_OWN_RANDOM}"
    if function.__hash__ is not None and function in _MISSING:
        return f"{function.__name__}: {_MISSING[function]}"
    if (package := module.split(".")[0]) in ("numpy", "scipy", "torch", "jax"):
        return (
            f"rules cannot apply {package}'s {getattr(function, '__name__', function)} to data. "
            "Write it with a loop, or with the functions that the page on Python rules lists"
        )
    return None
