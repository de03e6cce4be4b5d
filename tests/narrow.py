"""Narrow weights and block scales with values that make every product exact, and their meaning."""

import ml_dtypes
import numpy as np

import pycutlass
from pycutlass.ops.packed_parts import code_range

BFLOAT16, E4M3 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)


def spread(values, block, shape):
    """One for each element of a matrix, or of a batch of them."""
    wide = np.asarray(values).astype(np.float64).repeat(block[0], -2).repeat(block[1], -1)
    return wide[..., : shape[-2], : shape[-1]]


def grid(shape, block):
    return (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))


def powers_of_two(random, shape, dtype="float32"):
    return (random.choice([-1, 1], shape) * 2.0 ** random.integers(-2, 2, shape)).astype(dtype)


def small_integers(random, shape, dtype):
    return random.integers(-3, 4, shape).astype(dtype)


def codes_of(random, shape, dtype):
    """Column-major, as a layer's weight is. 4-bit codes take a byte each."""
    turned = (*shape[:-2], shape[-1], shape[-2])
    if dtype.startswith("float8"):
        return small_integers(random, turned, dtype).swapaxes(-1, -2)
    codes = code_range(np.dtype(dtype))
    values = random.integers(codes.start, codes.stop, turned)
    return values.astype(dtype.replace("4", "8")).swapaxes(-1, -2)


def packed(random, driver, shape, dtype="int4", rows=128, scales=BFLOAT16, zero_points=False):
    """A packed weight with groups of that many rows, or of them all, and what it stands for."""
    block = (rows or max(shape[-2], 1), 1)
    codes, scale = codes_of(random, shape, dtype), powers_of_two(random, grid(shape, block), scales)
    zero_point = codes_of(random, scale.shape, dtype) if zero_points else None
    offsets = spread(zero_point, block, shape) if zero_points else 0
    weight = pycutlass.pack(
        codes, dtype=dtype, scale=scale, zero_point=zero_point, block=block, device=driver
    )
    return weight, (codes.astype(np.float64) - offsets) * spread(scale, block, shape)


def block_scaled(random, shape, block, dtype=E4M3):
    """Codes, their scales, and what they stand for."""
    codes, scales = small_integers(random, shape, dtype), powers_of_two(random, grid(shape, block))
    return codes, scales, codes.astype(np.float64) * spread(scales, block, shape)


def runs_on(driver, kernel):
    capability = driver.info.capability
    return {"simt": True, "mma": capability >= 80, "wgmma": capability == 90}[kernel.split("_")[0]]
