"""How long a direct kernel should take, from its instructions and the lines that it asks for."""

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.planning.catalog import MOST_SLICES
from pycutlass.planning.cost.constants import Constants
from pycutlass.planning.cost.direct_accesses import Reach, loads_of, patch_of, stored_lines
from pycutlass.planning.cost.direct_traits import DirectTraits, Side
from pycutlass.planning.cost.model import finish_microseconds, slowest
from pycutlass.planning.cost.traits import SCHEDULERS, Array
from pycutlass.planning.geometry import Geometry

_MOST_TILES = 2**30


def direct_slices(table: Array, layer: Geometry, m: Array, fill: Array) -> Array:
    """Of K, that make `fill` blocks. `table` has a column for each kernel."""
    kernel = DirectTraits(*table[: len(DirectTraits._fields)])
    *_, down, across = _cover(kernel, layer, m)
    steps = np.ceil(layer.k_bytes / (16 * kernel.threads_along_k))
    wanted = np.floor(fill * kernel.tiles_per_block / (down * across * layer.matrices))
    return np.ceil(steps / np.ceil(steps / wanted.clip(1, MOST_SLICES)))


def _cover(kernel: DirectTraits, layer: Geometry, m: Array) -> tuple[Array, ...]:
    rows, columns = np.where(kernel.swapped, layer.n, m), np.where(kernel.swapped, m, layer.n)
    return rows, columns, np.ceil(rows / kernel.rows), np.ceil(columns / kernel.columns)


def direct_microseconds(
    c: Constants, table: Array, layer: Geometry, m: Array, slices: Array, device: DeviceInfo
) -> Array:
    kernel = DirectTraits(*table[: len(DirectTraits._fields)])
    a, b = (Side(*part) for part in np.split(table[len(kernel) :], 2))
    rows, columns, down, across = _cover(kernel, layer, m)
    items, k_bytes = down * across * layer.matrices * slices, layer.k_bytes / slices
    blocks = np.ceil(np.ceil(items / kernel.tiles_per_block) / device.sm_count)
    block_tiles = np.minimum(kernel.tiles_per_block, items)
    warps = np.ceil(block_tiles * kernel.tile_threads / 32)
    block = patch_of(kernel, block_tiles, down, across)
    warp = patch_of(
        kernel, np.minimum(np.maximum(32 / kernel.tile_threads, 1), items), down, across
    )
    lanes_across = np.minimum(
        warp.across * kernel.threads_along_n, np.ceil(columns / kernel.thread_columns)
    )
    warp = warp._replace(across=lanes_across)

    sides = (
        (a, Reach(rows, kernel.rows, warp.down, block.down * kernel.rows)),
        (b, Reach(columns, kernel.column_run, warp.across, block.across * kernel.columns)),
    )
    from_a, from_b = loads = [
        loads_of(kernel, *side, layer.k_bytes, k_bytes, warp, block) for side in sides
    ]
    # A thread comes back for the rest of a line, which L1 may have dropped meanwhile.
    open_bytes = (from_a.open_bytes + from_b.open_bytes) * np.minimum(blocks, kernel.blocks_per_sm)
    dropped = 1 - device.shared_bytes / np.maximum(open_bytes, device.shared_bytes)
    requests = sum(each.requests(warps, dropped) for each in loads)
    l2 = requests * c.direct_l2 + warps * stored_lines(kernel, warp, rows, columns) * c.direct_store
    l1 = warps * (from_a.l1_cycles + from_b.l1_cycles) * c.direct_l1

    passes = np.ceil(k_bytes / kernel.pass_bytes)
    each_pass = kernel.pass_instructions + c.widening * kernel.pass_widenings
    instructions = c.direct_start + passes * each_pass + kernel.end_instructions
    issuing = warps * instructions * (c.direct_instruction / SCHEDULERS)
    serial = passes * c.direct_latency + instructions * c.direct_serial
    busy = blocks * slowest(1, issuing, l1, l2)
    waiting = (np.ceil(blocks / kernel.blocks_per_sm) - 1) * serial  # in the later waves
    cycles = serial + busy + waiting
    cycles = cycles - c.direct_overlap * (busy + waiting - slowest(1, busy, waiting))

    rate = device.memory_bytes_per_microsecond
    times = m * (layer.a_row_bytes / rate), layer.weight_bytes / rate
    a_time, b_time = np.where(kernel.swapped, *times[::-1]), np.where(kernel.swapped, *times)
    # Each column of tiles reads all of its matrix's A again.
    is_evicted = (rows * layer.k_bytes > device.l2_bytes / 2) & (kernel.threads_along_k > 1)
    reading = (a_time * np.where(is_evicted, across, 1) + b_time) * c.plain_read
    stored = m * layer.n * layer.matrices * kernel.result_bytes
    moving = reading + stored * (c.write / rate)
    working = moving * slowest(2, cycles / c.clock / moving, 1)

    finishing = (slices > 1) * finish_microseconds(c, stored, slices)
    repacking = a.repacked * (c.pass_launch + 2 * a_time) + b.repacked * (
        c.pass_launch + 2 * b_time
    )
    total = c.plain_launch + repacking + working + finishing
    return np.where(items < _MOST_TILES, total, np.inf)
