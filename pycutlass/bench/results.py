"""What a run found, and the ratios and scores that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import NamedTuple

from pycutlass.bench.workload import Workload

OURS = "pycutlass"
# An entry's outcome, in the words of cutlass_profiler's Disposition.
PASSED, NOT_VERIFIED, INCORRECT = "passed", "not_verified", "incorrect"
NOT_SUPPORTED, FAILED = "not_supported", "failed"


@dataclass(frozen=True)
class Entry:
    """How one contender did on one product."""

    provider: str
    kernel: str
    disposition: str
    detail: str = ""
    samples: tuple[float, ...] = ()  # seconds per call, in each round

    @property
    def seconds(self) -> float | None:
        return median(self.samples) if self.samples else None

    @property
    def counts(self) -> bool:
        return self.disposition in (PASSED, NOT_VERIFIED)


def fastest(entries: Iterable[Entry]) -> Entry | None:
    """Of those whose time counts."""
    counting = [entry for entry in entries if entry.counts]
    return min(counting, key=lambda entry: median(entry.samples), default=None)


@dataclass(frozen=True)
class Result:
    suite: str
    label: str
    case: Workload
    entries: tuple[Entry, ...]
    rotated_bytes: int = 0
    ceiling_seconds: float | None = None  # the least that the card could take
    spacer_seconds: float | None = None  # of the kernel between calls, already taken off

    @property
    def ours(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.provider == OURS]

    @property
    def best_peer(self) -> Entry | None:
        return fastest(entry for entry in self.entries if entry.provider != OURS)

    @property
    def ratio(self) -> float | None:
        return self.ratio_of(fastest(self.ours))

    @property
    def went_wrong(self) -> bool:
        return any(entry.disposition in (INCORRECT, FAILED) for entry in self.ours)

    def ratio_of(self, entry: Entry | None) -> float | None:
        """The best peer's time over this entry's: above 1 is a win."""
        peer = self.best_peer
        if not (entry and entry.counts and peer):
            return None
        return median(peer.samples) / median(entry.samples)


class Score(NamedTuple):
    score: float | None  # none if no peer ran, or if ours missed a shape that a peer did
    lowest: float | None
    raced: int  # shapes that some peer did
    shapes: int


def score(results: list[Result]) -> Score:
    raced = [result for result in results if result.best_peer]
    ratios = [ratio for result in raced if (ratio := result.ratio)]
    is_whole = ratios and len(ratios) == len(raced)
    mean = geometric_mean(ratios) if is_whole else None
    return Score(mean, min(ratios, default=None), len(raced), len(results))


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    verify: bool = True
    sustained_seconds: float | None = None
    warmup_calls: int = 0
    timed_calls: int = 0  # 0 leaves it to the method
    forced_kernels: str = ""  # the flags that kept gemm from its default


@dataclass
class Report:
    device: str
    created: str
    settings: Settings
    software: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    complete: bool = False

    @property
    def title(self) -> str:
        seconds = self.settings.sustained_seconds
        mode = f"sustained for {seconds:g} s" if seconds else "burst"
        unchecked = "" if self.settings.verify else "answers not checked"
        cut = "" if self.complete else "unfinished"
        parts = (self.device, mode, self.settings.forced_kernels, unchecked, cut)
        return ", ".join(filter(None, parts))

    def by_suite(self) -> dict[str, list[Result]]:
        suites: dict[str, list[Result]] = {}
        for result in self.results:
            suites.setdefault(result.suite, []).append(result)
        return suites
