"""The Launcher: from one step of a program to a swizzled grid and a packed parameter block."""

import ctypes
from abc import ABC, abstractmethod
from math import prod
from typing import Any, NamedTuple

from pycutlass.codegen.source import source_of
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.rows import ANY_ROWS, size_at, span_at
from pycutlass.model.types import FLOAT32
from pycutlass.model.view import View, ceil_div, round_up
from pycutlass.planning.direct import DirectSpec
from pycutlass.planning.float_parts import parts_length
from pycutlass.planning.groups import most_tile_rows
from pycutlass.planning.placement import order_of_places, placed_strips
from pycutlass.planning.steps import (
    ComplexStep,
    FinishStep,
    FoldStep,
    NarrowConvStep,
    PadStep,
    PassStep,
    ProductStep,
    Step,
    TileRowStep,
)
from pycutlass.planning.strips import Strips, cut_strips
from pycutlass.planning.wgmma import WgmmaSpec
from pycutlass.runtime.driver import Driver, Launch
from pycutlass.runtime.parameter_block import AddressHole, NumberHole, ParameterBlock, divisor
from pycutlass.runtime.tensor_maps import TensorMaps

MOST_WORK_ITEMS = 2**31 - 1
_MOST_GRIDS = 64
_PREFETCH_BYTES = 48 * 1024  # for each SM


class Packed(NamedTuple):
    """A launch whose parameter block lacks only a call's addresses and numbers."""

    launch: Launch
    block: Any
    blocks: int
    addresses: list[AddressHole]
    numbers: list[NumberHole]


class Launcher(ABC):
    """It packs what is fixed once, and the rest for each number of rows. It chooses no kernel."""

    _starts_early = True
    _row_step = 1  # numbers of rows that round up to one multiple of it share a grid

    def __init__(self, step: Step, driver: Driver) -> None:
        self._driver, self._source = driver, source_of(step.kernel)
        self._block = ParameterBlock(step.kernel.parameters)
        self._grids: dict[int, tuple[Any, int, Launch]] = {}

    @staticmethod
    def of(step: Step, driver: Driver) -> "Launcher":
        if isinstance(step, PassStep):
            return _PassLauncher(step, driver)
        if isinstance(step, PadStep):
            return _PadLauncher(step, driver)
        if isinstance(step, ComplexStep):
            return _ComplexLauncher(step, driver)
        if isinstance(step, FoldStep):
            return _FoldLauncher(step, driver)
        if isinstance(step, TileRowStep):
            return _TileRowLauncher(step, driver)
        if isinstance(step, FinishStep):
            return _FinishLauncher(step, driver)
        if isinstance(step, NarrowConvStep):
            return _NarrowConvLauncher(step, driver)
        if isinstance(step.spec, DirectSpec):
            return _DirectLauncher(step, driver)
        kind = PersistentLauncher if isinstance(step.spec, WgmmaSpec) else _ProductLauncher
        return kind(step, driver)

    def pack(self, rows: int = 0) -> Packed:
        """`rows` is what ANY_ROWS stands for."""
        covered = round_up(rows, self._row_step)
        laid_out, blocks, launch = self._grids.get(covered) or self._new_grid(covered)
        fields = type(laid_out).from_buffer_copy(laid_out)
        self._block.fill_strides(fields, rows)
        self._complete(fields, rows)
        return Packed(launch, fields, blocks, self._addresses(rows), self._block.numbers)

    def _addresses(self, rows: int) -> list[AddressHole]:
        return self._block.addresses

    def _new_grid(self, rows: int) -> tuple[Any, int, Launch]:
        fields = type(self._block.fields).from_buffer_copy(self._block.fields)
        blocks = self._lay_out(fields, rows)
        launch = self._driver.prepare(self._source, blocks, self._starts_early)
        if len(self._grids) >= _MOST_GRIDS:
            self._grids.clear()
        return self._grids.setdefault(rows, (fields, blocks, launch))

    @abstractmethod
    def _lay_out(self, fields: Any, rows: int) -> int:
        """Fill in what the grid decides, and return the number of blocks."""

    def _complete(self, fields: Any, rows: int) -> None:  # noqa: B027
        """Fill in what differs between calls that share a grid."""


class _PassLauncher(Launcher):
    def __init__(self, step: PassStep, driver: Driver) -> None:
        super().__init__(step, driver)
        self._step, fields = step, self._block.fields
        self._block.set_matrix(fields.source, step.source)
        self._block.set_matrix(fields.target, step.target)
        if step.scales:
            self._block.set_matrix(fields.scales, step.scales)
        fields.runs_beside, fields.columns = step.runs_beside, step.source.shape[-1]
        fields.across, fields.inner_batches = divisor(step.across), divisor(step.source.shape[1])

    def _lay_out(self, fields: Any, rows: int) -> int:
        step, source = self._step, self._step.source
        fields.rows = height = size_at(source.shape[2], rows)
        if step.takes_patches:
            blocks = ceil_div(height, step.block_units) * step.across
        else:
            blocks = ceil_div(height * step.across, step.block_units)
            _within_limit(blocks * step.block_units)
        fields.blocks_per_matrix = divisor(blocks)
        return _within_limit(source.shape[0] * source.shape[1] * blocks)

    def _addresses(self, rows: int) -> list[AddressHole]:
        source, span = self._step.source, self._block.fields.readable
        position, (start, stop) = self._block.position(span), span_at(source, rows)
        last = position + type(span).end.offset
        return [*self._block.addresses, (position, source.slot, start), (last, source.slot, stop)]


class _PadLauncher(Launcher):
    def __init__(self, step: PadStep, driver: Driver) -> None:
        super().__init__(step, driver)
        fields = self._block.fields
        self._block.set_matrix(fields.source, step.source)
        self._block.set_matrix(fields.target, step.target)
        if step.fill:
            self._block.set_vector(fields.fill, step.fill, "int32")
        fields.channel_stride = step.source.strides[-1]
        fields.height, fields.width, fields.channels = step.source.shape[2:]
        fields.top, fields.left = step.before
        fields.chunks, fields.groups, fields.padded_height, fields.padded_width = map(
            divisor, (step.pixel_chunks, *step.target.shape[1:4])
        )
        fields.all_chunks = _within_limit(prod(step.target.shape[:4]) * step.pixel_chunks)

    def _lay_out(self, fields: Any, rows: int) -> int:
        return ceil_div(fields.all_chunks, self._source.threads)


class _ComplexLauncher(Launcher):
    def __init__(self, step: ComplexStep, driver: Driver) -> None:
        super().__init__(step, driver)
        fields = self._block.fields
        for name, view in step.views.items():
            self._block.set_matrix(getattr(fields, name).matrix, view)
            getattr(fields, name).is_conjugate = view.is_conjugate
        for name, slots in step.numbers.items():
            self._block.set_number(getattr(fields, name), slots, "complex")
        outer, inner, _, columns = step.views["target"].shape
        counts = columns, ceil_div(step.rows, step.thread_rows), inner
        fields.columns, fields.bands, fields.inner_batches = map(divisor, counts)
        fields.rows, fields.other_is_conjugate = step.rows, step.other_is_conjugate
        fields.work_items = outer * prod(counts)
        _within_limit(round_up(outer * prod(counts), step.kernel.threads))

    def _lay_out(self, fields: Any, rows: int) -> int:
        return ceil_div(fields.work_items, self._source.threads)


class _FoldLauncher(Launcher):
    def __init__(self, step: FoldStep, driver: Driver) -> None:
        super().__init__(step, driver)
        fields = self._block.fields
        fields.channels = step.channels
        for name, source in step.vectors.items():
            self._block.set_vector(getattr(fields, name), source, "float32")
        for name in ("folded_scale", "folded_bias"):
            self._block.set_address(fields, name, View.dense(name, FLOAT32, (step.channels,)))

    def _lay_out(self, fields: Any, rows: int) -> int:
        return ceil_div(fields.channels, 4 * self._source.threads)


class _TileRowLauncher(Launcher):
    def __init__(self, step: TileRowStep, driver: Driver) -> None:
        super().__init__(step, driver)
        fields, ends, self._m = self._block.fields, step.ends, step.table.shape[0]
        self._block.set_address(fields, "ends", ends)
        self._block.set_address(fields, "tile_rows", step.table)
        fields.stride, fields.end_bytes = ends.strides[1], ends.dtype.itemsize
        fields.groups, fields.tile_m = ends.size, step.tile_m

    def _lay_out(self, fields: Any, rows: int) -> int:
        fields.rows = size_at(self._m, rows)
        fields.entries = most_tile_rows(fields.rows, fields.tile_m, fields.groups)
        return 1


class _TileLauncher(Launcher):
    """For kernels whose work is tiles of the result, in the order of ptx/schedule/raster.cuh."""

    def __init__(
        self,
        step: ProductStep | FinishStep | NarrowConvStep,
        driver: Driver,
        tile: tuple[int, int],
        slices: int = 1,
    ) -> None:
        super().__init__(step, driver)
        problem, raster = step.problem, self._block.fields.raster
        self._block.set_epilogue(problem)
        self._sizes, self._tile = (problem.m, problem.n), tile
        self._row_step = 1 if problem.ends else tile[problem.n == ANY_ROWS]
        self._layers = prod(problem.batch) * slices
        self._slice_bytes = problem.a.format.bytes_of(problem.k) // slices
        raster.inner_batches, raster.slices = divisor(problem.batch[1]), divisor(slices)

    def _sizes_at(self, rows: int) -> tuple[int, int]:
        m, n = self._sizes
        return size_at(m, rows), size_at(n, rows)

    def _complete(self, fields: Any, rows: int) -> None:
        epilogue = fields.epilogue
        epilogue.m, epilogue.n = self._sizes_at(rows)

    def _strips(
        self, sizes: tuple[int, int], cluster: tuple[int, int] = (1, 1), together: int = 1
    ) -> Strips:
        l2_bytes = self._driver.info.l2_bytes
        return cut_strips(sizes, self._slice_bytes, self._tile, cluster, together, l2_bytes)

    def _set_raster(self, fields: Any, strips: Strips) -> int:
        """Returns the number of work items."""
        raster, (counts, side, width) = fields.raster, strips
        tiles, length = counts[0] * counts[1], counts[1 - side]
        raster.work_items = work_items = _within_limit(tiles * self._layers)
        raster.tiles, raster.strip_tiles = divisor(tiles), divisor(width * length)
        raster.whole_strips, left_over = divmod(counts[side], width)
        raster.strip_width, raster.last_strip_width = divisor(width), divisor(left_over or width)
        raster.strip_length, raster.strips_of_columns = length, side
        return work_items


class _FinishLauncher(_TileLauncher):
    def __init__(self, step: FinishStep, driver: Driver) -> None:
        super().__init__(step, driver, step.tile)
        self._block.fields.slices = step.slices
        if step.partial_sums:
            self._block.set_matrix(self._block.fields.partial_sums, step.partial_sums)

    def _lay_out(self, fields: Any, rows: int) -> int:
        return self._set_raster(fields, self._strips(self._sizes_at(rows)))


class _NarrowConvLauncher(_TileLauncher):
    """Tiles go across the channels first, so that blocks which run together share sectors."""

    def __init__(self, step: NarrowConvStep, driver: Driver) -> None:
        super().__init__(step, driver, step.tile)
        block, window, sources = self._block, step.problem.a.window, step.problem.epilogue.sources
        assert window
        for field, view in (
            (block.fields.image, window.image),
            (block.fields.filters, window.filters),
        ):
            block.set_matrix(field, view.permuted(0, 1, 4, 2, 3).merged(1))
        for field, name in (
            (block.fields.image_zero_point, "row_zero_point"),
            (block.fields.filter_zero_points, "column_zero_point"),
        ):
            if name in sources:
                block.set_vector(field, sources[name], "int32")
        block.set_window(window)
        block.fields.taps = prod(window.filters.shape[2:4])

    def _lay_out(self, fields: Any, rows: int) -> int:
        m, n = self._sizes_at(rows)
        counts = ceil_div(m, self._tile[0]), ceil_div(n, self._tile[1])
        return self._set_raster(fields, Strips(counts, 1, counts[1]))


class _ProductLauncher(_TileLauncher):
    """A block for each tile."""

    def __init__(self, step: ProductStep, driver: Driver) -> None:
        spec, problem, tiling = step.spec, step.problem, step.spec.tiling
        super().__init__(step, driver, (tiling.m, spec.result_columns), step.slices)
        self._step, fields = step, self._block.fields
        self._places = driver.info.resident_clusters(tiling.cluster_blocks)
        self._together = self._places * spec.blocks_per_sm
        fields.raster.slice_k, fields.raster.k = min(step.slice_k, problem.k), problem.k
        if problem.a.parts:
            raster = fields.raster
            raster.slice_k, raster.k = parts_length(raster.slice_k), parts_length(raster.k)
        window = problem.a.window
        self._block.set_matrix(fields.a, window.image if window else problem.a.view)
        if problem.a.scales:
            self._block.set_matrix(fields.scales.a, problem.a.scales)
        for index, weight in enumerate(problem.weights):
            self._block.set_matrix(fields.weights[index], weight.view)
            if weight.scales:
                self._block.set_matrix(fields.scales.weights[index], weight.scales)
            if zero_points := weight.zero_points and weight.zero_points.array:
                self._block.set_matrix(fields.scales.zero_points[index], zero_points)
        if window:
            self._block.set_window(window)
        if step.tile_rows:
            groups = fields.groups
            self._block.set_address(groups, "tile_rows", step.tile_rows)
            groups.count, groups.k = problem.batch[1], problem.k
            across = ceil_div(problem.n, spec.result_columns * tiling.cluster[1])
            groups.tiles_across = divisor(across)

    def _lay_out(self, fields: Any, rows: int) -> int:
        sizes = self._sizes_at(rows)
        if self._step.problem.ends:
            return self._set_groups(fields, sizes[0])
        return self._set_raster(fields, self._strips(sizes, together=self._together))

    def _set_groups(self, fields: Any, m: int) -> int:
        """Returns the most tiles that any ends could make."""
        groups = fields.groups
        most = most_tile_rows(m, self._tile[0], groups.count) * groups.tiles_across.value
        groups.most_items = _within_limit(most)
        return int(most)


class _DirectLauncher(_ProductLauncher):
    """A block for several tiles. They go down the rows first, and so share B."""

    def _lay_out(self, fields: Any, rows: int) -> int:
        spec, (m, n) = self._step.spec, self._sizes_at(rows)
        assert isinstance(spec, DirectSpec)
        counts = ceil_div(m, self._tile[0]), ceil_div(n, self._tile[1])
        return ceil_div(
            self._set_raster(fields, Strips(counts, 0, counts[0])), spec.tiles_per_block
        )


class PersistentLauncher(_ProductLauncher):
    """No more blocks than can run at once. Each takes one tile after another."""

    def __init__(self, step: ProductStep, driver: Driver, on_every_sm: bool = False) -> None:
        super().__init__(step, driver)
        assert isinstance(step.spec, WgmmaSpec)
        self._maps = TensorMaps(self._block, step.problem, step.spec, driver)
        self._on_every_sm = on_every_sm
        self._cluster = step.spec.tiling.cluster
        self._cluster_blocks = step.spec.tiling.cluster_blocks
        self._starts_early = not step.placed  # blocks that do go to whichever SMs come free first
        problem = step.problem
        self._groups = problem.batch[1] if problem.ends else 0
        self._result_bytes = (
            1 if problem.ends else prod(problem.batch)
        ) * problem.out.dtype.itemsize
        self._prefetch_values = 8 * _PREFETCH_BYTES // problem.b.format.bits

    def _complete(self, fields: Any, rows: int) -> None:
        super()._complete(fields, rows)
        self._maps.fill(fields, rows)

    def _lay_out(self, fields: Any, rows: int) -> int:
        sizes, together = self._sizes_at(rows), self._together
        if self._groups:
            clusters = min(self._set_groups(fields, sizes[0]), together)
            self._set_cache_policy(fields, sizes, clusters)
            return clusters * self._cluster_blocks
        strips = self._strips(sizes, self._cluster, together)
        if self._step.placed:
            strips = placed_strips(strips, together, self._cluster_blocks)
        items = self._set_raster(fields, strips)
        clusters = min(items, together)
        self._set_cache_policy(fields, sizes, clusters)
        if together > self._places:
            # The first blocks go to the SMs which the kernel before left empty, and such an SM has
            # room for a second. If both had work, it would take twice as long as the others.
            if self._places < 2 * items < 2 * self._places:
                fields.placement.idle_clusters, clusters = self._places - items, self._places
        elif not self._on_every_sm:
            # The fewest blocks that take no more waves. SMs left idle save the others power.
            clusters = ceil_div(items, ceil_div(items, together))
        if self._step.placed:
            placement = fields.placement
            order = order_of_places(clusters, strips, self._tile, self._cluster_blocks)
            placement.is_used = True
            ctypes.memmove(placement.places, order, clusters)
        return clusters * self._cluster_blocks

    def _set_cache_policy(self, fields: Any, sizes: tuple[int, int], clusters: int) -> None:
        (m, n), tiling = sizes, self._step.spec.tiling
        fields.epilogue.out_overflows_l2 = m * n * self._result_bytes > self._driver.info.l2_bytes
        # One group may have twice the mean number of rows.
        tallest = min(m, 2 * ceil_div(m, self._groups)) if self._groups else m
        fields.b_is_read_once = is_read_once = tallest <= tiling.m * self._cluster[0]
        a_lines = tiling.m * tiling.k_bytes // self._step.spec.weight_line_bytes  # as B's would be
        lines = tiling.n if is_read_once else a_lines + tiling.n
        fields.prefetch_k = self._prefetch_values // (ceil_div(clusters, self._places) * lines)


def _within_limit(work_items: int) -> int:
    if work_items > MOST_WORK_ITEMS:
        raise ArgumentValueError(
            f"this call has {work_items:,} pieces of work and the limit is {MOST_WORK_ITEMS:,}; "
            "split the batch or the rows over several calls"
        )
    return work_items
