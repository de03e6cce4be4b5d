"""The interface's rules on shapes, vectors and types."""

import ml_dtypes
import numpy as np
import pytest
from support import SIMT, assert_equal, assert_passes_check, operands, product

from pycutlass.model.formulate.formula import ACTIVATIONS
from pycutlass.ops.gemm import prepare
from pycutlass.validation.conformance.operands import random_matrix


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((1, 1), (1, 1)),
        ((7,), (7,)),
        ((7,), (7, 5)),
        ((5, 7), (7,)),
        ((7,), (2, 3, 7, 5)),
        ((2, 3, 5, 7), (7,)),
        ((4, 5, 7), (7, 3)),
        ((5, 7), (4, 7, 3)),
        ((2, 1, 5, 7), (3, 7, 4)),
        ((2, 1, 3, 1, 5, 7), (2, 1, 2, 7, 4)),
        ((0, 7), (7, 5)),
        ((5, 7), (7, 0)),
        ((0,), (0,)),
        ((0, 5, 7), (7, 3)),
        ((1, 5, 7), (0, 7, 3)),
    ],
    ids=str,
)
def test_shapes_are_those_of_matmul(gemm, random, a_shape, b_shape):
    a, b = random_matrix(a_shape, "int8", random), random_matrix(b_shape, "int8", random)
    assert_equal(gemm(a, b), product(a, b), np.int32)


@pytest.mark.parametrize("shape", [(), (32,), (48, 1), (48, 32), (2, 1, 32), (2, 48, 32)], ids=str)
def test_c_broadcasts(gemm, random, shape):
    a, b = operands(random)
    a, c = np.stack([a, ~a]), random.integers(-99, 99, shape)
    assert_equal(gemm(a, b, c, beta=-3, kernel=SIMT), product(a, b) - 3 * c)


def test_c_may_be_a_number_and_follows_a_vector_result(gemm, random):
    a, b = operands(random)
    assert_equal(gemm(a, b, 5, kernel=SIMT), product(a, b) + 5)
    c = np.arange(48)
    assert_equal(gemm(a, b[:, 0], c, kernel=SIMT), product(a, b[:, 0]) + c)


@pytest.mark.parametrize("form", ["number", "one element", "flat", "matrix"])
def test_vectors_take_every_form(gemm, random, form):
    # Square, so that nothing but the argument's name says which way a flat vector runs.
    a, b = operands(random, 32, 32)
    names = ("scale_a", "zero_point_a", "scale_b", "zero_point_b", "bias")
    length = 32 if form in ("flat", "matrix") else 1
    full = {
        name: random.integers(2, 9, (length, 1) if name.endswith("_a") else (1, length))
        for name in names
    }
    as_given = {"number": np.ndarray.item, "matrix": np.array}.get(form, np.ravel)
    result = gemm(a, b, kernel=SIMT, **{name: as_given(value) for name, value in full.items()})
    sums = (a - full["zero_point_a"]) @ (b - full["zero_point_b"])
    assert_equal(result, full["scale_a"] * full["scale_b"] * sums + full["bias"], np.int32)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float64"]
)
def test_vectors_take_every_type(gemm, random, dtype):
    a, b = operands(random, dtype="float32")
    scale, bias = random.integers(0, 200, (2, 32)).astype(dtype)
    result = gemm(a, b, scale_b=scale, bias=bias, kernel=SIMT)
    assert_equal(result, product(a, b) * scale.astype(int) + bias.astype(int))


@pytest.mark.parametrize(
    ("dtype", "arguments", "expected"),
    [
        ("int8", {}, "int32"),
        ("uint8", {"alpha": 2, "bias": np.ones(32, np.int32), "zero_point_a": 1}, "int32"),
        ("int8", {"activation": "relu", "out_scale": 4}, "int32"),
        ("int8", {"activation": "gelu"}, "float32"),
        ("int8", {"alpha": 2.0}, "float32"),
        ("int8", {"c": np.ones(32, np.float16)}, "float32"),
        ("int8", {"scale_b": np.ones(32, np.float64)}, "float32"),
        ("float8_e4m3fn", {}, "bfloat16"),
        ("float8_e5m2", {}, "bfloat16"),
        ("float16", {"bias": np.ones(32, np.float32)}, "float16"),
        ("bfloat16", {}, "bfloat16"),
        ("float32", {"allow_tf32": True}, "float32"),
        ("float64", {}, "float64"),
        ("int8", {"out_dtype": "uint8"}, "uint8"),
        ("int8", {"out_dtype": "e4m3"}, "float8_e4m3fn"),
        ("int8", {"out_dtype": np.float16}, "float16"),
        ("int8", {"out_dtype": np.dtype("float64")}, "float64"),
        ("int8", {"out_dtype": ml_dtypes.bfloat16}, "bfloat16"),
        ("int8", {"out": np.empty((48, 32), np.float16)}, "float16"),
    ],
)
def test_the_result_type(emulator, random, dtype, arguments, expected):
    call = prepare(*operands(random, dtype=dtype), **arguments, device=emulator)
    assert call.result_type == expected


def test_an_integer_epilogue_is_exact_and_saturates(gemm):
    a, c = np.ones((4, 16), np.int8), np.array([[2**24 + 1], [2**31], [-(2**40)], [2**31 - 50]])
    result = gemm(a, a.T, c, alpha=3, kernel=SIMT)
    assert_equal(result[:, 0], [2**24 + 49, 2**31 - 1, -(2**31), 2**31 - 2], np.int32)


def test_ties_are_exact_when_integers_are_divided_by_an_integer(gemm):
    a, one = np.arange(-125, 128, 10, dtype=np.int8)[:, None], np.ones((1, 1), np.int8)
    assert_equal(gemm(a, one, alpha=7, out_scale=10), np.rint(7 * a.astype(int) / 10), np.int32)


def test_the_zero_point_is_added_after_rounding_and_before_saturating(gemm):
    a = np.array([[0.5], [1.5], [-200], [200], [np.nan], [np.inf], [-1e30]], np.float32)
    result = gemm(a, np.ones((1, 1), np.float32), out_zero_point=101, out_dtype="int8")
    assert_equal(result[:, 0], [101, 103, -99, 127, 101, 127, -128], np.int8)


@pytest.mark.parametrize(
    ("dtype", "largest"), [("float8_e4m3fn", 448), ("float8_e5m2", 57344), ("float16", np.inf)]
)
def test_float8_results_saturate_and_others_overflow(gemm, dtype, largest):
    a = np.array([[1e6], [-np.inf], [np.nan]], np.float32)
    result = gemm(a, np.ones((1, 1), np.float32), out_dtype=dtype)
    assert_equal(result[:, 0], [largest, -largest, np.nan], dtype)


def test_float16_sums_are_kept_in_float32(gemm):
    a = np.ones((2, 4097), np.float16)
    assert_equal(gemm(a, a.T, out_dtype="float32"), np.full((2, 2), 4097))


def test_float32_is_rounded_to_tf32_only_on_request(gemm):
    a, one = np.full((64, 64), 1 + 2**-20, np.float32), np.eye(64, dtype=np.float32)
    assert_equal(gemm(a, one), a)
    assert_equal(gemm(a, one, allow_tf32=True, kernel="mma"), np.ones((64, 64)))


def test_float64_keeps_every_bit(gemm):
    a = np.full((3, 2), 1 + 2**-50)
    assert_equal(gemm(a, np.ones((2, 3)), alpha=0.5), np.full((3, 3), 1 + 2**-50), np.float64)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_pytorchs(gemm, activation):
    x = np.append(np.linspace(-12, 12, 251), [-1e4, -100, 100, 1e4, np.nan]).astype(np.float32)
    a, b = x.reshape(16, 16), np.eye(16, dtype=np.float32)
    result = gemm(np.zeros_like(a), b, a, alpha=0, activation=activation)
    assert_passes_check(result, a, b, a, alpha=0, activation=activation)
    torch = pytest.importorskip("torch")
    options = {"approximate": "tanh"} if activation == "gelu_tanh" else {}
    function = getattr(torch.nn.functional, activation.removesuffix("_tanh"))
    expected = function(torch.from_numpy(a).double(), **options).numpy()
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)
