"""Arrays in awkward layouts, with poison in every gap and in a guard band at each end."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pycutlass.model.view import View, round_up
from pycutlass.runtime.arrays.device_array import Buffer, DeviceArray
from pycutlass.runtime.driver import Driver
from pycutlass.validation.reference.sums import Array

POISON = 0xFF  # -1 as an integer, and NaN as any float
GUARD_BYTES = 4096

Allocate = Callable[[Driver, int], Buffer]


class Layout(NamedTuple):
    by_columns: bool = False
    padded: bool = True  # lines start 16 bytes apart or a multiple of that, and never touch
    skew: int = 0  # bytes past alignment, rounded up to whole elements
    step: int = 1  # between elements
    repeated: bool = False  # every line is the same memory


LAYOUTS = {
    "rows": Layout(),
    "columns": Layout(by_columns=True),
    "dense_rows": Layout(padded=False),
    "dense_columns": Layout(by_columns=True, padded=False),
    "skewed_rows": Layout(skew=1),
    "skewed_columns": Layout(by_columns=True, skew=1),
    "rows_aligned_to_4": Layout(skew=4),
    "columns_aligned_to_8": Layout(by_columns=True, skew=8),
    "stepped": Layout(step=3),
    "reversed": Layout(step=-1),
    "repeated": Layout(repeated=True),
}


def _strides(shape: tuple[int, ...], itemsize: int, layout: Layout) -> tuple[int, ...]:
    inner_first = list(reversed(range(len(shape))))
    if layout.by_columns:
        inner_first[:2] = reversed(inner_first[:2])
    strides, stride = [0] * len(shape), itemsize * layout.step
    for depth, axis in enumerate(inner_first):
        strides[axis] = 0 if layout.repeated and depth == 1 else stride
        stride *= max(shape[axis], 1)
        if layout.padded:
            stride = round_up(abs(stride) + 1, 16) * (1 if stride > 0 else -1)
    return tuple(strides)


class Guarded:
    """An array inside a block of poison. `values` is the host's view of it."""

    def __init__(self, array: Array, layout: str, guard_bytes: int = GUARD_BYTES) -> None:
        strides = _strides(array.shape, array.itemsize, LAYOUTS[layout])
        span = View("", array.dtype, array.shape, strides).span
        self._offset = guard_bytes + round_up(LAYOUTS[layout].skew, array.itemsize) - span.start
        self._memory = np.full(self._offset + span.stop + guard_bytes, POISON, np.uint8)
        self.values: Array = np.ndarray(
            array.shape, array.dtype, self._memory, self._offset, strides
        )
        self.values[...] = array

    @classmethod
    def poisoned(cls, like: Array, layout: str, guard_bytes: int = GUARD_BYTES) -> "Guarded":
        guarded = cls(like, layout, guard_bytes)
        guarded._memory[:] = POISON
        return guarded

    def inside(self, buffer: Buffer) -> DeviceArray:
        values = self.values
        return DeviceArray(buffer, values.dtype, values.shape, values.strides, self._offset)

    def upload(self, driver: Driver, allocate: Allocate = Buffer) -> DeviceArray:
        buffer = allocate(driver, self._memory.size)
        with driver.activated():
            driver.upload(buffer.address, self._memory, 0)
            driver.synchronize(0)
        return self.inside(buffer)

    def download(self, array: DeviceArray) -> str:
        """Refresh `values`, and describe the first byte outside them that changed, if any."""
        driver, memory = array.buffer.driver, np.empty_like(self._memory)
        with driver.activated():
            driver.download(memory, array.buffer.address, 0)
        bits = np.dtype(f"V{array.dtype.itemsize}")
        self.values.view(bits)[...] = np.ndarray(
            array.shape, bits, memory, self._offset, array.strides
        )
        for stray in np.flatnonzero(memory != self._memory)[:1]:
            return f"a byte outside the result changed, {stray - self._offset} from its start"
        return ""
