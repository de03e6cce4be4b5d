"""Fits the cost model's constants to recorded timings, and writes them into its source.

python -m calibration.fit [TIMINGS [TIMINGS_OF_ANY_SHAPE]]
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares, minimize

from calibration.table import Table
from calibration.timings import RECORDED, RECORDED_ANY, Timings, read_timings
from pycutlass.planning.cost import constants
from pycutlass.planning.cost.constants import FITTED, Constants
from pycutlass.planning.cost.traits import Array

_NEAR_THE_BEST = 0.25  # the loss at which a timing's weight has fallen to 1 / e
_SHARED_ERROR = 0.75  # how much is forgiven of an error that all of one work's kernels share
_NOISE = 0.03
_NARROW = "narrow_access"
_TIE = 0.012  # estimates this close are nearly as likely to be picked


def fit(tables: Sequence[Table], start: Constants, names: Sequence[str]) -> Constants:
    """First the times, and then the picks too. Logarithms keep every constant positive."""

    def constants_at(logs: Array) -> Constants:
        return start._replace(**dict(zip(names, np.exp(logs), strict=True)))

    def errors(logs: Array) -> Array:
        return np.hstack([_errors(each, each.log_estimates(constants_at(logs))) for each in tables])

    def error_and_loss(logs: Array) -> float:
        return sum(_error_and_loss(each, each.log_estimates(constants_at(logs))) for each in tables)

    logs = np.log([getattr(start, name) for name in names])
    logs = least_squares(errors, logs, loss="soft_l1", f_scale=_NOISE).x
    return constants_at(minimize(error_and_loss, logs, method="L-BFGS-B").x)


def _errors(table: Table, estimated: Array) -> Array:
    error, weights = estimated - table.log_times, np.exp(-table.losses / _NEAR_THE_BEST)
    return np.sqrt(weights) * (error - _SHARED_ERROR * table.means(error, weights)[table.owners])


def _error_and_loss(table: Table, estimated: Array) -> float:
    loss = table.means(table.losses, np.exp(-table.above_best(estimated) / _TIE))
    return float(np.hypot(_errors(table, estimated), _NOISE).mean() + loss.mean())


def write_constants(fitted: Constants) -> None:
    path = Path(constants.__file__)
    text = path.read_text()
    for name, value in fitted._asdict().items():
        text = re.sub(rf"(?m)^(    {name}: float = )\S+", rf"\g<1>{float(f'{value:.3g}')}", text)
    path.write_text(text)


def _of_wgmma(timings: Timings) -> Timings:
    times = timings.microseconds
    return Timings(timings.work, {name: times[name] for name in times if name.startswith("wgmma")})


def main(path: Path = RECORDED, path_of_any: Path = RECORDED_ANY) -> None:
    card, timings = read_timings(path)
    drawn = [each for each in timings if not each.work.suite]
    narrow = Table(card, [each for each in drawn if each.work.kind.endswith("a16")])
    layers = Table(card, [each for each in drawn if not each.work.kind.endswith("a16")])
    wgmma = Table(card, [each for each in map(_of_wgmma, layers.timings) if each.microseconds])
    suites = Table(card, [each for each in timings if each.work.suite])
    card, timings = read_timings(path_of_any)
    any_shape = Table(card, [each for each in timings if not each.work.suite])
    more_suites = Table(card, [each for each in timings if each.work.suite])

    # Narrow weights and odd shapes have kernels of their own, which must not bend the others' fit.
    names, first_of_any = FITTED._fields, FITTED._fields.index("pass_launch")
    fitted = fit([wgmma], FITTED, [name for name in names[:first_of_any] if name != _NARROW])
    fitted = fit([narrow], fitted, [_NARROW])
    fitted = fit([any_shape, layers], fitted, names[first_of_any:])
    write_constants(fitted)
    for title, table in {
        "layers": layers,
        "narrow weights": narrow,
        "any shape": any_shape,
        "suites, not fitted": suites,
        "suites of any shape, not fitted": more_suites,
    }.items():
        loss = np.expm1(table.losses_of_picks(fitted).mean())
        print(f"{title}: {len(table.timings)} picks take {loss:.1%} longer than the fastest")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
