import numpy as np
import pytest
from layers import Layers, scales, values
from support import SIMT, assert_equal, kernels_for

import pycutlass
from pycutlass.emulator.driver import EmulatorDriver

INT32 = np.iinfo(np.int32)
BAD_ENDS = [
    np.array([-5, 400, 3, INT32.max], np.int32),
    np.array([INT32.min, 90, 20, 100], np.int32),
    np.array([2**32 + 5, 0, 0, 0], np.int64),
    np.array([-(2**63), 7, -(2**32) + 50, 2**63 - 1], np.int64),
    np.zeros(4, np.int32),
]


def experts(random, dtype, m=300, n=144, k=208, groups=4):
    return values(random, (m, k), dtype), values(random, (groups, k, n), dtype)


def test_uneven_and_empty_groups_are_exact_in_every_family(driver, random):
    for kernel in kernels_for(driver):
        for groups in (1, 5, 40):
            ends = np.sort(random.choice([0, 1, 128, 129, 131, 290, 300], groups))
            Layers(driver).grouped_gemm(
                *experts(random, "int8", groups=groups), ends, "int32", kernel=kernel
            )


@pytest.mark.parametrize("ends", BAD_ENDS, ids=str)
def test_bad_ends_are_clamped(driver, random, ends):
    for kernel in kernels_for(driver):
        Layers(driver).grouped_gemm(*experts(random, "int8", m=150), ends, "int32", kernel=kernel)


@pytest.mark.parametrize(
    ("dtype", "kernel", "layouts"),
    [
        ("int8", "wgmma_128x128x128_pingpong_cluster1x2", ("rows", "columns", "rows")),
        ("float8_e4m3fn", "wgmma_16x64x256_solo", ("rows", "rows", "columns")),
        ("bfloat16", "wgmma_128x256x128_cooperative", ("columns", "rows", "rows")),
        ("float16", "mma", ("columns", "rows", "skewed_rows")),
    ],
)
def test_each_group_has_its_own_scales_and_bias(hopper, random, dtype, kernel, layouts):
    ends = np.array([3, 3, 270, 295], np.int32)
    for device in (hopper, EmulatorDriver(reverse=True)) if hopper.info.emulated else (hopper,):
        Layers(device).grouped_gemm(
            *experts(random, dtype, n=272), ends, "bfloat16", layouts, kernel=kernel,
            scale_a=scales(random, 300), scale_b=scales(random, (4, 272)),
            bias=scales(random, (4, 272), 1), activation="relu",
        )  # fmt: skip


def test_a_group_taller_than_a_strip(driver, random):
    ends = np.array([1100, 1200])
    Layers(driver).grouped_gemm(
        *experts(random, "int8", 1200, 80, 16, 2), ends, "int32", kernel=SIMT
    )


def test_a_vector_is_by_group_or_by_column_as_its_length_says(emulator, random):
    a, b = experts(random, "int8", 6, 4, 16, 3)
    sums = np.concatenate([a[2 * g : 2 * g + 2].astype(int) @ b[g] for g in range(3)])
    result = pycutlass.grouped_gemm(
        a,
        pycutlass.pack(b, device=emulator),
        [2, 4, 6],
        scale_b=[1, 2, 3],
        bias=[1, 2, 3, 4],
        device=emulator,
    )
    assert_equal(result, sums * np.repeat([1, 2, 3], 2)[:, None] + [1, 2, 3, 4], "int32")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ends": [1, 2]}, "3 groups and ends has 2"),
        ({"ends": [1.0, 2.0, 3.0]}, "ends has type float64, not one of int32, int64"),
        ({"b": np.ones((5, 3), np.int8)}, "3-dimensional"),
        ({"b": np.ones((3, 4, 3), np.int8)}, r"\(M, K\) and \(G, K, N\)"),
        ({"bias": np.ones(3)}, "could mean groups or columns"),
        ({"scale_b": np.ones((2, 3))}, "one for each group"),
        ({"kernel": SIMT + "_split2"}, "no split-K"),
        ({"kernel": "wgmma_128x128x128_cooperative_placed"}, "not known in time to be placed"),
    ],
)
def test_bad_arguments_are_named(emulator, changes, message):
    arguments = {"a": np.ones((6, 5), np.int8), "b": np.ones((3, 5, 3), np.int8), "ends": [1, 2, 3]}
    with pytest.raises(pycutlass.Error, match=message):
        pycutlass.grouped_gemm(**arguments | changes, device=emulator)


@pytest.mark.parametrize("groups", [1023, 1024, 2500])
def test_more_groups_than_a_block_has_threads_and_most_of_them_empty(driver, random, groups):
    ends = np.searchsorted(np.sort(random.integers(0, groups, 37)), np.arange(groups), "right")
    ends[groups // 2] = 0  # clamped to the one before
    for kernel in kernels_for(driver):
        a, b = experts(random, "int8", 40, 16, 16, groups)
        Layers(driver).grouped_gemm(a, b, ends, "int32", kernel=kernel)
