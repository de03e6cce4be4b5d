"""One product's race: every candidate is checked, each entrant's best is found, and those race."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from pycutlass.bench import results
from pycutlass.bench.case import Case
from pycutlass.bench.judge import Judge
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.results import Entry, Settings
from pycutlass.bench.rig import Rig
from pycutlass.model.view import ceil_div
from pycutlass.runtime import timing
from pycutlass.runtime.timing import Replay

_FEWEST_ROUNDS = 3
_HEAT_MARGIN = 1.1  # a candidate this far behind in one round is not just unlucky
_LONGEST_REASON = 300


class Refusal(Exception):
    """A contender does not do this product."""


class Candidate(NamedTuple):
    kernel: str
    call: Callable[[OperandSet], object]  # queues the whole product on the rig's stream
    detail: str = ""


class Entrant(NamedTuple):
    """The fastest right one of its candidates stands for it."""

    provider: str
    candidates: Callable[[Case, OperandSet], Sequence[Candidate]]


class _Runner(NamedTuple):
    entry: Entry
    replay: Replay | None = None  # none if it could not run


def _stopped(provider: str, kernel: str, error: Exception) -> _Runner:
    reason = " ".join(str(error).split())[:_LONGEST_REASON]
    if isinstance(error, Refusal):
        return _Runner(Entry(provider, kernel, results.NOT_SUPPORTED, reason))
    return _Runner(Entry(provider, kernel, results.FAILED, f"{type(error).__name__}: {reason}"))


class Race:
    def __init__(self, rig: Rig, case: Case, sets: list[OperandSet], settings: Settings) -> None:
        self._rig, self._case, self._sets, self._settings = rig, case, sets, settings
        # A replay goes through the sets a whole number of times, so it ends on the last.
        self._judge = Judge(rig, case, sets[-1], settings.seed) if settings.verify else None
        self._calls = 0  # in each replay; the first candidate settles it for all

    def run(self, entrants: Sequence[Entrant]) -> tuple[Entry, ...]:
        runners = [self._champion(entrant) for entrant in entrants]
        replays = [runner.replay for runner in runners if runner.replay]
        samples = iter(self._final(replays) if replays else [])
        return tuple(
            replace(entry, samples=tuple(next(samples))) if replay else entry
            for entry, replay in runners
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

    def _champion(self, entrant: Entrant) -> _Runner:
        try:
            candidates = entrant.candidates(self._case, self._sets[0])
        except Exception as error:
            return _stopped(entrant.provider, "", error)
        runners = [self._qualified(entrant.provider, candidate) for candidate in candidates]
        # A wrong answer is timed only if there is no right one, and never counts.
        right = [runner for runner in runners if runner.entry.counts]
        able = right or [runner for runner in runners if runner.replay]
        if not able:
            return runners[0]
        entry, replay = able[self._heats([runner.replay for runner in able if runner.replay])]
        if right and (dropped := [other.entry for other in runners if not other.entry.counts]):
            detail = f"{len(dropped)} of {len(runners)} candidates were dropped; "
            entry = replace(entry, detail=f"{detail}{dropped[0].kernel}: {dropped[0].detail}")
        return _Runner(entry, replay)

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

    def _qualified(self, provider: str, candidate: Candidate) -> _Runner:
        """The very graph that will be timed is the one whose answer is checked."""
        try:
            replay = self._captured(candidate)
        except Exception as error:
            self._rig.wait()  # raises if the GPU itself has faulted, after which nothing can run
            return _stopped(provider, candidate.kernel, error)
        if self._judge and (objection := self._judge.objection(replay.graph)):
            return _Runner(Entry(provider, candidate.kernel, results.INCORRECT, objection), replay)
        disposition = results.PASSED if self._judge else results.NOT_VERIFIED
        return _Runner(Entry(provider, candidate.kernel, disposition, candidate.detail), replay)

    def _captured(self, candidate: Candidate) -> Replay:
        def call(index: int) -> None:
            candidate.call(self._sets[index % len(self._sets)])

        call(0)  # compiling and loading cannot be captured
        self._rig.wait()
        if self._calls:
            return Replay.of(self._rig.timer, call, self._calls)
        replay = timing.calibrated(self._rig.timer, call, len(self._sets))
        self._calls = replay.calls
        return replay
