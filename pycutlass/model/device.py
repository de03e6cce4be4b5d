"""What the planner knows about a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceInfo:
    label: str  # as users name it: "cuda:0" or "emulator"
    name: str
    capability: int  # 90 for sm_90
    sm_count: int
    l2_bytes: int
    shared_bytes: int  # the most that one block may have
    emulated: bool = False
    memory_bytes_per_microsecond: float = 3e6  # nominal
    clusters_of_four: int = 0  # that can run at once, as the driver reports

    @property
    def arch(self) -> str:
        """nvcc's name for the chip; wgmma needs Hopper's own target."""
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"

    def resident_clusters(self, cluster_blocks: int) -> int:
        """At one block to an SM. A cluster lies within one GPC, and SMs come in pairs."""
        fitting = self.clusters_of_four if cluster_blocks == 4 else self.sm_count // cluster_blocks
        return max(fitting, 1)
