"""How long a choice should take, in microseconds."""

from math import prod

from pycutlass.model.device import DeviceInfo
from pycutlass.model.problem import Problem
from pycutlass.model.view import ceil_div
from pycutlass.planning.tiling import Tiling


def estimate(problem: Problem, tiling: Tiling, slices: int, device: DeviceInfo) -> float:
    tiles = prod(problem.batch) * ceil_div(problem.m, tiling.m) * ceil_div(problem.n, tiling.n)
    size = problem.a.dtype.itemsize
    k_bytes = ceil_div(problem.k * size, tiling.k_bytes * slices) * tiling.k_bytes
    rate = {"simt": 256, "mma": 4096, "wgmma": 8192}[tiling.family]
    cycles = k_bytes * max(max(tiling.m, 64) * tiling.n / rate, (tiling.m + tiling.n) / 32)
    return ceil_div(tiles * slices, device.sm_count) * (cycles / 1700 + 1) + 3 * (slices > 1)
