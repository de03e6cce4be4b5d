"""gemm on complex64 and complex128."""

from itertools import product

import numpy as np
import pytest
from support import SIMT, assert_passes_check, on_device

import pycutlass
from pycutlass.ops.gemm import prepare
from pycutlass.validation.reference.check import check


def whole(random, shape, dtype="complex64"):
    """Small integers, whose sums are exact."""
    return (random.integers(-4, 5, shape) + 1j * random.integers(-4, 5, shape)).astype(dtype)


def assert_same(result, expected, dtype="complex64"):
    result = result.to_numpy() if hasattr(result, "to_numpy") else np.asarray(result)
    np.testing.assert_array_equal(result, np.asarray(expected, dtype), strict=True)


def in_order(array, order):
    return np.ascontiguousarray(array) if order == "C" else np.asfortranarray(array)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("shape", [(38, 22, 50), (2, 64, 90), (64, 2, 90), (40, 40, 2)], ids=str)
def test_every_layout_of_every_matrix(driver, random, dtype, shape):
    m, n, k = shape
    a, b = whole(random, (m, k), dtype), whole(random, (k, n), dtype)
    for orders in product("CF", repeat=3):
        left, right, out = map(in_order, (a, b, np.empty((m, n), dtype)), orders)
        assert_same(pycutlass.gemm(left, right, out=out, kernel=SIMT, device=driver), a @ b, dtype)


@pytest.mark.parametrize("layout", ["stepped", "reversed", "skewed_rows"])
def test_any_strides(driver, random, layout):
    a, b, c = (whole(random, shape) for shape in ((19, 33), (33, 21), (19, 21)))
    stored = [on_device(driver, each, layout) for each in (a, b, c)]
    assert_same(pycutlass.gemm(*stored, out=stored[2], kernel=SIMT), a @ b + c)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((7,), (7,)),
        ((5, 7), (7,)),
        ((7,), (3, 7, 5)),
        ((2, 1, 3, 4, 5), (3, 1, 5, 6)),
        ((4, 0), (0, 3)),
        ((0, 3), (3, 2)),
    ],
    ids=str,
)
def test_shapes_are_those_of_matmul(emulator, random, a_shape, b_shape):
    a, b = whole(random, a_shape), whole(random, b_shape)
    assert_same(pycutlass.gemm(a, b, c=1j, kernel=SIMT, device=emulator), a @ b + 1j)


def test_alpha_beta_c_and_bias_may_be_complex_or_real(driver, random):
    a, b = whole(random, (3, 18, 20)), whole(random, (20, 10))
    c, bias = whole(random, (18, 1)), whole(random, 10, "complex128")
    for alpha, beta, c, bias in (  # noqa: B020
        (2 - 1j, 3j, c, bias),
        (np.complex64(1j), -2, c.real, bias.imag.astype(np.int16)),
        (0, 1, c, 2 + 5j),
        (0.5, 0, c * np.nan, 3),
    ):
        result = pycutlass.gemm(
            a, b, c, alpha=alpha, beta=beta, bias=bias, kernel=SIMT, device=driver
        )
        assert_same(result, alpha * (a @ b) + (beta * c if beta else 0) + bias)


def test_the_result_may_overwrite_an_operand_or_its_addends_transpose(driver, random):
    a, b = whole(random, (2, 24, 24))
    stored = on_device(driver, a)
    assert_same(pycutlass.gemm(stored, b, out=stored, kernel=SIMT), a @ b)
    assert_same(
        pycutlass.gemm(b, b, stored.transpose((1, 0)), out=stored, kernel=SIMT), b @ b + (a @ b).T
    )


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_default_kernels_are_within_the_real_products_bound(driver, random, dtype):
    a, b = (random.standard_normal((rows, 600)).view(complex).astype(dtype) for rows in (150, 130))
    result = pycutlass.gemm(a, b.T, alpha=0.3 - 2j, device=driver)
    assert_passes_check(result, a, b.T, alpha=0.3 - 2j)
    result[7, 9] += 1j * abs(result).mean() * 1e4 * np.finfo(dtype).eps
    assert "imaginary part of element (7, 9)" in check(result, a, b.T, alpha=0.3 - 2j).detail


@pytest.mark.parametrize("order", "CF")
def test_a_large_matrix_times_a_vector_is_read_where_it_lies(emulator, order):
    matrix, vector = np.empty((1024, 1024), "complex64", order), np.empty(1024, "complex64")
    for operands in ((matrix, vector), (vector, matrix)):
        scratch = prepare(*operands, device=emulator).program.scratch
        assert sum(len(view.span) for view in scratch.values()) < matrix.nbytes / 8


A = np.ones((4, 4), "complex64")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b": A.real}, "convert one"),
        ({"a": A.real}, "convert one"),
        ({"b": A.astype(complex)}, "convert one"),
        ({"activation": "relu"}, "activation is only for real operands"),
        ({"scale_a": 2.0}, "scale_a is only for real operands"),
        ({"batch_invariant": True}, "batch_invariant is only for real operands"),
        ({"out_dtype": "float32"}, "use one of complex64"),
        ({"out": A.real.copy()}, "out has type float32, but a has type complex64"),
        ({"a": A.real, "b": A.real, "alpha": 1j}, "alpha is complex, which only gemm takes"),
        ({"a": A.real, "b": A.real, "c": A}, "c is complex"),
    ],
)
def test_what_has_no_complex_form_is_refused_by_name(gemm, changes, message):
    with pytest.raises(pycutlass.Error, match=message):
        gemm(**{"a": A, "b": A} | changes)


def test_the_other_operations_refuse_it(emulator):
    ends = np.array([4], np.int32)
    for call in (
        lambda: pycutlass.gated_gemm(A, A, A, device=emulator),
        lambda: pycutlass.grouped_gemm(A, A[None], ends, device=emulator),
        lambda: pycutlass.conv2d(A[None, None], A[None, None], device=emulator),
        lambda: pycutlass.pack(A, device=emulator),
    ):
        with pytest.raises(pycutlass.Error, match="is complex"):
            call()
