"""Which devices there are, and one driver for each."""

import ctypes
import os
import re
import threading
import warnings
from functools import cache
from pathlib import Path
from typing import Any

from pycutlass.model.errors import ArgumentValueError, DeviceError, EmulatorWarning
from pycutlass.runtime.driver import Driver

DEVICE_VARIABLE = "PYCUTLASS_DEVICE"
_NOT_INITIALIZED, _STUB_LIBRARY, _NO_DEVICE = 3, 34, 100
_creating = threading.RLock()


@cache
def gpu_count() -> int:
    """0 only if there is really none. This needs nothing but NVIDIA's driver."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        if any(Path("/dev").glob("nvidia[0-9]*")):
            raise DeviceError(
                "there is an NVIDIA GPU, but its driver's libcuda.so.1 was not found; install the "
                "driver's libraries, or choose the device 'emulator'"
            ) from None
        return 0
    status, count = cuda.cuInit(0), ctypes.c_int()
    if status in (_STUB_LIBRARY, _NO_DEVICE):
        return 0
    if status := status or cuda.cuDeviceGetCount(ctypes.byref(count)):
        cure = (
            "if this process was forked, start it with multiprocessing's 'spawn' method instead"
            if status == _NOT_INITIALIZED
            else "see what nvidia-smi says, and reload or update the driver"
        )
        raise DeviceError(f"NVIDIA's driver failed to start (CUDA error {status}); {cure}")
    return count.value


def cuda_driver(ordinal: int) -> Driver:
    with _creating:
        return _cuda_driver(ordinal)


@cache
def _cuda_driver(ordinal: int) -> Driver:
    if ordinal >= gpu_count():
        raise DeviceError(
            f"there is no GPU cuda:{ordinal} (found {gpu_count()}); check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or choose the device 'emulator'"
        )
    try:
        from pycutlass.runtime.cuda.driver import CudaDriver
    except ImportError as error:
        raise DeviceError(
            f"there is a GPU, but a package that drives it is missing ({error}); "
            "in pycutlass's clone, run pip install '.[cu13]', or '.[cu12]' beside CUDA 12, or "
            "'.[gpu]' to use PyCUDA"
        ) from error
    return CudaDriver(ordinal)


@cache
def emulator_driver() -> Driver:
    from pycutlass.emulator.driver import EmulatorDriver

    return EmulatorDriver()


@cache
def _emulator_for_want_of_a_gpu() -> Driver:
    warnings.warn(
        "no GPU was found, so the kernels run on the CPU emulator, which is slow; choose the "
        f"device 'emulator', or set {DEVICE_VARIABLE}=emulator, to silence this",
        EmulatorWarning,
        stacklevel=1,
    )
    return emulator_driver()


def requested_device(device: Any) -> Any:
    return (os.environ.get(DEVICE_VARIABLE) or None) if device is None else device


def resolve_device(device: Any, home: Driver | None = None) -> Driver:
    """The driver for a `device=` argument. `home` is where the call's arrays are, if anywhere."""
    if device is None:
        return home or (cuda_driver(0) if gpu_count() else _emulator_for_want_of_a_gpu())
    if hasattr(device, "encode_tensor_map"):  # tests bring drivers of their own
        driver: Driver = device
        return driver
    if str(device) == "emulator":
        return home if home and home.info.emulated else emulator_driver()
    if str(device) == "cuda":
        return home if home and not home.info.emulated else cuda_driver(0)
    if match := re.fullmatch(r"cuda:([0-9]{1,4})", str(device)):
        return cuda_driver(int(match[1]))
    raise ArgumentValueError(
        f"device (or {DEVICE_VARIABLE}) is {device!r}; use 'cuda', 'cuda:N' or 'emulator'"
    )
