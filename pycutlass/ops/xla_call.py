"""A product as a step of an XLA program, which hands over its own buffers and stream.

This is loaded only once one of JAX's arrays is seen.
"""

import itertools
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from importlib.util import find_spec
from math import prod
from typing import Any

import jax
import numpy as np

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate.conv import Convolution
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.options import Options
from pycutlass.model.function import is_result
from pycutlass.model.view import dense_strides
from pycutlass.ops.call import MOST_CACHED_CALLS
from pycutlass.ops.request import Request, described_call
from pycutlass.runtime.arrays.device_array import DeviceArray, LentBuffer
from pycutlass.runtime.arrays.jax_kind import check_result_type
from pycutlass.runtime.devices import cuda_driver

Shape = tuple[int, ...]

# An older JAX has none, and its arrays still work in direct calls.
_HAS_CALLBACKS = find_spec("jax.experimental.buffer_callback") is not None
_DLPACK_CPU, _UNORDERED = 1, -1
_BY_ROW = ("scale_a", "zero_point_a")
_WITH_BATCHES = {*_BY_ROW, "a", "b", "c", "scale_b", "zero_point_b", "bias", "out"}  # of gemm's


def through_xla(request: Request, stream: Any) -> Any:
    """The result, or None if the call is to be made directly."""
    formulator, values, options = request
    if any(isinstance(value, jax.core.Tracer) for value in values.values()):
        if stream is not None or "out" in values:
            raise ArgumentValueError(
                "out and stream are XLA's to choose under jax.jit and vmap; leave them out"
            )
        return _traced(request)
    # XLA would compile again for each new number, so a call that has any is left alone.
    if stream is not None or "out" in values or not _HAS_CALLBACKS or not _are_on_one_gpu(values):
        return None
    try:
        compiled = _compiled(formulator, tuple(values), options)
    except TypeError:  # the direct call says which option is wrong
        return None
    return compiled(*values.values())


def _are_on_one_gpu(values: Mapping[str, Any]) -> bool:
    if not all(isinstance(value, jax.Array) for value in values.values()):
        return False
    first, *others = {device for value in values.values() for device in value.devices()}
    return not others and first.platform != "cpu"


@lru_cache(MOST_CACHED_CALLS)
def _compiled(formulator: Any, names: tuple[str, ...], options: Any) -> Callable[..., Any]:
    def product(*arrays: Any) -> Any:
        return _traced(Request(formulator, dict(zip(names, arrays, strict=True)), options))

    compiled: Callable[..., Any] = jax.jit(product)
    return compiled


def _traced(request: Request) -> Any:
    """Bad arguments are refused now, as XLA would wrap the error in one of its own."""
    from jax.experimental.buffer_callback import buffer_callback

    formulator, values, options = request
    arrays = {
        name: jax.numpy.asarray(value)
        for name, value in values.items()
        if isinstance(value, jax.Array | np.ndarray)
    }
    stand_ins = {name: np.broadcast_to(np.ones((), x.dtype), x.shape) for name, x in arrays.items()}
    kept = Request(formulator, values | stand_ins, options)  # a tracer must not outlive its trace
    call, _ = described_call(*kept)
    results = [
        (view.slot, call.result_shape if view.slot == "out" else view.shape, view.dtype)
        for view in call.lowering.returned
    ]
    for *_, dtype in results:
        check_result_type(dtype)
    shapes = {slot: shape for slot, shape, _ in results} | {
        name: array.shape for name, array in arrays.items()
    }
    types = [jax.ShapeDtypeStruct(shape, dtype) for _, shape, dtype in results]
    step = buffer_callback(partial(_run, kept, shapes), types, vmap_method="expand_dims")
    return call.lowering.as_returned(dict(zip(shapes, step(*arrays.values()), strict=False)))


def _run(
    request: Request, shapes: Mapping[str, Shape], context: Any, results: Any, *arrays: Any
) -> None:
    """Each vmap around it has put a dimension before every shape, of size 1 if it is not mapped."""
    buffers, first = dict(zip(shapes, (*results, *arrays), strict=True)), next(iter(shapes))
    levels = len(results[0].shape) - len(shapes[first])
    mapped = {name: buffer.shape[:levels] for name, buffer in buffers.items()}
    if levels and (whole := _as_one_batch(request, shapes, mapped)):
        shapes, mapped = whole, dict.fromkeys(mapped, ())
    stream = None if results[0].__dlpack_device__()[0] == _DLPACK_CPU else context.stream
    for index in itertools.product(*map(range, mapped[first])):
        values = request.values | {
            name: _piece(buffers[name], shapes[name], _position(index, mapped[name]))
            for name in shapes
        }
        if isinstance(request.formulator, Convolution):  # whose new results are channels-last
            values |= {
                name: values[name].transpose((0, 3, 1, 2)) for name in shapes if is_result(name)
            }
        call, words = described_call(request.formulator, values, request.options)
        call.run(values, words, stream)


def _position(index: Shape, sizes: Shape) -> int:
    return int(np.ravel_multi_index(index, sizes, mode="clip")) if index else 0


def _piece(buffer: Any, shape: Shape, position: int) -> Any:
    """The buffer holds arrays of this shape, one after another."""
    (device_type, ordinal), size = buffer.__dlpack_device__(), prod(shape)
    if device_type == _DLPACK_CPU:
        return np.asarray(buffer).reshape(-1)[position * size :][:size].reshape(shape)
    from cuda.core.utils import StridedMemoryView

    memory = LentBuffer(cuda_driver(ordinal), StridedMemoryView.from_dlpack(buffer, _UNORDERED).ptr)
    dtype = buffer.dtype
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
