"""Times PyTorch's work and ours by the wall clock, taking turns."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import torch

Work = Callable[[], object]
Row = tuple[str, str, str]  # the work, its ratios, and the times behind them


def seconds(work: Work, repeats: int = 1) -> float:
    torch.cuda.synchronize()
    start = perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (perf_counter() - start) / repeats


def race(title: str, works: Sequence[Work], repeats: int = 5, rounds: int = 7) -> Row:
    """PyTorch's work comes first. Each is run once before it is timed."""
    times = [[seconds(work, repeats) for work in works] for _ in range(1 + rounds)]
    theirs, ours = map(median, zip(*times[1:], strict=True))
    return title, f"{theirs / ours:.2f}", f"{1e3 * theirs:,.4g} ms; {1e3 * ours:,.4g} ms"


def compiled(model: Any, *inputs: Any, **keywords: Any) -> Work:
    torch.compiler.reset()
    return in_a_graph(torch.compile(model, fullgraph=True, dynamic=False), *inputs, **keywords)


def in_a_graph(model: Any, *inputs: Any, **keywords: Any) -> Work:
    work = partial(model, *inputs, **keywords)
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return lambda: (graph.replay(), work)  # which keeps its tensors alive
