"""The Launchers of the kernels whose work is tiles of the result."""

import ctypes
from math import prod
from typing import Any

from pycutlass.model.rows import ANY_ROWS, size_at
from pycutlass.model.view import ceil_div
from pycutlass.planning.direct import DirectSpec
from pycutlass.planning.float_parts import parts_length
from pycutlass.planning.groups import most_tile_rows
from pycutlass.planning.multistage import MultistageSpec
from pycutlass.planning.placement import order_of_places, placed_strips
from pycutlass.planning.steps import (
    FinishStep,
    NarrowConvStep,
    ProductStep,
)
from pycutlass.planning.strips import Strips, cut_strips
from pycutlass.planning.wgmma import WgmmaSpec
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.launcher import Launcher, within_limit
from pycutlass.runtime.parameter_block import divisor
from pycutlass.runtime.tensor_maps import TensorMaps

_PREFETCH_BYTES = 48 * 1024  # for each SM


class _TileLauncher(Launcher):
    """Tiles go in the order of ptx/schedule/raster.cuh."""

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
        raster.work_items = work_items = within_limit(tiles * self._layers)
        raster.tiles, raster.strip_tiles = divisor(tiles), divisor(width * length)
        raster.whole_strips, left_over = divmod(counts[side], width)
        raster.strip_width, raster.last_strip_width = divisor(width), divisor(left_over or width)
        raster.strip_length, raster.strips_of_columns = length, side
        return work_items


class FinishLauncher(_TileLauncher):
    def __init__(self, step: FinishStep, driver: Driver) -> None:
        super().__init__(step, driver, step.tile)
        self._block.fields.slices = step.slices
        if step.partial_sums:
            self._block.set_matrix(self._block.fields.partial_sums, step.partial_sums)

    def _lay_out(self, fields: Any, rows: int) -> int:
        return self._set_raster(fields, self._strips(self._sizes_at(rows)))


class NarrowConvLauncher(_TileLauncher):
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
        line_runs = ceil_div(window.output[1], step.run_pixels)
        block.fields.line_runs = divisor(line_runs)
        block.fields.runs = step.problem.m // window.output[1] * line_runs

    def _lay_out(self, fields: Any, rows: int) -> int:
        counts = ceil_div(fields.runs, self._tile[0]), ceil_div(self._sizes[1], self._tile[1])
        return self._set_raster(fields, Strips(counts, 1, counts[1]))


class ProductLauncher(_TileLauncher):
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
        if isinstance(spec, MultistageSpec):
            # Beside a pass or another call's finish, its blocks would pile up on the emptiest SMs.
            self._starts_early = step.slices == 1 and not step.follows_a_pass
        if isinstance(spec, MultistageSpec) and any(spec.shifted):
            for field, operand in zip(fields.readable, (problem.a, problem.b), strict=True):
                self._block.set_span(field, operand.view)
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
        counts, side, width = strips = self._strips(sizes, together=self._together)
        if width == counts[side] and sizes[0] > sizes[1]:
            # L2 holds both operands, so tiles go along the rows, in the order that memory likes.
            strips = Strips(counts, 1, counts[1])
        return self._set_raster(fields, strips)

    def _set_groups(self, fields: Any, m: int) -> int:
        """Returns the most tiles that any ends could make."""
        groups = fields.groups
        most = most_tile_rows(m, self._tile[0], groups.count) * groups.tiles_across.value
        groups.most_items = within_limit(most)
        return int(most)


class DirectLauncher(ProductLauncher):
    """A block for several tiles."""

    def _lay_out(self, fields: Any, rows: int) -> int:
        spec, (m, n) = self._step.spec, self._sizes_at(rows)
        assert isinstance(spec, DirectSpec)
        counts = ceil_div(m, self._tile[0]), ceil_div(n, self._tile[1])
        side = int(spec.goes_across)
        items = self._set_raster(fields, Strips(counts, side, counts[side]))
        return ceil_div(items, spec.tiles_per_block)


class PersistentLauncher(ProductLauncher):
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
