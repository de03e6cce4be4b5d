"""A direct kernel in the numbers that the cost model needs."""

from math import log2
from typing import NamedTuple

from pycutlass.model.types import BYTE_INTEGERS, COMPLEX64, COMPLEX128, FLOAT8S, FLOAT64, HALVES
from pycutlass.planning.cost.traits import Array, stored_bytes
from pycutlass.planning.direct import DirectSpec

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
    thread_columns: Array
    column_run: Array
    tile_threads: Array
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
    store_run: Array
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
        tiling.thread_columns,
        spec.column_run,
        tiling.threads,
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
        * (3 * log2(tiling.threads_along_k) * max(size // 4, 1) + 7 + signature.own_instructions)
        + 40 * len(signature.inputs.vectors),
        spec.store_run,
        stored_bytes(spec),
        swapped,
        signature.out_layout.by_rows,
    )
    return *traits, *sides[0], *sides[1]
