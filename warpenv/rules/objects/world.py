"""`self` in Python rules: one replica's fields and groups, in front of the environment's own attributes."""

import inspect
from collections.abc import Collection
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from warpenv.declare.description import EnvDescription, FieldDescription
from warpenv.declare.environment import Environment
from warpenv.rules.objects.agents import Agents, Everyone
from warpenv.rules.objects.base import Exposed, Machine, Record, require_stage
from warpenv.rules.objects.writers import Place, write, writer_of

_MISSING = object()


class World(Exposed):
    """It passes for an instance of the environment's class, so that `super()` works.

    Every name goes to the replica behind it, so that none of the framework's hides a helper of the author's.
    """

    def __init__(self, machine: Machine, env: Environment, description: EnvDescription) -> None:
        object.__setattr__(self, "replica", _Replica(self, machine, env, description))

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return type(_replica_of(self)._env)
        if not name.startswith("__"):
            raise AttributeError(name)  # so Python asks `__getattr__`
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _replica_of(self)._get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        _replica_of(self)._set(name, value)

    def __dir__(self) -> Collection[str]:
        return _replica_of(self)._names()

    def __repr__(self) -> str:
        return "self"


def _replica_of(world: World) -> "_Replica":
    return object.__getattribute__(world, "replica")


class _Replica(Exposed):
    _world: World
    _machine: Machine
    _env: Environment
    _description: EnvDescription
    _fields: dict[str, FieldDescription]
    _members: dict[str, Any]

    def __init__(self, world: World, machine: Machine, env: Environment, description: EnvDescription) -> None:
        groups = {group.name: Agents(machine, group) for group in description.groups}
        everyone = (
            Everyone(machine, list(groups.values())) if len(groups) > 1 else next(iter(groups.values()))
        )
        metrics = Record("self.metrics", description.metrics, self._metric, self._set_metric)
        self._keep(
            path="self",
            world=world,
            machine=machine,
            env=env,
            description=description,
            fields={field.name: field for field in description.fields},
            members={**description.sizes, **groups, "everyone": everyone, "metrics": metrics},
        )

    def _names(self) -> Collection[str]:
        own = [name for cls in type(self._env).__mro__[: -len(Environment.__mro__)] for name in vars(cls)]
        names = [*self._fields, *self._members, *type(self._env).model_fields, "t", "random", *own]
        return [name for name in dict.fromkeys(names) if not name.startswith(("_", "model_"))]

    def _get(self, name: str) -> Any:
        machine = self._machine
        if name in self._fields:
            cells = machine.field(name)
            return cells if self._fields[name].shape else machine.plain(machine.get(cells, (), name))
        if name in self._members:
            return self._members[name]
        if name == "t":
            return machine.time()
        if name == "random":
            return machine.random
        if name == "global_state":
            return writer_of(*self._global_state())
        found = inspect.getattr_static(type(self._env), name, None)
        if isinstance(found, FunctionType):
            return MethodType(found, self._world)
        if isinstance(found, property) and found.fget:
            return machine.run(found.fget, self._world)
        if isinstance(found, cached_property):
            try:
                return getattr(self._env, name)
            except AttributeError as error:
                advice = "a cached_property is worked out before the rules run: to read fields, use @property"
                raise TypeError(f"{name} failed ({error}); {advice}") from error
        value = getattr(self._env, name, _MISSING)
        return self._lacks(name, _declare(name)) if value is _MISSING else value

    def _set(self, name: str, value: Any) -> None:
        field = self._fields.get(name)
        if name == "global_state":
            write(*self._global_state(), value)
        elif name in type(self._env).model_fields and not (field and field.writable):
            raise AttributeError(
                f"{name} is a setting, which rules cannot change: copy it into a State field"
            )
        elif field is not None:
            if field.dtype.kind != "f" and self._machine.run(_holds_floats, value):
                raise TypeError(
                    f"self.{name} holds {field.dtype}, and would lose this float's fraction: "
                    "declare it as float, divide with //, or write int(…)"
                )
            self._machine.assign_field(name, value)
        elif name in self._names():
            raise AttributeError(f"self.{name} cannot be assigned")
        else:
            self._lacks(name, _declare(name))

    def _global_state(self) -> tuple[Any, Place]:
        if self._description.global_state is None:
            raise AttributeError("self.global_state needs global_state=… in the Spec")
        require_stage(self._machine, "observe", "the global state", "write it there, from the state")
        cells = self._machine.observation(None, None)
        return self._description.global_state, Place(self._machine, "global_state", cells, ())

    def _metric(self, name: str) -> Any:
        return self._machine.get(self._machine.metric(name), (), name)

    def _set_metric(self, name: str, value: Any) -> None:
        self._machine.put(self._machine.metric(name), (), value, name)


def _declare(name: str) -> str:
    return f'Rules keep what changes in fields: add "{name}": State(…) to those of the Spec'


def _holds_floats(value: Any) -> bool:
    return np.asarray(value).dtype.kind == "f"
