"""Networks built from observation schemas. Each maps (..., *element.shape) to (..., output_size).

No shape depends on the data and nothing waits for the device, so they can be captured in CUDA graphs.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial, singledispatch
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from warpenv import schema
from warpenv.schema import Element, Observation, checks
from warpenv.train.grid_encoder import GridEncoder
from warpenv.train.layers import ACTIVATIONS, INITS, MLP, Linear, kaiming_
from warpenv.train.token_encoder import TokenEncoder


def build_encoder(
    observation: Observation, hidden: Sequence[int] = (), activation: str = "elu", init: str = "gaussian"
) -> "Encoder":
    """The network for an element, or for a dict of them, with any leading batch axes.

    `hidden` appends linear layers of those widths, each followed by `activation`. Prefer it to layers of
    your own: the first one absorbs a flat schema's affine map, which then takes no pass over the batch.
    `init` is "gaussian" or "uniform".

    Raises ValueError for an unknown activation, init or kind of element. The network raises it for an input
    whose shape does not end in the element's.
    """
    for what, value, known in (("activation", activation, tuple(ACTIVATIONS)), ("init", init, INITS)):
        if value not in known:
            raise ValueError(f"{what} must be one of {known}, got {value!r}")
    encoder = ByName(observation, init) if isinstance(observation, Mapping) else Checked(observation, init)
    widths = [checks.count(width, 1, "the width of a hidden layer") for width in hidden]
    return WithHiddenLayers(encoder, widths, activation, init) if widths else encoder


@singledispatch
def encoder_for(element: Any, init: str) -> Any:
    """The module for one element, with `.output_size`. Register one for each new kind of element."""
    raise ValueError(f"no encoder is known for {checks.show(element)}")


encoder_for.register(schema.Tokens, TokenEncoder)
encoder_for.register(schema.Grid, GridEncoder)


class Encoder(nn.Module):
    """A module that a following linear layer can apply as `F.linear(features(x), *fold(weight, bias))`.

    A flat encoder only scales and shifts each input. It folds that into the layer's weights, which spares
    a pass over the batch going forward and a matrix product going back.
    """

    flat = False

    def __init__(self, output_size: int) -> None:
        super().__init__()
        self.output_size = output_size

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """The scale and the offset of a flat encoder, each (output_size,)."""
        raise NotImplementedError

    def features(self, x: Any) -> Tensor:
        """The output, or the input itself if this encoder is flat."""
        return x

    def fold(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The next layer's weight (outputs, output_size) and bias, with a flat encoder's map inside them."""
        if not self.flat:
            return weight, bias
        scale, offset = self.coefficients()
        return weight * scale, torch.addmv(bias, weight, offset)

    def into(self, layer: Any, x: Any) -> Tensor:
        """`layer(self(x))` for a linear layer."""
        return F.linear(self.features(x), *self.fold(layer.weight, layer.bias))

    def forward(self, x: Any) -> Tensor:
        if not self.flat:
            return self.features(x)
        scale, offset = self.coefficients()
        return torch.addcmul(offset, self.features(x), scale)


class Checked(Encoder):
    """An element's encoder behind a check of the input's shape."""

    def __init__(self, element: Element, init: str) -> None:
        inner = encoder_for(element, init)
        super().__init__(inner.output_size)
        self.inner, self.shape = inner, element.shape
        self.flat = getattr(inner, "flat", False)  # a registered module need not be an Encoder

    def coefficients(self) -> tuple[Tensor, Tensor]:
        return self.inner.coefficients()

    def features(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or x.shape[-len(self.shape) :] != self.shape:
            found = tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(
                f"expected a tensor of observations whose shape ends in {self.shape}, got {found}"
            )
        return x if self.flat else self.inner(x)


class ByName(Encoder):
    """A dict of observations: the parts' outputs, joined in the declared order."""

    def __init__(self, parts: Mapping[str, Element], init: str) -> None:
        self.names = checks.declared_names(parts, 1, "a dict of observations")
        encoders = [Checked(part, init) for part in parts.values()]
        super().__init__(sum(encoder.output_size for encoder in encoders))
        self.parts = nn.ModuleList(encoders)

    def features(self, x: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(x, Mapping) or any(name not in x for name in self.names):
            found = list(x) if isinstance(x, Mapping) else type(x).__name__
            raise ValueError(f"expected a dict of observations with the keys {list(self.names)}, got {found}")
        return torch.cat([part(x[name]) for name, part in zip(self.names, self.parts, strict=True)], -1)


class Affine(Encoder):
    """A trainable scale and offset for each value; the identity at first."""

    flat = True

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.scale = nn.Parameter(torch.ones(size))
        self.offset = nn.Parameter(torch.zeros(size))

    def coefficients(self) -> tuple[Tensor, Tensor]:
        return self.scale, self.offset


@encoder_for.register(schema.Null)
@encoder_for.register(schema.Continuous)
@encoder_for.register(schema.DiscreteExclusive)
@encoder_for.register(schema.DiscreteInclusive)
@encoder_for.register(schema.NamedDiscreteExclusive)
@encoder_for.register(schema.NamedDiscreteInclusive)
def _leaf(element: Element, init: str) -> Encoder:
    return Affine(element.size)


class Joined(Encoder):
    """Encoders side by side, each reading the next `sizes` values."""

    def __init__(self, parts: list[Encoder], sizes: list[int]) -> None:
        super().__init__(sum(part.output_size for part in parts))
        self.parts: Any = nn.ModuleList(parts)
        self.sizes, self.flat = sizes, all(part.flat for part in parts)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        scales, offsets = zip(*(part.coefficients() for part in self.parts), strict=True)
        return torch.cat(scales), torch.cat(offsets)

    def features(self, x: Tensor) -> Tensor:
        if self.flat:
            return x
        pieces = x.split(self.sizes, -1)
        return torch.cat([part(piece) for part, piece in zip(self.parts, pieces, strict=True)], -1)


@encoder_for.register(schema.And)
def _and(element: schema.And, init: str) -> Encoder:
    parts: list[Encoder] = []
    sizes: list[int] = []
    for child in element.parts or (schema.Null(),):
        part, size = encoder_for(child, init), child.size
        if parts and isinstance(part, Affine) and isinstance(parts[-1], Affine):  # neighbours become one
            parts.pop()
            size += sizes.pop()
            part = Affine(size)
        parts.append(part)
        sizes.append(size)
    return parts[0] if len(parts) == 1 else Joined(parts, sizes)


@encoder_for.register(schema.Array)
class Repeated(Encoder):
    """One shared encoder on every item."""

    def __init__(self, element: schema.Array, init: str) -> None:
        super().__init__(element.encoded_size)
        self.item = encoder_for(element.element, init)
        self.rows, self.flat = (element.n, element.element.size), self.item.flat

    def coefficients(self) -> tuple[Tensor, Tensor]:
        scale, offset = self.item.coefficients()
        return scale.repeat(self.rows[0]), offset.repeat(self.rows[0])

    def features(self, x: Tensor) -> Tensor:
        return x if self.flat else self.item(x.unflatten(-1, self.rows)).flatten(-2)


class WithHiddenLayers(Encoder):
    """An encoder, then linear layers that are each followed by the activation."""

    def __init__(self, inner: Encoder, widths: list[int], activation: str, init: str) -> None:
        super().__init__(widths[-1])
        self.inner = inner
        self.layers = MLP([inner.output_size, *widths], partial(Linear, init=init), ACTIVATIONS[activation])

    def features(self, x: Any) -> Tensor:
        return self.layers(x, apply_first=self.inner.into)


@encoder_for.register(schema.Encoding)
def _encoding(element: schema.Encoding, init: str) -> Encoder:
    widths = [element.encoding_size] * element.layers
    return WithHiddenLayers(encoder_for(element.element, init), widths, element.activation, init)


class Branches(Encoder):
    """What both Ors share: an encoder and a linear layer of `width` for each child."""

    def __init__(self, element: schema.OrExclusive | schema.OrInclusive, width: int, init: str) -> None:
        super().__init__(element.encoded_size)
        self.slices, self.flags_offset = list(element.slices.values()), element.flags_offset
        self.parts: Any = nn.ModuleList(encoder_for(child, init) for child in element.parts)
        self.layers = nn.ModuleList(Linear(child.encoded_size, width, init) for child in element.parts)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Every child's projection, (..., children, width), and the flags. Absent children read zeros."""
        flags = x[..., self.flags_offset :]
        children = zip(self.parts, self.layers, self.slices, (flags != 0).split(1, -1), strict=True)
        projections = [
            part.into(layer, x[..., own].where(present, 0)) for part, layer, own, present in children
        ]
        return torch.stack(projections, -2), flags


@encoder_for.register(schema.OrExclusive)
class Switch(Branches):
    """The chosen child's projection, then the one-hot."""

    def __init__(self, element: schema.OrExclusive, init: str) -> None:
        super().__init__(element, element.encoding_size, init)

    def features(self, x: Tensor) -> Tensor:
        projections, flags = self.project(x)
        return torch.cat([(projections * flags[..., None]).sum(-2), flags], -1)


def _pooling_sizes(element: schema.Set | schema.OrInclusive) -> list[int]:
    """How a pooling layer's outputs divide into queries, keys and values, each head after head."""
    key_size = element.heads * element.attention_size
    return [key_size, key_size, element.heads * element.value_size]


def _pooling_weights(scores: Tensor, flags: Tensor) -> Tensor:
    """exp(s − m) / (1 + Σ exp(s − m)) with m = max(0, s), over present items: (..., items, heads)."""
    present = flags[..., None]
    scores = scores * present  # absent items score 0, which leaves m as it is
    weights = (scores - scores.amax(-2, keepdim=True).clamp(min=0)).exp() * present
    return weights / (1 + weights.sum(-2, keepdim=True))


def _scores(queries: Tensor, keys: Tensor, heads: int) -> Tensor:
    products = (queries * keys).unflatten(-1, (heads, -1))
    return products.sum(-1) / math.sqrt(products.shape[-1])


@encoder_for.register(schema.OrInclusive)
class PooledChildren(Branches):
    """Attention pooling of the present children, each with weights of its own, then the flags."""

    def __init__(self, element: schema.OrInclusive, init: str) -> None:
        self.heads, self.sizes = element.heads, _pooling_sizes(element)
        super().__init__(element, sum(self.sizes), init)

    def features(self, x: Tensor) -> Tensor:
        projections, flags = self.project(x)
        queries, keys, values = projections.split(self.sizes, -1)
        weights = _pooling_weights(_scores(queries, keys, self.heads), flags)
        pooled = (values.unflatten(-1, (self.heads, -1)) * weights[..., None]).sum(-3)
        return torch.cat([pooled.flatten(-2), flags], -1)


@encoder_for.register(schema.Set)
class PooledItems(Encoder):
    """Attention pooling of the present items with shared weights, then the share of slots in use.

    Values are linear in the items, so the items are pooled first and projected once, not once each.
    """

    def __init__(self, element: schema.Set, init: str) -> None:
        super().__init__(element.encoded_size)
        self.rows, self.flags_offset = (element.max_num, element.element.size), element.flags_offset
        self.heads, self.sizes = element.heads, _pooling_sizes(element)
        self.item = encoder_for(element.element, init)
        self.layer = Linear(self.item.output_size, sum(self.sizes), init)

    def features(self, x: Tensor) -> Tensor:
        flags = x[..., self.flags_offset :]
        rows = x[..., : self.flags_offset].unflatten(-1, self.rows).where(flags[..., None] != 0, 0)
        # A trailing 1 on each item lets the bias be one more column of the weights.
        items = F.pad(self.item.features(rows), (0, 1), value=1.0)  # (..., items, width)
        weight, bias = self.item.fold(self.layer.weight, self.layer.bias)
        query, key, value = torch.cat([weight, bias[:, None]], 1).split(self.sizes)
        weights = _pooling_weights(self._item_scores(items, query, key), flags)  # (..., items, heads)
        pooled = weights.mT @ items  # (..., heads, width)
        values = torch.einsum("...hw,hvw->...hv", pooled, value.unflatten(0, (self.heads, -1)))
        return torch.cat([values.flatten(-2), flags.mean(-1, keepdim=True)], -1)

    def _item_scores(self, items: Tensor, query: Tensor, key: Tensor) -> Tensor:
        width, attention_size = items.shape[-1], len(query) // self.heads
        if width > 2 * attention_size:
            return _scores(F.linear(items, query), F.linear(items, key), self.heads)
        # For narrow items, q·k = xᵀ(QᵀK)x takes fewer values than q and k themselves.
        query, key = (matrix.unflatten(0, (self.heads, -1)) for matrix in (query, key))
        form = (query.mT @ key / math.sqrt(attention_size)).flatten(0, 1)
        return (F.linear(items, form).unflatten(-1, (self.heads, width)) * items[..., None, :]).sum(-1)


@encoder_for.register(schema.Image)
class Convolutional(Encoder):
    """3×3 convolutions that halve the image until no side exceeds 8, then a linear layer; ReLU after each.

    Bytes are divided by 255. Floating-point images are taken to be scaled already.
    """

    def __init__(self, element: schema.Image, init: str) -> None:
        super().__init__(element.encoded_size)
        self.shape = height, width, channels = element.shape
        self.convolutions = nn.ModuleList()
        while len(self.convolutions) < 2 or max(height, width) > 8:
            stride = 2 if max(height, width) > 8 else 1
            filters = 32 if self.convolutions else 16
            convolution = nn.Conv2d(channels, filters, 3, stride, padding=1)
            kaiming_(convolution, init)
            self.convolutions.append(convolution)
            height, width, channels = math.ceil(height / stride), math.ceil(width / stride), filters
        self.layer = Linear(height * width * channels, self.output_size, init)

    def features(self, x: Tensor) -> Tensor:
        # The permutations move no data: the convolutions run channels-last.
        images = x.reshape(-1, *self.shape).permute(0, 3, 1, 2)
        if not images.is_floating_point():
            images = images.to(self.layer.bias.dtype) / 255
        for convolution in self.convolutions:
            images = convolution(images).relu_()
        pixels = images.permute(0, 2, 3, 1).flatten(1)
        return self.layer(pixels).relu_().view(*x.shape[:-3], self.output_size)
