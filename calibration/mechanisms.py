"""Prints how much longer the recorded work would take without each of the planner's mechanisms.

python -m calibration.mechanisms [TIMINGS]
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from calibration.timings import RECORDED, read_timings
from calibration.workloads import Work

_MARKS = ("_placed", "_swapped", "_cluster4x1", "_split")  # as kernels' names have them
_SHOWN = 8


def classes_of(work: Work) -> list[str]:
    product = work.case.product
    is_small_and_deep = (
        product.m > 128 and 2**18 <= product.m * product.n < 2**20 and product.k >= 2048
    )
    if work.suite or not is_small_and_deep or work.kind == "grouped":
        return [work.kind]
    return [work.kind, f"small, deep {work.kind}", "small, deep work of every kind"]


def main(path: Path = RECORDED) -> None:
    timings = read_timings(path)[1]
    for mark in _MARKS:
        ratios = defaultdict(list)
        for work, times in timings:
            if without := [time for name, time in times.items() if mark not in name]:
                for name in classes_of(work):
                    ratios[name].append(min(without) / min(times.values()))
        print(f"Without {mark}:")
        for name in sorted(ratios, key=lambda name: -geometric_mean(ratios[name]))[:_SHOWN]:
            print(f"{geometric_mean(ratios[name]) - 1:8.1%}  {name} ({len(ratios[name])} shapes)")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
