"""What a shape that gemm has not seen costs the host. It needs PyTorch and a GPU.

python -m benchmarks.new_shapes times|memory
"""

import resource
import sys
from random import Random
from time import perf_counter
from typing import Any

import numpy as np
import torch

import pycutlass
from pycutlass.codegen.source import source_of
from pycutlass.ops.call import forget_calls
from pycutlass.ops.gemm import prepare
from pycutlass.planning.layer import layer_for
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.executable import Executable

_MOST_ROWS = 16_384
_CALLS_AHEAD = 100  # of the GPU. A full queue would make the host wait
_Shape = tuple[int, int, int]
_MEMORY = torch.zeros(_MOST_ROWS * 4096, dtype=torch.bfloat16, device="cuda")


def operands(m: int, n: int, k: int) -> tuple[Any, Any]:
    return _MEMORY[: m * k].view(m, k), _MEMORY[: n * k].view(n, k).T


def load_kernels(shapes: list[_Shape]) -> int:
    """Returns how many there are, and leaves no plan behind."""
    programs = [prepare(*operands(*shape)).program for shape in shapes]
    driver = prepare(*operands(*shapes[0])).driver
    precompile(programs, driver)
    for program in programs:
        Executable(program, driver)
    forget_calls()
    layer_for.cache_clear()
    return len({source_of(step.kernel) for program in programs for step in program.steps})


def report(title: str, shapes: list[_Shape]) -> None:
    times = []
    for shape in shapes:
        a, b = operands(*shape)
        start = perf_counter()
        pycutlass.gemm(a, b)
        times.append(1e6 * (perf_counter() - start))
        if len(times) % _CALLS_AHEAD == 0:
            torch.cuda.synchronize()
    median, high = np.percentile(times, (50, 90))
    print(f"{title}: median {median:,.0f} µs, mean {np.mean(times):,.0f}, 90% under {high:,.0f}")


def resident_megabytes() -> float:
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize() / 1e6


def times(random: Random) -> None:
    layer = [(m, 4096, 4096) for m in range(1, _MOST_ROWS + 1)]
    print(f"kernels for one layer: {load_kernels(layer[:15] + layer[15::16])}")
    pycutlass.gemm(*operands(_MOST_ROWS, 4096, 4096))  # PyTorch's allocator now has room for any
    report("a new M", random.sample(layer[:-1], 2000))
    layers = drawn(random, 300, most_rows=1024)
    load_kernels(layers)
    report("a new N and K", layers)


def memory(random: Random) -> None:
    shapes = drawn(random, 20_000, most_rows=64)
    pycutlass.gemm(*operands(*shapes[0]))
    cold = resident_megabytes()
    kernels, before = load_kernels(shapes[:300]), resident_megabytes()
    print(f"loading {kernels} kernels: the process grew by {before - cold:.1f} MB")
    for shape in shapes:
        pycutlass.gemm(*operands(*shape))
    print(f"20,000 new shapes: the process grew by {resident_megabytes() - before:.1f} MB")


def drawn(random: Random, count: int, most_rows: int) -> list[_Shape]:
    sides = range(256, 4097, 8)
    return [
        (random.randint(1, most_rows), random.choice(sides), random.choice(sides))
        for _ in range(count)
    ]


if __name__ == "__main__":
    {"times": times, "memory": memory}[sys.argv[1]](Random(0))
