"""Every error that the library raises on purpose."""


class Error(Exception):
    """The base of every pycutlass error."""


class ArgumentValueError(Error, ValueError):
    """An argument has a shape or a value that cannot work."""


class ArgumentTypeError(Error, TypeError):
    """An argument, or its elements, has a type that cannot work."""


class DeviceError(Error, RuntimeError):
    """The device is missing, unusable or reported a fault."""


class DeviceMemoryError(DeviceError, MemoryError):
    """The device has too little free memory."""


class CompileError(Error, RuntimeError):
    """The compiler is missing or rejected a kernel."""


class EmulatorWarning(UserWarning):
    """There is no GPU, so the work runs on the CPU emulator."""
