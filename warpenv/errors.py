"""The errors that warpenv raises besides ValueError, which stands for bad input."""


class WarpenvError(RuntimeError):
    """A failure whose message is meant for the user."""


class CompileError(WarpenvError):
    """A compiler is missing, or rejected a kernel."""


class DeviceError(WarpenvError):
    """The device that was asked for cannot be used."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A batch does not fit in the device's memory."""


class KernelError(WarpenvError, ValueError):
    """A running kernel met a bad action, an empty mask or an index out of range."""
