"""The observation elements that hold plain data: numbers, choices, images and grids."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from warpenv.schema import checks
from warpenv.schema.base import Element
from warpenv.schema.checks import misfit, show

MIN_SCALE = 1e-8
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _checked_scale(scale: Any, kind: str) -> float:
    if not (isinstance(scale, Real) and scale <= _FLOAT32_MAX) or scale < 0:
        raise ValueError(f"{kind}: scale must be one finite number, 0 or more, got {show(scale)}")
    return max(float(scale), MIN_SCALE)


@dataclass(frozen=True)
class Null(Element):
    """Nothing: a branch of an Or that carries no data. Its value is None."""

    @property
    def size(self) -> int:
        return 0

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        if value is not None:
            raise misfit(path, f"expected None, got {show(value)}")

    def _read(self, vector: NDArray, path: str) -> None:
        return None


@dataclass(frozen=True)
class Continuous(Element):
    """`n` numbers, stored divided by `scale`, which is floored at 10⁻⁸. Its shape is `(n,)`."""

    n: int
    scale: float = 1.0

    def __post_init__(self) -> None:
        self._set_counts(n=0)
        object.__setattr__(self, "scale", _checked_scale(self.scale, "Continuous"))
        super().__post_init__()

    @property
    def size(self) -> int:
        return self.n

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        with np.errstate(over="ignore"):
            out[:] = checks.numbers(value, self.shape, path).astype(np.float32) / np.float32(self.scale)
        if not np.isfinite(out).all():
            raise misfit(path, f"{show(value)} divided by the scale {self.scale:g} overflows float32")

    def _read(self, vector: NDArray, path: str) -> list[float]:
        return (vector.astype(np.float64) * self.scale).tolist()

    def _label_details(self) -> str:
        return "" if self.scale == 1 else f" / {self.scale:g}"


class _Choice(Element):
    """One flag for each of `n` choices, of which one (exclusive) or any number are raised."""

    n: int
    exclusive: ClassVar[bool]

    @property
    def size(self) -> int:
        return self.n

    @property
    def _fewest_choices(self) -> int:
        return 1 if self.exclusive else 0

    def _position(self, choice: Any, path: str) -> int:
        return checks.index(choice, self.n, path)

    def _choice(self, position: int) -> Any:
        return position

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        choices = [value] if self.exclusive else checks.items(value, path, Collection)
        for choice in choices:
            position = self._position(choice, path)
            if out[position]:
                raise misfit(path, f"{show(choice)} is given twice")
            out[position] = 1

    def _read(self, vector: NDArray, path: str) -> Any:
        if self.exclusive:
            return self._choice(checks.first_raised(vector, path))
        return [self._choice(position) for position in checks.raised(vector, path)]


@dataclass(frozen=True)
class _NumberedChoice(_Choice):
    n: int

    def __post_init__(self) -> None:
        self._set_counts(n=self._fewest_choices)
        super().__post_init__()


@dataclass(frozen=True)
class _NamedChoice(_Choice):
    names: Sequence[str]  # stored as a tuple

    def __post_init__(self) -> None:
        names = checks.declared_names(self.names, self._fewest_choices, type(self).__name__)
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "n", len(names))
        super().__post_init__()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def _position(self, choice: Any, path: str) -> int:
        return checks.position(choice, self._positions, path)

    def _choice(self, position: int) -> str:
        return self.names[position]

    def _label_details(self) -> str:
        return f" ({', '.join(self.names)})"


@dataclass(frozen=True)
class DiscreteExclusive(_NumberedChoice):
    """One index below `n`, stored one-hot in the shape `(n,)`."""

    exclusive = True


@dataclass(frozen=True)
class DiscreteInclusive(_NumberedChoice):
    """Any number of indices below `n`, stored multi-hot in the shape `(n,)`."""

    exclusive = False


@dataclass(frozen=True)
class NamedDiscreteExclusive(_NamedChoice):
    """One of `names`, stored one-hot in their order in the shape `(len(names),)`."""

    exclusive = True


@dataclass(frozen=True)
class NamedDiscreteInclusive(_NamedChoice):
    """Any number of `names`, stored multi-hot in their order in the shape `(len(names),)`."""

    exclusive = False


@dataclass(frozen=True)
class _Raster(Element):
    """Cells laid out (height, width, channel), top row first, in a tensor of their own."""

    height: int
    width: int
    channels: int

    nestable = False

    def __post_init__(self) -> None:
        self._set_counts(height=1, width=1, channels=1)
        super().__post_init__()

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)

    def stacked_tensor(self, k: int) -> Self:
        """The same element with the channels of `k` frames, oldest first."""
        return replace(self, channels=self.channels * k)

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        out[:] = self._read(checks.numbers(value, self.shape, path), path)

    def _read(self, vector: NDArray, path: str) -> NDArray:
        if self.dtype == np.uint8:
            if ((vector < 0) | (vector > 255) | (vector != np.floor(vector))).any():
                raise misfit(path, "pixels must be whole numbers from 0 to 255")
        elif (np.abs(vector) > _FLOAT32_MAX).any():
            raise misfit(path, "a value overflows float32")
        return vector.astype(self.dtype)


@dataclass(frozen=True)
class Image(_Raster):
    """Bytes laid out (height, width, channel), top row first. It cannot be inside another element."""

    channels: int = 3
    encoding_size: int = field(default=128, kw_only=True)

    def __post_init__(self) -> None:
        self._set_counts(encoding_size=1)
        super().__post_init__()

    @property
    def encoded_size(self) -> int:
        return self.encoding_size

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8)


@dataclass(frozen=True)
class Grid(_Raster):
    """A small map of floats or bytes, (height, width, channel). It cannot be inside another element.

    `dtype` is `float` or `np.uint8`. Values are stored as they are written, and the encoder divides them by
    `scale`. It then reads them as one flat vector, or with `filters` above 0 through one 3×3 convolution.
    """

    dtype: Any = float  # stored as a numpy dtype
    scale: float = 1.0
    _: KW_ONLY
    filters: int = 0

    def __post_init__(self) -> None:
        self._set_counts(filters=0)
        object.__setattr__(self, "scale", _checked_scale(self.scale, "Grid"))
        try:
            dtype = np.dtype(np.float32 if self.dtype is float else self.dtype)
        except TypeError:
            dtype = np.dtype(object)
        if dtype not in (np.float32, np.uint8):
            raise ValueError(f"Grid: dtype must be float or np.uint8, got {show(self.dtype)}")
        object.__setattr__(self, "dtype", dtype)
        super().__post_init__()

    @property
    def encoded_size(self) -> int:
        return self.height * self.width * (self.filters or self.channels)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"dtype": self.dtype.name}
