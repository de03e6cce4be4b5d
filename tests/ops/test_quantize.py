import ml_dtypes
import numpy as np
import pytest
from narrow import grid, spread
from support import assert_equal, on_device

import pycutlass
from pycutlass.model.types import INT8
from pycutlass.model.view import View
from pycutlass.planning.quantize import quantize_program

LARGEST = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57344}


def assert_quantised(result, x, dtype):
    q, scales = (item if isinstance(item, np.ndarray) else item.to_numpy() for item in result)
    x = x.astype(np.float32)
    wanted = np.abs(x).max(axis=-1, keepdims=True, initial=0) / np.float32(LARGEST[dtype])
    wanted[wanted == 0] = 1
    assert_equal(scales, wanted, "float32")
    codes = np.clip(x / wanted, -LARGEST[dtype], LARGEST[dtype])
    assert_equal(q, np.rint(codes) if dtype == "int8" else codes.astype(dtype), dtype)


@pytest.mark.parametrize(
    ("source", "dtype", "columns"),
    [
        ("bfloat16", "int8", (1, 7, 384, 1021)),
        ("float16", "float8_e4m3fn", (1025, 4096)),
        ("float32", "float8_e5m2", (8192, 12_345, 20_004)),
    ],
)
def test_codes_and_scales_are_those_of_the_formula(driver, random, source, dtype, columns):
    for k in columns:
        x = (random.standard_normal((6, k)) * 10.0 ** random.integers(-3, 4, (6, 1))).astype(source)
        x[1], x[2, -1] = 0, -60000
        assert_quantised(pycutlass.quantize(x, dtype, device=driver), x, dtype)


@pytest.mark.parametrize(("source", "columns"), [("bfloat16", 2**18 + 8), ("float32", 1_100_003)])
def test_long_rows_are_shared_among_blocks(driver, random, source, columns):
    x = random.standard_normal((3, columns)).astype(source)
    x[0, 0], x[1, -1], x[2, 77_777] = 9, -11, 13
    assert_quantised(pycutlass.quantize(x, device=driver), x, "int8")
    steps = quantize_program(View.dense("x", x.dtype, x.shape), INT8).steps
    assert steps[0].across == steps[-1].across > 30


@pytest.mark.parametrize("dtype", ["int8", "float8_e5m2"])
def test_near_ties_fall_as_division_does_at_every_magnitude(driver, random, dtype):
    codes = np.arange(128).astype(np.int8).view(dtype).astype(np.float64)
    codes = codes[codes <= LARGEST[dtype]]
    ties = np.append((codes[:-1] + codes[1:]) / 2, codes[-1])
    largest = random.uniform(1, 2, (250, 1)) * 2.0 ** np.arange(-124, 126)[:, None]
    scales = largest.astype(np.float32) / np.float32(LARGEST[dtype])
    x = (ties * scales).astype(np.float32)
    x = np.hstack([x, -x, np.nextafter(x, 0 * x), np.nextafter(x[:, :-1], 2 * x[:, :-1])])
    x = np.pad(x, ((0, 0), (0, -x.shape[1] % 4)))
    assert_quantised(pycutlass.quantize(x, dtype, device=driver), x, dtype)


@pytest.mark.parametrize("layout", ["rows", "columns", "skewed_rows", "reversed"])
def test_what_lies_between_the_rows_is_not_seen(driver, random, layout):
    x = random.standard_normal((9, 77)).astype(ml_dtypes.bfloat16)
    assert_quantised(pycutlass.quantize(on_device(driver, x, layout)), x, "int8")


@pytest.mark.parametrize("shape", [(5,), (0, 5), (3, 0), (2, 3, 2, 3, 5)])
def test_any_number_of_dimensions_and_empty_ones(emulator, random, shape):
    x = random.standard_normal(shape[::-1]).astype(ml_dtypes.bfloat16).T
    assert_quantised(pycutlass.quantize(x, device=emulator), x, "int8")


def test_a_row_that_is_not_finite_spoils_only_its_own_scale(driver):
    x = np.array([[1, np.nan], [-np.inf, 2], [127, -3]], ml_dtypes.bfloat16)
    q, scales = pycutlass.quantize(x, device=driver)
    assert_equal(scales, [[np.nan], [np.inf], [1]])
    assert_equal(q[2], [127, -3])


@pytest.mark.parametrize(
    ("x", "dtype", "message"),
    [
        (np.ones(3), "int8", "x has type float64; use one of float16, bfloat16, float32"),
        (np.ones(3, "float32"), "uint8", "dtype is uint8; use one of int8"),
        (1.5, "int8", "x has type float; it must be an array"),
        (np.ones((), "float32"), "int8", "one dimension or more"),
    ],
)
def test_bad_arguments_are_named(emulator, x, dtype, message):
    with pytest.raises(pycutlass.Error, match=message):
        pycutlass.quantize(x, dtype, device=emulator)


def assert_quantised_in_blocks(result, x, dtype, block):
    q, scales = (item if isinstance(item, np.ndarray) else item.to_numpy() for item in result)
    x, counts = x.astype(np.float32), grid(x.shape, block)
    whole = np.zeros((*counts[:-2], counts[-2] * block[0], counts[-1] * block[1]), np.float32)
    whole[..., : x.shape[-2], : x.shape[-1]] = abs(x)
    largest = whole.reshape(*counts[:-1], block[0], counts[-1], block[1]).max(axis=(-3, -1))
    wanted = np.where(largest == 0, 1, largest / np.float32(LARGEST[dtype]))
    assert_equal(scales, wanted, "float32")
    codes = x / spread(wanted, block, x.shape).astype(np.float32)
    codes = np.clip(codes, -LARGEST[dtype], LARGEST[dtype])
    assert_equal(q, np.rint(codes) if dtype == "int8" else codes.astype(dtype), dtype)


@pytest.mark.parametrize(
    ("source", "dtype", "block", "layout"),
    [
        ("bfloat16", "float8_e4m3fn", (1, 128), "rows"),
        ("float32", "float8_e5m2", (1, 128), "skewed_rows"),
        ("float16", "float8_e4m3fn", (128, 128), "rows"),
        ("float32", "float8_e4m3fn", (128, 128), "columns"),
        ("bfloat16", "float8_e4m3fn", (128, 1), "columns"),
        ("bfloat16", "int8", (32, 1), "reversed"),
    ],
)
def test_each_block_gets_its_own_scale(driver, random, source, dtype, block, layout):
    for shape in ((136, 264), (1, 128), (2, 131, 257)):
        sizes = spread(10.0 ** random.integers(-3, 4, grid(shape, block)), block, shape)
        x = (random.standard_normal(shape) * sizes).astype(source)
        x[..., : block[0], : block[1]] *= shape[0] == 1
        result = pycutlass.quantize(on_device(driver, x, layout), dtype, block=block)
        assert_quantised_in_blocks(result, x, dtype, block)


def test_blocks_come_in_the_layouts_that_a_product_reads_where_they_lie(emulator, random):
    x, w = (random.standard_normal(shape).astype("float32") for shape in ((2, 9, 384), (384, 144)))
    q, scale_a = pycutlass.quantize(on_device(emulator, x), "e4m3", block=(1, 128))
    assert (q.strides, scale_a.shape, scale_a.strides) == ((3456, 384, 1), (2, 9, 3), (36, 4, 72))
    b, scale_b = pycutlass.quantize(on_device(emulator, w), "e4m3", block=(128, 1))
    assert (b.strides, scale_b.strides) == ((1, 384), (576, 4))
    blocks = {"block_a": (1, 128), "block_b": (128, 1)}
    y = pycutlass.gemm(q, b, scale_a=scale_a, scale_b=scale_b, **blocks).to_numpy()
    assert np.linalg.norm(y.astype("float32") - x @ w) < 0.05 * np.linalg.norm(x @ w)


@pytest.mark.parametrize(("shape", "scales"), [((200,), (2,)), ((0, 5), (0, 1)), ((3, 0), (3, 0))])
def test_blocks_of_a_vector_and_of_nothing(emulator, shape, scales):
    q, found = pycutlass.quantize(np.full(shape, 254, "float32"), block=[1, 128], device=emulator)
    assert_equal(q, np.full(shape, 127), "int8")
    assert_equal(found, np.full(scales, 2), "float32")


@pytest.mark.parametrize(
    ("shape", "block", "message"),
    [
        ((4, 4), (1, 100), r"block is \(1, 100\); use one of \(1, 32\)"),
        ((4, 4), 128, "two positive ints"),
        ((4,), (128, 1), "two dimensions or more"),
    ],
)
def test_bad_blocks_are_named(emulator, shape, block, message):
    with pytest.raises(pycutlass.Error, match=message):
        pycutlass.quantize(np.ones(shape, "float32"), block=block, device=emulator)
