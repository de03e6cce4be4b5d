"""A user's epilogue does what NumPy does with the same function, element by element."""

import operator
import re
from random import Random

import ml_dtypes
import numpy as np
import pytest
from fused import DIRECT, assert_like_numpy, through_gemm
from support import ROOT, kernels_for, operands, product

import pycutlass
from pycutlass.model.function import UFUNCS

SPECIAL = [0.0, 1, -1, 0.5, -0.5, 2, -2.5, 3, 7.25, -30, 88, 1e-30, 1e30, np.inf, -np.inf, np.nan]
EXACT_IN_FLOATS = {
    *("add", "subtract", "multiply", "divide", "sqrt", "square", "reciprocal", "fmod", "remainder"),
    *("floor_divide", "floor", "ceil", "trunc", "rint", "maximum", "minimum", "fmax", "fmin"),
}


def ufunc_named(name):
    return getattr(np, name, None) or getattr(pytest.importorskip("scipy.special"), name)


def in_fours(dtype):
    """The ufuncs that NumPy works out in that type."""
    code = np.dtype(dtype).char
    names = [name for name in UFUNCS if not hasattr(np, name) and code in "fd"]
    names += [
        name
        for name in UFUNCS
        if any(types.startswith(code) for types in getattr(getattr(np, name, None), "types", ()))
    ]
    names.sort(key=EXACT_IN_FLOATS.__contains__)
    return [(dtype, tuple(names[start : start + 4])) for start in range(0, len(names), 4)]


def test_every_ufunc_has_a_definition():
    text = (ROOT / "ptx/epilogue/ufuncs.cuh").read_text()
    assert [name for name in UFUNCS if not re.search(rf"\b{name}[(,)]", text)] == []


@pytest.mark.parametrize(("dtype", "names"), in_fours("float32") + in_fours("float64"), ids=str)
def test_every_ufunc_of_floats_on_every_pair_of_special_values(driver, dtype, names):
    other = np.array(SPECIAL, dtype)
    y, ufuncs = np.tile(other[:, None], len(other)), tuple(map(ufunc_named, names))

    def function(y):
        return tuple(ufunc(*(y, other)[: ufunc.nin]) for ufunc in ufuncs)

    rtol = 0 if EXACT_IN_FLOATS.issuperset(names) else 8 * np.finfo(dtype).eps
    atol = rtol and np.finfo(dtype).tiny
    assert_like_numpy(through_gemm(driver, y, function), function, y, dtype, rtol, atol)


@pytest.mark.parametrize(("dtype", "names"), in_fours("int8") + in_fours("int64")[::2], ids=str)
def test_every_ufunc_of_integers_wraps_as_numpys_does(driver, dtype, names):
    other = np.array([0, 1, -1, 2, -2, 3, 7, -7, 8, 63, 64, 100, 127, -128], dtype)
    y = np.tile(other[:, None], len(other)).astype(float)

    def applied(name, x):
        # NumPy refuses a negative power, and leaves the reciprocal of 0 undefined.
        x = np.where(x == 0, 5, x) if name == "reciprocal" else x
        second = np.maximum(other, 0) if name == "power" else other
        return getattr(np, name)(*(x, second)[: getattr(np, name).nin])

    def function(y):
        return tuple(applied(name, y.astype(dtype)) for name in names)

    assert_like_numpy(through_gemm(driver, y, function), function, y, "float64")


def test_types_follow_numpys_rules(driver, random):
    y = random.standard_normal((9, 12)).astype("float32")
    halves, doubles = random.standard_normal(12).astype("float16"), random.standard_normal(12)
    brains = random.standard_normal((9, 1)).astype(ml_dtypes.bfloat16)
    small, mask = random.integers(0, 256, (9, 1), np.uint8), random.random(12) < 0.5

    def matrices(y):
        return (
            y * 0.1 + (halves * halves + 0.1),
            y.astype(ml_dtypes.bfloat16) + brains * brains,
            (y + doubles) * np.float64(1 / 3) - doubles,
            np.where(mask + (y > 0), small + 200, -y) + (small < 1000),
        )

    def reductions(y):
        return (y > 0).sum(-1), (y + doubles).max(-1), (y > 1).max(-2), (y > 0).argmax(-1)

    for function in (matrices, reductions):
        assert_like_numpy(through_gemm(driver, y, function), function, y)


def test_clip_round_abs_and_operators_in_place(driver, random):
    y = np.array([SPECIAL] * 4, "float32")
    lowest = random.standard_normal((4, 1)).astype("float32")

    def function(y):
        twice = alias = y * 2
        alias += np.float64(0.1)
        return np.clip(y, lowest, 2), y.clip(max=0.5), np.round(abs(y)), twice

    assert_like_numpy(through_gemm(driver, y, function), function, y)


EXACT_UNARY = (operator.neg, abs, np.square, np.floor, np.sign, lambda x: np.sqrt(abs(x)))
EXACT_BINARY = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.mod),
    *(np.maximum, np.minimum, lambda x, z: np.where(x > z, x, 2 * z), lambda x, z: x * (z <= 0.5)),
    lambda x, z: np.clip(x, -3, z),
)


def random_function(seed, m, n):
    """Of operations that round exactly, so that NumPy's bits are the only right ones."""
    choose, random = Random(seed), np.random.default_rng(seed)
    shapes = [(), (n,), (m, 1), (1, n), (m, n)]
    types = ("float32", "float32", "float64", "float16", "int8", "int32")
    arrays = [
        np.asarray(random.normal(0, 3, choose.choice(shapes))).astype(choose.choice(types))
        for _ in range(4)
    ]

    def draw(depth):
        if depth == 0:
            return lambda y: y
        inner, kind = draw(depth - 1), choose.random()
        if kind < 0.2:
            unary = choose.choice(EXACT_UNARY)
            return lambda y: unary(inner(y))
        binary, leaf = choose.choice(EXACT_BINARY), choose.choice([*arrays, 2, -0.3])
        other = draw(depth - 2) if kind > 0.8 and depth > 1 else lambda y: leaf
        if choose.random() < 0.5:
            return lambda y: binary(other(y), inner(y))
        return lambda y: binary(inner(y), other(y))

    matrix, reduced = draw(4), draw(3)
    reduce, axis = choose.choice((np.max, np.min, np.argmax, np.argmin)), choose.choice((-1, -2))
    return lambda y: (matrix(y), reduce(reduced(y), axis=axis))


@pytest.mark.parametrize("seed", range(16))
def test_random_expressions(driver, seed):
    random, kernels = np.random.default_rng(seed), [DIRECT, *kernels_for(driver, "float16")]
    m, n, k = random.integers(2, 150, 3).tolist()
    a, b = operands(random, m, n, k, "float16")
    function, options = random_function(seed, m, n), {"kernel": kernels[seed % len(kernels)]}
    results = pycutlass.gemm(a, b, epilogue=function, out_dtype="float32", device=driver, **options)
    assert_like_numpy(results, function, product(a, b).astype("float32"))


def test_it_comes_after_the_built_in_formula_and_before_out_scale(driver, random):
    (a, b), bias = operands(random), random.integers(-9, 9, 32).astype("float32")
    options = {"alpha": 0.25, "bias": bias, "zero_point_a": 3, "activation": "relu"}
    options |= {"out_scale": 512.0, "out_zero_point": 7, "out_dtype": "int8", "kernel": DIRECT}
    result = pycutlass.gemm(a, b, epilogue=lambda y: 100 - y, device=driver, **options)
    y = np.maximum(0.25 * product(a.astype(int) - 3, b) + bias, 0)
    assert (result == np.clip(np.rint((100 - y) / 512) + 7, -128, 127)).all()


def test_integer_products_stay_exact_and_floats_give_float32(driver, random):
    a, b = operands(random, k=256)
    y, options = product(a, b), {"kernel": DIRECT, "device": driver}
    for function, dtype in (
        (lambda y: (y * y % 1009, (y * y).sum(axis=-1)), "int32"),
        (lambda y: y / 3, "float32"),
    ):
        assert_like_numpy(pycutlass.gemm(a, b, epilogue=function, **options), function, y, dtype)
    saturated = pycutlass.gemm(a, b, epilogue=lambda y: y << 20, **options)
    assert (saturated == np.clip(y << 20, -(2**31), 2**31 - 1)).all()


def test_a_long_chain_of_shared_values_is_traced_quickly(emulator):
    def function(y):
        for _ in range(60):
            y = np.minimum(y, y + y)
        return y

    y = np.ones((4, 4), "float32")
    assert_like_numpy(through_gemm(emulator, y, function), function, y)
