"""Agreement with ONNX's QLinearMatMul."""

import numpy as np
import pytest
from support import SIMT, assert_equal, operands

import pycutlass

# gemm's names for the operator's inputs, in the operator's order.
INPUTS = (
    *("a", "scale_a", "zero_point_a", "b", "scale_b", "zero_point_b"),
    *("out_scale", "out_zero_point"),
)


def quantised_layer(random, dtype, scales):
    a, b = operands(random, 64, 64, 96, dtype)
    middle = 128 if dtype == "uint8" else 0
    zero_points = [np.array(middle + offset, dtype) for offset in (-3, 5, 11)]
    (scale_a, scale_b, out_scale), (p, q, r) = map(np.float32, scales), zero_points
    return dict(zip(INPUTS, (a, scale_a, p, b, scale_b, q, out_scale, r), strict=True))


def before_rounding(layer):
    a = layer["a"].astype(np.int32) - layer["zero_point_a"]
    b = layer["b"].astype(np.int32) - layer["zero_point_b"]
    return (a @ b).astype(np.float32) * (layer["scale_a"] * layer["scale_b"] / layer["out_scale"])


@pytest.mark.parametrize("scales", [(0.0066, 0.00705, 0.0207), (0.125, 0.25, 16)], ids=["", "ties"])
def test_every_element_is_what_the_specification_gives_in_float32(family_gemm, random, scales):
    layer = quantised_layer(random, "uint8", scales)
    expected = np.clip(np.rint(before_rounding(layer)) + layer["out_zero_point"], 0, 255)
    assert {0, 255} < set(expected.flat)
    assert_equal(family_gemm(**layer, out_dtype="uint8"), expected, np.uint8)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_onnxs_reference_agrees(emulator, random, dtype):
    helper = pytest.importorskip("onnx.helper")
    reference = pytest.importorskip("onnx.reference")
    layer = quantised_layer(random, dtype, (0.0066, 0.00705, 0.1107))
    node = helper.make_node("QLinearMatMul", list(INPUTS), ["y"])
    feeds = {name: np.asarray(value) for name, value in layer.items()}
    (expected,) = reference.ReferenceEvaluator(node).run(None, feeds)
    result = pycutlass.gemm(**layer, out_dtype=dtype, kernel=SIMT, device=emulator)
    # The reference multiplies in float64, which can fall on the other side of a near tie.
    is_clear = abs(before_rounding(layer) % 1 - 0.5) > 1e-4
    assert is_clear.mean() > 0.99
    assert_equal(result[is_clear], expected[is_clear], dtype)


@pytest.mark.parametrize("out_scale", [0.3, -7, 1e-30, 1e-44, 3e38, np.inf])
def test_codes_are_those_of_true_division_whatever_the_magnitudes(driver, out_scale):
    with np.errstate(over="ignore", invalid="ignore"):
        halves = (np.arange(-300, 300) / 2 * out_scale).astype(np.float32)
        bias = np.append(halves, np.float32([np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-45]))
        expected = np.nan_to_num(np.rint(bias / np.float32(out_scale)).clip(-128, 127))
    a, b = np.zeros((1, 4), np.int8), np.zeros((4, len(bias)), np.int8)
    scale = np.array(out_scale, np.float32)
    codes = pycutlass.gemm(
        a, b, bias=bias, out_scale=scale, out_dtype="int8", kernel=SIMT, device=driver
    )
    assert_equal(codes[0], expected, np.int8)
