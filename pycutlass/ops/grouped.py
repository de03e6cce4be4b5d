"""`grouped_gemm`."""

from collections.abc import Callable
from typing import Any

from pycutlass.model.formulate.grouped import formulate_grouped
from pycutlass.ops.call import Call
from pycutlass.ops.request import Request, call_of, request_for, run


def grouped_gemm(
    a: Any,
    b: Any,
    ends: Any,
    *,
    alpha: float = 1,
    scale_a: Any = None,
    scale_b: Any = None,
    block_a: tuple[int, int] | None = None,
    block_b: tuple[int, int] | None = None,
    zero_point_b: Any = None,
    bias: Any = None,
    activation: str | None = None,
    epilogue: Callable[[Any], Any] | None = None,
    out_scale: Any = None,
    out_zero_point: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    allow_tf32: bool = False,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    kernel: str | None = None,
    device: Any = None,
    stream: Any = None,
) -> Any:
    """Rows `ends[g - 1]` to `ends[g]` of `a` (M, K), times `b[g]` (K, N), with gemm's epilogue.

    `ends` is read on the device. `scale_b` and `bias` may differ from group to group. Rows after
    the last end are zeros. docs/layers.md has every rule.
    """
    return run(*request(**locals()), stream)


def request(a: Any, b: Any, ends: Any, **rest: Any) -> Request:
    return request_for(formulate_grouped, {"a": a, "b": b, "ends": ends}, rest)


def prepare(a: Any, b: Any, ends: Any, **arguments: Any) -> Call:
    """Internal: what grouped_gemm would do with these arguments, before anything is compiled."""
    return call_of(request(a, b, ends, **arguments))
