"""From grouped_gemm's arguments to a Problem, in which every group spans all the rows."""

from collections.abc import Mapping
from dataclasses import replace

from pycutlass.model.epilogue import Axis, Source
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate import arguments
from pycutlass.model.formulate.blocks import take_scalings
from pycutlass.model.formulate.formula import VECTORS
from pycutlass.model.formulate.function import Frame
from pycutlass.model.formulate.options import Options
from pycutlass.model.problem import Problem
from pycutlass.model.view import Argument, View

MOST_GROUPS = 65_536  # one block reads all the ends
_BY_GROUP = {
    name: vector
    for vector, (axis, names) in VECTORS.items()
    for name in names
    if axis is Axis.COLUMN
}


def formulate_grouped(operands: Mapping[str, Argument], options: Options) -> tuple[Problem, View]:
    arguments.check_arguments(operands, options)
    a, _, ends = (
        arguments.operand_of_rank(name, operands, rank)
        for name, rank in (("a", 2), ("b", 3), ("ends", 1))
    )
    b, *others = arguments.weights_for(a, "b", operands, options)
    (m, k), (groups, _, n) = a.shape, b.shape
    if b.shape[1] != k or k == 0:
        raise ArgumentValueError(
            f"a has shape {a.shape} and b has shape {b.shape}; they must be (M, K) and (G, K, N), "
            "with K at least 1"
        )
    if ends.shape != (groups,) or not 1 <= groups <= MOST_GROUPS:
        raise ArgumentValueError(
            f"b has {groups} groups and ends has {ends.size}; there must be one end for each "
            f"group, and from 1 to {MOST_GROUPS:,} groups"
        )
    scalings, operands = take_scalings(a, [b, *others], operands, options)
    shape = (1, groups, m, n)
    frame = Frame((m, n), lambda view: view.broadcast_to(shape))
    result = arguments.result_of(a.dtype, operands, options, frame)
    by_group = {
        name: view
        for name, view in operands.items()
        if name in _BY_GROUP and isinstance(view, View)
    }
    shared = {name: operand for name, operand in operands.items() if name not in by_group}
    sources = {
        name: source.with_view(lambda view: view.broadcast_to(shape))
        for name, source in arguments.vector_sources(shared, (m, n)).items()
    }
    for name, view in by_group.items():
        sources[_BY_GROUP[name]] = Source(_by_group(view, groups, n).broadcast_to(shape))
    weights = [view.transposed().with_axis(0) for view in (b, *others)]
    a = a.broadcast_to((1, groups, m, k))
    problem = arguments.problem_of(a, weights, result, sources, operands, options, scalings)
    return replace(problem, ends=ends.with_axis(0)), result.given


def _by_group(view: View, groups: int, n: int) -> View:
    """As something that broadcasts to (G, 1, N)."""
    if view.shape == (groups,) and groups > 1:
        if groups == n:
            raise ArgumentValueError(
                f"{view.slot} has shape {view.shape}, which could mean groups or columns; reshape "
                f"it to ({groups}, 1) for groups, or to (1, {n}) for columns"
            )
        view = view.with_axis(1)
    spread = view.with_axis(1) if len(view.shape) == 2 else view
    if not spread.broadcasts_to((groups, 1, n)):
        raise ArgumentValueError(
            f"{view.slot} has shape {view.shape}; it must be one value, or one for each group, "
            f"({groups},), for each column, ({n},), or for both, ({groups}, {n})"
        )
    return spread
