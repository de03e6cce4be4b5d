"""The rules that every operation's arguments share, and the sources that they give an epilogue."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pycutlass.model.epilogue import Axis, Source
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate import type_rules
from pycutlass.model.formulate.blocks import Scaling, as_codes, operand_of
from pycutlass.model.formulate.formula import (
    ACTIVATIONS,
    PRODUCT_VECTORS,
    VECTORS,
    built_in_epilogue,
)
from pycutlass.model.formulate.function import Frame, Fusion, without_own
from pycutlass.model.formulate.options import Options
from pycutlass.model.function import OPERAND, RESULT
from pycutlass.model.problem import LARGEST_DIMENSION, Problem
from pycutlass.model.types import COMPLEXES, DType
from pycutlass.model.view import Argument, Number, View, alignment_of

Formulator = Callable[[Mapping[str, Argument], Options], tuple[Problem, View]]


def check_arguments(
    operands: Mapping[str, Argument], options: Options, takes_complex: bool = False
) -> None:
    for name, operand in operands.items():
        check_operand(name, operand, takes_complex)
    if options.activation is not None and options.activation not in ACTIVATIONS:
        raise ArgumentValueError(
            f"activation is {options.activation!r}; use None or one of {', '.join(ACTIVATIONS)}"
        )


def check_operand(name: str, operand: Argument, takes_complex: bool = False) -> None:
    is_complex = operand.is_complex if isinstance(operand, Number) else operand.dtype in COMPLEXES
    if is_complex and not takes_complex:
        raise ArgumentTypeError(
            f"{name} is complex; an epilogue may return the real and imaginary parts as two values"
            if name.startswith(OPERAND)
            else f"{name} is complex, which only gemm takes, and only when a and b are complex too"
        )
    if not (is_complex or name.startswith((OPERAND, RESULT))):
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


def matrix_operand(name: str, operands: Mapping[str, Argument]) -> View:
    operand = operands.get(name)
    if not isinstance(operand, View) or not operand.shape:
        what = "None" if operand is None else "a single number"
        raise ArgumentValueError(f"{name} is {what}; it must be an array of one dimension or more")
    return operand


def operand_of_rank(name: str, operands: Mapping[str, Argument], rank: int) -> View:
    view = matrix_operand(name, operands)
    if len(view.shape) != rank:
        raise ArgumentValueError(f"{name} has shape {view.shape}; it must be {rank}-dimensional")
    return view


def checked_out(out: Argument, shape: tuple[int, ...]) -> View:
    if not isinstance(out, View):
        raise ArgumentTypeError(f"out is a number; it must be an array of shape {shape}")
    if out.shape != shape:
        raise ArgumentValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.size and out.without_repeats().shape != shape:
        raise ArgumentValueError("out is broadcast, so its elements share memory; pass a copy")
    return out


class Result(NamedTuple):
    given: View  # as the caller has it, or as it is to be allocated
    out: View  # as the problem has it
    fusion: Fusion | None


def result_of(a: DType, operands: Mapping[str, Argument], options: Options, frame: Frame) -> Result:
    """If a function returns only reductions, it has no memory and is never stored."""
    fusion = Fusion(a, operands, options, frame) if options.epilogue else None
    dtype = (
        fusion.dtype
        if fusion
        else type_rules.result_type(a, operands, options.activation, options.out_dtype)
    )
    given, seen = frame.new("out", dtype)
    if "out" in operands:
        given = seen = checked_out(operands["out"], frame.shape)
    elif fusion and not fusion.has_matrix:
        seen = replace(seen, strides=(0,) * len(seen.shape))
    return Result(given, frame.arrange(seen), fusion)


def c_sources(
    operands: Mapping[str, Argument], shape: tuple[int, ...], arrange: Callable[[View], View]
) -> dict[str, Source]:
    """Empty if `c` is not to be read."""
    if "c" not in operands:
        return {}
    c, beta = operands["c"], number("beta", operands)
    assert isinstance(c, View), "a number for c arrives as an array"
    factor = () if beta.is_one else ("beta",)
    if not c.broadcasts_to(shape):
        raise ArgumentValueError(
            f"c has shape {c.shape}, which does not broadcast to the result's shape {shape}"
        )
    return {} if beta.is_zero else {"c": Source(arrange(c)), "beta": Source(numbers=factor)}


def number(name: str, operands: Mapping[str, Argument]) -> Number:
    operand = operands.get(name, Number(is_integer=True, is_zero=False, is_one=True))
    if isinstance(operand, View):
        raise ArgumentTypeError(
            f"{name} is an array; it must be a number on the host (scale_a and scale_b take arrays)"
        )
    return operand


def vector_sources(operands: Mapping[str, Argument], shape: tuple[int, ...]) -> dict[str, Source]:
    """For results of this shape, with alpha as part of the rows' scale."""
    sources = {
        vector: _vector_source(name, operands[name], axis, shape)
        for vector, (axis, names) in VECTORS.items()
        for name in names
        if name in operands
    }
    if not number("alpha", operands).is_one:
        scale = sources.get("row_scale", Source())
        sources["row_scale"] = Source(scale.array, (*scale.numbers, "alpha"))
    return sources


def weights_for(
    a: View, name: str, operands: Mapping[str, Argument], options: Options
) -> list[View]:
    """That one, and a gated product's other weight if there is one."""
    first = as_codes(matrix_operand(name, operands), a.shape[-1], options)
    type_rules.check_pairing(a, first, operands, takes_narrow_weights=True)
    if "w_up" not in operands:
        return [first]
    up = as_codes(matrix_operand("w_up", operands), a.shape[-1], options)
    if (up.shape, up.dtype) != (first.shape, first.dtype) or first.shape[-2] == 0:
        raise ArgumentValueError(
            f"{first.slot} is {first.dtype.name} of shape {first.shape} and w_up is "
            f"{up.dtype.name} of shape {up.shape}; they must have one type and one shape, of at "
            "least one row"
        )
    return [first, up]


def problem_of(
    a: View,
    weights: Sequence[View],
    result: Result,
    sources: Mapping[str, Source],
    operands: Mapping[str, Argument],
    options: Options,
    scalings: Sequence[Scaling] = (Scaling(), Scaling()),
) -> Problem:
    first, *others = (
        operand_of(view, scaling, a, bool(options.allow_tf32))
        for view, scaling in zip((a, *weights), scalings, strict=True)
    )
    if others[0].format != others[-1].format:
        raise ArgumentValueError(
            "the two weights must have the same block, and scales and zero points of the same "
            "types; pack them alike"
        )
    if a.shape[-1] == 0:
        sources = {name: item for name, item in sources.items() if name not in PRODUCT_VECTORS}
    given, out, fusion = result
    math = type_rules.math_type(a.dtype, out.dtype, without_own(operands), options.activation)
    fuse = partial(fusion.root, given) if fusion else None
    epilogue = built_in_epilogue(
        sources, a.dtype, math, out.dtype, options.activation, len(weights) > 1, fuse
    )
    if fusion:
        epilogue = replace(
            epilogue, sources={**sources, **fusion.sources}, returned=tuple(fusion.returned)
        )
    return Problem(first, tuple(others), out, epilogue, bool(options.fast_accum))


def _vector_source(name: str, operand: Argument, axis: Axis, shape: tuple[int, ...]) -> Source:
    if isinstance(operand, Number):
        if name == "out_scale" and operand.is_zero:
            raise ArgumentValueError("out_scale is 0, but the result is divided by it")
        return Source(numbers=(name,))
    if operand.size == 1:
        return Source(replace(operand, shape=shape, strides=(0,) * len(shape)))
    if axis is Axis.NEITHER:
        raise ArgumentValueError(f"{name} has shape {operand.shape}; it must be one value")
    (m, n), by_row = shape[-2:], axis is Axis.ROW
    widest = (*shape[:-2], *((m, 1) if by_row else (1, n)))
    view = operand.with_axis(1) if by_row and len(operand.shape) == 1 else operand
    if not view.broadcasts_to(widest):
        forms = f"a row, ({m},) or ({m}, 1)" if by_row else f"a column, ({n},) or (1, {n})"
        raise ArgumentValueError(
            f"{name} has shape {operand.shape}; it must be one value, or one {forms}"
        )
    return Source(view.broadcast_to(shape))
