"""gemm's formula in plain NumPy. It shares no code with the kernels or the planner."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pycutlass.validation.reference.sums import Array, block_sums, float_sums, integer_sums

_erf = np.vectorize(math.erf, otypes=[np.float64])

# Each activation, and where it is lowest if that is not at one end.
_ACTIVATIONS: dict[str, tuple[Callable[[Array], Any], float]] = {
    "leaky_relu": (lambda x: np.where(x < 0, 0.01 * x, x), 0),
    "gelu": (lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2, -0.7517915247),
    "gelu_tanh": (
        lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2,
        -0.7524614220,
    ),
    "silu": (lambda x: x / (1 + np.exp(-x)), -1.2784645428),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 0),
    "tanh": (np.tanh, 0),
    "hardswish": (lambda x: x * np.clip(x + 3, 0, 6) / 6, -1.5),
}
_ROUNDINGS = 6  # the most that one term meets in the epilogue
_LARGEST_FLOAT8 = {"float8_e4m3fn": 448, "float8_e5m2": 57344}  # at which results saturate
_WIDE = ("int32", "float64")  # results that would show a float32 epilogue
_FLOAT32_RANGE = (2.0**-126, float(np.finfo(np.float32).max))


class Formula(NamedTuple):
    """What a call says besides its operands."""

    result_type: np.dtype[Any]
    activation: str | None = None
    allow_tf32: bool = False
    fast_accum: bool = False
    exact_sums: bool = False
    block_scales: tuple[Array, Array] | None = None


class Expected(NamedTuple):
    """In float64: each element's ideal value, and the least and the most that it may be."""

    value: Array
    low: Array
    high: Array


def is_integer(item: Array | np.dtype[Any]) -> bool:
    return (item if isinstance(item, np.dtype) else item.dtype).kind in "biu"


def expected(a: Array, b: Array, terms: Mapping[str, Array], formula: Formula) -> Expected:
    """For two matrices. `terms` has gemm's other operands, each broadcastable to the result."""
    with np.errstate(all="ignore"):
        value, low, high = _before_conversion(a, b, terms, formula)
        zero_point = terms.get("out_zero_point", np.array(0))
        return Expected(*(_convert(y, formula.result_type, zero_point) for y in (value, low, high)))


def _is_whole(a: Array, terms: Mapping[str, Array], formula: Formula) -> bool:
    return formula.activation in (None, "relu") and all(map(is_integer, (a, *terms.values())))


def _is_wide(a: Array, terms: Mapping[str, Array], formula: Formula) -> bool:
    """Whether the epilogue has 64 bits."""
    would_show = formula.activation in (None, "relu") and formula.result_type.name in _WIDE
    return would_show or a.itemsize == 8 or _is_whole(a, terms, formula)


def beyond_float32(row: Array, column: Array, terms: Mapping[str, Array], formula: Formula) -> str:
    """For one element: the first step that is taken in float32 and does not fit it, if any."""
    given = {name: float(term) for name, term in terms.items()}
    with np.errstate(all="ignore"):
        left = row.astype(np.float64) - given.get("zero_point_a", 0)
        products = left * (column.astype(np.float64) - given.get("zero_point_b", 0))
        steps = {} if row.itemsize == 8 else {"the sum of |a * b|": abs(products).sum()}
        if not _is_wide(row, terms, formula):
            row_scale = np.float64(given.get("alpha", 1)) * given.get("scale_a", 1)
            scale, addend = (
                row_scale * given.get("scale_b", 1),
                given.get("beta", 1) * given.get("c", 0),
            )
            steps |= given | {
                "alpha * scale_a": row_scale,
                "alpha * scale_a * scale_b": scale,
                "the scales over out_scale": scale / given.get("out_scale", 1),
                "the scaled sum": scale * products.sum(),
                "beta * c": addend,
                "y": scale * products.sum() + addend + given.get("bias", 0),
            }
    for name, value in steps.items():
        if 0 < abs(value) < _FLOAT32_RANGE[0] or _FLOAT32_RANGE[1] < abs(value) < math.inf:
            return f"{name} is {value:.3g}"
    return ""


def _before_conversion(
    a: Array, b: Array, terms: Mapping[str, Array], formula: Formula
) -> Expected:
    is_exact = _is_whole(a, terms, formula) and "out_scale" not in terms

    def term(name: str, default: int) -> Array:
        return np.asarray(terms.get(name, default), np.int64 if is_exact else np.float64)

    product = error = np.zeros((a.shape[0], b.shape[1]), np.int64)
    if a.shape[1] and term("alpha", 1).any():
        if is_integer(a):
            product = integer_sums(a, b, term("zero_point_a", 0), term("zero_point_b", 0))
        else:
            product, error = (
                block_sums(a, b, *formula.block_scales)
                if formula.block_scales
                else float_sums(a, b, formula.allow_tf32, formula.fast_accum)
            )
            error = np.zeros_like(error) if formula.exact_sums else error
        scale = term("alpha", 1) * term("scale_a", 1) * term("scale_b", 1)
        product, error = scale * product, abs(scale) * error
    addend = term("beta", 1) * term("c", 0) if term("beta", 1).any() else np.array(0)
    value = product + addend + term("bias", 0)

    unit = 0 if is_exact else 2.0**-52 if _is_wide(a, terms, formula) else 2.0**-24
    error = error + _ROUNDINGS * unit * (abs(product) + abs(addend) + abs(term("bias", 0)))
    error = np.where(np.isfinite(value), error, 0)
    value, low, high = _activate(Expected(value, value - error, value + error), formula, unit)

    divisor = term("out_scale", 1)
    ends = low / divisor, high / divisor
    low, high = np.minimum(*ends), np.maximum(*ends)
    # Narrow floats are rounded from float32.
    is_narrow = not is_integer(formula.result_type) and formula.result_type.itemsize < 4
    slack = 2 * unit + is_narrow * 2.0**-24
    return Expected(
        value / divisor, low * (1 - slack * np.sign(low)), high * (1 + slack * np.sign(high))
    )


def _activate(y: Expected, formula: Formula, unit: float) -> Expected:
    if formula.activation is None:
        return y
    if formula.activation == "relu":
        return Expected(*(np.maximum(part, 0) for part in y))
    function, lowest = _ACTIVATIONS[formula.activation]
    value, *ends = map(function, y)
    dip = function(np.clip(lowest, y.low, y.high))
    own = np.where(np.isfinite(value), 8 * unit * (abs(value) + np.minimum(abs(y.value), 8)), 0)
    return Expected(value, np.minimum(np.minimum(*ends), dip) - own, np.maximum(*ends) + own)


def _convert(y: Array, dtype: np.dtype[Any], zero_point: Array) -> Array:
    if is_integer(dtype):
        limits = np.iinfo(dtype)
        whole: Array = np.clip(np.rint(np.nan_to_num(y)) + zero_point, limits.min, limits.max)
        return whole
    if largest := _LARGEST_FLOAT8.get(dtype.name):
        y = np.clip(y, -largest, largest)
    return y.astype(dtype).astype(np.float64)
