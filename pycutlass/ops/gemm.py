"""`gemm`."""

from collections.abc import Callable
from typing import Any

from pycutlass.model.errors import ArgumentTypeError
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.options import Options
from pycutlass.ops.call import Call
from pycutlass.ops.operands import as_array, as_block, as_number
from pycutlass.ops.request import Request, call_of, request_for, run

_OPTIONAL_OPERANDS = (
    *("scale_a", "scale_b", "zero_point_a", "zero_point_b"),
    *("bias", "out_scale", "out_zero_point", "out"),
)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    scale_a: Any = None,
    scale_b: Any = None,
    block_a: tuple[int, int] | None = None,
    block_b: tuple[int, int] | None = None,
    zero_point_a: Any = None,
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
    """A matrix product with a fused epilogue. Shapes are those of `numpy.matmul`.

        acc = (a - zero_point_a) @ (b - zero_point_b)
        y   = activation(alpha * scale_a * scale_b * acc + beta * c + bias)
        d   = convert(epilogue(y) / out_scale) + out_zero_point

    `scale_a` and `zero_point_a` are one value or one a row; `scale_b`, `zero_point_b` and `bias`
    are one value or one a column. With `block_a` or `block_b`, that many rows and columns of the
    operand share a scale. `b` may be narrower than a 16-bit `a`. The result is `out`, or else a new
    array of the same kind as `a`. `epilogue` is a function written in NumPy, which is fused; it may
    return several matrices and reductions. docs/api.md has every rule.
    """
    optional = (scale_a, scale_b, zero_point_a, zero_point_b, bias, out_scale, out_zero_point, out)
    if block_a is not None or block_b is not None:
        block_a, block_b = as_block(block_a), as_block(block_b)
    options = (
        activation,
        out_dtype,
        allow_tf32,
        fast_accum,
        batch_invariant,
        block_a,
        block_b,
        None,
        epilogue,
        kernel,
        device,
    )
    return run(formulate, _operands(a, b, c, alpha, beta, optional), options, stream)


def _operands(
    a: Any, b: Any, c: Any, alpha: Any, beta: Any, optional: tuple[Any, ...]
) -> dict[str, Any]:
    """Those that were given, by name."""
    values = {"a": a, "b": b}
    if type(alpha) is not int or alpha != 1:
        values["alpha"] = as_number("alpha", alpha)
    if c is not None:
        values["c"] = as_array(c)
        values["beta"] = as_number("beta", beta)
    for name, value in zip(_OPTIONAL_OPERANDS, optional):  # noqa: B905
        if value is not None:
            values[name] = value
    return values


def split_arguments(
    a: Any, b: Any, c: Any, arguments: dict[str, Any]
) -> tuple[dict[str, Any], Options]:
    """gemm's arguments as operands and options."""
    unknown = arguments.keys() - {"alpha", "beta", *_OPTIONAL_OPERANDS, *Options._fields}
    if unknown:
        raise ArgumentTypeError(f"{min(unknown)} is not one of gemm's arguments")
    optional = tuple(arguments.get(name) for name in _OPTIONAL_OPERANDS)
    values = _operands(a, b, c, arguments.get("alpha", 1), arguments.get("beta", 1), optional)
    options = Options(**{name: arguments[name] for name in Options._fields if name in arguments})
    return values, options._replace(
        block_a=as_block(options.block_a), block_b=as_block(options.block_b)
    )


def request(a: Any, b: Any, **rest: Any) -> Request:
    return request_for(formulate, {"a": a, "b": b}, rest)


def prepare(a: Any, b: Any, c: Any = None, **arguments: Any) -> Call:
    """Internal: what gemm would do with these arguments, before anything is compiled."""
    return call_of(Request(formulate, *split_arguments(a, b, c, arguments)))
