"""`quantize`."""

from functools import lru_cache
from math import prod
from typing import Any

from pycutlass.model.errors import ArgumentTypeError
from pycutlass.model.formulate.arguments import check_operand, matrix_operand
from pycutlass.model.types import BFLOAT16, FLOAT16, FLOAT32, DType, list_names, parse_type
from pycutlass.model.view import Number
from pycutlass.ops.any_rows import with_any_rows
from pycutlass.ops.call import MOST_CACHED_CALLS
from pycutlass.ops.lowering import LoweredPass
from pycutlass.ops.operands import describe, device_for, driver_for, operand_of
from pycutlass.ops.transfer import Transfer
from pycutlass.planning.quantize import LARGEST_CODES, quantize_program
from pycutlass.runtime.arrays.kind import ArrayDescription, DeviceKind
from pycutlass.runtime.arrays.packed import PackedKind
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.replay import Replay

SLOTS = ("x", "codes", "scales")
_FLOATS = (FLOAT16, BFLOAT16, FLOAT32)


def quantize(
    x: Any, dtype: Any = "int8", *, device: Any = None, stream: Any = None
) -> tuple[Any, Any]:
    """`(q, scales)`, such that `q * scales` is close to `x`, with one scale for each row.

    A row runs along the last dimension, and `scales` has size 1 there, as gemm's `scale_a` wants.
    `dtype` is int8 or a float8 type. A row of zeros gets the scale 1.
    """
    description, word = described(x)
    kind, _, shape, _, place, _ = description
    dtype = parse_type("dtype", dtype)
    driver = driver_for([("x", description)], device_for(device, word))
    results = ((tuple(shape), dtype), ((*shape[:-1], 1), FLOAT32))
    with driver.activated():
        replay = _replay(description, dtype, driver)
        if stream is None and isinstance(kind, DeviceKind) and kind.frees_in_stream_order:
            stream = kind.current_stream(place)
            codes, scales = (kind.empty(x, size, of, driver, stream) for size, of in results)
            replay.queue((word, codes[1], scales[1]), stream)
            return codes[0], scales[0]
        with Transfer(driver, {"x": description}, {"x": x}, stream) as transfer:
            address = transfer.address_of("x", word)
            codes, scales = (transfer.empty_like("x", *result) for result in results)
            replay.queue((address, codes[1], scales[1]), transfer.stream)
            return transfer.publish("x", *codes), transfer.publish("x", *scales)


def described(x: Any) -> tuple[ArrayDescription, Any]:
    (description,), (word,) = describe({"x": x})
    if isinstance(description, Number) or isinstance(description[0], PackedKind):
        raise ArgumentTypeError(f"x is a {type(x).__name__}; it must be an array of floats")
    return description, word


@lru_cache(MOST_CACHED_CALLS)
def _replay(description: ArrayDescription, dtype: DType, driver: Driver) -> Replay:
    executable = lowered(description, dtype, driver).executable()
    return executable.replay(SLOTS, prod(description[2][:-1]))


def lowered(description: ArrayDescription, dtype: DType, driver: Driver) -> LoweredPass:
    """Internal: one for every number of rows, if they lie evenly."""
    erased: Any = with_any_rows(("x",), (description,))
    return _lowered(erased[0] if erased else description, dtype, driver)


@lru_cache(MOST_CACHED_CALLS)
def _lowered(description: ArrayDescription, dtype: DType, driver: Driver) -> LoweredPass:
    x = matrix_operand("x", {"x": operand_of("x", description)})
    if x.dtype not in _FLOATS:
        raise ArgumentTypeError(f"x has type {x.dtype.name}; use one of {list_names(_FLOATS)}")
    if dtype not in LARGEST_CODES:
        raise ArgumentTypeError(f"dtype is {dtype.name}; use one of {list_names(LARGEST_CODES)}")
    check_operand("x", x)
    return LoweredPass(quantize_program(x, dtype), driver)
