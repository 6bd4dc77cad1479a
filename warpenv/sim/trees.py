"""Between nested dicts and flat lists of their leaves."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any


def flattened(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts in their order, under dotted names. None is no leaf."""
    if isinstance(tree, Mapping):
        for key, child in tree.items():
            yield from flattened(child, f"{path}.{key}" if path else key)
    elif tree is not None:
        yield path, tree


def nest(paths: Iterable[tuple[str, ...]], values: Iterable[Any]) -> dict[str, Any]:
    """Nested dicts that hold each value at its path."""
    tree: dict[str, Any] = {}
    for (*parents, key), value in zip(paths, values, strict=True):
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = value
    return tree


def builder(tree: Any, container: type = dict) -> Callable[[Sequence[Any]], Any]:
    """A function from a list of leaves to `tree`, whose own leaves are indices into that list.

    The dicts below the outermost become `container`s.

    The function is compiled from one expression, such as `{keys[0]: leaves[1], keys[1]: leaves[0]}`. Walking
    the tree in its place costs 1.5 µs more, which is 40% of a small VectorEnv's step. The text holds only
    numbers: the keys themselves stay in a list.
    """
    keys: list[str] = []

    def expression(node: Any) -> str:
        if not isinstance(node, dict):
            return f"leaves[{node:d}]"
        entries = []
        for key, child in node.items():
            number = len(keys)
            keys.append(key)
            entries.append(f"keys[{number}]: {expression(child)}")
        display = "{" + ", ".join(entries) + "}"
        return display if container is dict or node is tree else f"container({display})"

    return eval(f"lambda leaves: {expression(tree)}", {"keys": keys, "container": container})
