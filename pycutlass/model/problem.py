"""A product in one canonical form, whatever shapes and options the call had."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

from pycutlass.model.types import FLOAT32, DType
from pycutlass.model.view import View, ceil_div
from pycutlass.model.window import Window

ACTIVATIONS = ("relu", "leaky_relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish")
SCALE_TERMS = ("row_scale", "column_scale", "column_up_scale")
LARGEST_DIMENSION = 2**31 - 1024  # a tile that hangs over the edge must still count in an int32


@dataclass(frozen=True)
class Term:
    """A value for each result: an array broadcast to the result's shape, times some numbers."""

    array: View | None = None
    numbers: tuple[str, ...] = ()  # slots

    def with_view(self, change: Callable[[View], View]) -> "Term":
        return Term(self.array and change(self.array), self.numbers)


@dataclass(frozen=True)
class Problem:
    """`a` is (*batch, m, k) and `b` is (*batch, n, k): both have K along their rows.

    `terms` holds those present of: c, row_scale, column_scale, row_bias, column_bias, out_scale,
    out_zero_point, row_zero_point, column_zero_point, row_sum, column_sum, column_up_scale and
    column_up_bias. At most one of `up`, `ends` and `window` is present.
    """

    a: View
    b: View
    out: View
    terms: dict[str, Term]
    math: DType  # what the epilogue computes in
    activation: str | None = None
    allow_tf32: bool = False
    fast_accum: bool = False
    up: View | None = None  # a gated product's other weight, shaped like b
    ends: View | None = None  # (1, groups): each inner batch has only its own group's rows
    window: Window | None = None  # a convolution's, whose `a` gives only a type and a shape

    @property
    def is_plain(self) -> bool:
        return not (self.up or self.ends or self.window)

    @property
    def m(self) -> int:
        return self.a.shape[-2]

    @property
    def n(self) -> int:
        return self.b.shape[-2]

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def batch(self) -> tuple[int, ...]:
        return self.a.shape[:-2]

    @property
    def tallest_group(self) -> int:
        """A guess, as the ends are on the device: few groups have over twice the mean's rows."""
        return min(2 * ceil_div(self.m, self.batch[1]), self.m) if self.ends else self.m

    @property
    def results(self) -> int:
        return (1 if self.ends else prod(self.batch)) * self.m * self.n

    @property
    def multiply_adds(self) -> int:
        return self.results * self.k * (2 if self.up else 1)

    @property
    def may_round_to_tf32(self) -> bool:
        return self.allow_tf32 and self.a.dtype == FLOAT32

    @property
    def has_zero_points(self) -> bool:
        return "row_zero_point" in self.terms or "column_zero_point" in self.terms

    def result_shaped(self) -> list[View]:
        return [self.out, *(term.array for term in self.terms.values() if term.array)]

    def _with_results(self, change: Callable[[View], View]) -> "Problem":
        terms = {name: term.with_view(change) for name, term in self.terms.items()}
        return replace(self, out=change(self.out), terms=terms)

    def with_views(self, change: Callable[[View], View]) -> "Problem":
        return replace(self._with_results(change), a=change(self.a))._with_weights(change)

    def _with_weights(self, change: Callable[[View], View]) -> "Problem":
        return replace(self, b=change(self.b), up=self.up and change(self.up))

    def at(self, index: tuple[int, ...]) -> "Problem":
        """One of the problems that its first batch dimensions count."""
        window = self.window
        if window and index:
            window = replace(window, image=window.image.at(index).with_axis(0))
        return replace(self.with_views(lambda view: view.at(index)), window=window)

    def swapped(self) -> "Problem":
        """The same work as the transposed product."""
        turned = self._with_results(View.transposed)
        terms = {_other_side(name): term for name, term in turned.terms.items()}
        return replace(turned, a=self.b, b=self.a, terms=terms)

    def simplified(self) -> "Problem":
        """With as few batch dimensions as possible, but at least two, and the largest last."""
        if self.ends or self.window:
            return self
        problem = self
        for axis in reversed(range(len(self.batch) - 1)):
            if all(v.can_merge(axis) for v in (problem.a, problem.b, *problem.result_shaped())):
                problem = problem._with_batches_merged(axis)
        problem = problem._with_batch_in_rows()
        while len(problem.batch) < 2:
            problem = problem.with_views(lambda view: view.with_axis(0))
        if len(problem.batch) == 2:
            return problem
        order = sorted(range(len(problem.batch)), key=problem.batch.__getitem__)
        return problem.with_views(lambda view: view.permuted(*order, -2, -1))

    def _with_batches_merged(self, axis: int) -> "Problem":
        return self.with_views(lambda view: view.merged(axis))

    def _with_batch_in_rows(self) -> "Problem":
        """Many matrices times one weight are one tall matrix times that weight."""
        axis = len(self.batch) - 1
        by_column = [t.array for name, t in self.terms.items() if t.array and "column" in name]
        if (
            axis < 0
            or any(view.strides[axis] for view in (self.b, *by_column))
            or self.batch[axis] * self.m > LARGEST_DIMENSION
            or not all(view.can_merge(axis) for view in (self.a, *self.result_shaped()))
        ):
            return self
        return self.with_last_batch_in_rows()

    def with_last_batch_in_rows(self) -> "Problem":
        axis = len(self.batch) - 1
        merged = replace(self._with_results(lambda view: view.merged(axis)), a=self.a.merged(axis))
        return merged._with_weights(lambda view: view.permuted(*range(axis), -2, -1))


def _other_side(name: str) -> str:
    side, separator, rest = name.partition("_")
    return {"row": "column", "column": "row"}.get(side, side) + separator + rest
