"""The simt and mma families' rules: see ptx/kernels/multistage_gemm.cuh."""

from functools import cached_property
from itertools import compress

from pycutlass.model.kernel import Constant, Kernel
from pycutlass.model.types import (
    COMPLEX64,
    COMPLEX128,
    FLOAT8S,
    FLOAT64,
    accumulator_type,
    is_integer,
)
from pycutlass.model.view import WIDEST_ACCESS
from pycutlass.planning.signature import Layout
from pycutlass.planning.spec import Spec, vector_bytes
from pycutlass.planning.tiling import MultistageTiling

_REGISTERS_PER_SM = 65536
_NARROWEST_CP_ASYNC = 4
_LARGEST_UNALIGNED_TILE = 128 * 64
_MOST_LIGHT_REGISTERS = 96  # for sums and shifted chunks, in a thread that has 168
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
            if dtype == COMPLEX64:
                return "tensor cores take complex64 only as a real product"
            if tiling.k_bytes < (128 if dtype.itemsize > 4 or self.is_in_parts else 64):
                return f"its tile is too shallow for {dtype.name}"
        is_plain = self.signature.is_plain and not self.signature.has_blocks
        if tiling.is_slim and not (is_plain and dtype.itemsize > 1):
            return "it is only for gemm, on values of 16 bits or more"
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
        if self._crowds_l1:
            return True
        if self.signature.dtype == (COMPLEX128 if self._is_simt else FLOAT64):
            return self._accumulator_registers > 64
        # A window's stream keeps a pixel's place for each of its lines.
        return self.signature.window is not None and self._accumulator_registers > 64

    @property
    def _crowds_l1(self) -> bool:
        """So many slim blocks fit that they leave too little of it for unaligned short lines."""
        tiling, size = self.tiling, self.signature.dtype.itemsize
        sides = zip((tiling.m, tiling.n), self.layouts, strict=False)
        return (tiling.is_slim and tiling.k_bytes == 128) and any(
            rows > 32 and (each.by_rows or rows * size <= 128) and not each.has_whole_chunks
            for rows, each in sides
        )

    def can_read(self, layout: Layout, lines: int) -> bool:
        size, narrowest = self.signature.dtype.itemsize, self._narrowest_copy
        if layout.copy_bytes < narrowest:
            return False
        if layout.by_rows:
            return True
        copied = layout.copy_bytes if layout.copy_bytes >= _NARROWEST_CP_ASYNC else WIDEST_ACCESS
        return (self._is_simt or size > 1) and copied >= lines * size // self.tiling.threads

    @property
    def _narrowest_copy(self) -> int:
        """A large tile is for operands that are read many times, which repay their repacking."""
        signature = self.signature
        if self._is_simt:
            return _NARROWEST_CP_ASYNC if signature.weights == 1 else WIDEST_ACCESS
        tiling = self.tiling
        is_small = tiling.m * tiling.n <= _LARGEST_UNALIGNED_TILE
        is_small &= tiling.threads == tiling.k_bytes == 128  # as a ShiftedStream needs
        return 1 if is_small and signature.is_plain and not signature.has_blocks else WIDEST_ACCESS

    @property
    def shifted(self) -> tuple[bool, ...]:
        """For each operand, whether it comes through registers: see ptx/load/shifted_stream.cuh."""
        return tuple(layout.copy_bytes < _NARROWEST_CP_ASYNC for layout in self.layouts)

    @property
    def blocks_per_sm(self) -> int:
        # Twice the registers leave room for fragments and for the heaviest epilogue.
        sums = self._accumulator_registers * (1 + self.signature.has_blocks)
        lines = sum(compress((self.tiling.m, self.tiling.n), self.shifted))
        shifting = 2 * lines * self.tiling.k_bytes // 4 // self.tiling.threads
        is_heavy = sums * (1 + self.is_in_parts) >= 64 or sums + shifting > _MOST_LIGHT_REGISTERS
        registers = 256 if is_heavy else 168
        return min(_REGISTERS_PER_SM // (registers * self.tiling.threads), 4)

    @property
    def band(self) -> tuple[int, int]:
        return 32 if self._is_simt else 16, self.tiling.warp_n

    @property
    def stages(self) -> int:
        most = 2 if any(self.shifted) else _MOST_STAGES
        return min(self._shared_bytes // self._stage_bytes, most)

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
        depth = 1 if dtype.itemsize > 4 or self._accumulator_registers > 64 else 2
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
        wanted = 2 if any(self.shifted) else _WANTED_STAGES
        return max(
            min(max(fitting, 2), wanted) * self._stage_bytes,
            staging + vector_bytes(self.signature, tiling.m, self.result_columns),
        )
