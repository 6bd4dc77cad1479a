"""The parts of an observation that a wide team on a CPU writes transposed, so as to store whole vectors."""

from collections.abc import Iterator
from typing import NamedTuple

from warpenv import schema
from warpenv.schema import Element

# An array is staged transposed when it fills a good part of a vector and its items are short.
MIN_TRANSPOSED_COUNT, MAX_TRANSPOSED_ITEM = 8, 32

ITEM = "[]"
Route = tuple[str, ...]  # from an observation to an element in it: children's names, and ITEM for an array's


class Block(NamedTuple):
    """A stretch of the stage that holds `items` of `item_size` values each: transposed, if several."""

    offset: int
    items: int
    item_size: int


def transposed_items(element: Element, count: int, route: Route, offset: int = 0) -> dict[Route, Block]:
    """The arrays to transpose, by the route to their item, among `count` items that each are an `element`."""
    if count >= MIN_TRANSPOSED_COUNT and 1 < element.size <= MAX_TRANSPOSED_ITEM:
        return {route: Block(offset, count, element.size)}
    return _within(element, route, offset) if count == 1 else {}


def _within(element: Element, route: Route, offset: int) -> dict[Route, Block]:
    if isinstance(element, schema.Array):
        return transposed_items(element.element, element.n, (*route, ITEM), offset)
    if isinstance(element, schema.Encoding):
        return _within(element.element, route, offset)
    found: dict[Route, Block] = {}
    if isinstance(element, schema.And):
        for name, child in element.children.items():
            found |= _within(child, (*route, name), offset + element.slices[name].start)
    return found


def with_plain_stretches(transposed: list[Block], width: int) -> Iterator[Block]:
    """The transposed blocks and what lies around them, which together cover a stage of `width` values."""
    end = 0
    for block in transposed:
        if block.offset > end:
            yield Block(end, 1, block.offset - end)
        yield block
        end = block.offset + block.items * block.item_size
    if width > end:
        yield Block(end, 1, width - end)
