"""The generated header: the build's macros, the plan of its arrays, and `Env` with its named views."""

import re

from warpenv.declare.description import BUILT_IN_MEMBERS, ActuatorDescription, GroupDescription
from warpenv.declare.spec import Spec, TranslatedSpec
from warpenv.runtime.codegen import action_table, cpp
from warpenv.runtime.codegen.definitions import Definitions, Member, initialiser
from warpenv.runtime.codegen.translated import member_name
from warpenv.runtime.codegen.writers import Writers, dotted
from warpenv.runtime.plan import staging
from warpenv.runtime.plan.layout import Layout, Location, Observed
from warpenv.runtime.protocol import FAULT_RECORD, CallFlag, FaultKind


def generate(layout: Layout, debug: bool) -> str:
    """All that precedes the rules. Raises ValueError where two of the author's names would become one."""
    spec, tiling = layout.spec, layout.tiling
    is_translated = isinstance(spec, TranslatedSpec)
    if not is_translated:
        _check_names(spec)
    sizes = {} if is_translated else layout.env.sizes  # the translator has put in their values
    macros = {
        "GPU": tiling.target == "cuda",
        "DEBUG": debug,
        "CHECK_INDICES": debug or spec.check_indices,
        "TEAM_SIZE": tiling.team_size,
        "TILE_SIZE": tiling.tile_size,
        "TILES_PER_BLOCK": tiling.tiles_per_block(layout.work_bytes),
        "WORK_PITCH": tiling.work_pitch,
        "WORK_BYTES": layout.work_bytes,
        "DATA_SLOTS": len(layout.data),
        "OUTPUT_SLOTS": len(layout.outputs),
        "INPUT_SLOTS": len(layout.inputs),
    }
    return "\n".join(
        [
            *(f"#define WARPENV_{name} {int(value)}" for name, value in macros.items()),
            "#include <stdint.h>",
            "namespace warpenv {",
            cpp.enum(CallFlag, "uint64_t"),
            cpp.enum(FaultKind, "int"),
            cpp.struct("FaultRecord", FAULT_RECORD),
            "}",
            '#include "warpenv/api/api.cuh"',
            "namespace warpenv::plan {",
            *(_FlatPlan if is_translated else _Plan)(layout).lines(),
            "}",
            "using Env = warpenv::plan::Env;",
            "WARPENV_FN void reset(Env& env, Team& team);",
            "WARPENV_FN bool step(Env& env, Team& team);",
            "WARPENV_FN void observe(Env& env, Team& team);",
            *(_size(name, size) for name, size in sizes.items()),
        ]
    )


def _check_names(spec: Spec) -> None:
    if taken := [name for name in (*spec.groups, *spec.fields) if name in BUILT_IN_MEMBERS]:
        raise ValueError(
            f"a field, setting or group cannot be called {taken[0]!r}: every Env has that member"
        )
    cpp.check_distinct([*BUILT_IN_MEMBERS, *spec.groups, *spec.fields], "fields, settings and groups")
    cpp.check_distinct(spec.sizes, "sizes")
    cpp.check_distinct(spec.metrics, "metrics")


def _size(name: str, size: int) -> str:
    """A global constant. It is used at once, in a file of its own, so that a clash of names shows there."""
    word, kind = cpp.identifier(name), "bool" if isinstance(size, bool) else "int"
    definition = f"constexpr {kind} {word} = {int(size)};"
    return f'#line 1 "<size {word}>"\n{definition} static_assert({word} == {int(size)});'


def size_at_fault(compiler_output: str) -> str | None:
    """The size whose name the compiler would not take, if that is what it says."""
    found = re.search(r"<size (\w+)>\S* error", compiler_output)
    return found[1] if found else None


def _array(location: Location) -> str:
    """The type whose `in(tile)` finds an array."""
    arguments = [cpp.TYPES[location.dtype], location.position]
    if location.kind != "Shared":
        arguments.append(location.width)
    return f"{location.kind}<{', '.join(map(str, arguments))}>"


def _aliases(arrays: dict[str, Location]) -> list[str]:
    return [f"using {name} = {_array(location)};" for name, location in arrays.items()]


def _array_visitor(name: str, calls: list[tuple[Location, ...]]) -> str:
    return cpp.visitor(name, (", ".join(f"{_array(each)}()" for each in arrays) for arrays in calls))


class _Plan:
    """The namespace warpenv::plan, which the framework's headers read.

    In its expressions `at` is the Replica, and `i` an agent's index in its group.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.types = Definitions()
        self.parts: list[str] = []  # a struct for each tensor of observations

    def lines(self) -> list[str]:
        layout = self.layout
        groups = {group.name: self._group(group) for group in layout.env.groups}
        env = self._env(groups)
        scratch = [layout.fields[field.name] for field in layout.env.fields if field.kind == "scratch"]
        return [
            *_aliases({**layout.episode, "TimeLimit": layout.fields["max_episode_steps"]}),
            *self.types.lines,
            *env,
            cpp.constants(pool_size=layout.pool_size),
            cpp.visitor("groups", (f"{group}()" for group in groups.values())),
            cpp.visitor("parts", (f"{part}()" for part in self.parts)),
            _array_visitor("prefetched", [(array,) for array in layout.prefetched]),
            _array_visitor("scratch", [(array,) for array in scratch]),
            _array_visitor("metrics", list(layout.metrics.values())),
            _array_visitor("pools", [(layout.fields[name], pool) for name, pool in layout.pools.items()]),
        ]

    def _env(self, groups: dict[str, str]) -> list[str]:
        """`Env` and its base `Settings`, with the functions that make them."""
        settings, members = self._members(groups)
        members.insert(0, Member("const int", "t", "Time::in(at.tile)(at.r)"))
        base = self.types.aggregate("settings", settings)
        made = cpp.braced(["settings", *(member.value for member in members)])
        return [
            f"using Settings = {base};",
            f"using Env = {self.types.aggregate('env', members, base)};",
            f"WARPENV_FN Settings settings(const Tile& tile) {{ return {initialiser(settings)}; }}",
            f"WARPENV_FN Env env(Replica at, const Settings& settings) {{ return {made}; }}",
        ]

    def _members(self, groups: dict[str, str]) -> tuple[list[Member], list[Member]]:
        """Those of `Settings`, and the rest of `Env`'s."""
        layout = self.layout
        settings, fields = self._fields()
        metrics = [
            Member("float&", name, f"{_array(total)}::in(at.tile)(at.r)")
            for name, (total, _) in layout.metrics.items()
        ]
        members = [
            *fields,
            *(Member(f"Agents<{group}>", name, "{at}") for name, group in groups.items()),
            Member(f"Everyone<{', '.join(groups.values())}>", "everyone", "{at}"),
            self.types.bundle("metrics", metrics),
            Member("const Requirement", "require", "{}"),
        ]
        if layout.global_state:
            members.append(self._writer("global_state", layout.global_state, agent="-1"))
        return settings, members

    def _fields(self) -> tuple[list[Member], list[Member]]:
        """The shared scalars, which are read once and held by value, and the other fields."""
        settings, others = [], []
        for field in self.layout.env.fields:
            array = _array(self.layout.fields[field.name])
            value_type = cpp.TYPES[field.dtype] if field.writable else f"const {cpp.TYPES[field.dtype]}"
            if field.shape:
                view = f"View<{value_type}, {', '.join(map(str, field.shape))}>"
                others.append(Member(view, field.name, f"at.cursor<{array}>({cpp.string(field.name)})"))
            elif field.writable:
                others.append(Member(f"{value_type}&", field.name, f"{array}::in(at.tile)(at.r)"))
            else:
                settings.append(Member(value_type, field.name, f"access({array}::in(tile)(0))"))
        return settings, others

    def _group(self, group: GroupDescription) -> str:
        arrays, actions = self.layout.groups[group.name], group.actions
        table = self.types.struct("actions", action_table.members(actions))
        maker = self._agent_maker(group, table)
        constants = cpp.constants(
            size=group.size,
            first_id=group.first_id,
            masked=group.masked,
            mortal=group.mortal,
            dead_earn=group.dead_earn,
            dead_choice=group.dead_choice,
            shaped=group.shaped,
            branches=len(actions.branches),
            choices=actions.num_choices,
            continuous=actions.num_continuous,
            has_mask="Mask" in arrays,
            has_notes="Notes" in arrays,
        )
        body = [
            constants,
            *_aliases(arrays),
            f"static WARPENV_FN const char* name() {{ return {cpp.string(group.name)}; }}",
            maker,
        ]
        return self.types.struct("group", body, table)

    def _agent_maker(self, group: GroupDescription, table: str) -> str:
        members = self._agent(group, table)
        agent = self.types.aggregate("agent", members)
        return f"static WARPENV_FN {agent} agent(Replica at, int i) {{ return {initialiser(members)}; }}"

    def _agent(self, group: GroupDescription, table: str) -> list[Member]:
        observations = self.layout.observations[group.name]
        alive = Member("const bool", "alive", "true")
        if group.mortal:
            alive = Member("bool&", "alive", f"{self._column(group, 'Alive', 'alive')}[0]")
        members = [
            Member("const int", "index", "i"),
            Member("const int", "id", f"{group.first_id} + i"),
            self.types.bundle("action", [self._action(group, actuator) for actuator in group.actuators]),
            Member("float&", "reward", f"{self._column(group, 'Reward', 'reward')}[0]"),
            alive,
            self.types.bundle(
                "obs", [self._writer(key or "", each, "i") for key, each in observations.items()]
            ),
        ]
        if group.shaped:
            cursor = self._column(group, "Shaped", "shaped_reward")
            members.append(Member("float&", "shaped_reward", f"{cursor}[0]"))
        if group.masked:
            words = action_table.first_words(group.actions)
            masks = [self._mask(group, each, table, words) for each in group.actuators if each.discrete]
            members.append(self.types.bundle("mask", masks))
        return members

    def _column(self, group: GroupDescription, array: str, what: str, row: int = 0) -> str:
        """A cursor at agent i's values from `row` on, in a (rows, agents) array. Faults call it `what`."""
        location = self.layout.groups[group.name][array]
        cursor = f"at.cursor<{_array(location)}>({cpp.string(f'{group.name}.{what}')}, i)"
        return f"{cursor}.from({row * group.size} + i).every({group.size})"

    def _action(self, group: GroupDescription, actuator: ActuatorDescription) -> Member:
        value_type, array = ("int", "Choices") if actuator.discrete else ("float", "Values")
        cursor = self._column(group, array, "action", actuator.first)
        if actuator.count == 1:
            return Member(f"const {value_type}", actuator.name, f"{cursor}[0]")
        return Member(f"View<{value_type}, {actuator.count}>", actuator.name, cursor)

    def _mask(
        self, group: GroupDescription, actuator: ActuatorDescription, table: str, words: list[int]
    ) -> Member:
        what = f"mask.{actuator.name}" if actuator.name else "mask"
        if actuator.count > 1:
            kind = f"BranchMasks<{table}, {actuator.first}, {actuator.count}>"
            return Member(kind, actuator.name, cpp.braced([self._column(group, "DraftMask", what)]))
        (choices,) = actuator.choices
        cursor = self._column(group, "DraftMask", what, words[actuator.first])
        return Member(f"BranchMask<{choices}>", actuator.name, cpp.braced([cursor, choices]))

    def _writer(self, name: str, observed: Observed, agent: str) -> Member:
        element, route = observed.element, observed.route
        cursor = f"at.draft<{self._part(observed)}>({cpp.string(dotted(route))}, {agent})"
        if observed.count > 1:
            transposed = route in observed.transposed
            cursor = f"item_of({cursor}, {agent}, {observed.count}, {element.size}, {int(transposed)})"
        return Member(Writers(self.types, observed.transposed).type_of(element, route), name, cursor)

    def _part(self, observed: Observed) -> str:
        blocks = []
        if observed.transposed:
            blocks = list(staging.with_plain_stretches(list(observed.transposed.values()), observed.width))
        staged = "Stage" in observed.arrays
        body = [
            f"using Value = {cpp.TYPES[observed.element.dtype]};",
            *_aliases({"Time": self.layout.episode["Time"], **observed.arrays}),
            cpp.constants(
                width=observed.width, stack=observed.stack, run=max(observed.run, 1), staged=staged
            ),
            cpp.visitor("blocks", (f"Block<{offset}, {count}, {size}>()" for offset, count, size in blocks)),
        ]
        self.parts.append(self.types.struct("part", body))
        return self.parts[-1]


class _FlatPlan(_Plan):
    """For rules that were translated from Python. They work out every offset, so `Env` has only cursors."""

    _COLUMNS = (
        *(("Reward", "reward"), ("Shaped", "shaped_reward"), ("Alive", "alive")),
        *(("Choices", "choices"), ("Values", "values"), ("DraftMask", "mask")),
    )

    def _agent_maker(self, group: GroupDescription, table: str) -> str:
        return ""

    def _members(self, groups: dict[str, str]) -> tuple[list[Member], list[Member]]:
        layout = self.layout
        settings, members = [], []
        for field in layout.env.fields:
            name, array = member_name("field", field.name), layout.fields[field.name]
            if field.writable or field.shape:
                members.append(_cursor(name, array))
            else:
                settings.append(
                    Member(f"const {cpp.TYPES[field.dtype]}", name, f"access({_array(array)}::in(tile)(0))")
                )
        members += [
            _cursor(member_name("metric", name), total) for name, (total, _) in layout.metrics.items()
        ]
        for group, arrays in layout.groups.items():
            members += [
                _cursor(member_name(kind, group), arrays[key]) for key, kind in self._COLUMNS if key in arrays
            ]
            members += [
                self._rows(member_name("obs", group, key), each)
                for key, each in layout.observations[group].items()
            ]
        if layout.global_state:
            members.append(self._rows("global_state", layout.global_state))
        return settings, members

    def _rows(self, name: str, observed: Observed) -> Member:
        element, is_transposed = observed.element, bool(observed.transposed)
        kind = (
            f"AgentRows<{cpp.TYPES[element.dtype]}, {observed.count}, {element.size}, {int(is_transposed)}>"
        )
        return Member(kind, name, cpp.braced([f'at.draft<{self._part(observed)}>("")']))


def _cursor(name: str, array: Location) -> Member:
    value_type = f"{'const ' if array.kind == 'Shared' else ''}{cpp.TYPES[array.dtype]}"
    return Member(f"Cursor<{value_type}>", name, f'at.cursor<{_array(array)}>("")')
