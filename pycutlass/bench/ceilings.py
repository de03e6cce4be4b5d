"""The least time that a card could take for a product, from its own clocks and widths."""

from typing import NamedTuple

from pycutlass.bench.workload import Workload
from pycutlass.model.device import DeviceInfo
from pycutlass.model.types import COMPLEXES

# Operations a clock on one SM's fastest unit, by bytes an element. Other chips' rates differ
# from product to product, so they get no ceiling. float32 is six products in bfloat16.
_OPERATIONS: dict[int, dict[int | str, float]] = {
    80: {1: 4096, 2: 2048, "tf32": 1024, 4: 2048 / 6, 8: 128},
    90: {1: 8192, 2: 4096, "tf32": 2048, 4: 4096 / 6, 8: 256},
}


class Ceilings(NamedTuple):
    device: DeviceInfo
    clock_hertz: float
    bytes_per_second: float

    @classmethod
    def of(cls, device: DeviceInfo) -> "Ceilings":
        from pycutlass.runtime.cuda.api import checked, cu

        ordinal = int(device.label.removeprefix("cuda:"))
        kilohertz, memory_kilohertz, bus_bits = (
            int(checked(cu.cuDeviceGetAttribute(attribute, ordinal)))
            for attribute in (
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
            )
        )
        # Memory moves data on both edges of its clock.
        return cls(device, 1e3 * kilohertz, 2e3 * memory_kilohertz * bus_bits / 8)

    def seconds(self, case: Workload) -> float | None:
        rates = _OPERATIONS.get(self.device.capability)
        if not (rates and self.clock_hertz and self.bytes_per_second):
            return None
        product = case.product
        size = product.a.dtype.itemsize // (2 if product.a.dtype in COMPLEXES else 1)
        per_sm = rates["tf32" if product.allow_tf32 and size == 4 else size]
        arithmetic = product.operations / (per_sm * self.device.sm_count * self.clock_hertz)
        return max(arithmetic, case.matrix_bytes / self.bytes_per_second)
