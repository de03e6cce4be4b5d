"""The rules that every operation's arguments share, and the epilogue's terms that they give."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pycutlass.model import type_rules
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.problem import ACTIVATIONS, LARGEST_DIMENSION, Problem, Term
from pycutlass.model.view import Number, Operand, View, alignment_of

# Each vector argument's term, and the dimension of the result that it may run along.
_VECTORS = {
    **dict.fromkeys(("scale_a", "scale_x"), ("row_scale", -2)),
    **dict.fromkeys(("scale_b", "scale_w", "scale_gate"), ("column_scale", -1)),
    **dict.fromkeys(("zero_point_a", "zero_point_x"), ("row_zero_point", -2)),
    **dict.fromkeys(("zero_point_b", "zero_point_w"), ("column_zero_point", -1)),
    **dict.fromkeys(("bias", "bias_gate"), ("column_bias", -1)),
    "scale_up": ("column_up_scale", -1),
    "bias_up": ("column_up_bias", -1),
    "out_scale": ("out_scale", None),
    "out_zero_point": ("out_zero_point", None),
}
_PRODUCT_TERMS = ("row_scale", "column_scale", "row_zero_point", "column_zero_point")


class Options(NamedTuple):
    """gemm's arguments that are not operands."""

    activation: str | None = None
    out_dtype: Any = None
    allow_tf32: bool = False
    fast_accum: bool = False
    kernel: str | None = None
    device: Any = None


Formulator = Callable[[Mapping[str, Operand], Options], tuple[Problem, View]]


def check_arguments(operands: Mapping[str, Operand], options: Options) -> None:
    for name, operand in operands.items():
        check_operand(name, operand)
    if options.activation is not None and options.activation not in ACTIVATIONS:
        raise ArgumentValueError(
            f"activation is {options.activation!r}; use None or one of {', '.join(ACTIVATIONS)}"
        )


def check_operand(name: str, operand: Operand) -> None:
    type_rules.check_type(name, operand)
    if isinstance(operand, Number):
        return
    if max(operand.shape, default=0) > LARGEST_DIMENSION:
        raise ArgumentValueError(
            f"{name} has shape {operand.shape}; no dimension may exceed {LARGEST_DIMENSION:,}"
        )
    if (
        operand.size
        and alignment_of(operand.slot_alignment, *operand.strides) < operand.dtype.itemsize
    ):
        raise ArgumentValueError(
            f"{name}'s address or strides are not multiples of its {operand.dtype.itemsize}-byte "
            "elements, which a GPU cannot read; pass a copy"
        )


def matrix_operand(name: str, operands: Mapping[str, Operand]) -> View:
    operand = operands.get(name)
    if not isinstance(operand, View) or not operand.shape:
        what = "None" if operand is None else "a single number"
        raise ArgumentValueError(f"{name} is {what}; it must be an array of one dimension or more")
    return operand


def operand_of_rank(name: str, operands: Mapping[str, Operand], rank: int) -> View:
    view = matrix_operand(name, operands)
    if len(view.shape) != rank:
        raise ArgumentValueError(f"{name} has shape {view.shape}; it must be {rank}-dimensional")
    return view


def checked_out(out: Operand, shape: tuple[int, ...]) -> View:
    if not isinstance(out, View):
        raise ArgumentTypeError(f"out is a number; it must be an array of shape {shape}")
    if out.shape != shape:
        raise ArgumentValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.size and out.without_repeats().shape != shape:
        raise ArgumentValueError("out is broadcast, so its elements share memory; pass a copy")
    return out


def c_term(
    operands: Mapping[str, Operand], shape: tuple[int, ...], arrange: Callable[[View], View]
) -> dict[str, Term]:
    """Empty if `c` is not to be read."""
    if "c" not in operands:
        return {}
    c, beta = operands["c"], number("beta", operands)
    assert isinstance(c, View), "a number for c arrives as an array"
    if not c.broadcasts_to(shape):
        raise ArgumentValueError(
            f"c has shape {c.shape}, which does not broadcast to the result's shape {shape}"
        )
    return {} if beta.is_zero else {"c": Term(arrange(c), () if beta.is_one else ("beta",))}


def number(name: str, operands: Mapping[str, Operand]) -> Number:
    operand = operands.get(name, Number(is_integer=True, is_zero=False, is_one=True))
    if isinstance(operand, View):
        raise ArgumentTypeError(
            f"{name} is an array; it must be a number on the host (scale_a and scale_b take arrays)"
        )
    return operand


def vector_terms(operands: Mapping[str, Operand], shape: tuple[int, ...]) -> dict[str, Term]:
    """For results of this shape, with alpha as part of the rows' scale."""
    terms = {
        term: _vector_term(name, operands[name], axis, shape)
        for name, (term, axis) in _VECTORS.items()
        if name in operands
    }
    if not number("alpha", operands).is_one:
        scale = terms.get("row_scale", Term())
        terms["row_scale"] = Term(scale.array, (*scale.numbers, "alpha"))
    return terms


def problem_of(
    a: View,
    b: View,
    out: View,
    terms: dict[str, Term],
    operands: Mapping[str, Operand],
    options: Options,
) -> Problem:
    return Problem(
        a=a,
        b=b,
        out=out,
        terms=terms,
        math=type_rules.math_type(a.dtype, out.dtype, operands, options.activation),
        activation=options.activation,
        allow_tf32=bool(options.allow_tf32),
        fast_accum=bool(options.fast_accum),
    )


def without_product(terms: dict[str, Term]) -> dict[str, Term]:
    return {name: term for name, term in terms.items() if name not in _PRODUCT_TERMS}


def _vector_term(name: str, operand: Operand, axis: int | None, shape: tuple[int, ...]) -> Term:
    if isinstance(operand, Number):
        if name == "out_scale" and operand.is_zero:
            raise ArgumentValueError("out_scale is 0, but the result is divided by it")
        return Term(numbers=(name,))
    if operand.size == 1:
        return Term(replace(operand, shape=shape, strides=(0,) * len(shape)))
    if axis is None:
        raise ArgumentValueError(f"{name} has shape {operand.shape}; it must be one value")
    m, n = shape[-2:]
    widest = (*shape[:-2], *((m, 1) if axis == -2 else (1, n)))
    view = operand.with_axis(1) if axis == -2 and len(operand.shape) == 1 else operand
    if not view.broadcasts_to(widest):
        forms = f"a row, ({m},) or ({m}, 1)" if axis == -2 else f"a column, ({n},) or (1, {n})"
        raise ArgumentValueError(
            f"{name} has shape {operand.shape}; it must be one value, or one {forms}"
        )
    return Term(view.broadcast_to(shape))
