"""PyTorch's tensors. This is loaded only once a tensor is seen."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pycutlass.model.errors import ArgumentValueError, DeviceMemoryError
from pycutlass.model.types import COMPLEXES, DType, parse_type
from pycutlass.model.view import dense_strides
from pycutlass.runtime.arrays import torch_private
from pycutlass.runtime.arrays.host import HostKind
from pycutlass.runtime.arrays.kind import ArrayDescription, Conjugated, Description, StreamKind
from pycutlass.runtime.driver import Driver

_STREAMS_IN_A_POOL = 32  # for each priority; `torch.cuda.Stream()` hands them out in turn
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


def _allocation_arguments(shape: tuple[int, ...], dtype: DType) -> tuple[tuple[int, ...], Any]:
    """What `empty_on_gpu` takes after the shape."""
    return _strides_and_type(shape[1:], dtype) if shape else ((), _torch_type(dtype))


@lru_cache(maxsize=256)
def _strides_and_type(row_shape: tuple[int, ...], dtype: DType) -> tuple[tuple[int, ...], Any]:
    """These are the same for any number of rows."""
    return dense_strides((1, *(max(size, 1) for size in row_shape)), 1), _torch_type(dtype)


@cache
def _torch_type(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


@cache
def _own_streams(ordinal: int) -> dict[int, Any]:
    """PyTorch's streams, by handle. Its allocator can rely on these, as none is ever destroyed."""
    lowest, highest = torch.cuda.Stream.priority_range()
    priorities = [*range(highest, lowest + 1)] * _STREAMS_IN_A_POOL
    streams = [torch.cuda.Stream(ordinal, priority) for priority in priorities]
    return {each.cuda_stream: each for each in (*streams, torch.cuda.default_stream(ordinal))}


def note_overwritten(tensor: Any) -> None:
    """So that a backward pass which needs the old values fails, as after any in-place change."""
    if tensor.requires_grad and torch.is_grad_enabled():
        whole = tensor if tensor._base is None else tensor._base
        if whole.grad_fn is not None:
            raise ArgumentValueError(
                "out is a result that autograd tracks, whose gradient would be wrong once it is "
                "overwritten; pass a new tensor, or call this under torch.no_grad()"
            )
    torch.autograd.graph.increment_version(tensor)


class TorchHostKind(HostKind):
    def before_writing(self, value: Any) -> None:
        note_overwritten(value)

    def describe(self, value: Any) -> tuple[ArrayDescription, NDArray[Any]]:
        (kind, dtype, shape, strides, place, skew), array = super().describe(value)
        dtype = Conjugated(dtype) if value.is_conj() else dtype
        return (kind, dtype, shape, strides, place, skew), array

    # NumPy and PyTorch share no narrow floats, so the bits cross as integers.
    def to_numpy(self, value: Any) -> NDArray[Any]:
        dtype = parse_type("a tensor", value.dtype)
        stored = value.detach().conj() if value.is_conj() else value.detach()
        bits: NDArray[Any] = stored.view(_torch_type(_shared_type(dtype))).numpy()
        return bits.view(dtype)

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return torch.from_numpy(array.view(_shared_type(array.dtype))).view(
            _torch_type(array.dtype)
        )


def _shared_type(dtype: DType) -> DType:
    return dtype if dtype in COMPLEXES else np.dtype(f"i{dtype.itemsize}")


class TorchKind(StreamKind):
    strides_count_elements = True
    frees_in_stream_order = True
    allocates_for_graphs = True

    def before_writing(self, value: Any) -> None:
        note_overwritten(value)

    def describe(self, value: Any) -> tuple[Description, Any]:
        if type(value).__torch_dispatch__ is not _PLAIN_DISPATCH:
            raise TypeError(
                "it stands for values that are not in its own memory; pass a plain tensor, as "
                "from its .wait(), .full_tensor(), .to_local() or .dequantize()"
            )
        if value.is_neg():
            raise TypeError("it is a lazily negated view; pass its .resolve_neg()")
        if not value.is_cuda:
            return TORCH_HOST.describe(value)
        address = value.data_ptr()
        return (
            self,
            Conjugated(value.dtype) if value.is_conj() else value.dtype,
            value.shape,
            value.stride(),
            value.get_device(),
            address & 15,
        ), address

    def current_stream(self, place: Any) -> int:
        stream: int = torch_private.current_stream(place)
        return stream

    def stream_of(self, value: Any) -> int:
        return self.current_stream(value.get_device())

    def lend(self, value: Any, stream: int) -> bool:
        own = _own_streams(value.get_device()).get(stream)
        # A storage that cannot be resized wraps memory from another allocator.
        if own is None or not value.untyped_storage().resizable():
            return False
        value.record_stream(own)
        return True

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        try:
            tensor = torch_private.empty_on_gpu(shape, *_allocation_arguments(shape, dtype))
        except torch.OutOfMemoryError as error:
            raise DeviceMemoryError(str(error)) from None
        return tensor, tensor.data_ptr()

    def empty_on(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        """From that stream's own memory, which its next call can reuse without waiting."""
        streams, current = _own_streams(like.get_device()), self.stream_of(like)
        if stream == current or stream not in streams or current not in streams:
            return super().empty_on(like, shape, dtype, driver, stream)
        from pycutlass.runtime.cuda.streams import despite_capture

        with torch.cuda.stream(streams[stream]), despite_capture():
            tensor, address = self.empty(like, shape, dtype, driver, stream)
        tensor.record_stream(streams[current])
        return tensor, address


TORCH_HOST = TorchHostKind()
TORCH = TorchKind()
