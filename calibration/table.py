"""Recorded timings as arrays, beside what the cost model is told about each kernel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calibration.timings import Timings
from pycutlass.model.device import DeviceInfo
from pycutlass.planning.catalog import OFFERED_TILINGS, parse_choice, spec_of
from pycutlass.planning.choose import as_multiplied, multiplied
from pycutlass.planning.cost.constants import Constants
from pycutlass.planning.cost.direct import direct_microseconds
from pycutlass.planning.cost.direct_traits import direct_traits_of
from pycutlass.planning.cost.model import cover_of, microseconds, pass_microseconds
from pycutlass.planning.cost.traits import Array, Traits, traits_of
from pycutlass.planning.direct import DirectSpec
from pycutlass.planning.geometry import Geometry, rows_of


class _Kind(NamedTuple):
    """Timings of one kind are priced together."""

    is_direct: bool
    is_grouped: bool


class Table:
    """Its arrays have an entry for each timing. Those of one piece of work are neighbours."""

    def __init__(self, card: DeviceInfo, timings: Sequence[Timings]) -> None:
        self._card, timings = card, [each.of_ours() for each in timings]
        counts = [len(each.microseconds) for each in timings]
        self.starts = np.cumsum([0, *counts[:-1]])
        self.owners = np.repeat(range(len(counts)), counts)
        self.log_times = np.log([time for each in timings for time in each.microseconds.values()])
        self.losses = self.above_best(self.log_times)
        rows, offered = defaultdict(list), []
        for place, (kind, is_offered, row) in enumerate(
            row for each in timings for row in self._rows(each)
        ):
            rows[kind].append((place, *row))
            offered.append(is_offered)
        self._is_offered = np.array(offered)
        self._columns = {kind: np.array(some, float).T.copy() for kind, some in rows.items()}

    def _rows(self, timings: Timings) -> Iterator[tuple[_Kind, bool, tuple[float, ...]]]:
        whole, forms = timings.work.problem, {}
        for tiling, swapped, slices, placed in map(parse_choice, timings.microseconds):
            if tiling.family not in forms:
                problem, *passes = multiplied(whole, tiling.family)
                forms[tiling.family] = *as_multiplied(problem), rows_of(problem), passes
            signature, geometry, m, passes = forms[tiling.family]
            form = signature.swapped() if swapped else signature
            spec = spec_of(tiling, form.for_partial_sums() if slices > 1 else form, self._card)
            if isinstance(spec, DirectSpec):
                traits = direct_traits_of(spec, swapped)
            else:
                traits = traits_of(spec.for_weight(*geometry.weight_size(swapped)), swapped, placed)
            kind = _Kind(isinstance(spec, DirectSpec), geometry.is_grouped)
            is_offered = tiling in OFFERED_TILINGS and not spec.is_avoided
            yield kind, is_offered, (*passes, m, slices, *geometry, *traits)

    def log_estimates(self, constants: Constants) -> Array:
        estimates, card = np.empty(len(self.log_times)), self._card
        for kind, columns in self._columns.items():
            (places, launches, moved_bytes, m, slices), sizes, traits = np.split(
                columns, [5, 5 + len(Geometry._fields)]
            )
            layer = Geometry(*sizes)._replace(is_grouped=kind.is_grouped)
            if kind.is_direct:
                times = direct_microseconds(constants, traits, layer, m, slices, card)
            else:
                kernel = Traits(*traits)
                times = microseconds(
                    constants, kernel, layer, m, cover_of(kernel, layer, m), slices, card
                )
            estimates[places.astype(int)] = times + pass_microseconds(
                constants, launches, moved_bytes, card
            )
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
