"""Each suite's time in one `pycutlass bench --json` report, over its time in another.

python -m benchmarks.compare_reports BEFORE AFTER
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from pycutlass.bench.report_file import read_report
from pycutlass.bench.results import fastest


def our_seconds(path: Path) -> dict[tuple[str, str], float]:
    best = {(each.suite, each.label): fastest(each.ours) for each in read_report(path).results}
    return {key: entry.seconds for key, entry in best.items() if entry and entry.seconds}


def main(before_path: Path, after_path: Path) -> None:
    before, ratios = our_seconds(before_path), defaultdict(list)
    for (suite, label), seconds in our_seconds(after_path).items():
        if (suite, label) in before:
            ratios[suite].append(seconds / before[suite, label])
    for suite, each in ratios.items():
        print(f"{suite:20}{geometric_mean(each):.3f}, at most {max(each):.2f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
