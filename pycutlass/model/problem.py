"""A product in one canonical form, whatever shapes and options the call had."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from pycutlass.model.epilogue import Axis, Epilogue
from pycutlass.model.operand import Operand
from pycutlass.model.types import COMPLEXES
from pycutlass.model.view import View

LARGEST_DIMENSION = 2**31 - 1024  # a tile that hangs over the edge must still count in an int32


@dataclass(frozen=True)
class Problem:
    """`a` is (*batch, m, k) and each weight is (*batch, n, k): all have K along their rows.

    A second weight (a gate's), `ends` (groups) and `a.window` (a convolution) are independent.
    """

    a: Operand
    weights: tuple[Operand, ...]
    out: View
    epilogue: Epilogue
    fast_accum: bool = False
    ends: View | None = None  # (1, groups): each inner batch has only its own group's rows

    @property
    def b(self) -> Operand:
        return self.weights[0]

    @property
    def is_plain(self) -> bool:
        return len(self.weights) == 1 and not (self.ends or self.a.window)

    @property
    def is_complex(self) -> bool:
        return self.out.dtype in COMPLEXES

    @property
    def can_swap(self) -> bool:
        return self.is_plain and not self.b.format.is_converted

    @property
    def m(self) -> int:
        return self.a.view.shape[-2]

    @property
    def n(self) -> int:
        return self.b.view.shape[-2]

    @property
    def k(self) -> int:
        return self.a.view.shape[-1]

    @property
    def batch(self) -> tuple[int, ...]:
        return self.a.view.shape[:-2]

    @property
    def results(self) -> int:
        return (1 if self.ends else prod(self.batch)) * self.m * self.n

    @property
    def multiply_adds(self) -> int:
        return self.results * self.k * (4 if self.is_complex else len(self.weights))

    def result_shaped(self) -> list[View]:
        arrays = (source.array for source in self.epilogue.sources.values())
        return [self.out, *filter(None, arrays)]

    def with_views(
        self, change: Callable[[View], View], of_weights: Callable[[View], View] | None = None
    ) -> "Problem":
        return Problem(
            self.a.with_view(change),
            tuple(weight.with_view(of_weights or change) for weight in self.weights),
            change(self.out),
            self.epilogue.with_views(change),
            self.fast_accum,
            self.ends,
        )

    def at(self, index: tuple[int, ...]) -> "Problem":
        """One of the problems that its first batch dimensions count."""
        if not index:
            return self
        part = self.with_views(lambda view: view.at(index))
        if window := self.a.window:
            window = replace(window, image=window.image.at(index).with_axis(0))
        return replace(part, a=replace(part.a, window=window))

    def parts(self) -> Iterator["Problem"]:
        """Kernels walk two batch dimensions. Any more are walked here."""
        return map(self.at, product(*map(range, self.batch[:-2])))

    def swapped(self) -> "Problem":
        """The same work as the transposed product, if it `can_swap`."""
        out, epilogue = self.out.transposed(), self.epilogue.transposed()
        return Problem(self.b, (self.a,), out, epilogue, self.fast_accum)

    def simplified(self) -> "Problem":
        """With as few batch dimensions as possible, but at least two, and the largest last."""
        problem = self if self.ends or self.a.window else self._with_fewest_batches()
        if not self.epilogue.returned:
            return problem
        return replace(problem, epilogue=problem.epilogue.with_vectors_staged(bool(self.a.window)))

    def _with_fewest_batches(self) -> "Problem":
        problem = self
        for axis in reversed(range(len(self.batch) - 1)):
            problem = problem._with_batches_merged(axis)
        problem = problem._with_batch_in_rows()
        if (missing := 2 - len(problem.batch)) >= 0:
            return problem.with_views(lambda view: view.broadcast_to((1,) * missing + view.shape))
        order = sorted(range(len(problem.batch)), key=problem.batch.__getitem__)
        return problem.with_views(lambda view: view.permuted(*order, -2, -1))

    def _weight_views(self) -> list[View]:
        return [view for weight in self.weights for view in weight.views]

    def _with_batches_merged(self, axis: int) -> "Problem":
        views = (*self.a.views, *self._weight_views(), *self.result_shaped())
        can_merge = all(view.can_merge(axis) for view in views)
        return self.with_views(lambda view: view.merged(axis)) if can_merge else self

    def _with_batch_in_rows(self) -> "Problem":
        """Many matrices times one weight are one tall matrix times that weight."""
        axis = len(self.batch) - 1
        by_column = (*self._weight_views(), *self.epilogue.arrays_along(Axis.COLUMN))
        if (
            axis < 0
            or any(view.strides[axis] for view in by_column)
            or self.batch[axis] * self.m > LARGEST_DIMENSION
            or not all(view.can_merge(axis) for view in (*self.a.views, *self.result_shaped()))
        ):
            return self
        return self.with_last_batch_in_rows()

    def with_last_batch_in_rows(self) -> "Problem":
        axis = len(self.batch) - 1
        return self.with_views(
            lambda view: view.merged(axis), lambda view: view.permuted(*range(axis), -2, -1)
        )
