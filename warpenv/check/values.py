"""What a call produced, as named host tensors with replicas first, and where two such sets differ."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step
from warpenv.sim.trees import flattened

Values = dict[str, Tensor]

SMALLEST_SCALE = 0.1  # values near zero are mostly differences of larger ones, and inherit their rounding


def outputs_of(step: Step) -> Values:
    """Every tensor of a Step, under names such as `obs.runners`."""
    public = {each.name: getattr(step, each.name) for each in fields(step) if each.init}
    return {name: tensor.cpu() for name, tensor in flattened(public) if name != "origin"}


def state_of(sim: Simulator) -> Values:
    """Copies of all that a replica holds, the framework's own arrays included."""
    held = sim.data.of_kind("state", "parameter", "random")
    return {f"data.{name}": tensor.to("cpu", copy=True) for name, tensor in held.items()}


def values_of(sim: Simulator, step: Step) -> Values:
    """Causes come before their consequences: the declared state, the outputs, then the framework's arrays."""
    sim.check_errors()
    state = state_of(sim)
    return declared(state) | outputs_of(step) | state


def declared(values: Values) -> Values:
    """Without the framework's own arrays."""
    return {name: tensor for name, tensor in values.items() if not name.startswith("data._")}


def first_place(name: str, where: Tensor) -> tuple[str, tuple[int, ...]]:
    """The first true entry of `where`, in words and as an index."""
    replica, *within = where.nonzero()[0].tolist()
    subscript = str(within) if within else ""
    return f"{name}{subscript} of replica {replica}", (replica, *within)


@dataclass(frozen=True)
class Difference:
    """How the values in `second` differ from those of the same names in `first`."""

    first: Values
    second: Values
    errors: Values  # relative for floats; 0 or infinite for the rest

    @classmethod
    def between(cls, first: Values, second: Values) -> "Difference":
        """`first` must have every name of `second`, in the same shape."""
        return cls(first, second, {name: _errors(first[name], second[name]) for name in second})

    def by_replica(self) -> Tensor:
        """`(envs,)`: each replica's largest error."""
        largest = [each.reshape(len(each), -1).amax(1) for each in self.errors.values() if each.numel()]
        return torch.stack(largest).amax(0)

    def describe(self, tolerance: float, replica: int | None = None) -> str:
        """The first value beyond the tolerance, or nothing."""
        for name, errors in self.errors.items():
            wrong = errors > tolerance
            if replica is not None:
                wrong[torch.arange(len(wrong)) != replica] = False
            if wrong.any():
                place, index = first_place(name, wrong)
                return f"{place} is {self.first[name][index]:.8g} against {self.second[name][index]:.8g}"
        return ""


def _errors(first: Tensor, second: Tensor) -> Tensor:
    same = (first == second) | (first.isnan() & second.isnan())
    if not first.is_floating_point():
        return torch.where(same, 0.0, torch.inf).double()
    size = first.double().abs().nan_to_num(nan=0, posinf=0)
    scale = size.clamp(min=max(SMALLEST_SCALE, size.mean().item()))
    errors = (first.double() - second.double()).abs() / scale
    return errors.nan_to_num(nan=torch.inf, posinf=torch.inf).masked_fill(same, 0)
