"""The Launcher: from one step of a program to a swizzled grid and a packed parameter block."""

import ctypes
from functools import lru_cache
from math import prod

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.kernel import Kernel
from pycutlass.model.problem import Problem
from pycutlass.model.view import ceil_div
from pycutlass.model.window import Window
from pycutlass.planning.placement import order_of_places, placed_strips
from pycutlass.planning.steps import FinishStep, Handover, PadStep, PassStep, ProductStep, Step
from pycutlass.planning.strips import Strips, cut_strips
from pycutlass.planning.wgmma import WgmmaTiling
from pycutlass.runtime import parameters
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.parameter_block import ParameterBlock, Words
from pycutlass.runtime.parameters import Divisor, Raster
from pycutlass.runtime.source import KernelSource, instantiate
from pycutlass.runtime.tensor_maps import set_tensor_maps

MOST_WORK_ITEMS = 2**31 - 1
_PREFETCH_BYTES = 48 * 1024  # for each SM


def layout_of(step: Step) -> type[ctypes.Structure]:
    if isinstance(step, PassStep):
        return parameters.PassParameters
    if isinstance(step, PadStep):
        return parameters.PadParameters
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

    def __init__(self, step: Step, driver: Driver, *, on_every_sm: bool = False) -> None:
        self._driver, self._on_every_sm = driver, on_every_sm
        self._block = ParameterBlock(layout_of(step))
        if isinstance(step, PassStep):
            self.blocks = self._lay_out_pass(step)
        elif isinstance(step, PadStep):
            self.blocks = self._lay_out_padding(step)
        elif isinstance(step, FinishStep):
            self.blocks = self._lay_out_finish(step)
        else:
            self.blocks = self._lay_out_product(step)
        # Blocks that start early go to whichever SMs come free first.
        is_placed = isinstance(step, ProductStep) and step.placed
        self.launch = driver.prepare(source_of(step), self.blocks, starts_early=not is_placed)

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

    def _lay_out_padding(self, step: PadStep) -> int:
        fields = self._block.fields
        self._block.set_matrix(fields.source, step.source)
        self._block.set_matrix(fields.target, step.target)
        if step.fill:
            self._block.set_vector(fields.fill, step.fill, is_integer=True)
        fields.channel_stride = step.source.strides[-1]
        fields.height, fields.width, fields.channels = step.source.shape[2:]
        fields.top, fields.left = step.before
        fields.chunks = Divisor.of(step.pixel_chunks)
        fields.groups, fields.padded_height, fields.padded_width = map(
            Divisor.of, step.target.shape[1:4]
        )
        fields.all_chunks = _within_limit(prod(step.target.shape[:4]) * step.pixel_chunks)
        return ceil_div(fields.all_chunks, step.kernel.threads)

    def _lay_out_finish(self, step: FinishStep) -> int:
        fields = self._block.fields
        if step.partial_sums:
            self._block.set_matrix(fields.partial_sums, step.partial_sums)
        fields.slices = step.slices
        fields.raster = _raster(step.problem, self._strips(step.problem, step.tile))
        self._block.set_epilogue(step.problem)
        return int(fields.raster.work_items)

    def _lay_out_product(self, step: ProductStep) -> int:
        fields, problem, tiling = self._block.fields, step.problem, step.tiling
        cluster_blocks = prod(tiling.cluster)
        blocks_per_sm = tiling.blocks_per_sm(problem, self._driver.info)
        together = tiling.places(self._driver.info) * blocks_per_sm
        block = (tiling.m, tiling.result_columns(problem))
        if problem.ends:
            work_items = self._set_groups(problem, tiling.m, block[1] * tiling.cluster[1])
        else:
            strips = self._strips(problem, block, tiling.cluster, together, step.slices)
            if step.placed:
                strips = placed_strips(strips, together, cluster_blocks)
            fields.raster = _raster(problem, strips, step.slices)
            fields.raster.slice_k, fields.raster.k = min(step.slice_k, problem.k), problem.k
            work_items = fields.raster.work_items
        if problem.window:
            fields.form.window = _window_fields(problem.window)
        self._block.set_matrix(fields.a, problem.window.image if problem.window else problem.a)
        self._block.set_matrix(fields.b, problem.b)
        self._block.set_epilogue(problem)
        if not isinstance(tiling, WgmmaTiling):
            if problem.up:
                self._block.set_matrix(fields.form.up, problem.up)
            return work_items
        set_tensor_maps(self._block, problem, tiling)
        self._set_cache_policy(problem, tiling, min(work_items, together))
        fields.tails.first_item = work_items
        if step.handover:
            self._set_tails(step.handover, tiling.k_bytes // problem.a.dtype.itemsize)
        elif blocks_per_sm > 1 and not problem.ends:
            fields.tails.helpers = self._place_holders(work_items, tiling)
        elif not (problem.ends or self._on_every_sm):
            # The fewest blocks that take no more waves. SMs left idle save the others power.
            together = ceil_div(work_items, ceil_div(work_items, together))
        clusters = min(work_items + int(fields.tails.helpers), together)
        if step.placed:
            order = order_of_places(clusters, fields.tails.helpers, strips, block, cluster_blocks)
            fields.placement.is_used, fields.placement.places[:clusters] = True, order
        return clusters * cluster_blocks

    def _place_holders(self, work_items: int, tiling: WgmmaTiling) -> int:
        """Idle blocks to put first, in a kernel that starts beside the one before it.

        The first blocks go to the SMs which that kernel left empty, and such an SM has room for a
        second. If both had work, it would take twice as long as the others.
        """
        places = tiling.places(self._driver.info)
        return places - work_items if places < 2 * work_items < 2 * places else 0

    def _set_groups(self, problem: Problem, tile_m: int, tile_n: int) -> int:
        """Returns the most tiles that any ends could make, with the rows that none claims."""
        field, ends = self._block.fields.form.groups, problem.ends
        assert ends
        self._block.set_address(field, "ends", ends)
        field.stride, field.end_bytes, field.count = ends.strides[1], ends.dtype.itemsize, ends.size
        field.rows, field.k = problem.m, problem.k
        field.tiles_across = across = ceil_div(problem.n, tile_n)
        return _within_limit((problem.m // tile_m + min(ends.size + 1, problem.m)) * across)

    def _set_tails(self, handover: Handover, stage_k: int) -> None:
        field, tails = self._block.fields.tails, handover.tails
        self._block.set_address(field, "sums", handover.sums)
        self._block.set_address(field, "flags", handover.flags)
        field.count, field.helpers = tails.total, tails.helpers
        field.first_item -= tails.tiles
        field.tiles = Divisor.of(tails.tiles)
        field.k_begin, field.k_length = tails.head * stage_k, tails.length * stage_k

    def _set_cache_policy(self, problem: Problem, tiling: WgmmaTiling, clusters: int) -> None:
        fields, out = self._block.fields, problem.out
        fields.epilogue.out_overflows_l2 = (
            problem.results * out.dtype.itemsize > self._driver.info.l2_bytes
        )
        fields.b_is_read_once = problem.tallest_group <= tiling.m * tiling.cluster_m
        lines = tiling.n if fields.b_is_read_once else tiling.m + tiling.n
        sharing_an_sm = ceil_div(clusters, tiling.places(self._driver.info))
        fields.prefetch_k = _PREFETCH_BYTES // (sharing_an_sm * lines * problem.b.dtype.itemsize)

    def _strips(
        self,
        problem: Problem,
        block: tuple[int, int],
        cluster: tuple[int, int] = (1, 1),
        together: int = 1,
        slices: int = 1,
    ) -> Strips:
        k_bytes = problem.k * problem.a.dtype.itemsize // slices
        extents, l2_bytes = (problem.m, problem.n), self._driver.info.l2_bytes
        return cut_strips(extents, k_bytes, block, cluster, together, l2_bytes)


def _raster(problem: Problem, strips: Strips, slices: int = 1) -> Raster:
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


def _window_fields(window: Window) -> parameters.Window:
    _, groups, height, width, channels = window.image.shape
    return parameters.Window(
        *map(Divisor.of, (*window.output[::-1], channels, window.filters.shape[3])),
        *(height, width, *window.before, *window.stride, *window.dilation),
        groups * channels,
    )


def _within_limit(work_items: int) -> int:
    if work_items > MOST_WORK_ITEMS:
        raise ArgumentValueError(
            f"this call has {work_items:,} pieces of work and the limit is {MOST_WORK_ITEMS:,}; "
            "split the batch or the rows over several calls"
        )
    return work_items
