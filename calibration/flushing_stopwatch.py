"""Times contenders on one product, quickly, and on a GPU that processes take turns at.

With so few calls, their operands would stay in L2, so it is flushed as `bench`'s would be.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch

from calibration.overheads import SPACER_COUNTS, Overheads
from pycutlass.bench.operands import MOST_SETS, OperandSet, input_bytes
from pycutlass.bench.rig import Rig
from pycutlass.bench.spacer import MOST_SPACED_ROWS
from pycutlass.bench.workload import Workload

MOST_CALLS = 12
_ROUNDS = 4
_LEAD_CYCLES = 80_000  # hide the host's launches from the clock

Contender = Callable[[OperandSet], object]
Queue = Callable[[], object]


class FlushingStopwatch:
    def __init__(self, rig: Rig, turn: AbstractContextManager[object]) -> None:
        self._rig, self._spacer, self._turn = rig, rig.spacer, turn
        self._ballast = torch.zeros(rig.driver.info.l2_bytes // 2, device="cuda")
        for load in (self._ballast.sum, self._ballast.zero_, self._spacer, self._wait):
            load()
        rig.wait()

    def measure_overheads(self) -> None:
        """Once, before anything is timed."""
        pairs = [(self._wait, partial(self._spacers, count)) for count in SPACER_COUNTS]
        self._overheads = Overheads.of(*self._least(pairs, 20 * _ROUNDS))

    def microseconds(
        self, case: Workload, sets: list[OperandSet], contenders: Sequence[Contender]
    ) -> list[float]:
        least = max(case.product.operations / 1e8, case.matrix_bytes / 3e6)
        calls = round(min(max(150 / least, 1), MOST_CALLS))
        is_spaced = case.product.m <= MOST_SPACED_ROWS

        def lead(contender: Contender) -> None:
            self._wait()
            if MOST_SETS * case.matrix_bytes > self._rig.driver.info.l2_bytes / 2:
                # A product that mostly writes finds L2 full of lines to write back.
                mostly_reads = 2 * input_bytes(case) > case.matrix_bytes
                (self._ballast.sum if mostly_reads else self._ballast.zero_)()
            contender(sets[-1])  # its instructions were flushed too

        def timed(contender: Contender) -> None:
            for index in range(calls):
                contender(sets[index % len(sets)])
                self._spacers(is_spaced)

        times = self._least([(partial(lead, it), partial(timed, it)) for it in contenders], _ROUNDS)
        return [self._overheads.one_call(time, calls, is_spaced) for time in times]

    def _wait(self) -> None:
        torch.cuda._sleep(_LEAD_CYCLES)

    def _spacers(self, count: int) -> None:
        for _ in range(count):
            self._spacer()

    def _least(self, pairs: Sequence[tuple[Queue, Queue]], rounds: int) -> list[float]:
        """The time of each pair's second, which other work on the GPU can only lengthen."""
        graphs = [[*map(self._rig.timer.capture, pair)] for pair in pairs]
        samples = [[_events() for _ in pairs] for _ in range(rounds)]
        with self._turn:
            for events in samples:
                for (lead, timed), (start, end) in zip(graphs, events, strict=True):
                    lead()
                    start.record()
                    timed()
                    end.record()
            self._rig.wait()
        return [
            1e3 * min(start.elapsed_time(end) for start, end in own)
            for own in zip(*samples, strict=True)
        ]


def _events() -> tuple[torch.cuda.Event, torch.cuda.Event]:
    return torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
