"""A call's descriptions with the number of rows taken out, so that every M shares one lowering."""

from itertools import pairwise
from math import prod
from typing import Any

from pycutlass.model.rows import ANY_ROWS
from pycutlass.runtime.arrays.kind import Description

_ROW_VECTORS = frozenset(("scale_a", "scale_x", "zero_point_a"))
_WITH_ROWS = _ROW_VECTORS | {"a", "x", "c", "out"}


def with_any_rows(
    names: tuple[str, ...], descriptions: tuple[Description, ...]
) -> tuple[Description, ...] | None:
    """All of the first operand's dimensions but its last count as rows, if they lie evenly.

    One row is not like the others, as it has no stride.
    """
    first: Any = descriptions[0]
    if type(first) is not tuple or len(first[2]) < 2:
        return None
    leading = first[2][:-1]
    if not 1 < prod(leading) <= ANY_ROWS:
        return None
    erased: list[Any] = [*descriptions]
    for index, description in enumerate(erased):
        if type(description) is not tuple:
            continue
        kind, dtype, shape, strides, place, skew = description
        if ANY_ROWS in shape:
            return None
        if names[index] not in _WITH_ROWS:
            continue
        if shape[:-1] == leading:
            row_stride = strides[0] if len(leading) == 1 else _row_stride(leading, strides)
            # A stride that a size of 1 leaves unused may still differ from call to call.
            step = strides[-1] if shape[-1] > 1 else 0
            if names[index] in _ROW_VECTORS and 0 < row_stride == step / prod(leading):
                step = ANY_ROWS * row_stride  # block scales, one whole column after another
            elif not 0 <= step < row_stride:
                return None
            erased[index] = (kind, dtype, (ANY_ROWS, shape[-1]), (row_stride, step), place, skew)
        elif shape == leading and len(shape) == 1 and names[index] in _ROW_VECTORS:
            if strides[0] <= 0:
                return None
            erased[index] = (kind, dtype, (ANY_ROWS,), strides, place, skew)
    return tuple(erased)


def _row_stride(leading: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """It is 0 if the rows do not lie evenly."""
    axes = [(size, step) for size, step in zip(leading, strides, strict=False) if size > 1]
    is_even = all(outer == size * step for (_, outer), (size, step) in pairwise(axes))
    return axes[-1][1] * is_even
