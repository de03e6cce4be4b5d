"""The simt and mma families' rules: see ptx/kernels/multistage_gemm.cuh."""

from functools import cached_property

from pycutlass.model.kernel import Constant, Kernel
from pycutlass.model.types import FLOAT8S, FLOAT64, accumulator_type, is_integer
from pycutlass.planning.signature import Layout
from pycutlass.planning.spec import Spec, vector_bytes
from pycutlass.planning.tiling import MultistageTiling

_REGISTERS_PER_SM = 65536
_WANTED_STAGES, _MOST_STAGES = 4, 6  # the further ones only use room that the epilogue needs


class MultistageSpec(Spec[MultistageTiling]):
    @property
    def _own_objection(self) -> str | None:
        tiling, device, dtype = self.tiling, self.device, self.signature.dtype
        if not self._is_simt:
            needed = 89 if dtype in FLOAT8S else 80
            if device.capability < needed:
                return f"it needs sm_{needed} or later for {dtype.name}, not {device.arch}"
            if objection := self._objection_of_tensor_cores():
                return objection
            if tiling.k_bytes < (128 if dtype == FLOAT64 or self.is_in_parts else 64):
                return f"its tile is too shallow for {dtype.name}"
        has_room = tiling.has_room_for_two_weights and tiling.threads >= tiling.k_bytes
        if self.signature.weights > 1 and not has_room:
            return "its warps are too narrow, or too few, to hold two weights"
        if self._accumulator_registers > (64 if self.promotes else 128):
            return f"its warp tile is too large for {dtype.name}"
        if self._shared_bytes > device.shared_bytes:
            return f"{device.name} has too little shared memory for it"
        return None

    @property
    def is_avoided(self) -> bool:
        # Eight small warps are for float64, whose sums leave no room for larger ones.
        if self.tiling.threads > 128 and self._accumulator_registers < 64:
            return True
        # A window's stream keeps a pixel's place for each of its lines.
        return self.signature.window is not None and self._accumulator_registers > 64

    def can_read(self, layout: Layout, lines: int) -> bool:
        size = self.signature.dtype.itemsize
        narrowest = 4 if self._is_simt and self.signature.weights == 1 else 16
        if layout.by_rows:
            return layout.copy_bytes >= narrowest
        can_turn = self._is_simt or size > 1
        return can_turn and layout.copy_bytes >= max(narrowest, lines * size // self.tiling.threads)

    @property
    def blocks_per_sm(self) -> int:
        # Twice the registers leave room for fragments and for the heaviest epilogue.
        sums = self._accumulator_registers * (1 + self.signature.has_blocks)
        registers = 256 if sums * (1 + self.is_in_parts) >= 64 else 168
        return min(_REGISTERS_PER_SM // (registers * self.tiling.threads), 4)

    @property
    def stages(self) -> int:
        return min(self._shared_bytes // self._stage_bytes, _MOST_STAGES)

    @cached_property
    def kernel(self) -> Kernel:
        tiling = self.tiling
        # Block scales add up each stage outside the tensor cores, and that is enough.
        promotes_each_step = self.promotes and not self.signature.has_blocks
        own: dict[str, Constant] = (
            {"step_depth": self._step_depth} if self._is_simt else {"promote": promotes_each_step}
        )
        constants = {
            **self._common_constants(),
            **own,
            "warp_m": tiling.warp_m,
            "warp_n": tiling.warp_n,
            "turn_columns": 8,
            "a_copy_bytes": self.layouts[0].copy_bytes,
            "b_copy_bytes": self.layouts[1].copy_bytes,
            "staging_bytes": self._staging_bytes,
            "shared_bytes": self._shared_bytes,
        }
        return Kernel(
            tiling.name,
            "kernels/multistage_gemm.cuh",
            "SimtGemm" if self._is_simt else "MmaGemm",
            "MultistageParameters",
            tuple(constants.items()),
            tiling.threads,
            self._shared_bytes,
        )

    @property
    def _is_simt(self) -> bool:
        return self.tiling.family == "simt"

    @property
    def _accumulator_registers(self) -> int:
        size = accumulator_type(self.signature.dtype).itemsize
        return self.tiling.warp_m * self.tiling.warp_n // 32 * size // 4

    @property
    def _step_depth(self) -> int:
        """Units of K in a simt fragment. Deeper ones make wider loads from K-major tiles."""
        dtype = self.signature.dtype
        unit_bytes = 4 if is_integer(dtype) else dtype.itemsize
        depth = 1 if dtype == FLOAT64 or self._accumulator_registers > 64 else 2
        return min(depth, self.tiling.k_bytes // unit_bytes // 2)

    @property
    def _stage_bytes(self) -> int:
        """simt pads the lines that run along K."""
        tiling = self.tiling
        return self.scale_bytes + sum(
            lines * (tiling.k_bytes + 16 * (self._is_simt and layout.by_rows))
            for lines, layout in zip((tiling.m, tiling.n), self.layouts, strict=False)
        )

    @property
    def _staging_bytes(self) -> int:
        return 8192 if self._is_simt else 4096

    @cached_property
    def _shared_bytes(self) -> int:
        """The epilogue takes over the ring's memory."""
        tiling = self.tiling
        fitting = (self.device.shared_bytes // self.blocks_per_sm - 1024) // self._stage_bytes
        staging = tiling.threads // 32 * self._staging_bytes
        return max(
            min(max(fitting, 2), _WANTED_STAGES) * self._stage_bytes,
            staging + vector_bytes(self.signature, tiling.m, self.result_columns),
        )
