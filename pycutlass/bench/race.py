"""One product's race: every candidate is checked, each entrant's best is found, and those race."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from pycutlass.bench import results
from pycutlass.bench.judge import Judge
from pycutlass.bench.operands import OperandSet, OwnWeights
from pycutlass.bench.results import Entry, Settings
from pycutlass.bench.rig import Rig
from pycutlass.bench.spacer import MOST_SPACED_ROWS
from pycutlass.bench.workload import Workload
from pycutlass.model.view import ceil_div, round_up
from pycutlass.runtime import timing
from pycutlass.runtime.timing import Replay

_FEWEST_ROUNDS = 3
_HEAT_MARGIN = 1.1  # a candidate this far behind in one round is not just unlucky
_LONGEST_REASON = 300
_LEAST_SHARE = 0.1  # of a measured time, which stays when noise puts the spacer's above it


class Refusal(Exception):
    """A contender does not do this product."""


class Candidate(NamedTuple):
    kernel: str
    call: Callable[[OperandSet], object]  # queues the whole product on the rig's stream
    detail: str = ""
    # For one that does not write `out`: replay its graph, then copy this set's result there.
    collect: Callable[[Callable[[], object], OperandSet], None] | None = None
    weights: OwnWeights | None = None
    rounds_partial_sums: bool = False  # to the result's type, so it gets a looser check


class Work(NamedTuple):
    case: Workload
    sets: list[OperandSet]


class Entrant(NamedTuple):
    """The fastest right one of its candidates stands for it."""

    provider: str
    candidates: Callable[[Any, OperandSet], Sequence[Candidate]]  # of a case and example operands
    own_work: Work | None = None  # if it does the race's work in another type


class _Runner(NamedTuple):
    entry: Entry
    replay: Replay | None = None  # none if it could not run
    candidate: Candidate | None = None  # a graph does not keep alive the arrays that it reads


def _stopped(provider: str, kernel: str, error: Exception) -> _Runner:
    reason = " ".join(str(error).split())[:_LONGEST_REASON]
    if isinstance(error, Refusal):
        return _Runner(Entry(provider, kernel, results.NOT_SUPPORTED, reason))
    return _Runner(Entry(provider, kernel, results.FAILED, f"{type(error).__name__}: {reason}"))


class Race:
    def __init__(
        self, rig: Rig, case: Workload, sets: list[OperandSet], settings: Settings
    ) -> None:
        self._rig, self._work, self._settings = rig, Work(case, sets), settings
        self._judges: dict[Workload, Judge] = {}
        self._calls = 0  # in each replay; the first candidate settles it for all
        self._spacer = rig.spacer if case.product.m <= MOST_SPACED_ROWS else None
        self.spacer_seconds: float | None = None  # what `run` took off each sample

    def run(self, entrants: Sequence[Entrant]) -> tuple[Entry, ...]:
        runners = [self._champion(entrant) for entrant in entrants]
        replays = [runner.replay for runner in runners if runner.replay]
        samples = iter(self._without_spacer(self._final(replays)) if replays else [])
        return tuple(
            replace(entry, samples=tuple(next(samples))) if replay else entry
            for entry, replay, _ in runners
        )

    def _final(self, replays: list[Replay]) -> list[list[float]]:
        timer, settings = self._rig.timer, self._settings
        for replay in replays:
            for _ in range(ceil_div(settings.warmup_calls, replay.calls)):
                replay.graph()
        if settings.sustained_seconds:
            return timing.sustained_times(timer, replays, settings.sustained_seconds)
        rounds = ceil_div(settings.timed_calls, self._calls) or timing.DEFAULT_ROUNDS
        return timing.burst_times(timer, replays, max(rounds, _FEWEST_ROUNDS))

    def _without_spacer(self, samples: list[list[float]]) -> list[list[float]]:
        if not (spacer := self._spacer):
            return samples
        replay = timing.calibrated(self._rig.timer, lambda _: spacer())
        self.spacer_seconds = own = median(timing.burst_times(self._rig.timer, [replay])[0])
        return [[max(time - own, _LEAST_SHARE * time) for time in times] for times in samples]

    def _champion(self, entrant: Entrant) -> _Runner:
        work = entrant.own_work or self._work
        try:
            candidates = entrant.candidates(work.case, work.sets[0])
        except Exception as error:
            return _stopped(entrant.provider, "", error)
        runners = [self._qualified(entrant.provider, candidate, work) for candidate in candidates]
        # A wrong answer is timed only if there is no right one, and never counts.
        right = [runner for runner in runners if runner.entry.counts]
        able = right or [runner for runner in runners if runner.replay]
        if not able:
            return runners[0]
        best = able[self._heats([runner.replay for runner in able if runner.replay])]
        if right and (dropped := [other.entry for other in runners if not other.entry.counts]):
            detail = f"{len(dropped)} of {len(runners)} candidates were dropped; "
            detail += f"{dropped[0].kernel}: {dropped[0].detail}"
            return best._replace(entry=replace(best.entry, detail=detail))
        return best

    def _heats(self, replays: list[Replay]) -> int:
        """Which is fastest."""
        if len(replays) == 1:
            return 0
        first = [times[0] for times in timing.burst_times(self._rig.timer, replays, 1)]
        close = [i for i, seconds in enumerate(first) if seconds <= _HEAT_MARGIN * min(first)]
        if len(close) == 1:
            return close[0]
        later = timing.burst_times(self._rig.timer, [replays[i] for i in close], 2)
        medians = {i: median([first[i], *times]) for i, times in zip(close, later, strict=True)}
        return min(medians, key=medians.__getitem__)

    def _qualified(self, provider: str, candidate: Candidate, work: Work) -> _Runner:
        """The very graph that will be timed is the one whose answer is checked."""
        try:
            replay = self._captured(candidate, work.sets)
            objection = self._settings.verify and self._objection(candidate, replay, work)
        except Exception as error:
            self._rig.wait()  # raises if the GPU itself has faulted, after which nothing can run
            return _stopped(provider, candidate.kernel, error)
        if objection:
            entry = Entry(provider, candidate.kernel, results.INCORRECT, objection)
        else:
            disposition = results.PASSED if self._settings.verify else results.NOT_VERIFIED
            entry = Entry(provider, candidate.kernel, disposition, candidate.detail)
        return _Runner(entry, replay, candidate)

    def _objection(self, candidate: Candidate, replay: Replay, work: Work) -> str:
        # A replay goes through the sets a whole number of times, so it ends on the last.
        case, last = work.case, work.sets[-1]
        if case not in self._judges:
            self._judges[case] = Judge(self._rig, case, last, self._settings.seed)
        run = partial(candidate.collect, replay.graph, last) if candidate.collect else replay.graph
        return self._judges[case].objection(run, candidate.rounds_partial_sums)

    def _captured(self, candidate: Candidate, sets: list[OperandSet]) -> Replay:
        def call(index: int) -> None:
            candidate.call(sets[index % len(sets)])
            if self._spacer:
                self._spacer()

        if candidate.weights:
            for operands in sets:
                candidate.weights(operands)
        call(0)  # compiling and loading cannot be captured
        self._rig.wait()
        if self._calls:
            return Replay.of(self._rig.timer, call, round_up(self._calls, len(sets)))
        replay = timing.calibrated(self._rig.timer, call, len(sets))
        self._calls = replay.calls
        return replay
