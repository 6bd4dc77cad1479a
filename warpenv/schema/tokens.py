"""Observations that are sequences of tokens: named segments over one vocabulary."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpenv.schema import checks
from warpenv.schema.alphabets import MAX_ALPHABET_SIZE, Alphabet, Numbers, check_keys
from warpenv.schema.base import Element, TableRow

_OPTIONS = ("embedding_size", "encoding_size", "tag")
MAX_VOCABULARY_SIZE = 2 * MAX_ALPHABET_SIZE


@dataclass(frozen=True)
class Segment:
    """A token, or an array of tokens, from one alphabet.

    The other side sees it change places with the segment `swap`. A segment that `points_into` another holds
    an index, from 0, for each of that one's axes, and the encoder looks closely around that place.

    Raises ValueError unless `shape` is made of positive integers.
    """

    alphabet: Alphabet
    shape: tuple[int, ...] = ()
    swap: str | None = None
    points_into: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.alphabet, Alphabet):
            raise ValueError(f"a segment needs an Alphabet, got {self.alphabet!r}")
        shape = tuple(np.atleast_1d(self.shape).tolist())
        if not all(isinstance(extent, int) and extent >= 1 for extent in shape):
            raise ValueError(f"a segment's shape is made of positive integers, got {self.shape!r}")
        object.__setattr__(self, "shape", shape)

    @property
    def size(self) -> int:
        """The number of tokens."""
        return math.prod(self.shape)


@dataclass(frozen=True, init=False)
class Tokens(Element):
    """An int32 sequence of named segments. It is a whole observation, never a part of another element.

    The vocabulary is the segments' alphabets, end to end in order of first use.

    Its shape is `(size,)`. Raises ValueError for a `swap` or a `points_into` that names no fitting segment.
    """

    segments: tuple[tuple[str, Segment], ...]
    embedding_size: int
    encoding_size: int

    nestable = False

    def __init__(
        self,
        segments: Mapping[str, Segment | Alphabet],
        *,
        embedding_size: int = 8,
        encoding_size: int = 128,
        tag: str | None = None,
    ) -> None:
        if not isinstance(segments, Mapping):
            raise ValueError(f"Tokens takes a dict of segments, got {checks.show(segments)}")
        checks.declared_names(segments, 1, "Tokens")
        object.__setattr__(self, "embedding_size", embedding_size)
        object.__setattr__(self, "encoding_size", encoding_size)
        object.__setattr__(self, "tag", tag)
        self._set_counts(embedding_size=1, encoding_size=1)
        named = {
            name: part if isinstance(part, Segment) else Segment(part) for name, part in segments.items()
        }
        object.__setattr__(self, "segments", tuple(named.items()))
        self.__post_init__()
        names = [alphabet.name for alphabet in self.alphabets]
        if len(set(names)) < len(names):
            raise ValueError(f"different alphabets share a name: {', '.join(names)}")
        if self.vocabulary_size > MAX_VOCABULARY_SIZE:
            raise ValueError(f"{self.vocabulary_size} tokens exceed the limit of {MAX_VOCABULARY_SIZE}")
        for name, segment in self.segments:
            if segment.points_into is not None:
                _check_pointer(name, segment, named.get(segment.points_into))
            if segment.swap is not None:
                self._check_swap(name, segment, segment.swap)

    def segment(self, name: str) -> Segment:
        """The segment of this name. Raises KeyError if there is none."""
        return dict(self.segments)[name]

    @cached_property
    def alphabets(self) -> dict[Alphabet, int]:
        """Each alphabet's first token."""
        used = list(dict.fromkeys(segment.alphabet for _, segment in self.segments))
        return dict(zip(used, accumulate(map(len, used), initial=0), strict=False))

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each segment lies in the sequence."""
        ends = accumulate(segment.size for _, segment in self.segments)
        return {
            name: slice(end - part.size, end) for (name, part), end in zip(self.segments, ends, strict=True)
        }

    @property
    def vocabulary_size(self) -> int:
        """The number of different tokens."""
        return sum(map(len, self.alphabets))

    @property
    def size(self) -> int:
        return sum(segment.size for _, segment in self.segments)

    @property
    def encoded_size(self) -> int:
        return self.encoding_size

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    def offset(self, name: str) -> int:
        """The first token of a segment's alphabet."""
        return self.alphabets[self.segment(name).alphabet]

    def encode_segment(self, name: str, values: Any) -> NDArray[np.int32]:
        """The token for each of `values`, in their shape. Raises ValueError for a value that has none."""
        return np.asarray(self.segment(name).alphabet.index(values, name) + self.offset(name), dtype=np.int32)

    def encode(self, values: Mapping[str, Any]) -> NDArray[np.int32]:
        """Tokens `(..., size)` from each segment's values `(..., *shape)`; the leading axes broadcast.

        Raises ValueError for a missing segment, a wrong shape or a value that has no token.
        """
        check_keys(values, list(self.slices), "a token observation")
        parts = []
        for name, segment in self.segments:
            part = self.encode_segment(name, values[name])
            batch = part.shape[: max(part.ndim - len(segment.shape), 0)]
            if part.shape != batch + segment.shape:
                raise ValueError(f"{name} needs a shape that ends in {segment.shape}, got {part.shape}")
            parts.append(part.reshape(*batch, segment.size))
        batch = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return np.concatenate([np.broadcast_to(part, batch + part.shape[-1:]) for part in parts], axis=-1)

    def check(self, tokens: ArrayLike) -> NDArray:
        """`tokens` as an array `(..., size)`. Raises ValueError unless each is of its segment's alphabet."""
        array = np.asarray(tokens.cpu() if hasattr(tokens, "cpu") else tokens)
        if array.shape[-1:] != self.shape or array.dtype.kind not in "iu":
            raise ValueError(f"expected integer tokens (..., {self.size}), got {array.dtype} {array.shape}")
        for name, segment in self.segments:
            part, first = array[..., self.slices[name]], self.offset(name)
            last = first + len(segment.alphabet) - 1
            if part.size and (part.min() < first or part.max() > last):
                found = part[(part < first) | (part > last)][0]
                raise ValueError(f"{name} has the tokens {first} to {last}, got {found}")
        return array

    def decode(self, tokens: ArrayLike) -> dict[str, Any]:
        """The inverse of `encode`: each segment's values `(..., *shape)`. Raises as `check` does."""
        array = self.check(tokens)
        values = {}
        for name, segment in self.segments:
            index = array[..., self.slices[name]].astype(np.int64) - self.offset(name)
            values[name] = segment.alphabet.value(index.reshape(array.shape[:-1] + segment.shape))
        return values

    @cached_property
    def _partners(self) -> dict[str, str]:
        swaps = {name: segment.swap for name, segment in self.segments if segment.swap is not None}
        return swaps | {second: first for first, second in swaps.items()}

    @cached_property
    def flip_order(self) -> NDArray[np.int64]:
        """`(size,)`: the position that each one is read from by the other side."""
        positions = np.arange(self.size)
        return np.concatenate(
            [positions[self.slices[self._partners.get(name, name)]] for name in self.slices]
        )

    @cached_property
    def flip_table(self) -> NDArray[np.int32]:
        """`(vocabulary_size,)`: each token as the other side sees it."""
        blocks = [first + block.flipped(np.arange(len(block))) for block, first in self.alphabets.items()]
        return np.concatenate(blocks).astype(np.int32)

    def flip(self, tokens: ArrayLike) -> NDArray[np.int32]:
        """The other side's view of `(..., size)`: `flip_table[tokens[..., flip_order]]`.

        Raises ValueError as `check` does.
        """
        flipped = self.flip_table.take(self.check(tokens))
        # Few positions move, and copying only those is faster than gathering all.
        moved = np.flatnonzero(self.flip_order != np.arange(self.size))
        flipped[..., moved] = flipped[..., self.flip_order[moved]]
        return flipped

    def to_dict(self) -> dict[str, Any]:
        segments = [
            {"name": name, **vars(part), "alphabet": part.alphabet.name, "shape": list(part.shape)}
            for name, part in self.segments
        ]
        options = {name: getattr(self, name) for name in _OPTIONS}
        return {
            "alphabets": [alphabet.to_dict() for alphabet in self.alphabets],
            "segments": segments,
            **options,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Tokens":
        try:
            alphabets = {item["name"]: Alphabet.from_dict(item) for item in data["alphabets"]}
            segments = {
                item["name"]: Segment(
                    alphabets[item["alphabet"]], item["shape"], item["swap"], item["points_into"]
                )
                for item in data["segments"]
            }
            return cls(segments, **{name: data[name] for name in _OPTIONS})
        except KeyError as error:
            raise ValueError(f"the description of Tokens lacks {error}") from error

    def _table_rows(self, path: str, offset: int) -> Iterator[TableRow]:
        yield from super()._table_rows(path, offset)
        for name, segment in self.segments:
            first, alphabet = self.offset(name), segment.alphabet
            label = f"{alphabet.name}: tokens {first} to {first + len(alphabet) - 1}"
            yield TableRow(checks.member(path, name), offset + self.slices[name].start, segment.size, label)

    def _check_swap(self, name: str, segment: Segment, partner: str) -> None:
        other = dict(self.segments).get(partner)
        if other is None or (other.alphabet, other.shape) != (segment.alphabet, segment.shape):
            raise ValueError(f"{name} swaps with {partner!r}, which is no segment of the same kind")
        if self._partners[name] != partner or self._partners[partner] != name:
            raise ValueError(f"{name} and {partner} must swap only with each other")


def _check_pointer(name: str, pointer: Segment, target: Segment | None) -> None:
    feature = pointer.alphabet.features[0][1]
    counts_from_0 = pointer.alphabet.is_plain and isinstance(feature, Numbers) and feature.low == 0
    if target is None or not counts_from_0 or pointer.size != len(target.shape) or pointer.size > 3:
        raise ValueError(
            f"{name} points into {pointer.points_into!r}, so that must be a segment of 1 to 3 axes, "
            f"and {name} must hold one of the Numbers from 0 for each"
        )
