"""The Launcher: from one step of a program to a swizzled grid and a packed parameter block."""

import ctypes
from functools import lru_cache
from math import prod

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.kernel import Kernel
from pycutlass.model.problem import Problem
from pycutlass.model.view import View
from pycutlass.planning.steps import FinishStep, Handover, PassStep, ProductStep, Step
from pycutlass.planning.strips import cut_strips
from pycutlass.planning.wgmma import BLOCK_K_BYTES, WgmmaTiling
from pycutlass.runtime import parameters
from pycutlass.runtime.driver import Driver, TensorMapShape
from pycutlass.runtime.parameter_block import ParameterBlock, Words
from pycutlass.runtime.parameters import Divisor, Raster
from pycutlass.runtime.source import KernelSource, instantiate

MOST_WORK_ITEMS = 2**31 - 1
_PREFETCH_BYTES = 48 * 1024  # for each block


def layout_of(step: Step) -> type[ctypes.Structure]:
    if isinstance(step, PassStep):
        return parameters.PassParameters
    if isinstance(step, FinishStep):
        return parameters.FinishParameters
    if isinstance(step.tiling, WgmmaTiling):
        return parameters.WarpSpecializedParameters
    return parameters.MultistageParameters


def source_of(step: Step) -> KernelSource:
    return _source(step.kernel, layout_of(step))


@lru_cache(maxsize=1024)
def _source(kernel: Kernel, layout: type[ctypes.Structure]) -> KernelSource:
    entry = f"pycutlass_{kernel.name}"
    text = instantiate(entry, kernel.template, dict(kernel.constants), layout)
    return KernelSource(
        entry,
        kernel.header,
        text,
        kernel.threads,
        kernel.shared_bytes,
        kernel.cluster_blocks,
        kernel.waits_for_earlier_blocks,
    )


class Launcher:
    """Call `launch(ctypes.addressof(pack(words)), stream)`. It chooses no kernel."""

    def __init__(self, step: Step, driver: Driver) -> None:
        self._driver = driver
        self._block = ParameterBlock(layout_of(step))
        if isinstance(step, PassStep):
            self.blocks = self._lay_out_pass(step)
        elif isinstance(step, FinishStep):
            self.blocks = self._lay_out_finish(step)
        else:
            self.blocks = self._lay_out_product(step)
        self.launch = driver.prepare(source_of(step), self.blocks)

    def pack(self, words: Words) -> ctypes.Structure:
        return self._block.filled(words, self._driver)

    def _lay_out_pass(self, step: PassStep) -> int:
        fields = self._block.fields
        outer, inner, fields.rows, fields.columns = step.source.shape
        self._block.set_matrix(fields.source, step.source)
        self._block.set_matrix(fields.target, step.target)
        if step.scales:
            self._block.set_matrix(fields.scales, step.scales)
        self._block.set_span(fields.readable, step.source)
        fields.runs_beside = step.runs_beside
        fields.across = Divisor.of(step.across)
        fields.blocks_per_matrix = Divisor.of(step.blocks_per_matrix)
        fields.inner_batches = Divisor.of(inner)
        _within_limit(step.blocks_per_matrix * step.block_units)
        return _within_limit(outer * inner * step.blocks_per_matrix)

    def _lay_out_finish(self, step: FinishStep) -> int:
        fields = self._block.fields
        if step.partial_sums:
            self._block.set_matrix(fields.partial_sums, step.partial_sums)
        fields.slices = step.slices
        fields.raster = self._swizzle(step.problem, step.tile)
        self._block.set_epilogue(step.problem)
        return int(fields.raster.work_items)

    def _lay_out_product(self, step: ProductStep) -> int:
        fields, problem, tiling = self._block.fields, step.problem, step.tiling
        cluster_blocks = prod(tiling.cluster)
        together = self._driver.info.sm_count * tiling.blocks_per_sm(problem) // cluster_blocks
        fields.raster = self._swizzle(
            problem, (tiling.m, tiling.n), tiling.cluster, together, step.slices
        )
        fields.raster.slice_k, fields.raster.k = min(step.slice_k, problem.k), problem.k
        work_items: int = fields.raster.work_items
        self._block.set_matrix(fields.a, problem.a)
        self._block.set_matrix(fields.b, problem.b)
        self._block.set_epilogue(problem)
        if not isinstance(tiling, WgmmaTiling):
            return work_items
        self._set_tensor_maps(problem, tiling)
        self._set_cache_policy(problem, tiling)
        fields.tails.first_item = work_items
        if step.handover:
            self._set_tails(step.handover, tiling.k_bytes // problem.a.dtype.itemsize)
        return min(work_items + int(fields.tails.helpers), together) * cluster_blocks

    def _set_tails(self, handover: Handover, stage_k: int) -> None:
        field, tails = self._block.fields.tails, handover.tails
        self._block.set_address(field, "sums", handover.sums)
        self._block.set_address(field, "flags", handover.flags)
        field.count, field.helpers = tails.total, tails.helpers
        field.first_item -= tails.tiles
        field.tiles = Divisor.of(tails.tiles)
        field.k_begin, field.k_length = tails.head * stage_k, tails.length * stage_k

    def _set_cache_policy(self, problem: Problem, tiling: WgmmaTiling) -> None:
        fields, out = self._block.fields, problem.out
        fields.epilogue.out_overflows_l2 = (
            out.size * out.dtype.itemsize > self._driver.info.l2_bytes
        )
        fields.b_is_read_once = problem.m <= tiling.m * tiling.cluster_m
        lines = tiling.n if fields.b_is_read_once else tiling.m + tiling.n
        fields.prefetch_k = _PREFETCH_BYTES // (lines * problem.b.dtype.itemsize)

    def _set_tensor_maps(self, problem: Problem, tiling: WgmmaTiling) -> None:
        """The boxes are those of ptx/load/tma_stream.cuh and ptx/epilogue/piece_store.cuh."""
        fields = self._block.fields
        tf32 = tiling.rounds_to_tf32(problem)
        a, b = tiling.readings(problem)
        for (whole, edge), operand, reading, rows, sharers in (
            (fields.a_maps, problem.a, a, tiling.m, tiling.cluster_n),
            (fields.b_maps, problem.b, b, tiling.n, tiling.cluster_m),
        ):
            view, lines = (operand, rows) if reading.k_major else (operand.transposed(), 64)
            share = lines // sharers
            self._block.set_map(whole, view, _map_shape(view, BLOCK_K_BYTES, share, tf32))
            if reading.k_major and (left_over := view.shape[-2] % share):
                self._block.set_map(edge, view, _map_shape(view, BLOCK_K_BYTES, left_over, tf32))
        if tiling.stores_by_tma(problem):
            out, size = problem.out, problem.out.dtype.itemsize
            piece_rows, piece_columns = 16, tiling.piece_columns(size)
            if tiling.store_width(out) == "tma_columns":
                out, piece_rows, piece_columns = out.transposed(), piece_columns, piece_rows
            self._block.set_map(
                fields.out_map, out, _map_shape(out, piece_columns * size, piece_rows)
            )

    def _swizzle(
        self,
        problem: Problem,
        block: tuple[int, int],
        cluster: tuple[int, int] = (1, 1),
        together: int = 1,
        slices: int = 1,
    ) -> Raster:
        k_bytes = problem.k * problem.a.dtype.itemsize // slices
        extents, l2_bytes = (problem.m, problem.n), self._driver.info.l2_bytes
        strips = cut_strips(extents, k_bytes, block, cluster, together, l2_bytes)
        counts, side, width, length = *strips, strips.length
        return Raster(
            work_items=_within_limit(prod(counts) * prod(problem.batch) * slices),
            tiles=Divisor.of(prod(counts)),
            inner_batches=Divisor.of(problem.batch[1]),
            slices=Divisor.of(slices),
            strip_tiles=Divisor.of(width * length),
            strip_width=Divisor.of(width),
            last_strip_width=Divisor.of(counts[side] % width or width),
            whole_strips=counts[side] // width,
            strip_length=length,
            strips_of_columns=side,
        )


def _map_shape(view: View, line_bytes: int, lines: int, tf32: bool = False) -> TensorMapShape:
    outer, inner, rows, columns = view.without_repeats(kept=2).shape
    size = view.dtype.itemsize
    strides = (view.strides[2], view.strides[1], view.strides[0])
    return TensorMapShape(
        size, (columns, rows, inner, outer), strides, (line_bytes // size, lines), tf32
    )


def _within_limit(work_items: int) -> int:
    if work_items > MOST_WORK_ITEMS:
        raise ArgumentValueError(
            f"this call has {work_items:,} pieces of work and the limit is {MOST_WORK_ITEMS:,}; "
            "split the batch or the rows over several calls"
        )
    return work_items
