"""Depthwise and narrow-group convolutions, which have a kernel of their own."""

import numpy as np
import pytest
from layers import CHANNELS_FIRST, Layers, scales, values
from support import SIMT, assert_equal

import pycutlass
from pycutlass.ops.conv import prepare
from pycutlass.planning.steps import NarrowConvStep

SAME = ((1, 1), (1, 1))


def operands(random, dtype, groups, channels=1, filters=1, size=(13, 10), taps=(3, 3)):
    x = values(random, (3, groups * channels, *size), dtype)
    return x, values(random, (groups * filters, channels, *taps), dtype)


@pytest.mark.parametrize(
    ("dtype", "groups", "channels", "filters"),
    [
        ("float16", 144, 1, 1),
        ("bfloat16", 32, 4, 4),
        ("float32", 1, 1, 1),
        ("float32", 1, 3, 3),
        ("float64", 19, 7, 5),
        ("int8", 141, 1, 1),
        ("uint8", 6, 1, 2),
        ("int8", 3, 8, 8),
        ("float8_e4m3fn", 12, 2, 1),
    ],
)
def test_every_type_and_width_in_random_geometries(
    driver, random, dtype, groups, channels, filters
):
    def pair(low, high):
        return tuple(random.integers(low, high + 1, 2).tolist())

    out = "int32" if "int" in dtype else "float32" if "8" in dtype else dtype
    for _ in range(3):
        x, w = operands(random, dtype, groups, channels, filters, pair(7, 15), (3, 2))
        geometry = {
            "stride": pair(1, 2),
            "dilation": pair(1, 3),
            "padding": (pair(0, 3), pair(0, 3)),
        }
        Layers(driver).conv2d(x, w, out, groups=groups, **geometry)
    assert prepare(x, w, groups=groups, device=driver).choice.name == "simt_narrow"


@pytest.mark.parametrize(
    ("stride", "dilation"), [(1, 1), (2, 1), (1, 2), (2, 4), (3, 2), (9, 1000)]
)
@pytest.mark.parametrize("width", [1, 30])
def test_windows_that_overlap_in_any_way(driver, random, stride, dilation, width):
    x, w = operands(random, "float32", 4, size=(2, width), taps=(1, 9))
    geometry = {"stride": (1, stride), "dilation": (1, dilation)}
    Layers(driver).conv2d(
        x, w, "float32", groups=4, padding=((0, 0), (4 * dilation,) * 2), **geometry
    )


def test_a_filter_may_be_larger_than_shared_memory_holds(driver, random):
    x, w = operands(random, "int8", 64, size=(9, 8), taps=(13, 11))
    Layers(driver).conv2d(x, w, "int32", groups=64, padding=((6, 6), (5, 5)))


@pytest.mark.parametrize("groups", [2, 24])
@pytest.mark.parametrize(
    "placing", [{"order": CHANNELS_FIRST}, {"layout": "reversed"}, {"order": (3, 2, 0, 1)}], ids=str
)
def test_any_strides(driver, random, placing, groups):
    x, w = operands(random, "float16", groups, 2, 2)
    Layers(driver).conv2d(x, w, "float16", groups=groups, padding=SAME, **placing)


def test_the_whole_epilogue_with_both_zero_points(driver, random):
    x, w = operands(random, "uint8", 10, 2, 3)
    Layers(driver).conv2d(
        x, w, "int8", groups=10, padding=((2, 0), (1, 1)), zero_point_x=131,
        zero_point_w=values(random, 30, "uint8"), scale_x=scales(random, 3),
        scale_w=scales(random, 30), bias=scales(random, 30, 9),
        c=values(random, (3, 30, 13, 10), "int8"), beta=0.1, activation="relu", out_scale=0.4,
        out_zero_point=-100,
    )  # fmt: skip


def test_a_new_result_has_a_scale_for_each_image_and_a_stored_zero_point(driver, random):
    x, w = operands(random, "int8", 16)
    arguments = {"groups": 16, "padding": 1, "scale_x": scales(random, 3), "device": driver}
    arguments |= {"zero_point_x": np.int8([-7]), "zero_point_w": 3}
    assert_equal(
        pycutlass.conv2d(x, w, **arguments), pycutlass.conv2d(x, w, kernel=SIMT, **arguments)
    )


def test_an_infinity_stays_in_its_own_group_and_windows(driver):
    x, w = np.zeros((1, 6, 6, 1), np.float32), np.ones((6, 1, 3, 1), np.float32)
    x[0, 2, 3] = np.inf
    wanted = np.zeros((1, 6, 4, 1))
    wanted[0, 2, 1:] = np.inf
    assert_equal(pycutlass.conv2d(x, w, groups=6, device=driver), wanted)


def test_the_result_may_overwrite_the_image_that_it_also_adds(driver, random):
    x, w = operands(random, "float32", 12)
    stored = Layers(driver).upload(x)
    pycutlass.conv2d(stored, w, c=stored, out=stored, groups=12, padding=1)
    assert_equal(stored.to_numpy(), x + pycutlass.conv2d(x, w, groups=12, padding=1, device=driver))


def test_channels_last_arrays_take_one_launch_and_no_scratch(emulator):
    x = np.empty((2, 14, 14, 96), np.uint8).transpose(0, 3, 1, 2)
    w = np.empty((96, 1, 7, 7), np.uint8)
    program = prepare(x, w, groups=96, padding=3, zero_point_x=9, device=emulator).program
    assert ([type(step) for step in program.steps], program.scratch) == ([NarrowConvStep], {})


def test_its_name_is_refused_for_other_work(emulator, random):
    options = {"kernel": "simt_narrow", "device": emulator}
    with pytest.raises(pycutlass.Error, match="8 channels and 8 filters at most"):
        pycutlass.conv2d(*operands(random, "int8", 1, 9), **options)
    with pytest.raises(pycutlass.Error, match="only for a convolution"):
        pycutlass.gemm(np.eye(4), np.eye(4), **options)
