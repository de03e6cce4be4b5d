"""The cost model's constants.

They are fitted to the logarithms of wgmma kernels' times on an H100, over random products,
convolutions and grouped products and the main suites' shapes. The fit weighs each shape's fastest
kernels most, and also minimises what a wrong pick loses, above all where cuBLASLt is ahead.
To refit them, `pycutlass tune --json` reports every candidate's time.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Fit:
    # Microseconds.
    launch: float = 1.22
    late_launch: float = 0.463  # more, if a like kernel before it leaves no room to start early
    placed_launch: float = 1.3  # more again, for a kernel that must wait for an idle GPU
    second_feeder: float = 0.187
    finish: float = 2.45
    partial_sums: float = 0.344  # for each MB

    # Times the nominal time of memory.
    read: float = 0.928
    short_read: float = 15.9  # more, over the bytes of a row that one stage takes
    write: float = 1.19
    idle_memory: float = 0.284  # idle SMs leave it with fewer requests in flight
    memory_power: float = 0.0136  # what the SMs lose to it, even when it is hidden
    last_store: float = 0.241  # the part of an epilogue during which it has nothing to do

    # Times the nominal cycles of the tensor cores.
    tensor: float = 0.857
    promotion: float = 0.865
    promotion_wait: float = 28.8  # more, over the tile's width
    alternating_promotion: float = 0.676
    alternating_wait: float = 44.6
    solo_promotion: float = 2.06
    idle_gain: float = 0.229  # idle SMs leave the others power

    # Cycles for each line of 128 bytes.
    shared_read: float = 0.82
    load: float = 0.969
    cold_load: float = 0.275
    pixel_load: float = 1.35  # for a window's line, however short
    l2_merged: float = 3.72  # with every SM loading
    l2_cold: float = 1.5
    request_power: float = 0.175  # what the tensor cores lose to it, even when it is hidden

    # How well a GPC's requests merge.
    overhang: float = 0.303  # the rows and columns of tiles by which it misses a neat patch
    thinning: float = 0.322  # how fast a GPC's clusters lose neighbours as the card empties
    stretch_mixing: float = 0.284  # the power of K's stretches by which a block's sharers thin
    drift: float = 0.0023  # for each stage of a lone wave that has several bands
    crowding: float = 0.611  # the power of the busy share of the SMs by which L2 slows

    # Cycles of the ring.
    stage: float = 98.1  # the fewest in which one feeder asks for 128 bytes of K
    latency: float = 1130.0  # from a stage's release to its refill
    cold_latency: float = 104.0
    cluster_latency: float = 237.0
    window_latency: float = 119.0

    # Times a whole stage.
    pair_stage: float = 1.02
    four_stage: float = 0.839

    # Cycles of an epilogue.
    tile: float = 211.0
    turn: float = 861.0  # for one team to pass the tensor cores to the other
    store: float = 0.0513  # for each byte
    split_store: float = 0.00621  # more, where tiles share cache lines
    column_store: float = 0.108  # for each result, when they are column-major
    arithmetic: float = 0.0128  # for each result
    warp_column: float = 1.77  # for each column of a warp's band
    copied_piece: float = 229.0  # for a narrow last piece, which TMA does not store
    shifted_piece: float = 479.0  # for each whole piece of unaligned rows
    handover: float = 883.0
    handover_sum: float = 0.0749
    next_tail: float = 133.0  # for each of a tile's tails after the first
    next_round: float = 1970.0  # for each of a helper's

    # Powers for `slowest`.
    sharpness: float = 5.9
    turn_sharpness: float = 8.3
    overlap: float = 5.42


FIT = _Fit()


def slowest(sharpness: float, *times: float) -> float:
    """The largest, and somewhat more when others come close, as nothing overlaps perfectly."""
    return float(sum([time**sharpness for time in times]) ** (1 / sharpness))
