"""Groups and their agents. A group has the members that an agent has, as arrays over its agents."""

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from warpenv.declare.description import ActuatorDescription, GroupDescription
from warpenv.rules.objects.base import Cells, Exposed, Machine, Record, require_stage
from warpenv.rules.objects.writers import Place, write, writer_of

_DECLARE = {"shaped_reward": "shaped=True", "mask": "masked=True", "alive": "mortal=True"}


class _Members(Exposed):
    """What one agent has, or all of a group's."""

    _machine: Machine
    _group: GroupDescription
    _key: tuple[Any, ...]  # into arrays over the group: an index, or nothing for all

    def _names(self) -> Collection[str]:
        group = self._group
        optional = {"shaped_reward": group.shaped, "mask": group.masked}
        return ["index", "id", "action", "reward", "alive", "obs", *filter(optional.get, optional)]

    def _lacks(self, name: str, advice: str = "") -> Any:
        if name in _DECLARE:
            raise AttributeError(f"{self._path}.{name} needs {_DECLARE[name]} in the Group")
        super()._lacks(name, f"Declare a field with a row for each agent, and write self.{name}[agent.index]")

    def _get(self, name: str) -> Any:
        machine, group = self._machine, self._group
        if name not in self._names():
            self._lacks(name)
        match name:
            case "index":
                return self._key[0] if self._key else machine.run(_numbers, group.size)
            case "id":
                return machine.run(_shifted, self._get("index"), group.first_id)
            case "action":
                require_stage(machine, "step", "an action", "keep what you need of it in a State field")
                return self._by_name("action", {each.name: each for each in group.actuators}, self._action)
            case "obs":
                return self._by_name("obs", group.observations, self._writer, self._write)
            case "mask":
                return self._by_name("mask", self._branches, self._mask, self._put_mask)
            case "alive" if not group.mortal:
                return True if self._key else machine.run(_all_true, group.size)
        return self._own(self._column(name))

    def _set(self, name: str, value: Any) -> None:
        group = self._group
        if name not in self._names() or (name == "alive" and not group.mortal):
            self._lacks(name)
        if name in ("reward", "shaped_reward", "alive"):
            self._machine.put(self._column(name), (*self._key, ...), value, f"{self._path}.{name}")
        elif name == "obs" and None in group.observations:
            self._write(None, value)
        elif name == "mask" and "" in self._branches:
            self._put_mask("", value)
        elif name in ("obs", "mask"):
            raise TypeError(
                f"{self._path}.{name} has parts: assign to each of {', '.join(dir(self._get(name)))}"
            )
        else:
            super()._set(name, value)

    def _own(self, cells: Cells) -> Any:
        if not self._key:
            return cells
        picked = self._machine.get(cells, self._key, self._path)
        return self._machine.plain(picked) if cells.ndim == 1 else picked

    def _column(self, member: str) -> Cells:
        if member != "alive":
            require_stage(self._machine, "step", "a reward", "give it in step, or keep it in a State field")
        return self._machine.column(self._group, member)

    def _by_name(
        self,
        member: str,
        parts: Any,
        get: Callable[[Any], Any],
        put: Callable[[Any, Any], None] | None = None,
    ) -> Any:
        """A record of the named parts, or the lone unnamed one itself."""
        (first, *_) = parts
        return Record(f"{self._path}.{member}", parts, get, put) if first else get(first)

    @property
    def _branches(self) -> dict[str, ActuatorDescription]:
        return {each.name: each for each in self._group.actuators if each.discrete}

    def _action(self, name: str) -> Any:
        (actuator,) = (each for each in self._group.actuators if each.name == name)
        cells = self._machine.action(self._group, actuator)
        return self._own(self._machine.get(cells, (..., 0), "action") if actuator.count == 1 else cells)

    def _mask(self, name: str) -> Any:
        """(choices,) for one branch, (branches, choices) for several of one size, and else a tuple."""
        machine, actuator = self._machine, self._branches[name]
        require_stage(machine, "observe", "the mask", "write it there, from the state")
        cells = self._own(machine.mask(self._group))
        starts = self._group.actions.starts[actuator.first : actuator.first + actuator.count + 1]
        if len(set(actuator.choices)) > 1:
            ends = pairwise(starts)
            return tuple(machine.get(cells, (..., slice(start, stop)), "the mask") for start, stop in ends)
        own = machine.get(cells, (..., slice(starts[0], starts[-1])), "the mask")
        if actuator.count == 1:
            return own
        return machine.reshape(own, (*own.shape[:-1], actuator.count, actuator.choices[0]))

    def _put_mask(self, name: str, value: Any) -> None:
        cells = self._mask(name)
        if isinstance(cells, tuple):
            raise TypeError(
                "the branches of this mask differ in size: assign to each, as mask[branch][:] = …"
            )
        self._machine.put(cells, ..., value, "the mask")

    def _observed(self, key: str | None) -> tuple[Any, Place]:
        machine, group = self._machine, self._group
        require_stage(machine, "observe", "an observation", "write it there, from the state")
        path = ".".join(filter(None, ["obs", group.name, key]))
        place = Place(machine, path, machine.observation(group, key), (group.size,))
        return group.observations[key], place.indexed(self._key) if self._key else place

    def _writer(self, key: str | None) -> Any:
        return writer_of(*self._observed(key))

    def _write(self, key: str | None, value: Any) -> None:
        write(*self._observed(key), value)


def _numbers(count: int) -> Any:
    return np.arange(count)


def _all_true(count: int) -> Any:
    return np.ones(count, bool)


def _shifted(index: Any, by: int) -> Any:
    return index + by


class Agent(_Members):
    """One agent. Two are equal if they are the same agent."""

    def __init__(self, machine: Machine, group: GroupDescription, index: Any) -> None:
        self._keep(machine=machine, group=group, key=(index,), path=f"an agent of {group.name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Agent) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __index__(self) -> int:
        raise TypeError("an agent is no index: write agent.index, or agent.id among everyone")


def group_of(agent: Agent) -> GroupDescription:
    return agent._group


def with_index(agent: Agent, index: Any) -> Agent:
    """Another agent of the same group."""
    return Agent(agent._machine, agent._group, index)


class Agents(_Members):
    """A group. It has a length, gives its agents by index and to a loop, and has their members as arrays."""

    _agents: dict[int, Agent]

    def __init__(self, machine: Machine, group: GroupDescription) -> None:
        self._keep(machine=machine, group=group, key=(), path=f"self.{group.name}", agents={})

    @property
    def size(self) -> int:
        return self._group.size

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Agent]:
        return self._machine.rounds(map(self._agent, range(self.size)))

    def __getitem__(self, index: Any) -> Agent:
        if isinstance(index, slice):
            raise TypeError(f"{self._path} cannot be sliced: loop over range(first, last), and index it")
        return self._agent(self._machine.index(index, self.size, self._path))

    def _agent(self, index: Any) -> Agent:
        """An agent is one object, so that `is` tells agents apart."""
        if not isinstance(index, int):
            return Agent(self._machine, self._group, index)
        if index not in self._agents:
            self._agents[index] = Agent(self._machine, self._group, index)
        return self._agents[index]


class Everyone(Exposed):
    """The agents of all groups, in the order that those were declared."""

    _machine: Machine
    _groups: list[Agents]

    def __init__(self, machine: Machine, groups: list[Agents]) -> None:
        self._keep(machine=machine, groups=groups, path="self.everyone")

    @property
    def size(self) -> int:
        return sum(map(len, self._groups))

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Agent]:
        return self._machine.rounds(group._agent(i) for group in self._groups for i in range(len(group)))

    def __getitem__(self, given: Any) -> Agent:
        index = self._machine.index(given, self.size, self._path)
        if not isinstance(index, int):
            raise TypeError("which group this agent is in depends on data: index one of the groups instead")
        group = next(group for group in reversed(self._groups) if group._group.first_id <= index)
        return group._agent(index - group._group.first_id)

    def _lacks(self, name: str, advice: str = "") -> Any:
        super()._lacks(name, "Loop over it, or use the arrays of each group")


def groups_in(agents: Agents | Everyone) -> list[tuple[int, Callable[[Any], Agent]]]:
    """Each group's size, and the function that gives its agent at an index that is in range."""
    groups = agents._groups if isinstance(agents, Everyone) else [agents]
    return [(len(group), group._agent) for group in groups]
