"""What only a call's addresses and numbers can show, and its descriptions cannot."""

from collections.abc import Mapping

import numpy as np

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.problem import Problem
from pycutlass.model.types import INT32
from pycutlass.model.view import Number, Operand, View
from pycutlass.runtime.parameter_block import Words


def check_zero_points(operands: Mapping[str, Operand], problem: Problem, words: Words) -> None:
    ranges = {
        **dict.fromkeys(("zero_point_a", "zero_point_b", "zero_point_w"), INT32),
        "zero_point_x": problem.a.dtype,
        "out_zero_point": problem.out.dtype,
    }
    for name, dtype in ranges.items():
        if isinstance(operands.get(name), Number):
            limits = np.iinfo(dtype)
            if not limits.min <= words[name] <= limits.max:
                raise ArgumentValueError(
                    f"{name} is {words[name]}; it must be from {limits.min} to {limits.max}"
                )


def overwritten_by(out: View, operands: Mapping[str, Operand], words: Words) -> frozenset[str]:
    """The inputs that may share memory with `out`. `c` may safely be `out` itself."""

    def bounds(view: View) -> tuple[int, int]:
        return words[view.slot] + view.span.start, words[view.slot] + view.span.stop

    start, stop = bounds(out)
    return frozenset(
        name
        for name, view in operands.items()
        if isinstance(view, View)
        and max(start, bounds(view)[0]) < min(stop, bounds(view)[1])
        and not (
            name in ("c", "out") and (bounds(view), view.strides) == (bounds(out), out.strides)
        )
    )
