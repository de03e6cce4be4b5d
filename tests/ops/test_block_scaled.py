"""float8 with scales that change along K."""

import numpy as np
import pytest
from narrow import E4M3, block_scaled, grid, powers_of_two, spread
from support import assert_equal, on_device

import pycutlass
from pycutlass.validation.conformance.cases import Case

OF_A, SQUARE, OF_COLUMNS = (1, 128), (128, 128), (128, 1)
KERNELS = (
    "simt_64x64x64_warp32x32",
    "mma_64x64x128_warp32x32",
    "wgmma_64x96x256_solo_cluster2x1",
    "wgmma_128x160x128_cooperative_cluster1x2",
)
OTHER_SHAPES = (
    "wgmma_16x48x256_solo_split2",
    "wgmma_128x128x128_pingpong",
    "wgmma_256x64x128_cooperative",
    "wgmma_192x112x128_cooperative_swapped",
)


def arguments_for(driver, kernel):
    if not Case(kernel, E4M3.name).runs_on(driver.info):
        pytest.skip(f"{driver.info.name} lacks that family")
    return {"kernel": kernel, "device": driver, "out_dtype": "float32"}


@pytest.mark.parametrize("block_b", [SQUARE, OF_COLUMNS])
@pytest.mark.parametrize("kernel", KERNELS + OTHER_SHAPES)
def test_ragged_shapes(driver, random, kernel, block_b):
    for m, n, k in ((1, 300, 656), (200, 136, 272)):
        a, scale_a, left = block_scaled(random, (m, k), OF_A)
        w, scale_w, right = block_scaled(random, (n, k), block_b[::-1])
        blocks = {"scale_a": scale_a, "scale_b": scale_w.T, "block_a": OF_A, "block_b": block_b}
        result = pycutlass.gemm(a, w.T, **blocks, **arguments_for(driver, kernel))
        assert_equal(result, left @ right.T)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("layout", ["rows", "columns", "stepped"])
def test_scales_may_have_any_strides_and_type_at_any_m(driver, random, layout, dtype):
    b, scale_b, right = block_scaled(random, (259, 130), SQUARE)
    for m in (3, 16):
        a, scale_a, left = block_scaled(random, (m, 259), OF_A)
        scale_a, placed = (
            on_device(driver, each.astype(dtype), layout) for each in (scale_a, scale_b)
        )
        result = pycutlass.gemm(
            a, b, scale_a=scale_a, scale_b=placed, block_a=[1, 128], block_b=SQUARE
        )
        assert_equal(result, (left @ right).astype("bfloat16"), "bfloat16")


def test_one_operand_may_have_blocks_and_the_other_the_epilogues_scales(driver, random):
    a, scale_a, left = block_scaled(random, (2, 5, 256), OF_A)
    b, scale_b, right = block_scaled(random, (256, 24), SQUARE)
    rows, bias, options = (
        powers_of_two(random, 5),
        powers_of_two(random, 24),
        {"device": driver, "out_dtype": "float32"},
    )
    result = pycutlass.gemm(a, b, scale_a=scale_a, block_a=OF_A, scale_b=bias, alpha=2, **options)
    assert_equal(result, 2 * left @ b.astype(float) * bias)
    result = pycutlass.gemm(
        a, b, scale_a=rows, scale_b=scale_b, block_b=SQUARE, bias=bias, **options
    )
    assert_equal(result, rows[:, None] * a.astype(float) @ right + bias)


@pytest.mark.parametrize("fast_accum", [False, True])
def test_long_positive_sums_keep_float32s_accuracy(driver, random, fast_accum):
    a, b = (random.uniform(1, 2, shape).astype(E4M3) for shape in ((8, 16384), (16384, 16)))
    scale_a, scale_b = (
        random.uniform(1, 2, grid(x.shape, block)).astype("float32")
        for x, block in ((a, OF_A), (b, SQUARE))
    )
    blocks = {"scale_a": scale_a, "scale_b": scale_b, "block_a": OF_A, "block_b": SQUARE}
    result = pycutlass.gemm(
        a, b, **blocks, fast_accum=fast_accum, out_dtype="float32", device=driver
    )
    left, right = (
        a.astype(float) * spread(scale_a, OF_A, a.shape),
        b.astype(float) * spread(scale_b, SQUARE, b.shape),
    )
    np.testing.assert_allclose(result, left @ right, rtol=5e-4)


@pytest.mark.parametrize("kernel", KERNELS)
def test_gated_with_packed_weights(driver, random, kernel):
    x, scale_x, left = block_scaled(random, (70, 272), OF_A)
    (gate, gates), (up, ups) = (
        (pycutlass.pack(codes, scale=scale, block=SQUARE, device=driver), values)
        for codes, scale, values in (block_scaled(random, (272, 200), SQUARE) for _ in "gu")
    )
    arguments = arguments_for(driver, kernel)
    result = pycutlass.gated_gemm(
        x, gate, up, scale_x=scale_x, block_x=OF_A, activation="relu", **arguments
    )
    assert_equal(result, (np.maximum(left @ gates, 0) * (left @ ups)).astype("float32"))


@pytest.mark.parametrize("kernel", [*KERNELS[:2], KERNELS[3]])
def test_grouped(driver, random, kernel):
    a, scale_a, left = block_scaled(random, (170, 272), OF_A)
    w, scale_w, right = block_scaled(random, (3, 200, 272), SQUARE)
    ends, expected = np.array([3, 3, 165], "int32"), np.zeros((170, 200))
    for begin, end, matrix in zip([0, *ends], ends, right, strict=False):
        expected[begin:end] = left[begin:end] @ matrix.T
    blocks = {
        "scale_a": scale_a,
        "scale_b": scale_w.swapaxes(1, 2),
        "block_a": OF_A,
        "block_b": SQUARE,
    }
    result = pycutlass.grouped_gemm(
        a, w.swapaxes(1, 2), ends, **blocks, **arguments_for(driver, kernel)
    )
    assert_equal(result, expected)
