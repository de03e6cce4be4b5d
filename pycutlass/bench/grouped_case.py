"""One grouped product to time."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pycutlass.bench.case import Case, Layout, Matrix, block_fp8_layer
from pycutlass.model.types import BFLOAT16, E4M3, INT32, DType

_LEAST_SHARE, _MOST_SHARE = 0.25, 1.75  # of the mean group's rows
_GOLDEN_RATIO = (1 + sqrt(5)) / 2  # its multiples' fractions are evenly spread, and never in order


@dataclass(frozen=True)
class GroupedCase:
    """M rows in all, in groups that each have a K-major weight."""

    operation: ClassVar[str] = "grouped_gemm"
    heading: ClassVar[str] = "GxMxNxK"

    groups: int
    m: int
    n: int
    k: int
    dtype: DType = BFLOAT16  # of a, b and the result; but e4m3 has block scales, and gives bfloat16
    even: bool = False  # all the groups have as many rows

    @property
    def ends(self) -> NDArray[np.int32]:
        fractions = np.arange(1, self.groups + 1) * _GOLDEN_RATIO % 1 * (not self.even)
        totals = np.cumsum(_LEAST_SHARE + (_MOST_SHARE - _LEAST_SHARE) * fractions)
        ends: NDArray[np.int32] = np.rint(self.m * totals / totals[-1]).astype(np.int32)
        return ends

    @property
    def filled_groups(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.diff(self.ends, prepend=0))

    @property
    def shape_label(self) -> str:
        return f"{self.groups}x{self.m}x{self.n}x{self.k}"

    @property
    def product(self) -> Case:
        """The same arithmetic with one weight."""
        if self.dtype == E4M3:
            return block_fp8_layer(self.m, self.n, self.k)
        rows = Matrix(self.dtype)
        return Case(self.m, self.n, self.k, rows, Matrix(self.dtype, "column"), rows)

    @property
    def matrix_bytes(self) -> int:
        """An empty group's weight need not be read."""
        weights = len(self.filled_groups) * self.n * self.k
        results = self.m * self.n * self.product.d.dtype.itemsize
        return (self.m * self.k + weights) * self.dtype.itemsize + results

    def layouts(self) -> dict[str, Layout]:
        """grouped_gemm's array arguments, by name."""
        layouts = self.product.layouts()
        for name in layouts.keys() & {"b", "scale_b"}:
            dtype, shape, strides = one = layouts[name]
            layouts[name] = Layout(dtype, (self.groups, *shape), (one.nbytes, *strides))
        return layouts | {"ends": Layout.dense(INT32, self.groups)}

    def options(self) -> dict[str, Any]:
        """grouped_gemm's other arguments."""
        product = self.product
        return {"block_a": product.block_a, "block_b": product.block_b} if product.block_a else {}
