"""The shapes of kernels, as their names spell them out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from pycutlass.model.view import ceil_div

FAMILIES = ("simt", "mma", "wgmma")

# The multiplying warpgroups, for each schedule and each height that it has.
_WARPGROUPS = {
    "solo": {16: 1, 32: 1, 64: 1},
    "cooperative": {128: 2, 192: 3, 256: 2},
    "pingpong": {64: 2, 128: 2},
}
# The same for each width, when the weight is the operand that wgmma takes 64 rows of.
_WEIGHT_ONLY_WARPGROUPS = _WARPGROUPS | {
    "solo": {64: 1, 128: 1},
    "sliced": dict.fromkeys(range(16, 129, 16), 2),
}


@dataclass(frozen=True)
class Tiling(ABC):
    """A block's tile. K counts in A's bytes, so that one tiling serves every type."""

    family: str
    m: int
    n: int
    k_bytes: int

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def is_well_formed(self) -> bool: ...

    @property
    def converts_weights(self) -> bool:
        """Whether it is for a narrow weight beside 16-bit floats, and for nothing else."""
        return False

    @property
    def has_room_for_two_weights(self) -> bool:
        """Whether each warp can have the same columns of both of a gated product's."""
        return False

    @property
    def is_slim(self) -> bool:
        """Whether it is a multistage tile of 16 columns, or has warps of 16 rows."""
        return False

    @property
    def cluster(self) -> tuple[int, int]:
        """Blocks along M and along N that share their operands."""
        return 1, 1

    @property
    def cluster_blocks(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def can_be_placed(self) -> bool:
        """Whether its blocks are persistent, and one to an SM."""
        return False

    @property
    def warps_along_k(self) -> int:
        """That each add up a slice of every stage."""
        return 1


@dataclass(frozen=True)
class MultistageTiling(Tiling):
    warp_m: int
    warp_n: int
    warp_k_bytes: int = 0  # only a tiling that converts weights has it

    @property
    def name(self) -> str:
        warp = "x".join(map(str, filter(None, (self.warp_m, self.warp_n, self.warp_k_bytes))))
        return f"{self.family}_{self.m}x{self.n}x{self.k_bytes}_warp{warp}"

    @property
    def converts_weights(self) -> bool:
        return self.warp_k_bytes > 0

    @property
    def has_room_for_two_weights(self) -> bool:
        return self.warp_n % 32 == 0

    @property
    def warps_along_k(self) -> int:
        return self.k_bytes // self.warp_k_bytes if self.warp_k_bytes else 1

    @property
    def is_slim(self) -> bool:
        return 16 in (self.n, self.warp_m) and not self.converts_weights

    @property
    def threads(self) -> int:
        return 32 * (self.m // self.warp_m) * (self.n // self.warp_n) * self.warps_along_k

    def is_well_formed(self) -> bool:
        if self.converts_weights:
            return (
                self.warp_m in (8, 16, 32, 64)
                and self.warp_n in range(16, 129, 16)
                and self.warp_k_bytes in (128, 256, 512)
                and self.m in range(self.warp_m, 129, self.warp_m)
                and self.n in range(self.warp_n, 257, self.warp_n)
                and self.k_bytes in (128, 256, 512, 1024, 2048, 4096)
                and self.threads in (64, 128, 256, 512)
            )
        return (
            {self.m, self.n} <= {16, 32, 64, 128, 256}
            and self.k_bytes in (32, 64, 128)
            and self.warp_m in ((32, 64) if self.family == "simt" else (16, 32, 64))
            and self.warp_n in (16, 32, 64)
            and 32 <= self.threads <= min(256, min(self.m, self.n) * self.k_bytes // 16)
        )


@dataclass(frozen=True)
class WgmmaTiling(Tiling):
    schedule: str
    cluster_m: int = 1
    cluster_n: int = 1
    weight_in_registers: bool = False

    @property
    def name(self) -> str:
        cluster = f"_cluster{self.cluster_m}x{self.cluster_n}" if self.cluster != (1, 1) else ""
        source = "_rs" * self.weight_in_registers  # as PTX's users call that form of wgmma
        return f"wgmma_{self.m}x{self.n}x{self.k_bytes}_{self.schedule}{source}{cluster}"

    @property
    def converts_weights(self) -> bool:
        return self.weight_in_registers

    @property
    def has_room_for_two_weights(self) -> bool:
        is_by_slabs = self.converts_weights and not self.is_sliced
        return self.slabs > 1 if is_by_slabs else self.n % 32 == 0

    @property
    def consumers(self) -> int:
        return 2 if self.schedule == "pingpong" else 1

    @property
    def slabs(self) -> int:
        """Runs of 64 rows, or of a narrow weight's columns, that each warpgroup multiplies."""
        return ceil_div(self.slab_side, 64 * self.warpgroups // self.consumers)

    @property
    def is_sliced(self) -> bool:
        """Whether its warps each take a slice of K, with mma.sync."""
        return self.schedule == "sliced"

    @property
    def warps_along_k(self) -> int:
        return 4 * self.warpgroups if self.is_sliced else 1

    @property
    def slab_side(self) -> int:
        """The one that wgmma takes 64 of at a time."""
        return self.n if self.converts_weights else self.m

    @property
    def free_side(self) -> int:
        return self.m if self.converts_weights else self.n

    @property
    def _warpgroups_by_side(self) -> dict[int, int]:
        table = _WEIGHT_ONLY_WARPGROUPS if self.converts_weights else _WARPGROUPS
        return table.get(self.schedule, {})

    @property
    def cluster(self) -> tuple[int, int]:
        return self.cluster_m, self.cluster_n

    @property
    def warpgroups(self) -> int:
        return self._warpgroups_by_side[self.slab_side]

    @property
    def can_be_placed(self) -> bool:
        return self.schedule not in ("solo", "sliced") or self.cluster_m == 4

    def is_well_formed(self) -> bool:
        if self.is_sliced and self.slab_side in self._warpgroups_by_side:
            return self.m in (8, 16, 32) and self.k_bytes == 1024 and self.cluster_blocks == 1
        return (
            self.slab_side in self._warpgroups_by_side
            and self.free_side in range(16, 257, 16 if self.converts_weights else 8)
            and self.k_bytes in (128, 256, 512)[self.converts_weights :]
            and self.cluster in ((1, 1), (2, 1), (1, 2), (4, 1))
            and (self.cluster_m < 4 or (self.schedule, self.m) == ("solo", 64))
            # ptxas holds each instruction to the registers that a thread starts with.
            and (self.warpgroups < 3 or self.free_side <= 192)
        )


@dataclass(frozen=True)
class DirectTiling(Tiling):
    """A few threads' tile. Each has all its rows, up to four columns and 16 bytes of its K."""

    @property
    def name(self) -> str:
        return f"simt_{self.m}x{self.n}x{self.k_bytes}_direct"

    @property
    def thread_columns(self) -> int:
        return min(self.n, 4)

    @property
    def threads_along_n(self) -> int:
        return self.n // self.thread_columns

    @property
    def threads_along_k(self) -> int:
        return self.k_bytes // 16

    @property
    def threads(self) -> int:
        return self.threads_along_n * self.threads_along_k

    def is_well_formed(self) -> bool:
        return (
            self.family == "simt"
            and self.m in (1, 2, 4, 8)
            and self.n in (1, 2, 4, 8, 16, 32, 64, 128)
            and self.k_bytes in (16 << power for power in range(11))
            and self.threads <= (1024 if self.m * self.n == 1 else 256)
        )


@dataclass(frozen=True)
class NarrowTiling(Tiling):
    """For a convolution's narrow groups, from which its sides follow. They are 0 here."""

    @property
    def name(self) -> str:
        return "simt_narrow"

    def is_well_formed(self) -> bool:
        return True


NARROW = NarrowTiling("simt", 0, 0, 0)


class Choice(NamedTuple):
    """All that the planner chooses. Its name, given as `kernel=`, repeats it."""

    tiling: Tiling
    swapped: bool = False
    slices: int = 1
    placed: bool = False

    @property
    def name(self) -> str:
        split = f"_split{self.slices}" if self.slices > 1 else ""
        return self.tiling.name + "_swapped" * self.swapped + split + "_placed" * self.placed
