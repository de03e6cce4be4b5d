"""float32 on the tensor cores, as three bfloat16 parts, loses nothing beside FMA."""

from functools import partial

import numpy as np
import pytest
from cards import CARDS, planned_for, problem_for
from support import SIMT, assert_equal

import pycutlass
from pycutlass.planning.choose import chooser_for
from pycutlass.validation.conformance.cases import PARTS_KERNELS, Case

LARGEST = np.finfo(np.float32).max


@pytest.fixture(params=PARTS_KERNELS)
def in_parts(request, driver):
    if not Case(request.param, "float32", "float32").runs_on(driver.info):
        pytest.skip(f"{driver.info.name} cannot run {request.param}")
    return partial(pycutlass.gemm, kernel=request.param, device=driver)


def test_every_bit_of_each_operand_counts_from_the_subnormals_up(in_parts, random):
    bits = random.integers(0, 0x5E00_0000, (48, 80)) >> random.choice([0, 0, 8, 20], (48, 80))
    values = bits.astype(np.uint32).view(np.float32) * random.choice(np.float32([-1, 1]), (48, 80))
    identity = np.eye(80, dtype=np.float32)
    assert_equal(in_parts(values, identity.T), values)
    assert_equal(in_parts(identity, values.T), values.T)


def test_the_second_parts_product_counts(in_parts, random):
    a, b = random.integers(2**11, 2**12, (2, 64, 1)).astype(np.float32)
    a, b = np.pad(a, ((0, 0), (0, 3))), np.pad(b, ((0, 0), (0, 3)))
    assert_equal(in_parts(a, b.T), a.astype(np.float64) @ b.T)


DATA = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "positive": lambda random, shape: random.random(shape),
    "wide": lambda random, shape: random.normal(0, 2.0 ** random.integers(-20, 20, shape)),
    "lognormal": lambda random, shape: random.lognormal(0, 5, shape),
}


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("k", [None, 2048], ids=["least", "deep"])
def test_it_errs_less_than_fma(in_parts, driver, random, data, k):
    k = k or (128 if in_parts.keywords["kernel"].startswith("mma") else 512)
    a, b = DATA[data](random, (2, 64, k)).astype(np.float32)
    exact, size = a.astype(np.float64) @ b.T, abs(a.astype(np.float64)) @ abs(b.T)
    ours, fma = in_parts(a, b.T), pycutlass.gemm(a, b.T, kernel=SIMT, device=driver)
    assert (abs(ours - exact) / size).mean() < (abs(fma - exact) / size).mean()


def test_infinities_nan_and_huge_values_come_out_as_fma_gives_them(in_parts, driver, random):
    a, b = random.integers(-3, 4, (2, 144, 64)).astype(np.float32)
    specials = (np.inf, -np.inf, np.nan, LARGEST, -LARGEST, 1e30, 2.0**61, 1e19, 2.0**60)
    for operand, first in ((a, 3), (b, 7)):
        for line, value in zip(range(first, 144, 15), specials, strict=False):
            operand[line] = 0
            operand[line, 20:22] = value, value if operand is a else -value
    ours, fma = in_parts(a, b.T), pycutlass.gemm(a, b.T, kernel=SIMT, device=driver)
    assert np.isinf(fma).sum() > 100 and np.isnan(fma).sum() > 100
    assert_equal(ours, fma)


def test_a_slice_of_k_is_redone_by_itself(in_parts, random):
    a, b = random.integers(1, 4, (2, 2, 16, 200)).astype(np.float32)
    a[1, 5, 199], b[0, 9, 70] = np.inf, -np.inf
    ours = in_parts(a, b.swapaxes(1, 2), kernel=in_parts.keywords["kernel"] + "_split3")
    assert_equal(ours, np.einsum("bmk,bnk->bmn", a, b))


def test_subnormal_results_are_kept(in_parts, random):
    a, b = random.integers(-9, 10, (2, 32, 64)).astype(np.float32)
    assert_equal(in_parts(a * 2.0**-80, b.T * 2.0**-69), (a @ b.T).astype(float) * 2.0**-149)


@pytest.mark.parametrize(
    ("arch", "sizes", "family"),
    [
        ("sm_90a", (4096, 4096, 4096), "wgmma"),
        ("sm_90a", (64, 4096, 4096), "mma"),  # a pass over B would cost more than the product
        ("sm_90a", (32_768, 32_768, 32_768), "mma"),  # the parts would take 12 GiB
        ("sm_90a", (4096, 4096, 511), "mma"),
        ("sm_90a", (4096, 4096, 127), "simt"),
        ("sm_80", (4096, 4096, 4096), "mma"),
        ("sm_89", (4096, 4096, 4096), "simt"),
    ],
)
def test_the_default_takes_parts_only_where_they_pay(arch, sizes, family):
    assert planned_for(arch, "float32", *sizes)[0].tiling.family == family


def test_a_batch_invariant_product_stays_with_fma():
    choice_for = chooser_for(problem_for("float32"), CARDS["sm_90a"], None, batch_invariant=True)
    assert {choice_for(rows).tiling.family for rows in (1, 100, 10_000)} == {"simt"}
