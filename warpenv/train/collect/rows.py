"""Working on rows, where an observation or an action is one tensor or a dict of them."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional as F


def each_part(parts: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Apply a function to a tensor, or to each tensor of a dict. None stays None."""
    if isinstance(parts, Tensor):
        return function(parts)
    if parts is None:
        return None
    return {name: function(part) for name, part in parts.items()}


def tensors_of(parts: Any) -> list[Tensor]:
    """The tensor itself, or the tensors of a dict."""
    return [parts] if isinstance(parts, Tensor) else list(parts.values())


def as_rows(parts: Any, axes: int) -> Any:
    """Join the first `axes` axes into one, of rows. Contiguous tensors give views."""
    return each_part(parts, lambda part: part.flatten(0, axes - 1))


def take(parts: Any, rows: Tensor) -> Any:
    """A copy of the rows whose numbers are in `rows`."""

    def taken(part: Tensor) -> Tensor:
        # This is `index_select`, also under `torch.vmap`, where that itself would gather value by value.
        table = part.reshape(part.shape[0], math.prod(part.shape[1:]))
        return F.embedding(rows, table).view(rows.shape[0], *part.shape[1:])

    return each_part(parts, taken)
