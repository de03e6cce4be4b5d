"""How a tiling covers a problem with waves of tiles."""

from math import ceil, prod, sqrt
from statistics import fmean
from typing import NamedTuple

from pycutlass.model.device import DeviceInfo
from pycutlass.model.problem import Problem
from pycutlass.model.view import ceil_div
from pycutlass.planning.placement import placed_strips
from pycutlass.planning.strips import Strips, cut_strips
from pycutlass.planning.tails import Tails
from pycutlass.planning.tiling import Tiling

_GROUP_SPREAD = 0.25  # the rows of tiles by which one group misses its likely count


class Cover(NamedTuple):
    """Items and places count whole clusters, at one block to an SM."""

    strips: Strips
    items: float
    slices: int
    places: int
    blocks_per_sm: int
    waves: float
    stages: int  # of the ring, in each item
    tails: Tails | None = None

    @property
    def at_once(self) -> float:
        """The distinct tiles that are worked on together."""
        return max(min(self.items / self.slices, self.places), 1)

    @property
    def stretches(self) -> int:
        """Of K, that the first wave works on."""
        tails = self.tails
        return self.slices + (tails.per_tile if tails and not tails.earlier_waves else 0)

    @property
    def busy(self) -> float:
        return self.items / self.waves / self.places


def cover_of(
    problem: Problem, tiling: Tiling, slices: int, placed: bool, device: DeviceInfo
) -> Cover:
    places, blocks_per_sm = tiling.places(device), tiling.blocks_per_sm(problem, device)
    k_bytes = problem.k * problem.a.dtype.itemsize
    stages = ceil_div(k_bytes, tiling.k_bytes * slices)
    matrices = min(problem.batch[1], problem.m) if problem.ends else prod(problem.batch)
    rows = ceil_div(problem.m, matrices) if problem.ends else problem.m
    block = (tiling.m, tiling.result_columns(problem))
    strips = cut_strips(
        (rows, problem.n), k_bytes // slices, block, tiling.cluster, places, device.l2_bytes
    )
    if placed:
        strips = placed_strips(strips, places, prod(tiling.cluster))
    if problem.ends:
        likely = matrices * _mean_tiles(rows / tiling.m) * strips.counts[1]
        # The true count is on the device, so a wave that would only just do is not relied on.
        spread = _GROUP_SPREAD * sqrt(matrices) * strips.counts[1]
        waves = fmean(ceil((likely + luck * spread) / places) for luck in (-1.5, -0.5, 0.5, 1.5))
        return Cover(strips, likely, slices, places, blocks_per_sm, waves, stages)
    items = max(matrices * prod(strips.counts) * slices, 1)
    tails = tiling.tails(problem, device)
    waves = tails.waves if tails else ceil_div(items, places)
    return Cover(strips, items, slices, places, blocks_per_sm, waves, stages, tails)


def _mean_tiles(mean_height: float) -> float:
    """Of groups that are anything up to twice the mean height, which counts tiles."""
    most = ceil(2 * mean_height)
    return most - most * (most - 1) / (4 * mean_height)
