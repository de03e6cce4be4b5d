"""The wgmma family's rules: see ptx/kernels/wgmma_gemm.cuh."""

from dataclasses import dataclass
from typing import NamedTuple

from pycutlass.model.device import DeviceInfo
from pycutlass.model.kernel import Kernel
from pycutlass.model.problem import SCALE_TERMS, Problem
from pycutlass.model.types import FLOAT32, FLOAT64, is_integer
from pycutlass.model.view import View, ceil_div
from pycutlass.planning.ring import FULL_STAGING_BYTES, Ring, divide_memory, shared_bytes_of_block
from pycutlass.planning.tails import Tails, share_tails
from pycutlass.planning.tiling import Reading, Tiling, has_whole_chunks, most_vector_bytes
from pycutlass.planning.tma import (
    BLOCK_K_BYTES,
    objection_to_window,
    tma_can_address,
    window_line_bytes,
)

# The multiplying warpgroups, for each schedule and each height that it has.
_WARPGROUPS = {
    "solo": {16: 1, 32: 1, 64: 1},
    "cooperative": {128: 2, 192: 3, 256: 2},
    "pingpong": {64: 2, 128: 2},
}
_MOST_LINES_FOR_TWO_FEEDERS = 96  # the second one lengthens the start
_SHORT_K_BYTES = 8192
_MOST_BYTES_TO_SHARE_AN_SM = 256 * 1024  # that one block loads


class _Room(NamedTuple):
    """The registers that a multiplying thread has for them."""

    sums: int
    sums_and_held_results: int


# By the number of warpgroups.
_ROOM = {1: _Room(192, 0), 2: _Room(192, 176), 3: _Room(128, 128)}


@dataclass(frozen=True)
class WgmmaTiling(Tiling):
    schedule: str
    cluster_m: int = 1
    cluster_n: int = 1
    balanced: bool = False

    @property
    def name(self) -> str:
        cluster = f"_cluster{self.cluster_m}x{self.cluster_n}" if self.cluster != (1, 1) else ""
        balanced = "_balanced" if self.balanced else ""
        return f"wgmma_{self.m}x{self.n}x{self.k_bytes}_{self.schedule}{cluster}{balanced}"

    @property
    def cluster(self) -> tuple[int, int]:
        return self.cluster_m, self.cluster_n

    @property
    def warpgroups(self) -> int:
        return _WARPGROUPS[self.schedule][self.m]

    @property
    def _teams(self) -> int:
        return 2 if self.schedule == "pingpong" else 1

    @property
    def feeders(self) -> int:
        """The threads that fill the ring. A small tile uses up stages faster than one can."""
        return 2 if self.m + self.n <= _MOST_LINES_FOR_TWO_FEEDERS and self.cluster == (1, 1) else 1

    @property
    def slabs(self) -> int:
        """Runs of 64 rows that each warpgroup multiplies."""
        return ceil_div(self.m, 64 * self.warpgroups // self._teams)

    @property
    def _room(self) -> _Room:
        return _ROOM[self.warpgroups]

    @property
    def can_be_placed(self) -> bool:
        return self.schedule != "solo" or self.runs_in_fours

    def is_well_formed(self) -> bool:
        return (
            self.m in _WARPGROUPS.get(self.schedule, ())
            and self.n in range(16, 257, 8)
            and self.k_bytes in (128, 256, 512)
            and self.cluster in ((1, 1), (2, 1), (1, 2), (4, 1))
            and (not self.runs_in_fours or (self.schedule, self.m) == ("solo", 64))
            and (self.schedule == "cooperative" or not self.balanced)
            # ptxas holds each instruction to the registers that a thread starts with.
            and (self.warpgroups < 3 or (self.n <= 192 and not self.balanced))
        )

    def objection(self, problem: Problem, device: DeviceInfo) -> str | None:
        dtype = problem.a.dtype
        if device.capability != 90:
            return f"it needs Hopper (sm_90), not {device.arch}"
        if dtype == FLOAT64:
            return "wgmma has no float64"
        if dtype == FLOAT32 and not problem.allow_tf32:
            return "tensor cores round float32, so it needs allow_tf32=True"
        if self.n % 16 and (is_integer(dtype) or problem.out.dtype.itemsize == 1):
            return "its width must be a multiple of 16, for integer operands or one-byte results"
        if self.sum_registers(problem) > self._room.sums:
            return f"its tile needs too many registers for {dtype.name} sums"
        fixed_bytes = 8 * FULL_STAGING_BYTES + 2 * most_vector_bytes(self.m, self.n)
        if 2 * (self.m + self.n) * self.k_bytes + fixed_bytes > device.shared_bytes:
            return f"{device.name} has too little shared memory for it"
        return None if problem.is_plain else self._objection_to_form(problem)

    def _objection_to_form(self, problem: Problem) -> str | None:
        if self.balanced:
            return "only gemm has balanced kernels"
        if problem.up and self.n % 32:
            return "its width must be a multiple of 32, to hold two weights"
        if problem.ends and self.cluster_m > 1:
            return "a cluster's blocks must lie along N, as a group may end between them"
        if problem.window and self.cluster_n > 1:
            return "a cluster's blocks must lie along M, as they do not share pixels"
        return objection_to_window(problem.window) if problem.window else None

    def turn_columns(self) -> int:
        return self.n // 2

    def sum_registers(self, problem: Problem) -> int:
        return (self.slabs + self.promotes(problem)) * self.n // 2

    def spare_registers(self, problem: Problem) -> int:
        """Those in which results may wait. Only a cooperative tile's stores need hiding so."""
        is_light = (
            problem.math != FLOAT64 and "c" not in problem.terms and not problem.has_zero_points
        )
        if (
            self.schedule != "cooperative"
            or self.promotes(problem)
            or not is_light
            or not self.stores_by_tma(problem)
        ):
            return 0
        return max(min(self._room.sums_and_held_results - self.sum_registers(problem), 32), 0)

    def reading(self, operand: View, side: int) -> Reading | None:
        if tma_can_address(operand):
            return Reading(k_major=True)
        can_turn = operand.dtype.itemsize == 2 and (self.m, self.n)[side] % 64 == 0
        return (
            Reading(k_major=False) if can_turn and tma_can_address(operand.transposed()) else None
        )

    def store_width(self, problem: Problem) -> str:
        views = {"tma": problem.out}
        if not problem.ends:
            views["tma_columns"] = problem.out.transposed()
        for width, view in views.items():
            if has_whole_chunks(view) and tma_can_address(view):
                return width
        return super().store_width(problem)

    def piece_columns(self, problem: Problem, result_size: int) -> int:
        """The width of what a warp stores at once: a power of two, of up to 128 bytes."""
        return min(2 ** (self.result_columns(problem).bit_length() - 1), 128 // result_size)

    def stores_by_tma(self, problem: Problem) -> bool:
        return self.store_width(problem).startswith("tma")

    def blocks_per_sm(self, problem: Problem, device: DeviceInfo) -> int:
        """Short work leaves half of the SM free, so that the next kernel can start loading."""
        k_bytes, lines = problem.k * problem.a.dtype.itemsize, self.m + self.n
        is_small = self.m <= 32 and lines * self.k_bytes <= 32 * 1024
        if not is_small or k_bytes > _SHORT_K_BYTES or self.sum_registers(problem) > 56:
            return 1
        # With too few SMs spare, two of one wave's blocks often share one, and hold up the rest.
        is_crowded = not problem.ends and 5 / 6 < self.items(problem) / self.places(device) <= 1
        return 1 if is_crowded and lines * k_bytes > _MOST_BYTES_TO_SHARE_AN_SM else 2

    def ring(self, problem: Problem, shared_bytes: int) -> Ring:
        """The kernel counts its own stages; here the vectors' size is only a close guess."""
        lengths = {"row": self.m, "column": self.result_columns(problem)}
        names = set(problem.terms)
        if not names.isdisjoint(SCALE_TERMS):
            names |= {"row_scale", "column_scale"}
        values = sum(lengths.get(name.partition("_")[0], 0) for name in names)
        # Promotion frees each stage as soon as it is read, so it needs one fewer.
        wanted = 0 if self.schedule == "solo" else 5 - self.promotes(problem)
        return divide_memory(
            shared_bytes,
            (self.m + self.n) * self.k_bytes,
            min(4 * self.warpgroups, self._teams * self.m // 16),
            self._teams * values * problem.math.itemsize,
            wanted,
        )

    def is_cramped(self, problem: Problem) -> bool:
        """Whether its epilogue would spill registers."""
        sums = self.sum_registers(problem)
        if sums <= 128 or self.promotes(problem):
            return False
        if self.schedule == "pingpong" and sums >= 160 and not self.stores_by_tma(problem):
            return True
        is_bare = problem.is_plain and not problem.terms and not problem.activation
        if is_bare and self.store_width(problem) == "tma":
            return False
        # One-byte results are worked out many at a time.
        return problem.out.dtype.itemsize == 1 or sums > 160

    def tails(self, problem: Problem, device: DeviceInfo) -> Tails | None:
        if not self.balanced:
            return None
        stages = ceil_div(problem.k * problem.a.dtype.itemsize, self.k_bytes)
        return share_tails(self.items(problem), self.places(device), stages)

    def kernel(self, problem: Problem, device: DeviceInfo) -> Kernel:
        window = problem.window
        shared_bytes = shared_bytes_of_block(device, self.blocks_per_sm(problem, device))
        constants = {
            **self.common_constants(problem, device),
            "a_line_bytes": window_line_bytes(window) if window else BLOCK_K_BYTES,
            "warpgroups": self.warpgroups,
            "teams": self._teams,
            "feeders": self.feeders,
            "cluster_m": self.cluster_m,
            "cluster_n": self.cluster_n,
            "balanced": self.balanced,
            "promote": self.promotes(problem),
            "spare_registers": self.spare_registers(problem),
            "staging_bytes": self.ring(problem, shared_bytes).staging_bytes,
            "shared_bytes": shared_bytes,
        }
        return Kernel(
            self.name,
            "kernels/wgmma_gemm.cuh",
            "WgmmaGemm",
            tuple(constants.items()),
            128 * (1 + self.warpgroups),
            shared_bytes,
            self.cluster_m * self.cluster_n,
            waits_for_earlier_blocks=self.balanced,
        )
