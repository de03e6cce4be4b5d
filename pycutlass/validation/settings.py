"""What a validation run is asked to do."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

PROBE, CONFORMANCE, BURN_IN = STAGES = ("probe", "conformance", "burn-in")


@dataclass(frozen=True)
class Settings:
    only: tuple[str, ...] = STAGES
    seed: int = 0
    duration: float = 8  # seconds of checked burn-in, shared among its paths
    memory_bytes: int = 2 << 30
    memory_share: float | None = None  # of the free memory, in place of `memory_bytes`
    first_product: int = 0
    faults: int = 0  # to inject
    faulty_sm: int | None = None  # None is another at random for each fault
    timeout: float = 120  # seconds without progress

    def selects(self, name: str) -> bool:
        return any(matches(pattern, name) for pattern in self.only)


def matches(pattern: str, name: str) -> bool:
    """A check's name is its stage, a slash, and a name of its own."""
    return fnmatchcase(name, pattern) or name.startswith(f"{pattern}/")


@dataclass(frozen=True)
class Job:
    """One card's part in a run."""

    ordinal: int
    settings: Settings
    position: int = 0  # among the cards that run at once
    cards: int = 1
