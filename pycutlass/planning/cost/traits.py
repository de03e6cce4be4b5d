"""A kernel in the numbers that the cost model needs.

A line is 128 bytes of one row of an operand, and a step is that much of K.
"""

from functools import lru_cache
from math import gcd, hypot
from typing import Any, NamedTuple

from pycutlass.model.epilogue import Axis
from pycutlass.model.types import COMPLEXES, FLOAT8S, FLOAT64, HALVES, is_integer, real_type
from pycutlass.model.view import WIDEST_ACCESS
from pycutlass.planning.float_parts import GROWTH, PartsSpec
from pycutlass.planning.reductions import part_bytes
from pycutlass.planning.spec import Spec
from pycutlass.planning.tiling import MultistageTiling, Tiling
from pycutlass.planning.wgmma import WgmmaSpec

Array = Any  # or one number
LINE_BYTES = 128
SCHEDULERS = 4  # of an SM
# For a warp to load and convert 16 by 16 codes, by their bits: see ptx/atom/code_scaling.cuh.
_CONVERSION_INSTRUCTIONS = {4: 10, 8: 13}
_INSTRUCTIONS_IN_A_FORMULA = 3  # two scales and a bias
_FLOAT64_RATE = 148  # 128 at 1,980 MHz, as that work does not slow the clock to `Constants.clock`
_PARTS_INSTRUCTIONS = 8  # to load one float32 and cut it up


class Traits(NamedTuple):
    """What is true is 1, and what is false is 0."""

    rows: Array
    columns: Array  # of the result
    weight_lines: Array  # for each of those, over all weights: a narrow weight's are short
    k_bytes: Array
    cluster_m: Array
    cluster_n: Array
    places: Array  # for clusters, at one block to an SM
    blocks_per_sm: Array
    steps_in_flight: Array
    result_bytes: Array
    computes: Array  # 1 if its epilogue does more than convert, and 2 if it also makes codes
    repacks_a: Array
    repacks_b: Array
    swapped: Array
    placed: Array

    multiply_cycles: Array  # for a step, at the instruction's nominal rate
    shared_lines: Array  # that a step reads from shared memory
    pixel_requests: Array  # for each of A's lines, if it is a window
    slabs: Array  # that a warp stores one after another
    is_specialised: Array = 0  # its warps each keep to one job
    producers: Array = 2
    overlaps_stores: Array = 0
    promotes: Array = 0
    promotes_alone: Array = 0  # no other products run meanwhile
    stores_columns: Array = 0
    copied_subtiles: Array = 0  # in a slab, that TMA cannot store
    convert_cycles: Array = 0  # for a step of a narrow weight
    is_sliced: Array = 0
    warps: Array = 1  # that multiply one tile
    growth: Array = 1  # what it loads, over the operands' size
    turns_a: Array = 0  # the size of its values, if repacking transposes it
    turns_b: Array = 0
    across_a: Array = 0  # the size of its values, if the kernel's lines run across K
    across_b: Array = 0
    is_multistage: Array = 0  # and has no narrow weight
    mma_in_float64: Array = 0
    widens: Array = 0  # its mma takes float8 by way of float16, or its FMA 16-bit values
    shifted_subtiles: Array = 0
    further_copies_a: Array = 0  # for each line, beside an aligned one's
    further_copies_b: Array = 0
    shifts_a: Array = 0
    shifts_b: Array = 0
    gathers: Array = 0  # waits in turn, by a thread that shifts the ends of an array


@lru_cache(maxsize=2048)
def traits_of(spec: Spec[Tiling], swapped: bool, placed: bool) -> Traits:
    tiling, signature = spec.tiling, spec.signature
    own = _of_wgmma(spec) if isinstance(spec, WgmmaSpec) else _of_multistage(spec)
    if tiling.converts_weights:
        own |= _of_conversion(spec)
    if spec.is_in_parts:
        own |= _of_parts(spec, own)
    repacked = (True, True) if isinstance(spec, PartsSpec) else spec.repacked
    a, b = signature.layouts[:2]
    turns = [
        is_repacked * (not layout.by_rows) * signature.dtype.itemsize
        for is_repacked, layout in zip(repacked, (a, b), strict=False)
    ]
    own |= {"turns_a": turns[swapped], "turns_b": turns[not swapped]}
    across = [(not each.by_rows) * signature.dtype.itemsize for each in spec.layouts[:2]]
    own |= {"across_a": across[0], "across_b": across[1]}
    return Traits(
        tiling.m,
        spec.result_columns,
        signature.weights * signature.formats[1].bits / signature.formats[0].bits,
        tiling.k_bytes,
        *tiling.cluster,
        spec.device.resident_clusters(tiling.cluster_blocks),
        spec.blocks_per_sm,
        (spec.stages - 1) * tiling.k_bytes / LINE_BYTES,
        stored_bytes(spec),
        max(not signature.is_bare, signature.own_instructions / _INSTRUCTIONS_IN_A_FORMULA)
        + (signature.out_type.itemsize == 1),
        repacked[swapped],
        repacked[not swapped],
        swapped,
        placed,
        **own,
    )


def stored_bytes(spec: Spec[Tiling]) -> float:
    """For each result. A reduction's parts are read again."""
    matrices, reductions = spec.signature.outputs
    parts = (2 * part_bytes(each) / spec.band[each.axis is Axis.ROW] for each in reductions)
    return len(matrices) * spec.signature.out_type.itemsize + sum(parts)


def _of_wgmma(spec: WgmmaSpec) -> dict[str, float]:
    tiling, window, rows = spec.tiling, spec.signature.window, max(spec.tiling.m, 64)
    whole, narrow = divmod(spec.result_columns, spec.subtile_columns)
    by_columns, stores = spec.store_width == "tma_columns", bool(spec.signature.outputs.matrices)
    # Two warpgroups cover for each other, and so do two sets of sums: see WgmmaAtom::alternates.
    is_alone = tiling.schedule != "cooperative" and tiling.k_bytes == LINE_BYTES
    return {
        "multiply_cycles": rows * tiling.n / 32 + rows / 64 * _scaling_instructions(spec),
        "shared_lines": rows / 64 * (64 + tiling.n),
        "pixel_requests": LINE_BYTES / window.line_bytes if window else 0,
        "slabs": spec.tiling.slabs,
        "is_specialised": True,
        "producers": spec.producers,
        "overlaps_stores": spec.tiling.consumers > 1,
        "promotes": spec.promotes,
        "promotes_alone": spec.promotes and is_alone,
        "stores_columns": by_columns,
        "shifted_subtiles": (whole + 1) * (spec.store_width == "shifted"),
        "copied_subtiles": stores
        * ((narrow > 0 and not by_columns) + whole * (not spec.stores_by_tma)),
    }


def _scaling_instructions(spec: WgmmaSpec) -> int:
    """For a warp's slab. A thread loads each of its columns' block scales, times two rows' own."""
    blocks, columns = spec.signature.formats[1].blocks, spec.result_columns
    return (
        3 * spec.signature.weights * min(columns // gcd(columns, blocks.rows), columns // 4)
        if blocks
        else 0
    )


def _of_multistage(spec: Spec[Tiling]) -> dict[str, float]:
    """The rates are an H100's, in multiply-adds for each cycle and SM."""
    tiling, dtype = spec.tiling, spec.signature.dtype
    assert isinstance(tiling, MultistageTiling)
    real = real_type(dtype) if dtype in COMPLEXES else dtype
    if is_mma := tiling.family == "mma":
        rate = _FLOAT64_RATE if real == FLOAT64 else 4096 // dtype.itemsize
    else:
        rate = 256 if is_integer(dtype) else 64 if real == FLOAT64 else 128
    rate //= 1 if real == dtype else 4
    # Neighbouring windows overlap, and so hit in L1, which gets what shared memory leaves.
    crowding = 2 * spec.blocks_per_sm * spec.kernel.shared_bytes / spec.device.shared_bytes
    a, b = (layout.copy_bytes for layout in spec.layouts[:2])
    copies = crowding * LINE_BYTES / a
    return {
        "multiply_cycles": tiling.m * tiling.n * LINE_BYTES / dtype.itemsize / rate,
        "shared_lines": tiling.threads // 32 * (tiling.warp_m + tiling.warp_n),
        "pixel_requests": copies if spec.signature.window else 0,
        "slabs": tiling.warp_m // 16,
        "is_multistage": not tiling.converts_weights,
        "warps": tiling.threads // 32,
        "mma_in_float64": is_mma and real == FLOAT64,
        "widens": dtype in FLOAT8S and spec.device.capability >= 90 if is_mma else dtype in HALVES,
        "further_copies_a": (WIDEST_ACCESS / a - 1) * (a >= 4) * (not spec.signature.window),
        "further_copies_b": (WIDEST_ACCESS / b - 1) * (b >= 4),
        "shifts_a": a < 4,
        "shifts_b": b < 4,
        "gathers": max(tiling.m * (a < 4), tiling.n * (b < 4)) / 32,
    }


def _of_parts(spec: Spec[Tiling], tf32: dict[str, float]) -> dict[str, float]:
    """Six products in bfloat16 take as long as three in tf32."""
    tiling, cycles = spec.tiling, 3 * tf32["multiply_cycles"]
    if not isinstance(tiling, MultistageTiling):
        return {
            "multiply_cycles": cycles,
            "shared_lines": 3 * tf32["shared_lines"],
            "growth": GROWTH,
        }
    # For a warp's step: cutting each value up, six mma for a fragment of results, and adding those.
    instructions = _PARTS_INSTRUCTIONS * (tiling.warp_m + tiling.warp_n)
    instructions += tiling.warp_m * tiling.warp_n // 64 * (6 + 4)
    return {"multiply_cycles": hypot(cycles, instructions * tiling.threads / 32 / SCHEDULERS)}


def _of_conversion(spec: Spec[Tiling]) -> dict[str, float]:
    """The weight's columns are the instructions' rows, and each warp converts its own."""
    tiling, form = spec.tiling, spec.signature.formats[1]
    has_zero_points = bool(form.blocks and form.blocks.zero_point_type is not None)
    instructions = _CONVERSION_INSTRUCTIONS[form.bits] + 4 * has_zero_points
    if isinstance(spec, WgmmaSpec):
        warps, columns = 4 * spec.tiling.warpgroups // spec.tiling.consumers, tiling.n
        readers = 1 if spec.tiling.is_sliced else tiling.n // 64
        own = {"multiply_cycles": tiling.m * tiling.n / 32, "copied_subtiles": 0}
        own["is_sliced"] = spec.tiling.is_sliced
    else:
        assert isinstance(tiling, MultistageTiling)
        warps, columns = tiling.threads // 32, tiling.n * tiling.m // tiling.warp_m
        readers, own = tiling.n // tiling.warp_n, {}
    return own | {
        "shared_lines": readers * tiling.m + columns * form.bits / 16,
        "slabs": tiling.m / 16 / warps,
        # A step has four fragments for each 16 columns, and an SM has four schedulers. Each takes
        # two cycles over an instruction of logic or of 16-bit pairs.
        "convert_cycles": columns / 16 * instructions * 2,
        "warps": warps,
    }
