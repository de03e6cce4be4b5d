"""What only a call's addresses and numbers can show, and a cache of launches by them."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.problem import Problem
from pycutlass.model.rows import span_at
from pycutlass.model.types import INT32
from pycutlass.model.view import Argument, Number, View
from pycutlass.runtime.parameter_block import Bindings

MOST_CACHED_BINDINGS = 2048

# A key starts with a serial number and not with its owner, which it would keep alive.
remembered: OrderedDict[tuple[Any, ...], Any] = OrderedDict()


def remember(key: tuple[Any, ...], value: Any) -> Any:
    if len(remembered) >= MOST_CACHED_BINDINGS:
        remembered.popitem(last=False)
    remembered[key] = value
    return value


def zero_point_limits(operands: Mapping[str, Argument], problem: Problem) -> dict[str, range]:
    """Of those that are numbers on the host."""
    types = {
        **dict.fromkeys(("zero_point_a", "zero_point_b", "zero_point_w"), INT32),
        "zero_point_x": problem.a.view.dtype,
        "out_zero_point": problem.out.dtype,
    }
    return {
        name: range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
        for name, dtype in types.items()
        if isinstance(operands.get(name), Number)
    }


def check_limits(limits: Mapping[str, range], bindings: Bindings) -> None:
    for name, allowed in limits.items():
        if not allowed.start <= bindings[name] < allowed.stop:
            raise ArgumentValueError(
                f"{name} is {bindings[name]}; it must be from {allowed.start} to {allowed[-1]}"
            )


def overwritten_by(
    out: View, operands: Mapping[str, Argument], bindings: Bindings, rows: int
) -> frozenset[str]:
    """The inputs that may share memory with `out`. `c` may safely be `out` itself."""

    def bounds(view: View) -> tuple[int, int]:
        (start, stop), address = span_at(view, rows), bindings[view.slot]
        return address + start, address + stop

    start, stop = own = bounds(out)
    return frozenset(
        name
        for name, view in operands.items()
        if name != "out"
        and isinstance(view, View)
        and max(start, (other := bounds(view))[0]) < min(stop, other[1])
        and not (name == "c" and (other, view.strides) == (own, out.strides))
    )
