"""Prints the wgmma tilings in the order in which they earn a place in the default catalog.

python -m calibration.shortlist [TIMINGS]
"""

import sys
from pathlib import Path

import numpy as np

from calibration.timings import RECORDED, read_timings
from pycutlass.planning.catalog import TILED, parse_choice
from pycutlass.planning.layer import ROW_STEP

_UNMEASURED_LOSS = 0.5
_LEAST_GAIN = 0.0002  # of the mean loss


def main(path: Path = RECORDED) -> None:
    drawn = [each for each in read_timings(path)[1] if not each.work.suite]
    tilings = [tiling for tiling in TILED if tiling.n % ROW_STEP == 0]
    losses = {tiling: np.full(len(drawn), _UNMEASURED_LOSS) for tiling in tilings}
    for index, (_, times) in enumerate(drawn):
        for name, time in times.items():
            if (row := losses.get(parse_choice(name).tiling)) is not None:
                row[index] = min(row[index], np.log(time / min(times.values())))
    reached = np.min([losses[tiling] for tiling in tilings if tiling.family != "wgmma"], axis=0)
    while True:
        best = tilings[np.minimum([*losses.values()], reached).mean(axis=1).argmin()]
        before, reached = reached.mean(), np.minimum(losses[best], reached)
        if before - reached.mean() < _LEAST_GAIN:
            return
        print(f"{best.name:45}{np.expm1(reached.mean()):6.1%}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
