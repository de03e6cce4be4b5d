"""The cycles that one SM spends on a wgmma kernel, if memory keeps up."""

from math import ceil, prod

from pycutlass.model.device import DeviceInfo
from pycutlass.model.problem import Problem
from pycutlass.planning.cost_fit import FIT, slowest
from pycutlass.planning.cover import Cover
from pycutlass.planning.placement import GPC_BLOCKS, band_depth
from pycutlass.planning.ring import shared_bytes_of_block
from pycutlass.planning.tails import Tails
from pycutlass.planning.tiling import has_whole_chunks
from pycutlass.planning.tma import BLOCK_K_BYTES, window_line_bytes
from pycutlass.planning.wgmma import WgmmaTiling


class WgmmaCycles:
    def __init__(self, problem: Problem, device: DeviceInfo) -> None:
        self._problem, self._device = problem, device
        self._extents = (problem.tallest_group, problem.n * (2 if problem.up else 1))
        self._is_column_major = problem.out.row_alignment == 0
        self._is_unaligned = not (self._is_column_major or has_whole_chunks(problem.out))

    def tiles(self, tiling: WgmmaTiling, cover: Cover, store: float, placed: bool) -> float:
        together = max(min(cover.blocks_per_sm, cover.waves), 1)
        multiply = cover.stages * self._stage(tiling, cover, together, placed)
        ending = FIT.tile + store
        if tiling.schedule == "pingpong":
            turn = slowest(FIT.turn_sharpness, multiply + FIT.turn, (multiply + ending) / 2)
            return (cover.waves - 1) * turn + multiply + ending
        if cover.tails:
            return cover.waves * multiply + ceil(cover.waves) * ending
        return cover.waves * (multiply + ending / together)

    def store(self, tiling: WgmmaTiling, result_size: int) -> float:
        """One tile's epilogue: what the SM's warps share, and what each does in turn."""
        problem = self._problem
        columns = tiling.result_columns(problem)
        if self._is_column_major:
            row = FIT.column_store * columns
        else:
            row_bytes = columns * result_size
            row = (FIT.store + FIT.split_store * (row_bytes % 64 > 0)) * row_bytes
        row += FIT.arithmetic * bool(problem.terms) * tiling.n
        whole, narrow = divmod(columns, tiling.piece_columns(problem, result_size))
        band = FIT.warp_column * tiling.n + FIT.shifted_piece * whole * self._is_unaligned
        band += FIT.copied_piece * (narrow > 0 and not self._is_column_major)
        return tiling.m * row + tiling.slabs * band

    def _stage(self, tiling: WgmmaTiling, cover: Cover, together: float, placed: bool) -> float:
        """One stage of the ring, with `together` blocks on the SM."""
        problem, rows = self._problem, max(tiling.m, 64)
        blocks, depth = prod(tiling.cluster), tiling.k_bytes // BLOCK_K_BYTES
        tensor = FIT.tensor * rows * tiling.n / 32 * (1 - FIT.idle_gain * (1 - cover.busy))
        if tiling.promotes(problem):
            tensor *= _promotion(tiling)
            tensor += FIT.promoting_cluster * (tiling.schedule == "cooperative" and blocks > 1)
        shared = FIT.shared_read * rows / 64 * (64 + tiling.n)

        lines = (min(self._extents[0], tiling.m), min(self._extents[1], tiling.n))
        asked, merged, cold = _requests(lines, tiling.cluster, cover, placed)
        l2 = cover.busy**FIT.crowding * (FIT.l2_merged * merged + FIT.l2_cold * cold)
        load = FIT.load * sum(lines) + FIT.cold_load * cold
        latency = FIT.latency + FIT.cold_latency * cold / asked + FIT.cluster_latency * (blocks - 1)
        if problem.window:
            load += FIT.pixel_load * lines[0] * BLOCK_K_BYTES / window_line_bytes(problem.window)
            latency += FIT.window_latency * blocks
        if tiling.runs_in_fours:
            load, l2 = FIT.four_load * load, FIT.four_l2 * l2
        if cover.slices > 1:
            l2 *= FIT.split_l2

        ring = tiling.ring(problem, shared_bytes_of_block(self._device, cover.blocks_per_sm))
        in_flight = max(ring.stages - 1, 1)
        waiting = max(FIT.stage / tiling.feeders, latency / in_flight / depth) / together
        bound = slowest(FIT.sharpness, tensor, shared, load, l2, waiting)
        return depth * (bound + FIT.request_power * asked * cover.busy)


def handover_cycles(tiling: WgmmaTiling, tails: Tails) -> float:
    """A tile's tails are fetched one after another, and a helper sends its own likewise."""
    sums = (1 + tails.per_tile) * tiling.m * tiling.n
    in_turn = FIT.next_tail * (tails.per_tile - 1) + FIT.next_round * (tails.rounds - 1)
    return FIT.handover + FIT.handover_sum * sums + in_turn


def _promotion(tiling: WgmmaTiling) -> float:
    """How much longer the tensor cores take when float8 products are added up outside them."""
    if tiling.schedule == "cooperative":
        return FIT.promotion + FIT.promotion_wait / tiling.n
    if tiling.schedule == "solo" and tiling.k_bytes > BLOCK_K_BYTES:  # see WgmmaAtom::alternates
        return FIT.alternating_promotion + FIT.alternating_wait / tiling.n
    return FIT.solo_promotion


def _requests(
    lines: tuple[int, int], cluster: tuple[int, int], cover: Cover, placed: bool
) -> tuple[float, float, float]:
    """A block's lines: all it asks for, those its GPC does not merge, and those from memory."""
    strips, blocks = cover.strips, prod(cluster)
    # Clusters are dealt round the GPCs, so where they are few, each has few neighbours.
    filled = cover.at_once / cover.places
    in_gpc = max(GPC_BLOCKS / blocks * filled ** (FIT.thinning * (blocks - 1)), 1)
    spanned = _span_of_gpc(lines, blocks, in_gpc, cover, placed)
    asked = merged = cold = 0.0
    for side, tiles in zip((strips.side, 1 - strips.side), spanned, strict=True):
        cluster_lines = lines[side] * cluster[side]
        asked += cluster_lines / blocks
        missed = FIT.multicast_misses * (in_gpc - tiles) if cluster[1 - side] > 1 else 0
        merged += cluster_lines * (tiles + missed) / (in_gpc * blocks)
        cold += cluster_lines / blocks / strips.counts[1 - side]
    return asked, merged, cold


def _span_of_gpc(
    lines: tuple[int, int], blocks: int, in_gpc: float, cover: Cover, placed: bool
) -> list[float]:
    """The distinct tiles that one GPC's `in_gpc` clusters work on, across and along a strip."""
    strips, at_once = cover.strips, cover.at_once
    along = min(ceil(at_once / strips.width), strips.length)
    across = max(at_once / along, 1)
    if not placed:
        # Blocks on different stretches of K have nothing in common.
        sharing = max(in_gpc / cover.stretches**FIT.stretch_mixing, 1)
        return [_distinct(tiles, sharing) * in_gpc / sharing for tiles in (across, along)]
    depth = 1 if blocks > 1 else band_depth(strips, lines, ceil(at_once))
    patch = (
        min(across, in_gpc / depth + FIT.overhang),
        min(along, max(depth, in_gpc / across + FIT.overhang)),
    )
    lost = _drift(cover, depth < along) if blocks == 1 else 0
    scattered = (_distinct(across, in_gpc), _distinct(along, in_gpc))
    return [few + lost * (many - few) for few, many in zip(patch, scattered, strict=True)]


def _drift(cover: Cover, has_bands: bool) -> float:
    """The part of placing's gain that single blocks lose by falling out of step."""
    if cover.waves > 1:
        return 1 - 1 / cover.waves
    return min(FIT.drift * cover.stages, 1) if has_bands else 0


def _distinct(kinds: float, draws: float) -> float:
    """How many kinds are likely to turn up in random draws."""
    return float(kinds * (1 - (1 - 1 / kinds) ** draws))
