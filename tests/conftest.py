import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.core.host_threads import HostThreadsKernel
from warpenv.runtime.backends import devices

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure(config):
    """The workers of `-n` fill the cores, so a second thread in them or their children would only spin."""
    if config.getoption("numprocesses", None):  # the workers start after this, and inherit it
        os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """Every back end that this machine has."""
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of outside reference data and oracles, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("the reference folder ../shared is absent")
    return SHARED


@pytest.fixture(params=["cpu", "cuda" if torch.cuda.is_available() else "host threads"])
def back_end(request, monkeypatch):
    """A device to run on. Without a GPU, the GPU build runs on host threads."""
    if request.param != "host threads":
        return request.param
    monkeypatch.setattr(devices, "kernel_type", lambda device: HostThreadsKernel)
    return "cpu"
