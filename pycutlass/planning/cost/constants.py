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
    narrow_read: float = 1.42  # as multistage_read
    sliced_conversion: float = 1.52  # what a sliced kernel's warps take, over their instructions

    # The rest are fitted to work of any shape. Those of the passes around a product:
    pass_launch: float = 0.466  # microseconds
    complex_pass: float = 6.79  # what those that make a product real take, over memory's time
    turned_patch: float = 0.00438  # microseconds to transpose 128 values of 128 bytes of rows

    # Those of wgmma on odd shapes:
    shifted_subtile: float = 447.0  # cycles more to store one at an unaligned address
    short_line: float = 7.81  # cycles for each line of a K that fills under half of it

    # Those of a multistage kernel, unless it has a narrow weight:
    multistage_launch: float = 1.52  # microseconds
    multistage_tile: float = 1040.0  # cycles to find a tile, fill the ring and start the epilogue
    multistage_l2: float = 3.22  # as `l2`
    multistage_read: float = 1.05  # what its loads take from memory, over TMA's
    multistage_write: float = 1.64  # as `write`
    split_line: float = 0.757  # what writing a line in two tiles adds, over writing it in one
    warp_access: float = 0.536  # cycles for a warp to copy a line, or to read it from shared memory
    narrow_copy: float = 1.7  # cycles for each further copy that an unaligned line takes
    shift: float = 3.98  # cycles for each line that comes through registers
    widening: float = 3.81  # what turning float8 into float16 takes, over float8's nominal time
    float64_mma: float = 0.698  # the share of its time that loads do not overlap
    lone_warp: float = 0.327  # the stalls of a scheduler's only warp, over its work
    piling: float = 0.0493  # the share of an SM's spare room that split-K's blocks take

    # Those of a direct kernel:
    direct_launch: float = 1.51  # microseconds
    direct_latency: float = 436.0  # cycles for a thread's loads to arrive
    direct_start: float = 89.0  # instructions to find a tile and its addresses
    direct_row: float = 9.79  # instructions more for each row of results
    direct_widening: float = 1.41  # instructions to widen a narrow float
    direct_instruction: float = 0.784  # a scheduler's cycles for each instruction
    direct_serial: float = 1.54  # a thread's own cycles for each
    direct_l1: float = 0.41  # cycles for each line that a load touches
    direct_l2: float = 1.31  # cycles for each request that a load sends there
    direct_store_line: float = 2.17  # cycles for each line that a store touches
    direct_store_sector: float = 0.404  # and for each sector
    direct_scatter: float = 1.93  # what memory takes more, for loads that use a part of each line


FITTED = Constants()
