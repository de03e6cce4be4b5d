"""Races the default kernel against PyTorch on random products, and where it loses, other kernels.

python -m calibration.survey TIMINGS SEED PROBLEMS [TYPE...]

It needs PyTorch and a Hopper GPU. With types, such as float32, only their problems are raced.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from random import Random

from calibration.flushing_stopwatch import MOST_CALLS, FlushingStopwatch
from calibration.record import kernels_of_each_kind
from calibration.timings import PYTORCH, Timings, write_timings
from calibration.workloads import any_work
from pycutlass.bench.case import Case
from pycutlass.bench.operands import Pools
from pycutlass.bench.ours import Caller, Planner
from pycutlass.bench.peers.pytorch import PyTorchPeer
from pycutlass.bench.race import Refusal
from pycutlass.bench.rig import Rig, open_rig
from pycutlass.bench.scientific_suites import sweep
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.devices import cuda_driver

_LOSING = 0.85  # PyTorch's time over ours, under which other kernels are timed


def survey(rig: Rig, cases: Sequence[Case]) -> Iterator[Timings]:
    driver, random, peer = rig.driver, Random(0), PyTorchPeer(None)
    pools, stopwatch = Pools(rig, cases, 0, MOST_CALLS + 1), FlushingStopwatch(rig)
    planner = Planner(driver)
    for case in cases:
        work, sets, call = any_work(case, 1), pools.sets(case), Caller(rig, case)
        try:
            (theirs,) = peer.candidates(case, sets[0])
            theirs.call(sets[0])
        except Refusal:
            continue
        names = [planner.call(case).choice.name]
        times = stopwatch.microseconds(case, sets, [theirs.call, partial(call, None)])
        if times[0] < _LOSING * times[1]:
            names = kernels_of_each_kind(work, driver.info, random)
            precompile((planner.call(case, name).program for name in names), driver)
            ours = (partial(call, name) for name in names)
            times = stopwatch.microseconds(case, sets, [theirs.call, *ours])
        yield Timings(work, {n: round(t, 2) for n, t in zip([PYTORCH, *names], times, strict=True)})


def main(path: Path, seed: int, problems: int, types: Sequence[str]) -> None:
    cases = [case for case in sweep(seed, problems) if case.a.dtype.name in types or not types]
    with open_rig(driver := cuda_driver(0)) as rig:
        write_timings(path, driver.info, survey(rig, cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
