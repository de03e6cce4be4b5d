"""How long a choice should take, in microseconds. Only the order of the estimates matters."""

from math import ceil

from pycutlass.model.device import DeviceInfo
from pycutlass.model.problem import Problem
from pycutlass.model.types import FLOAT8S, FLOAT64, is_integer, sum_type
from pycutlass.model.view import ceil_div
from pycutlass.planning.cost_fit import FIT, slowest
from pycutlass.planning.cost_wgmma import WgmmaCycles, handover_cycles
from pycutlass.planning.cover import cover_of
from pycutlass.planning.multistage import MultistageTiling
from pycutlass.planning.program import SLICES_AT_ONCE, needs_repacking
from pycutlass.planning.tiling import Tiling
from pycutlass.planning.wgmma import WgmmaTiling

_CYCLES_PER_MICROSECOND = 1600
_MULTISTAGE_LAUNCH = 3.6


class CostModel:
    def __init__(self, problem: Problem, device: DeviceInfo) -> None:
        self._problem, self._device = problem, device
        self._wgmma = WgmmaCycles(problem, device)
        self._results = problem.results
        # Empty groups' weights are not read.
        weights = min(problem.m / problem.batch[1], 1) if problem.ends else 2 if problem.up else 1
        a = problem.window.image if problem.window else problem.a
        self._operand_bytes = [
            view.without_repeats(kept=2).size * view.dtype.itemsize * times
            for view, times in ((a, 1), (problem.b, weights))
        ]

    def estimate(self, tiling: Tiling, slices: int, placed: bool) -> float:
        problem = self._problem
        cover = cover_of(problem, tiling, slices, placed, self._device)
        result_size = (sum_type(problem.a.dtype) if slices > 1 else problem.out.dtype).itemsize
        if isinstance(tiling, WgmmaTiling):
            store = self._wgmma.store(tiling, result_size)
            handover = handover_cycles(tiling, cover.tails) if cover.tails else 0
            cycles = self._wgmma.tiles(tiling, cover, store, placed) + handover
            # Split-K's next product starts while the slices are added up.
            is_crowded = slices == 1 and 2 * cover.items > cover.places * cover.blocks_per_sm
            is_late = placed or is_crowded
            start = FIT.launch + FIT.late_launch * is_late + FIT.placed_launch * placed
            start += FIT.second_feeder * (tiling.feeders - 1)
            after_loads = FIT.last_store * store + handover
        else:
            assert isinstance(tiling, MultistageTiling)
            cycles = self._multistage_cycles(tiling, cover.stages, ceil(cover.waves))
            start, after_loads = _MULTISTAGE_LAUNCH, 0
        read = sum(self._operand_bytes) * (1 + FIT.short_read / tiling.k_bytes)
        moving = self._moving(read, self._results * problem.out.dtype.itemsize)
        time = start + slowest(
            FIT.overlap,
            cycles / _CYCLES_PER_MICROSECOND,
            moving * (1 + FIT.idle_memory * (1 - cover.busy))
            + after_loads / _CYCLES_PER_MICROSECOND,
        )
        strips = cover.strips
        reread = 0 if problem.ends else self._operand_bytes[1 - strips.side] * (strips.number - 1)
        time += FIT.memory_power * (moving + self._moving(reread, 0))
        if slices > 1:
            time += FIT.finish + FIT.finish_round * ((slices - 1) // SLICES_AT_ONCE)
            time += FIT.partial_sums * self._results * slices * result_size / 1e6
        return time

    def repacking(self, tiling: Tiling) -> float:
        return sum(
            FIT.launch + self._moving(size, size)
            for side, size in enumerate(self._operand_bytes)
            if needs_repacking(self._problem, tiling, side)
        )

    def _moving(self, read: float, written: float) -> float:
        return (FIT.read * read + FIT.write * written) / self._device.memory_bytes_per_microsecond

    def _multistage_cycles(self, tiling: MultistageTiling, stages: int, waves: int) -> float:
        """The rates are an H100's, in multiply-adds a cycle and SM."""
        dtype = self._problem.a.dtype
        warp_tile = tiling.warp_m * tiling.warp_n
        if tiling.family == "simt":
            peak = 290 if is_integer(dtype) else {4: 120, 8: 60}.get(dtype.itemsize, 90)
            rate = peak * (warp_tile / 2048) ** 0.25
        elif dtype == FLOAT64:
            rate = 135 * min(warp_tile / 1024, 1) ** 0.5
        else:
            is_emulated = dtype in FLOAT8S and self._device.capability == 90
            rate = (600 if is_emulated else 2200 / dtype.itemsize) * (warp_tile / 4096) ** 0.3
        multiply = tiling.m * tiling.n * tiling.k_bytes / dtype.itemsize / rate
        load = (tiling.m + tiling.n) * tiling.k_bytes / 32
        rounds = ceil_div(waves, tiling.blocks_per_sm(self._problem, self._device))
        return max(waves * stages * max(multiply, load), rounds * stages * 450) + rounds * 1500
