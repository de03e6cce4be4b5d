"""Freivalds' check of an int32 product: it reads every element, at the cost of three passes."""

from concurrent.futures import Executor

import numpy as np

from pycutlass.validation.reference.sums import Array

_BLOCK_ELEMENTS = 2**22


def rows_with_residual(
    result: Array, a: Array, b: Array, random: np.random.Generator, pool: Executor
) -> Array:
    """The (*batch, row) indices at which result @ x differs from a @ (b @ x), modulo 2^32.

    x is random and odd, so a row with one wrong element is always found. Several can cancel: the
    chance is about 2^(z - 31), where every one of their errors is a multiple of 2^z.
    """

    def times(matrices: Array, vectors: Array) -> Array:
        rows = matrices.shape[-2]
        step = max(_BLOCK_ELEMENTS * rows // max(matrices.size, 1), 1)

        def block(start: int) -> Array:
            part = matrices[..., start : start + step, :]
            product: Array = np.einsum("...ij,...j->...i", part, vectors, dtype=np.int32)
            return product

        return np.concatenate(list(pool.map(block, range(0, max(rows, 1), step))), axis=-1)

    x = random.integers(-(2**31), 2**31, result.shape[-1], np.int32) | 1
    return np.argwhere(times(result, x) != times(a, times(b, x)))
