"""Whether a result is what gemm should have given, judged by plain NumPy."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pycutlass.model.errors import ArgumentValueError
from pycutlass.validation.reference.blocks import Blocks
from pycutlass.validation.reference.formula import Formula, beyond_float32, expected, is_integer
from pycutlass.validation.reference.residual import rows_with_residual
from pycutlass.validation.reference.sums import Array

_BY_ROW = ("scale_a", "zero_point_a")
_TERMS = (*_BY_ROW, "scale_b", "zero_point_b", "bias", "out_scale", "out_zero_point", "alpha")
_OPTIONS = ("activation", "allow_tf32", "fast_accum", "exact_sums")
_IGNORED = ("out", "out_dtype", "weight_dtype", "batch_invariant", "kernel", "device", "stream")

# Work counts multiply-adds. An element's epilogue and a matrix's bookkeeping cost some too.
_MOST_WORK, _ELEMENT_WORK, _MATRIX_WORK = 2**31, 1024, 2**21
_SAMPLED_LINES, _SAMPLED_MATRICES = 12, 3
_BLOCK_ELEMENTS = 2**20


@dataclass(frozen=True)
class Verdict:
    passed: bool
    method: str
    elements_checked: int
    detail: str = ""  # about the first wrong element


def check(
    result: Array,
    a: Array,
    b: Array,
    c: Any = None,
    *,
    residual: bool = True,
    seed: int = 0,
    **arguments: Any,
) -> Verdict:
    """Judge `result` as gemm's answer to these arguments, which are NumPy arrays and numbers.

    Small products are checked in full. Of a large one, sampled rows and columns are checked, and
    if it is a plain int32 product and `residual` is set, Freivalds' residual covers the rest.
    A narrow weight is given as its codes, with the scales and zero points that it was packed with.
    `exact_sums=True` allows float sums no error, for operands that hold small integers.
    A mismatch where the arguments leave float32's range is their fault, and raises an error.
    """
    if np.iscomplexobj(a):
        return _check_complex(np.asarray(result), np.asarray(a), np.asarray(b), c, seed, arguments)
    call = _Call(np.asarray(result), np.asarray(a), np.asarray(b), c, arguments)
    if np.shape(result) != call.shape:
        return Verdict(False, "shape", 0, f"the shape is {np.shape(result)}, not {call.shape}")
    random = np.random.default_rng(seed)
    blocks, checked = _sample(call, random)
    method = "every element"
    if checked < call.result.size:
        method = f"{checked:,} elements in sampled rows and columns"
    method += " against NumPy"

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        details = (pool.map if len(blocks) > 1 else map)(call.first_wrong, blocks)
        detail = next(filter(None, details), "")
        if residual and call.is_plain_int32 and checked < call.result.size and not detail:
            method += ", and a Freivalds residual over every element"
            checked = call.result.size
            for *batch, row in rows_with_residual(call.result, call.a, call.b, random, pool)[:1]:
                suspects = call.blocks_of_rows(tuple(batch), np.array([row]))
                detail = next(filter(None, map(call.first_wrong, suspects)))
    return Verdict(not detail, method, checked, detail)


def _check_complex(
    result: Array, a: Array, b: Array, c: Any, seed: int, given: dict[str, Any]
) -> Verdict:
    """Each half of the result is a real product, of both halves of `a` side by side."""
    alpha, beta = (complex(np.asarray(given.get(name, 1)).item()) for name in ("alpha", "beta"))
    wide, along_k = np.complex128, max(b.ndim - 2, 0)
    addends = [beta * np.asarray(c, wide)] if c is not None and beta else []
    addends += [np.asarray(given["bias"], wide)] if given.get("bias") is not None else []
    # alpha's halves stay apart, so that the bound allows for their cancelling.
    factors = [part for part in (alpha.real, 1j * alpha.imag) if part]
    left = np.concatenate([a.real, a.imag] * len(factors) or [a.real[..., :0]], -1)
    terms = [factor * unit * b.astype(wide) for factor in factors for unit in (1, 1j)]
    right = np.concatenate(terms or [np.take(b, [], along_k)], along_k)
    for name, half in (("real", np.real), ("imaginary", np.imag)):
        addend = half(sum(addends, np.zeros((), wide)))
        options = {"allow_tf32": given.get("allow_tf32", False), "seed": seed}
        verdict = check(half(result), left, half(right).astype(left.dtype), addend, **options)
        if not verdict.passed:
            return replace(verdict, detail=f"the {name} part of {verdict.detail}")
    return verdict


class _Block(NamedTuple):
    batch: tuple[int, ...]
    rows: Array | slice
    columns: Array | slice

    def of(self, array: Array) -> Array:
        """Its part of a result-shaped array. Dimensions that only repeat stay at size 1."""
        matrix = array[self.batch]
        rows = self.rows if matrix.strides[0] else slice(1)
        columns = self.columns if matrix.strides[1] else slice(1)
        part: Array = matrix[rows, columns]
        return part


class _Call:
    """A call's arrays as stacks of matrices."""

    def __init__(self, result: Array, a: Array, b: Array, c: Any, given: dict[str, Any]) -> None:
        unknown = given.keys() - {"beta", "block_a", "block_b", *_TERMS, *_OPTIONS, *_IGNORED}
        if unknown:
            raise TypeError(f"{min(unknown)} is not one of gemm's arguments")
        self._vector_axes = [axis for axis, array in ((-2, a), (-1, b)) if array.ndim == 1]
        self.a, self.b = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
        self.batch = np.broadcast_shapes(self.a.shape[:-2], self.b.shape[:-2])
        (self.m, self.k), self.n = self.a.shape[-2:], self.b.shape[-1]
        full_shape = (*self.batch, self.m, self.n)
        self.shape = self._as_given(full_shape)
        self.result = np.expand_dims(result, self._vector_axes)
        self._formula = Formula(
            result.dtype, **{name: given[name] for name in _OPTIONS if name in given}
        )

        self._blocks = Blocks(self.a, self.b, self.batch, given)
        terms = {name: np.asarray(given[name]) for name in _TERMS if given.get(name) is not None}
        for name, term in terms.items():
            if term.size == 1:
                terms[name] = term.reshape(())
            elif term.ndim == 1 and name in _BY_ROW:
                terms[name] = term[:, None]
        if "alpha" in terms and is_integer(terms["alpha"]) and terms["alpha"] == 1:
            del terms["alpha"]
        if c is not None:
            terms["c"] = np.expand_dims(np.broadcast_to(c, self.shape), self._vector_axes)
            terms["beta"] = np.asarray(given.get("beta", 1)).reshape(())
        self._terms = {name: np.broadcast_to(term, full_shape) for name, term in terms.items()}
        self.is_plain_int32 = (
            is_integer(a) and result.dtype == np.int32 and not (terms or given.get("activation"))
        )

    def _as_given(self, per_axis: tuple[int, ...]) -> tuple[int, ...]:
        """Without the axes that a 1-D operand leaves out of the result."""
        axes = range(-len(per_axis), 0)
        return tuple(int(per_axis[axis]) for axis in axes if axis not in self._vector_axes)

    def _runs(self, length: int, across: int) -> Iterator[slice]:
        step = max(_BLOCK_ELEMENTS // max(self.k, 8 * across), 16)
        return (slice(start, start + step) for start in range(0, length, step))

    def blocks_of_rows(self, batch: tuple[int, ...], rows: Array) -> list[_Block]:
        return [_Block(batch, rows, columns) for columns in self._runs(self.n, len(rows))]

    def blocks_of_columns(self, batch: tuple[int, ...], columns: Array) -> list[_Block]:
        return [_Block(batch, rows, columns) for rows in self._runs(self.m, len(columns))]

    def first_wrong(self, block: _Block) -> str:
        """A description of the block's first wrong element, or nothing."""
        a, b = (
            np.broadcast_to(x, self.batch + x.shape[-2:])[block.batch] for x in (self.a, self.b)
        )
        terms = {name: block.of(term) for name, term in self._terms.items()}
        a = a[block.rows]
        b = self._blocks.widened(b[:, block.columns], a.dtype, block.batch, block.columns)
        formula = self._formula._replace(block_scales=self._blocks.scales(*block))
        value, low, high = expected(a, b, terms, formula)
        with np.errstate(invalid="ignore"):
            got = self.result[block.batch][block.rows, block.columns].astype(np.float64)
            is_right = np.where(np.isnan(value), np.isnan(got), (low <= got) & (got <= high))
        if is_right.all():
            return ""
        at = row, column = tuple(np.argwhere(~is_right)[0])
        rows, columns = np.arange(self.m)[block.rows], np.arange(self.n)[block.columns]
        index = self._as_given((*block.batch, rows[row], columns[column]))
        own = {name: np.broadcast_to(term, got.shape)[at] for name, term in terms.items()}
        if step := beyond_float32(a[row], b[:, column], own, formula):
            raise ArgumentValueError(
                f"{step} at element {index}, outside the range of float32, in which this product "
                "is computed; rescale the arguments, or use float64 operands"
            )
        bound = max(high[at] - value[at], value[at] - low[at]) if low[at] < high[at] else 0
        digits = 17 if self.result.itemsize == 8 else 10
        return (
            f"element {index} is {got[at]:.{digits}g}, "
            f"expected {value[at]:.{digits}g} within {bound:.3g}"
        )


def _sample(call: _Call, random: np.random.Generator) -> tuple[list[_Block], int]:
    """The blocks to check, and how many elements they cover."""
    if call.result.size == 0:
        return [], 0
    work = call.m * call.n * (call.k + _ELEMENT_WORK) + _MATRIX_WORK
    chosen = _with_edges(prod(call.batch), max(_MOST_WORK // work, _SAMPLED_MATRICES), random)
    is_whole = len(chosen) * work <= _MOST_WORK
    blocks, checked = [], 0
    for index in chosen:
        batch = tuple(map(int, np.unravel_index(index, call.batch)))
        rows = _with_edges(call.m, call.m if is_whole else _SAMPLED_LINES, random)
        columns = _with_edges(call.n, call.n if is_whole else _SAMPLED_LINES, random)
        has_every_row, has_every_column = len(rows) == call.m, len(columns) == call.n
        wants_rows = not has_every_column or (has_every_row and call.m <= call.n)
        if wants_rows:
            blocks += call.blocks_of_rows(batch, rows)
        if not (wants_rows and has_every_row):
            blocks += call.blocks_of_columns(batch, columns)
        checked += call.m * call.n - (call.m - len(rows)) * (call.n - len(columns))
    return blocks, checked


def _with_edges(length: int, count: int, random: np.random.Generator) -> Array:
    """`count` sorted indices, the first and the last among them."""
    if length <= count:
        return np.arange(length)
    inner = 1 + random.choice(length - 2, count - 2, replace=False)
    return np.sort(np.concatenate([[0, length - 1], inner]))
