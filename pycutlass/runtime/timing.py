"""Timing work on a GPU by replaying CUDA graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import median
from time import sleep
from typing import Protocol

from pycutlass.model.errors import DeviceError
from pycutlass.model.view import round_up
from pycutlass.runtime.driver import Driver

DEFAULT_ROUNDS = 9
_FEWEST_CALLS, _MOST_CALLS = 3, 512
_REPLAY_SECONDS = 0.5e-3  # long beside a graph's launch, short beside the power limit's reaction
_SUSTAINED_ROUNDS = 3


class Timer(Protocol):
    stream: int

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """A function that replays what `work` queues on the stream."""

    def seconds(self, graph: Callable[[], object], replays: int = 1) -> float:
        """The GPU's time for these replays, which follow an untimed one."""


@dataclass(frozen=True)
class Replay:
    """A graph of several calls."""

    graph: Callable[[], object]
    calls: int

    @classmethod
    def of(cls, timer: Timer, call: Callable[[int], object], calls: int) -> "Replay":
        """`call(0)`, `call(1)` and so on, which must have nothing left to compile."""

        def work() -> None:
            for index in range(calls):
                call(index)

        return cls(timer.capture(work), calls)


def require_real_time(driver: Driver) -> None:
    if driver.info.emulated:
        raise DeviceError(
            "timing needs an NVIDIA GPU: the emulator's time says nothing about a kernel's speed"
        )


def new_timer(driver: Driver) -> Timer:
    """A timer on a stream of its own. The driver must be active."""
    require_real_time(driver)
    from pycutlass.runtime.cuda.graphs import StreamTimer

    return StreamTimer()


def calibrated(timer: Timer, call: Callable[[int], object], period: int = 1) -> Replay:
    """A replay that is long enough to time, of a multiple of `period` calls."""
    trial = Replay.of(timer, call, round_up(_FEWEST_CALLS, period))
    wanted = ceil(trial.calls * _REPLAY_SECONDS / max(timer.seconds(trial.graph), 1e-9))
    calls = round_up(min(wanted, _MOST_CALLS), period)
    return trial if calls <= trial.calls else Replay.of(timer, call, calls)


def turns(contenders: int, rounds: int) -> list[int]:
    """Each round starts one contender later, so that none always has the coolest chip."""
    return [(first + step) % contenders for first in range(rounds) for step in range(contenders)]


def burst_times(
    timer: Timer, replays: Sequence[Replay], rounds: int = DEFAULT_ROUNDS
) -> list[list[float]]:
    """Each replay's seconds per call in each round, with the GPU idle half of the time."""
    samples: list[list[float]] = [[] for _ in replays]
    for turn in turns(len(replays), rounds):
        seconds = timer.seconds(replays[turn].graph)
        samples[turn].append(seconds / replays[turn].calls)
        sleep(2 * seconds)  # as long as the timed replay and the one before it
    return samples


def sustained_times(timer: Timer, replays: Sequence[Replay], seconds: float) -> list[list[float]]:
    """As `burst_times`, but each replay runs for `seconds` in all, and the GPU never rests.

    The first half of each turn is untimed, to let the clocks settle under this contender's load.
    """
    half_turn = seconds / _SUSTAINED_ROUNDS / 2
    counts = [ceil(half_turn / max(timer.seconds(replay.graph), 1e-9)) for replay in replays]
    samples: list[list[float]] = [[] for _ in replays]
    for turn in turns(len(replays), _SUSTAINED_ROUNDS):
        replay, count = replays[turn], counts[turn]
        timer.seconds(replay.graph, count)
        samples[turn].append(timer.seconds(replay.graph, count) / count / replay.calls)
    return samples


def time_launches(driver: Driver, queue: Callable[[int], object]) -> float:
    """The median seconds that the GPU spends on one `queue(stream)`, in a burst.

    `queue` must be fit for capture: arrays on the device, `out` given, and no waiting.
    """
    with driver.activated():
        timer = new_timer(driver)
        queue(timer.stream)
        driver.synchronize(timer.stream)
        replay = calibrated(timer, lambda _: queue(timer.stream))
        return median(burst_times(timer, [replay])[0])
