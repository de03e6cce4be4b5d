"""How long a direct kernel should take, from its instructions and the lines that it asks for."""

from math import log2
from typing import NamedTuple

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.model.types import BYTE_INTEGERS, COMPLEX64, COMPLEX128, FLOAT8S, FLOAT64, HALVES
from pycutlass.planning.catalog import MOST_SLICES
from pycutlass.planning.cost.constants import Constants
from pycutlass.planning.cost.model import finish_microseconds, slowest
from pycutlass.planning.cost.traits import LINE_BYTES, SCHEDULERS, Array, stored_bytes
from pycutlass.planning.direct import DirectSpec
from pycutlass.planning.geometry import Geometry

_SECTOR_BYTES = 32
_MOST_TILES = 2**30
_MULTIPLY_SLOTS = {FLOAT64: 2, COMPLEX64: 4, COMPLEX128: 8}  # of a scheduler, for a multiply-add
_WIDENINGS = {**dict.fromkeys((*HALVES, *BYTE_INTEGERS), 1), **dict.fromkeys(FLOAT8S, 4)}


class Side(NamedTuple):
    """One operand, as a warp reads it."""

    loads: Array  # in one pass of the loop
    load_bytes: Array  # for each thread
    k_major: Array
    repacked: Array


class DirectTraits(NamedTuple):
    rows: Array
    columns: Array
    threads_along_n: Array
    threads_along_k: Array
    tiles_per_block: Array
    blocks_per_sm: Array
    value_bytes: Array
    run_bytes: Array
    pass_bytes: Array  # of K, in one pass of the loop
    pass_instructions: Array
    pass_widenings: Array
    end_instructions: Array
    stores: Array
    result_bytes: Array
    swapped: Array
    stores_rows: Array


def direct_traits_of(spec: DirectSpec, swapped: bool) -> tuple[float, ...]:
    """DirectTraits, and then a Side for each operand."""
    tiling, signature, size = spec.tiling, spec.signature, spec.signature.dtype.itemsize
    results, values = tiling.m * tiling.thread_columns, tiling.m + tiling.thread_columns
    sides = [
        Side(rows * spec.depth / piece, piece * size, k_major, repacked)
        for (rows, k_major, piece), repacked in zip(spec.loads, spec.repacked, strict=True)
    ]
    arithmetic = spec.depth * results * _MULTIPLY_SLOTS.get(signature.dtype, 1)
    loading = sum(side.loads * (2 + side.load_bytes / 8 + (not side.k_major)) for side in sides)
    traits = DirectTraits(
        tiling.m,
        tiling.n,
        tiling.threads_along_n,
        tiling.threads_along_k,
        spec.tiles_per_block,
        spec.blocks_per_sm,
        size,
        spec.run * size,
        spec.depth * tiling.threads_along_k * size,
        arithmetic + loading + 2 * values,
        spec.depth * values * _WIDENINGS.get(signature.dtype, 0),
        results
        * (2 * log2(tiling.threads_along_k) * max(size // 4, 1) + 4 + signature.own_instructions)
        + 40 * len(signature.inputs.vectors),
        results / spec.store_run,
        stored_bytes(spec),
        swapped,
        signature.out_layout.by_rows,
    )
    return *traits, *sides[0], *sides[1]


def direct_slices(table: Array, layer: Geometry, m: Array, fill: Array) -> Array:
    """Of K, that make `fill` blocks. `table` has a column for each kernel."""
    kernel = DirectTraits(*table[: len(DirectTraits._fields)])
    *_, down, across = _cover(kernel, layer, m)
    steps = np.ceil(layer.k_bytes / (16 * kernel.threads_along_k))
    wanted = np.floor(fill * kernel.tiles_per_block / (down * across * layer.matrices))
    return np.ceil(steps / np.ceil(steps / wanted.clip(1, MOST_SLICES)))


def _cover(kernel: DirectTraits, layer: Geometry, m: Array) -> tuple[Array, ...]:
    rows, columns = np.where(kernel.swapped, layer.n, m), np.where(kernel.swapped, m, layer.n)
    return rows, columns, np.ceil(rows / kernel.rows), np.ceil(columns / kernel.columns)


def direct_microseconds(
    c: Constants, table: Array, layer: Geometry, m: Array, slices: Array, device: DeviceInfo
) -> Array:
    kernel = DirectTraits(*table[: len(DirectTraits._fields)])
    a, b = (Side(*part) for part in np.split(table[len(kernel) :], 2))
    rows, columns, down, across = _cover(kernel, layer, m)
    tiles = down * across * layer.matrices
    passes = np.ceil(layer.k_bytes / slices / kernel.pass_bytes)
    blocks = np.ceil(np.ceil(tiles * slices / kernel.tiles_per_block) / device.sm_count)
    tile_threads = kernel.threads_along_n * kernel.threads_along_k
    warps = blocks * np.ceil(np.minimum(tiles * slices, kernel.tiles_per_block) * tile_threads / 32)

    # A warp's tiles lie one below another, or else go across first: see DirectSpec.goes_across.
    warp_tiles = np.maximum(32 / tile_threads, 1)
    tiles_across = np.where(kernel.threads_along_k == 1, np.minimum(warp_tiles, across), 1)
    tiles_down = warp_tiles / tiles_across
    matrices, lanes_across = np.ceil(tiles_down / down), tiles_across * kernel.threads_along_n
    thread_columns = kernel.columns / kernel.threads_along_n
    a_lines = _lines(kernel, a, layer, tiles_down, kernel.rows, matrices)
    b_lines = _lines(kernel, b, layer, matrices * lanes_across, thread_columns, matrices)
    lines = passes * (a.loads * a_lines + b.loads * b_lines)
    sectors = _sectors(kernel, (tiles_down, lanes_across), rows, columns)
    storing = kernel.stores * sectors * np.minimum(32 / tile_threads, 1) * c.direct_sector
    each_pass = kernel.pass_instructions + c.direct_widening * kernel.pass_widenings
    instructions = c.direct_start + passes * each_pass + kernel.end_instructions
    serial = passes * c.direct_latency + instructions * c.direct_serial
    waiting = np.ceil(blocks / kernel.blocks_per_sm) * serial
    issuing = warps * instructions * c.direct_instruction / SCHEDULERS
    block_tiles = np.minimum(kernel.tiles_per_block, tiles)
    block_rows = np.minimum(block_tiles, down) * kernel.rows
    block_rows = block_rows + np.ceil(block_tiles / down) * kernel.columns
    fetched = blocks * block_rows * layer.k_bytes / slices / LINE_BYTES
    a_rows = a.k_major * tiles_down * np.minimum(kernel.rows, rows)
    b_rows = b.k_major * matrices * lanes_across * np.minimum(thread_columns, columns)
    resident_warps = warps * np.minimum(kernel.blocks_per_sm / blocks, 1)
    fetched_again = warps * lines * _dropped(resident_warps * (a_rows + b_rows), layer, device)
    l2 = (fetched + fetched_again) * c.direct_l2
    cycles = (issuing, warps * lines * c.direct_l1, l2, warps * storing, waiting)

    rate = device.memory_bytes_per_microsecond
    times = m * (layer.a_row_bytes / rate), layer.weight_bytes / rate
    a_time, b_time = np.where(kernel.swapped, *times[::-1]), np.where(kernel.swapped, *times)
    # Each column of tiles reads all of its matrix's A again.
    is_evicted = (rows * layer.k_bytes > device.l2_bytes / 2) & (kernel.threads_along_k > 1)
    stored = m * layer.n * layer.matrices * kernel.result_bytes
    moving = a_time * np.where(is_evicted, across, 1) + b_time + stored * (c.write / rate)
    longest = np.maximum.reduce([moving, *(each / c.clock for each in cycles)])
    working = longest * slowest(2, moving / longest, *(each / c.clock / longest for each in cycles))

    finishing = (slices > 1) * finish_microseconds(c, stored, slices)
    repacking = a.repacked * (c.pass_launch + 2 * a_time) + b.repacked * (
        c.pass_launch + 2 * b_time
    )
    total = c.direct_launch + repacking + working + finishing
    return np.where(tiles * slices < _MOST_TILES, total, np.inf)


def _dropped(rows: Array, layer: Geometry, device: DeviceInfo) -> Array:
    """Each pass comes back to a line of each of these rows. L1 has dropped this share of them."""
    open_bytes = rows * np.minimum(layer.k_bytes, LINE_BYTES)
    return 1 - device.shared_bytes / np.maximum(open_bytes, device.shared_bytes)


def _sectors(
    kernel: DirectTraits, lanes: tuple[Array, Array], rows: Array, columns: Array
) -> Array:
    """That one of a warp's stores touches, with so many lanes down and across a dense result."""
    steps = kernel.rows, kernel.columns / kernel.threads_along_n
    lanes = lanes[0], np.minimum(lanes[1], np.ceil(columns / steps[1]))
    along, lines, step, pitch = (
        np.where(kernel.stores_rows, *pair) for pair in (lanes[::-1], lanes, steps[::-1], steps)
    )
    sectors = kernel.result_bytes / _SECTOR_BYTES  # of one result
    in_a_line = np.minimum(np.ceil(along * step * sectors), along)
    spanned = lines * pitch * np.where(kernel.stores_rows, columns, np.maximum(rows, along))
    return np.minimum(lines * in_a_line, np.ceil(spanned * sectors))


def _lines(
    kernel: DirectTraits, side: Side, layer: Geometry, owners: Array, rows: Array, matrices: Array
) -> Array:
    """L1's cycles for one load, by a warp that reads `rows` rows for each of `owners`."""
    slices = np.minimum(kernel.threads_along_k, 32 / kernel.threads_along_n)
    along_k = owners * np.ceil(slices * kernel.run_bytes / LINE_BYTES)
    across = slices * np.maximum(matrices, owners * rows * kernel.value_bytes / LINE_BYTES)
    spanned = 1 + owners * rows * (layer.k_bytes / LINE_BYTES)
    lines = np.minimum(np.where(side.k_major, along_k, across), spanned)
    return np.maximum(lines, 32 * side.load_bytes / LINE_BYTES).clip(1, 32)
