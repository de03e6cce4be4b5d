"""`conv2d`."""

from collections.abc import Callable
from typing import Any

from pycutlass.model.formulate.conv import Convolution
from pycutlass.ops.call import Call
from pycutlass.ops.operands import permuted
from pycutlass.ops.request import Request, call_of, request_for, run


def conv2d(
    x: Any,
    w: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    c: Any = None,
    alpha: float = 1,
    beta: float = 1,
    scale_x: Any = None,
    scale_w: Any = None,
    zero_point_x: Any = None,
    zero_point_w: Any = None,
    bias: Any = None,
    activation: str | None = None,
    epilogue: Callable[[Any], Any] | None = None,
    out_scale: Any = None,
    out_zero_point: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    allow_tf32: bool = False,
    kernel: str | None = None,
    device: Any = None,
    stream: Any = None,
) -> Any:
    """A convolution of `x` (N, C, H, W) with `w` (K, C / groups, R, S), with gemm's epilogue.

    Padding stands for `zero_point_x`. The result has shape (N, K, P, Q), and a new one is
    channels-last in memory. docs/layers.md has every rule.
    """
    result = run(*request(**locals()), stream)
    if isinstance(result, tuple):
        return tuple(each if each is out else permuted(each, (0, 3, 1, 2)) for each in result)
    return result if out is not None else permuted(result, (0, 3, 1, 2))


def request(
    x: Any,
    w: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    **rest: Any,
) -> Request:
    return request_for(Convolution.of(stride, padding, dilation, groups), {"x": x, "w": w}, rest)


def prepare(x: Any, w: Any, **arguments: Any) -> Call:
    """Internal: what conv2d would do with these arguments, before anything is compiled."""
    return call_of(request(x, w, **arguments))
