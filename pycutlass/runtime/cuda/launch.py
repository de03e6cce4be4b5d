"""Launching through ctypes, which costs the host less than any binding and takes any stream."""

import ctypes
from functools import cache, partial
from typing import Any

from pycutlass.codegen.source import KernelSource
from pycutlass.runtime.cuda.api import checked, cu, error_for
from pycutlass.runtime.driver import Launch, Queue

_IDLE_PTX = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry idle() { ret; }\n\0"
_ATTRIBUTE = cu.CUlaunchAttributeID


class _Attribute(ctypes.Structure):
    """CUlaunchAttribute"""

    _fields_ = (("id", ctypes.c_uint64), ("value", ctypes.c_uint32 * 16))


class _Configuration(ctypes.Structure):
    """CUlaunchConfig"""

    _fields_ = (
        *((f"{size}_{axis}", ctypes.c_uint32) for size in ("grid", "block") for axis in "xyz"),
        ("shared_bytes", ctypes.c_uint32),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint32),
    )


@cache
def _library() -> ctypes.CDLL:
    """CDLL lets other threads run while a launch waits for room in a full queue."""
    return ctypes.CDLL("libcuda.so.1")


class CudaLaunch(Launch):
    __slots__ = ("_attributes", "_blocks", "_function", "_source")

    def __init__(self, function: int, source: KernelSource, blocks: int, overlaps: bool) -> None:
        self._function, self._source, self._blocks = ctypes.c_void_p(function), source, blocks
        self._attributes = _attributes(overlaps, source.cluster_blocks)

    def configuration(self, stream: int) -> _Configuration:
        source, attributes = self._source, self._attributes
        return _Configuration(
            *(self._blocks, 1, 1, source.threads, 1, 1, source.shared_bytes),
            *(stream, ctypes.addressof(attributes), len(attributes)),
        )

    def fixed(self, parameters: int, stream: int) -> Queue:
        return partial(
            _library().cuLaunchKernelEx,
            ctypes.byref(self.configuration(stream)),
            self._function,
            ctypes.byref(ctypes.c_void_p(parameters)),
            None,
        )

    def error_for(self, status: int) -> Exception:
        return error_for(status)


def allow_shared_memory(function: Any, shared_bytes: int) -> None:
    dynamic_shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(cu.cuFuncSetAttribute(function, dynamic_shared, shared_bytes))


def resident_clusters(cluster_blocks: int, shared_bytes: int) -> int:
    """How many fit on the current GPU. Asking about an empty kernel needs no compiler."""
    function = checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(_IDLE_PTX)), b"idle"))
    allow_shared_memory(function, shared_bytes)
    source = KernelSource("idle", "", "", 128, shared_bytes, cluster_blocks)
    configuration = CudaLaunch(int(function), source, cluster_blocks, False).configuration(0)
    clusters = ctypes.c_int()
    arguments = ctypes.byref(clusters), ctypes.c_void_p(int(function)), ctypes.byref(configuration)
    if status := _library().cuOccupancyMaxActiveClusters(*arguments):
        raise error_for(status)
    return clusters.value


@cache
def _attributes(overlaps: bool, cluster_blocks: int) -> Any:
    """The cache keeps them alive for every configuration that points to them."""
    attributes = []
    if overlaps:
        overlap = _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attributes.append(_Attribute(int(overlap), (1,)))
    if cluster_blocks > 1:
        cluster = _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        attributes.append(_Attribute(int(cluster), (cluster_blocks, 1, 1)))
    return (_Attribute * len(attributes))(*attributes)
