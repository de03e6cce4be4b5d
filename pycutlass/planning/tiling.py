"""The shapes of kernels, as their names spell them out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

FAMILIES = ("simt", "mma", "wgmma")

# The multiplying warpgroups, for each schedule and each height that it has.
_WARPGROUPS = {
    "solo": {16: 1, 32: 1, 64: 1},
    "cooperative": {128: 2, 192: 3, 256: 2},
    "pingpong": {64: 2, 128: 2},
}


@dataclass(frozen=True)
class Tiling(ABC):
    """A block's tile. K counts in bytes, so that one tiling serves every type."""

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

    def is_well_formed(self) -> bool:
        return (
            {self.m, self.n} <= {32, 64, 128, 256}
            and self.k_bytes in (32, 64, 128)
            and self.warp_m in (32, 64)
            and self.warp_n in (16, 32, 64)
            and 32 <= self.threads <= min(256, min(self.m, self.n) * self.k_bytes // 16)
        )


@dataclass(frozen=True)
class WgmmaTiling(Tiling):
    schedule: str
    cluster_m: int = 1
    cluster_n: int = 1

    @property
    def name(self) -> str:
        cluster = f"_cluster{self.cluster_m}x{self.cluster_n}" if self.cluster != (1, 1) else ""
        return f"wgmma_{self.m}x{self.n}x{self.k_bytes}_{self.schedule}{cluster}"

    @property
    def cluster(self) -> tuple[int, int]:
        return self.cluster_m, self.cluster_n

    @property
    def warpgroups(self) -> int:
        return _WARPGROUPS[self.schedule][self.m]

    @property
    def can_be_placed(self) -> bool:
        return self.schedule != "solo" or self.cluster_m == 4

    def is_well_formed(self) -> bool:
        return (
            self.m in _WARPGROUPS.get(self.schedule, ())
            and self.n in range(16, 257, 8)
            and self.k_bytes in (128, 256, 512)
            and self.cluster in ((1, 1), (2, 1), (1, 2), (4, 1))
            and (self.cluster_m < 4 or (self.schedule, self.m) == ("solo", 64))
            # ptxas holds each instruction to the registers that a thread starts with.
            and (self.warpgroups < 3 or self.n <= 192)
        )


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
