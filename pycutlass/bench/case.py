"""One product to time, in the terms of `cutlass_profiler`."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, NamedTuple

from pycutlass.model import types
from pycutlass.model.formulate.blocks import Block, grid_of
from pycutlass.model.types import FLOAT32, INT8, NIBBLES, UINT8, DType
from pycutlass.model.view import dense_strides

TYPES = {
    "s4": types.INT4,
    "u4": types.UINT4,
    "s8": types.INT8,
    "u8": types.UINT8,
    "s32": types.INT32,
    "f16": types.FLOAT16,
    "bf16": types.BFLOAT16,
    "fe4m3": types.E4M3,
    "fe5m2": types.E5M2,
    "f32": types.FLOAT32,
    "f64": types.FLOAT64,
    "cf32": types.COMPLEX64,
    "cf64": types.COMPLEX128,
}
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}


class Matrix(NamedTuple):
    dtype: DType
    order: str = "row"  # or "column"

    def __str__(self) -> str:
        return f"{TYPE_NAMES[self.dtype]}:{self.order}"

    @classmethod
    def parse(cls, text: str) -> "Matrix":
        name, order = text.split(":")
        return cls(TYPES[name], order)


class Layout(NamedTuple):
    """An array with no gaps. Strides are in bytes. Until it is packed, a 4-bit code takes one."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, dtype: DType, *shape: int) -> "Layout":
        return cls(dtype, shape, dense_strides(shape, dtype.itemsize))

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def packed_bytes(self) -> int:
        return self.nbytes // 2 if self.dtype in NIBBLES else self.nbytes

    def in_bytes(self) -> "Layout":
        """With the type in which `pack` takes such codes."""
        return self._replace(
            dtype={types.INT4: INT8, types.UINT4: UINT8}.get(self.dtype, self.dtype)
        )


@dataclass(frozen=True)
class Case:
    """`d = activation(alpha * scale_a * scale_b * a @ b + beta * c + bias)`"""

    operation: ClassVar[str] = "gemm"
    heading: ClassVar[str] = "MxNxK"  # says how to read `shape_label`

    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    d: Matrix
    c: Matrix | None = None  # read only if beta is not 0
    alpha: float = 1
    beta: float = 0
    batch_count: int = 1
    scale_a: str | None = None  # "scalar", "vector" or "block"
    scale_b: str | None = None
    bias: DType | None = None
    activation: str | None = None
    allow_tf32: bool = False
    fast_accum: bool = False
    block_a: Block | None = None
    block_b: Block | None = None

    @property
    def shape_label(self) -> str:
        batch = f" ({self.batch_count} batches)" if self.batch_count > 1 else ""
        return f"{self.m}x{self.n}x{self.k}{batch}"

    @property
    def full_label(self) -> str:
        """A sweep's products may differ in more than their shapes."""
        is_bare = (self.alpha, self.beta) == (1, 0)
        factors = "" if is_bare else f" alpha={self.alpha} beta={self.beta}"
        return f"{self.shape_label} {self.a} {self.b} {self.d}{factors}"

    @property
    def product(self) -> "Case":
        """Every workload has one, whose arithmetic and result are the same size as its own."""
        return self

    @property
    def operations(self) -> int:
        each = 8 if self.a.dtype in types.COMPLEXES else 2
        return each * self.batch_count * self.m * self.n * self.k

    @property
    def matrix_bytes(self) -> int:
        """The least traffic: each matrix is read or written once."""
        layouts = self.layouts()
        return sum(layouts[name].packed_bytes for name in ("a", "b", "c", "out") if name in layouts)

    @property
    def is_unfused(self) -> bool:
        """Whether it is `alpha * a @ b + beta * c`, at most with a scale for each float8 matrix."""
        allowed = (None, "scalar") if self.a.dtype in types.FLOAT8S else (None,)
        has_plain_scales = self.scale_a in allowed and self.scale_b in allowed
        is_bare = self.bias is None and self.activation is None
        return has_plain_scales and is_bare and not self.is_weight_only

    @property
    def is_weight_only(self) -> bool:
        return types.is_weight_only(self.a.dtype, self.b.dtype)

    @property
    def is_w4a16(self) -> bool:
        """Whether it is a bare layer of bfloat16 and signed 4-bit weights, in groups of 128."""
        return replace(self, c=None) == w4a16_layer(self.m, self.n, self.k)

    @property
    def is_block_fp8(self) -> bool:
        """Whether it is a bare layer of e4m3, with the blocks that DeepSeek's models have."""
        return replace(self, c=None) == block_fp8_layer(self.m, self.n, self.k)

    @property
    def is_w8a8(self) -> bool:
        """Whether it is a quantised linear layer: int8, row and column scales, and a bias."""
        return (
            (self.a, self.b) == (Matrix(INT8), Matrix(INT8, "column"))
            and self.d in (Matrix(types.BFLOAT16), Matrix(types.FLOAT16))
            and (self.scale_a, self.scale_b, self.activation) == ("vector", "vector", None)
            and (self.alpha, self.beta, self.batch_count) == (1, 0, 1)
            and self.bias is not None
        )

    def layouts(self) -> dict[str, Layout]:
        """gemm's array arguments, by name."""
        layouts = {
            "a": self._layout(self.a, self.m, self.k),
            "b": self._layout(self.b, self.k, self.n),
            "out": self._layout(self.d, self.m, self.n),
        }
        if self.c and self.beta:
            layouts["c"] = self._layout(self.c, self.m, self.n)
        scales = (("scale_a", self.scale_a, self.m), ("scale_b", self.scale_b, self.n))
        for name, form, length in scales:
            if form in ("scalar", "vector"):
                layouts[name] = Layout.dense(FLOAT32, length if form == "vector" else 1)
        if self.block_a:  # as `quantize` lays them out
            grid = grid_of((self.m, self.k), self.block_a)
            layouts["scale_a"] = self._layout(Matrix(FLOAT32, "column"), *grid)
        if self.block_b:
            dtype = self.a.dtype if self.is_weight_only else FLOAT32
            order = "row" if self.block_b[1] == 1 else self.b.order
            grid = grid_of((self.k, self.n), self.block_b)
            layouts["scale_b"] = self._layout(Matrix(dtype, order), *grid)
        if self.b.dtype == types.UINT4:
            rows = (
                grid_of((self.k, self.n), self.block_b)[0]
                if self.block_b and self.block_b[1] == 1
                else 1
            )
            layouts["zero_point_b"] = self._layout(Matrix(types.UINT4), rows, self.n)
        if self.bias is not None:
            layouts["bias"] = Layout.dense(self.bias, self.n)
        return layouts

    def options(self) -> dict[str, Any]:
        """gemm's other arguments."""
        names = ("alpha", "beta", "activation", "allow_tf32", "fast_accum")
        blocks = {name: block for name in ("block_a", "block_b") if (block := getattr(self, name))}
        return {name: getattr(self, name) for name in names} | blocks

    def _layout(self, matrix: Matrix, rows: int, columns: int) -> Layout:
        size = matrix.dtype.itemsize
        strides = (columns * size, size) if matrix.order == "row" else (size, rows * size)
        if self.batch_count == 1:
            return Layout(matrix.dtype, (rows, columns), strides)
        shape = (self.batch_count, rows, columns)
        return Layout(matrix.dtype, shape, (rows * columns * size, *strides))


def w4a16_layer(m: int, n: int, k: int) -> Case:
    rows = Matrix(types.BFLOAT16)
    return Case(
        m, n, k, rows, Matrix(types.INT4, "column"), rows, scale_b="block", block_b=(128, 1)
    )


def w8a16_layer(m: int, n: int, k: int) -> Case:
    rows = Matrix(types.BFLOAT16)
    return Case(m, n, k, rows, Matrix(INT8, "column"), rows, scale_b="vector", bias=rows.dtype)


def block_fp8_layer(m: int, n: int, k: int) -> Case:
    matrices = Matrix(types.E4M3), Matrix(types.E4M3, "column"), Matrix(types.BFLOAT16)
    return Case(
        m, n, k, *matrices, scale_a="block", scale_b="block", block_a=(1, 128), block_b=(128, 128)
    )
