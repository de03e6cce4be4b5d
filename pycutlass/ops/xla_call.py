"""A product as a step of an XLA program, which hands over its own buffers and stream.

This is loaded only once one of JAX's arrays is seen.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from pycutlass.model.errors import ArgumentValueError
from pycutlass.ops.call import MOST_CACHED_CALLS
from pycutlass.ops.request import Request, described_call
from pycutlass.ops.xla_callback import Callback
from pycutlass.runtime.arrays.jax_kind import check_result_type

# An older JAX has none, and its arrays still work in direct calls.
_HAS_CALLBACKS = find_spec("jax.experimental.buffer_callback") is not None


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
    step = buffer_callback(Callback(kept, shapes), types, vmap_method="expand_dims")
    return call.lowering.as_returned(dict(zip(shapes, step(*arrays.values()), strict=False)))
