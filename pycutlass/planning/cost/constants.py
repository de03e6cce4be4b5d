"""The cost model's constants. `python -m calibration.fit` writes their values."""

from typing import NamedTuple


class Constants(NamedTuple):
    # Microseconds.
    launch: float = 2.29  # from the end of one kernel to the first loads of the next
    placed_launch: float = 0.392  # more, for a kernel that must wait for an idle GPU
    finish: float = 1.11  # for split-K's second kernel
    partial_sums: float = 0.334  # for each MB that it reads back

    # Rates and shares.
    clock: float = 1710.0  # cycles in a microsecond, with every SM multiplying
    idle_gain: float = 0.274  # the tensor cores' time that the power of idle SMs would save
    write: float = 1.16  # what memory takes to write a byte, over what it takes to read one
    placed_saving: float = 0.262  # the requests of single blocks that their GPC merges
    lone_promotion: float = 0.52  # the tensor cores' wait for a lone warpgroup, over their work

    # Cycles of a step.
    latency: float = 1570.0  # from a stage's release to its refill
    issue: float = 163.0  # for one producer to ask for a step
    promotion: float = 33.7  # for a slab's float8 sums to leave the tensor cores

    # Cycles for each line.
    l2: float = 2.03  # with every SM loading
    request_power: float = 0.108  # what the tensor cores lose to it, even when it is hidden
    shared_write: float = 0.226  # for TMA to write it, where a read takes 1
    pixel: float = 0.461  # for each request that a window's line is made of

    # Cycles of an epilogue.
    tile: float = 616.0  # for the tensor cores to drain, and to start on the next tile
    store: float = 0.0213  # for each byte
    arithmetic: float = 0.00975  # for each result
    column_store: float = 0.0182  # more for each result, when they are stored transposed
    warp_column: float = 3.0  # for each column of a slab
    copied_subtile: float = 232.0  # for each that threads store, and not TMA

    # Those of the kernels for narrow weights:
    narrow_access: float = 1.22  # cycles for a warp to copy a line, or to read it from the ring
    narrow_read: float = 1.42  # as plain_read
    sliced_conversion: float = 1.52  # what a sliced kernel's warps take, over their instructions

    # The rest are fitted to work of any shape. Those of the passes around a product:
    pass_launch: float = 1.11  # microseconds
    complex_pass: float = 5.43  # what those that make a product real take, over memory's time
    turned_patch: float = 0.00379  # microseconds to transpose 128 values of 128 bytes of rows

    # Those of awkward sizes:
    shifted_subtile: float = 668.0  # cycles more to store one at an unaligned address
    short_line: float = 3.69  # cycles for TMA to fetch a line that is under half full
    straddling: float = 0.914  # requests more for a line that lies across two of L2's

    # Those of kernels whose threads do their own loads, unless they have a narrow weight:
    plain_launch: float = 1.04  # microseconds
    plain_read: float = 1.05  # what those loads take from memory, over TMA's
    widening: float = 1.76  # cycles for a warp to widen a line of narrow values

    # Those of a multistage kernel:
    multistage_tile: float = 1440.0  # cycles to find a tile, fill the ring and start the epilogue
    multistage_write: float = 1.56  # as `write`
    warp_access: float = 0.458  # cycles for a warp to copy a line, or to read it from shared memory
    narrow_copy: float = 1.11  # cycles for each further copy that an unaligned line takes
    shift: float = 5.15  # cycles for each line that comes through registers
    float64_mma: float = 0.69  # the share of the tensor cores' time in float64 that hides no loads
    lone_warp: float = 0.439  # the stalls of a scheduler's only warp, over its work

    # Those of a direct kernel:
    direct_latency: float = 505.0  # cycles for a thread's loads to arrive
    direct_start: float = 188.0  # instructions to find a tile and its addresses
    direct_instruction: float = 0.606  # a scheduler's cycles for each instruction
    direct_serial: float = 1.67  # a thread's own cycles for each
    direct_overlap: float = 0.434  # the share of one wave's waiting that overlaps another's work
    direct_l1: float = 0.407  # cycles for each line that a load touches
    direct_l2: float = 1.13  # cycles for each request that a load sends there
    direct_store: float = 1.4  # cycles for each line that a store touches, and again to fill it


FITTED = Constants()
