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
    launch: float = 1.38
    late_launch: float = 0.384  # more, if a like kernel before it leaves no room to start early
    placed_launch: float = 1.1  # more again, for a kernel that must wait for an idle GPU
    finish: float = 2.96
    partial_sums: float = 0.504  # for each MB

    # Times the nominal time of memory.
    read: float = 0.96
    short_read: float = 17.5  # more, over the bytes of a row that one stage takes
    write: float = 1.66
    idle_memory: float = 0.194  # idle SMs leave it with fewer requests in flight
    memory_power: float = 0.0136  # what the SMs lose to it, even when it is hidden
    last_store: float = 0.277  # the part of an epilogue during which it has nothing to do

    # Times the nominal cycles of the tensor cores.
    tensor: float = 0.874
    promotion: float = 0.932
    promotion_wait: float = 25.4  # more, over the tile's width
    alternating_promotion: float = 1.02
    alternating_wait: float = 20.7
    solo_promotion: float = 1.65
    idle_gain: float = 0.249  # idle SMs leave the others power

    # Cycles for each line of 128 bytes.
    shared_read: float = 0.813
    load: float = 0.781
    cold_load: float = 0.623
    pixel_load: float = 0.337  # for a window's line, however short
    l2_merged: float = 3.67  # with every SM loading
    l2_cold: float = 1.86
    request_power: float = 0.184  # what the tensor cores lose to it, even when it is hidden

    # How well a GPC's requests merge.
    overhang: float = 0.123  # the rows and columns of tiles by which it misses a neat patch
    thinning: float = 0.33  # how fast a GPC's clusters lose neighbours as the card empties
    tail_merging: float = 1.17  # times the lines, where helpers work on another stretch of K
    drift: float = 0.751  # the part of placing's gain that single blocks lose after the first wave
    crowding: float = 0.613  # the power of the busy share of the SMs by which L2 slows

    # Cycles of the ring.
    stage: float = 128.0  # the fewest for 128 bytes of K
    latency: float = 1270.0  # from a stage's release to its refill
    cold_latency: float = 121.0
    cluster_latency: float = 65.1
    window_latency: float = 106.0

    # Times a whole stage.
    pair_stage: float = 1.02
    four_stage: float = 1.02

    # Cycles of an epilogue.
    tile: float = 616.0
    turn: float = 756.0  # for one team to pass the tensor cores to the other
    store: float = 0.0241  # for each byte
    split_store: float = 0.00596  # more, where tiles share cache lines
    column_store: float = 0.0673  # for each result, when they are column-major
    arithmetic: float = 0.0132  # for each result
    warp_column: float = 2.48  # for each column of a warp's band
    copied_piece: float = 203.0  # for a narrow last piece, which TMA does not store
    shifted_piece: float = 438.0  # for each whole piece of unaligned rows
    handover: float = 1510.0
    handover_sum: float = 0.1
    next_tail: float = 900.0  # for each of a tile's tails after the first
    next_round: float = 540.0  # for each of a helper's

    # Powers for `slowest`.
    sharpness: float = 6.05
    turn_sharpness: float = 5.19
    overlap: float = 5.01


FIT = _Fit()


def slowest(sharpness: float, *times: float) -> float:
    """The largest, and somewhat more when others come close, as nothing overlaps perfectly."""
    return float(sum([time**sharpness for time in times]) ** (1 / sharpness))
