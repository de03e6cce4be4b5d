"""How long a kernel should take. Only the order of the estimates matters.

It is all NumPy's arithmetic, so one call prices many kernels at many sizes.
"""

from typing import NamedTuple

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.planning.cost.constants import Constants
from pycutlass.planning.cost.traits import LINE_BYTES, SCHEDULERS, Array, Traits
from pycutlass.planning.finish import SLICES_AT_ONCE
from pycutlass.planning.geometry import Geometry


class Cover(NamedTuple):
    """How a kernel's tiles cover a product."""

    tiles: Array  # of whole clusters, in all the matrices
    doubt: Array  # how many more or fewer there may be
    a_lines: Array  # that a block loads in a step
    b_lines: Array
    straddling: Array  # the share of those that lie across two of L2's
    short_lines: Array  # that TMA fetches in a step, and are under half full
    fill: Array  # the share of a tile that has results


def cover_of(kernel: Traits, layer: Geometry, m: Array) -> Cover:
    height = np.maximum(m / layer.matrices, 1) if layer.is_grouped else m
    rows = np.where(kernel.swapped, layer.n, height)
    columns = np.where(kernel.swapped, height, layer.n)
    lines = (
        np.minimum(rows, kernel.rows) * kernel.growth,
        np.minimum(columns, kernel.columns) * kernel.weight_lines * kernel.growth,
    )
    across = np.ceil(columns / (kernel.columns * kernel.cluster_n))
    down = rows / (kernel.rows * kernel.cluster_m)
    fill = np.minimum(rows / kernel.rows, 1) * np.minimum(columns / kernel.columns, 1)
    shares = *_awkward_lines(kernel, layer, lines, (rows, columns)), fill
    if not layer.is_grouped:
        return Cover(np.ceil(down) * across * layer.matrices, 0, *lines, *shares)
    # The groups' sizes are on the device. They are taken to be anything up to twice their mean.
    groups, most = np.minimum(layer.matrices, m), np.ceil(2 * down)
    mean_down = most - most * (most - 1) / (4 * down)
    return Cover(groups * mean_down * across, np.sqrt(groups) * across / 4, *lines, *shares)


def _awkward_lines(
    kernel: Traits, layer: Geometry, lines: tuple[Array, Array], sides: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Cover's `straddling` and `short_lines`, if the operands are dense."""
    straddling = short = 0
    for own, size, side in zip(lines, (kernel.across_a, kernel.across_b), sides, strict=True):
        pitch = np.where(size > 0, size * side, layer.k_bytes)
        wide = np.maximum(pitch / LINE_BYTES, 1)
        straddling = straddling + own * (wide > np.floor(wide))
        fetched = np.where(size > 0, LINE_BYTES / np.maximum(size, 1), own)
        short = short + fetched * (pitch < LINE_BYTES / 2)
    # Clusters show no such cost. Windows and narrow weights have other pitches.
    pays = kernel.cluster_m * kernel.cluster_n + kernel.pixel_requests + kernel.convert_cycles == 1
    return straddling / sum(lines) * pays, short * kernel.is_specialised


def microseconds(
    c: Constants,
    kernel: Traits,
    layer: Geometry,
    m: Array,
    cover: Cover,
    slices: Array,
    device: DeviceInfo,
) -> Array:
    items = cover.tiles * slices
    waves = np.ceil((items + cover.doubt) / kernel.places)
    if layer.is_grouped:
        waves = (waves + np.ceil((items - cover.doubt) / kernel.places)) / 2
    busy = items / waves * (kernel.cluster_m * kernel.cluster_n / device.sm_count)
    together = np.minimum(kernel.blocks_per_sm, waves)

    steps = np.ceil(layer.k_bytes / kernel.k_bytes / slices) * (kernel.k_bytes / LINE_BYTES)
    step = _step_cycles(c, kernel, cover, busy, together)
    mainloop = steps * (step + c.short_line * cover.short_lines) / c.clock
    epilogue = _epilogue_cycles(c, kernel, cover.fill) / c.clock
    alternating = np.maximum(mainloop + c.tile / c.clock, (mainloop + epilogue) / 2)
    each_wave = np.where(kernel.overlaps_stores, alternating, mainloop + epilogue / together)
    computing = (waves - 1) * each_wave + mainloop + epilogue

    rate = device.memory_bytes_per_microsecond
    a_time, b_time = m * (layer.a_row_bytes / rate), layer.weight_bytes / rate
    results = m * layer.n
    if layer.is_grouped:
        b_time = b_time * np.minimum(m / layer.matrices, 1)  # an empty group's weight is not read
    else:
        results = results * layer.matrices
    stored = results * kernel.result_bytes
    reading = np.where(kernel.is_multistage, c.plain_read, kernel.growth)
    reading = np.where(kernel.convert_cycles > 0, c.narrow_read, reading)
    writing = _either(kernel.is_multistage, c.multistage_write, c.write)
    moving = (a_time + b_time) * reading + stored * writing / rate + epilogue

    # wgmma's `finish` was fitted with two rounds of slices in it.
    finishing = (slices > 1) * finish_microseconds(c, stored, slices, 2 - 2 * kernel.is_multistage)
    repacking = kernel.repacks_a * _repacking(
        c, kernel, layer, a_time * rate, m, kernel.turns_a, rate
    )
    repacking = repacking + kernel.repacks_b * _repacking(
        c, kernel, layer, b_time * rate, layer.n, kernel.turns_b, rate
    )
    starting = (
        _either(kernel.is_multistage, c.plain_launch, c.launch)
        + c.placed_launch * kernel.placed
        + kernel.gathers * (c.direct_latency / c.clock)
    )
    # As a ratio, since the fourth power of a huge product's time would overflow a float32.
    return repacking + starting + moving * slowest(2, computing / moving, 1) + finishing


def _repacking(
    c: Constants,
    kernel: Traits,
    layer: Geometry,
    size: Array,
    rows: Array,
    turns: Array,
    rate: float,
) -> Array:
    """Short rows are padded, and short or few rows fill only a part of a transposed patch."""
    padded = size * (np.ceil(layer.k_bytes / 16) * 16 / layer.k_bytes)
    down = np.maximum(rows * turns / LINE_BYTES, turns > 0)
    across = np.ceil(layer.k_bytes / (128 * np.maximum(turns, 1)))
    patches = size / layer.k_bytes / rows * down * across
    moving = (size + kernel.growth * padded) / rate
    return c.pass_launch + slowest(1, moving, c.turned_patch * patches)


def finish_microseconds(c: Constants, stored: Array, slices: Array, free: Array = 0) -> Array:
    """It fetches a few slices' sums in each round, of which the first `free` do not count."""
    rounds = np.maximum(np.ceil(slices / SLICES_AT_ONCE) - free, 0)
    return c.finish + rounds * (c.latency / 4 / c.clock) + stored * slices * (c.partial_sums / 1e6)


def pass_microseconds(
    c: Constants, launches: Array, moved_bytes: Array, device: DeviceInfo
) -> Array:
    return (
        launches * c.pass_launch
        + c.complex_pass * moved_bytes / device.memory_bytes_per_microsecond
    )


def _step_cycles(c: Constants, kernel: Traits, cover: Cover, busy: Array, together: Array) -> Array:
    """With `together` blocks on an SM, and the share `busy` of the SMs at work."""
    shares = kernel.cluster_m * kernel.cluster_n
    merged = 1 - c.placed_saving * kernel.placed / np.sqrt(shares)
    requests = (cover.a_lines / kernel.cluster_n + cover.b_lines / kernel.cluster_m) * merged * busy
    requests = requests * (1 + c.straddling * cover.straddling)
    pixels = cover.a_lines * (c.pixel * kernel.pixel_requests)
    lines = cover.a_lines + cover.b_lines
    multiplying = kernel.multiply_cycles * (
        1
        + c.lone_promotion * kernel.promotes_alone
        + (c.float64_mma - 1) * kernel.mma_in_float64
        + kernel.widens
    )
    multiplying = multiplying + c.promotion * kernel.promotes * kernel.slabs
    converting = kernel.convert_cycles * slowest(1, 1, SCHEDULERS / (kernel.warps * together))
    converting = converting * _either(kernel.is_sliced, c.sliced_conversion, 1)
    multiplying = slowest(1, multiplying, converting)
    # Warps that do every job spend their own turns on loading.
    access = _either(np.sign(kernel.convert_cycles), c.narrow_access, c.warp_access)
    loading = (pixels + access * (lines + kernel.shared_lines)) * (1 - kernel.is_specialised)
    loading = loading + c.widening * kernel.widens * kernel.shared_lines
    loading = loading + kernel.rows * (
        c.narrow_copy * kernel.further_copies_a + c.shift * kernel.shifts_a
    )
    loading = loading + kernel.columns * (
        c.narrow_copy * kernel.further_copies_b + c.shift * kernel.shifts_b
    )
    stalls = 1 + c.lone_warp * kernel.is_multistage * SCHEDULERS / (kernel.warps * together)
    bound = slowest(
        3,
        (multiplying + loading) * stalls * (1 - c.idle_gain * (1 - busy)),
        kernel.shared_lines + c.shared_write * lines,
        c.l2 * (requests + pixels * busy * kernel.is_specialised),
        np.maximum(c.latency / kernel.steps_in_flight, c.issue / kernel.producers) / together,
    )
    return bound + c.request_power * requests


def _epilogue_cycles(c: Constants, kernel: Traits, fill: Array) -> Array:
    """What the SM's warps share and what each does in turn."""
    each_result = (
        c.store * kernel.result_bytes
        + c.arithmetic * kernel.computes
        + c.column_store * kernel.stores_columns
    )
    each_slab = (
        c.warp_column * kernel.columns
        + c.copied_subtile * kernel.copied_subtiles
        + c.shifted_subtile * kernel.shifted_subtiles
    )
    # A multistage kernel waits again for the epilogue's vectors. A narrow weight's loads them with
    # its first stage, which `launch` covers.
    fixed = np.where(
        kernel.is_multistage, c.multistage_tile + c.latency * np.minimum(kernel.computes, 1), c.tile
    )
    fixed = fixed * (1 - kernel.is_sliced)  # it has no tensor cores' queue to drain
    results = kernel.rows * kernel.columns * np.where(kernel.is_multistage, fill, 1)
    return fixed + results * each_result + kernel.slabs * each_slab


def _either(flags: Array, if_set: float, otherwise: float) -> Array:
    """np.where would make float64 of two numbers, and so of all that follows."""
    return otherwise + flags * (if_set - otherwise)


def slowest(squarings: int, *times: Array) -> Array:
    """The largest, and more when others come close, as nothing overlaps perfectly: a p-norm."""
    for _ in range(squarings):
        times = tuple(time * time for time in times)
    total = sum(times[1:], times[0])
    for _ in range(squarings):
        total = np.sqrt(total)
    return total
