"""The cost model's constants.

They are fitted to the logarithms of wgmma kernels' times on an H100, over random products,
convolutions and grouped products and the main suites' shapes. The fit weighs each shape's fastest
kernels most, and long products above short ones. It also minimises what a wrong pick loses, above
all where cuBLASLt is ahead.
To refit them, `pycutlass tune --json` reports every candidate's time.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Fit:
    # Microseconds.
    launch: float = 1.12
    late_launch: float = 0.466  # more, if a like kernel before it leaves no room to start early
    placed_launch: float = 0.975  # more again, for a kernel that must wait for an idle GPU
    second_feeder: float = 0.149
    finish: float = 0.978
    finish_round: float = 0.321  # for each further round of slices that it fetches
    partial_sums: float = 0.381  # for each MB

    # Times the nominal time of memory.
    read: float = 0.89
    short_read: float = 16.4  # more, over the bytes of a row that one stage takes
    write: float = 1.14
    idle_memory: float = 0.267  # idle SMs leave it with fewer requests in flight
    memory_power: float = 0.0233  # what the SMs lose to it, even when it is hidden
    last_store: float = 0.333  # the part of an epilogue during which it has nothing to do

    # Times the nominal cycles of the tensor cores.
    tensor: float = 0.825
    promotion: float = 0.834
    promotion_wait: float = 26.5  # more, over the tile's width
    alternating_promotion: float = 0.753
    alternating_wait: float = 39.5
    solo_promotion: float = 2.08
    idle_gain: float = 0.127  # idle SMs leave the others power

    # Cycles for each line of 128 bytes.
    shared_read: float = 0.855
    load: float = 0.871
    cold_load: float = 0.198
    pixel_load: float = 1.47  # for a window's line, however short
    l2_merged: float = 3.63  # with every SM loading
    l2_cold: float = 1.17
    request_power: float = 0.353  # what the tensor cores lose to it, even when it is hidden

    # How well a GPC's requests merge.
    overhang: float = 0.907  # the rows and columns of tiles by which it misses a neat patch
    thinning: float = 0.469  # how fast a GPC's clusters lose neighbours as the card empties
    stretch_mixing: float = 0.257  # the power of K's stretches by which a block's sharers thin
    drift: float = 0.00281  # for each stage of a lone wave that has several bands
    multicast_misses: float = 0.592  # the part of its merging that a multicast line goes without
    crowding: float = 0.586  # the power of the busy share of the SMs by which L2 slows

    # Cycles of the ring.
    stage: float = 96.9  # the fewest in which one feeder asks for 128 bytes of K
    latency: float = 1220.0  # from a stage's release to its refill
    cold_latency: float = 128.0
    cluster_latency: float = 63.7
    window_latency: float = 97.6

    # Plain corrections, whose causes are not known.
    four_load: float = 0.648  # times a block's loading, in a cluster of four
    four_l2: float = 0.794  # times its time in L2
    split_l2: float = 1.35  # times that of split-K
    promoting_cluster: float = 48.0  # more cycles to a stage, for a cooperative one

    # Cycles of an epilogue.
    tile: float = 202.0
    turn: float = 818.0  # for one team to pass the tensor cores to the other
    store: float = 0.0468  # for each byte
    split_store: float = 0.00655  # more, where tiles share cache lines
    column_store: float = 0.104  # for each result, when they are column-major
    arithmetic: float = 0.014  # for each result
    warp_column: float = 2.44  # for each column of a warp's band
    copied_piece: float = 282.0  # for a narrow last piece, which TMA does not store
    shifted_piece: float = 592.0  # for each whole piece of unaligned rows
    handover: float = 825.0
    handover_sum: float = 0.0778
    next_tail: float = 121.0  # for each of a tile's tails after the first
    next_round: float = 2410.0  # for each of a helper's

    # Powers for `slowest`.
    sharpness: float = 7.43
    turn_sharpness: float = 8.63
    overlap: float = 4.65


FIT = _Fit()


def slowest(sharpness: float, *times: float) -> float:
    """The largest, and somewhat more when others come close, as nothing overlaps perfectly."""
    return float(sum([time**sharpness for time in times]) ** (1 / sharpness))
