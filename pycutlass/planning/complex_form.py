"""A complex product as one bare product, with passes around it: see kernels/complex_pass.cuh.

Most kernels multiply complex values as they are. For complex64 on the tensor cores, the product is
made real. One operand, X, is then read where it lies as real numbers, and the other is Y. If X runs
along K, its real and imaginary parts take turns there, and each of Y's rows is written out as two:
y and i y, conjugated. The real product is then the complex one. If X runs along its rows, they take
turns as rows, and so do Y's. The real product then has all four products of parts, which a pass
adds up.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from pycutlass.model.epilogue import Source
from pycutlass.model.kernel import Constant, Kernel, TypeName
from pycutlass.model.operand import Format, Operand
from pycutlass.model.problem import Problem
from pycutlass.model.types import COMPLEX64, DType, real_type
from pycutlass.model.view import View
from pycutlass.planning.passes import Scratch
from pycutlass.planning.signature import bare_epilogue
from pycutlass.planning.steps import ComplexStep, Step

_THREADS, _THREAD_ROWS = 256, 4


class ComplexForm(NamedTuple):
    before: list[Step]
    problem: Problem
    after: list[Step]

    @property
    def passes(self) -> list[Step]:
        return self.before + self.after

    @property
    def moved_bytes(self) -> int:
        """By its passes."""
        steps = (step for step in self.passes if isinstance(step, ComplexStep))
        return sum(len(view.span) for step in steps for view in step.views.values())


def is_made_real(problem: Problem, family: str) -> bool:
    return problem.out.dtype == COMPLEX64 and family != "simt"


def native_form(
    problem: Problem, scratch: Scratch, overwritten: Collection[str] = ()
) -> ComplexForm:
    """If K is 0, its problem is not to be run, and nor is a real form's."""
    passes, out = _Passes(scratch, problem.out.dtype), problem.out
    sources = passes.safe_sources(problem, overwritten)
    a, b = (
        Operand(view, Format(view.dtype, view.dtype.name, is_conjugate=view.is_conjugate))
        for view in (problem.a.view, problem.b.view)
    )
    sums = out if _is_bare(problem) else scratch.take(out.dtype, out.shape)
    after = [] if sums is out else _steps(sums if problem.k else None, out, sources)
    bare = Problem(a, (b,), replace(sums, is_padded=False), bare_epilogue(out.dtype))
    return ComplexForm(passes.steps, bare, after)


def real_form(problem: Problem, scratch: Scratch, overwritten: Collection[str] = ()) -> ComplexForm:
    """In whichever way moves the fewest values."""
    ways = product((problem, problem.swapped()), (False, True))
    problem, by_rows = min(ways, key=lambda way: _values_moved(*way))
    passes = _Passes(scratch, problem.out.dtype)
    x, y, out = problem.a.view, problem.b.view, problem.out
    sources = passes.safe_sources(problem, overwritten)
    if by_rows:
        y = y if _runs_along(y, -2) else passes.copied(y.transposed()).transposed()
        a, b = (_as_real(each.transposed()).transposed() for each in (x, y))
        sums = scratch.take(out.dtype, (*out.shape[:-2], 2 * problem.m, problem.n))
        sums = replace(sums, is_conjugate=y.is_conjugate)
    else:
        x = x if _runs_along(x, -1) else passes.copied(x)
        a, b = _as_real(x), _as_real(passes.halved(y, x.is_conjugate))
        sums = out if _is_direct(problem) else scratch.take(out.dtype, out.shape)
    source = sums if problem.k else None
    after = [] if sums is out else _steps(source, out, sources, x.is_conjugate)
    form, sums = problem.a.format, _as_real(replace(sums, is_padded=False))
    real = Problem(Operand(a, form), (Operand(b, form),), sums, bare_epilogue(sums.dtype))
    return ComplexForm(passes.steps, real, after)


def _runs_along(view: View, axis: int) -> bool:
    return view.shape[axis] == 1 or view.strides[axis] == view.dtype.itemsize


def _is_bare(problem: Problem) -> bool:
    return problem.k > 0 and not (problem.epilogue.sources or problem.out.is_conjugate)


def _is_direct(problem: Problem) -> bool:
    """Whether the real product can store the result itself."""
    return _is_bare(problem) and _runs_along(problem.out, -1)


def _values_moved(problem: Problem, by_rows: bool) -> float:
    """More than a real product would move."""
    x, y, results = problem.a.view, problem.b.view, problem.out.size
    x_values, y_values = (each.without_repeats(kept=2).size for each in (x, y))
    if not by_rows:
        copying = 0 if _runs_along(x, -1) else 2 * x_values
        return copying + 4 * y_values + (0 if _is_direct(problem) else 2 * results)
    if not _runs_along(x, -2):
        return float("inf")
    return (0 if _runs_along(y, -2) else 2 * y_values) + 4 * results


def _as_real(view: View) -> View:
    """Its rows must be contiguous."""
    dtype = real_type(view.dtype)
    shape, strides = (*view.shape[:-1], 2 * view.shape[-1]), (*view.strides[:-1], dtype.itemsize)
    return replace(view, dtype=dtype, shape=shape, strides=strides, is_conjugate=False)


class _Passes:
    """Those before the product. What is broadcast over the batch is written once."""

    def __init__(self, scratch: Scratch, dtype: DType) -> None:
        self._scratch, self._dtype = scratch, dtype
        self.steps: list[Step] = []

    def safe_sources(self, problem: Problem, overwritten: Collection[str]) -> Mapping[str, Source]:
        epilogue = problem.epilogue
        return epilogue.with_views(
            lambda view: self.copied(view) if view.slot in overwritten else view
        ).sources

    def copied(self, view: View) -> View:
        source = view.without_repeats(kept=2)
        target = self._scratch.take(self._dtype, source.shape)
        self.steps += _steps(source, target, {})
        return target.broadcast_to(view.shape)

    def halved(self, view: View, other_is_conjugate: bool) -> View:
        """The real part of x y is x times conj(y) as real vectors, and the rest is with i conj(y).

        For the conjugate of x, it is with y and with -i y.
        """
        source = view.without_repeats(kept=2)
        rows = (2 * view.shape[-2], view.shape[-1])
        target = self._scratch.take(self._dtype, (*source.shape[:-2], *rows))
        written = replace(target, is_conjugate=not other_is_conjugate)
        self.steps += _steps(source, written, {}, other_is_conjugate)
        return target.broadcast_to((*view.shape[:-2], *rows))


def _steps(
    source: View | None,
    target: View,
    sources: Mapping[str, Source],
    other_is_conjugate: bool = False,
) -> list[Step]:
    """Whichever of the two has more rows is halved."""
    if target.size == 0:
        return []
    given = {"source": source, "c": sources.get("c", Source()).array, "target": target}
    given["bias"] = sources.get("column_bias", Source()).array
    views = {name: view for name, view in given.items() if view}
    rows = min(view.shape[-2] for view in views.values())
    numbers = {name: sources.get(name, Source()).numbers for name in ("alpha", "beta")}
    numbers["offset"] = sources.get("column_bias", Source()).numbers
    constants: dict[str, Constant] = {
        "has_offset": bool(numbers["offset"]),
        "Real": TypeName(real_type(target.dtype).name),
        "halves_source": source is not None and source.shape[-2] > rows,
        "halves_target": target.shape[-2] > rows,
        "threads": _THREADS,
        "thread_rows": _THREAD_ROWS,
    }
    for name in ("source", "c", "bias"):
        constants[name.title()] = TypeName(views.get(name, target).dtype.name)
        constants[f"has_{name}"] = name in views
    header, items = "kernels/complex_pass.cuh", tuple(constants.items())
    kernel = Kernel("complex_pass", header, "ComplexPass", "ComplexParameters", items, _THREADS)
    return [
        ComplexStep(
            kernel,
            {name: view.at(index) for name, view in views.items()},
            numbers,
            rows,
            _THREAD_ROWS,
            other_is_conjugate,
        )
        for index in product(*map(range, target.shape[:-4]))
    ]
