"""The built-in formula, as an epilogue's expression.

    acc = (a - zero_point_a) @ (b - zero_point_b)
    y   = activation(scale_a * scale_b * acc + beta * c + bias)       alpha is part of scale_a
    d   = convert(y / out_scale) + out_zero_point

A gated product multiplies y by `scale_a * scale_up * (a @ w_up) + bias_up`. A user's function takes
y, and each matrix that it returns goes on to the last line.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce

from pycutlass.model.epilogue import (
    Accumulator,
    Axis,
    Depth,
    Epilogue,
    Node,
    Operation,
    Scalar,
    Source,
    Tile,
    Vector,
)
from pycutlass.model.types import FLOAT32, DType, accumulator_type

ACTIVATIONS = ("relu", "leaky_relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish")

# The formula's vectors, and the arguments that give them. Tuning files hold these names.
VECTORS = {
    "row_scale": (Axis.ROW, ("scale_a", "scale_x")),
    "column_scale": (Axis.COLUMN, ("scale_b", "scale_w", "scale_gate")),
    "row_zero_point": (Axis.ROW, ("zero_point_a", "zero_point_x")),
    "column_zero_point": (Axis.COLUMN, ("zero_point_b", "zero_point_w")),
    "column_bias": (Axis.COLUMN, ("bias", "bias_gate")),
    "up_scale": (Axis.COLUMN, ("scale_up",)),
    "up_bias": (Axis.COLUMN, ("bias_up",)),
    "packed_scale": (Axis.COLUMN, ("packed_scale",)),
    "packed_up_scale": (Axis.COLUMN, ("packed_up_scale",)),
    "out_scale": (Axis.NEITHER, ("out_scale",)),
    "out_zero_point": (Axis.NEITHER, ("out_zero_point",)),
}
PRODUCT_VECTORS = (
    "row_scale",
    "column_scale",
    "packed_scale",
    "row_zero_point",
    "column_zero_point",
)


def built_in_epilogue(
    sources: Mapping[str, Source],
    operands: DType,
    math: DType,
    out: DType,
    activation: str | None,
    is_gated: bool,
    fuse: Callable[[Node, Callable[[Node], Node]], Node] | None = None,
) -> Epilogue:
    """Whatever has no source is left out."""
    kind, accumulators = math.name, accumulator_type(operands).name

    def apply(function: str, *arguments: Node) -> Node:
        return Operation(function, kind, arguments)

    def given(name: str, kind: str = kind) -> Node | None:
        return Vector(name, kind, VECTORS[name][0]) if name in sources else None

    def scale_with(*names: str) -> Node | None:
        scales = [scale for name in ("row_scale", *names) if (scale := given(name))]
        return reduce(partial(apply, "multiply"), scales) if scales else None

    def affine(value: Node, scale: Node | None, bias: Node | None) -> Node:
        value = apply(f"widen_to<{kind}>", value)
        if scale and bias:
            return apply("multiply_add", value, scale, bias)
        other = scale or bias
        return apply("multiply" if scale else "add", value, other) if other else value

    y = _without_zero_points(
        Accumulator(0, accumulators),
        given("row_zero_point", "int32"),
        given("column_zero_point", "int32"),
    )
    scale = scale_with("column_scale", "packed_scale")
    bias, out_scale = given("column_bias"), given("out_scale")
    only_scales = not (bias or "c" in sources or activation or is_gated or fuse)
    if only_scales and scale and out_scale and math == FLOAT32:
        # ONNX's QLinearMatMul divides the scales and multiplies once. Ties must fall as there.
        scale, out_scale = apply("divide", scale, out_scale), None
    if scale or out_scale or not only_scales or "out_zero_point" in sources:
        y = affine(y, scale, bias)
    if "c" in sources and (c := sources["c"].array):
        addend = apply(f"widen_to<{kind}>", Tile("c", c.dtype.name))
        y = apply("multiply_add", Scalar("beta", kind), addend, y)
    if activation:
        y = apply(f"activate<Activation::{activation}>", y)
    if is_gated:
        up_scale = scale_with("up_scale", "packed_up_scale")
        up = affine(Accumulator(1, accumulators), up_scale, given("up_bias"))
        y = apply("multiply", y, up)

    def finish(value: Node) -> Node:
        zero_point = given("out_zero_point")
        if value.type != kind and (out_scale or (zero_point and math.kind == "f")):
            value = apply(f"widen_to<{kind}>", value)
        if out_scale:
            makes_codes = math == FLOAT32 and out.itemsize == 1
            divisor = (
                Operation("CodeScale", "CodeScale", (out_scale,)) if makes_codes else out_scale
            )
            value = apply("divide", value, divisor)
        if not zero_point:
            return value
        return Operation(f"saturate<{out.name}, {value.type}>", out.name, (value, zero_point))

    return Epilogue(fuse(y, finish) if fuse else finish(y), math, sources)


def _without_zero_points(products: Node, p: Node | None, q: Node | None) -> Node:
    """(a - p) . (b - q) = a . b - p sum(b) - q (sum(a) - K p), in wrapping arithmetic."""

    def less(value: Node, first: Node | None, second: Node) -> Node:
        return Operation("subtract_product", "int32", (value, first, second)) if first else value

    a_sums, b_sums = (
        Vector(f"{axis.value}_sum", "int32", axis, sums_operand=True)
        for axis in (Axis.ROW, Axis.COLUMN)
    )
    return less(less(products, p, b_sums), q, less(a_sums, p, Depth()))
