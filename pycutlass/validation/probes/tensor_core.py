"""Probes of tensor-core instructions. Floats are small whole numbers, so sums are exact."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.model.kernel import TypeName
from pycutlass.validation.probes.probe import (
    HOPPER,
    PROBE_THREADS,
    Probe,
    as_bytes,
    random_bytes,
    since,
    swizzled,
)
from pycutlass.validation.probes.scalar import NARROW_FLOATS

_WARPS = PROBE_THREADS // 32
_INTEGER_PAIRS = tuple(itertools.product(("int8", "uint8"), repeat=2))
_FLOAT8_PAIRS = tuple(itertools.product(("float8_e4m3fn", "float8_e5m2"), repeat=2))

# For each type: how it is stored, what it sums to, and the whole numbers that it is given.
_ELEMENTS: dict[str, tuple[np.dtype[Any], str, range]] = {
    "int8": (np.dtype(np.int8), "int32", range(-128, 128)),
    "uint8": (np.dtype(np.uint8), "int32", range(256)),
    "float8_e4m3fn": (NARROW_FLOATS["float8_e4m3fn"], "float32", range(-7, 8)),
    "float8_e5m2": (NARROW_FLOATS["float8_e5m2"], "float32", range(-7, 8)),
    "float16": (NARROW_FLOATS["float16"], "float32", range(-255, 256)),
    "bfloat16": (NARROW_FLOATS["bfloat16"], "float32", range(-255, 256)),
    "tfloat32": (np.dtype(np.float32), "float32", range(-255, 256)),
    "float64": (np.dtype(np.float64), "float64", range(-(2**24), 2**24)),
}


def tensor_core_probes() -> Iterator[Probe]:
    yield from _matrix_moves(transposed=False)
    yield from _matrix_moves(transposed=True)
    for a, b in _INTEGER_PAIRS + _FLOAT8_PAIRS:
        yield _mma_sync(a, b)
    for name in ("float16", "bfloat16", "tfloat32", "float64"):
        yield _mma_sync(name, name)

    widths = (256, 16, 48, 128, 96, 32, 208, 64)
    for (a, b), n in zip(_INTEGER_PAIRS + _FLOAT8_PAIRS, widths, strict=True):
        yield _wgmma(a, b, n)
    yield _wgmma("tfloat32", "tfloat32", 80)
    yield _wgmma("float16", "float16", 160)
    yield _wgmma("float16", "float16", 168)
    yield _wgmma("float16", "float16", 64, a_transposed=True, b_transposed=True)
    yield _wgmma("bfloat16", "bfloat16", 112, a_transposed=True)
    yield _wgmma("bfloat16", "bfloat16", 192, b_transposed=True)
    yield _wgmma("float16", "float16", 16, a_in_registers=True)
    yield _wgmma("bfloat16", "bfloat16", 176, a_in_registers=True)


def _matrix_moves(transposed: bool) -> Iterator[Probe]:
    row_step = 37
    rows = random_bytes(PROBE_THREADS, 16).view(np.uint16)
    named = rows[np.arange(PROBE_THREADS) * row_step % PROBE_THREADS]
    matrices = named.reshape(_WARPS, 4, 8, 8)
    if transposed:
        matrices = matrices.swapaxes(2, 3)
    by_lane = matrices.reshape(_WARPS, 4, 32, 2).swapaxes(1, 2)
    for name, given, expected, capabilities in (
        ("Ldmatrix", rows, by_lane, since(75)),
        ("Stmatrix", by_lane, rows, since(90)),
    ):
        yield Probe(
            name.lower() + "_transposed" * transposed,
            "mma.cuh",
            name,
            given,
            expected,
            {"transposed": transposed, "row_step": row_step},
            capabilities,
            shared_bytes=rows.nbytes,
        )


def _operand(name: str, seed: int, *shape: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Whole numbers, and the same as stored. The last axis of `shape` counts bytes."""
    dtype, _, numbers = _ELEMENTS[name]
    shape = (*shape[:-1], shape[-1] // dtype.itemsize)
    values = np.random.default_rng(seed).integers(numbers.start, numbers.stop, shape)
    values[..., 0, :], values[..., 1, :] = numbers[0], numbers[-1]
    stored = values.astype(np.float64).astype(dtype)
    if name == "tfloat32":
        # The tensor cores must cut these bits off.
        stored = stored.view(np.uint32) | np.uint32(0x1FFF) * (values != 0)
    return values, stored


def _mma_sync(a: str, b: str) -> Probe:
    accumulator_type = _ELEMENTS[a][1]
    row_bytes = 8 * np.dtype(accumulator_type).itemsize
    a_values, a_stored = _operand(a, 1, _WARPS, 16, row_bytes)
    b_values, b_stored = _operand(b, 2, _WARPS, 8, row_bytes)
    start = random_bytes(_WARPS, 16, 8).astype(np.int64) - 128
    if accumulator_type == "int32":
        start[:2] += 2**31  # next to both ends, so that sums wrap
    rows = [as_bytes(part) for part in (a_stored, b_stored, start.astype(accumulator_type))]
    return Probe(
        f"mma_sync_{a}_{b}",
        "mma.cuh",
        "MmaSync",
        np.concatenate(rows, axis=1),
        (start + a_values @ b_values.swapaxes(1, 2)).astype(accumulator_type),
        {"A": TypeName(a), "B": TypeName(b), "Accumulator": TypeName(accumulator_type)},
        since(89 if (a, b) in _FLOAT8_PAIRS else 80),
    )


def _shared_tile(stored: NDArray[Any], transposed: bool) -> NDArray[np.uint8]:
    """A transposed tile is a box for every 64 rows, whose lines are values of K."""
    if transposed:
        stored = stored.reshape(-1, 64, 64).swapaxes(1, 2).reshape(-1, 64)
    return swizzled(stored)


def _wgmma(
    a: str,
    b: str,
    n: int,
    a_transposed: bool = False,
    b_transposed: bool = False,
    a_in_registers: bool = False,
) -> Probe:
    a_values, a_stored = _operand(a, 1, 64, 128)
    b_values, b_stored = _operand(b, 2, n, 128)
    tiles = np.concatenate(
        [_shared_tile(a_stored, a_transposed), _shared_tile(b_stored, b_transposed)]
    )
    forms = {
        "a_transposed": a_transposed,
        "b_transposed": b_transposed,
        "a_in_registers": a_in_registers,
    }
    return Probe(
        "_".join([f"wgmma_{a}_{b}_n{n}", *filter(forms.get, forms)]),
        "wgmma.cuh",
        "Wgmma",
        tiles,
        (a_values @ b_values.T).astype(_ELEMENTS[a][1]),
        {"A": TypeName(a), "B": TypeName(b), "n": n, **forms},
        HOPPER,
        shared_bytes=tiles.nbytes,
    )
