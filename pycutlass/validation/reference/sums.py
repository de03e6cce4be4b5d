"""Sums of products in plain NumPy, and how far a correct device may stray from them."""

from math import sqrt
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_STRETCHES = 16  # of K, after each of which the running sum is looked at
_FLOAT8_EPSILON = 2.0**-13  # inside a tensor core
_FLOAT8_WINDOW = 128  # values of K between additions into float32
BLOCK_DEPTH = 128  # values of K that share a float8 operand's scale
_TF32_BITS = np.uint32(0xFFFFE000)


def integer_sums(a: Array, b: Array, zero_point_a: Array, zero_point_b: Array) -> Array:
    """(a - zero_point_a) @ (b - zero_point_b), wrapped to int32, as int64.

    Products of bytes are below 2^16 and K is below 2^31, so float64 adds them exactly.
    """
    sums: Array = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
    p, q = zero_point_a.astype(np.int64), zero_point_b.astype(np.int64)
    if p.any() or q.any():
        row_sums = a.sum(axis=1, dtype=np.int64, keepdims=True)
        column_sums = b.sum(axis=0, dtype=np.int64, keepdims=True)
        sums = sums - p * column_sums - q * row_sums + a.shape[1] * p * q
    return sums.astype(np.int32).astype(np.int64)


def float_sums(a: Array, b: Array, allow_tf32: bool, fast_accum: bool) -> tuple[Array, Array]:
    """a @ b in float64, and a bound on each element's error. docs/numerics.md derives it."""
    k = a.shape[1]
    is_float8, is_tf32 = a.itemsize == 1, allow_tf32 and a.itemsize == 4
    sums, magnitude, peak, signs, widened = np.zeros((5, a.shape[0], b.shape[1]))
    stretch = max(-(-k // _STRETCHES), 8)
    for start in range(0, k, stretch):
        left = a[:, start : start + stretch].astype(np.float64)
        right = b[start : start + stretch].astype(np.float64)
        sums += left @ right
        np.fmax(peak, abs(sums), out=peak)
        if is_float8:
            signs += np.sign(left) @ np.sign(right)
        left, right = np.abs(left, out=left), np.abs(right, out=right)
        magnitude += left @ right
        if is_tf32:
            widened += _plus_tf32_loss(left) @ _plus_tf32_loss(right)

    # Each addition may lose a unit in the last place of the running sum, which stays near `reach`.
    reach = peak + magnitude / sqrt(max(k, 1))
    # A float64 reference errs as much as a float64 device does.
    epsilon, tiny = (2.0**-51, 2.0**-1022) if a.itemsize == 8 else (2.0**-23, 2.0**-126)
    bound = epsilon * (k * reach + 8 * magnitude) + k * tiny * (magnitude > 0)
    if is_tf32:
        bound += abs(widened - magnitude)
    if is_float8 and k:
        # Terms are cut towards zero, so their losses add up only as far as their signs agree.
        window = k if fast_accum else min(k, _FLOAT8_WINDOW)
        losses = 3 * sqrt(window) + window / 16 + window * abs(signs) / k
        bound += _FLOAT8_EPSILON * (losses * reach + 8 * magnitude * min(1, sqrt(32 / k)))
    return sums, bound


def block_sums(a: Array, b: Array, scale_a: Array, scale_b: Array) -> tuple[Array, Array]:
    """As `float_sums`, where each block's own sum is scaled and then added in float32."""
    sums, bound = np.zeros((2, a.shape[0], b.shape[1]))
    for block, start in enumerate(range(0, a.shape[1], BLOCK_DEPTH)):
        depth = slice(start, start + BLOCK_DEPTH)
        own, error = float_sums(a[:, depth], b[depth], allow_tf32=False, fast_accum=False)
        scale = np.outer(scale_a[:, block].astype(np.float64), scale_b[block].astype(np.float64))
        sums += scale * own
        bound += abs(scale) * error + 2.0**-22 * (abs(sums) + abs(scale * own))
    return sums, bound


def _plus_tf32_loss(magnitudes: Array) -> Array:
    """Cutting to tf32 moves a value at least as far as rounding does."""
    cut = (magnitudes.astype(np.float32).view(np.uint32) & _TF32_BITS).view(np.float32)
    widened: Array = 2 * magnitudes - cut
    return widened
