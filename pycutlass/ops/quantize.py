"""`quantize`."""

from functools import lru_cache
from math import prod
from typing import Any

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.arguments import check_operand, matrix_operand
from pycutlass.model.formulate.blocks import WEIGHT_ONLY_BLOCKS, Block, checked_block
from pycutlass.model.types import BFLOAT16, FLOAT16, FLOAT32, DType, list_names, parse_type
from pycutlass.model.view import Number
from pycutlass.ops.any_rows import with_any_rows
from pycutlass.ops.call import MOST_CACHED_CALLS
from pycutlass.ops.lowering import LoweredPass
from pycutlass.ops.operands import describe, device_for, driver_for, operand_of, permuted
from pycutlass.ops.transfer import Transfer
from pycutlass.planning.quantize import LARGEST_CODES, Stored, quantize_program, results_of
from pycutlass.runtime.arrays.kind import ArrayDescription, DeviceKind
from pycutlass.runtime.arrays.packed import PackedKind
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.replay import Replay

SLOTS = ("x", "codes", "scales")
_FLOATS = (FLOAT16, BFLOAT16, FLOAT32)
_BLOCKS = tuple(sorted({each for block in WEIGHT_ONLY_BLOCKS for each in (block, block[::-1])}))


def quantize(
    x: Any,
    dtype: Any = "int8",
    *,
    block: tuple[int, int] | None = None,
    device: Any = None,
    stream: Any = None,
) -> tuple[Any, Any]:
    """`(q, scales)`, such that `q * scales` is close to `x`, with one scale for each row.

    A row runs along the last dimension, and `scales` has size 1 there, as gemm's `scale_a` wants.
    With `block`, that many rows and columns share a scale instead. `dtype` is int8 or a float8
    type. Zeros get the scale 1.
    """
    description, word = described(x)
    kind, _, shape, _, place, _ = description
    dtype, block = parse_type("dtype", dtype), valid_block(block, len(shape))
    driver = driver_for([("x", description)], device_for(device, word))
    with driver.activated():
        replay, (of_codes, of_scales) = _prepared(description, dtype, block, driver)
        results = ((of_codes.shape, dtype), (of_scales.shape, FLOAT32))
        if stream is None and isinstance(kind, DeviceKind) and kind.frees_in_stream_order:
            stream = kind.current_stream(place)
            codes, scales = (kind.empty(x, size, of, driver, stream) for size, of in results)
            replay.queue((word, codes[1], scales[1]), stream)
            pair = codes[0], scales[0]
        else:
            with Transfer(driver, {"x": description}, {"x": x}, stream) as transfer:
                address = transfer.address_of("x", word)
                codes, scales = (transfer.empty_like("x", *result) for result in results)
                replay.queue((address, codes[1], scales[1]), transfer.stream)
                pair = transfer.publish("x", *codes), transfer.publish("x", *scales)
    if block is None:
        return pair
    return permuted(pair[0], of_codes.axes), permuted(pair[1], of_scales.axes)


def valid_block(given: Any, rank: int) -> Block | None:
    if given is None:
        return None
    if (block := checked_block("block", given)) not in _BLOCKS:
        raise ArgumentValueError(f"block is {block}; use one of {', '.join(map(str, _BLOCKS))}")
    if block[0] > 1 and rank < 2:
        raise ArgumentValueError(f"block is {block}, so x needs two dimensions or more")
    return block


def described(x: Any) -> tuple[ArrayDescription, Any]:
    (description,), (word,) = describe({"x": x})
    if isinstance(description, Number) or isinstance(description[0], PackedKind):
        raise ArgumentTypeError(f"x has type {type(x).__name__}; it must be an array of floats")
    return description, word


@lru_cache(MOST_CACHED_CALLS)
def _prepared(
    description: ArrayDescription, dtype: DType, block: Block | None, driver: Driver
) -> tuple[Replay, tuple[Stored, Stored]]:
    executable, (shape, strides) = (
        lowered(description, dtype, block, driver).executable(),
        description[2:4],
    )
    return executable.replay(SLOTS, prod(shape[:-1])), results_of(tuple(shape), strides, block)


def lowered(
    description: ArrayDescription, dtype: DType, block: Block | None, driver: Driver
) -> LoweredPass:
    """Internal: one for every number of rows, if they lie evenly and share no scale."""
    erased: Any = None if block and block[0] > 1 else with_any_rows(("x",), (description,))
    return _lowered(erased[0] if erased else description, dtype, block, driver)


@lru_cache(MOST_CACHED_CALLS)
def _lowered(
    description: ArrayDescription, dtype: DType, block: Block | None, driver: Driver
) -> LoweredPass:
    x = matrix_operand("x", {"x": operand_of("x", description)})
    if x.dtype not in _FLOATS:
        raise ArgumentTypeError(f"x has type {x.dtype.name}; use one of {list_names(_FLOATS)}")
    if dtype not in LARGEST_CODES:
        raise ArgumentTypeError(f"dtype is {dtype.name}; use one of {list_names(LARGEST_CODES)}")
    check_operand("x", x)
    return LoweredPass(quantize_program(x, dtype, block), driver)
