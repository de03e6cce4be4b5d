"""The lines and sectors that a direct kernel's warps touch, if its matrices are dense."""

from typing import NamedTuple

import numpy as np

from pycutlass.planning.cost.direct_traits import DirectTraits, Side
from pycutlass.planning.cost.traits import LINE_BYTES, Array

_SECTOR_BYTES = 32
_MOST_MERGED_LINES = 6  # a warp's stores that follow one another into fewer leave partly as one


class Patch(NamedTuple):
    """How the tiles of a warp or of a block lie."""

    down: Array
    across: Array
    matrices: Array


class Reach(NamedTuple):
    """Over one operand's rows."""

    all_rows: Array  # of a matrix
    thread_rows: Array
    lanes: Array  # of a warp, that have different rows of one matrix
    block_rows: Array


class Loads(NamedTuple):
    """Of one operand, over a slice of K."""

    l1_cycles: Array  # for a warp
    lines: Array  # that a warp's loads touch
    first_requests: Array  # that bring each of a block's sectors once
    open_bytes: Array  # of the lines along K that a block is partway through

    def requests(self, warps: Array, dropped: Array) -> Array:
        """A block's, to L2, if L1 drops that share of the open lines."""
        most = warps * self.lines
        least = np.minimum(self.first_requests, most)
        return least + dropped * (self.open_bytes > 0) * (most - least)


def patch_of(kernel: DirectTraits, tiles: Array, down: Array, across: Array) -> Patch:
    """Tiles lie one below another, or else go across first: see DirectSpec.goes_across."""
    goes_across = kernel.threads_along_k == 1
    first = np.minimum(tiles, np.where(goes_across, across, down))
    within = np.minimum(tiles, down * across)
    own_down = np.where(goes_across, within / first, first)
    return Patch(own_down, within / own_down, tiles / within)


def loads_of(
    kernel: DirectTraits,
    side: Side,
    reach: Reach,
    row_bytes: int,
    slice_bytes: Array,
    warp: Patch,
    block: Patch,
) -> Loads:
    size, run, k_major = kernel.value_bytes, kernel.run_bytes, side.k_major
    along_k = np.minimum(
        np.minimum(kernel.threads_along_k, 32 / kernel.threads_along_n), np.ceil(slice_bytes / run)
    )
    lines, sectors = _touched(
        (np.where(k_major, along_k, reach.lanes), np.where(k_major, run, reach.thread_rows * size)),
        (
            np.where(k_major, reach.lanes, along_k),
            np.where(k_major, reach.thread_rows * row_bytes, run * reach.all_rows),
        ),
        (warp.matrices, reach.all_rows * row_bytes),
    )
    loads = side.loads * np.maximum(slice_bytes, run * kernel.threads_along_k) / kernel.pass_bytes
    # Rows that share sectors with the block's own come along with them.
    fetched = np.maximum(reach.block_rows, (1 - k_major) * _SECTOR_BYTES / size)
    rows = block.matrices * np.minimum(fetched, reach.all_rows)
    # L1 serves a wide load to a half or a quarter of the warp at a time.
    turns = np.maximum(side.load_bytes * (32 / LINE_BYTES), 1)
    apart = np.minimum(along_k, 32 / turns / kernel.threads_along_n)
    lines_in_a_turn = np.minimum(apart, 1 + (apart - 1) * run * reach.all_rows / LINE_BYTES)
    return Loads(
        loads * np.maximum(lines, turns * np.maximum((1 - k_major) * lines_in_a_turn, 1)),
        loads * lines,
        rows * slice_bytes / _SECTOR_BYTES * (lines / sectors),
        rows * k_major * np.minimum(slice_bytes, LINE_BYTES),
    )


def stored_lines(kernel: DirectTraits, warp: Patch, rows: Array, columns: Array) -> Array:
    """Those that a warp touches, and as many more as it fills. Its `across` counts lanes."""
    size, by_rows = kernel.result_bytes, kernel.stores_rows
    width, height = size * kernel.column_run, size * kernel.rows
    lines, sectors = _touched(
        (np.where(by_rows, warp.across, warp.down), np.where(by_rows, width, height)),
        (
            np.where(by_rows, warp.down, warp.across),
            np.where(by_rows, height * columns, width * rows),
        ),
        (warp.matrices, size * rows * columns),
    )
    in_a_row = np.ceil(np.minimum(kernel.thread_columns, columns) / kernel.store_run)
    merged = np.where(by_rows * (lines < _MOST_MERGED_LINES), np.cbrt(in_a_row), 1)
    stores = np.minimum(kernel.rows, rows) * in_a_row * np.minimum(32 / kernel.tile_threads, 1)
    # Down a column, each store leaves its sectors partly written, and L2 takes those one by one.
    filled = sectors * np.where(by_rows, _SECTOR_BYTES / LINE_BYTES, 1)
    return stores / merged * (lines + filled)


def _touched(*axes: tuple[Array, Array]) -> tuple[Array, Array]:
    """Lines and sectors, by lanes that lie so many along each axis and so many bytes apart.

    The nearest come first.
    """
    lines = sectors = 1
    for lanes, step_bytes in axes:
        span = (lanes - 1) * step_bytes
        lines = np.minimum(lanes * lines, lines + span / LINE_BYTES)
        sectors = np.minimum(lanes * sectors, sectors + span / _SECTOR_BYTES)
    return lines, sectors
