"""Recorded timings as arrays, beside what the cost model is told about each kernel."""

from collections.abc import Sequence

import numpy as np

from calibration.timings import Timings
from pycutlass.model.device import DeviceInfo
from pycutlass.planning.catalog import DEFAULT_TILINGS, parse_choice, spec_of
from pycutlass.planning.choose import as_multiplied
from pycutlass.planning.cost.constants import Constants
from pycutlass.planning.cost.model import cover_of, microseconds
from pycutlass.planning.cost.traits import Array, Traits, traits_of
from pycutlass.planning.geometry import Geometry, rows_of


class Table:
    """Its arrays have an entry for each timing. Those of one piece of work are neighbours."""

    def __init__(self, card: DeviceInfo, timings: Sequence[Timings]) -> None:
        self._card, self.timings = card, timings
        counts = [len(each.microseconds) for each in timings]
        self.starts, self.owners = (
            np.cumsum([0, *counts[:-1]]),
            np.repeat(range(len(counts)), counts),
        )
        self.log_times = np.log([time for each in timings for time in each.microseconds.values()])
        self.losses = self.above_best(self.log_times)
        numbers = np.array([row for each in timings for row in self._rows(each)], float)
        self._is_offered, self._is_grouped = numbers[:, :2].T == 1
        self._columns = [numbers[self._is_grouped == value].T[2:].copy() for value in (False, True)]

    def _rows(self, timings: Timings) -> list[tuple[float, ...]]:
        problem = timings.work.problem
        signature, geometry = as_multiplied(problem)
        rows: list[tuple[float, ...]] = []
        for tiling, swapped, slices, placed in map(parse_choice, timings.microseconds):
            form = signature.swapped() if swapped else signature
            spec = spec_of(tiling, form.for_partial_sums() if slices > 1 else form, self._card)
            traits = traits_of(spec.for_weight(*geometry.weight_size(swapped)), swapped, placed)
            is_offered = tiling in DEFAULT_TILINGS and not spec.is_avoided
            work = geometry.is_grouped, rows_of(problem), slices, *geometry
            rows.append((is_offered, *work, *traits))
        return rows

    def log_estimates(self, constants: Constants) -> Array:
        estimates = np.empty(len(self.log_times))
        for is_grouped in (False, True):
            chosen = self._is_grouped == is_grouped
            m, slices, *rest = self._columns[is_grouped]
            layer = Geometry(*rest[: len(Geometry._fields)])._replace(is_grouped=is_grouped)
            kernel = Traits(*rest[len(Geometry._fields) :])
            cover = cover_of(kernel, layer, m)
            estimates[chosen] = microseconds(constants, kernel, layer, m, cover, slices, self._card)
        return np.log(estimates)

    def above_best(self, values: Array) -> Array:
        return values - np.minimum.reduceat(values, self.starts)[self.owners]

    def means(self, values: Array, weights: Array) -> Array:
        """One for each piece of work."""
        return np.add.reduceat(values * weights, self.starts) / np.add.reduceat(
            weights, self.starts
        )

    def losses_of_picks(self, constants: Constants) -> Array:
        """For each piece of work, the log of the picked kernel's time over the fastest one's."""
        estimates = np.where(self._is_offered, self.log_estimates(constants), np.inf)
        return self.means(self.losses, 1.0 * (self.above_best(estimates) == 0))
