"""Each operator's result, without its values: what `torch.compile` traces with.

Sizes may be symbolic. Only what a result's shape needs is checked here; the real call checks all.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate.type_rules import result_type
from pycutlass.model.operand import stored_bytes
from pycutlass.model.types import INT4, parse_type
from pycutlass.model.view import Argument, Number, View
from pycutlass.ops.quantize import valid_block
from pycutlass.planning.quantize import results_of


def gemm(a: Any, b: Any, **arguments: Any) -> Any:
    return a.new_empty(_product_shape(a=a, b=b), dtype=_result_type(a, arguments))


def gated_gemm(x: Any, w_gate: Any, w_up: Any, activation: str = "silu", **arguments: Any) -> Any:
    dtype = _result_type(x, {**arguments, "activation": activation})
    return x.new_empty(_product_shape(x=x, w_gate=w_gate), dtype=dtype)


def grouped_gemm(a: Any, b: Any, ends: Any, **arguments: Any) -> Any:
    _check_rank(2, a=a)
    _check_rank(3, b=b)
    return a.new_empty((a.shape[0], b.shape[2]), dtype=_result_type(a, arguments))


_gated_grouped_gemm = grouped_gemm


def conv2d(
    x: Any,
    w: Any,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    **arguments: Any,
) -> Any:
    _check_rank(4, x=x, w=w)
    if len(stride) != 2 or len(dilation) != 2 or min(*stride, *dilation) < 1:
        raise ArgumentValueError(
            f"stride is {stride} and dilation is {dilation}; each must be a positive int or a pair"
        )
    axes = zip(x.shape[2:], w.shape[2:], stride, padded_sides(padding), dilation, strict=True)
    height, width = (
        (size + sum(sides) - spacing * (taps - 1) - 1) // step + 1
        for size, taps, step, sides, spacing in axes
    )
    dtype = _result_type(x, arguments)
    return x.new_empty((x.shape[0], height, width, w.shape[0]), dtype=dtype).permute(0, 3, 1, 2)


def quantize(x: Any, dtype: Any = None, block: Any = None) -> tuple[Any, Any]:
    types = getattr(torch, dtype) if isinstance(dtype, str) else dtype or torch.int8, torch.float32
    results = results_of(tuple(x.shape), x.stride(), valid_block(block, x.ndim))
    codes, scales = (
        x.new_empty(shape, dtype=of).permute(axes) if block else x.new_empty(shape, dtype=of)
        for of, (shape, axes) in zip(types, results, strict=True)
    )
    return codes, scales


def pack(b: Any, dtype: str = "int4") -> Any:
    *batch, k, n = b.shape
    return b.new_empty((*batch, n, stored_bytes(INT4, k)), dtype=torch.uint8).mT


def padded_sides(padding: Sequence[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """An operator's padding, which is flat, as ((top, bottom), (left, right))."""
    match padding:
        case (rows, columns):
            return (rows, rows), (columns, columns)
        case (top, bottom, left, right):
            return (top, bottom), (left, right)
    raise ArgumentValueError(
        f"padding is {padding}; use an int, (rows, columns) or (top, bottom, left, right)"
    )


def check_devices(arguments: Mapping[str, Any]) -> None:
    """One meta tensor is enough to bring a call here, where a real result would hold no values."""
    tensors = {name: each for name, each in arguments.items() if isinstance(each, torch.Tensor)}
    if not next(iter(tensors.values())).is_meta and any(it.is_meta for it in tensors.values()):
        raise ArgumentValueError(
            "the input has values, but a weight is on the meta device; load the model first, as "
            "with load_state_dict(..., assign=True)"
        )


def _check_rank(rank: int, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        if tensor.ndim != rank:
            raise ArgumentValueError(f"{name} has {tensor.ndim} dimensions; it must have {rank}")


def _product_shape(**operands: Any) -> tuple[Any, ...]:
    for name, operand in operands.items():
        if not operand.ndim:
            raise ArgumentValueError(f"{name} is a single number; it needs one dimension or more")
    a, b = (operand.shape for operand in operands.values())
    return (*torch.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _result_type(leading: Any, arguments: Mapping[str, Any]) -> Any:
    operands: dict[str, Argument] = {
        name: View.dense(name, parse_type(name, value.dtype), ())
        for name, value in arguments.items()
        if isinstance(value, torch.Tensor)
    }
    for name in ("alpha", "beta") if "c" in operands else ("alpha",):
        is_integer = isinstance(arguments.get(name, 1), int | torch.SymInt)
        operands[name] = Number(is_integer, is_zero=False, is_one=False)
    dtype = parse_type("the first operand", leading.dtype)
    result = result_type(dtype, operands, arguments.get("activation"), arguments.get("out_dtype"))
    return getattr(torch, result.name)
