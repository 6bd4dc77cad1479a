"""Which device a simulator gets, and what is missing for the others."""

import importlib
import re
import shutil
import warnings
from collections.abc import Callable
from typing import Protocol

import torch

from warpenv.errors import CompileError, DeviceError
from warpenv.runtime.backends import compilers
from warpenv.runtime.backends.cpu import CpuKernel
from warpenv.runtime.plan.geometry import Target
from warpenv.runtime.plan.layout import Layout

Launch = Callable[[bytes, bytes, bytes], None]  # the packed Data, Outputs and Call of tile.cuh


class Kernel(Protocol):
    target: Target

    def __init__(
        self, layout: Layout, source: str, debug: bool, device: torch.device, num_envs: int
    ) -> None: ...

    @property
    def run(self) -> Launch: ...

    @property
    def sample(self) -> Launch: ...


def missing_for_gpu() -> list[str]:
    """What stands between this machine and the GPU back end, each with its remedy."""
    missing = []
    if torch.version.cuda is None:
        missing.append("torch was built without CUDA: install a CUDA build, as pytorch.org describes.")
    elif not torch.cuda.is_available():
        missing.append("torch sees no GPU: check the NVIDIA driver (`nvidia-smi`) and CUDA_VISIBLE_DEVICES.")
    try:
        compilers.nvcc()
    except CompileError as error:
        missing.append(str(error))
    try:
        importlib.import_module("pycuda.driver")
    except ImportError as error:
        missing.append(
            f"pycuda cannot be imported ({error}): with the toolkit in place, `pip install pycuda`."
        )
    return missing


def resolve(device: str | torch.device) -> torch.device:
    name = str(device)
    if not re.fullmatch(r"auto|cpu(:0)?|cuda(:\d{1,2})?", name):
        raise ValueError(f"device must be auto, cpu or cuda[:N], got {name!r}")
    gpu_in_sight = name == "auto" and (
        torch.cuda.is_available() or (not torch.version.cuda and shutil.which("nvidia-smi"))
    )
    if not name.startswith("cuda") and not gpu_in_sight:
        return torch.device("cpu")
    if missing := " ".join(missing_for_gpu()):
        if name != "auto":
            raise DeviceError(f"device {name!r} cannot be used. {missing}")
        warnings.warn(
            f"running on the CPU, because this machine's GPU cannot be used. {missing}", stacklevel=4
        )
        return torch.device("cpu")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise DeviceError(f"device {name!r} does not exist: torch sees {torch.cuda.device_count()} GPU(s)")
    return torch.device("cuda", index)


def kernel_type(device: torch.device) -> type[Kernel]:
    if device.type == "cpu":
        return CpuKernel
    from warpenv.runtime.backends.cuda import CudaKernel

    return CudaKernel
