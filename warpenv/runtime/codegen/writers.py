"""The C++ type through which a kernel writes an observation element (cuda_src/warpenv/api/writers.cuh)."""

from collections.abc import Iterable
from functools import singledispatch

from warpenv import schema
from warpenv.runtime.codegen import cpp
from warpenv.runtime.codegen.token_writer import token_writer
from warpenv.schema import Element

# An array is staged transposed when it fills a good part of a vector and its items are short.
MIN_TRANSPOSED_COUNT, MAX_TRANSPOSED_ITEM = 8, 32

Block = tuple[int, int, int]  # offset, items, values an item


class Writers:
    """Collects the generated types. Each is made from a Cursor at its element's first value."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.transposed: list[Block] = []

    def alias(self, kind: str) -> str:
        """Another name for a type. It starts with `_`, so that no member of the user's can hide it."""
        name = f"_type{len(self.definitions)}"
        self.definitions.append(f"using {name} = {kind};")
        return name

    def define(self, members: Iterable[str], base: str = "Writer", built: Iterable[str] = ()) -> str:
        """Add a struct, and return its name. `built` initialises its members from the cursor `at`."""
        base = self.alias(base)
        name = f"_writer{len(self.definitions)}"
        initialisers = ", ".join([f"{base}(at)", *built])
        constructor = f"WARPENV_FN {name}(warpenv::Cursor<float> at) : {initialisers} {{}}"
        body = "".join(f"  {line}\n" for line in [f"using {base}::operator=;", *members, constructor])
        self.definitions.append(f"struct {name} : {base} {{\n{body}}};")
        return name

    def items(self, element: Element, count: int, path: str, offset: int | None) -> tuple[str, bool]:
        """The writer of one of `count` items, and whether they are staged transposed."""
        if offset is not None and count >= MIN_TRANSPOSED_COUNT and 1 < element.size <= MAX_TRANSPOSED_ITEM:
            self.transposed.append((offset, count, element.size))
            return writer_type(element, self, path), True
        return writer_type(element, self, path, offset if count == 1 else None), False

    def take_blocks(self, width: int) -> list[Block]:
        """The last observation's transposed blocks and the stretches between them; none if all is plain."""
        blocks, end = [], 0
        for offset, count, size in self.transposed:
            blocks += [(end, 1, offset - end), (offset, count, size)]
            end = offset + count * size
        self.transposed = []
        return [block for block in [*blocks, (end, 1, width - end)] if blocks and block[2]]


@singledispatch
def writer_type(element: Element, writers: Writers, path: str, offset: int | None = None) -> str:
    """`path` names the element in faults. `offset` is its place in the stage, if it may be transposed."""
    raise ValueError(f"{path}: a kernel cannot write {element!r}; an observation is a warpenv.schema element")


writer_type.register(schema.Tokens, token_writer)


@writer_type.register
def _(element: schema.Null, writers: Writers, path: str, offset: int | None = None) -> str:
    return "Writer"


@writer_type.register
def _(element: schema.Continuous, writers: Writers, path: str, offset: int | None = None) -> str:
    if element.scale == 1:
        return f"Continuous<{element.n}, Unscaled>"
    scale = f"Scale{len(writers.definitions)}"
    writers.definitions.append(
        f"struct {scale} {{ static constexpr float value = {cpp.real(element.scale)}; }};"
    )
    return f"Continuous<{element.n}, {scale}>"


@writer_type.register
def _(element: schema.DiscreteExclusive, writers: Writers, path: str, offset: int | None = None) -> str:
    return f"OneHot<{element.n}>"


@writer_type.register
def _(element: schema.DiscreteInclusive, writers: Writers, path: str, offset: int | None = None) -> str:
    return f"MultiHot<{element.n}>"


@writer_type.register
def _(element: schema.NamedDiscreteExclusive, writers: Writers, path: str, offset: int | None = None) -> str:
    cpp.check_distinct(element.names, path)
    choices = [f"static constexpr int {cpp.identifier(name)} = {i};" for i, name in enumerate(element.names)]
    return writers.define(choices, base=f"OneHot<{element.n}>")


@writer_type.register
def _(element: schema.NamedDiscreteInclusive, writers: Writers, path: str, offset: int | None = None) -> str:
    cpp.check_distinct(element.names, path)
    words = [cpp.identifier(name) for name in element.names]
    built = [f"{word}(at.from({i}))" for i, word in enumerate(words)]
    return writers.define([f"warpenv::Flag {word};" for word in words], f"MultiHot<{element.n}>", built)


@writer_type.register
def _(element: schema.And, writers: Writers, path: str, offset: int | None = None) -> str:
    cpp.check_distinct(element.children, path)
    members, built = [], []
    for name, child in element.children.items():
        word, inner, start = cpp.identifier(name), f"{path}.{name}", element.slices[name].start
        kind = writer_type(child, writers, inner, None if offset is None else offset + start)
        members.append(f"{writers.alias(kind)} {word};")
        built.append(f"{word}(at.from({start}, {cpp.string(inner)}))")
    return writers.define(members, built=built)


@writer_type.register
def _(
    element: schema.OrExclusive | schema.OrInclusive, writers: Writers, path: str, offset: int | None = None
) -> str:
    cpp.check_distinct(element.children, path)
    methods = []
    for i, (name, child) in enumerate(element.children.items()):
        inner = f"{path}.{name}"
        kind = writers.alias(writer_type(child, writers, inner))
        picked = f"_pick({i}, {element.slices[name].start}, {cpp.string(inner)})"
        methods.append(f"WARPENV_FN {kind} {cpp.identifier(name)}() const {{ return {picked}; }}")
    exclusive = isinstance(element, schema.OrExclusive)
    return writers.define(methods, f"Or<{element.flags_offset}, {len(methods)}, {int(exclusive)}>")


@writer_type.register
def _(element: schema.Array, writers: Writers, path: str, offset: int | None = None) -> str:
    item, transposed = writers.items(element.element, element.n, f"{path}[]", offset)
    return f"Array<{item}, {element.n}, {element.element.size}, {int(transposed)}>"


@writer_type.register
def _(element: schema.Set, writers: Writers, path: str, offset: int | None = None) -> str:
    item = writer_type(element.element, writers, f"{path}[]")
    return f"Set<{item}, {element.max_num}, {element.element.size}>"


@writer_type.register
def _(element: schema.Encoding, writers: Writers, path: str, offset: int | None = None) -> str:
    return writer_type(element.element, writers, path, offset)


@writer_type.register
def _(element: schema.Image, writers: Writers, path: str, offset: int | None = None) -> str:
    return f"View<uint8_t, {element.height}, {element.width}, {element.channels}>"
