"""The simt and mma families' rules for a narrow weight: see ptx/kernels/weight_only_gemm.cuh."""

from functools import cached_property

from pycutlass.model.kernel import Kernel
from pycutlass.model.view import round_up
from pycutlass.planning.signature import Layout
from pycutlass.planning.spec import Spec, vector_bytes
from pycutlass.planning.tiling import MultistageTiling

_REGISTERS_PER_SM, _MOST_REGISTERS = 65536, 255
_LEAST_STAGES, _MOST_STAGES = 3, 6
_MOST_BLOCKS = 4


class WeightOnlySpec(Spec[MultistageTiling]):
    @property
    def _own_objection(self) -> str | None:
        tiling, device = self.tiling, self.device
        if tiling.family == "mma" and device.capability < 80:
            return f"it needs sm_80 or later, not {device.arch}"
        if self.signature.weights > 1 and not tiling.has_room_for_two_weights:
            return "its warps' width must be a multiple of 32, to hold two weights"
        if self._registers > min(_REGISTERS_PER_SM // tiling.threads, _MOST_REGISTERS):
            return "its warp tile needs too many registers"
        if self._shared_bytes > device.shared_bytes:
            return f"{device.name} has too little shared memory for it"
        return None

    @property
    def is_avoided(self) -> bool:
        return False

    def can_read(self, layout: Layout, lines: int) -> bool:
        return layout.has_whole_chunks

    @cached_property
    def blocks_per_sm(self) -> int:
        by_registers = _REGISTERS_PER_SM // (self._registers * self.tiling.threads)
        counts = range(min(by_registers, _MOST_BLOCKS), 1, -1)
        least = max(_LEAST_STAGES * self._stage_bytes, self._epilogue_bytes)
        return next((count for count in counts if self._room_for_ring(count) >= least), 1)

    @property
    def band(self) -> tuple[int, int]:
        tiling = self.tiling
        return (8, 16) if tiling.warps_along_k > 1 else (min(tiling.warp_m, 16), tiling.warp_n)

    @cached_property
    def stages(self) -> int:
        fitting = self._room_for_ring(self.blocks_per_sm) // self._stage_bytes
        return min(max(fitting, 2), _MOST_STAGES)

    @cached_property
    def kernel(self) -> Kernel:
        tiling = self.tiling
        constants = {
            **self._common_constants(),
            "warp_m": tiling.warp_m,
            "warp_n": tiling.warp_n,
            "warp_k": tiling.warp_k_bytes // self.signature.dtype.itemsize,
            "turn_columns": 16,
            "staging_bytes": self._staging_bytes,
            "shared_bytes": self._shared_bytes,
        }
        return Kernel(
            tiling.name,
            "kernels/weight_only_gemm.cuh",
            f"WeightOnly{tiling.family.title()}Gemm",
            "MultistageParameters",
            tuple(constants.items()),
            tiling.threads,
            self._shared_bytes,
        )

    @property
    def _registers(self) -> int:
        """A thread's accumulators, its two sets of fragments, and its addresses."""
        tiling, bits = self.tiling, self.signature.formats[1].bits
        fragments = tiling.warp_m // 2 + tiling.warp_n // 16 * (5 if bits == 4 else 8)
        return round_up(tiling.warp_m * tiling.warp_n // 32 + 2 * fragments + 40, 8)

    @property
    def _stage_bytes(self) -> int:
        tiling = self.tiling
        return tiling.m * tiling.k_bytes + tiling.n * self.weight_line_bytes + self.scale_bytes

    @property
    def _staging_bytes(self) -> int:
        """Two subtiles. Warps that share a tile store it in pieces of 8 rows by 16 columns."""
        is_shared = self.tiling.warps_along_k > 1
        return 2 * 8 * 16 * self.signature.out_type.itemsize if is_shared else 4096

    @property
    def _epilogue_bytes(self) -> int:
        tiling, slices = self.tiling, self.tiling.warps_along_k
        partial_sums = 4 * slices * tiling.m * tiling.n if slices > 1 else 512
        return tiling.threads // 32 * self._staging_bytes + partial_sums

    @property
    def _vector_bytes(self) -> int:
        return vector_bytes(self.signature, self.tiling.m, self.result_columns)

    def _room_for_ring(self, blocks: int) -> int:
        """Each block costs 1 KiB more than it asks for."""
        return (self.device.shared_bytes + 1024) // blocks - 1024 - self._vector_bytes

    @property
    def _shared_bytes(self) -> int:
        """The epilogue takes over the ring's memory."""
        return max(self.stages * self._stage_bytes, self._epilogue_bytes) + self._vector_bytes
