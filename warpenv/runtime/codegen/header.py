"""The generated header: an environment's sizes, its `Env` with named views, and the plan of its arrays."""

from collections.abc import Callable, Iterable
from itertools import accumulate

from warpenv.declare.spec import C_TYPES, Group
from warpenv.runtime.codegen import cpp
from warpenv.runtime.layout import Layout, Part, mask_words
from warpenv.schema import Discrete, Ranges

Member = tuple[str, str, str]  # C++ type, name, and the expression that makes it


def generate(layout: Layout, debug: bool) -> str:
    macros = {
        "GPU": layout.target == "cuda",
        "DEBUG": debug,
        "TEAM_SIZE": layout.team_size,
        "TILE_SIZE": layout.tile_size,
        "TILES_PER_BLOCK": layout.tiles_per_block,
        "WORK_PITCH": layout.work_pitch,
        "WORK_BYTES": layout.work_bytes,
        "DATA_SLOTS": len(layout.data),
        "OUTPUT_SLOTS": len(layout.outputs),
        "INPUT_SLOTS": len(layout.inputs),
    }
    return "\n".join(
        [
            *(f"#define WARPENV_{name} {int(value)}" for name, value in macros.items()),
            '#include "warpenv/api/api.cuh"',
            *_Plan(layout).lines,
            "using Env = warpenv::plan::Env;",
            *(_size(name, size) for name, size in layout.spec.sizes.items()),
            "WARPENV_FN void reset(Env& env, Team& team);",
            "WARPENV_FN bool step(Env& env, Team& team);",
            "WARPENV_FN void observe(Env& env, Team& team);",
        ]
    )


def _visitor(name: str, calls: Iterable[str]) -> str:
    """A function that calls its argument on each of a list of compile-time things."""
    body = " ".join(f"f({call});" for call in calls)
    return f"template <class F> static WARPENV_FN void {name}(F f) {{ {body} }}"


def _size(name: str, size: int) -> str:
    return f"constexpr {'bool' if isinstance(size, bool) else 'int'} {cpp.identifier(name)} = {int(size)};"


def _constants(**values: int) -> str:
    return f"static constexpr int {', '.join(f'{name} = {int(value)}' for name, value in values.items())};"


def _aliases(arrays: dict[str, str]) -> list[str]:
    return [f"using {name} = {array};" for name, array in arrays.items()]


def _declared(members: Iterable[Member]) -> list[str]:
    return [f"{kind} {cpp.identifier(name)};" for kind, name, _ in members]


def _made(members: Iterable[Member]) -> str:
    return ", ".join(value for _, _, value in members)


class _Plan:
    """The namespace warpenv::plan, which the framework's headers read."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.spec = layout, layout.spec
        self.lines = ["namespace warpenv::plan {", *_aliases(layout.episode), *layout.writers.definitions]
        self.parts: list[str] = []
        first_ids = accumulate((group.size for group in self.spec.groups.values()), initial=0)
        self.groups = {
            name: self._group(name, group, first_id)
            for (name, group), first_id in zip(self.spec.groups.items(), first_ids, strict=False)
        }
        self._env()
        scratch = [layout.fields[name] for name, each in self.spec.fields.items() if each.kind == "scratch"]
        self.lines += [
            f"using TimeLimit = {layout.fields['max_episode_steps']};",
            _constants(pool_size=layout.pool_size),
            _visitor("groups", (f"{group}()" for group in self.groups.values())),
            _visitor("parts", (f"{part}()" for part in self.parts)),
            _visitor("prefetched", (f"{array}()" for array in layout.prefetched)),
            _visitor("scratch", (f"{array}()" for array in scratch)),
            _visitor("metrics", (f"{kept}(), {shown}()" for kept, shown in layout.metrics.values())),
            _visitor("pools", (f"{layout.fields[name]}(), {pool}()" for name, pool in layout.pools.items())),
            "}",
        ]

    def _struct(self, stem: str, body: Iterable[str], base: str = "") -> str:
        name = f"{stem}{len(self.lines)}"
        self.lines += [f"struct {name}{base and f' : {base}'} {{", *(f"  {line}" for line in body), "};"]
        return name

    def _bundle(self, stem: str, name: str, members: list[Member]) -> Member:
        """A lone unnamed member itself, or a struct of the named ones."""
        if [key for _, key, _ in members] == [""]:
            return members[0][0], name, members[0][2]
        cpp.check_distinct((key for _, key, _ in members), name)
        return self._struct(stem, _declared(members)), name, f"{{{_made(members)}}}"

    def _part(self, part: Part, agent: str) -> Member:
        blocks = (f"Block<{offset}, {count}, {size}>()" for offset, count, size in part.blocks)
        name = self._struct(
            "Part",
            [
                f"using Value = {C_TYPES[part.element.dtype]};",
                *_aliases({"Time": "plan::Time", **part.arrays}),
                _constants(
                    width=part.width, stack=part.stack, run=max(part.run, 1), staged="Stage" in part.arrays
                ),
                _visitor("blocks", blocks),
            ],
        )
        self.parts.append(name)
        draft = f"at.draft<{name}>({cpp.string(part.path)}, {agent})"
        if part.count > 1:
            draft = f"item_of({draft}, {agent}, {part.count}, {part.element.size}, {int(part.transposed)})"
        return part.writer, part.name or "", draft

    def _group(self, name: str, group: Group, first_id: int) -> str:
        arrays, actions = self.layout.groups[name], group.actions

        def column(array: str, what: str, row: int = 0) -> str:
            """Agent i's values from `row` on, in an array of (rows, agents)."""
            site = cpp.string(f"{name}.{what}")
            return f"at.cursor<{arrays[array]}>({site}, i).from({row * group.size} + i).every({group.size})"

        members = [
            ("const int", "index", "i"),
            ("const int", "id", f"{first_id} + i"),
            self._bundle("Action", "action", [self._action(key, group, column) for key in actions.actuators]),
            ("float&", "reward", f"{column('Reward', 'reward')}[0]"),
            ("bool&", "alive", f"{column('Alive', 'alive')}[0]")
            if group.mortal
            else ("const bool", "alive", "true"),
            self._bundle("Obs", "obs", [self._part(part, "i") for part in self.layout.parts[name]]),
        ]
        words = [0, *accumulate(map(mask_words, actions.branches))]
        if group.masked:
            masks = []
            for key, actuator in actions.actuators.items():
                if isinstance(actuator, Discrete):
                    at = column("DraftMask", f"mask.{key}".rstrip("."), words[actions.branch_offset(key)])
                    sizes = ", ".join(map(str, actuator.sizes))
                    several = len(actuator.sizes) > 1
                    masks.append(
                        (f"BranchMasks<{max(actuator.sizes)}, {sizes}>", key, f"{{{at}}}")
                        if several
                        else (f"BranchMask<{sizes}>", key, f"{{{at}, {sizes}}}")
                    )
            members.append(self._bundle("Mask", "mask", masks))
        agent = self._struct("Agent", _declared(members))
        branches = (
            f"Branch<{b}, {n}, {actions.starts[b]}, {words[b]}>()" for b, n in enumerate(actions.branches)
        )
        ranges = (f"{j}, {cpp.real(low)}, {cpp.real(actions.high[j])}" for j, low in enumerate(actions.low))
        return self._struct(
            "Group",
            [
                _constants(size=group.size, first_id=first_id, masked=group.masked, mortal=group.mortal),
                _constants(
                    branches=len(actions.branches),
                    choices=actions.num_choices,
                    continuous=actions.num_continuous,
                ),
                _constants(has_mask="Mask" in arrays, has_notes="Notes" in arrays),
                *_aliases(arrays),
                _visitor("each_branch", branches),
                _visitor("each_range", ranges),
                f"static WARPENV_FN const char* name() {{ return {cpp.string(name)}; }}",
                f"static WARPENV_FN {agent} agent(Replica at, int i) {{ return {{{_made(members)}}}; }}",
            ],
        )

    @staticmethod
    def _action(key: str, group: Group, column: Callable[[str, str, int], str]) -> Member:
        actuator = group.actions.actuators[key]
        if isinstance(actuator, Ranges):
            kind, count, at = (
                "float",
                len(actuator.low),
                column("Values", "action", group.actions.continuous_offset(key)),
            )
        else:
            kind, count, at = (
                "int",
                len(actuator.sizes),
                column("Choices", "action", group.actions.branch_offset(key)),
            )
        return (f"const {kind}", key, f"{at}[0]") if count == 1 else (f"View<{kind}, {count}>", key, at)

    def _env(self) -> None:
        # Shared scalars are read once, ahead of any loop, and held by value.
        settings: list[Member] = []
        members: list[Member] = [("const int", "t", "Time::in(at.tile)(at.r)")]
        for name, declared in self.spec.fields.items():
            array, shape, kind = self.layout.fields[name], self.spec.shape_of(name), C_TYPES[declared.dtype]
            const = "const " if declared.kind == "constant" else ""
            if shape:
                view = f"View<{const}{kind}, {', '.join(map(str, shape))}>"
                members.append((view, name, f"at.cursor<{array}>({cpp.string(name)})"))
            elif const:
                settings.append((f"const {kind}", name, f"access({array}::in(tile)(0))"))
            else:
                members.append((f"{kind}&", name, f"{array}::in(at.tile)(at.r)"))
        members += [(f"Agents<{group}>", name, "{at}") for name, group in self.groups.items()]
        members.append((f"Everyone<{', '.join(self.groups.values())}>", "everyone", "{at}"))
        metrics = [
            ("float&", name, f"{kept}::in(at.tile)(at.r)") for name, (kept, _) in self.layout.metrics.items()
        ]
        members.append(self._bundle("Metrics", "metrics", metrics))
        if self.layout.global_state:
            members.append(
                self._bundle("State", "global_state", [self._part(self.layout.global_state, "-1")])
            )
        members.append(("const Requirement", "require", '{at.tile.site(at.r, "")}'))
        self.lines.append(f"using Settings = {self._struct('Settings', _declared(settings))};")
        self.lines += [
            f"using Env = {self._struct('Env', _declared(members), 'Settings')};",
            f"WARPENV_FN Settings settings(const Tile& tile) {{ return {{{_made(settings)}}}; }}",
            "WARPENV_FN Env env(Replica at, const Settings& settings) {",
            f"  return {{settings, {_made(members)}}}; }}",
        ]
