"""Random operands for a conformance case, and the epilogues that cases choose from."""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from pycutlass.model.formulate.blocks import grid_of
from pycutlass.model.operand import NIBBLE_RUN
from pycutlass.model.types import COMPLEXES, NIBBLES, is_integer, parse_type, real_type
from pycutlass.ops.packed_parts import code_range
from pycutlass.validation.reference.sums import Array


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    a_batch: tuple[int, ...] = ()
    b_batch: tuple[int, ...] = ()
    repeats: int = 1  # of the whole batch, which NumPy then need multiply only once

    @property
    def of_result(self) -> tuple[int, ...]:
        return (*np.broadcast_shapes(self.a_batch, self.b_batch), self.m, self.n)


class Draw(NamedTuple):
    """A random array. `along` is "m", "n", "mn", "all" of the result, or "" for one value."""

    along: str
    type_name: str
    low: float
    high: float

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        sizes = {"m": (shape.m, 1), "n": (shape.n,), "mn": (shape.m, shape.n), "": ()}
        drawn = random.uniform(self.low, self.high, sizes.get(self.along, shape.of_result))
        return np.asarray(drawn).astype(parse_type("a drawn array", self.type_name))


# An alpha that brings the sums near 1, where activations bend and narrow results do not saturate.
TO_UNIT_SIZE = object()

_SCALED = {
    "alpha": TO_UNIT_SIZE,
    "scale_a": Draw("m", "float32", 0.5, 2),
    "scale_b": Draw("n", "float32", 0.5, 2),
}
_ZERO_POINTS = {
    "zero_point_a": Draw("m", "uint8", 0, 256),
    "zero_point_b": Draw("n", "int8", -9, 9),
}

# The arguments of each. Those with zero points need integer operands.
EPILOGUES: dict[str, dict[str, Any]] = {
    "plain": {},
    "whole": {
        "c": Draw("all", "int32", -1e6, 1e6),
        "alpha": 3,
        "beta": -2,
        "bias": Draw("n", "int32", -1e5, 1e5),
        "activation": "relu",
    },
    "zero_points": _ZERO_POINTS,
    "linear": {**_SCALED, "bias": Draw("n", "bfloat16", -2, 2)},
    "residual": {
        "alpha": TO_UNIT_SIZE,
        "c": Draw("mn", "float16", -2, 2),
        "beta": 0.75,
        "scale_b": Draw("", "float64", 1, 2),
    },
    "requantise": {
        **_SCALED,
        **_ZERO_POINTS,
        "out_scale": Draw("", "float32", 0.03, 0.05),
        "out_zero_point": Draw("", "int8", 10, 100),
    },
    "quantise": {**_SCALED, "c": Draw("n", "float32", -1, 1), "out_scale": 0.03},
}


def random_matrix(
    shape: tuple[int, ...], type_name: str, random: np.random.Generator, whole: bool = False
) -> Array:
    """Integers cover their type's range. `whole` floats are small integers, which add exactly."""
    dtype = parse_type("a matrix", type_name)
    if dtype in NIBBLES:  # one in each byte
        codes = code_range(dtype)
        return random.integers(codes.start, codes.stop, shape, np.int8)
    if is_integer(dtype):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    if dtype in COMPLEXES:
        halves = random_matrix((*shape, 2), real_type(dtype).name, random, whole)
        return halves.view(dtype)[..., 0]
    values = random.integers(-2, 3, shape) if whole else random.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def in_runs(codes: Array, type_name: str) -> Array:
    """A weight of 4-bit codes as kernels read it: see ptx/atom/weight_fragment.cuh."""
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-2] % NIBBLE_RUN)]
    rows = np.pad(codes.mT + 8 * (type_name == "int4"), padding).astype(np.uint8)
    nibbles = rows.reshape(*rows.shape[:-1], -1, 4, 8).mT.reshape(rows.shape)
    pairs: Array = nibbles[..., 0::2] | nibbles[..., 1::2] << 4
    return pairs.mT


def block_arguments(
    blocks: str, a: Array, b: Array, b_type: str, whole: bool, random: np.random.Generator
) -> dict[str, Any]:
    """`whole` scales are powers of two. Unsigned codes get zero points."""

    def scales(matrix: Array, block: tuple[int, int], dtype: Any) -> Array:
        powers = random.uniform(-1.5, 1.5, grid_of(matrix.shape, block))
        values: Array = np.exp2(powers.round() if whole else powers).astype(dtype)
        return values

    rows, columns = map(int, blocks.split("x"))
    scale_b = scales(b, (rows, columns), a.dtype if a.itemsize == 2 else np.float32)
    arguments = {"block_b": (rows, columns), "scale_b": scale_b}
    if a.itemsize == 1:
        arguments |= {"block_a": (1, 128), "scale_a": scales(a, (1, 128), np.float32)}
    if b_type.startswith("uint"):
        arguments["zero_point_b"] = random_matrix(scale_b.shape, b_type, random)
    return arguments


def epilogue_arguments(
    name: str, a: Array, b: Array, shape: Shape, random: np.random.Generator
) -> dict[str, Any]:
    def typical(matrix: Array) -> float:
        return float(np.abs(matrix.real.astype(np.float32)).mean()) + 0.25 if matrix.size else 1

    def value_of(argument: Any) -> Any:
        if argument is TO_UNIT_SIZE:
            return 1 / (typical(a) * typical(b) * sqrt(shape.k + 1))
        return argument.values(shape, random) if isinstance(argument, Draw) else argument

    return {key: value_of(argument) for key, argument in EPILOGUES[name].items()}
