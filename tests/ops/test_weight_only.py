"""16-bit floats times weights of 4 or 8 bits."""

from functools import partial

import numpy as np
import pytest
from narrow import (
    BFLOAT16,
    codes_of,
    grid,
    packed,
    powers_of_two,
    runs_on,
    small_integers,
    spread,
)
from support import assert_equal, on_device

import pycutlass
from pycutlass.validation.conformance.cases import WEIGHT_ONLY_KERNELS
from pycutlass.validation.conformance.memory import Guarded

HALVES = ("float16", "bfloat16")
SLICED = WEIGHT_ONLY_KERNELS[3]


@pytest.fixture(params=WEIGHT_ONLY_KERNELS)
def on(request, driver):
    """The arguments that send a product through each kind of kernel on each device."""
    if not runs_on(driver, request.param):
        pytest.skip(f"{driver.info.name} lacks that family")
    return {"kernel": request.param, "device": driver}


def exact(a, b, **arguments):
    return pycutlass.gemm(a, b, out_dtype="float32", **arguments)


@pytest.mark.parametrize(("dtype", "a_type"), [("int4", "bfloat16"), ("uint4", "float16")])
def test_every_code_in_every_position(on, dtype, a_type):
    k, n = np.ogrid[:128, :256]
    codes = ((k + n // 16 + 3 * n) % 16 - 8 * (dtype == "int4")).astype("int8")
    weight = pycutlass.pack(codes, dtype=dtype, device=on["device"])
    assert_equal(pycutlass.gemm(np.eye(128, dtype=a_type), weight, **on), codes, a_type)


@pytest.mark.parametrize("a_type", HALVES)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "float8_e4m3fn", "float8_e5m2"])
def test_every_byte_is_converted_exactly(driver, dtype, a_type):
    codes = np.arange(256, dtype="uint8").view(dtype)[None]
    assert_equal(pycutlass.gemm(np.ones((1, 1), a_type), codes, device=driver), codes, a_type)


@pytest.mark.parametrize(
    ("dtype", "a_type", "rows", "scales", "zero_points"),
    [
        ("int4", "bfloat16", 128, BFLOAT16, False),
        ("uint4", "float16", 32, "float32", True),
        ("uint8", "bfloat16", 64, "float16", True),
    ],
)
def test_ragged_shapes_with_groups(on, random, dtype, a_type, rows, scales, zero_points):
    for m, n, k in ((1, 264, 1300), (37, 67, 161), (133, 5, 520)):
        weight, values = packed(random, on["device"], (k, n), dtype, rows, scales, zero_points)
        a = small_integers(random, (m, k), a_type)
        assert_equal(exact(a, weight, **on), a.astype(float) @ values)


@pytest.mark.parametrize("a_type", HALVES)
def test_random_data_is_within_the_rounding_of_each_weight(driver, random, a_type):
    a, codes = random.normal(size=(9, 1000)).astype(a_type), codes_of(random, (1000, 72), "int4")
    scale = random.uniform(1e-3, 1e-2, grid(codes.shape, (128, 1))).astype(a_type)
    weight = pycutlass.pack(codes, dtype="int4", scale=scale, block=(128, 1), device=driver)
    rounded = (codes * spread(scale, (128, 1), codes.shape)).astype(a_type).astype(float)
    np.testing.assert_allclose(exact(a, weight), a.astype(float) @ rounded, rtol=0, atol=1e-5)


@pytest.mark.parametrize("size", [2.0**-40, 2.0**20])
def test_packed_scales_may_lie_outside_float16(driver, random, size):
    a, codes = small_integers(random, (3, 256), "float16"), codes_of(random, (256, 16), "int4")
    scale = powers_of_two(random, (2, 16)) * np.float32(size) ** (np.arange(16) % 2)
    weight = pycutlass.pack(codes, dtype="int4", scale=scale, block=(128, 1), device=driver)
    assert_equal(exact(a, weight), a.astype(float) @ (codes * spread(scale, (128, 1), codes.shape)))


def test_the_whole_epilogue_with_scales_of_its_own(on, random):
    weight, values = packed(random, on["device"], (200, 40), "uint4", None, zero_points=True)
    a, c = small_integers(random, (19, 200), BFLOAT16), small_integers(random, (19, 40), "float16")
    rows, columns, bias = (powers_of_two(random, size) for size in (19, 40, 40))
    epilogue = {"scale_a": rows, "scale_b": columns, "bias": bias, "activation": "relu"}
    codes = {"out_scale": 4.0, "out_zero_point": -3, "out_dtype": "int8"}
    result = pycutlass.gemm(a, weight, c, alpha=0.5, beta=2, **epilogue, **codes, **on)
    y = 0.5 * rows[:, None] * columns * (a.astype(float) @ values) + 2 * c + bias
    assert_equal(result, (np.rint(np.maximum(y, 0) / 4) - 3).clip(-128, 127), "int8")


@pytest.mark.parametrize(
    "kernel", [f"{SLICED}_split2", "wgmma_64x64x256_solo_rs_cluster1x2_split3"]
)
def test_split_k(hopper, random, kernel):
    weight, values = packed(random, hopper, (1400, 100), zero_points=True)
    a = small_integers(random, (20, 1400), BFLOAT16)
    assert_equal(exact(a, weight, kernel=kernel), a.astype(float) @ values)


@pytest.mark.parametrize("layout", ["rows", "columns", "stepped"])
def test_weights_that_are_not_packed(driver, random, layout):
    a, codes = small_integers(random, (5, 300), BFLOAT16), codes_of(random, (300, 130), "uint8")
    place = partial(on_device, driver, layout=layout)
    for block, scale_type, zero_point in [
        ((64, 1), "float64", codes_of(random, (5, 130), "uint8")),
        ((128, 128), "float32", 128),
        ((300, 1), "float32", random.integers(0, 256, 130).astype("int32")),
    ]:
        scale = powers_of_two(random, grid(codes.shape, block), scale_type)
        offsets = spread(zero_point, block, codes.shape) if np.ndim(zero_point) == 2 else zero_point
        expected = a.astype(float) @ (
            (codes.astype(float) - offsets) * spread(scale, block, codes.shape)
        )
        arguments = {"scale_b": place(scale), "zero_point_b": zero_point, "block_b": block}
        assert_equal(exact(a, place(codes), **arguments), expected)


def test_batches_vectors_and_empty_sums(driver, random):
    weight, values = packed(random, driver, (3, 130, 20), rows=64)
    a = small_integers(random, (2, 3, 4, 130), BFLOAT16)
    assert_equal(exact(a, weight), a.astype(float) @ values)
    assert_equal(exact(a[0, 0, 0], weight), a[0, 0, 0].astype(float) @ values)
    assert_equal(exact(a, weight, alpha=0), np.zeros((2, 3, 4, 20)))
    column = pycutlass.pack(
        np.full(130, 3, "int8"), dtype="int4", scale=[1.0, 2], block=(128, 1), device=driver
    )
    assert_equal(exact(np.ones(130, BFLOAT16), column), 3 * 132)
    empty = pycutlass.pack(np.zeros((0, 7), "int8"), dtype="int4", scale=2.0, device=driver)
    assert_equal(exact(a[0, 0, :, :0], empty), np.zeros((4, 7)))


def test_out_may_be_a_and_may_lie_column_by_column(driver, random):
    weight, values = packed(random, driver, (64, 64), rows=32)
    a = np.eye(64, dtype=BFLOAT16)[::-1]
    for layout in ("rows", "columns"):
        both = (guarded := Guarded(a, layout)).upload(driver)
        pycutlass.gemm(both, weight, out=both)
        assert not guarded.download(both)
        assert_equal(guarded.values, values[::-1])


def test_gated(on, random):
    shape, driver = (260, 150), on["device"]
    (gate, gates), (up, ups) = (
        packed(random, driver, shape, "uint4", zero_points=True) for _ in "gu"
    )
    x, bias = small_integers(random, (21, 260), BFLOAT16), powers_of_two(random, 150)
    result = pycutlass.gated_gemm(
        x, gate, up, activation="relu", bias_up=bias, out_dtype="float32", **on
    )
    expected = np.maximum(x.astype(float) @ gates, 0) * (x.astype(float) @ ups + bias)
    assert_equal(result, expected.astype("float32"))


@pytest.mark.parametrize("rows", [64, None])
def test_grouped(on, random, rows):
    weight, values = packed(random, on["device"], (4, 200, 72), rows=rows)
    a, ends = small_integers(random, (160, 200), BFLOAT16), np.array([3, 3, 140, 151], "int32")
    expected = np.zeros((160, 72))
    for begin, end, matrix in zip([0, *ends], ends, values, strict=False):
        expected[begin:end] = a[begin:end].astype(float) @ matrix
    assert_equal(pycutlass.grouped_gemm(a, weight, ends, out_dtype="float32", **on), expected)


def test_a_plan_takes_another_weight_and_every_m_is_right(driver, random):
    (first, _), (second, values) = (packed(random, driver, (256, 48)) for _ in range(2))
    a = small_integers(random, (70, 256), BFLOAT16)
    planned = pycutlass.plan(a, first, out_dtype="float32")
    assert_equal(planned(a, second), a.astype(float) @ values)
    for m in (1, 2, 9, 17):
        assert_equal(exact(a[:m], second), a[:m].astype(float) @ values)


def test_batch_invariant(driver, random):
    weight, _ = packed(random, driver, (1024, 64))
    a = random.normal(size=(150, 1024)).astype(BFLOAT16)
    whole = exact(a, weight, batch_invariant=True)
    for m in (1, 20):
        assert_equal(exact(a[:m], weight, batch_invariant=True), whole[:m])
