"""PyTorch's tensors. This is loaded only once a tensor is seen."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pycutlass.model.errors import DeviceMemoryError
from pycutlass.model.types import DType, parse_type
from pycutlass.model.view import dense_strides
from pycutlass.runtime.arrays.host import HostKind
from pycutlass.runtime.arrays.kind import Description, DeviceKind
from pycutlass.runtime.driver import Driver

# What torch.compile's own generated code calls: the public forms cost the host three to ten times
# as much. This allocates on the current device, which an active driver has made the right one.
empty_on_gpu = torch._C._dynamo.guards._empty_strided_cuda


@lru_cache(maxsize=1024)
def allocation_arguments(shape: tuple[int, ...], dtype: DType) -> tuple[tuple[int, ...], Any]:
    """What `empty_on_gpu` takes after the shape."""
    return dense_strides(tuple(max(size, 1) for size in shape), 1), _torch_type(dtype)


@cache
def _torch_type(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


class TorchHostKind(HostKind):
    # NumPy and PyTorch share no narrow floats, so the bits cross as integers.
    def to_numpy(self, value: Any) -> NDArray[Any]:
        dtype = parse_type("a tensor", value.dtype)
        bits: NDArray[Any] = (
            value.detach().view(_torch_type(np.dtype(f"i{min(dtype.itemsize, 8)}"))).numpy()
        )
        return bits.view(dtype)

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(_torch_type(array.dtype))


class TorchKind(DeviceKind):
    strides_count_elements = True
    frees_in_stream_order = True
    allocates_for_graphs = True

    def describe(self, value: Any) -> tuple[Description, Any]:
        if value.is_neg():
            raise TypeError("it is a lazily negated view; pass its .resolve_neg()")
        if not value.is_cuda:
            return TORCH_HOST.describe(value)
        address = value.data_ptr()
        return (
            self,
            value.dtype,
            value.shape,
            value.stride(),
            value.get_device(),
            address & 15,
        ), address

    def current_stream(self, place: Any) -> int:
        stream: int = torch._C._cuda_getCurrentRawStream(place)
        return stream

    def make_ready(self, value: Any, stream: int) -> None:
        from pycutlass.runtime.cuda.streams import make_wait

        make_wait(stream, self.current_stream(value.get_device()))

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        try:
            tensor = empty_on_gpu(shape, *allocation_arguments(shape, dtype))
        except torch.OutOfMemoryError as error:
            raise DeviceMemoryError(str(error)) from None
        return tensor, tensor.data_ptr()


TORCH_HOST = TorchHostKind()
TORCH = TorchKind()
