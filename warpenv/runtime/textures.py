"""RGB or RGBA byte textures to float images, in one pass (cuda_src/warpenv/textures.cu)."""

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from warpenv.files import CUDA_SRC
from warpenv.runtime.backends import compilers, cpu, devices

MAX_PIXELS = 2**28  # in one texture, so that indices within it fit 32 bits
_BLOCK_SIZE, _VALUES_PER_THREAD = 256, 8
_CONVERSION = struct.Struct("PPq")

Launch = Callable[[bytes, int], None]  # a packed Conversion, and the number of floats that it makes


class Format(NamedTuple):
    """What a kernel is compiled for."""

    height: int
    width: int
    depth: int
    channels: int
    channels_first: bool
    flip: bool

    def source(self) -> str:
        """The kernel's text, with this format as its constants."""
        constants = {**self._asdict(), "block_size": _BLOCK_SIZE, "values_per_thread": _VALUES_PER_THREAD}
        lines = [f"constexpr int {name.upper()} = {int(value)};" for name, value in constants.items()]
        return "\n".join([*lines, (CUDA_SRC / "warpenv" / "textures.cu").read_text(encoding="utf-8")])


def textures_to_tensor(
    textures: Tensor | np.ndarray | Sequence[Tensor | np.ndarray],
    *,
    grayscale: bool = False,
    channels_first: bool = False,
    flip: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """Bytes (..., height, width, 3 or 4) as float32 images from 0 to 1, on the same device, without alpha.

    Textures store their bottom row first, and `flip` puts the top row first. Gray is the plain mean of red,
    green and blue. The result is (..., height, width, channels), or (..., channels, height, width).
    """
    pixels = _batched(textures)
    *batch, height, width, depth = pixels.shape
    channels = 1 if grayscale else 3
    shape = (*batch, channels, height, width) if channels_first else (*batch, height, width, channels)
    if out is None:
        out = pixels.new_empty(shape, dtype=torch.float32)
    elif (out.shape, out.dtype, out.device, out.is_contiguous()) != (
        shape,
        torch.float32,
        pixels.device,
        True,
    ):
        raise ValueError(
            f"out must be contiguous float32 {shape} on {pixels.device}, got {out.dtype} {tuple(out.shape)} "
            f"with strides {out.stride()} on {out.device}"
        )
    if out.numel():
        launch = _kernel(
            Format(height, width, depth, channels, bool(channels_first), bool(flip)), pixels.device
        )
        torch.autograd.graph.increment_version(out)
        launch(_CONVERSION.pack(pixels.data_ptr(), out.data_ptr(), math.prod(batch)), out.numel())
    return out


def _batched(textures: Any) -> Tensor:
    def tensor(texture: Any) -> Tensor:
        # torch takes neither negative strides nor read-only arrays from numpy.
        return (
            texture
            if isinstance(texture, Tensor)
            else torch.from_numpy(np.require(texture, requirements=["C", "W"]))
        )

    if isinstance(textures, Sequence):
        shapes = {tuple(np.shape(texture)) for texture in textures}
        if len(shapes) != 1:
            raise ValueError(f"a list of textures needs one size, got the shapes {sorted(shapes)}")
        textures = torch.stack([tensor(texture) for texture in textures])
    pixels = tensor(textures)
    if pixels.dtype != torch.uint8 or pixels.ndim < 3 or pixels.shape[-1] not in (3, 4):
        raise ValueError(
            f"textures are uint8 (..., height, width, 3 or 4), got {pixels.dtype} {tuple(pixels.shape)}"
        )
    if pixels.shape[-3] * pixels.shape[-2] > MAX_PIXELS:
        raise ValueError(f"a texture has at most {MAX_PIXELS:,} pixels, got {tuple(pixels.shape[-3:-1])}")
    return pixels.contiguous()


@functools.cache
def _kernel(form: Format, device: torch.device) -> Launch:
    device = devices.resolve(device)
    return (_host_kernel if device.type == "cpu" else _gpu_kernel)(form.source(), device)


def _host_kernel(source: str, device: torch.device) -> Launch:
    convert = ctypes.CDLL(str(compilers.host_library(source))).warpenv_convert

    return lambda job, values: convert(job, cpu.threads_for(4 * values))


def _gpu_kernel(source: str, device: torch.device) -> Launch:
    from warpenv.runtime.backends import cuda

    convert, per_block = cuda.Function(source, "warpenv_convert", device), _BLOCK_SIZE * _VALUES_PER_THREAD
    return lambda job, values: convert.launch((-(-values // per_block),), (_BLOCK_SIZE,), job)
