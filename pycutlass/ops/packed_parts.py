"""The scales and zero points that `pack` keeps. They are small, so NumPy checks and shapes them."""

from typing import Any, NamedTuple

import numpy as np

from pycutlass.model import types
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate import blocks
from pycutlass.model.operand import Format
from pycutlass.model.types import FLOAT32, FLOAT64, INT4, INT8, UINT4, UINT8, DType
from pycutlass.runtime.arrays.packed import Contents

# A scale between these is a normal float16, and so is its product with any code but e5m2's.
_LEAST_SCALE, _MOST_SCALE = 2.0**-14, 2.0**7


class Parts(NamedTuple):
    codes: DType  # as kernels are to take them
    scale: Any = None
    block: blocks.Block | None = None
    block_scale: Any = None
    zero_point: Any = None

    @property
    def contents(self) -> Contents:
        scale, block_scale, zero_point = (
            None if part is None else (part.dtype, part.shape)
            for part in (self.scale, self.block_scale, self.zero_point)
        )
        return Contents(scale, self.block, block_scale, zero_point)


def code_range(dtype: DType) -> range:
    count = 2 ** Format.of(dtype).bits
    return range(-count // 2, count // 2) if dtype in (INT4, INT8) else range(count)


def parts_for(
    shape: tuple[int, ...], dtype: DType, block: Any, scale: Any = None, zero_point: Any = None
) -> Parts:
    if len(shape) == 1:
        shape = (*shape, 1)
        scale, zero_point = (
            each if each is None else each.reshape(-1, 1) for each in (scale, zero_point)
        )
    if block is not None:
        block = _checked_block(block, shape, dtype, scale)
    parts = Parts(dtype, block=block)
    if block:
        parts = _with_block_scale(
            parts, np.broadcast_to(scale, blocks.grid_of(shape, block)), shape[-1]
        )
    elif scale is not None:
        kept = scale.dtype if scale.dtype in (*blocks.SCALE_TYPES, FLOAT64) else FLOAT64
        parts = parts._replace(scale=_for_each_column(scale, shape).astype(kept))
    return parts if zero_point is None else _with_zero_point(parts, zero_point, shape)


def _checked_block(
    given: Any, shape: tuple[int, ...], dtype: DType, scale: Any
) -> blocks.Block | None:
    """None if it is a whole column."""
    block = blocks.checked_block("block", given)
    if scale is None:
        raise ArgumentValueError("block needs scale, with a value for each block")
    is_column = block[0] >= shape[-2] and block[1] == 1
    if not is_column:
        blocks.check_kernel_has(
            "block", block, blocks.WEIGHT_ONLY_BLOCKS * (dtype in types.NARROW_WEIGHTS)
        )
    blocks.check_fit("scale", scale.shape, shape, block)
    return None if is_column else block


def _for_each_column(scale: Any, shape: tuple[int, ...]) -> Any:
    wanted = (*shape[:-2], 1, shape[-1])
    try:
        return np.broadcast_to(
            scale.reshape(wanted) if scale.shape == wanted[:-2] + wanted[-1:] else scale, wanted
        )
    except ValueError:
        raise ArgumentValueError(
            f"scale has shape {scale.shape}; without block it must be one value, or one for each "
            f"column, of shape {wanted}"
        ) from None


def _with_block_scale(parts: Parts, scale: Any, columns: int) -> Parts:
    """Kernels round it to A's type, so a power of two that float16 lacks goes to the epilogue."""
    is_kept = scale.dtype in blocks.SCALE_TYPES and types.is_integer(parts.codes)
    kept, exact = scale.dtype if is_kept else FLOAT32, scale.astype(FLOAT32)
    sizes = np.abs(exact, where=np.isfinite(exact), out=np.zeros_like(exact))
    is_too_small = (sizes > 0) & (sizes < _LEAST_SCALE) & (kept != types.FLOAT16)
    if not (is_too_small | (sizes > _MOST_SCALE)).any():
        return parts._replace(block_scale=scale.astype(kept))
    exponents = np.frexp(sizes.max(axis=-2, keepdims=True))[1] - np.frexp(_MOST_SCALE / 2)[1]
    powers = np.ldexp(np.float32(1), exponents.clip(-126))
    assert parts.block
    by_column = powers.repeat(parts.block[1], axis=-1)[..., :columns]
    return parts._replace(scale=by_column, block_scale=(exact / powers).astype(kept))


def _with_zero_point(parts: Parts, zero_point: Any, shape: tuple[int, ...]) -> Parts:
    if not types.is_integer(parts.codes):
        raise ArgumentTypeError(f"zero_point needs integer codes, not {parts.codes.name}")
    blocks.check_zero_points("zero_point", zero_point.shape, shape, parts.block)
    codes = code_range(parts.codes)
    if zero_point.size and not (zero_point.min() in codes and zero_point.max() in codes):
        raise ArgumentValueError(
            f"zero_point runs from {zero_point.min()} to {zero_point.max()}, but the codes of "
            f"{parts.codes.name} run from {codes[0]} to {codes[-1]}"
        )
    if parts.codes == UINT4 and (zero_point == 8).all():
        return parts._replace(codes=INT4)  # whose codes are kept with 8 added
    if not zero_point.any():
        return parts
    rows = zero_point.shape[-2] if zero_point.ndim > 1 else 1
    kept = zero_point.astype(INT8 if codes[0] else UINT8)
    return parts._replace(zero_point=np.broadcast_to(kept, (*shape[:-2], rows, shape[-1])))
