"""Turns a problem and a choice into steps: prepare the operands, multiply, and finish."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product
from math import prod

from pycutlass.model.device import DeviceInfo
from pycutlass.model.kernel import Kernel, TypeName
from pycutlass.model.problem import Problem, Term
from pycutlass.model.types import INT32, INT64, is_integer, sum_type
from pycutlass.model.view import WIDEST_ACCESS, View, ceil_div, round_up
from pycutlass.planning.images import lay_out, pad_step
from pycutlass.planning.passes import Arena, repack_steps, row_sum_steps
from pycutlass.planning.steps import SCRATCH, FinishStep, Handover, ProductStep, Program, Step
from pycutlass.planning.tiling import Choice, Tiling, epilogue_constants, most_vector_bytes

_FINISH_TILE = (4, 128)
SLICES_AT_ONCE = 8  # whose partial sums a thread fetches together


def build_program(
    problem: Problem, choice: Choice, device: DeviceInfo, overwritten: Collection[str] = ()
) -> Program:
    """The slots in `overwritten` share memory with `out`, so they are copied first."""
    if problem.out.size == 0:
        return Program(())
    builder = _Builder(device)
    problem = problem.swapped() if choice.swapped else problem
    terms = {
        name: replace(term, array=builder.copy(term.array.without_repeats(), term.array.shape))
        if term.array and term.array.slot in overwritten
        else term
        for name, term in problem.terms.items()
    }
    problem = replace(problem, terms=terms)
    if problem.ends and problem.ends.slot in overwritten:
        problem = replace(problem, ends=builder.copy(problem.ends, problem.ends.shape))
    if problem.window:
        problem, steps = lay_out(problem, builder.scratch, overwritten)
        builder.steps += steps
    if problem.k == 0:
        builder.finish(problem, None, 0)
    else:
        builder.multiply(builder.prepare(problem, choice.tiling, overwritten), choice)
    return Program(tuple(builder.steps), builder.scratch.size)


def needs_sums(problem: Problem, side: int) -> bool:
    """Each operand's zero point multiplies the sums of the other's rows."""
    zero_point, sums = (("column_zero_point", "row_sum"), ("row_zero_point", "column_sum"))[side]
    return zero_point in problem.terms and sums not in problem.terms


def needs_repacking(problem: Problem, tiling: Tiling, side: int) -> bool:
    operand = (problem.a, problem.b)[side]
    if side == 0 and problem.window:
        return False
    return tiling.reading_in(problem, operand, side) is None or (
        needs_sums(problem, side) and operand.row_alignment < WIDEST_ACCESS
    )


def _batches(problem: Problem) -> Iterator[Problem]:
    """Kernels walk two batch dimensions. Any more are walked here."""
    for index in product(*map(range, problem.batch[:-2])):
        yield problem.at(index)


class _Builder:
    def __init__(self, device: DeviceInfo) -> None:
        self.device = device
        self.scratch = Arena(SCRATCH)
        self.steps: list[Step] = []

    def copy(self, source: View, shape: tuple[int, ...]) -> View:
        target = self.scratch.take(source.dtype, source.shape)
        for step in repack_steps(source, target):
            # Of the copies that read only the caller's arrays, just the first need wait.
            runs_beside = bool(self.steps) and source.slot != SCRATCH
            self.steps.append(replace(step, runs_beside=runs_beside))
        return target.broadcast_to(shape)

    def prepare(self, problem: Problem, tiling: Tiling, overwritten: Collection[str]) -> Problem:
        operands, terms = [problem.a, problem.b], dict(problem.terms)
        if (up := problem.up) and (up.slot in overwritten or not tiling.reading_in(problem, up, 1)):
            problem = replace(problem, up=self.copy(up.without_repeats(kept=2), up.shape))
        for side, operand in enumerate(operands):
            if side == 0 and problem.window:
                if needs_sums(problem, side):
                    terms["row_sum"] = Term(self._window_sums(problem, tiling))
                continue
            if operand.slot in overwritten or needs_repacking(problem, tiling, side):
                operands[side] = self.copy(operand.without_repeats(kept=2), operand.shape)
            if needs_sums(problem, side):
                distinct = operands[side].without_repeats(kept=2)
                sums = self.scratch.take_sums(distinct)
                self.steps += row_sum_steps(distinct, sums)
                name, vector = ("column_sum", sums.transposed()) if side else ("row_sum", sums)
                terms[name] = Term(vector.broadcast_to(problem.out.shape))
        return replace(problem, a=operands[0], b=operands[1], terms=terms)

    def _window_sums(self, problem: Problem, tiling: Tiling) -> View:
        """A's rows are not in memory, so they are added up by a filter of ones."""
        ones = self.scratch.take(problem.b.dtype, (1, 1, 1, 1, problem.k))
        self.steps.append(pad_step(replace(ones, shape=(1, 1, 1, 1, 0)), ones, fill=Term()))
        sums = self.scratch.take(INT32, (*problem.batch, 1, problem.m)).transposed()
        b = ones.at((0, 0, 0)).broadcast_to((*problem.batch, 1, problem.k))
        adding = replace(problem, b=b, out=sums, terms={}, math=INT64, activation=None)
        self.multiply(adding, Choice(tiling))
        return sums.broadcast_to(problem.out.shape)

    def multiply(self, problem: Problem, choice: Choice) -> None:
        tiling = choice.tiling
        tile_k = tiling.k_bytes // problem.a.dtype.itemsize
        slice_k = round_up(ceil_div(problem.k, choice.slices), tile_k)
        slices = ceil_div(problem.k, slice_k)
        sums = self._as_partial_sums(problem, slices) if slices > 1 else problem
        kernel = tiling.kernel(sums, self.device)
        parts = list(_batches(sums))
        handover = self._handover(parts[0], tiling) if slices == 1 else None
        self.steps += [
            ProductStep(kernel, part, tiling, slices, slice_k, handover, choice.placed)
            for part in parts
        ]
        if slices > 1:
            self.finish(problem, sums.out, slices)

    def _handover(self, problem: Problem, tiling: Tiling) -> Handover | None:
        tails = tiling.tails(problem, self.device)
        if tails is None:
            return None
        blocks = tails.total * prod(tiling.cluster)
        sums = self.scratch.take(sum_type(problem.a.dtype), (blocks * tiling.m * tiling.n,))
        return Handover(tails, sums, self.scratch.take(INT64, (blocks,)))

    def _as_partial_sums(self, problem: Problem, slices: int) -> Problem:
        dtype = sum_type(problem.a.dtype)
        outer, inner = problem.batch
        columns = round_up(problem.n, WIDEST_ACCESS // dtype.itemsize)
        out = self.scratch.take(dtype, (outer * slices, inner, problem.m, columns))
        math = INT64 if is_integer(dtype) else dtype
        return replace(problem, out=out, terms={}, math=math, activation=None)

    def finish(self, problem: Problem, partial_sums: View | None, slices: int) -> None:
        tile_m, tile_n = _FINISH_TILE
        shared_bytes = most_vector_bytes(tile_m, tile_n)
        constants = {
            "Sum": TypeName(sum_type(problem.a.dtype).name),
            "tile_m": tile_m,
            "tile_n": tile_n,
            "slices_at_once": SLICES_AT_ONCE,
            "shared_bytes": shared_bytes,
            **epilogue_constants(problem),
        }
        threads = tile_m * tile_n // 2
        kernel = Kernel(
            "finish",
            "kernels/finish.cuh",
            "Finish",
            tuple(constants.items()),
            threads,
            shared_bytes,
        )
        self.steps += [
            FinishStep(kernel, part, _FINISH_TILE, partial_sums, slices)
            for part in _batches(problem)
        ]
