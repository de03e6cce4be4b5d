"""Runs a product with a user's epilogue, and holds it to the same function run by NumPy."""

import numpy as np

import pycutlass

DIRECT = "simt_4x4x16_direct"  # the quickest to compile


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def on_host(result):
    return result.to_numpy() if hasattr(result, "to_numpy") else np.asarray(result)


def assert_like_numpy(results, function, y, dtype="float32", rtol=0.0, atol=0.0):
    """`y` has the epilogue's type. Whole matrices have `dtype`."""
    with np.errstate(all="ignore"):
        wanted = function(y.copy())
    assert isinstance(results, tuple) == isinstance(wanted, tuple)
    for result, expected in zip(map(on_host, as_tuple(results)), as_tuple(wanted), strict=True):
        expected = np.asarray(expected)
        with np.errstate(all="ignore"):
            expected = expected.astype(dtype) if expected.shape == y.shape else expected
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        if rtol or atol:
            np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol, atol)
        else:
            np.testing.assert_array_equal(result.astype(float), expected.astype(float))


def through_gemm(driver, y, function, kernel=DIRECT, **options):
    """With any values for y, as `c` of a product of zeros."""
    a, b = (np.zeros((*y.shape[:-2], size, 16), y.dtype) for size in y.shape[-2:])
    return pycutlass.gemm(a, b.mT, y, epilogue=function, kernel=kernel, device=driver, **options)
