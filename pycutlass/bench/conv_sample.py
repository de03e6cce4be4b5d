"""A sample of a convolution: some pixels' windows, as rows of a product with some filters."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.operands import Operand, OperandSet
from pycutlass.bench.sample import COLUMNS_PER_ROW, MOST_ROWS, Sample, spread
from pycutlass.model.types import is_integer
from pycutlass.validation.reference.check import check

# cuDNN may round to float16 before the bias as well as after it, and between slices of a sum. So
# a result gets a few of its own last places, and a share of a typical sum that is still smaller
# than one of 4,608 terms.
_OWN_TOLERANCE, _TYPICAL_TOLERANCE = 2.0**-9, 2.0**-8


def conv_sample(case: ConvCase, operands: OperandSet, random: np.random.Generator) -> Sample:
    side = case.out_side
    # The middle image's corners have padding on two sides, and other images next to them in memory.
    corners = case.batch // 2 * side**2 + np.array([0, side - 1, side**2 - side, side**2 - 1])
    pixels = np.union1d(spread(case.product.m, MOST_ROWS, random), corners)
    filters = spread(case.filters, COLUMNS_PER_ROW * MOST_ROWS, random)
    taps = np.arange(case.filter_side)
    a = np.stack([_window(case, operands["x"], pixel).ravel() for pixel in pixels])
    own = operands["w"].values([filters, np.arange(case.group_channels), taps, taps])
    # Each filter gets zeros for the other groups' channels.
    b = np.zeros((len(filters), case.groups, own[0].size), own.dtype)
    b[np.arange(len(filters)), filters * case.groups // case.filters] = own.reshape(len(own), -1)
    b, bias = (
        b.reshape(len(filters), -1).T,
        None if case.bare else operands["bias"].values([filters]),
    )
    if not is_integer(case.dtype):
        return Sample([pixels, filters], partial(_float16_fault, a, b, bias))
    epilogue = {
        "scale_a": case.options()["scale_x"],
        "scale_b": operands["scale_w"].values([filters]),
        "bias": bias,
        "activation": "relu",
    }
    return Sample([pixels, filters], lambda answer: check(answer, a, b, **epilogue).detail)


def _window(case: ConvCase, x: Operand, pixel: int) -> NDArray[Any]:
    """What a filter covers for this pixel of the result, with zeros for padding."""
    image, *place = np.unravel_index(pixel, (case.batch, case.out_side, case.out_side))
    rows, columns = (at * case.stride - case.padding + np.arange(case.filter_side) for at in place)
    near_rows, near_columns = (lines.clip(0, case.side - 1) for lines in (rows, columns))
    values = x.values([np.array([image]), np.arange(case.channels), near_rows, near_columns])
    values[..., ~np.outer(rows == near_rows, columns == near_columns)] = 0
    return values


def _float16_fault(
    a: NDArray[Any], b: NDArray[Any], bias: NDArray[Any] | None, answer: NDArray[Any]
) -> str:
    sums = a.astype(np.float64) @ b.astype(np.float64)
    ideal = sums if bias is None else np.maximum(sums + bias, 0)
    bound = _OWN_TOLERANCE * abs(ideal) + _TYPICAL_TOLERANCE * np.sqrt(np.mean(sums**2))
    for row, column in np.argwhere(~(abs(answer - ideal) <= bound))[:1]:
        return (
            f"element ({row}, {column}) is {answer[row, column]:.6g}, "
            f"expected {ideal[row, column]:.6g} within {bound[row, column]:.3g}"
        )
    return ""
