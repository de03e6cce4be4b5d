"""From gemm's arguments to a Problem. Shapes follow `numpy.matmul`."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest

from pycutlass.model.epilogue import Axis
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate.arguments import (
    c_sources,
    check_arguments,
    matrix_operand,
    number,
    problem_of,
    result_of,
    vector_sources,
    weights_for,
)
from pycutlass.model.formulate.blocks import take_scalings
from pycutlass.model.formulate.complex import (
    check_complex_call,
    complex_problem,
    has_complex_operand,
)
from pycutlass.model.formulate.function import Frame
from pycutlass.model.formulate.options import Options
from pycutlass.model.problem import Problem
from pycutlass.model.view import Argument, View


def formulate(
    operands: Mapping[str, Argument], options: Options, pair: tuple[str, str] = ("a", "b")
) -> tuple[Problem, View]:
    """The problem, and the result as the caller sees it. `operands` has only those given."""
    if is_complex := has_complex_operand(operands):
        check_complex_call(operands, options)
    check_arguments(operands, options, is_complex)
    given_a = matrix_operand(pair[0], operands)
    given_b, *others = weights_for(given_a, pair[1], operands, options)
    a, b = _aligned_operands(given_a, given_b)
    scalings, operands = take_scalings(given_a, [given_b, *others], operands, options)
    full_shape = (*a.shape[:-1], b.shape[-2])
    is_vector = (len(given_a.shape) == 1, len(given_b.shape) == 1)
    dropped = [len(full_shape) - 2 + side for side in (0, 1) if is_vector[side]]
    shape = tuple(size for axis, size in enumerate(full_shape) if axis not in dropped)

    def as_matrices(view: View) -> View:
        view = view.broadcast_to(shape)
        for axis in dropped:
            view = view.with_axis(axis)
        return view

    axes = [axis for axis in range(len(full_shape)) if axis not in dropped]
    reducible = {
        axes.index(axis): kept
        for axis, kept in enumerate((Axis.COLUMN, Axis.ROW), len(full_shape) - 2)
        if axis in axes
    }
    result = result_of(a.dtype, operands, options, Frame(shape, as_matrices, reducible))
    sources = vector_sources(operands, full_shape) | c_sources(operands, shape, as_matrices)
    weights = [b, *(other.transposed().broadcast_to(b.shape) for other in others)]
    if number("alpha", operands).is_zero:
        a, *weights = (replace(view, shape=(*view.shape[:-1], 0)) for view in (a, *weights))
    if is_complex:
        return complex_problem(a, weights[0], result.out, sources, operands, options), result.given
    return problem_of(a, weights, result, sources, operands, options, scalings), result.given


def _aligned_operands(given_a: View, given_b: View) -> tuple[View, View]:
    """(*batch, m, k) and (*batch, n, k)"""
    a = given_a.with_axis(0) if len(given_a.shape) == 1 else given_a
    b = given_b.with_axis(0) if len(given_b.shape) == 1 else given_b.transposed()
    shapes = f"{a.slot} has shape {given_a.shape} and {b.slot} has shape {given_b.shape}"
    if a.shape[-1] != b.shape[-1]:
        hint = f"; did you mean {b.slot}'s transpose?" if a.shape[-1] == given_b.shape[-1] else ""
        raise ArgumentValueError(
            f"{shapes}: {a.slot}'s {a.shape[-1]} columns must match {b.slot}'s {b.shape[-1]} "
            f"rows{hint}"
        )
    pairs = zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1)
    batch = tuple(second if first == 1 else first for first, second in pairs)[::-1]
    if not b.broadcasts_to(batch + b.shape[-2:]):
        raise ArgumentValueError(f"{shapes}: their batch sizes must be equal, or 1")
    return a.broadcast_to(batch + a.shape[-2:]), b.broadcast_to(batch + b.shape[-2:])
