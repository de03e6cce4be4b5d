"""One small call of each operation, for rules that must hold in all of them."""

from typing import NamedTuple

import numpy as np
import pytest
from support import SIMT

import pycutlass


def _planned(a, b, **arguments):
    """Called three times, since a plan on tensors takes a shorter path once it has run."""
    options = {name: arguments.pop(name) for name in ("out", "stream") if name in arguments}
    planned = pycutlass.plan(a, b, **arguments)
    return [planned(a, b, **options) for _ in range(3)][-1]


class Operation(NamedTuple):
    """Its first operand is float32. With that all `v`, every result is `gain * v`."""

    function: object
    shapes: tuple
    result: tuple
    gain: float
    bias: str | None = "bias"

    def arrays(self, first=1):
        operands = [np.ones(shape, np.float32) for shape in self.shapes]
        operands[0] *= first
        return operands + [np.array([8, 16], np.int32)] * (self.function is pycutlass.grouped_gemm)

    def __call__(self, *arrays, **arguments):
        if self.function is pycutlass.quantize:
            return pycutlass.quantize(*arrays, **arguments)[1]
        if self.function is pycutlass.gated_gemm:
            # The gate is 1 whatever x is.
            gate = {"scale_gate": 0, "bias_gate": 1, "activation": None}
            return self.function(*arrays, kernel=SIMT, **gate | arguments)
        return self.function(*arrays, kernel=SIMT, **arguments)


_PAIR = ((16, 64), (64, 32))
PRODUCTS = {
    "gemm": Operation(pycutlass.gemm, _PAIR, (16, 32), 64),
    "plan": Operation(_planned, _PAIR, (16, 32), 64),
    "gated_gemm": Operation(pycutlass.gated_gemm, (*_PAIR, (64, 32)), (16, 32), 64, "bias_up"),
    "grouped_gemm": Operation(pycutlass.grouped_gemm, ((16, 64), (2, 64, 32)), (16, 32), 64),
    "conv2d": Operation(pycutlass.conv2d, ((1, 16, 5, 5), (32, 16, 2, 2)), (1, 32, 4, 4), 64),
}
OPERATIONS = PRODUCTS | {
    "quantize": Operation(pycutlass.quantize, ((16, 64),), (16, 1), 1 / 127, None)
}


def each_of(operations):
    return pytest.mark.parametrize("operation", operations.values(), ids=operations)
