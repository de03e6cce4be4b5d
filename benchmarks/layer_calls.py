"""What a call of an int8 Linear costs the host, beside nn.Linear's. It needs PyTorch and a GPU.

python -m benchmarks.layer_calls
"""

from collections.abc import Callable, Sequence
from random import Random
from statistics import median
from time import perf_counter
from typing import Any

import torch

import pycutlass.torch

_FEATURES = 1024  # small enough that the GPU keeps up
_CALLS, _ROUNDS, _CHAIN = 100, 15, 15
_MOST_ROWS = 2 * _CALLS * _ROUNDS


def microseconds(layer: Any, inputs: Sequence[Any]) -> float:
    """Results are kept, so that each has an address of its own."""
    torch.cuda.synchronize()
    start = perf_counter()
    results = [layer(x) for x in inputs]
    return 1e6 * (perf_counter() - start) / len(results)


def report(title: str, models: Sequence[Any], rounds: Sequence[Any], layers: int = 1) -> None:
    times = [[microseconds(model, inputs) / layers for model in models] for inputs in rounds]
    their_time, our_time = map(median, zip(*times, strict=True))
    print(f"{title}: {our_time:.1f} µs beside {their_time:.1f}, or {their_time / our_time:.2f}")


def main() -> None:
    theirs = torch.nn.Linear(_FEATURES, _FEATURES, device="cuda", dtype=torch.bfloat16)
    ours, random = pycutlass.torch.Linear.from_float(theirs), Random(0)
    pycutlass.torch.warm_up(ours)
    memory = torch.randn(2 * _MOST_ROWS, _FEATURES, device="cuda", dtype=torch.bfloat16)
    torch.empty(2**30, device="cuda")  # PyTorch's allocator now has room for any result

    def anywhere(rows: int) -> Any:
        return memory[random.randrange(_MOST_ROWS) :][:rows]

    seen = random.sample(range(1, 513), _CALLS)
    unseen = iter(random.sample(range(513, _MOST_ROWS), _CALLS * _ROUNDS))
    kinds: dict[str, Callable[[], list[Any]]] = {
        "the same input": lambda: [memory[:16]] * _CALLS,
        "new addresses": lambda: [anywhere(16) for _ in range(_CALLS)],
        "new addresses, and 100 values of M in turn": lambda: [anywhere(rows) for rows in seen],
        "new addresses, and an M not seen before": lambda: [anywhere(next(unseen)) for _ in seen],
    }
    for title, make_inputs in kinds.items():
        report(title, (theirs, ours), [make_inputs() for _ in range(_ROUNDS)])
    chains = [torch.compile(torch.nn.Sequential(*[layer] * _CHAIN)) for layer in (theirs, ours)]
    report("compiled with no CUDA graph", chains, [[memory[:16]] * _CHAIN] * _ROUNDS, _CHAIN)


if __name__ == "__main__":
    with torch.no_grad():
        main()
