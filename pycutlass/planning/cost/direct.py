"""How long a direct kernel should take, from its instructions and the lines that it asks for.

It has no constants of its own to fit: the rates are nominal, or those of the other kernels.
"""

from math import log2
from typing import NamedTuple

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.model.types import COMPLEX64, COMPLEX128, FLOAT64
from pycutlass.planning.catalog import MOST_SLICES
from pycutlass.planning.cost.constants import Constants
from pycutlass.planning.cost.model import slowest
from pycutlass.planning.cost.traits import LINE_BYTES, SCHEDULERS, Array
from pycutlass.planning.direct import DirectSpec
from pycutlass.planning.finish import SLICES_AT_ONCE
from pycutlass.planning.geometry import Geometry

_DOUBT = 1.6  # the tensor cores' estimates are fitted, so these must be clearly lower to win
_START_INSTRUCTIONS = 120  # to find a tile and its addresses
_MOST_TILES = 2**30
_MULTIPLY_SLOTS = {FLOAT64: 2, COMPLEX64: 4, COMPLEX128: 8}  # of a scheduler, for a multiply-add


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
    end_instructions: Array
    stores: Array
    result_bytes: Array
    swapped: Array
    doubt: Array


def direct_traits_of(spec: DirectSpec, swapped: bool) -> tuple[float, ...]:
    """DirectTraits, and then a Side for each operand."""
    tiling, signature, size = spec.tiling, spec.signature, spec.signature.dtype.itemsize
    results, values = tiling.m * tiling.thread_columns, tiling.m + tiling.thread_columns
    sides = [
        Side(rows * spec.depth / piece, piece * size, k_major, repacked)
        for (rows, k_major, piece), repacked in zip(spec.loads, spec.repacked, strict=True)
    ]
    arithmetic = spec.depth * (
        results * _MULTIPLY_SLOTS.get(signature.dtype, 1) + values * (size < 4) * (3 - size)
    )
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
        results * (2 * log2(tiling.threads_along_k) + 4) + 40 * len(signature.inputs.vectors),
        results / spec.store_run,
        signature.out_type.itemsize,
        swapped,
        _DOUBT if size < 4 or spec.rounds_to_tf32 else 1,
    )
    return *traits, *sides[0], *sides[1]


def direct_microseconds(
    c: Constants, table: Array, layer: Geometry, m: Array, fill: Array, device: DeviceInfo
) -> tuple[Array, Array]:
    """With the slices of K that make `fill` blocks. `table` has a column for each kernel."""
    kernel = DirectTraits(*table[: len(DirectTraits._fields)])
    a, b = (Side(*part) for part in np.split(table[len(kernel) :], 2))
    rows, columns = np.where(kernel.swapped, layer.n, m), np.where(kernel.swapped, m, layer.n)
    down, across = np.ceil(rows / kernel.rows), np.ceil(columns / kernel.columns)
    tiles = down * across * layer.matrices
    steps = np.ceil(layer.k_bytes / (16 * kernel.threads_along_k))
    wanted = np.floor(fill * kernel.tiles_per_block / tiles).clip(1, MOST_SLICES)
    slices = np.ceil(steps / np.ceil(steps / wanted))
    passes = np.ceil(layer.k_bytes / slices / kernel.pass_bytes)
    blocks = np.ceil(np.ceil(tiles * slices / kernel.tiles_per_block) / device.sm_count)
    tile_threads = kernel.threads_along_n * kernel.threads_along_k
    warps = blocks * np.ceil(np.minimum(tiles * slices, kernel.tiles_per_block) * tile_threads / 32)

    # A warp's tiles lie one below another. They share B until they reach the matrix's end.
    warp_tiles = np.maximum(32 / tile_threads, 1)
    a_lines = _lines(kernel, a, layer, warp_tiles, kernel.rows, np.ceil(warp_tiles / down))
    b_tiles, thread_columns = np.ceil(warp_tiles / down), kernel.columns / kernel.threads_along_n
    b_lines = _lines(kernel, b, layer, b_tiles * kernel.threads_along_n, thread_columns, b_tiles)
    row_lines = np.minimum(kernel.rows * columns * kernel.result_bytes / LINE_BYTES, 1)
    l1 = passes * (a.loads * a_lines + b.loads * b_lines) + kernel.stores * warp_tiles * row_lines
    instructions = _START_INSTRUCTIONS + passes * kernel.pass_instructions + kernel.end_instructions
    read = (
        np.minimum(rows, kernel.rows) + np.minimum(columns, kernel.columns) * b_tiles / warp_tiles
    )
    l2 = warps * 32 / tile_threads * read * (layer.k_bytes / LINE_BYTES) / slices * c.l2
    waiting = np.ceil(blocks / kernel.blocks_per_sm) * (passes + 1) * c.latency / 2
    cycles = (warps * instructions / SCHEDULERS, warps * l1, l2, waiting)

    rate = device.memory_bytes_per_microsecond
    times = m * (layer.a_row_bytes / rate), layer.weight_bytes / rate
    a_time, b_time = np.where(kernel.swapped, *times[::-1]), np.where(kernel.swapped, *times)
    # Each column of tiles reads all of its matrix's A again.
    is_evicted = rows * float(layer.k_bytes) > device.l2_bytes / 2
    stored = m * layer.n * layer.matrices * kernel.result_bytes
    moving = a_time * np.where(is_evicted, across, 1) + b_time + stored * (c.write / rate)
    longest = np.maximum.reduce([moving, *(each / c.clock for each in cycles)])
    working = longest * slowest(2, moving / longest, *(each / c.clock / longest for each in cycles))

    rounds = np.ceil(slices / SLICES_AT_ONCE) * (c.latency / 4 / c.clock)
    finishing = (slices > 1) * (c.finish + rounds + stored * slices * (c.partial_sums / 1e6))
    repacking = a.repacked * (c.launch + 2 * a_time) + b.repacked * (c.launch + 2 * b_time)
    total = c.launch + repacking + kernel.doubt * working + finishing
    return np.where(tiles * slices < _MOST_TILES, total, np.inf), slices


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
