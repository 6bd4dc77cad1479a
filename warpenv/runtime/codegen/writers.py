"""The C++ type through which a kernel writes an observation element (cuda_src/warpenv/api/writers.cuh).

Each type is made from a Cursor at its element's first value.
"""

from collections.abc import Container, Iterable

from warpenv import schema
from warpenv.runtime.codegen import cpp
from warpenv.runtime.codegen.definitions import Definitions
from warpenv.runtime.codegen.token_writer import token_writer
from warpenv.runtime.plan.staging import ITEM, Route
from warpenv.schema import Element


def dotted(route: Route) -> str:
    """An element's name in messages, such as `obs.g.items[].x`."""
    return ".".join(route).replace(f".{ITEM}", ITEM)


class Writers:
    """Generates the writers of one observation. `transposed` has the routes to items that are staged so."""

    def __init__(self, definitions: Definitions, transposed: Container[Route]) -> None:
        self._definitions, self._transposed = definitions, transposed

    def type_of(self, element: Element, route: Route) -> str:
        match element:
            case schema.Null():
                return "Writer"
            case schema.Continuous():
                return self._continuous(element)
            case schema.NamedDiscreteExclusive():
                return self._named_one_hot(element, route)
            case schema.NamedDiscreteInclusive():
                return self._named_flags(element, route)
            case schema.DiscreteExclusive():
                return f"OneHot<{element.n}>"
            case schema.DiscreteInclusive():
                return f"MultiHot<{element.n}>"
            case schema.And():
                return self._and(element, route)
            case schema.OrExclusive() | schema.OrInclusive():
                return self._or(element, route)
            case schema.Array():
                item = self.type_of(element.element, (*route, ITEM))
                transposed = (*route, ITEM) in self._transposed
                return f"Array<{item}, {element.n}, {element.element.size}, {int(transposed)}>"
            case schema.Set():
                item = self.type_of(element.element, (*route, ITEM))
                return f"Set<{item}, {element.max_num}, {element.element.size}>"
            case schema.Encoding():
                return self.type_of(element.element, route)
            case schema.Image() | schema.Grid():
                return f"View<{cpp.TYPES[element.dtype]}, {', '.join(map(str, element.shape))}>"
            case schema.Tokens():
                return token_writer(element, self._definitions, dotted(route))
        raise ValueError(
            f"{dotted(route)}: a kernel cannot write {element!r}; an observation is a warpenv.schema element"
        )

    def _continuous(self, element: schema.Continuous) -> str:
        scale = "Unscaled"
        if element.scale != 1:
            scale = self._definitions.struct(
                "scale", [f"static constexpr float value = {cpp.real(element.scale)};"]
            )
        return f"Continuous<{element.n}, {scale}>"

    def _named_one_hot(self, element: schema.NamedDiscreteExclusive, route: Route) -> str:
        cpp.check_distinct(element.names, dotted(route))
        choices = [
            f"static constexpr int {cpp.identifier(name)} = {i};" for i, name in enumerate(element.names)
        ]
        return self._define(f"OneHot<{element.n}>", choices)

    def _named_flags(self, element: schema.NamedDiscreteInclusive, route: Route) -> str:
        cpp.check_distinct(element.names, dotted(route))
        words = [cpp.identifier(name) for name in element.names]
        flags = [f"warpenv::Flag {word};" for word in words]
        initialisers = [f"{word}(at.from({i}))" for i, word in enumerate(words)]
        return self._define(f"MultiHot<{element.n}>", flags, initialisers)

    def _and(self, element: schema.And, route: Route) -> str:
        cpp.check_distinct(element.children, dotted(route))
        members, initialisers = [], []
        for name, child in element.children.items():
            word, inner = cpp.identifier(name), (*route, name)
            members.append(f"{self._definitions.alias(self.type_of(child, inner))} {word};")
            initialisers.append(f"{word}(at.from({element.slices[name].start}, {cpp.string(dotted(inner))}))")
        return self._define("Writer", members, initialisers)

    def _or(self, element: schema.OrExclusive | schema.OrInclusive, route: Route) -> str:
        cpp.check_distinct(element.children, dotted(route))
        methods = []
        for i, (name, child) in enumerate(element.children.items()):
            inner = (*route, name)
            kind = self._definitions.alias(self.type_of(child, inner))
            picked = f"_pick({i}, {element.slices[name].start}, {cpp.string(dotted(inner))})"
            methods.append(f"WARPENV_FN {kind} {cpp.identifier(name)}() const {{ return {picked}; }}")
        exclusive = isinstance(element, schema.OrExclusive)
        return self._define(f"Or<{element.flags_offset}, {len(methods)}, {int(exclusive)}>", methods)

    def _define(self, base: str, members: Iterable[str], initialisers: Iterable[str] = ()) -> str:
        """A writer derived from `base`. The `initialisers` make its members from the cursor `at`."""
        base = self._definitions.alias(base)
        name = self._definitions.next_name("writer")
        initialised = ", ".join([f"{base}(at)", *initialisers])
        constructor = f"WARPENV_FN {name}(warpenv::Cursor<float> at) : {initialised} {{}}"
        return self._definitions.struct("writer", [f"using {base}::operator=;", *members, constructor], base)
