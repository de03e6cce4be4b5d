"""A user's epilogue once it is traced: a list of terms, with no values, shapes or types in it."""

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.types import ADDEND_TYPES, FLOAT32, FLOAT64, INT64, DType, list_names
from pycutlass.model.view import Argument, View

# EpilogueParameters has room for these.
MOST_ARRAYS, MOST_NUMBERS, MOST_RESULTS = 8, 32, 4
MOST_OPERATIONS = 128

# Slots, which read well in messages.
OPERAND, RESULT = "the epilogue's operand ", "the epilogue's result "

BOOL = np.dtype(bool)
VALUE_TYPES = (BOOL, *ADDEND_TYPES)

# Those of ptx/epilogue/ufuncs.cuh, each with about how many instructions it takes in float32.
_PREDICATES = (
    *("less", "less_equal", "equal", "greater", "greater_equal", "not_equal", "signbit"),
    *("isnan", "isinf", "isfinite", "logical_not", "logical_and", "logical_or", "logical_xor"),
)
_BY_INSTRUCTIONS = {
    1: """add subtract multiply positive negative square absolute fabs copysign fmax fmin
          invert bitwise_and bitwise_or bitwise_xor left_shift right_shift""",
    3: "maximum minimum sign heaviside floor ceil trunc rint exp2",
    9: "divide reciprocal sqrt exp power",
    20: "log tanh erf expit",
    50: """cbrt expm1 log2 log10 log1p logaddexp sin cos tan sinh cosh arcsin arccos arctan arctan2
           arcsinh arccosh arctanh hypot erfc fmod remainder floor_divide""",
}
UFUNCS = dict.fromkeys(_PREDICATES, 1) | {
    name: count for count, names in _BY_INSTRUCTIONS.items() for name in names.split()
}
REDUCERS = {
    **{name: name.title() for name in ("sum", "max", "min", "argmax", "argmin")},
    "logaddexp": "LogSumExp",
}


class Term(NamedTuple):
    """Its arguments are earlier terms, by their places.

    kind       detail
    y
    array      its slot
    number     its slot, and its type's name: "int" or "float" for Python's own
    ufunc      the ufunc
    where
    cast       the type's name, or None for that of a second argument
    index      the key, of None, ":" and "..."
    transpose
    reduce     a key of REDUCERS, the axis, and keepdims
    """

    kind: str
    arguments: tuple[int, ...] = ()
    detail: Any = None


class Function(NamedTuple):
    terms: tuple[Term, ...]
    results: tuple[int, ...]
    returns_tuple: bool
    index_type: DType = INT64


class Value(NamedTuple):
    """What NumPy would make of a term."""

    shape: tuple[int, ...]
    dtype: DType
    works_in: DType  # to which its arguments are converted
    is_weak: bool = False  # a number of Python's own, which takes the type of what it meets


def is_result(slot: str) -> bool:
    return slot == "out" or slot.startswith(RESULT)


def is_fusable(ufunc: np.ufunc) -> bool:
    homes = (np, sys.modules.get("scipy.special"))
    name = ufunc.__name__
    return name in UFUNCS and any(getattr(home, name, None) is ufunc for home in homes)


def values_of(
    terms: Sequence[Term],
    operands: Mapping[str, Argument],
    y: Value | None,
    index_type: DType = INT64,
) -> list[Value]:
    values: list[Value] = []
    for term in terms:
        given = [values[place] for place in term.arguments]
        if term.kind == "reduce":
            values.append(_reduced(given[0], term, index_type))
        elif term.kind == "y":
            assert y
            values.append(y)
        else:
            values.append(_value(term, given, operands))
    return values


def _value(term: Term, given: list[Value], operands: Mapping[str, Argument]) -> Value:
    match term.kind:
        case "array":
            view = operands[term.detail]
            assert isinstance(view, View)
            return _typed(view.shape, view.dtype, term.detail)
        case "number":
            slot, name = term.detail
            return _typed((), np.dtype(name), slot)._replace(is_weak=name in ("int", "float"))
        case "cast":
            dtype = np.dtype(term.detail) if term.detail else given[1].dtype
            return _typed(given[0].shape, dtype, "astype's result")
        case "index" | "transpose":
            axes = axes_of(term, len(given[0].shape))
            return given[0]._replace(
                shape=tuple(1 if at is None else given[0].shape[at] for at in axes)
            )
    name = "where" if term.kind == "where" else term.detail.__name__
    try:
        shape = np.broadcast_shapes(*(each.shape for each in given))
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in given)
        raise ArgumentValueError(
            f"the epilogue's {name} has arguments of shapes {shapes}, which do not broadcast; "
            "a value for each row needs the shape (M, 1), as from v[:, None]"
        ) from None
    dtype, works_in = _types(
        term.detail or np.where, *((each.dtype, each.is_weak) for each in given)
    )
    return _typed(shape, dtype, f"the epilogue's {name}")._replace(works_in=works_in)


def axes_of(term: Term, rank: int) -> list[int | None]:
    """For each axis of an index's or a transpose's result, its argument's, unless it is new."""
    if term.kind == "transpose":
        return [*reversed(range(rank))]
    key = [*term.detail] + ["..."] * ("..." not in term.detail)
    if key.count(":") > rank or key.count("...") > 1:
        raise ArgumentValueError(
            f"the epilogue has too many indices for a {rank}-dimensional array"
        )
    at = key.index("...")
    key[at : at + 1] = [":"] * (rank - key.count(":"))
    axes = iter(range(rank))
    return [None if each is None else next(axes) for each in key]


def _typed(shape: tuple[int, ...], dtype: DType, subject: str) -> Value:
    if dtype not in VALUE_TYPES:
        raise ArgumentTypeError(
            f"{subject} has type {dtype.name}; convert it to one of {list_names(VALUE_TYPES)}"
        )
    return Value(shape, dtype, dtype)


@lru_cache(maxsize=1024)
def _types(function: Any, *given: tuple[DType, bool]) -> tuple[DType, DType]:
    """NumPy is asked by example, which serves ml_dtypes' types too."""
    examples = [dtype.type(1).item() if is_weak else np.ones(1, dtype) for dtype, is_weak in given]
    name = function.__name__
    try:
        with np.errstate(all="ignore"):
            dtype = function(*examples).dtype
            common = np.maximum(examples[0], examples[-1]).dtype if name in _PREDICATES else dtype
    except TypeError as error:
        types = list_names(dtype for dtype, _ in given)
        raise ArgumentTypeError(f"the epilogue's {name} cannot take {types}: {error}") from None
    if name in _PREDICATES and common.kind in "biu":  # a number may be past the others' range
        common = FLOAT32 if name == "signbit" else INT64 if any(w for _, w in given) else common
    return dtype, common


def _reduced(value: Value, term: Term, index_type: DType) -> Value:
    """Narrow types are reduced in 32 bits."""
    name, axis, keepdims = term.detail
    rank, is_whole = len(value.shape), value.dtype.kind in "biu"
    if not -rank <= axis < rank:
        raise ArgumentValueError(
            f"the epilogue's {name} has axis {axis}, but y has {rank} dimensions"
        )
    shape = (*value.shape[:axis], *[1] * keepdims, *value.shape[axis:][1:])
    wide = (
        value.dtype if value.dtype.itemsize >= 4 else np.dtype("int32" if is_whole else "float32")
    )
    if is_whole and name in ("sum", "logaddexp"):
        wide = INT64 if name == "sum" else FLOAT64
    keeps_type = is_whole and name in ("max", "min")
    dtype = index_type if name.startswith("arg") else value.dtype if keeps_type else wide
    return Value(shape, dtype, wide)
