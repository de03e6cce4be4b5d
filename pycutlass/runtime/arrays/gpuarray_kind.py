"""PyCUDA's arrays."""

from typing import Any

import pycuda.driver
from pycuda.gpuarray import GPUArray

from pycutlass.model.errors import DeviceMemoryError
from pycutlass.model.types import DType
from pycutlass.runtime.arrays.kind import Description, StreamKind
from pycutlass.runtime.arrays.protocol_kinds import ordinal_of
from pycutlass.runtime.cuda.driver import CudaDriver
from pycutlass.runtime.cuda.source_module import pushed
from pycutlass.runtime.cuda.streams import despite_capture
from pycutlass.runtime.driver import Driver


class GpuArrayKind(StreamKind):
    def describe(self, value: Any) -> tuple[Description, int]:
        address = int(value.gpudata or 0)
        return (
            self,
            value.dtype,
            value.shape,
            value.strides,
            ordinal_of(address),
            address & 15,
        ), address

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        assert isinstance(driver, CudaDriver)
        allocator = like.allocator if isinstance(like, GPUArray) else pycuda.driver.mem_alloc
        try:
            with pushed(driver.ordinal), despite_capture():
                array = GPUArray(shape, dtype, allocator)
        except pycuda.driver.MemoryError:
            raise DeviceMemoryError(
                f"{driver.info.name} has no room for a result of shape {shape} in {dtype.name}"
            ) from None
        return array, int(array.gpudata or 0)


GPUARRAY = GpuArrayKind()
