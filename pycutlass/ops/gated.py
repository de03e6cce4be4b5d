"""`gated_gemm`."""

from typing import Any

from pycutlass.model.formulate.gated import formulate_gated
from pycutlass.ops.call import Call
from pycutlass.ops.request import Request, call_of, request_for, run


def gated_gemm(
    x: Any,
    w_gate: Any,
    w_up: Any,
    *,
    activation: str | None = "silu",
    scale_x: Any = None,
    scale_gate: Any = None,
    scale_up: Any = None,
    block_x: tuple[int, int] | None = None,
    block_w: tuple[int, int] | None = None,
    bias_gate: Any = None,
    bias_up: Any = None,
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
    """`activation(x @ w_gate) * (x @ w_up)` in one kernel, each product with its scales and bias.

    `x` is (..., K) and both weights are (K, N). docs/layers.md has every rule.
    """
    return run(*request(**locals()), stream)


def request(x: Any, w_gate: Any, w_up: Any, **rest: Any) -> Request:
    return request_for(formulate_gated, {"x": x, "w_gate": w_gate, "w_up": w_up}, rest)


def prepare(x: Any, w_gate: Any, w_up: Any, **arguments: Any) -> Call:
    """Internal: what gated_gemm would do with these arguments, before anything is compiled."""
    return call_of(request(x, w_gate, w_up, **arguments))
