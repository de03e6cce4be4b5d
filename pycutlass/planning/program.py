"""Turns a problem and a choice into steps: prepare the operands, multiply, and finish."""

from collections.abc import Collection
from dataclasses import replace

from pycutlass.model.device import DeviceInfo
from pycutlass.model.epilogue import Axis, Source, inputs_of
from pycutlass.model.operand import Operand
from pycutlass.model.problem import Problem
from pycutlass.model.types import BFLOAT16, INT32, DType, accumulator_type
from pycutlass.model.view import WIDEST_ACCESS, View, ceil_div, round_up
from pycutlass.planning.block_scales import with_readable_blocks
from pycutlass.planning.catalog import spec_of, window_sums_tiling
from pycutlass.planning.complex_form import is_made_real, native_form, real_form
from pycutlass.planning.finish import FINISH_BAND, finish_steps
from pycutlass.planning.float_parts import PartsSpec, parts_length
from pycutlass.planning.geometry import Geometry
from pycutlass.planning.groups import tile_row_step
from pycutlass.planning.images import lay_out, pad_step
from pycutlass.planning.narrow_conv import narrow_conv_steps, with_groups_in_columns
from pycutlass.planning.passes import Scratch, repack_steps, row_sum_steps
from pycutlass.planning.reductions import with_parts
from pycutlass.planning.signature import Signature, bare_epilogue
from pycutlass.planning.steps import ProductStep, Program, Step
from pycutlass.planning.tiling import NARROW, Choice


def build_program(
    problem: Problem, choice: Choice, device: DeviceInfo, overwritten: Collection[str] = ()
) -> Program:
    """The slots in `overwritten` share memory with `out`, so they are copied first."""
    builder = _Builder(device, overwritten)
    if problem.out.size == 0:  # though a sum along its empty side has values
        builder.steps += with_parts(problem, (1, 1), builder.scratch)[1]
    elif problem.is_complex:
        form = real_form if is_made_real(problem, choice.tiling.family) else native_form
        before, bare, after = form(problem, builder.scratch, overwritten)
        builder.steps += before
        if bare.k:
            builder.add_product(bare, choice)
        builder.steps += after
    else:
        builder.add_product(problem, choice)
    return Program(tuple(builder.steps), builder.scratch.arrays)


class _Builder:
    def __init__(self, device: DeviceInfo, overwritten: Collection[str]) -> None:
        self._device, self._overwritten = device, overwritten
        self.scratch = Scratch()
        self.steps: list[Step] = []

    def add_product(self, problem: Problem, choice: Choice) -> None:
        is_narrow = choice.tiling == NARROW
        problem = self._with_safe_inputs(with_groups_in_columns(problem) if is_narrow else problem)
        if problem.k == 0:
            self._finish(problem)
        elif is_narrow:
            self.steps += narrow_conv_steps(problem, self.scratch, self._overwritten)
        else:
            self._multiply(self._with_readable_operands(problem, choice), choice)

    def _with_safe_inputs(self, problem: Problem) -> Problem:
        def safe(view: View) -> View:
            return self._copy(view, kept=0) if view.slot in self._overwritten else view

        return replace(problem, epilogue=problem.epilogue.with_views(safe))

    def _with_readable_operands(self, problem: Problem, choice: Choice) -> Problem:
        """Swapped if it is to be, and with the sums that its epilogue wants."""
        if problem.a.window:
            problem, steps = lay_out(problem, self.scratch, self._overwritten)
            self.steps += steps
        problem = problem.swapped() if choice.swapped else problem
        spec = spec_of(choice.tiling, Signature.of(problem), self._device)
        a, *weights = (
            replace(operand, view=self._copy(operand.view, kept=2))
            if is_repacked or (operand.view.slot in self._overwritten and not operand.window)
            else operand
            for operand, is_repacked in zip(
                (problem.a, *problem.weights), spec.repacked, strict=True
            )
        )
        if isinstance(spec, PartsSpec):
            a, *weights = (replace(each, parts=self._parts(each.view)) for each in (a, *weights))
        a, *weights = (
            with_readable_blocks(operand, self.scratch, self.steps, self._overwritten)
            for operand in (a, *weights)
        )
        problem = replace(problem, a=a, weights=tuple(weights))
        sources = dict(problem.epilogue.sources)
        for vector in inputs_of(problem.epilogue.root).vectors:
            if vector.sums_operand:
                by_row = vector.axis is Axis.ROW
                sums = self._sums(a if by_row else problem.b, problem)
                sums = sums if by_row else sums.transposed()
                sources[vector.name] = Source(sums.broadcast_to(problem.out.shape))
        return replace(problem, epilogue=replace(problem.epilogue, sources=sources))

    def _multiply(self, problem: Problem, choice: Choice) -> None:
        tile_k = choice.tiling.k_bytes // problem.a.view.dtype.itemsize
        slice_k = round_up(ceil_div(problem.k, choice.slices), tile_k)
        slices = ceil_div(problem.k, slice_k)
        stored = self._as_partial_sums(problem, slices) if slices > 1 else problem
        spec = spec_of(choice.tiling, Signature.of(stored), self._device)
        spec = spec.for_weight(*Geometry.of(problem).weight_size(choice.swapped))
        table = None
        if problem.ends:
            listing = tile_row_step(problem.ends, problem.m, choice.tiling.m, self.scratch)
            self.steps.append(listing)
            table = listing.table
        stored, merging = with_parts(stored, spec.band, self.scratch)
        self.steps += [
            ProductStep(spec, part, slices, slice_k, choice.placed, table, bool(self.steps))
            for part in stored.parts()
        ]
        self.steps += merging
        if slices > 1:
            self._finish(problem, stored.out, slices)

    def _finish(self, problem: Problem, partial_sums: View | None = None, slices: int = 0) -> None:
        problem, merging = with_parts(problem, FINISH_BAND, self.scratch)
        self.steps += [*finish_steps(problem, partial_sums, slices), *merging]

    def _copy(self, view: View, kept: int) -> View:
        """What is broadcast is copied once, except along the last `kept` dimensions."""
        source = view.without_repeats(kept)
        return self._repacked(source, source.dtype, source.shape[-1]).broadcast_to(view.shape)

    def _parts(self, view: View) -> View:
        columns = parts_length(view.shape[-1])
        parts = self._repacked(view.without_repeats(kept=2), BFLOAT16, columns)
        return parts.broadcast_to((*view.shape[:-1], columns))

    def _repacked(self, source: View, dtype: DType, columns: int) -> View:
        # Of the copies that read only the caller's arrays, just the first need wait.
        is_callers = source.slot not in self.scratch.arrays
        target = self.scratch.take(dtype, (*source.shape[:-1], columns))
        for step in repack_steps(source, target):
            self.steps.append(replace(step, runs_beside=is_callers and bool(self.steps)))
        return target

    def _sums(self, operand: Operand, problem: Problem) -> View:
        if operand.window:
            return self._window_sums(problem)
        if operand.sums:
            return operand.sums
        distinct = operand.view.without_repeats(kept=2)
        sums = self.scratch.take_sums(distinct)
        self.steps += row_sum_steps(distinct, sums)
        return sums

    def _window_sums(self, problem: Problem) -> View:
        """A's rows are not in memory, so they are added up by a filter of ones."""
        ones = self.scratch.take(problem.b.view.dtype, (1, 1, 1, 1, problem.k))
        self.steps.append(pad_step(replace(ones, shape=(1, 1, 1, 1, 0)), ones, fill=Source()))
        sums = self.scratch.take(INT32, (*problem.batch, problem.m, 1))
        b = Operand(
            ones.at((0, 0, 0)).broadcast_to((*problem.batch, 1, problem.k)), problem.b.format
        )
        adding = Problem(problem.a, (b,), replace(sums, is_padded=False), bare_epilogue(ones.dtype))
        self._multiply(adding, Choice(window_sums_tiling(Signature.of(adding), self._device)))
        return sums

    def _as_partial_sums(self, problem: Problem, slices: int) -> Problem:
        """M is outermost in memory, so that no stride depends on it."""
        epilogue = bare_epilogue(problem.a.view.dtype)
        dtype, (outer, inner) = accumulator_type(problem.a.view.dtype), problem.batch
        columns = round_up(problem.n, max(WIDEST_ACCESS // dtype.itemsize, 2))
        out = self.scratch.take(dtype, (problem.m, outer * slices, inner, columns))
        return replace(problem, out=out.permuted(1, 2, 0, 3), epilogue=epilogue)
