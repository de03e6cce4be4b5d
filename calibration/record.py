"""Times the likely kernels for the suites and for drawn work. It needs PyTorch and a Hopper GPU.

python -m calibration.record TIMINGS [KIND...]

With kinds, such as w4a16 or suite:bf16, only those are timed. The kind `few-rows`, of narrow
weights, has a file of its own.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from calibration.stopwatch import Stopwatch
from calibration.timings import Timings, write_timings
from calibration.workloads import Work, drawn, of_few_rows, of_suites
from pycutlass.bench.operands import Pools
from pycutlass.bench.ours import Planner
from pycutlass.bench.rig import open_rig
from pycutlass.model.device import DeviceInfo
from pycutlass.planning.catalog import DEFAULT_TILINGS, TILED
from pycutlass.planning.choose import choose, rank
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.devices import cuda_driver

_LIKELIEST, _OTHERS, _OF_MMA = 16, 8, 4


def kernels_to_time(work: Work, card: DeviceInfo, random: Random) -> list[str]:
    """Those that the model likes least are drawn too, or its mistakes would never show."""
    ranked = [choice for choice in rank(work.problem, card) if choice.tiling in TILED]
    default = [choice for choice in ranked if choice.tiling in DEFAULT_TILINGS]
    rest = default[_LIKELIEST : 4 * _LIKELIEST]
    others = random.sample(rest, min(_OTHERS, len(rest)))
    # Other cards choose among these alone.
    of_mma = [
        each for each in default if each.tiling.family == "mma" and each.tiling.converts_weights
    ]
    likely = (*default[:_LIKELIEST], *of_mma[:_OF_MMA])
    choices = (choose(work.problem, card, None), ranked[0], *likely, *others)
    return list(dict.fromkeys(choice.name for choice in choices if choice.tiling in TILED))


def plan_for(kinds: Sequence[str], card: DeviceInfo) -> dict[Work, list[str]]:
    random = Random(0)
    if "few-rows" in kinds:
        return {work: kernels_to_time(work, card, random) for work in of_few_rows()}
    wanted = [work for work in (*of_suites(), *drawn(0)) if work.kind in kinds or not kinds]
    return {work: kernels_to_time(work, card, random) for work in wanted}


def main(path: Path, *kinds: str) -> None:
    driver = cuda_driver(0)
    plan = plan_for(kinds, driver.info)
    planner = Planner(driver)
    precompile((planner.call(w.case, name).program for w in plan for name in plan[w]), driver)

    def timings() -> Iterator[Timings]:
        with open_rig(driver) as rig:
            pools, stopwatch = Pools(rig, [work.case for work in plan], 0), Stopwatch(rig)
            for work, names in plan.items():
                times = stopwatch.microseconds(work.case, pools.sets(work.case), names)
                yield Timings(work, {n: round(t, 2) for n, t in zip(names, times, strict=True)})

    write_timings(path, driver.info, timings())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
