"""Device arrays known only by DLPack or the CUDA array interface."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from cuda.core.utils import StridedMemoryView
from numpy.typing import NDArray

from pycutlass.model.types import DType
from pycutlass.model.view import View, dense_strides
from pycutlass.runtime.arrays.device_array import Buffer, DeviceArray
from pycutlass.runtime.arrays.kind import Description, DeviceKind, StreamKind, dlpack_stream
from pycutlass.runtime.cuda.api import checked, cu
from pycutlass.runtime.cuda.driver import CudaDriver
from pycutlass.runtime.cuda.streams import wait_on_host
from pycutlass.runtime.devices import cuda_driver
from pycutlass.runtime.driver import Driver

_UNORDERED = -1
_ORDINAL = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_CONTEXT = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT


def ordinal_of(address: int) -> int | None:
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


@dataclass(frozen=True, eq=False)
class InterfaceArray(DeviceArray):
    """Only `shape`, `dtype`, `get` and the interface are public: they are a GPUArray's too."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return {**layout, "data": (self.address, False), "stream": dlpack_stream(0), "version": 3}

    def get(self) -> NDArray[Any]:
        return self.to_numpy()


@cache
def _pycudas_kind() -> DeviceKind | None:
    try:
        from pycutlass.runtime.arrays.gpuarray_kind import GPUARRAY
    except ImportError:
        return None
    return GPUARRAY


class _ProtocolKind(StreamKind):
    """There is no standard way to make such an array. Results are GPUArrays, if PyCUDA is there."""

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        if kind := _pycudas_kind():
            return kind.empty(like, shape, dtype, driver, stream)
        view = View.dense("", dtype, shape)
        buffer = Buffer(driver, len(view.span), waits=False)
        return InterfaceArray(buffer, dtype, shape, view.strides), buffer.address


def _is_a_result(value: Any) -> bool:
    return isinstance(value, InterfaceArray) or type(value).__module__ == "pycuda.gpuarray"


class DlpackKind(_ProtocolKind):
    def describe(self, value: Any) -> tuple[Description, int]:
        view = StridedMemoryView.from_dlpack(value, _UNORDERED)
        dtype, shape = view.dtype, view.shape
        assert dtype is not None
        strides = tuple(step * dtype.itemsize for step in view.strides or dense_strides(shape, 1))
        return (self, dtype, shape, strides, ordinal_of(view.ptr), view.ptr & 15), view.ptr

    def borrow(self, value: Any, address: int, stream: int) -> tuple[int, object]:
        """The memory is the view's, which holds the capsule: an export may be a copy."""
        if _is_a_result(value):
            return super().borrow(value, address, stream)
        view = StridedMemoryView.from_dlpack(value, dlpack_stream(stream))
        return view.ptr, view

    def give_back(self, value: Any, stream: int, is_written: bool) -> None:
        if is_written and not _is_a_result(value):
            wait_on_host(stream)  # DLPack does not say which stream will read it
        else:
            super().give_back(value, stream, is_written)

    def is_writable(self, value: Any) -> bool:
        return not StridedMemoryView.from_dlpack(value, _UNORDERED).readonly


class ArrayInterfaceKind(_ProtocolKind):
    """cuda.core reads version 3 alone, but PyTorch and others still write version 2."""

    def describe(self, value: Any) -> tuple[Description, int]:
        fields = value.__cuda_array_interface__
        if fields.get("mask") is not None:
            raise TypeError("its mask would be ignored")
        # The interface has no words for the narrow floats.
        dtype = value.dtype if isinstance(value, InterfaceArray) else np.dtype(fields["typestr"])
        shape = tuple(fields["shape"])
        if not dtype.isnative:
            raise TypeError("a GPU cannot read its byte order")
        strides = tuple(fields.get("strides") or dense_strides(shape, dtype.itemsize))
        address = fields["data"][0]
        return (self, dtype, shape, strides, ordinal_of(address), address & 15), address

    def stream_of(self, value: Any) -> int:
        return int(value.__cuda_array_interface__.get("stream") or 0)

    def is_writable(self, value: Any) -> bool:
        return not value.__cuda_array_interface__["data"][1]


DLPACK = DlpackKind()
ARRAY_INTERFACE = ArrayInterfaceKind()
