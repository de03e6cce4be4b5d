"""A layer's sizes: all of a problem's but the number of rows, which changes from call to call."""

from math import prod
from typing import NamedTuple

from pycutlass.model.epilogue import Axis, outputs_of
from pycutlass.model.problem import Problem
from pycutlass.model.view import View


class Geometry(NamedTuple):
    n: int
    k_bytes: int
    matrices: int  # or groups
    a_row_bytes: int  # in memory, for each row and over all the matrices
    weight_bytes: int
    is_grouped: bool
    is_swapped: bool  # the result lies so that only the transposed product stores it well
    can_split: bool

    @classmethod
    def of(cls, problem: Problem) -> "Geometry":
        a, window = problem.a.view, problem.a.window
        k_bytes = problem.a.format.bytes_of(problem.k)
        if window:
            pixels = min(prod(window.stride), prod(window.filters.shape[2:4]))
            a_row_bytes = problem.batch[-1] * pixels * window.pixel_bytes
        else:
            a_row_bytes = _distinct_matrices(a) * k_bytes
        row_stride, column_stride = map(abs, problem.out.strides[-2:])
        return cls(
            problem.n,
            k_bytes,
            problem.batch[-1] if window else prod(problem.batch),
            a_row_bytes,
            sum(
                _distinct_matrices(each.view) * problem.n * each.format.bytes_of(problem.k)
                for each in problem.weights
            ),
            problem.ends is not None,
            problem.can_swap
            and (
                problem.n == 1 or 0 < row_stride < column_stride or _only_reduces_columns(problem)
            ),
            len(problem.batch) <= 2 and len(problem.weights) == 1 and not problem.ends,
        )

    def weight_size(self, swapped: bool) -> tuple[int, int]:
        """The arguments of `Spec.for_weight`."""
        return self.k_bytes, 0 if swapped or self.is_grouped else self.n * self.matrices


def rows_of(problem: Problem) -> int:
    """A convolution has one for each pixel of the result, however those are batched."""
    return problem.m * (prod(problem.batch[:-1]) if problem.a.window else 1)


def _only_reduces_columns(problem: Problem) -> bool:
    """A warp has more of a row than of a column, so a row's reduction has fewer parts."""
    matrices, reductions = outputs_of(problem.epilogue.root)
    return not matrices and all(each.axis is Axis.COLUMN for each in reductions)


def _distinct_matrices(view: View) -> int:
    return prod(size for size, step in zip(view.shape[:-2], view.strides, strict=False) if step)
