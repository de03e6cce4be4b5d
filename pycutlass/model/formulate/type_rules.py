"""Which types a call may have, what it returns, and what its epilogue computes in."""

from collections.abc import Mapping
from typing import Any

from pycutlass.model import types
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.types import DType, is_integer, list_names
from pycutlass.model.view import Argument, Number, View

_MULTIPLIED = ("a", "b", "x", "w", "w_gate", "w_up")
_ZERO_POINTS = (
    *("zero_point_a", "zero_point_x", "zero_point_b", "zero_point_w"),
    *("zero_point_gate", "zero_point_up"),
)
_ALLOWED = {
    **dict.fromkeys(_MULTIPLIED, types.INPUT_TYPES),
    **dict.fromkeys(_ZERO_POINTS, types.INTEGER_TYPES),
    "c": types.ADDEND_TYPES,
    "out": types.RESULT_TYPES,
    "ends": (types.INT32, types.INT64),
    **dict.fromkeys(("out_zero_point", "zero_point"), types.INTEGER_TYPES),
}


def check_type(name: str, operand: Argument) -> None:
    allowed = _ALLOWED.get(name, types.VECTOR_TYPES)
    if isinstance(operand, Number):
        if allowed is types.INTEGER_TYPES and not operand.is_integer:
            raise ArgumentTypeError(f"{name} is a float, but must be an integer")
    elif operand.dtype in types.NIBBLES:
        if not operand.packing:
            raise ArgumentTypeError(
                f"{name} has type {operand.dtype.name}; a 4-bit weight must go through "
                f"pycutlass.pack, as in pack({name}.astype('int8'), dtype='{operand.dtype.name}')"
            )
    elif operand.dtype not in allowed:
        wants_integer = is_integer(operand.dtype) or all(map(is_integer, allowed))
        example = "float32" if not wants_integer else "int8" if name in _MULTIPLIED else "int32"
        raise ArgumentTypeError(
            f"{name} has type {operand.dtype.name}, not one of {list_names(allowed)}; convert it, "
            f"as with {name}.astype('{example}') or {name}.to(torch.{example}), if its values fit"
        )


def check_pairing(
    a: View, b: View, operands: Mapping[str, Argument], takes_narrow_weights: bool = False
) -> None:
    is_weight_only = takes_narrow_weights and types.is_weight_only(a.dtype, b.dtype)
    groups = (types.BYTE_INTEGERS, types.FLOAT8S)
    is_alike = a.dtype == b.dtype or any({a.dtype, b.dtype} <= set(group) for group in groups)
    if b.dtype in types.NIBBLES and not is_weight_only:
        raise ArgumentTypeError(
            f"{a.slot} has type {a.dtype.name}, but a 4-bit weight takes float16 or bfloat16"
        )
    if not (is_alike or is_weight_only):
        narrow = ", and float16 or bfloat16 with a one-byte weight" * takes_narrow_weights
        raise ArgumentTypeError(
            f"{a.slot} has type {a.dtype.name} and {b.slot} has type {b.dtype.name}; convert one "
            f"to the other's type (only int8 with uint8, the two float8 types{narrow} may be mixed)"
        )
    for name in _ZERO_POINTS:
        owner = a if name in _ZERO_POINTS[:2] else b
        if name in operands and not is_integer(owner.dtype):
            raise ArgumentTypeError(
                f"{name} needs int8 or uint8 operands, but {owner.slot} has type {owner.dtype.name}"
            )
        if name in operands and name in _ZERO_POINTS[-2:] and not is_weight_only:
            raise ArgumentTypeError(f"{name} needs float16 or bfloat16 x, not {a.dtype.name}")


def _is_all_integer(operands: Mapping[str, Argument], activation: str | None) -> bool:
    return activation in (None, "relu") and all(
        operand.is_integer if isinstance(operand, Number) else is_integer(operand.dtype)
        for name, operand in operands.items()
        if name != "out"
    )


def result_type(
    a: DType, operands: Mapping[str, Argument], activation: str | None, out_dtype: Any
) -> DType:
    asked = None if out_dtype is None else types.parse_type("out_dtype", out_dtype)
    allowed = (a,) if a in types.COMPLEXES else types.RESULT_TYPES
    if asked is not None and asked not in allowed:
        raise ArgumentTypeError(f"out_dtype is {asked.name}; use one of {list_names(allowed)}")
    if isinstance(out := operands.get("out"), View):
        if asked is not None and asked != out.dtype:
            raise ArgumentValueError(
                f"out_dtype is {asked.name} but out has type {out.dtype.name}; leave out_dtype out"
            )
        if out.dtype not in allowed:
            raise ArgumentTypeError(f"out has type {out.dtype.name}, but a has type {a.name}")
        result = out.dtype
    elif asked is not None:
        result = asked
    elif is_integer(a):
        result = types.INT32 if _is_all_integer(operands, activation) else types.FLOAT32
    else:
        result = types.BFLOAT16 if a in types.FLOAT8S else a
    if "out_zero_point" in operands and not is_integer(result):
        raise ArgumentTypeError(
            f"out_zero_point needs an integer result, not {result.name}; "
            "pass out_dtype='int8', 'uint8' or 'int32'"
        )
    return result


def math_type(
    a: DType, result: DType, operands: Mapping[str, Argument], activation: str | None
) -> DType:
    """The narrowest type that loses nothing which the result could show."""
    if _is_all_integer(operands, activation):
        return types.FLOAT64 if "out_scale" in operands else types.INT64
    is_wide = result in (types.INT32, types.FLOAT64) and activation in (None, "relu")
    return types.FLOAT64 if is_wide or a == types.FLOAT64 else types.FLOAT32
