import pytest
import torch

from tests.core.host_threads import HostThreadsKernel
from warpenv.runtime.backends import devices


@pytest.fixture(params=["cpu", "cuda" if torch.cuda.is_available() else "host threads"])
def back_end(request, monkeypatch):
    """A device to run on. Without a GPU, the GPU build runs on host threads."""
    if request.param != "host threads":
        return request.param
    monkeypatch.setattr(devices, "kernel_type", lambda device: HostThreadsKernel)
    return "cpu"
