"""Faults that other GEMM libraries have shipped. Those that need hardware are in gpu/."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support import SIMT, assert_equal, assert_passes_check, on_device, operands, product

import pycutlass
from pycutlass.runtime.arrays.device_array import DeviceArray
from pycutlass.validation.conformance.cases import Case


def window(array, host, index):
    """`array[index]`, for a device array that is a copy of the contiguous `host`."""
    view = host[index]
    offset = view.ctypes.data - host.ctypes.data
    return replace(array, shape=view.shape, strides=view.strides, offset=offset)


def test_a_zero_beta_never_reads_c(family_gemm, driver, random):
    a, b = operands(random, dtype="bfloat16")
    c = np.full((48, 32), np.nan, np.float32)
    unreadable = replace(DeviceArray.from_numpy(driver, c), offset=2**40)
    for addend in (c, unreadable):
        assert_equal(family_gemm(a, b, addend, beta=0, out_dtype="float32"), product(a, b))


def test_a_zero_alpha_ignores_what_a_and_b_hold(family_gemm):
    a, c = np.full((3, 3), np.nan, np.float16), np.eye(3, dtype=np.float16)
    assert_equal(family_gemm(a, a, c, alpha=0, beta=2, scale_a=np.inf), 2 * c)


def test_an_empty_sum_gives_c_or_zeros(family_gemm):
    a, c = np.ones((3, 0), np.float16), np.eye(3, dtype=np.float16)
    assert_equal(family_gemm(a, a.T, c), c)
    out = np.full((2, 3, 3), np.nan, np.float16)
    assert_equal(family_gemm(np.stack([a, a]), a.T, out=out), np.zeros((2, 3, 3)))


@pytest.mark.parametrize("index", [np.s_[::2, 1:], np.s_[::-1], np.s_[:, ::-2]], ids=str)
def test_views_give_what_their_copies_give(family_gemm, driver, random, index):
    a, _ = operands(random)
    b = operands(random, k=a[index].shape[1])[1]
    assert_equal(family_gemm(a[index], b), product(a[index], b))
    view = window(DeviceArray.from_numpy(driver, a), a, index)
    assert_equal(family_gemm(view, b).to_numpy(), product(a[index], b))


def test_a_broadcast_row(family_gemm, random):
    a, b = operands(random)
    a = np.broadcast_to(a[0], a.shape)
    assert_equal(family_gemm(a, b), product(a, b))


@pytest.mark.parametrize("aliased", [0, 1], ids=["a", "b"])
def test_out_may_be_a_or_b(family_gemm, driver, random, aliased):
    pair = operands(random, 272, 272, 272, "float16")
    arrays = [DeviceArray.from_numpy(driver, matrix) for matrix in pair]
    family_gemm(*arrays, out=arrays[aliased])
    assert_equal(arrays[aliased].to_numpy(), product(*pair))


@pytest.mark.parametrize("relation", ["the same", "transposed", "one row up", "the first row"])
def test_out_may_overlap_c(family_gemm, driver, random, relation):
    a, b = operands(random, 272, 272)
    memory = random.integers(-1000, 1000, (273, 272), np.int32)
    array = DeviceArray.from_numpy(driver, memory)
    out = window(array, memory, np.s_[1:])
    c, values = {
        "the same": (out, memory[1:]),
        "transposed": (replace(out, strides=out.strides[::-1]), memory[1:].T),
        "one row up": (window(array, memory, np.s_[:-1]), memory[:-1]),
        "the first row": (window(array, memory, np.s_[1]), memory[1]),
    }[relation]
    family_gemm(a, b, c, out=out)
    assert_equal(out.to_numpy(), product(a, b) + values)


def test_out_may_be_an_input_on_the_host(gemm, random):
    a, b = operands(random, 64, 64, 64, "float32")
    expected = product(a, b) + a
    assert gemm(a, b, a, out=a) is a
    assert_equal(a, expected)


@pytest.mark.parametrize("index", [np.s_[4:52, 4:36], np.s_[3:51, 1:33]], ids=["aligned", "not"])
def test_the_surroundings_of_a_window_stay_untouched(family_gemm, driver, random, index):
    a, b = operands(random)
    host, expected = np.full((2, 64, 64), 7, np.int32)
    expected[index] = product(a, b)
    whole = DeviceArray.from_numpy(driver, host)
    family_gemm(a, b, out=window(whole, host, index))
    family_gemm(a, b, out=host[index])
    assert_equal(whole.to_numpy(), expected)
    assert_equal(host, expected)


def test_integers_never_pass_through_a_float(family_gemm):
    a = np.full((16, 301), 255, np.uint8)
    assert_equal(family_gemm(a, a.T), np.full((16, 16), 19_572_525))


def test_the_int32_sum_wraps_as_numpys_does(family_gemm):
    a = np.full((16, 33_026), 255, np.uint8)
    assert_equal(family_gemm(a[:, 1:], a[:, 1:].T), np.full((16, 16), 255 * 255 * 33_025))
    assert_equal(family_gemm(a, a.T), np.full((16, 16), 255 * 255 * 33_026 - 2**32))


def test_a_narrow_result_saturates(family_gemm):
    a, b = np.array([[100], [-100]], np.int8), np.full((1, 16), 2, np.int8)
    assert_equal(family_gemm(a, b, out_dtype="int8"), [[127] * 16, [-128] * 16])


def test_ties_round_to_even(family_gemm):
    a, b = np.array([[1], [3], [5], [-1]], np.int8), np.ones((1, 16), np.int8)
    assert_equal(family_gemm(a, b, alpha=0.5, out_dtype="int8")[:, 0], [0, 2, 2, 0])


def test_padding_does_not_meet_a_zero_point(family_gemm, random):
    a, b = np.full((5, 77), 128, np.uint8), operands(random, k=77, dtype="uint8")[1]
    assert_equal(family_gemm(a, b, zero_point_a=128, zero_point_b=3), np.zeros((5, 32)))


def test_float8_sums_keep_float32s_precision(family_gemm, driver, random):
    if not Case(family_gemm.keywords["kernel"], "float8_e4m3fn").runs_on(driver.info):
        pytest.skip(f"{driver.info.name} has no float8 tensor cores")
    # 128 such products add exactly in a tensor core's 14 bits, and all of them in float32's 24.
    a, b = random.integers(1, 8, (2, 16, 16_384))
    a, b = a.astype(ml_dtypes.float8_e4m3fn), b.T.astype(ml_dtypes.float8_e5m2)
    assert_equal(family_gemm(a, b, out_dtype="float32"), product(a, b))
    a, b = random.random(a.shape).astype(a.dtype), random.random(b.shape).astype(b.dtype)
    assert_passes_check(family_gemm(a, b, out_dtype="float32"), a, b)


def test_infinity_and_nan_stay_in_their_own_rows(family_gemm, driver, random):
    a, b = operands(random, k=67, dtype="bfloat16")
    a[3, 66], a[5, 0], b[66] = np.inf, np.nan, 1
    expected = a.astype(np.float64) @ b.astype(np.float64)
    result = family_gemm(on_device(driver, a), b, out_dtype="float32")
    assert_equal(result.to_numpy(), expected)


def test_split_k_gives_the_same_bits_on_every_run(family_gemm, random):
    a, b = operands(random, k=2048, dtype="bfloat16", whole=False)
    kernel = family_gemm.keywords["kernel"] + "_split7"
    first, *later = (family_gemm(a, b, out_dtype="float32", kernel=kernel) for _ in range(4))
    assert_passes_check(first, a, b)
    assert {result.tobytes() for result in later} == {first.tobytes()}


@pytest.mark.parametrize("slices", [7, 8, 9, 19])
def test_every_slice_is_added_however_many_are_fetched_at_once(driver, random, slices):
    a, b = operands(random, k=128 * slices)
    result = pycutlass.gemm(a, b, kernel=f"{SIMT}_split{slices}", device=driver)
    assert_equal(result, product(a, b))


def test_threads_call_at_once(driver, random):
    pairs = [operands(random, m) for m in range(2, 34)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda pair: pycutlass.gemm(*pair, kernel=SIMT, device=driver), pairs)
    for pair, result in zip(pairs, results, strict=True):
        assert_equal(result, product(*pair))
