"""Probes of one thread's arithmetic: dp4a, byte permutation and conversions.

No answer is a NaN, whose bits differ from chip to chip.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pycutlass.model.kernel import TypeName
from pycutlass.validation.probes.probe import Probe, as_bytes, random_bytes, since

NARROW_FLOATS: dict[str, np.dtype[Any]] = {
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float8_e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
}


def scalar_probes() -> Iterator[Probe]:
    for a, b in itertools.product(("int8", "uint8"), repeat=2):
        yield _dp4a(a, b)
    yield _permute_bytes()
    for name in NARROW_FLOATS:
        yield _widen(name)
        yield _narrow(name)
    yield _round_to_integer("float32", "int32")
    yield _round_to_integer("float64", "int64")
    yield _round_to_bytes("int8")
    yield _round_to_bytes("uint8")
    yield _round_to_tf32()
    yield _mask_and_set()
    for name, dtype in NARROW_FLOATS.items():
        yield _multiply_add_pairs(name) if dtype.itemsize == 2 else _widen_pair(name)


def _dp4a(a: str, b: str) -> Probe:
    extremes = (0, 0x01010101, 0x7F7F7F7F, 0x80808080, 0xFFFFFFFF, 0x807FFF01)
    sums = (0, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
    cases = np.array(list(itertools.product(extremes, extremes, sums, [0])), np.uint32)
    words = np.concatenate([cases, random_bytes(256, 16).view(np.uint32)])
    products = as_bytes(words[:, :1]).view(a).astype(np.int64) * as_bytes(words[:, 1:2]).view(b)
    expected = (products.sum(axis=1) + words[:, 2]).astype(np.int32)
    constants = {"A": TypeName(a), "B": TypeName(b)}
    return Probe(f"dp4a_{a}_{b}", "scalar.cuh", "Dp4a", words, expected, constants)


def _permute_bytes() -> Probe:
    words = random_bytes(512, 16).view(np.uint32)
    words[:, 2] &= 0x7777
    picks = words[:, 2:3] >> np.array([0, 4, 8, 12]) & 7
    expected = np.take_along_axis(as_bytes(words), picks, axis=1)
    return Probe("permute_bytes", "scalar.cuh", "PermuteBytes", words, expected)


def _every_number(name: str) -> NDArray[Any]:
    dtype = NARROW_FLOATS[name]
    patterns = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        return np.asarray(patterns[~np.isnan(patterns)])


def _widen(name: str) -> Probe:
    values = _every_number(name)
    expected = values.astype(np.float32)
    return Probe(f"widen_{name}", "scalar.cuh", "Widen", values, expected, {"T": TypeName(name)})


def _widen_pair(name: str) -> Probe:
    values, constants = _every_number(name), {"T": TypeName(name)}
    expected = values.astype(np.float16)
    return Probe(f"widen_pair_{name}", "scalar.cuh", "WidenPair", values, expected, constants)


def _mask_and_set() -> Probe:
    words = random_bytes(512, 16).view(np.uint32)
    expected = words[:, 0] & words[:, 1] | words[:, 2]
    return Probe("mask_and_set", "scalar.cuh", "MaskAndSet", words, expected)


def _multiply_add_pairs(name: str) -> Probe:
    """Each sum is exact in a float, and most must be rounded to fit the type."""
    dtype, random = NARROW_FLOATS[name], np.random.default_rng(0)
    values = (random.integers(1, 256, (512, 4, 2)) * random.choice([-0.25, 1], (512, 4, 2))).astype(
        dtype
    )
    a, b, c, _ = values.astype(np.float32).swapaxes(0, 1)
    expected, constants = (a * b + c).astype(dtype), {"T": TypeName(name)}
    return Probe(
        f"multiply_add_{name}", "scalar.cuh", "MultiplyAddPairs", values, expected, constants
    )


def _narrow(name: str) -> Probe:
    dtype = NARROW_FLOATS[name]
    exact = np.unique(np.abs(_every_number(name).astype(np.float64)))
    exact = exact[np.isfinite(exact)]
    steps = np.diff(exact)
    # The last tie is where rounding overflows. A stride that is odd keeps ties of both kinds.
    ties = (exact + np.append(steps, steps[-1]) / 2).astype(np.float32)
    ties = np.concatenate([ties[:64], ties[64:-64:31], ties[-64:]])
    near = [np.nextafter(ties, np.float32(toward)) for toward in (0, np.inf)]
    ends = np.array([0, 1e-45, exact[-1], np.finfo(np.float32).max, np.inf], np.float32)
    values = np.concatenate([ties, *near, ends])
    values = np.concatenate([values, -values])
    limit = np.float32(exact[-1] if dtype.itemsize == 1 else np.inf)
    with np.errstate(over="ignore"):
        expected = values.clip(-limit, limit).astype(dtype)
    return Probe(f"narrow_{name}", "scalar.cuh", "Narrow", values, expected, {"T": TypeName(name)})


def _round_to_integer(real: str, integer: str) -> Probe:
    limits = np.iinfo(np.dtype(integer))
    ends = np.array([limits.max + 1.0, 2.0**23 - 0.5, 1e30], real)
    finite = np.concatenate([np.arange(32, dtype=real) / 4, ends, np.nextafter(ends, 0 * ends)])
    finite = np.concatenate([finite, -finite])
    rounded = [min(max(round(value), limits.min), limits.max) for value in finite.tolist()]
    values = np.concatenate([finite, np.array([np.inf, -np.inf, np.nan], real)])
    expected = np.array([*rounded, limits.max, limits.min, 0], integer)
    constants = {"T": TypeName(real)}
    return Probe(f"round_to_{integer}", "scalar.cuh", "RoundToInteger", values, expected, constants)


def _round_to_bytes(name: str) -> Probe:
    limits = np.iinfo(np.dtype(name))
    values = np.append(np.arange(-1200, 1201) / 4, [1e30, -1e30, np.inf, -np.inf, np.nan])
    expected = np.nan_to_num(np.rint(values).clip(limits.min, limits.max)).astype(name)
    given, constants = values.astype(np.float32), {"T": TypeName(name)}
    return Probe(f"round_to_{name}", "scalar.cuh", "RoundToBytes", given, expected, constants)


def _round_to_tf32() -> Probe:
    bits = random_bytes(512, 4).view(np.uint32).ravel() & 0x80FFFFFF | 0x3F000000
    bits[::2] = bits[::2] & 0xFFFFE000 | 0x1000
    expected = (np.floor(bits / 2**13 + 0.5) * 2**13).astype(np.uint32)
    return Probe(
        "round_to_tf32", "scalar.cuh", "RoundToTf32", bits, expected, capabilities=since(80)
    )
