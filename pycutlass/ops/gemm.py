"""`gemm` and `plan`."""

from typing import Any

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate import Options
from pycutlass.model.view import View
from pycutlass.ops.call import Call, call_for
from pycutlass.ops.operands import as_array, as_number, describe
from pycutlass.runtime.devices import requested_device

_OPTIONAL_OPERANDS = (
    *("out", "scale_a", "scale_b", "zero_point_a", "zero_point_b"),
    *("bias", "out_scale", "out_zero_point"),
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
    zero_point_a: Any = None,
    zero_point_b: Any = None,
    bias: Any = None,
    activation: str | None = None,
    out_scale: Any = None,
    out_zero_point: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    allow_tf32: bool = False,
    fast_accum: bool = False,
    kernel: str | None = None,
    device: Any = None,
    stream: Any = None,
) -> Any:
    """A matrix product with a fused epilogue. Shapes are those of `numpy.matmul`.

        acc = (a - zero_point_a) @ (b - zero_point_b)
        y   = activation(alpha * scale_a * scale_b * acc + beta * c + bias)
        d   = convert(y / out_scale) + out_zero_point

    `scale_a` and `zero_point_a` are one value or one a row; `scale_b`, `zero_point_b` and `bias`
    are one value or one a column. The result is `out`, or else a new array of the same kind as
    `a`. docs/api.md has every rule.
    """
    optional = (out, scale_a, scale_b, zero_point_a, zero_point_b, bias, out_scale, out_zero_point)
    values = _operands(a, b, c, alpha, beta, optional)
    descriptions, words = describe(values)
    options = Options(
        activation, out_dtype, allow_tf32, fast_accum, kernel, requested_device(device)
    )
    return call_for(tuple(values), descriptions, options).run(values, words, stream)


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


def _split(a: Any, b: Any, c: Any, arguments: dict[str, Any]) -> tuple[dict[str, Any], Options]:
    """gemm's arguments as operands and options."""
    unknown = arguments.keys() - {"alpha", "beta", *_OPTIONAL_OPERANDS, *Options._fields}
    if unknown:
        raise ArgumentTypeError(f"{min(unknown)} is not one of gemm's arguments")
    optional = tuple(arguments.get(name) for name in _OPTIONAL_OPERANDS)
    values = _operands(a, b, c, arguments.get("alpha", 1), arguments.get("beta", 1), optional)
    return values, Options(
        **{name: arguments[name] for name in Options._fields if name in arguments}
    )


def prepare(a: Any, b: Any, c: Any = None, **arguments: Any) -> Call:
    """Internal: what gemm would do with these arguments, before anything is compiled."""
    values, options = _split(
        a, b, c, {**arguments, "device": requested_device(arguments.get("device"))}
    )
    return call_for(tuple(values), describe(values)[0], options)


class Plan:
    """What `pycutlass.plan` returns. `kernel` and `device` say what it chose.

    Call it as gemm, with arrays of the examples' shapes and types. What a call leaves out is taken
    from the examples, except for `out`: without it the result is a new array.
    """

    def __init__(self, a: Any, b: Any, c: Any, stream: Any, arguments: dict[str, Any]) -> None:
        example = prepare(a, b, c, **arguments)
        with example.driver.activated():
            example.load()
        self.kernel: str = example.choice.name
        self.device: str = example.driver.info.label
        self._example, self._c, self._stream = example, c, stream
        settled = {"out": None, "out_dtype": example.result.dtype, "device": example.driver}
        self._arguments = arguments | settled
        self._values, self._options = _split(None, None, c, self._arguments)
        self._latest: tuple[Any, Call] = (None, example)

    def __call__(
        self, a: Any, b: Any, c: Any = None, *, out: Any = None, stream: Any = None, **changes: Any
    ) -> Any:
        if changes or c is not None:
            values, options = _split(a, b, self._c if c is None else c, self._arguments | changes)
        else:
            values, options = {**self._values, "a": a, "b": b}, self._options
        if out is not None:
            values["out"] = out
        descriptions, words = describe(values)
        seen, call = self._latest
        if descriptions != seen or options is not self._options:
            call = self._checked(call_for(tuple(values), descriptions, options))
            if options is self._options:
                self._latest = (descriptions, call)
        return call.run(values, words, self._stream if stream is None else stream)

    def _checked(self, call: Call) -> Call:
        for name, operand in call.operands.items():
            example = self._example.operands.get(name)
            if (
                isinstance(operand, View)
                and isinstance(example, View)
                and (operand.shape, operand.dtype) != (example.shape, example.dtype)
            ):
                raise ArgumentValueError(
                    f"{name} is {operand.dtype.name} of shape {operand.shape}, but the plan is "
                    f"for {example.dtype.name} of shape {example.shape}; make another plan"
                )
        return call

    def __repr__(self) -> str:
        return f"<plan for {self.kernel} on {self.device}>"


def plan(a: Any, b: Any, c: Any = None, *, stream: Any = None, **arguments: Any) -> Plan:
    """Check, choose and compile for gemm's arguments, and return a callable. Nothing is run."""
    return Plan(a, b, c, stream, arguments)
