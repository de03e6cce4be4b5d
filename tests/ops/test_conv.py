import numpy as np
import pytest
from cards import CARDS
from layers import CHANNELS_FIRST, Layers, scales, values
from support import assert_equal, kernels_for

import pycutlass
from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.ops.conv import prepare
from pycutlass.planning.steps import ProductStep
from pycutlass.validation.conformance.cases import KERNELS

SAME = ((1, 1), (1, 1))


def random_geometry(random):
    pair = lambda low, high: tuple(random.integers(low, high + 1, 2).tolist())  # noqa: E731
    geometry = {"stride": pair(1, 3), "dilation": pair(1, 2), "padding": (pair(0, 3), pair(0, 3))}
    return geometry | {"groups": int(random.integers(1, 3))}, pair(7, 15), pair(1, 4)


def images_and_filters(random, dtype, channels, size=(9, 11), taps=(3, 3), groups=1, filters=48):
    x = values(random, (3, groups * channels, *size), dtype)
    return x, values(random, (groups * filters, channels, *taps), dtype)


def test_random_geometries_are_exact_in_every_family(driver, random):
    for kernel in kernels_for(driver):
        for _ in range(8):
            geometry, size, taps = random_geometry(random)
            channels = int(random.choice([64, 96, 128] if "wgmma" in kernel else [16, 48]))
            x, w = images_and_filters(random, "int8", channels, size, taps, geometry["groups"])
            Layers(driver).conv2d(x, w, "int32", kernel=kernel, **geometry)


@pytest.mark.parametrize(
    ("dtype", "channels", "kernel"),
    [
        ("int8", 3, KERNELS["mma"]),
        ("int8", 1, KERNELS["mma"]),
        ("float16", 4, KERNELS["mma"]),
        ("float32", 3, KERNELS["simt"]),
        ("int8", 16, KERNELS["mma"] + "_split3"),
        ("bfloat16", 64, "wgmma_128x64x128_cooperative_cluster2x1_placed"),
        ("int8", 32, "wgmma_64x96x128_solo_cluster4x1"),
        ("float16", 16, "wgmma_16x32x256_solo"),
        ("int8", 64, "wgmma_128x64x128_pingpong"),
    ],
)
def test_types_and_few_channels(driver, random, dtype, channels, kernel):
    if kernel.split("_")[0] not in [name.split("_")[0] for name in kernels_for(driver)]:
        pytest.skip(f"{driver.info.name} lacks {kernel}")
    x, w = images_and_filters(random, dtype, channels, (23, 20), (7, 5))
    geometry = {"stride": (2, 1), "padding": ((3, 3), (2, 2))}
    Layers(driver).conv2d(x, w, "int32" if dtype == "int8" else dtype, kernel=kernel, **geometry)


@pytest.mark.parametrize(
    "placing",
    [
        {"order": CHANNELS_FIRST},
        {"layout": "rows"},
        {"layout": "reversed"},
        {"order": (3, 2, 0, 1)},
    ],
    ids=str,
)
@pytest.mark.parametrize("taps", [(3, 2), (1, 1)], ids=str)
def test_any_strides(driver, random, placing, taps):
    x, w = images_and_filters(random, "int8", 16, taps=taps, groups=2)
    padding = SAME if taps != (1, 1) else ((0, 0), (0, 0))
    Layers(driver).conv2d(
        x, w, "int32", kernel=KERNELS["simt"], groups=2, padding=padding, **placing
    )


def test_a_residual_block_with_a_scale_for_each_image_requantises(driver, random):
    x, w = images_and_filters(random, "int8", 128)
    Layers(driver).conv2d(
        x, w, "int8", padding=SAME, scale_x=scales(random, 3), scale_w=scales(random, 48),
        bias=scales(random, 48, 9), c=values(random, (3, 48, 9, 11), "int8"), beta=0.1,
        activation="relu", out_scale=0.4, out_zero_point=-100, kernel=kernels_for(driver)[-1],
    )  # fmt: skip


@pytest.mark.parametrize("channels", [3, 128])
def test_both_zero_points_as_in_conv_integer(driver, random, channels):
    x, w = images_and_filters(random, "uint8", channels, groups=2)
    kernel = kernels_for(driver)[-1 if channels == 128 else 0]
    Layers(driver).conv2d(
        x, w, "int32", padding=((2, 0), (1, 3)), groups=2, kernel=kernel,
        zero_point_x=131, zero_point_w=values(random, 96, "uint8"),
    )  # fmt: skip


def test_padding_stands_for_the_zero_point(driver, random):
    x, w = np.full((1, 4, 5, 5), 128, np.uint8), values(random, (16, 4, 3, 3), "uint8")
    for zero_point in (128, np.array([128], np.uint8)):
        result = pycutlass.conv2d(
            x, w, padding=1, zero_point_x=zero_point, kernel=KERNELS["simt"], device=driver
        )
        assert_equal(result, np.zeros((1, 16, 5, 5)), "int32")
        assert result.transpose(0, 2, 3, 1).flags.c_contiguous


def test_an_infinity_reaches_only_the_windows_that_hold_it(hopper):
    """The last stage has one block of K more than the filter, and reads no pixel for it."""
    x, w = np.zeros((1, 64, 6, 1), np.float16), np.ones((32, 64, 3, 1), np.float16)
    x[0, 0, 3] = np.inf
    result = pycutlass.conv2d(x, w, kernel="wgmma_16x32x256_solo", device=hopper)
    assert_equal(result[0, 0, :, 0], [0, np.inf, np.inf, np.inf])


def test_the_result_may_overwrite_the_image(emulator, random):
    x, w = images_and_filters(random, "float32", 3, filters=3)
    arguments = {"padding": 1, "kernel": KERNELS["simt"], "device": emulator}
    wanted, stored = pycutlass.conv2d(x, w, **arguments), Layers(emulator).upload(x)
    pycutlass.conv2d(stored, w, out=stored, **arguments)
    assert_equal(stored.to_numpy(), wanted)


def test_empty_batches_and_no_channels(emulator):
    ones = lambda *shape: np.ones(shape, np.int8)  # noqa: E731
    assert pycutlass.conv2d(ones(0, 4, 5, 5), ones(8, 4, 3, 3), device=emulator).shape == (
        0,
        8,
        3,
        3,
    )
    result = pycutlass.conv2d(
        ones(2, 0, 5, 5), ones(8, 0, 3, 3), bias=np.arange(8), device=emulator
    )
    assert_equal(result, np.broadcast_to(np.arange(8)[:, None, None], (2, 8, 3, 3)))


@pytest.mark.parametrize(
    ("channels", "taps", "family"), [(128, 3, "wgmma"), (48, 3, "mma"), (64, 1, "wgmma")]
)
def test_channels_last_arrays_take_one_launch_and_no_scratch(monkeypatch, channels, taps, family):
    driver = EmulatorDriver()
    monkeypatch.setattr(driver, "info", CARDS["sm_90a"])
    x = np.empty((8, 56, 56, channels), np.int8).transpose(0, 3, 1, 2)
    w = np.empty((128, taps, taps, channels), np.int8).transpose(0, 3, 1, 2)
    kernel = family if taps == 1 else None  # the families tie on so short a product
    call = prepare(x, w, padding=taps // 2, kernel=kernel, device=driver)
    assert [type(step) for step in call.program.steps] == [ProductStep]
    assert (call.program.scratch, call.choice.tiling.family) == ({}, family)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.ones((4, 5, 5), np.int8)}, "x has shape .* 4-dimensional"),
        ({"groups": 2}, "C = 8"),
        ({"x": np.ones((1, 4, 0, 5), np.int8), "padding": 2}, "at least one pixel"),
        ({"w": np.ones((3, 2, 3, 3), np.int8), "groups": 2}, "do not divide"),
        ({"w": np.ones((8, 4, 3, 3), np.float16)}, "x has type int8 and w has type float16"),
        ({"dilation": 3}, "spans 7x7"),
        ({"stride": 0}, "stride holds 0"),
        ({"stride": (1, 2, 3)}, "one integer or a pair"),
        ({"padding": "same"}, "made of integers"),
        ({"padding": 2**30}, "at most"),
        ({"zero_point_x": 128}, "from -128 to 127"),
        ({"zero_point_x": np.array([1])}, "one value of x's type"),
        ({"bias": np.ones(7)}, r"bias has shape \(7,\)"),
        ({"out": np.ones((1, 3, 3, 8), np.int32)}, r"result has shape \(1, 8, 3, 3\)"),
        ({"kernel": "wgmma"}, "multiple of 32 bytes"),
        ({"kernel": KERNELS["mma"] + "_swapped"}, "only gemm can swap"),
    ],
)
def test_bad_arguments_are_named(emulator, changes, message):
    arguments = {"x": np.ones((1, 4, 5, 5), np.int8), "w": np.ones((8, 4, 3, 3), np.int8)}
    with pytest.raises(pycutlass.Error, match=message):
        pycutlass.conv2d(**arguments | changes, device=emulator)


@pytest.mark.parametrize("side", [1, 3])
def test_a_tile_spans_images_that_each_have_a_scale(family_gemm, random, side):
    x = random.integers(-9, 9, (11, 3, 5, 32), np.int8).transpose(0, 3, 1, 2)
    w = random.integers(-9, 9, (16, side, side, 32), np.int8).transpose(0, 3, 1, 2)
    options = {"padding": side // 2, "out_dtype": "float32", **family_gemm.keywords}
    scales = np.arange(22, dtype=np.float32)[::-2]
    assert prepare(x, w, scale_x=scales, **options).problem.m == 11 * 3 * 5
    expected = pycutlass.conv2d(x, w, scale_x=1.0, **options) * scales[:, None, None, None]
    np.testing.assert_array_equal(pycutlass.conv2d(x, w, scale_x=scales, **options), expected)
