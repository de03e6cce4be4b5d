"""Launching on a kernel's handle, which PyCUDA's own launch cannot do on a caller's stream."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from pycutlass.codegen.source import KernelSource
from pycutlass.runtime.cuda.api import SUCCESS, checked, cu

# Queues one launch, and returns the driver's status in a tuple.
Queue = Callable[[], tuple[Any]]
_MOST_STREAMS = 8
_IDLE_PTX = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry idle() { ret; }\n\0"


class CudaLaunch:
    def __init__(self, function: Any, source: KernelSource, blocks: int, overlaps: bool) -> None:
        self._function, self._grid = function, (source, blocks, overlaps)
        self._configurations: dict[int, Any] = {}

    def _configuration(self, stream: int) -> Any:
        if len(self._configurations) >= _MOST_STREAMS:
            self._configurations.clear()
        return self._configurations.setdefault(stream, _configuration(*self._grid, stream))

    def __call__(self, parameters: int, stream: int) -> None:
        arguments = ctypes.c_void_p(parameters)
        configuration = self._configurations.get(stream) or self._configuration(stream)
        returned = cu.cuLaunchKernelEx(
            configuration, self._function, ctypes.addressof(arguments), 0
        )
        if returned[0] is not SUCCESS:
            checked(returned)

    def fixed(self, parameters: ctypes.Structure, stream: int) -> Queue:
        """The same launch with no Python left in it."""
        arguments = ctypes.c_void_p(ctypes.addressof(parameters))
        queue = partial(
            cu.cuLaunchKernelEx,
            self._configuration(stream),
            self._function,
            ctypes.addressof(arguments),
            0,
        )
        vars(queue)["keeps_alive"] = (arguments, parameters)
        return queue


def resident_clusters(cluster_blocks: int, shared_bytes: int) -> int:
    """How many fit on the current GPU. Asking about an empty kernel needs no nvcc."""
    module = checked(cu.cuModuleLoadData(_IDLE_PTX))
    function = checked(cu.cuModuleGetFunction(module, b"idle"))
    dynamic_shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(cu.cuFuncSetAttribute(function, dynamic_shared, shared_bytes))
    source = KernelSource("idle", "", "", 128, shared_bytes, cluster_blocks)
    configuration = _configuration(source, cluster_blocks, False, 0)
    return int(checked(cu.cuOccupancyMaxActiveClusters(function, configuration)))


@cache
def _attributes(overlaps: bool, cluster_blocks: int) -> list[Any]:
    attributes = []
    if overlaps:
        overlap = cu.CUlaunchAttribute()
        overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        attributes.append(overlap)
    if cluster_blocks > 1:
        cluster = cu.CUlaunchAttribute()
        cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = cluster.value.clusterDim
        size.x, size.y, size.z = cluster_blocks, 1, 1
        attributes.append(cluster)
    return attributes


def _configuration(source: KernelSource, blocks: int, overlaps: bool, stream: int) -> Any:
    config, attributes = cu.CUlaunchConfig(), _attributes(overlaps, source.cluster_blocks)
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = source.threads, 1, 1
    config.sharedMemBytes = source.shared_bytes
    config.hStream = cu.CUstream(stream)
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config
