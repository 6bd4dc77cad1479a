"""Every call into the private parts of torch and pycuda, each of which a release of theirs may remove.

A private call is used only where the public one costs a good part of a small step. Where it is absent,
the public one stands in.
"""

import torch


def _public_current_stream(device_index: int) -> int:
    return torch.cuda.current_stream(device_index).cuda_stream


# Tell autograd that tensors were written. The public function checks its argument first.
increment_version = getattr(torch._C, "_increment_version", torch.autograd.graph.increment_version)
# The handle of a device's current stream, and the current device, as Triton finds them.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_current_stream)
current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
