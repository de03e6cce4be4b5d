"""Epilogues written in NumPy, beside torch.compile of the same function and the built-in formula.

python -m benchmarks.own_epilogues

It needs PyTorch and a GPU. Operands are bfloat16. Each result is checked before it is timed.
"""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

import pycutlass
from benchmarks.clock import Row, Work, in_a_graph, race, seconds

_HOST_CALLS, _HOST_ROUNDS = 200, 15


def normal(*shape: int, size: float = 1.0) -> Any:
    """It is marked so that max-autotune's CUDA graph does not copy it."""
    tensor = (size * torch.randn(shape, device="cuda")).bfloat16()
    torch._dynamo.mark_static_address(tensor)
    return tensor


def squares(points: Any) -> Any:
    torch._dynamo.mark_static_address(sums := points.float().square().sum(dim=1))
    return sums


def peak_mebibytes(work: Work) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return float(torch.cuda.max_memory_allocated() - before) / 2**20


def beside_torch(
    title: str, a: Any, b: Any, ours: Callable[[Any], Any], theirs: Callable[[Any], Any]
) -> Row:
    fused = partial(pycutlass.gemm, a, b.T, epilogue=ours)
    exact = theirs(a.float() @ b.float().T)
    wrong = ~torch.isclose(
        fused().double(), exact.double(), rtol=1e-5 if exact.ndim == 1 else 2**-7, atol=0
    )
    assert wrong.float().mean() < 1e-4, f"{title}: {wrong.sum()} results are wrong"  # near ties
    del exact, wrong
    compiled = partial(
        torch.compile(lambda a, b: theirs(a @ b.T), mode="max-autotune", dynamic=False), a, b
    )
    compiled()
    memory = "; ".join(f"{peak_mebibytes(work):,.0f} MiB" for work in (compiled, fused))
    title, ratio, times = race(title, [compiled, in_a_graph(fused)])
    return title, ratio, f"{times} | {memory}"


def nearest_centres() -> Row:
    points, centres = normal(65_536, 128), normal(16_384, 128)
    norms = squares(centres)
    return beside_torch(
        "The nearest of 16,384 centres for 65,536 points of 128 values",
        points,
        centres,
        lambda y: np.argmin(norms - 2 * y, axis=-1),
        lambda y: torch.argmin(norms - 2 * y, dim=-1),
    )


def gaussian_kernel() -> Row:
    x, z, gamma = normal(16_384, 256), normal(16_384, 256), 1 / 256
    xx, zz = squares(x), squares(z)
    return beside_torch(
        "The Gaussian kernel matrix, 16,384² from 256 values",
        x,
        z,
        lambda y: np.exp(-gamma * (xx[:, None] + zz - 2 * y)),
        lambda y: torch.exp(-gamma * (xx[:, None] + zz - 2 * y)).to(y.dtype),
    )


def log_sum_exp() -> Row:
    return beside_torch(
        "Log-sum-exp over 128,256 logits for 4,096 tokens of 4,096 values",
        normal(4096, 4096),
        normal(128_256, 4096, size=0.02),
        lambda y: np.logaddexp.reduce(y, axis=-1),
        lambda y: torch.logsumexp(y.float(), dim=-1),
    )


def built_in_formula() -> Iterator[Row]:
    a, b, bias = normal(4096, 4096), normal(4096, 4096, size=0.02).T, normal(4096)
    scale_a, scale_b = torch.rand(4096, 1, device="cuda"), torch.rand(4096, device="cuda")
    activations: dict[str, Callable[[Any], Any]] = {
        "relu": lambda y: np.maximum(y, 0),
        "silu": lambda y: y / (1 + np.exp(-y)),
        "gelu_tanh": lambda y: 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y))),
    }
    for name, activate in activations.items():
        terms = {"scale_a": scale_a, "scale_b": scale_b, "bias": bias, "activation": name}
        own = {"epilogue": lambda y, activate=activate: activate(y * scale_a * scale_b + bias)}
        calls = [partial(pycutlass.gemm, a, b, **each) for each in (terms, own)]
        torch.testing.assert_close(calls[0](), calls[1]())
        title = f"Two scales, a bias and {name} at 4096³, beside the built-in formula"
        yield race(title, [in_a_graph(call) for call in calls], repeats=3, rounds=41)


def host_times() -> Iterator[Row]:
    a, b, residual, norms, gamma = normal(64, 64), normal(64, 64).T, normal(64, 64), normal(64), 0.1
    functions: dict[str, Callable[[Any], Any]] = {
        "a matrix": lambda y: np.exp(-gamma * (norms[:, None] + norms - 2 * y)),
        "a reduction": lambda y: np.argmin(norms - 2 * y, axis=-1),
        "both": lambda y: (h := y + residual, (h * h).sum(axis=-1)),
    }
    calls = {
        f"a plan that gives {name}": pycutlass.plan(a, b, epilogue=each)
        for name, each in functions.items()
    }
    for name, call in {
        **calls,
        "gemm": partial(pycutlass.gemm, epilogue=functions["a matrix"]),
    }.items():
        works = [partial(each, a, b) for each in (torch.mm, call)]
        times = [[seconds(work, _HOST_CALLS) for work in works] for _ in range(_HOST_ROUNDS)]
        theirs, ours = (1e6 * median(each) for each in zip(*times, strict=True))
        yield (
            f"The host's time for {name}, beside torch.mm",
            f"{theirs / ours:.2f}",
            f"{theirs:.1f} µs; {ours:.1f} µs",
        )


def main() -> None:
    torch.manual_seed(0)
    print(f"| Work, on an {torch.cuda.get_device_name()} | Ratio | Theirs; ours | Memory |")
    print("|---" * 4 + "|")
    races = (each() for each in (nearest_centres, gaussian_kernel, log_sum_exp))
    for rows in (host_times(), built_in_formula(), races):
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
