"""Times many kernels on one product, by `bench`'s method but with short graphs and no checking."""

from collections.abc import Callable, Sequence
from statistics import median
from time import sleep

import torch

from calibration.overheads import SPACER_COUNTS, Overheads
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.ours import Caller
from pycutlass.bench.rig import Rig
from pycutlass.bench.spacer import MOST_SPACED_ROWS
from pycutlass.bench.workload import Workload

_ROUNDS = 5
_GRAPHS_IN_A_BURST = 4
_LEAD_SPACERS = 64
Graph = Callable[[], object]


class Stopwatch:
    def __init__(self, rig: Rig) -> None:
        self._rig, self._spacer = rig, rig.spacer
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(_GRAPHS_IN_A_BURST + 1)]
        self._lead = self._spacers(_LEAD_SPACERS)
        self._overheads = Overheads.of(*self._medians([*map(self._spacers, SPACER_COUNTS)] * 4)[:2])

    def microseconds(
        self, case: Workload, sets: list[OperandSet], kernels: Sequence[str]
    ) -> list[float]:
        least = max(case.product.operations / 1e9, case.matrix_bytes / 3e6)
        calls = round(min(max(250 / least, 2), 12))
        is_spaced = case.product.m <= MOST_SPACED_ROWS
        call = Caller(self._rig, case)
        if call.weights:
            for operands in sets[: calls * len(kernels)]:
                call.weights(operands)

        def graph_of(place: int, kernel: str) -> Graph:
            """Each has its own operands, so that none finds them in L2."""

            def work() -> None:
                for index in range(place * calls, (place + 1) * calls):
                    call(kernel, sets[index % len(sets)])
                    if is_spaced:
                        self._spacer()

            return self._rig.timer.capture(work)

        times = self._medians([graph_of(*entry) for entry in enumerate(kernels)])
        return [self._overheads.one_call(time, calls, is_spaced) for time in times]

    def _spacers(self, count: int) -> Graph:
        return self._rig.timer.capture(lambda: [self._spacer() for _ in range(count)])

    def _medians(self, graphs: list[Graph]) -> list[float]:
        samples: list[list[float]] = [[] for _ in graphs]
        turns = [*range(len(graphs))] * _ROUNDS
        while turns:
            burst, turns = turns[:_GRAPHS_IN_A_BURST], turns[_GRAPHS_IN_A_BURST:]
            self._lead()  # hides the host's launches from the clock
            graphs[burst[0] - 1]()  # the first after a rest runs slowly, so it is not timed
            self._events[0].record()
            for turn, event in zip(burst, self._events[1:], strict=False):
                graphs[turn]()
                event.record()
            self._rig.wait()
            for turn, start, end in zip(burst, self._events, self._events[1:], strict=False):
                samples[turn].append(1e3 * start.elapsed_time(end))
            sleep(0.7e-6 * sum(samples[turn][-1] for turn in burst))  # the launches rest it too
        return [median(times) for times in samples]
