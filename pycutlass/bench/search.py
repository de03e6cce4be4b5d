"""What `pycutlass tune` tries, and which kernel it keeps."""

from statistics import median

from pycutlass.bench.results import Entry, Result, fastest
from pycutlass.ops.call import Call
from pycutlass.planning.choose import rank

_LEAST_GAIN = 1.01  # anything less is noise, and would make each run keep another kernel


def shortlist(count: int, default: Call) -> list[str]:
    """The planner's own choice first, and then whatever an earlier tuning kept."""
    first, *others = rank(default.problem, default.driver.info)[:count]
    return list(dict.fromkeys(choice.name for choice in (first, default.choice, *others)))


def winner(result: Result) -> Entry | None:
    """Of a race over a shortlist. There is none if no kernel's answer was right."""
    untuned, best = result.ours[0], fastest(result.ours)
    if best and untuned.counts and median(untuned.samples) < _LEAST_GAIN * median(best.samples):
        return untuned
    return best
