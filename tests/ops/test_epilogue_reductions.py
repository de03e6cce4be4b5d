"""A user's reductions, and several results, in every kind of kernel."""

import numpy as np
import pytest
from fused import DIRECT, assert_like_numpy, through_gemm
from layers import values, windows
from narrow import BFLOAT16, block_scaled, packed, runs_on, small_integers
from support import SIMT, kernels_for, on_device, operands, product

import pycutlass
from pycutlass.ops.gemm import prepare
from pycutlass.validation.conformance.cases import KERNELS, PARTS_KERNELS, WEIGHT_ONLY_KERNELS
from pycutlass.validation.conformance.memory import Guarded

SHAPES = ((3, 5), (131, 273))


def of_negatives(y):
    """Padding's zeros would win or count, and small integers tie everywhere."""
    below = y - 1000
    return y, 2 * y, below.argmax(axis=-1), below.sum(axis=-2)


def of_positives(y):
    above = y + 1000
    return above.argmin(axis=-2), above.min(axis=-1), (-above).max(axis=-2), above.sum(axis=-1)


@pytest.mark.parametrize(
    "kernel",
    [
        *KERNELS.values(),
        *(f"{KERNELS['mma']}_split3", f"{KERNELS['wgmma']}_swapped", f"{SIMT}_swapped"),
        *("wgmma_128x72x128_pingpong_cluster2x1", "wgmma_16x48x256_solo"),
        *("wgmma_256x112x128_cooperative", "simt_4x32x512_direct", "simt_1x1x128_direct"),
    ],
)
@pytest.mark.parametrize("function", [of_negatives, of_positives])
def test_padding_takes_no_part_and_ties_go_to_the_first(driver, random, kernel, function):
    if not runs_on(driver, kernel):
        pytest.skip(f"{driver.info.name} cannot run {kernel}")
    for m, n in SHAPES:
        a, b = operands(random, m, n, 200, "float16")
        options = {"out_dtype": "float32", "kernel": kernel, "device": driver}
        results = pycutlass.gemm(a, b, epilogue=function, **options)
        assert_like_numpy(results, function, product(a, b).astype("float32"))


@pytest.mark.parametrize("kernel", WEIGHT_ONLY_KERNELS)
def test_narrow_weights(driver, random, kernel):
    if not runs_on(driver, kernel):
        pytest.skip(f"{driver.info.name} cannot run {kernel}")
    a, (weight, b) = small_integers(random, (37, 256), BFLOAT16), packed(random, driver, (256, 83))
    results = pycutlass.gemm(a, weight, epilogue=of_negatives, out_dtype="float32", kernel=kernel)
    assert_like_numpy(results, of_negatives, (a.astype(float) @ b).astype("float32"))


def test_block_scales_and_float32s_parts(hopper, random):
    a, scale_a, wide_a = block_scaled(random, (70, 256), (1, 128))
    b, scale_b, wide_b = block_scaled(random, (256, 150), (128, 128))
    blocks = {"scale_a": scale_a, "scale_b": scale_b, "block_a": (1, 128), "block_b": (128, 128)}
    options, y = {"epilogue": of_positives, "device": hopper}, (wide_a @ wide_b).astype("float32")
    assert_like_numpy(pycutlass.gemm(a, b, **blocks, **options), of_positives, y)
    for kernel in PARTS_KERNELS:
        singles = wide_a.astype("float32"), wide_b.astype("float32")
        assert_like_numpy(pycutlass.gemm(*singles, kernel=kernel, **options), of_positives, y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_and_infinities_come_out_as_numpys(driver, random, dtype):
    y = random.integers(-3, 4, (40, 300)).astype(dtype)
    y[1, [70, 71, 250]], y[2], y[3, [5, 200]], y[4] = np.nan, -np.inf, np.inf, np.inf
    y[5, :2], y[6, [299, 9]], y[7], y[8] = (np.inf, -np.inf), (np.nan, np.inf), 1e30, -1e30
    y[9, :299] = -np.inf

    def function(y):
        return y.argmax(-1), y.argmin(axis=1), y.max(axis=0), np.logaddexp.reduce(y, axis=-1)

    for kernel in (SIMT, f"{SIMT}_swapped"):
        results = through_gemm(driver, y, function, kernel)
        assert_like_numpy(results, function, y, rtol=64 * np.finfo(dtype).eps)


def test_log_sum_exp_of_large_logits_gives_the_same_bits_each_time(driver, random):
    a, b = operands(random, 40, 3000, 64, "bfloat16", whole=False)
    y = 30 * a.astype(float) @ b.astype(float)

    def function(y):
        return np.logaddexp.reduce(y, axis=-1, keepdims=True)

    first, *others = (
        pycutlass.gemm(a, b, alpha=30, epilogue=function, device=driver) for _ in "123"
    )
    np.testing.assert_allclose(first, function(y), rtol=2e-6)
    assert all((first == each).all() for each in others)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((3, 20, 8), (8, 70)),
        ((3, 1, 8), (3, 8, 70)),
        ((2, 1, 4, 20, 8), (3, 1, 8, 70)),
        ((5, 0), (0, 3)),
        ((0, 20, 8), (8, 70)),
    ],
    ids=str,
)
def test_batches_and_empty_sums(driver, random, a_shape, b_shape):
    a, b = (small_integers(random, shape, "float32") for shape in (a_shape, b_shape))
    y = a @ b
    by_batch = small_integers(random, (*y.shape[:-2], 1, y.shape[-1]), "float32")

    def function(y):
        return y + by_batch, y.argmax(axis=-1), (y * by_batch).argmin(axis=-2)

    results = pycutlass.gemm(a, b, epilogue=function, kernel=DIRECT, device=driver)
    assert_like_numpy(results, function, y)


def test_vectors_have_ys_own_axes(driver, random):
    matrix, vector = small_integers(random, (2, 9, 9), "float32"), np.arange(9, dtype="float32")

    def function(y):
        return y + vector, (y * vector).argmax(axis=-1)

    for a, b in ((matrix, vector), (vector, matrix), (matrix[0], vector)):
        results = pycutlass.gemm(a, b, epilogue=function, kernel=DIRECT, device=driver)
        assert_like_numpy(results, function, a @ b)


def test_a_sum_of_nothing_is_zero(driver):
    def function(y):
        return y.sum(axis=-1), np.logaddexp.reduce(y, axis=-1), y.max(axis=-2)

    a, b = np.ones((5, 3), "float32"), np.ones((3, 0), "float32")
    assert_like_numpy(pycutlass.gemm(a, b, epilogue=function, device=driver), function, a @ b)


def test_no_matrix_exists_for_a_reduction_along_either_axis(emulator):
    a = np.broadcast_to(np.ones((), BFLOAT16), (2048, 128)).copy()
    for axis in (-1, -2):
        call = prepare(a, a.T, epilogue=lambda y, axis=axis: y.argmin(axis), device=emulator)
        assert sum(len(view.span) for view in call.program.scratch.values()) < 2 * 2048**2 / 16


@pytest.mark.parametrize("layout", ["rows", "columns", "stepped"])
def test_out_takes_the_first_matrix_and_may_be_an_array_that_it_reads(driver, random, layout):
    (a, b), start = operands(random, 70, 90, 64, "float16"), values(random, (70, 90), "float32")
    guarded = Guarded(start, layout)
    residual = guarded.upload(driver)

    def function(y, residual=residual):
        return (h := y + residual).max(axis=-1), h, h * h

    kernel = kernels_for(driver, "float16")[-1]
    results = pycutlass.gemm(
        on_device(driver, a), b, epilogue=function, out=residual, kernel=kernel
    )
    assert results[1] is residual
    assert guarded.download(residual) == ""
    results = results[0], guarded.values, results[2]
    assert_like_numpy(results, lambda y: function(y, start), product(a, b).astype("float32"))


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "side"), [(16, 24, 1, 7), (6, 6, 6, 7), (16, 16, 1, 3)]
)
def test_a_convolutions_y_is_images_by_channels_by_pixels(
    driver, random, channels, filters, groups, side
):
    x = values(random, (3, channels, side, side), "float16")
    w = values(random, (filters, channels // groups, 3, 3), "float16")
    covered = windows(x.astype(float), (3, 3), (1, 1), ((0, 0), (0, 0)), (1, 1), 0)
    by_group = (
        covered.reshape(*covered.shape[:3], groups, -1),
        w.reshape(groups, filters // groups, -1),
    )
    y = np.einsum("npqgk,gfk->ngfpq", *by_group).reshape(3, filters, side - 2, side - 2)
    gain, film = values(random, filters, "float32"), values(random, (3, filters, 1, 1), "float32")
    mask, residual = random.random(y.shape[2:]) < 0.5, values(random, y.shape, "float16")

    def function(y):
        assert y.shape == residual.shape
        return y * gain[:, None, None] + film, np.where(mask, y, residual)

    options = {"groups": groups, "out_dtype": "float32", "device": driver}
    results = pycutlass.conv2d(x, w, epilogue=function, **options)
    assert_like_numpy(results, function, y.astype("float32"))


def test_groups_leave_zeros_after_their_last_end_in_every_matrix(driver, random):
    a, b = values(random, (150, 64), "float16"), values(random, (3, 64, 40), "float16")
    ends, weights = np.array([7, 7, 140], np.int32), values(random, 150, "float32")
    y = np.vstack([product(a[:7], b[0]), product(a[7:], b[2])]).astype("float32")

    def function(y):
        return y * weights[:, None] + 1, abs(y) + 1

    for kernel in kernels_for(driver, "float16")[1:]:
        options = {"out_dtype": "float32", "kernel": kernel, "device": driver}
        results = pycutlass.grouped_gemm(a, b, ends, epilogue=function, **options)
        for result, expected in zip(results, function(y), strict=True):
            assert (result[:140] == expected[:140]).all() and not result[140:].any()
