"""What only a call's addresses and numbers can show."""

from collections.abc import Mapping, Sequence

import numpy as np

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.problem import Problem
from pycutlass.model.rows import span_at
from pycutlass.model.types import INT32
from pycutlass.model.view import Argument, Number, View
from pycutlass.runtime.replay import Words


def number_limits(operands: Mapping[str, Argument], problem: Problem) -> dict[str, range]:
    """Of zero points on the host, and of the integers in a user's function."""
    types = {
        **dict.fromkeys(("zero_point_a", "zero_point_b", "zero_point_w"), INT32),
        "zero_point_x": problem.a.view.dtype,
        "out_zero_point": problem.out.dtype,
    }
    return {
        name: range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
        for name, dtype in types.items()
        if isinstance(operands.get(name), Number)
    } | {name: each.allowed for name, each in problem.epilogue.sources.items() if each.allowed}


def check_limits(limits: Mapping[str, range], slots: Sequence[str], words: Words) -> None:
    for name, allowed in limits.items():
        if not allowed.start <= (number := words[slots.index(name)]) < allowed.stop:
            raise ArgumentValueError(
                f"{name} is {number}; it must be from {allowed.start} to {allowed[-1]}"
            )


class Overlaps:
    """Finds the inputs that may share memory with `out`. `c` may safely be `out` itself."""

    def __init__(
        self, out: View, operands: Mapping[str, Argument], slots: Sequence[str], rows: int
    ) -> None:
        self._out, (start, stop) = slots.index("out"), span_at(out, rows)
        # For each input, how far after `out` it may start and still overlap, and safely.
        self._inputs: list[tuple[str, int, range, int | None]] = []
        for name, view in operands.items():
            if name == "out" or not isinstance(view, View) or view.packing:  # its memory is ours
                continue
            if view.size and out.size:
                first, last = span_at(view, rows)
                is_twin = name == "c" and (last - first, view.strides) == (
                    stop - start,
                    out.strides,
                )
                clashing = range(start - last + 1, stop - first)
                safe = start - first if is_twin else None
                self._inputs.append((name, slots.index(name), clashing, safe))

    def __call__(self, words: Words) -> tuple[str, ...]:
        found: tuple[str, ...] = ()
        for name, word, clashing, safe in self._inputs:
            if (distance := words[word] - words[self._out]) in clashing and distance != safe:
                found += (name,)
        return found
