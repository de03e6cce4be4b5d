"""CuPy's arrays. This is loaded only once such an array is seen."""

from typing import Any

import cupy

from pycutlass.model.errors import ArgumentTypeError, DeviceMemoryError
from pycutlass.model.types import DType
from pycutlass.runtime.arrays.kind import Description, StreamKind
from pycutlass.runtime.driver import Driver


class CupyKind(StreamKind):
    frees_in_stream_order = True

    def describe(self, value: Any) -> tuple[Description, int]:
        address = value.data.ptr
        return (
            self,
            value.dtype,
            value.shape,
            value.strides,
            value.device.id,
            address & 15,
        ), address

    def current_stream(self, place: Any) -> int:
        return int(cupy.cuda.get_current_stream(place).ptr)

    def stream_of(self, value: Any) -> int:
        return self.current_stream(value.device.id)

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        try:
            with like.device:
                array = cupy.empty(shape, dtype)
        except MemoryError as error:
            raise DeviceMemoryError(str(error)) from None
        except (TypeError, ValueError):
            raise ArgumentTypeError(f"CuPy has no {dtype.name}; pass another out_dtype") from None
        return array, array.data.ptr


CUPY = CupyKind()
