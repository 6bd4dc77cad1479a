"""A back end that runs the GPU build of a kernel on host threads."""

import ctypes
from pathlib import Path

from warpenv.runtime.backends import compilers

ENTRY = """
using warpenv::Call, warpenv::Data, warpenv::Outputs;
extern "C" void run(Data* data, Outputs* outputs, Call* call, int blocks, int threads) {
  auto kernel = call->flags & warpenv::SAMPLE ? warpenv_sample : warpenv_run;
  launch(blocks, threads, [=] { kernel(*data, *outputs, *call); });
}
"""


class HostThreadsKernel:
    target = "cuda"

    def __init__(self, layout, source, debug, device, num_envs):
        shim = Path(__file__).with_suffix(".h").read_text()
        library = compilers.host_library(shim + source + ENTRY, ["-O1", "-fno-gnu-unique", "-Wl,-Bsymbolic"])
        self.entry = ctypes.CDLL(str(library)).run
        self.geometry = layout.tiling.launch_shape(num_envs, layout.work_bytes)

    def run(self, data, outputs, call):
        self.entry(data, outputs, call, *self.geometry)

    sample = run
