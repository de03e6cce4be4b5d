"""Sizes that only a GPU can take. The data is made there."""

import gc
from itertools import pairwise

import numpy as np
import pytest
from support import SIMT, assert_equal, kernels_for, operands, product

import pycutlass
from pycutlass import gemm


def assert_exact(torch, result, a, b):
    """float64 holds these sums exactly, and PyTorch computes them with other kernels."""
    wrong = torch.nonzero(result != a.double() @ b.double())
    assert len(wrong) == 0, f"{len(wrong)} wrong, the first at {wrong[0].tolist()}"


def poisoned(torch, *shape):
    return torch.full(shape, -(2**31), dtype=torch.int32, device="cuda")


@pytest.mark.parametrize(
    ("m", "n", "k", "is_b_row_major"),
    [(4096, 4096, 4096, False), (4095, 4095, 4095, True), (16, 4096, 14336, False)],
)
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32"])
def test_the_default_kernel_at_full_size(torch, random_bytes, dtype, m, n, k, is_b_row_major):
    a, b = random_bytes(m, k), random_bytes(k, n) if is_b_row_major else random_bytes(n, k).T
    if dtype != "int8":
        a, b = ((each // 32).to(getattr(torch, dtype)) for each in (a, b))
    results = [gemm(a, b, out_dtype="int32" if dtype == "int8" else "float32") for _ in range(5)]
    assert_exact(torch, results[0], a, b)
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_result_of_over_two_billion_elements(gpu, torch, random_bytes):
    a, b = random_bytes(50_000, 64), random_bytes(50_000, 64).T
    row_sums = (a.double() @ b.double().sum(dim=1)).long().int()
    out = poisoned(torch, 50_000, 50_000)
    for kernel in (None, *kernels_for(gpu)):
        gemm(a, b, out=out, kernel=kernel)
        assert_exact(torch, out[-300:], a[-300:], b)
        assert torch.equal(out.sum(dim=1, dtype=torch.int32), row_sums)
        out.fill_(1)


@pytest.mark.parametrize("k", [65_536, 65_537], ids=["read in place", "repacked"])
def test_an_operand_of_over_two_billion_elements(gpu, torch, random_bytes, k):
    large, small = random_bytes(33_024, k), random_bytes(32, k)
    ends = [*range(64), *range(-320, 0)]
    for kernel in ("simt_8x4x512_direct", *kernels_for(gpu)):
        assert_exact(torch, gemm(large, small.T, kernel=kernel)[ends], large[ends], small.T)
        assert_exact(torch, gemm(small, large.T, kernel=kernel)[:, ends], small, large[ends].T)
    row_major = large.view(k, -1)
    result = gemm(small, row_major, kernel=kernels_for(gpu)[-1])
    assert_exact(torch, result[:, ends], small, row_major[:, ends])


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((70_000, 16, 8), (70_000, 16, 8)), ((1, 16), (20_000_000, 16)), ((9_000_000, 16), (16, 16))],
    ids=["many batches", "wide", "tall"],
)
def test_grids_beyond_65535_blocks(gpu, torch, random_bytes, a_shape, b_shape):
    a, b = random_bytes(*a_shape), random_bytes(*b_shape).mT
    for kernel in (None, *kernels_for(gpu)):
        out = poisoned(torch, *a.shape[:-1], b.shape[-1])
        assert_exact(torch, gemm(a, b, out=out, kernel=kernel), a, b)


@pytest.mark.parametrize("kind", ["numpy", "torch", "cupy"])
def test_running_out_of_memory_is_an_error_that_can_be_survived(request, random, kind):
    tall = np.ones((2**20, 16), np.int8)  # times its transpose: 4 TiB
    if kind == "torch":
        (tall,) = request.getfixturevalue("to_gpu")(tall)
    elif kind == "cupy":
        tall = request.getfixturevalue("cupy").asarray(tall)
    with pytest.raises(pycutlass.Error) as caught:
        gemm(tall, tall.T, kernel=SIMT)
    assert isinstance(caught.value, MemoryError)
    a, b = operands(random)
    assert_equal(gemm(a, b, kernel=SIMT), product(a, b))


def test_calls_on_tensors_leave_no_memory_behind(gpu, torch, random_bytes):
    a, b = random_bytes(100, 211), random_bytes(32, 211).T

    def allocated():
        with gpu.activated():
            gpu.synchronize(0)
        gc.collect()
        return torch.cuda.memory_allocated()

    before = allocated()
    for call in range(10_000):
        gemm(a[: 2 + call % 97], b, kernel=f"{SIMT}_split3")
    assert allocated() == before


@pytest.mark.timing
@pytest.mark.parametrize("n", [13_653, 51_865])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_an_odd_width_runs_near_the_aligned_speed(torch, random_bytes, dtype, n):
    def milliseconds(columns):
        a, b = (random_bytes(4096, size).to(getattr(torch, dtype)) for size in (4096, columns))
        out = gemm(a, b)
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(9)]
        for mark in marks:
            gemm(a, b, out=out)
            mark.record()
        torch.cuda.synchronize()
        return min(start.elapsed_time(end) for start, end in pairwise(marks))

    assert milliseconds(n) < 1.5 * milliseconds(n - n % 128)
