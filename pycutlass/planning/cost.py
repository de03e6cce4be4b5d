"""How long a choice should take, in microseconds. Only the order of the estimates matters.

The wgmma constants are a least-squares fit to timings of random shapes on Hopper. To refit them,
`pycutlass tune --json` reports every candidate's time.
"""

from dataclasses import dataclass
from math import prod

from pycutlass.model.device import DeviceInfo
from pycutlass.model.problem import Problem
from pycutlass.model.types import FLOAT8S, FLOAT64, is_integer, sum_type
from pycutlass.model.view import ceil_div
from pycutlass.planning.multistage import MultistageTiling
from pycutlass.planning.program import needs_repacking
from pycutlass.planning.strips import Strips, cut_strips
from pycutlass.planning.tiling import Tiling
from pycutlass.planning.tma import BLOCK_K_BYTES
from pycutlass.planning.wgmma import WgmmaTiling

_CYCLES_PER_MICROSECOND = 1600
_BLOCKS_PER_GROUP = 16  # the SMs of one GPC, whose requests for the same line are merged


@dataclass(frozen=True)
class _Fit:
    launch: float = 1.78
    cluster_launch: float = 0.0822
    tensor: float = 0.879  # times the nominal cycles
    promotion: float = 1.15
    solo_promotion: float = 1.74
    shared_read: float = 0.808  # cycles for each line of 128 bytes
    shared_write: float = 0.48
    load: float = 0.845
    cold_load: float = 1.58
    l2_unmerged: float = 0.0404  # the same, with every SM loading
    l2_merged: float = 3.96
    l2_cold: float = 0.0909
    cluster_stage: float = 0.92
    stage: float = 254.0  # the fewest cycles for each stage of the ring
    latency: float = 763.0  # cycles from a stage's release to its refill
    store: float = 0.0119  # cycles for each byte of a tile's result
    column_store: float = 0.0332
    piece: float = 149.0
    arithmetic: float = 0.0175  # for each result
    turn_store: float = 1.13  # one warpgroup storing alone
    tile: float = 19.2
    idle_gain: float = 0.16  # SMs that idle in the last wave leave the others power and bandwidth
    memory: float = 1.04  # times the nominal time
    idle_memory: float = 0.28  # and they leave memory with fewer requests in flight
    reread: float = 0.11
    finish: float = 3.19
    partial_sums: float = 0.545  # for each MB
    sharpness: float = 4.21
    overlap: float = 3.44


FIT = _Fit()


def _slowest(sharpness: float, *times: float) -> float:
    """The largest, and somewhat more when others come close, as nothing overlaps perfectly."""
    return float(sum([time**sharpness for time in times]) ** (1 / sharpness))


class CostModel:
    def __init__(self, problem: Problem, device: DeviceInfo) -> None:
        self._problem, self._device = problem, device
        self._is_column_major = problem.out.row_alignment == 0
        self._k_bytes = problem.k * problem.a.dtype.itemsize
        self._results = problem.results
        self._batches, rows, weights = prod(problem.batch), problem.m, 2.0 if problem.up else 1.0
        if problem.ends:
            self._batches = min(problem.batch[1], problem.m)
            rows, weights = ceil_div(rows, self._batches), self._batches / problem.batch[1]
        self._extents = (rows, problem.n * (2 if problem.up else 1))
        a = problem.window.image if problem.window else problem.a
        self._operand_bytes = [
            view.without_repeats(kept=2).size * view.dtype.itemsize * times
            for view, times in ((a, 1), (problem.b, weights))
        ]

    def estimate(self, tiling: Tiling, slices: int) -> float:
        problem, device = self._problem, self._device
        places = device.sm_count // prod(tiling.cluster)
        strips = cut_strips(
            self._extents,
            self._k_bytes // slices,
            (tiling.m, tiling.n),
            tiling.cluster,
            places,
            device.l2_bytes,
        )
        items = max(self._batches * prod(strips.counts) * slices, 1)
        if problem.ends:
            # On average, a group leaves half of its last tile empty.
            tiles_down = max(problem.m // tiling.m + ceil_div(self._batches, 2), self._batches)
            items = tiles_down * strips.counts[1]
        waves = ceil_div(items, places)
        busy = items / waves / places
        stages = ceil_div(self._k_bytes, tiling.k_bytes * slices)
        last_stages = stages
        if tails := tiling.tails(problem, device):
            last_stages = tails.last_wave_stages
            busy = items * stages / ((waves - 1) * stages + tails.head) / places
        result_size = (sum_type(problem.a.dtype) if slices > 1 else problem.out.dtype).itemsize
        if isinstance(tiling, WgmmaTiling):
            multiply = stages * self._wgmma_stage(
                tiling, strips, busy, min(items // slices, places)
            )
            store = self._wgmma_store(tiling, result_size)
            if tiling.schedule == "pingpong":
                hidden = _slowest(FIT.sharpness, multiply, FIT.turn_store * store)
                cycles = (waves - 1) * hidden + multiply + FIT.turn_store * store
            else:
                cycles = (waves - 1 + last_stages / stages) * multiply + waves * (store + FIT.tile)
            start = FIT.launch + FIT.cluster_launch * (tiling.cluster != (1, 1))
        else:
            assert isinstance(tiling, MultistageTiling)
            cycles, start = self._multistage_cycles(tiling, stages, waves), 2 * FIT.launch
            store = 0
        rereads = self._operand_bytes[1 - strips.side] * (strips.number - 1)
        traffic = (
            sum(self._operand_bytes)
            + FIT.reread * rereads
            + self._results * problem.out.dtype.itemsize
        )
        time = start + _slowest(
            FIT.overlap,
            cycles / _CYCLES_PER_MICROSECOND,
            # Memory has nothing to read during the last tile's epilogue.
            self._moving(traffic) * (1 + FIT.idle_memory * (1 - busy))
            + store / _CYCLES_PER_MICROSECOND,
        )
        if slices > 1:
            time += FIT.finish + FIT.partial_sums * self._results * slices * result_size / 1e6
        return time

    def repacking(self, tiling: Tiling) -> float:
        return sum(
            FIT.launch + self._moving(2 * size)
            for side, size in enumerate(self._operand_bytes)
            if needs_repacking(self._problem, tiling, side)
        )

    def _moving(self, size: float) -> float:
        return FIT.memory * size / self._device.memory_bytes_per_microsecond

    def _wgmma_store(self, tiling: WgmmaTiling, result_size: int) -> float:
        """Cycles for one tile's epilogue."""
        columns = tiling.result_columns(self._problem)
        row_bytes = columns * result_size
        across = ceil_div(columns, tiling.piece_columns(self._problem, result_size))
        pieces = max(tiling.m // 128, 1) * across
        arithmetic = FIT.arithmetic * bool(self._problem.terms) * max(tiling.m, 128) * tiling.n
        per_byte = FIT.column_store if self._is_column_major else FIT.store
        return per_byte * tiling.m * row_bytes + FIT.piece * pieces + arithmetic

    def _wgmma_stage(
        self, tiling: WgmmaTiling, strips: Strips, busy: float, together: int
    ) -> float:
        """Cycles for one stage of the ring."""
        rows = max(tiling.m, 64)
        tensor = FIT.tensor * rows * tiling.n / 32 * (1 - FIT.idle_gain * (1 - busy))
        if tiling.promotes(self._problem):
            tensor *= FIT.promotion if tiling.schedule == "cooperative" else FIT.solo_promotion
        shared = FIT.shared_read * rows / 64 * (64 + tiling.n) + FIT.shared_write * (
            tiling.m + tiling.n
        )

        # What one block asks for, and what is left of that once its GPC has merged requests.
        lines = [
            min(extent, side)
            for extent, side in zip(self._extents, (tiling.m, tiling.n), strict=True)
        ]
        blocks = prod(tiling.cluster)
        along = min(ceil_div(max(together, 1), strips.width), strips.length)
        across = max(together / along, 1)
        asked = merged = 0.0
        for side, distinct in ((strips.side, across), (1 - strips.side, along)):
            cluster_lines = lines[side] * tiling.cluster[side]
            asked += cluster_lines / blocks
            seen = distinct * (1 - (1 - 1 / distinct) ** (_BLOCKS_PER_GROUP / blocks))
            merged += cluster_lines * seen / _BLOCKS_PER_GROUP
        l2 = busy * (FIT.l2_unmerged * asked + FIT.l2_merged * merged)
        # An operand that only this wave reads comes from memory, which one SM draws on slowly.
        cold = sum(
            lines[side] * tiling.cluster[side] / blocks
            for side in (0, 1)
            if self._extents[1 - side] <= 1024 < self._extents[side]
        )
        l2 += busy * FIT.l2_cold * cold
        load = FIT.load * sum(lines) + FIT.cold_load * cold

        depth = tiling.k_bytes // BLOCK_K_BYTES
        ring = 200_000 // ((tiling.m + tiling.n) * tiling.k_bytes)
        waiting = max(FIT.stage, FIT.latency / max(ring - 1, 1)) / depth
        waiting *= FIT.cluster_stage if blocks > 1 else 1
        return depth * _slowest(FIT.sharpness, tensor, shared, load, l2, waiting)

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
        rounds = ceil_div(waves, tiling.blocks_per_sm(self._problem))
        return max(waves * stages * max(multiply, load), rounds * stages * 450) + rounds * 1500
