"""With batch_invariant, a row's bits do not depend on what else is in the call."""

import numpy as np
import pytest
from cards import CARDS, problem_for

import pycutlass
from pycutlass.model.types import parse_type
from pycutlass.planning.candidates import candidates_for
from pycutlass.planning.choose import as_multiplied, chooser_for

FLOATS = ["bfloat16", "float8_e4m3fn", "float32", "float64"]


def normal(random, dtype, *shape):
    return random.standard_normal(shape, np.float32).astype(parse_type("a", dtype))


def assert_same_bits(result, whole):
    assert result.tobytes() == whole[: len(result)].tobytes()


@pytest.mark.parametrize("arch", CARDS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_keep_to_one_family_and_are_never_split(arch, dtype):
    problem = problem_for(dtype, 64, 512, 8192)
    usual, invariant = (
        {chooser_for(problem, CARDS[arch], None, flag)(m) for m in range(1, 4096, 16)}
        for flag in (False, True)
    )
    assert max(choice.slices for choice in usual) > 1
    assert len({(choice.tiling.family, choice.slices) for choice in invariant}) == 1
    assert len({each.tiling.k_bytes for each in invariant if each.tiling.family != "wgmma"}) <= 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_row_gets_the_same_bits_in_any_batch(driver, random, dtype):
    sizes = (1, 20, 150) if driver.info.emulated else (1, 7, 20, 64, 150, 777, 2049, 4096)
    n, k = (48, 1100) if driver.info.emulated else (1536, 4160)
    a, b = normal(random, dtype, sizes[-1], k), normal(random, dtype, n, k).T
    options = {"bias": normal(random, "float32", n), "activation": "gelu", "out_dtype": "float64"}
    options |= {"batch_invariant": True, "device": driver}
    *parts, whole = (pycutlass.gemm(a[:m], b, **options) for m in sizes)
    for part in parts:
        assert_same_bits(part, whole)


def test_so_it_does_in_a_gated_or_a_grouped_product(driver, random):
    rows, n, k = (150, 32, 300) if driver.info.emulated else (2049, 1024, 2048)
    x, weights = normal(random, "bfloat16", rows, k), normal(random, "bfloat16", 2, n, k)
    weights = weights.swapaxes(1, 2)
    options = {"batch_invariant": True, "device": driver, "out_dtype": "float32"}
    for multiply in (
        lambda m: pycutlass.gated_gemm(x[:m], *weights, **options),
        lambda m: pycutlass.grouped_gemm(x[:m], weights, np.array([min(m, 9), m]), **options),
    ):
        whole = multiply(rows)
        for m in (1, 20, 100):
            assert_same_bits(multiply(m), whole)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("bfloat16", {}), ("float8_e4m3fn", {}), ("float8_e4m3fn", {"fast_accum": True})],
)
@pytest.mark.parametrize("family", ["wgmma", "mma", "simt"])
def test_every_kernel_that_it_may_pick_gives_the_same_bits(gpu, random, dtype, options, family):
    from pycutlass.ops.gemm import prepare
    from pycutlass.runtime.executable import precompile

    a, b = normal(random, dtype, 300, 1200), normal(random, dtype, 272, 1200).T
    options = options | {"out_dtype": "float32", "device": gpu}
    layer = as_multiplied(prepare(a, b, **options).problem)
    offered = candidates_for(*layer, gpu.info, family, batch_invariant=True)
    if not offered:
        pytest.skip(f"{gpu.info.name} has no {family} kernels for {dtype}")
    # One of each kind: the width cannot change the order in which one element is summed.
    kinds = {(t.m, t.k_bytes, t.name.split("_")[2], swapped): (t, swapped)
             for t, swapped, _ in (each.kernel_key for each in offered.members)}  # fmt: skip
    names = [tiling.name + "_swapped" * swapped for tiling, swapped in kinds.values()]
    precompile([prepare(a, b, **options, kernel=name).program for name in names], gpu)
    results = {pycutlass.gemm(a, b, **options, kernel=name).tobytes(): name for name in names}
    assert len(results) == 1, list(results.values())
