"""Seeded random operands, which can be described to the planner before they are made."""

import sys
import zlib
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.model.types import FLOAT64, INT8, NIBBLES, DType, is_integer
from pycutlass.ops.packed_parts import code_range

_CHUNK_ELEMENTS = 1 << 22  # bounds the wider temporaries that narrow floats are drawn in


@dataclass(frozen=True)
class RandomArray:
    """Uniform values from `low` up to, but not including, `high`."""

    shape: tuple[int, ...]
    dtype: DType
    low: float
    high: float
    column_major: bool = False

    @classmethod
    def spanning(
        cls, shape: tuple[int, ...], dtype: DType, column_major: bool = False
    ) -> "RandomArray":
        """Integers cover a byte's whole range, and floats -1 to 1. A 4-bit code takes a byte."""
        if dtype in NIBBLES:
            return cls(shape, INT8, code_range(dtype).start, code_range(dtype).stop, column_major)
        low, high = {"u": (0, 256), "i": (-128, 128)}.get(dtype.kind, (-1, 1))
        return cls(shape, dtype, low, high, column_major)

    def stand_in(self) -> NDArray[Any]:
        """An array of its shape and type that takes no memory."""
        if prod(max(size, 1) for size in self.shape) * self.dtype.itemsize > sys.maxsize:
            raise MemoryError(f"no machine holds an array of shape {self.shape}")
        return np.broadcast_to(np.ones((), self.dtype), self.shape)

    def draw(self, seed: int, name: str) -> NDArray[Any]:
        """Each name has its own stream, so adding an operand leaves the others as they were."""
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        values = np.empty(prod(self.shape), self.dtype)
        reals = values.view(values.real.dtype)
        for start in range(0, reals.size, _CHUNK_ELEMENTS):
            chunk = reals[start : start + _CHUNK_ELEMENTS]
            if is_integer(self.dtype):
                chunk[:] = random.integers(int(self.low), int(self.high), chunk.size, self.dtype)
            else:
                units = random.random(chunk.size, "f8" if reals.dtype == FLOAT64 else "f4")
                chunk[:] = self.low + (self.high - self.low) * units
        if self.column_major:
            *batch, rows, columns = self.shape
            return values.reshape(*batch, columns, rows).mT
        return values.reshape(self.shape)
