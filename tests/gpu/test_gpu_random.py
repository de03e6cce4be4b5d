"""Seeded random problems on the default's own picks, alone and in chains."""

import numpy as np
import pytest

import pycutlass
from pycutlass.ops.gemm import prepare
from pycutlass.runtime.compiling import precompile

# The type, the result's, and whether it is scaled. Small integers keep every sum exact.
KINDS = [("int8", "int32", False), ("int8", "float32", True), ("bfloat16", "float32", False)]


def size(random, most):
    drawn = int(2 ** random.uniform(0, np.log2(most)))
    return drawn if random.random() < 0.3 else -(-drawn // 16) * 16


def small_integers(torch, dtype, *shape):
    return torch.randint(-2, 3, shape, device="cuda").to(getattr(torch, dtype))


@pytest.mark.parametrize(("dtype", "out_dtype", "is_scaled"), KINDS)
def test_random_layers_are_exact_at_random_rows(gpu, torch, random, dtype, out_dtype, is_scaled):
    calls = []
    for _ in range(6):
        n, k = 16 * size(random, 512) + (random.random() < 0.2), 8 * size(random, 512)
        w = small_integers(torch, dtype, n, k)
        for _ in range(12):
            m = int(2 ** random.uniform(0, 12.5))
            vectors = {"scale_a": (m,), "scale_b": (n,), "bias": (n,)} if is_scaled else {}
            more = {name: small_integers(torch, "float32", *of) for name, of in vectors.items()}
            calls.append((small_integers(torch, dtype, m, k), w.T, more))
    precompile([prepare(a, b, out_dtype=out_dtype, **more).program for a, b, more in calls], gpu)
    for a, b, more in calls:
        expected = a.double() @ b.double()
        if more:
            expected = expected * more["scale_a"][:, None] * more["scale_b"] + more["bias"]
        result = pycutlass.gemm(a, b, out_dtype=out_dtype, **more)
        assert torch.equal(result.double(), expected), prepare(a, b, **more).choice.name


def test_each_call_of_a_chain_reads_what_the_last_one_wrote(gpu, torch, random):
    """Each weight is a permutation, so any stale value stays wrong to the end."""
    widths = (256, 1024, 4096)
    orders = {n: [torch.randperm(n, device="cuda") for _ in range(3)] for n in widths}
    for _ in range(24):
        n, m = widths[random.integers(3)], int(2 ** random.uniform(0, 11))
        identity = torch.eye(n, dtype=torch.bfloat16, device="cuda")
        weights = [identity[order].T for order in orders[n]]
        expected = torch.randint(-128, 128, (m, n), device="cuda").bfloat16()
        buffers = [expected.clone(), torch.empty_like(expected)]
        turns = random.integers(3, size=100).tolist()
        pycutlass.gemm(buffers[0], weights[0], out=buffers[1])
        torch.cuda._sleep(20_000_000)  # so that the calls queue up, and each may start early
        for step, turn in enumerate(turns):
            pycutlass.gemm(buffers[step % 2], weights[turn], out=buffers[1 - step % 2])
        for turn in turns:
            expected = expected[:, orders[n][turn]]
        assert torch.equal(buffers[0], expected), (m, n)
