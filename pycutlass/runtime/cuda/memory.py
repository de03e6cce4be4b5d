"""Scratch memory: from a stream-ordered pool, or plainly on a GPU that has no pools."""

from functools import cached_property
from typing import Any

from pycutlass.model.errors import DeviceError
from pycutlass.runtime.cuda.api import checked, cu
from pycutlass.runtime.cuda.streams import is_capturing

_POOL_KEEPS_BYTES = 256 << 20  # freed scratch beyond this goes back at the next synchronisation


class PooledMemory:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal

    @cached_property
    def _pool(self) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._ordinal
        pool = checked(cu.cuMemPoolCreate(properties))
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        checked(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(_POOL_KEEPS_BYTES)))
        return pool

    def allocate(self, size: int, stream: int) -> int:
        return int(checked(cu.cuMemAllocFromPoolAsync(size, self._pool, stream)))

    def free(self, address: int, stream: int) -> None:
        checked(cu.cuMemFreeAsync(address, stream))


class PlainMemory:
    """For some virtual GPUs. Freeing makes the host wait."""

    def allocate(self, size: int, stream: int) -> int:
        if is_capturing(stream):
            raise DeviceError(
                "this GPU has no memory pools, so a graph can capture a call that needs scratch "
                "memory only on PyTorch's tensors and its current stream"
            )
        return int(checked(cu.cuMemAlloc(size)))

    def free(self, address: int, stream: int) -> None:
        checked(cu.cuStreamSynchronize(stream))
        checked(cu.cuMemFree(address))
