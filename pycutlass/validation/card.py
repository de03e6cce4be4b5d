"""What CUDA knows of a card beyond what the planner needs. The driver must be active."""

from uuid import UUID

from pycutlass.model.device import DeviceInfo
from pycutlass.validation.findings import Card

_PCI_ADDRESS_BYTES = 32


def identify(device: DeviceInfo, ordinal: int) -> Card:
    from pycutlass.runtime.cuda.api import SUCCESS, cu

    uuid, address = None, None
    status, identifier = cu.cuDeviceGetUuid(ordinal)
    if status == SUCCESS:
        kind = "MIG" if "MIG" in device.name else "GPU"
        uuid = f"{kind}-{UUID(bytes=bytes(identifier.bytes))}"
    status, text = cu.cuDeviceGetPCIBusId(_PCI_ADDRESS_BYTES, ordinal)
    if status == SUCCESS:
        address = text.partition(b"\0")[0].decode()
    return Card(device.name, device.arch, device.sm_count, uuid, address, device.emulated)


def free_bytes() -> int:
    from pycutlass.runtime.cuda.api import checked, cu

    return int(checked(cu.cuMemGetInfo()))
