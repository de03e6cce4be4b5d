"""What the product operators run: the library's functions, given their arguments by name."""

from collections.abc import Callable, Hashable
from typing import Any

import pycutlass
from pycutlass.ops import conv, gated, grouped
from pycutlass.ops.gemm import request as gemm_request
from pycutlass.ops.request import Request, described_call, run
from pycutlass.runtime.compiling import BACKGROUND
from pycutlass.torch import fakes

_MOST_LAYERS = 256  # past this, the second operands are surely not weights
_OF_OPERATORS = frozenset(("weight_dtype", "zero_point_gate", "zero_point_up"))


def _compiling_ahead(
    function: Callable[..., Any], request: Callable[..., Request]
) -> Callable[..., Any]:
    """The first call with a weight of some shape sends its other kernels to the background."""
    seen: set[Hashable] = set()

    def call(**arguments: Any) -> Any:
        # Only the operators take 4-bit codes in a plain tensor, and zero points beside them.
        is_public = _OF_OPERATORS.isdisjoint(arguments)
        result = function(**arguments) if is_public else run(*request(**arguments), None)
        x, weight, *_ = arguments.values()
        # One row is lowered apart from all other numbers of rows.
        layer = (weight.shape, x.dtype, result.dtype, len(arguments), x.numel() == x.shape[-1])
        if layer not in seen and len(seen) < _MOST_LAYERS:
            seen.add(layer)
            done = described_call(*request(**arguments))[0]
            if BACKGROUND.serves(done.driver):
                choices = done.lowering.choices_beside(done.choice)
                BACKGROUND.compile(map(done.lowering.program, choices), done.driver)
        return result

    return call


def gated_request(*matrices: Any, activation: str = "silu", **arguments: Any) -> Request:
    return gated.request(*matrices, activation=activation, **arguments)


def _gated_grouped(**arguments: Any) -> Any:
    return run(*gated_grouped_request(**arguments), None)


def gated_grouped_request(*matrices: Any, activation: str = "silu", **arguments: Any) -> Request:
    return grouped.request(*matrices, activation=activation, **arguments)


gated_grouped_gemm = _compiling_ahead(_gated_grouped, gated_grouped_request)
_convolve = _compiling_ahead(pycutlass.conv2d, conv.request)


def _conv2d(padding: Any = (0, 0), **arguments: Any) -> Any:
    # Detached, because autograd forbids in-place changes to a view that an operator returned.
    return _convolve(**arguments, padding=fakes.padded_sides(padding)).detach()


PRODUCTS: dict[str, Callable[..., Any]] = {
    "gemm": _compiling_ahead(pycutlass.gemm, gemm_request),
    "gated_gemm": _compiling_ahead(pycutlass.gated_gemm, gated_request),
    "grouped_gemm": _compiling_ahead(pycutlass.grouped_gemm, grouped.request),
    "conv2d": _conv2d,
}
