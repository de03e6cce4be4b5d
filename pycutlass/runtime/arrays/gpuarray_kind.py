"""PyCUDA's arrays, and device arrays known only by DLPack or the CUDA array interface."""

from typing import Any

import numpy as np
import pycuda.driver
from cuda.core.utils import StridedMemoryView
from pycuda.gpuarray import GPUArray

from pycutlass.model.errors import DeviceMemoryError
from pycutlass.model.types import DType
from pycutlass.model.view import dense_strides
from pycutlass.runtime.arrays.kind import Description, StreamKind, dlpack_stream
from pycutlass.runtime.cuda.api import checked, cu
from pycutlass.runtime.cuda.driver import CudaDriver
from pycutlass.runtime.cuda.modules import pushed
from pycutlass.runtime.cuda.streams import despite_capture, wait_on_host
from pycutlass.runtime.devices import cuda_driver
from pycutlass.runtime.driver import Driver

_UNORDERED = -1
_ORDINAL = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_CONTEXT = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT


def _ordinal_of(address: int) -> int | None:
    """None for an empty array, which is nowhere."""
    if not address:
        return None
    ordinal = int(checked(cu.cuPointerGetAttribute(_ORDINAL, address)))
    driver = cuda_driver(ordinal)
    assert isinstance(driver, CudaDriver)
    if int(checked(cu.cuPointerGetAttribute(_CONTEXT, address))) not in (0, driver.context_address):
        raise ValueError(
            "it belongs to a private CUDA context; import pycuda.autoprimaryctx in place of "
            "pycuda.autoinit"
        )
    return ordinal


class GpuArrayKind(StreamKind):
    def describe(self, value: Any) -> tuple[Description, int]:
        address = int(value.gpudata or 0)
        return (
            self,
            value.dtype,
            value.shape,
            value.strides,
            _ordinal_of(address),
            address & 15,
        ), address

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        assert isinstance(driver, CudaDriver)
        allocator = like.allocator if isinstance(like, GPUArray) else pycuda.driver.mem_alloc
        try:
            with pushed(driver.pycuda_context), despite_capture():
                array = GPUArray(shape, dtype, allocator)
        except pycuda.driver.MemoryError:
            raise DeviceMemoryError(
                f"{driver.info.name} has no room for a {dtype.name} result of shape {shape}"
            ) from None
        return array, int(array.gpudata or 0)


class DlpackKind(GpuArrayKind):
    """There is no standard way to make such an array, so results are GPUArrays."""

    def describe(self, value: Any) -> tuple[Description, int]:
        view = StridedMemoryView.from_dlpack(value, _UNORDERED)
        dtype, shape = view.dtype, view.shape
        assert dtype is not None
        strides = tuple(step * dtype.itemsize for step in view.strides or dense_strides(shape, 1))
        return (self, dtype, shape, strides, _ordinal_of(view.ptr), view.ptr & 15), view.ptr

    def borrow(self, value: Any, address: int, stream: int) -> tuple[int, object]:
        """The memory is the view's, which holds the capsule: an export may be a copy."""
        if isinstance(value, GPUArray):  # a new result
            return super().borrow(value, address, stream)
        view = StridedMemoryView.from_dlpack(value, dlpack_stream(stream))
        return view.ptr, view

    def give_back(self, value: Any, stream: int, is_written: bool) -> None:
        if is_written and not isinstance(value, GPUArray):
            wait_on_host(stream)  # DLPack does not say which stream will read it
        else:
            super().give_back(value, stream, is_written)

    def is_writable(self, value: Any) -> bool:
        return not StridedMemoryView.from_dlpack(value, _UNORDERED).readonly


class ArrayInterfaceKind(GpuArrayKind):
    """cuda.core reads version 3 alone, but PyTorch and others still write version 2."""

    def describe(self, value: Any) -> tuple[Description, int]:
        fields = value.__cuda_array_interface__
        if fields.get("mask") is not None:
            raise TypeError("its mask would be ignored")
        dtype, shape = np.dtype(fields["typestr"]), tuple(fields["shape"])
        if not dtype.isnative:
            raise TypeError("a GPU cannot read its byte order")
        strides = tuple(fields.get("strides") or dense_strides(shape, dtype.itemsize))
        address = fields["data"][0]
        return (self, dtype, shape, strides, _ordinal_of(address), address & 15), address

    def stream_of(self, value: Any) -> int:
        return int(value.__cuda_array_interface__.get("stream") or 0)

    def is_writable(self, value: Any) -> bool:
        return not value.__cuda_array_interface__["data"][1]


GPUARRAY = GpuArrayKind()
DLPACK = DlpackKind()
ARRAY_INTERFACE = ArrayInterfaceKind()
