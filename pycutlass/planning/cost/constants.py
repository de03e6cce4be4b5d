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
    pass_launch: float = 0.996  # microseconds
    repack: float = 0.977  # what one takes, over the time that memory would need
    complex_pass: float = 7.09  # the same, for the passes that make a complex product real
    turned_patch: float = 0.00594  # microseconds to transpose 128 values of 128 bytes of rows
    shifted_subtile: float = 648.0  # cycles more to store one at an unaligned address

    # Those of a multistage kernel, unless it has a narrow weight:
    multistage_launch: float = 1.34  # microseconds
    multistage_tile: float = 1230.0  # cycles to find a tile, fill the ring and start the epilogue
    warp_access: float = 0.606  # cycles for a warp to copy a line, or to read it from shared memory
    multistage_read: float = 1.04  # what its loads take from memory, over TMA's
    narrow_copy: float = 0.951  # cycles for each further copy that an unaligned line takes
    shift: float = 2.54  # cycles for each line that comes through registers
    widening: float = 1.41  # cycles for each line of float8 that a warp turns into float16
    fma: float = 1.09  # what the ordinary cores take, over their nominal time
    parts: float = 1.03  # the same for float32's parts
    lone_warp: float = 0.35  # the stalls of a scheduler's only warp, over its work

    # Those of a direct kernel:
    direct_launch: float = 1.51  # microseconds
    direct_latency: float = 436.0  # cycles for a thread's loads to arrive
    direct_start: float = 60.0  # instructions to find a tile and its addresses
    direct_row: float = 6.0  # instructions more for each row of results
    direct_widening: float = 1.41  # instructions to widen a narrow float
    direct_instruction: float = 0.784  # a scheduler's cycles for each instruction
    direct_serial: float = 1.54  # a thread's own cycles for each
    direct_l1: float = 0.41  # cycles for each line that a load touches
    direct_l2: float = 1.31  # cycles for each request that a load sends there
    direct_store_line: float = 2.17  # cycles for each line that a store touches
    direct_store_sector: float = 0.404  # and for each sector
    direct_scatter: float = 1.93  # what memory takes more, for loads that use a part of each line


FITTED = Constants()
