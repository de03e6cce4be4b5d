"""An ordinary kernel to run between short calls, as a model's other layers do.

Without one, kernels that use programmatic dependent launch overlap their own next call.
"""

import ctypes
from collections.abc import Callable

from pycutlass.codegen.source import KernelSource, instantiate
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.driver import Driver

MOST_SPACED_ROWS = 512
SPACER_FLOATS = 1024
_THREADS = SPACER_FLOATS // 4  # each moves 16 bytes


class _Parameters(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("memory", "pattern_chunks", "chunks"))


def copying_spacer(driver: Driver, stream: int) -> Callable[[], object]:
    """One block reads the floats and writes them further on, with no framework."""
    text = instantiate("spacer", "Repeat", {"threads": _THREADS}, _Parameters)
    source = KernelSource("spacer", "validation/repeat.cuh", text, _THREADS)
    launch = driver.prepare(source, 1, starts_early=False)
    buffer = Buffer(driver, 2 * 4 * SPACER_FLOATS)

    def queue() -> None:
        parameters = _Parameters(buffer.address, _THREADS, 2 * _THREADS)
        launch(ctypes.addressof(parameters), stream)

    return queue
