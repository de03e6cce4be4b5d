"""Fits the cost model's constants to recorded timings, and writes them into its source.

python -m calibration.fit [--any-shape] [TIMINGS [TIMINGS_OF_ANY_SHAPE [TIMINGS_OF_FEW_ROWS]]]

With --any-shape, the constants of wgmma and of narrow weights stay as they are.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares, minimize

from calibration.table import Table
from calibration.timings import RECORDED, RECORDED_ANY, RECORDED_FEW_ROWS, Timings, read_timings
from pycutlass.planning.cost import constants
from pycutlass.planning.cost.constants import FITTED, Constants
from pycutlass.planning.cost.traits import Array

_FLAG = "--any-shape"
_NEAR_THE_BEST = 0.25  # the loss at which a timing's weight has fallen to 1 / e
_SHARED_ERROR = 0.75  # how much is forgiven of an error that all of one work's kernels share
_NOISE = 0.03
_TIE = 0.012  # estimates this close are nearly as likely to be picked
_CLIFF = 4  # what the square of a pick's loss counts for, beside the loss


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
    losses = table.losses * (1 + _CLIFF * table.losses)
    loss = table.means(losses, np.exp(-table.above_best(estimated) / _TIE))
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


def _tables(path: Path) -> dict[str, Table]:
    card, timings = read_timings(path)
    parts = defaultdict(list)
    for each in timings:
        is_narrow = each.work.kind in ("w4a16", "w8a16")
        parts["suites" if each.work.suite else "narrow" if is_narrow else "drawn"].append(each)
    parts["wgmma"] = [each for each in map(_of_wgmma, parts["drawn"]) if each.microseconds]
    return {name: Table(card, part) for name, part in parts.items() if part}


def main(given: Sequence[Path], only_any_shape: bool) -> None:
    paths = (*given, *(RECORDED, RECORDED_ANY, RECORDED_FEW_ROWS)[len(given) :])
    layers, any_shape, few_rows = files = [*map(_tables, paths)]
    fitted, names = FITTED, FITTED._fields
    narrow, others = names.index("narrow_access"), names.index("pass_launch")
    # Narrow weights and odd shapes have kernels of their own, which must not bend wgmma's fit.
    if not only_any_shape:
        fitted = fit([layers["wgmma"]], fitted, names[:narrow])
        fitted = fit([few_rows["narrow"], layers["narrow"]], fitted, names[narrow:others])
    fitted = fit([any_shape["drawn"], layers["drawn"]], fitted, names[others:])
    write_constants(fitted)
    for source, tables in zip(paths, files, strict=True):
        for name in sorted(tables.keys() - {"wgmma"}):
            losses = tables[name].losses_of_picks(fitted)
            loss = np.expm1(losses.mean())
            print(
                f"{source.name}, {name}: {len(losses)} picks take {loss:.1%} longer than the best"
            )


if __name__ == "__main__":
    arguments = sys.argv[1:]
    main([Path(each) for each in arguments if each != _FLAG], _FLAG in arguments)
