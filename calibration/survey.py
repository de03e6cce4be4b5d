"""Races our kernels against PyTorch on random products of any type, layout and shape.

python -m calibration.survey TIMINGS SEED PROBLEMS [--to-fit]

It times the default kernel, and others where that loses. With --to-fit it times every likely one.
It needs PyTorch and a Hopper GPU. Planning takes longer than timing, so several processes share it.
"""

import multiprocessing
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from calibration.timings import PYTORCH, Timings, write_timings
from calibration.workloads import Work, of_any_shape, of_the_sweep
from pycutlass.bench.operands import Pools
from pycutlass.bench.ours import Caller
from pycutlass.bench.race import Refusal
from pycutlass.bench.rig import Rig, open_rig
from pycutlass.model.device import DeviceInfo
from pycutlass.planning.catalog import OFFERED_TILINGS
from pycutlass.planning.choose import choose, estimates
from pycutlass.planning.tiling import DirectTiling, MultistageTiling, WgmmaTiling
from pycutlass.runtime.devices import cuda_driver

_PROCESSES = 14
_LOSING = 0.85  # PyTorch's time over ours, under which other kernels are timed
# How many of the likeliest are timed, and how many of the next.
_OF_EACH_KIND = {DirectTiling: (10, 2), MultistageTiling: (7, 1), WgmmaTiling: (2, 0)}
_HOPELESS = 2.2  # times the least estimate


class Team(NamedTuple):
    """What the processes share."""

    turn: Lock  # at the GPU
    meeting: Barrier
    results: "multiprocessing.Queue[Timings | None]"


def kernels_of_each_kind(work: Work, card: DeviceInfo) -> list[str]:
    """Direct, multistage and wgmma kernels are priced apart, so the likeliest of each are timed."""
    priced, random = estimates(work.problem, card), Random(repr(work))
    slowest = _HOPELESS * min(priced.values())
    choices = [choose(work.problem, card, None)]
    for kind, (likeliest, others) in _OF_EACH_KIND.items():
        own = [
            choice
            for choice, time in priced.items()
            if isinstance(choice.tiling, kind)
            and choice.tiling in OFFERED_TILINGS
            and time < slowest
        ]
        rest = own[likeliest : 3 * likeliest]
        choices += own[:likeliest] + random.sample(rest, min(others, len(rest)))
    return list(dict.fromkeys(choice.name for choice in choices))


def survey(rig: Rig, team: Team, works: Sequence[Work], to_fit: bool) -> Iterator[Timings]:
    from calibration.flushing_stopwatch import MOST_CALLS, FlushingStopwatch
    from pycutlass.bench.peers.pytorch import PyTorchPeer

    card, peer = rig.driver.info, PyTorchPeer(None)
    pools = Pools(rig, [work.case for work in works], 0, MOST_CALLS + 1)
    stopwatch = FlushingStopwatch(rig, team.turn)
    team.meeting.wait()  # the others' starts would lengthen the overheads
    stopwatch.measure_overheads()
    team.meeting.wait()

    def race(work: Work) -> dict[str, float]:
        case: Any = work.case
        sets, call, theirs = pools.sets(case), Caller(rig, case), {}
        with suppress(Refusal):
            (candidate,) = peer.candidates(case, sets[0])
            candidate.call(sets[0])  # cuBLAS cannot load a kernel while it is captured
            theirs[PYTORCH] = candidate.call

        def timed(names: Sequence[str]) -> dict[str, float]:
            contenders = theirs | {name: partial(call, name) for name in names}
            times = stopwatch.microseconds(case, sets, [*contenders.values()])
            return {name: round(time, 2) for name, time in zip(contenders, times, strict=True)}

        if not to_fit:
            default = choose(work.problem, card, None).name
            times = timed([default]) if theirs else {}
            if not times or times[PYTORCH] >= _LOSING * times[default]:
                return times
        return timed(kernels_of_each_kind(work, card))

    return (Timings(work, times) for work in works if (times := race(work)))


def _shares(works: Sequence[Work]) -> list[list[Work]]:
    """Work of one type and layout shares its kernels, so it stays together."""
    kinds = defaultdict(list)
    for place, work in enumerate(works):
        kinds[work.kind].append(place)
    shares: list[list[int]] = [[] for _ in range(_PROCESSES)]
    for places in sorted(kinds.values(), key=len, reverse=True):
        min(shares, key=len).extend(places)
    return [[works[place] for place in sorted(share)] for share in shares if share]


def _do_share(team: Team, works: Sequence[Work], to_fit: bool) -> None:
    try:
        with open_rig(cuda_driver(0)) as rig:
            for timings in survey(rig, team, works, to_fit):
                team.results.put(timings)
    except BaseException:
        team.meeting.abort()  # or the others would wait for ever
        raise
    finally:
        team.results.put(None)


def main(path: Path, seed: int, problems: int, to_fit: bool) -> None:
    shares = _shares([*(of_any_shape if to_fit else of_the_sweep)(seed, problems)])
    spawn = multiprocessing.get_context("spawn")
    team = Team(spawn.Lock(), spawn.Barrier(len(shares)), spawn.Queue())
    for share in shares:
        spawn.Process(target=_do_share, args=(team, share, to_fit), daemon=True).start()
    timings = (each for _ in shares for each in iter(team.results.get, None))
    write_timings(path, cuda_driver(0).info, timings)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:] == ["--to-fit"])
