"""What the rules see of an environment: the members of `Env` and of each agent, with their types and shapes.

It says nothing of memory or of C++, so that every language that the rules are written in can share it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from warpenv.declare.spec import Group, Spec
from warpenv.schema import Actions, Discrete, Element

BUILT_IN_MEMBERS = ("t", "everyone", "metrics", "global_state", "require")  # every `Env` has these


@dataclass(frozen=True)
class FieldDescription:
    """`env.name`: a scalar if `shape` is empty, else an array with one index for each axis."""

    name: str
    kind: str  # state, parameter, constant or scratch
    dtype: np.dtype
    shape: tuple[int, ...]  # for one replica

    @property
    def writable(self) -> bool:
        return self.kind != "constant"


@dataclass(frozen=True)
class ActuatorDescription:
    """`agent.action.name`: `count` integers or floats. With an empty name it is `agent.action`."""

    name: str
    first: int  # its place among the group's branches if it is discrete, else among its continuous values
    count: int
    choices: tuple[int, ...]  # of each branch; empty if it is continuous

    @property
    def discrete(self) -> bool:
        return bool(self.choices)


@dataclass(frozen=True)
class GroupDescription:
    """`env.name`, whose items are agents."""

    name: str
    size: int
    first_id: int  # of its first agent, among everyone
    masked: bool
    mortal: bool
    dead_earn: bool  # rewards written for an agent that was dead when the step began are kept
    dead_choice: int  # the one choice that the dead have, on each branch
    shaped: bool  # each agent has a `shaped_reward` beside its `reward`
    actions: Actions
    actuators: tuple[ActuatorDescription, ...]
    observations: Mapping[str | None, Element]  # by key, which is None unless the observation is a dict


@dataclass(frozen=True)
class EnvDescription:
    """The `Env` that `reset`, `step` and `observe` are given, and the sizes that are constants beside it."""

    sizes: Mapping[str, int | bool]
    fields: tuple[FieldDescription, ...]
    groups: tuple[GroupDescription, ...]
    metrics: tuple[str, ...]
    global_state: Element | None
    num_agents: int  # in all groups together


def describe(spec: Spec) -> EnvDescription:
    """Resolve the named dimensions of `spec`. An unknown one, or a bad observation, is a ValueError."""
    groups, first_id = [], 0
    for name, group in spec.groups.items():
        groups.append(_describe_group(name, group, first_id))
        first_id += group.size
    return EnvDescription(
        sizes=spec.sizes,
        fields=tuple(_describe_field(spec, name) for name in spec.fields),
        groups=tuple(groups),
        metrics=tuple(spec.metrics),
        global_state=None if spec.global_state is None else _element("global_state", spec.global_state),
        num_agents=spec.num_agents,
    )


def _describe_field(spec: Spec, name: str) -> FieldDescription:
    if name.startswith("_"):
        raise ValueError(f"field {name!r}: names that start with _ are the framework's")
    declared = spec.fields[name]
    return FieldDescription(name, declared.kind, declared.dtype, spec.shape_of(name))


def _describe_group(name: str, group: Group, first_id: int) -> GroupDescription:
    observations: dict[str | None, Element]
    if isinstance(group.observation, Mapping):
        observations = {key: _element(f"obs.{name}.{key}", part) for key, part in group.observation.items()}
    else:
        observations = {None: _element(f"obs.{name}", group.observation)}
    actuators = tuple(_describe_actuator(group.actions, key) for key in group.actions.actuators)
    return GroupDescription(
        name=name,
        size=group.size,
        first_id=first_id,
        masked=group.masked,
        mortal=group.mortal,
        dead_earn=group.dead_earn,
        dead_choice=group.dead_choice,
        shaped=group.shaped,
        actions=group.actions,
        actuators=actuators,
        observations=observations,
    )


def _describe_actuator(actions: Actions, name: str) -> ActuatorDescription:
    actuator = actions.actuators[name]
    if isinstance(actuator, Discrete):
        return ActuatorDescription(name, actions.branch_offset(name), len(actuator.sizes), actuator.sizes)
    return ActuatorDescription(name, actions.continuous_offset(name), len(actuator.low), ())


def _element(path: str, element: object) -> Element:
    if not isinstance(element, Element):
        raise ValueError(f"{path} must be a warpenv.schema element, got {element!r}")
    return element
