"""The cost model's constants. `python -m calibration.fit` writes their values."""

from typing import NamedTuple


class Constants(NamedTuple):
    # Microseconds.
    launch: float = 2.31  # from the end of one kernel to the first loads of the next
    placed_launch: float = 0.409  # more, for a kernel that must wait for an idle GPU
    finish: float = 1.05  # for split-K's second kernel
    partial_sums: float = 0.31  # for each MB that it reads back

    # Rates and shares.
    clock: float = 1730.0  # cycles in a microsecond, with every SM multiplying
    idle_gain: float = 0.233  # the tensor cores' time that the power of idle SMs would save
    write: float = 1.16  # what memory takes to write a byte, over what it takes to read one
    placed_saving: float = 0.266  # the requests of single blocks that their GPC merges
    lone_promotion: float = 0.515  # the tensor cores' wait for a lone warpgroup, over their work

    # Cycles of a step.
    latency: float = 1440.0  # from a stage's release to its refill
    issue: float = 156.0  # for one producer to ask for a step
    promotion: float = 35.3  # for a slab's float8 sums to leave the tensor cores

    # Cycles for each line.
    l2: float = 2.06  # with every SM loading
    request_power: float = 0.124  # what the tensor cores lose to it, even when it is hidden
    shared_write: float = 0.246  # for TMA to write it, where a read takes 1
    warp_access: float = 0.0548  # for a warp to copy it, or to read it from shared memory
    narrow_access: float = 0.881  # the same, if that warp also converts a narrow weight
    pixel: float = 0.472  # for each request that a window's line is made of

    # Cycles of an epilogue.
    tile: float = 656.0  # for the tensor cores to drain, and to start on the next tile
    store: float = 0.0216  # for each byte
    arithmetic: float = 0.0109  # for each result
    column_store: float = 0.0183  # more for each result, when they are stored transposed
    warp_column: float = 3.01  # for each column of a slab
    copied_subtile: float = 252.0  # for each that threads store, and not TMA

    # The rest are fitted to work of any shape. Those of the passes around a product:
    pass_launch: float = 0.626  # microseconds
    repack: float = 0.905  # what one takes, over the time that memory would need
    turned_patch: float = 0.0084  # microseconds to transpose 128 values of 128 bytes of rows
    shifted_subtile: float = 310.0  # cycles more to store one at an unaligned address

    # Those of a multistage kernel, unless it has a narrow weight:
    multistage_launch: float = 1.61  # microseconds
    multistage_tile: float = 481.0  # cycles to find a tile, fill the ring and start the epilogue
    narrow_copy: float = 1.32  # cycles for each further copy that an unaligned line takes
    shift: float = 8.8  # cycles for each line that comes through registers
    element_store: float = 4.72  # cycles for each instruction that stores single elements
    fma: float = 1.48  # what the ordinary cores take, over their nominal time
    parts: float = 1.52  # the same for float32's parts
    lone_warp: float = 0.388  # the stalls of a scheduler's only warp, over its work

    # Those of a direct kernel:
    direct_launch: float = 1.3  # microseconds
    direct_latency: float = 670.0  # cycles for a thread's loads to arrive
    direct_start: float = 107.0  # instructions to find a tile and its addresses
    direct_instruction: float = 1.7  # a scheduler's cycles for each
    direct_serial: float = 3.28  # a thread's own cycles for each
    direct_widening: float = 0.822  # instructions to widen a narrow float
    direct_l1: float = 0.4  # cycles for each line that a load touches
    direct_sector: float = 1.8  # cycles for each sector that a store touches


FITTED = Constants()
