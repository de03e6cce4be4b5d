"""The check passes right results and catches small faults."""

import numpy as np
import pytest
from support import assert_passes_check, operands, product

from pycutlass.validation.reference.check import check

FLOAT_CALLS = [
    ("float16", "float16", {}),
    ("bfloat16", "bfloat16", {}),
    ("bfloat16", "float32", {}),
    ("float32", "float32", {}),
    ("float32", "float32", {"allow_tf32": True}),
    ("float64", "float64", {}),
    ("float8_e4m3fn", "bfloat16", {}),
    ("float8_e4m3fn", "bfloat16", {"fast_accum": True}),
]


def float_product(a, b, dtype):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype)


def chopped_product(a, b, bits, window):
    """As tensor cores add: 32 terms at once, cut to `bits` below the largest's leading bit."""
    terms = a.astype(np.float64)[:, None, :] * b.astype(np.float64).T
    total = np.zeros(terms.shape[:2], np.float32)
    for block in np.split(terms, terms.shape[2] // window, axis=2):
        running = np.zeros((*total.shape, 1))
        for step in np.split(block, window // 32, axis=2):
            addends = np.concatenate([running, step], axis=2)
            unit = 2.0 ** (np.frexp(abs(addends).max(axis=2, keepdims=True))[1] - 1 - bits)
            running = (np.trunc(addends / unit) * unit).sum(axis=2, keepdims=True)
        total += running[..., 0].astype(np.float32)
    return total


def test_an_integer_that_is_off_by_one_is_named(random):
    a, b = operands(random)
    result = product(a, b).astype(np.int32)
    verdict = check(result, a, b)
    assert (verdict.passed, verdict.elements_checked, verdict.detail) == (True, 48 * 32, "")
    result[17, 5] += 1
    verdict = check(result, a, b)
    assert not verdict.passed
    assert (
        verdict.detail
        == f"element (17, 5) is {result[17, 5]}, expected {result[17, 5] - 1} within 0"
    )


@pytest.mark.parametrize(("dtype", "out", "options"), FLOAT_CALLS)
def test_a_dropped_k_tile_is_caught(random, dtype, out, options):
    a, b = operands(random, k=4096, dtype=dtype, whole=False)
    assert_passes_check(float_product(a, b, out), a, b, **options)
    dropped = 128 // a.itemsize
    assert not check(float_product(a[:, dropped:], b[dropped:], out), a, b, **options).passed


@pytest.mark.parametrize(("dtype", "out", "options"), FLOAT_CALLS)
def test_one_wrong_term_is_caught(random, dtype, out, options):
    a, b = operands(random, k=1024, dtype=dtype, whole=False)
    wrong = a.copy()
    wrong[3, 100] += 1
    assert "element (3, " in check(float_product(wrong, b, out), a, b, **options).detail


def test_less_precision_passes_only_when_it_was_asked_for(random):
    a, b = operands(random, k=256, dtype="float32", whole=False)
    cut = [(matrix.view(np.uint32) & 0xFFFFE000).view(np.float32) for matrix in (a, b)]
    assert_passes_check(float_product(*cut, "float32"), a, b, allow_tf32=True)
    assert not check(float_product(*cut, "float32"), a, b).passed

    a, b = (abs(matrix) for matrix in operands(random, 8, 8, 8192, "float8_e4m3fn", whole=False))
    assert_passes_check(chopped_product(a, b, 13, 8192), a, b, fast_accum=True)
    assert not check(chopped_product(a, b, 13, 8192), a, b).passed


@pytest.mark.parametrize("k", [32, 128, 2048])
@pytest.mark.parametrize("signs", [np.positive, np.abs], ids=["mixed", "positive"])
def test_a_tensor_cores_own_rounding_passes(random, signs, k):
    a, b = map(signs, operands(random, k=k, dtype="float8_e5m2", whole=False))
    assert_passes_check(chopped_product(a, b, 13, min(k, 128)), a, b)
    assert_passes_check(chopped_product(a, b, 13, k), a, b, fast_accum=True)
    a, b = map(signs, operands(random, k=k, dtype="float16", whole=False))
    assert_passes_check(chopped_product(a, b, 24, k), a, b)


def test_a_scaled_integer_may_differ_only_at_a_near_tie():
    a, b = np.array([[5], [6]], np.int8), np.ones((1, 1), np.int8)

    def passes(*values):
        return check(np.array(values, np.int8)[:, None], a, b, alpha=0.1).passed

    assert [passes(0, 1), passes(1, 1), passes(2, 1), passes(0, 0)] == [True, True, False, False]


def test_nan_must_be_exactly_where_it_belongs():
    a, b = np.array([[1], [np.nan]], np.float32), np.ones((1, 1), np.float32)
    assert check(a, a, b).passed
    assert not check(np.ones_like(a), a, b).passed
    assert not check(np.full_like(a, np.nan), a, b).passed


def test_a_wrong_shape_fails_and_an_unknown_argument_is_refused(random):
    a, b = operands(random)
    assert "not (48, 32)" in check(product(a, b).T, a, b).detail
    with pytest.raises(TypeError, match="scale is not one of gemm's arguments"):
        check(product(a, b), a, b, scale=2)


@pytest.mark.parametrize("batch", [(), (5000,)], ids=["large", "many"])
def test_a_large_product_is_sampled_and_the_residual_covers_the_rest(random, batch):
    side = 4 if batch else 1600
    a, b = random.integers(-128, 128, (2, *batch, side, side), np.int8)
    result = float_product(a, b, np.int32)
    full, sampled = check(result, a, b), check(result, a, b, residual=False)
    assert (full.passed, sampled.passed) == (True, True)
    assert ("Freivalds" in full.method, "Freivalds" in sampled.method) == (True, False)
    assert 0 < sampled.elements_checked < full.elements_checked == result.size

    inside = (*(777 for _ in batch), side // 2, side // 3)
    result[inside] ^= np.int32(-(2**31))
    assert check(result, a, b, residual=False).passed
    assert f"element {inside}" in check(result, a, b).detail
    for corner in (0, -1):
        spoiled = result.copy()
        spoiled.flat[corner] += 1
        assert not check(spoiled, a, b, residual=False).passed
