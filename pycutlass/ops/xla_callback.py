"""What XLA calls each time that its program reaches a product."""

import itertools
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from pycutlass.model.formulate.conv import Convolution
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.options import Options
from pycutlass.model.function import is_result
from pycutlass.model.view import dense_strides
from pycutlass.ops.call import Call
from pycutlass.ops.request import Request, described_call
from pycutlass.runtime.arrays.device_array import DeviceArray, LentBuffer
from pycutlass.runtime.arrays.packed import PackedWeight
from pycutlass.runtime.devices import cuda_driver
from pycutlass.runtime.replay import Words

Shape = tuple[int, ...]

_DLPACK_CPU, _UNORDERED = 1, -1
_NCHW = (0, 3, 1, 2)
_BY_ROW = ("scale_a", "zero_point_a")
_WITH_BATCHES = {*_BY_ROW, "a", "b", "c", "scale_b", "zero_point_b", "bias", "out"}  # of gemm's


class Callback:
    """`shapes` has the results, and then the operands that XLA hands over."""

    def __init__(self, request: Request, shapes: Mapping[str, Shape]) -> None:
        self._request, self._shapes = request, shapes
        self._repeats: dict[tuple[Any, ...], _Repeat] = {}

    def __call__(self, context: Any, results: Any, *arrays: Any) -> None:
        buffers = (*results, *arrays)
        if (device := buffers[0].__dlpack_device__())[0] == _DLPACK_CPU:
            self._run(buffers, None)
            return
        addresses = _addresses_of(buffers)
        key = (device, *[each.shape for each in buffers], *[each & 15 for each in addresses])
        if repeat := self._repeats.get(key):
            repeat(addresses, context.stream)
        elif repeat := self._run(buffers, context.stream):
            self._repeats[key] = repeat

    def _run(self, given: Sequence[Any], stream: int | None) -> "_Repeat | None":
        """Each vmap has put a dimension before every shape, of size 1 if it is not mapped."""
        request, shapes, repeat = self._request, self._shapes, None
        buffers, first = dict(zip(shapes, given, strict=True)), next(iter(shapes))
        levels = len(given[0].shape) - len(shapes[first])
        mapped = {name: buffer.shape[:levels] for name, buffer in buffers.items()}
        if levels and (whole := _as_one_batch(request, shapes, mapped)):
            shapes, mapped = whole, dict.fromkeys(mapped, ())
        for index in itertools.product(*map(range, mapped[first])):
            values = request.values | {
                name: _piece(buffers[name], shapes[name], _position(index, mapped[name]))
                for name in shapes
            }
            if isinstance(request.formulator, Convolution):  # whose new results are channels-last
                values |= {
                    name: values[name].transpose(_NCHW) for name in shapes if is_result(name)
                }
            call, words = described_call(request.formulator, values, request.options)
            call.run(values, words, stream)
            # Another framework's array may have moved by the next time.
            others = (values[name] for name in call.lowering.arrays if name not in shapes)
            if not index and all(type(each) is PackedWeight for each in others):
                repeat = _Repeat(call, words, values, [*shapes])
        return repeat


class _Repeat:
    """One call again, with XLA's buffers at any addresses. XLA orders those and keeps them."""

    def __init__(
        self, call: Call, words: Words, values: Mapping[str, Any], buffers: Sequence[str]
    ) -> None:
        self._call, self._words = call, words
        self._places = [call.lowering.slots.index(name) for name in buffers]
        self._others = {name: values[name] for name in call.lowering.arrays if name not in buffers}

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        words = [*self._words]
        for place, address in zip(self._places, addresses, strict=True):
            words[place] = address
        self._call.run_in_place(words, stream, self._others)


def _position(index: Shape, sizes: Shape) -> int:
    return int(np.ravel_multi_index(index, sizes, mode="clip")) if index else 0


def _addresses_of(buffers: Sequence[Any]) -> list[int]:
    from cuda.core.utils import StridedMemoryView

    return [StridedMemoryView.from_dlpack(each, _UNORDERED).ptr for each in buffers]


def _piece(buffer: Any, shape: Shape, position: int) -> Any:
    """The buffer holds arrays of this shape, one after another."""
    (device_type, ordinal), size = buffer.__dlpack_device__(), prod(shape)
    if device_type == _DLPACK_CPU:
        return np.asarray(buffer).reshape(-1)[position * size :][:size].reshape(shape)
    memory, dtype = LentBuffer(cuda_driver(ordinal), *_addresses_of([buffer])), buffer.dtype
    strides = dense_strides(shape, dtype.itemsize)
    return DeviceArray(memory, dtype, shape, strides, position * size * dtype.itemsize)


def _as_one_batch(
    request: Request, shapes: Mapping[str, Shape], mapped: Mapping[str, Shape]
) -> dict[str, Shape] | None:
    """The shapes with which one gemm does it all, if it can."""
    options = Options(*request.options)
    if (
        request.formulator is not formulate
        or options.block_a
        or options.block_b
        or options.epilogue
    ):
        return None
    levels = mapped["out"]
    varying = {name for name in mapped if prod(mapped[name]) != 1}
    batch = np.broadcast_shapes(*(mapped.get(name, ()) for name in "ab"))
    if not varying <= _WITH_BATCHES or batch != levels or "a" not in shapes:
        return None
    is_row, is_column = (len(request.values[name].shape) == 1 for name in "ab")
    if is_column and "b" not in shapes:
        return None

    def as_matrices(name: str, shape: Shape) -> Shape:
        if name in ("c", "out"):
            shape = (1,) * (len(shapes["out"]) - len(shape)) + shape + (1,) * is_column
            return shape[:-1] + (1,) * is_row + shape[-1:]
        return (*shape, 1) if len(shape) == 1 and name in (*_BY_ROW, "b") else shape

    rank = len(as_matrices("out", shapes["out"]))
    own = {name: as_matrices(name, shape) for name, shape in shapes.items()}
    return {name: mapped[name] + (1,) * (rank - len(shape)) + shape for name, shape in own.items()}
