"""What the product operators run: the library's functions, given their arguments by name."""

from collections.abc import Callable, Hashable
from typing import Any

import pycutlass
from pycutlass.ops import conv, gated, grouped
from pycutlass.ops.call import Call
from pycutlass.ops.gemm import prepare
from pycutlass.runtime.compiling import BACKGROUND
from pycutlass.torch import fakes

_MOST_LAYERS = 256  # past this, the second operands are surely not weights


def _compiling_ahead(run: Callable[..., Any], prepare: Callable[..., Call]) -> Callable[..., Any]:
    """The first call with a weight of some shape sends its other kernels to the background."""
    seen: set[Hashable] = set()

    def call(**arguments: Any) -> Any:
        result = run(**arguments)
        x, weight, *_ = arguments.values()
        # One row is lowered apart from all other numbers of rows.
        layer = (weight.shape, x.dtype, result.dtype, len(arguments), x.numel() == x.shape[-1])
        if layer not in seen and len(seen) < _MOST_LAYERS:
            seen.add(layer)
            done = prepare(**arguments)
            if BACKGROUND.serves(done.driver):
                choices = done.lowering.choices_beside(done.choice)
                BACKGROUND.compile(map(done.lowering.program, choices), done.driver)
        return result

    return call


_convolve = _compiling_ahead(pycutlass.conv2d, conv.prepare)


def _conv2d(padding: Any = (0, 0), **arguments: Any) -> Any:
    # Detached, because autograd forbids in-place changes to a view that an operator returned.
    return _convolve(**arguments, padding=fakes.padded_sides(padding)).detach()


PRODUCTS: dict[str, Callable[..., Any]] = {
    "gemm": _compiling_ahead(pycutlass.gemm, prepare),
    "gated_gemm": _compiling_ahead(pycutlass.gated_gemm, gated.prepare),
    "grouped_gemm": _compiling_ahead(pycutlass.grouped_gemm, grouped.prepare),
    "conv2d": _conv2d,
}
