"""The emulated device's memory. A device address is a host address that kernels may use."""

import os

import numpy as np
from numpy.typing import NDArray

from pycutlass.model.errors import DeviceError, DeviceMemoryError

POISON = 0xFF  # as in machine/state.h
_ALIGNMENT = 256


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Poisoned bytes. At least one spare follows, so that no two such arrays touch."""
    padded = np.full(size + _ALIGNMENT + 1, POISON, np.uint8)
    return padded[-padded.ctypes.data % _ALIGNMENT :][:size]


class Heap:
    def __init__(self) -> None:
        self._allocations: dict[int, NDArray[np.uint8]] = {}
        self._capacity = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.live_bytes = 0

    def allocate(self, size: int) -> int:
        if size < 0:
            raise DeviceError(f"the emulator cannot allocate {size} bytes")
        try:
            # Linux might grant more than it has, and kill the process as the poison goes in.
            if self.live_bytes + size > self._capacity:
                raise MemoryError
            memory = aligned_bytes(max(size, 1))
        except MemoryError:
            raise DeviceMemoryError(
                f"the emulator cannot allocate {size:,} bytes: the host has too little memory"
            ) from None
        address: int = memory.ctypes.data
        self._allocations[address] = memory[:size]
        self.live_bytes += size
        return address

    def free(self, address: int) -> None:
        memory = self._allocations.pop(address, None)
        if memory is None:
            raise DeviceError(f"{address:#x} is freed, but no live allocation starts there")
        self.live_bytes -= memory.size

    def view(self, address: int, size: int) -> NDArray[np.uint8]:
        """Those bytes, which must lie within one allocation."""
        for start, memory in self._allocations.copy().items():
            if start <= address and address + size <= start + memory.size:
                return memory[address - start :][:size]
        raise DeviceError(f"a copy of {size} bytes at {address:#x} is outside every allocation")

    def bounds(self) -> NDArray[np.uint64]:
        """A row of (begin, end) for each allocation, in order of address."""
        rows = [(start, start + memory.size) for start, memory in self._allocations.copy().items()]
        return np.array(sorted(rows), np.uint64)
