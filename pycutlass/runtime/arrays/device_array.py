"""The library's own device arrays, for packed weights and for code that has only a Driver."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.model.errors import DeviceError
from pycutlass.model.types import DType
from pycutlass.model.view import View, dense_strides
from pycutlass.runtime.arrays.host import NUMPY, in_memory_order
from pycutlass.runtime.arrays.kind import Description, DeviceKind
from pycutlass.runtime.driver import Driver


class Buffer:
    """Device memory that is freed with this object."""

    def __init__(self, driver: Driver, size: int, waits: bool = True) -> None:
        """It is ready for the default stream, and for any other if it `waits`."""
        self.driver, self.size = driver, size
        with driver.activated():
            self.address = driver.allocate(size, 0)
            weakref.finalize(self, _free, driver, self.address).atexit = False
            if waits:
                driver.synchronize(0)


class LentBuffer(Buffer):
    """Memory that someone else frees, after the work that is queued on it."""

    def __init__(self, driver: Driver, address: int) -> None:
        self.driver, self.address = driver, address


def _free(driver: Driver, address: int) -> None:
    # After a fork or a fault there is nothing left to free.
    with suppress(DeviceError), driver.activated():
        driver.free(address, 0)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    buffer: Buffer
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def empty(cls, driver: Driver, shape: tuple[int, ...], dtype: DType) -> "DeviceArray":
        size = len(View.dense("", dtype, shape).span)
        return cls(Buffer(driver, size), dtype, shape, dense_strides(shape, dtype.itemsize))

    @classmethod
    def from_numpy(cls, driver: Driver, array: NDArray[Any]) -> "DeviceArray":
        """Gaps are closed up, but the order of dimensions in memory is kept."""
        (_, dtype, shape, strides, *_), compact = NUMPY.describe(array)
        buffer = Buffer(driver, compact.nbytes)
        with driver.activated():
            driver.upload(buffer.address, in_memory_order(compact), 0)
            driver.synchronize(0)
        return cls(buffer, dtype, shape, strides)

    @property
    def address(self) -> int:
        return self.buffer.address + self.offset

    def transpose(self, axes: tuple[int, ...]) -> "DeviceArray":
        view = View("", self.dtype, self.shape, self.strides).permuted(*axes)
        return replace(self, shape=view.shape, strides=view.strides)

    def to_numpy(self, stream: int = 0) -> NDArray[Any]:
        memory = np.empty(self.buffer.size, np.uint8)
        with self.buffer.driver.activated():
            self.buffer.driver.download(memory, self.buffer.address, stream)
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


class DeviceArrayKind(DeviceKind):
    def describe(self, value: DeviceArray) -> tuple[Description, int]:
        address = value.address
        return (
            self,
            value.dtype,
            value.shape,
            value.strides,
            value.buffer.driver,
            address & 15,
        ), address

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        array = DeviceArray.empty(driver, shape, dtype)
        return array, array.address


DEVICE_ARRAY = DeviceArrayKind()
