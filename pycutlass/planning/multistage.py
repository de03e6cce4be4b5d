"""The simt and mma families' rules: see ptx/kernels/multistage_gemm.cuh."""

from dataclasses import dataclass, replace

from pycutlass.model.device import DeviceInfo
from pycutlass.model.kernel import Constant, Kernel
from pycutlass.model.problem import Problem
from pycutlass.model.types import FLOAT8S, FLOAT32, FLOAT64, is_integer, sum_type
from pycutlass.model.view import View, alignment_of
from pycutlass.planning.tiling import Reading, Tiling, most_vector_bytes

_REGISTERS_PER_SM = 65536
_MOST_STAGES = 4


def _widest_copy(view: View) -> int:
    """No copy may hang over a row's end: compute-sanitizer counts the zero-filled part as read."""
    row_bytes = 0 if view.is_padded else view.shape[-1] * view.dtype.itemsize
    return min(view.row_alignment, alignment_of(row_bytes))


@dataclass(frozen=True)
class MultistageTiling(Tiling):
    warp_m: int
    warp_n: int

    @property
    def name(self) -> str:
        return f"{self.family}_{self.m}x{self.n}x{self.k_bytes}_warp{self.warp_m}x{self.warp_n}"

    @property
    def threads(self) -> int:
        return 32 * (self.m // self.warp_m) * (self.n // self.warp_n)

    @property
    def _stage_bytes(self) -> int:
        return (self.m + self.n) * (self.k_bytes + (16 if self.family == "simt" else 0))

    @property
    def _staging_bytes(self) -> int:
        return 8192 if self.family == "simt" else 4096

    @property
    def _epilogue_bytes(self) -> int:
        return self.threads // 32 * self._staging_bytes + most_vector_bytes(self.m, self.n)

    def is_well_formed(self) -> bool:
        return (
            {self.m, self.n} <= {32, 64, 128, 256}
            and self.k_bytes in (32, 64, 128)
            and self.warp_m in (32, 64)
            and self.warp_n in (16, 32, 64)
            and 32 <= self.threads <= min(256, min(self.m, self.n) * self.k_bytes // 16)
        )

    def objection(self, problem: Problem, device: DeviceInfo) -> str | None:
        dtype = problem.a.dtype
        if self.family == "mma":
            needed = 89 if dtype in FLOAT8S else 80
            if device.capability < needed:
                return f"it needs sm_{needed} or later for {dtype.name}, not {device.arch}"
            if dtype == FLOAT32 and not problem.allow_tf32:
                return "tensor cores round float32, so it needs allow_tf32=True"
            if self.k_bytes < (128 if dtype == FLOAT64 else 64):
                return f"its tile is too shallow for {dtype.name}"
        if problem.up and (self.warp_n < 32 or self.threads < self.k_bytes):
            return "its warps are too narrow, or too few, to hold two weights"
        if self._sum_registers(problem) > (64 if self.promotes(problem) else 128):
            return f"its warp tile is too large for {dtype.name}"
        if max(2 * self._stage_bytes, self._epilogue_bytes) > device.shared_bytes:
            return f"{device.name} has too little shared memory for it"
        return None

    def reading(self, operand: View, side: int) -> Reading | None:
        size = operand.dtype.itemsize
        narrowest = 4 if self.family == "simt" else 16
        if (alignment := _widest_copy(operand)) >= narrowest:
            return Reading(True, alignment)
        alignment = _widest_copy(replace(operand.transposed(), is_padded=False))
        line_bytes = (self.m, self.n)[side] * size
        can_turn = self.family == "simt" or size in (2, 8)
        if can_turn and alignment >= max(narrowest, line_bytes // self.threads):
            return Reading(False, alignment)
        return None

    def is_cramped(self, problem: Problem) -> bool:
        """A window's stream keeps a pixel's place for each of its lines."""
        return problem.window is not None and self._sum_registers(problem) > 64

    def turn_columns(self) -> int:
        return 8

    def _sum_registers(self, problem: Problem) -> int:
        return self.warp_m * self.warp_n // 32 * sum_type(problem.a.dtype).itemsize // 4

    def blocks_per_sm(self, problem: Problem, device: DeviceInfo) -> int:
        # Twice the registers leave room for fragments and for the heaviest epilogue.
        registers = 256 if self._sum_registers(problem) >= 64 else 168
        return min(_REGISTERS_PER_SM // (registers * self.threads), 4)

    def step_depth(self, problem: Problem) -> int:
        """Units of K in a simt fragment. Deeper ones make wider loads from K-major tiles."""
        dtype = problem.a.dtype
        unit_bytes = 4 if is_integer(dtype) else dtype.itemsize
        depth = 1 if dtype == FLOAT64 or self._sum_registers(problem) > 64 else 2
        return min(depth, self.k_bytes // unit_bytes // 2)

    def kernel(self, problem: Problem, device: DeviceInfo) -> Kernel:
        a, b = self.readings(problem)
        is_simt = self.family == "simt"
        fitting = (
            device.shared_bytes // self.blocks_per_sm(problem, device) - 1024
        ) // self._stage_bytes
        shared_bytes = max(
            min(max(fitting, 2), _MOST_STAGES) * self._stage_bytes, self._epilogue_bytes
        )
        own: dict[str, Constant] = (
            {"step_depth": self.step_depth(problem)}
            if is_simt
            else {"promote": self.promotes(problem)}
        )
        constants = {
            **self.common_constants(problem, device),
            **own,
            "warp_m": self.warp_m,
            "warp_n": self.warp_n,
            "a_copy_bytes": a.copy_bytes,
            "b_copy_bytes": b.copy_bytes,
            "staging_bytes": self._staging_bytes,
            "shared_bytes": shared_bytes,
        }
        return Kernel(
            self.name,
            "kernels/multistage_gemm.cuh",
            "SimtGemm" if is_simt else "MmaGemm",
            tuple(constants.items()),
            self.threads,
            shared_bytes,
        )
