"""Burn-in's operands and the host's answers.

Operands are windows onto one random pattern that repeats through memory. A variant fixes where
in a row A starts and where in the pattern B starts, so each has dot products of its own. Moving
A by whole rows only moves the answers, so a few variants serve any number of products.
"""

from concurrent.futures import ThreadPoolExecutor
from math import isqrt

import numpy as np

from pycutlass.model.types import parse_type
from pycutlass.validation.burn.paths import BurnPath, BurnShape
from pycutlass.validation.reference.sums import Array

VARIANTS = 4
_ALIGNMENT = 128  # elements, which keeps every window on a cache line
_EXACT_IN_FLOAT32 = 2**24


def value_range(path: BurnPath, k: int) -> tuple[int, int]:
    """The widest whose sums, in any order, need no rounding."""
    if path.operand_type == "int8":
        return -128, 127
    limit = min(isqrt(_EXACT_IN_FLOAT32 // k), 127)
    return -limit, limit


class BurnData:
    def __init__(self, path: BurnPath, shape: BurnShape, seed: int) -> None:
        self._path, self._shape = path, shape
        random = np.random.default_rng([seed, *path.name.encode()])
        self.period = shape.distinct_rows * shape.k
        pattern = random.integers(*value_range(path, shape.k), self.period, np.int8, endpoint=True)
        self._values = np.resize(pattern, self.period + shape.n * shape.k)
        self.a_shifts, self.b_shifts = (
            (random.choice(length // _ALIGNMENT, VARIANTS, replace=False) * _ALIGNMENT).tolist()
            for length in (shape.k, self.period)
        )
        # Odd, so never zero: one wrong element always changes its row's sum.
        self.weights = random.integers(-(2**31), 2**31, shape.n, np.int32) | 1
        with ThreadPoolExecutor(VARIANTS) as pool:
            self.answers = np.stack(list(pool.map(self._checksums, range(VARIANTS))))

    def pattern(self) -> Array:
        return self._values[: self.period].astype(parse_type("a", self._path.operand_type))

    def result_row(self, variant: int, a_row: int) -> Array:
        """For the row of A that is `a_row` rows into memory."""
        line = self._a(variant)[a_row % self._shape.distinct_rows]
        sums: Array = np.einsum("k,kn->n", line, self._b(variant), dtype=np.int32)
        return sums.astype(self._path.result_type)

    def _a(self, variant: int) -> Array:
        return self._values[self.a_shifts[variant] :][: self.period].reshape(-1, self._shape.k)

    def _b(self, variant: int) -> Array:
        _, n, k, _ = self._shape
        window = self._values[self.b_shifts[variant] :][: n * k]
        return window.reshape(k, n) if self._path.b_is_row_major else window.reshape(n, k).T

    def _checksums(self, variant: int) -> Array:
        """a @ (b @ weights) modulo 2^64, repeated so that M of them follow every distinct row."""
        weighted = np.einsum("kn,n->k", self._b(variant), self.weights, dtype=np.int64)
        sums = np.einsum("mk,k->m", self._a(variant), weighted, dtype=np.int64)
        return np.resize(sums, len(sums) + self._shape.m)
