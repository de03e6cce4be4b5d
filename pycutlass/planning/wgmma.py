"""The wgmma family's rules: see ptx/kernels/wgmma_gemm.cuh."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pycutlass.model.kernel import Kernel
from pycutlass.model.types import is_integer
from pycutlass.model.view import ceil_div, power_of_two_within
from pycutlass.planning.signature import Layout
from pycutlass.planning.spec import Spec, vector_bytes
from pycutlass.planning.tiling import WgmmaTiling
from pycutlass.planning.tma import BLOCK_K_BYTES

_MOST_LINES_FOR_TWO_PRODUCERS = 96  # the second one lengthens the start
_SHORT_K_BYTES = 8192
_MOST_BYTES_TO_SHARE_AN_SM = 256 * 1024  # that one block loads
_FULL_STAGING_BYTES = 4096
_STAGE_BARRIER_BYTES, _CONSUMER_BARRIER_BYTES = 16, 48


class _Registers(NamedTuple):
    """What a multiplying thread has room for."""

    accumulators: int
    accumulators_and_held_results: int


# By the number of warpgroups.
_REGISTERS = {1: _Registers(192, 0), 2: _Registers(192, 176), 3: _Registers(128, 128)}
_MOST_WITH_SCALES = {1: 200, 2: 200, 3: 136}
_MOST_WITH_A_FUNCTION = {1: 128, 2: 128, 3: 80}
_MOST_IN_GROUPS = {1: 160, 2: 160, 3: 80}  # with a narrow weight


class _Ring(NamedTuple):
    stages: int
    staging_bytes: int  # for each warp that stores


@dataclass(frozen=True, eq=False)
class WgmmaSpec(Spec[WgmmaTiling]):
    shares_an_sm: bool = False

    @property
    def _own_objection(self) -> str | None:
        tiling, signature, dtype = self.tiling, self.signature, self.signature.dtype
        if self.device.capability != 90:
            return f"it needs Hopper (sm_90), not {self.device.arch}"
        if dtype.itemsize > 4:
            return f"wgmma has no {dtype.name}"
        if objection := self._objection_of_tensor_cores():
            return objection
        if tiling.n % 16 and (is_integer(dtype) or signature.out_type.itemsize == 1):
            return "its width must be a multiple of 16, for integer operands or one-byte results"
        if self._accumulator_registers > _REGISTERS[tiling.warpgroups].accumulators:
            return f"its tile needs too many registers for {dtype.name} sums"
        if self.stages < 2:
            return f"{self.device.name} has too little shared memory for it"
        if signature.weights > 1 and not tiling.has_room_for_two_weights:
            if tiling.n % 32 == 0:
                return "each of its warpgroups needs 128 columns, to hold two weights"
            return "its width must be a multiple of 32, to hold two weights"
        if signature.is_grouped and tiling.cluster_m > 1:
            return "a cluster's blocks must lie along N, as a group may end between them"
        if signature.window and tiling.cluster_n > 1:
            return "a cluster's blocks must lie along M, as they do not share pixels"
        return signature.window.objection_of_tma if signature.window else None

    @cached_property
    def is_avoided(self) -> bool:
        registers, signature = self._accumulator_registers, self.signature
        if self.tiling.converts_weights:
            return signature.is_grouped and registers > _MOST_IN_GROUPS[self.tiling.warpgroups]
        if signature.has_blocks and self.tiling.warpgroups > 2:
            return True
        if self.promotes:
            return registers + self._scale_registers > _MOST_WITH_SCALES[self.tiling.warpgroups]
        if signature.is_elaborate:
            return registers > _MOST_WITH_A_FUNCTION[self.tiling.warpgroups]
        if registers <= 128:
            return False
        if self.tiling.consumers > 1 and registers >= 160 and not self.stores_by_tma:
            return True
        if signature.is_plain and signature.is_bare and self.store_width == "tma":
            return False
        # One-byte results are worked out many at a time.
        return signature.out_type.itemsize == 1 or registers > 160

    def can_read(self, layout: Layout, lines: int) -> bool:
        can_turn = self.signature.dtype.itemsize == 2 and lines % 64 == 0
        return layout.suits_tma and (layout.by_rows or can_turn)

    def for_weight(self, k_bytes: int, columns: int) -> "WgmmaSpec":
        """Short work leaves half of the SM free, so that the next kernel can start loading."""
        tiling = self.tiling
        if (
            tiling.m > 32
            or tiling.converts_weights
            or k_bytes > _SHORT_K_BYTES
            or not self._at_half_an_sm
        ):
            return self
        # With too few SMs spare, two of one wave's blocks often share one, and hold up the rest.
        filled = ceil_div(columns, self.result_columns) / self.device.sm_count
        is_long = (tiling.m + tiling.n) * k_bytes > _MOST_BYTES_TO_SHARE_AN_SM
        return self if is_long and 5 / 6 < filled <= 1 else self._at_half_an_sm

    @cached_property
    def _at_half_an_sm(self) -> "WgmmaSpec | None":
        fits = (
            self._stage_bytes <= 32 * 1024
            and self._accumulator_registers + self._scale_registers <= 58
        )
        return replace(self, shares_an_sm=True) if fits else None

    @property
    def blocks_per_sm(self) -> int:
        return 1 + self.shares_an_sm

    @property
    def band(self) -> tuple[int, int]:
        return min(self.tiling.m, 16), self.warp_columns

    @property
    def stages(self) -> int:
        return self._ring.stages

    @property
    def producers(self) -> int:
        """The threads that fill the ring. A small tile uses up stages faster than one can."""
        tiling = self.tiling
        is_small = tiling.m + tiling.n <= _MOST_LINES_FOR_TWO_PRODUCERS
        return 2 if (is_small or tiling.is_sliced) and tiling.cluster_blocks == 1 else 1

    @cached_property
    def store_width(self) -> str:
        out = self.signature.out_layout
        if out.suits_tma and out.has_whole_chunks and not self.tiling.is_sliced:
            if out.by_rows:
                return "tma"
            if not (self.signature.is_grouped or self.tiling.converts_weights):
                return "tma_columns"
        return super().store_width

    @property
    def stores_by_tma(self) -> bool:
        return self.store_width.startswith("tma")

    @property
    def subtile_columns(self) -> int:
        """The width of what a warp stores at once: a power of two, of up to 128 bytes."""
        widest = 128 // self.signature.out_type.itemsize
        return min(power_of_two_within(self.warp_columns), widest)

    @property
    def warp_columns(self) -> int:
        """Of the result."""
        if self.tiling.is_sliced:
            return 16
        converts = self.tiling.converts_weights
        return (16 * self.tiling.slabs if converts else self.tiling.n) // self.signature.weights

    @property
    def spare_registers(self) -> int:
        """Those in which results may wait. Only a cooperative tile's stores need hiding so."""
        inputs = self.signature.inputs
        has_offsets = any(vector.type == "int32" for vector in inputs.vectors)
        is_heavy = (
            self.signature.epilogue.math == "float64"
            or inputs.tiles
            or has_offsets
            or self.signature.is_elaborate
        )
        is_cooperative = self.tiling.schedule == "cooperative"
        if (
            is_heavy
            or self.promotes
            or self.tiling.converts_weights
            or not (is_cooperative and self.stores_by_tma)
        ):
            return 0
        room = _REGISTERS[self.tiling.warpgroups].accumulators_and_held_results
        return max(min(room - self._accumulator_registers, 32), 0)

    @cached_property
    def kernel(self) -> Kernel:
        tiling, window = self.tiling, self.signature.window
        constants = {
            **self._common_constants(),
            "a_line_bytes": window.line_bytes if window else BLOCK_K_BYTES,
            "turn_columns": self.warp_columns,
            "sliced": tiling.is_sliced,
            **(
                {
                    "warp_m": tiling.m,
                    "warp_n": tiling.n,
                    "warp_k": self.tile_k // tiling.warps_along_k,
                }
                if tiling.is_sliced
                else {}
            ),
            "warpgroups": tiling.warpgroups,
            "consumers": self.tiling.consumers,
            "producers": self.producers,
            "cluster_m": tiling.cluster_m,
            "cluster_n": tiling.cluster_n,
            "promote": self.promotes,
            "spare_registers": self.spare_registers,
            "staging_bytes": self._ring.staging_bytes,
            "shared_bytes": self._shared_bytes,
        }
        return Kernel(
            tiling.name,
            "kernels/wgmma_gemm.cuh",
            "WgmmaGemm",
            "WarpSpecializedParameters",
            tuple(constants.items()),
            128 * (1 + tiling.warpgroups),
            self._shared_bytes,
            tiling.cluster_blocks,
        )

    @property
    def _accumulator_registers(self) -> int:
        """With those that hold a block's products, or converted weights."""
        tiling = self.tiling
        return (
            self.tiling.slabs + self.promotes
        ) * tiling.free_side // 2 + 32 * tiling.converts_weights

    @property
    def _scale_registers(self) -> int:
        """Those of a block's scales, if each column has its own."""
        blocks = self.signature.formats[1].blocks
        return self.tiling.n // 4 if blocks and blocks.rows == 1 else 0

    @property
    def _stage_bytes(self) -> int:
        tiling = self.tiling
        return tiling.m * tiling.k_bytes + tiling.n * self.weight_line_bytes + self.scale_bytes

    @property
    def _shared_bytes(self) -> int:
        """Each block costs 1 KiB more than it asks for."""
        return (self.device.shared_bytes + 1024) // self.blocks_per_sm - 1024

    @cached_property
    def _ring(self) -> _Ring:
        """Half the staging stores more slowly, so it is taken only for a stage that is wanted."""
        tiling = self.tiling
        vectors = vector_bytes(self.signature, tiling.m, self.result_columns)
        free = self._shared_bytes - self.tiling.consumers * (vectors + _CONSUMER_BARRIER_BYTES)
        free -= 1024 * bool(self.scale_bytes)  # the staging after them is aligned again
        free -= tiling.warps_along_k * 4 * tiling.m * tiling.n if tiling.is_sliced else 16
        storing_warps = min(4 * tiling.warpgroups, self.tiling.consumers * tiling.slab_side // 16)
        each_stage = self._stage_bytes + _STAGE_BARRIER_BYTES
        full, half = (
            _Ring((free - storing_warps * staging) // each_stage, staging)
            for staging in (_FULL_STAGING_BYTES, _FULL_STAGING_BYTES // 2)
        )
        # Promotion frees each stage as soon as it is read, so it needs one fewer.
        wanted = 0 if tiling.schedule == "solo" else 5 - self.promotes
        if tiling.converts_weights:  # its stages are twice as deep, and its subtiles 16 columns
            wanted = 4 if self.signature.out_type.itemsize < 8 else 0
        return half if full.stages < min(half.stages, wanted) else full
