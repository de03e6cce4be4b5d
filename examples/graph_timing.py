"""How the PyTorch examples measure time: CUDA graphs, replayed in turns."""

from collections.abc import Callable, Mapping
from statistics import median
from time import sleep
from typing import Any

import torch

NOT_TIMED = "not measured: the kernels ran on the emulator, whose time says nothing about a GPU's"
_WARM_UP_CALLS = 2
_ROUNDS = 15


def race(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Each contender's median seconds on the GPU. Graphs leave Python's overhead out."""
    graphs = {name: _captured(work) for name, work in contenders.items()}
    samples: dict[str, list[float]] = {name: [] for name in graphs}
    order = list(graphs)
    for _ in range(_ROUNDS):
        for name in order:
            samples[name].append(_seconds(graphs[name]))
            sleep(2 * samples[name][-1])  # or the power limit would slow whoever comes next
        order.append(order.pop(0))
    return {name: median(seconds) for name, seconds in samples.items()}


def _captured(work: Callable[[], object]) -> Any:
    # Compiling and tuning must be over before the capture, and on the stream that it uses.
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_CALLS):
            work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph


def _seconds(graph: Any) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # keeps the GPU busy while the timed replay is queued
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3
