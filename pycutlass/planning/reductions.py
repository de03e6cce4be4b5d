"""An epilogue's reductions: warps leave their parts in scratch memory, and a pass merges those."""

from dataclasses import replace
from math import prod

import numpy as np

from pycutlass.model.epilogue import Axis, Output, Source, outputs_of
from pycutlass.model.kernel import TypeName
from pycutlass.model.problem import LARGEST_DIMENSION, Problem
from pycutlass.model.view import View, ceil_div, dense_strides, power_of_two_within
from pycutlass.planning.passes import Scratch, by_batch, pass_kernel
from pycutlass.planning.steps import PassStep

_THREADS = 256
_ENOUGH_THREADS = 2**17  # to fill any card
_PARTS_FOR_A_THREAD = 4


def part_bytes(reduction: Output) -> int:
    """See ptx/epilogue/reducers.cuh."""
    return np.dtype(reduction.type).itemsize * (
        1 if str(reduction.reducer).startswith("Sum") else 2
    )


def with_parts(
    problem: Problem, band: tuple[int, int], scratch: Scratch
) -> tuple[Problem, list[PassStep]]:
    """For a kernel that reduces `band` rows or columns at a time. The steps follow it."""
    sources, steps = dict(problem.epilogue.sources), []
    for reduction in outputs_of(problem.epilogue.root).reductions:
        target, by_row = sources[reduction.name].array, reduction.axis is Axis.ROW
        assert target
        target = target if by_row else target.transposed()
        *lines, length = target.shape
        count = ceil_div(length, band[by_row])
        room = scratch.take(np.dtype(f"V{part_bytes(reduction)}"), (count or 1, prod(lines)))
        strides = (*dense_strides(tuple(lines), room.dtype.itemsize), room.strides[0])
        parts = replace(room, shape=(*lines, count), strides=strides, is_padded=False)
        sources[reduction.name] = Source(parts)
        steps += _merging_steps(reduction, parts, replace(target, shape=(*lines, 1)))
    return replace(problem, epilogue=replace(problem.epilogue, sources=sources)), steps


def _merging_steps(reduction: Output, parts: View, target: View) -> list[PassStep]:
    axis = len(parts.shape) - 3
    if (
        target.can_merge(axis) and prod(parts.shape[-3:-1]) <= LARGEST_DIMENSION
    ):  # many small matrices
        parts, target = parts.merged(axis), target.merged(axis)
    wanted = min(parts.shape[-1] // _PARTS_FOR_A_THREAD, _ENOUGH_THREADS // max(target.size, 1))
    constants = {
        "Reducer": TypeName(str(reduction.reducer)),
        "Out": TypeName(target.dtype.name),
        "threads": _THREADS,
    }
    kernel = pass_kernel(
        "reduce_parts", "reduce_parts", constants, _THREADS, _THREADS * parts.dtype.itemsize
    )
    return by_batch(
        PassStep(kernel, parts, target, power_of_two_within(min(wanted, _THREADS)), _THREADS)
    )
