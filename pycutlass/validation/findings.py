"""What validation finds. The field names are the keys of the JSON report, so they never change."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum


class Outcome(StrEnum):
    """From the gravest down."""

    WRONG = "wrong"
    HUNG = "hung"
    LOST = "lost"
    INTERRUPTED = "interrupted"
    UNTESTED = "untested"
    PASSED = "passed"


def gravest(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=list(Outcome).index, default=Outcome.UNTESTED)


@dataclass(frozen=True)
class Fault:
    detail: str
    sm: int | None = None
    element: tuple[int, ...] | None = None
    found_bits: str | None = None
    expected_bits: str | None = None
    differing_bits: tuple[int, ...] | None = None
    product: int | None = None  # of a burn-in
    replay: str = ""

    @classmethod
    def at(cls, element: tuple[int, ...], sm: int | None, found: int, expected: int) -> "Fault":
        difference = found ^ expected
        bits = tuple(bit for bit in range(difference.bit_length()) if difference >> bit & 1)
        detail = (
            f"element {element} is {found:#x}, expected {expected:#x} "
            f"(differing bits: {', '.join(map(str, bits))})"
        )
        return cls(detail, sm, element, hex(found), hex(expected), bits)


@dataclass(frozen=True)
class Injection:
    product: int
    sm: int
    element: tuple[int, int]
    bit: int
    located: bool = False  # a fault was reported with all four of the above


@dataclass(frozen=True)
class Rates:
    """In 10^12 operations a second."""

    checked: float
    unchecked: float
    reference: float | None
    reference_source: str | None


@dataclass(frozen=True)
class CheckResult:
    name: str
    elements: int  # that were compared with the host's answers
    faults: tuple[Fault, ...] = ()
    sms: int | None = None  # how many were seen to take part
    kernel: str | None = None
    products: int | None = None
    memory_bytes: int | None = None
    rates: Rates | None = None
    injections: tuple[Injection, ...] = ()
    seconds: float = 0


@dataclass(frozen=True)
class Card:
    name: str
    arch: str
    sm_count: int
    uuid: str | None = None
    pci_address: str | None = None
    emulated: bool = False


@dataclass(frozen=True)
class Health:
    """Over the whole run, except that clocks are those of burn-in. None is unknown."""

    lowest_sm_clock_mhz: int | None = None
    highest_sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    highest_temperature_c: int | None = None
    highest_power_w: float | None = None
    power_limit_w: float | None = None
    throttle_reasons: tuple[str, ...] | None = None
    new_corrected_ecc_errors: int | None = None
    new_uncorrected_ecc_errors: int | None = None


@dataclass(frozen=True)
class Progress:
    activity: str
    done: float
    total: float


@dataclass(frozen=True)
class Ending:
    """Why the work stopped. PASSED says only that it ran to its end."""

    outcome: Outcome
    reason: str = ""


Message = Card | Health | Progress | CheckResult | Ending


@dataclass
class CardReport:
    device: str
    card: Card | None = None
    health: Health = field(default_factory=Health)
    checks: list[CheckResult] = field(default_factory=list)
    progress: Progress = field(default=Progress("starting", 0, 1))
    ending: Ending | None = None

    def record(self, message: Message) -> None:
        match message:
            case Card():
                self.card = message
            case Health():
                self.health = message
            case Progress():
                self.progress = message
            case CheckResult():
                self.checks.append(message)
            case Ending():
                self.ending = self.ending or message

    @property
    def injections(self) -> list[Injection]:
        return [injection for check in self.checks for injection in check.injections]

    @property
    def verdict(self) -> Ending:
        if missed := sum(not injection.located for injection in self.injections):
            return Ending(Outcome.UNTESTED, f"{missed} injected fault(s) were not located")
        ending = self.ending or Ending(Outcome.INTERRUPTED, f"during {self.progress.activity}")
        if wrong := sum(bool(check.faults) for check in self.checks):
            then = "" if ending.outcome is Outcome.PASSED else f"; then {ending.outcome}: "
            return Ending(Outcome.WRONG, f"{wrong} check(s) found faults{then}{ending.reason}")
        if ending.outcome is not Outcome.PASSED:
            return ending
        if not (self.card and self.checks and all(check.elements for check in self.checks)):
            return Ending(Outcome.UNTESTED, "nothing was verified: this card has no chosen check")
        if self.card.emulated:
            return Ending(Outcome.UNTESTED, "the emulator is not hardware")
        elements = sum(check.elements for check in self.checks)
        return Ending(Outcome.PASSED, f"{len(self.checks)} check(s), {elements:,} elements")
