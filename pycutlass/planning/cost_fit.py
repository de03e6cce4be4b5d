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
    launch: float = 1.17
    late_launch: float = 0.471  # more, if a like kernel before it leaves no room to start early
    placed_launch: float = 1.1  # more again, for a kernel that must wait for an idle GPU
    second_feeder: float = 0.186
    finish: float = 2.38
    partial_sums: float = 0.335  # for each MB

    # Times the nominal time of memory.
    read: float = 0.927
    short_read: float = 16.1  # more, over the bytes of a row that one stage takes
    write: float = 1.12
    idle_memory: float = 0.298  # idle SMs leave it with fewer requests in flight
    memory_power: float = 0.0174  # what the SMs lose to it, even when it is hidden
    last_store: float = 0.243  # the part of an epilogue during which it has nothing to do

    # Times the nominal cycles of the tensor cores.
    tensor: float = 0.848
    promotion: float = 0.867
    promotion_wait: float = 28.4  # more, over the tile's width
    alternating_promotion: float = 0.685
    alternating_wait: float = 46.1
    solo_promotion: float = 2.12
    idle_gain: float = 0.169  # idle SMs leave the others power

    # Cycles for each line of 128 bytes.
    shared_read: float = 0.806
    load: float = 0.934
    cold_load: float = 0.229
    pixel_load: float = 1.42  # for a window's line, however short
    l2_merged: float = 3.51  # with every SM loading
    l2_cold: float = 1.2
    request_power: float = 0.268  # what the tensor cores lose to it, even when it is hidden

    # How well a GPC's requests merge.
    overhang: float = 0.777  # the rows and columns of tiles by which it misses a neat patch
    thinning: float = 0.336  # how fast a GPC's clusters lose neighbours as the card empties
    stretch_mixing: float = 0.32  # the power of K's stretches by which a block's sharers thin
    drift: float = 0.00228  # for each stage of a lone wave that has several bands
    multicast_misses: float = 0.51  # the part of its merging that a multicast line goes without
    crowding: float = 0.55  # the power of the busy share of the SMs by which L2 slows

    # Cycles of the ring.
    stage: float = 98.0  # the fewest in which one feeder asks for 128 bytes of K
    latency: float = 1150.0  # from a stage's release to its refill
    cold_latency: float = 100.0
    cluster_latency: float = 215.0
    window_latency: float = 109.0

    # Times a whole stage. It is a plain correction, with no known cause.
    four_stage: float = 0.84

    # Cycles of an epilogue.
    tile: float = 239.0
    turn: float = 902.0  # for one team to pass the tensor cores to the other
    store: float = 0.052  # for each byte
    split_store: float = 0.0064  # more, where tiles share cache lines
    column_store: float = 0.112  # for each result, when they are column-major
    arithmetic: float = 0.0146  # for each result
    warp_column: float = 1.94  # for each column of a warp's band
    copied_piece: float = 278.0  # for a narrow last piece, which TMA does not store
    shifted_piece: float = 566.0  # for each whole piece of unaligned rows
    handover: float = 1010.0
    handover_sum: float = 0.0692
    next_tail: float = 118.0  # for each of a tile's tails after the first
    next_round: float = 1910.0  # for each of a helper's

    # Powers for `slowest`.
    sharpness: float = 6.55
    turn_sharpness: float = 8.56
    overlap: float = 5.03


FIT = _Fit()


def slowest(sharpness: float, *times: float) -> float:
    """The largest, and somewhat more when others come close, as nothing overlaps perfectly."""
    return float(sum([time**sharpness for time in times]) ** (1 / sharpness))
