"""A real GPU, on its primary context."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from numpy.typing import NDArray

from pycutlass.codegen.source import KernelSource
from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import DeviceError, DeviceMemoryError
from pycutlass.runtime.cuda.api import SUCCESS, checked, cu
from pycutlass.runtime.cuda.launch import CudaLaunch, allow_shared_memory, resident_clusters
from pycutlass.runtime.cuda.memory import PlainMemory, PooledMemory
from pycutlass.runtime.cuda.streams import (
    Keeper,
    despite_capture,
    is_capturing,
    mark,
    wait_for_mark,
)
from pycutlass.runtime.cuda.tensor_map import encode_tensor_map
from pycutlass.runtime.cuda.toolchain import Target, Toolchain, toolchain_for
from pycutlass.runtime.driver import Launch, TensorMapShape

OLDEST_CAPABILITY = 75
_MOST_GRIDS = 1024
_ALREADY_CURRENT = nullcontext()


class CudaDriver:
    def __init__(self, ordinal: int) -> None:
        checked(cu.cuInit(0))
        self.ordinal = ordinal
        major, minor = (
            self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        self.info = DeviceInfo(
            label=f"cuda:{ordinal}",
            name=checked(cu.cuDeviceGetName(256, ordinal)).partition(b"\0")[0].decode(),
            capability=10 * major + minor,
            sm_count=self._attribute("MULTIPROCESSOR_COUNT"),
            l2_bytes=self._attribute("L2_CACHE_SIZE"),
            shared_bytes=self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            # Two transfers a cycle, of a clock in kHz and a bus in bits.
            memory_bytes_per_microsecond=max(
                self._attribute("MEMORY_CLOCK_RATE")
                * self._attribute("GLOBAL_MEMORY_BUS_WIDTH")
                / 4000,
                1e5,
            ),
        )
        if self.info.capability < OLDEST_CAPABILITY:
            raise DeviceError(
                f"{self.info.name} is {self.info.arch}, and kernels need sm_{OLDEST_CAPABILITY} "
                "or later; use another GPU, or device='emulator'"
            )
        self._handle = checked(cu.cuDevicePrimaryCtxRetain(ordinal))
        self.context_address: int | None = int(self._handle)
        self._functions: dict[KernelSource, int] = {}
        self._launch_for = lru_cache(_MOST_GRIDS)(self._new_launch)
        self._loading = threading.Lock()
        self._keeper = Keeper()
        has_pools = self._attribute("MEMORY_POOLS_SUPPORTED")
        self._memory = PooledMemory(ordinal) if has_pools else PlainMemory()
        self._target = Target(self.info.arch)
        if self.info.capability == 90:
            with self.activated(), despite_capture():
                fours = resident_clusters(4, self.info.shared_bytes)
            self.info = replace(self.info, clusters_of_four=fours)
        os.register_at_fork(after_in_child=self._forget_context)

    @cached_property
    def toolchain(self) -> Toolchain:
        return toolchain_for(checked(cu.cuDriverGetVersion()) // 1000)

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(attribute, self.ordinal)))

    def _forget_context(self) -> None:
        self.context_address = None

    def activated(self) -> AbstractContextManager[object]:
        if self.context_address is None:
            raise DeviceError(
                "CUDA cannot be used in a child that was forked after its parent used it; "
                "start processes with multiprocessing's 'spawn' method"
            )
        if int(cu.cuCtxGetCurrent()[1] or 0) == self.context_address:
            return _ALREADY_CURRENT
        return self._pushed()

    @contextmanager
    def _pushed(self) -> Iterator[None]:
        """Another context on this GPU, such as a green one, has a default stream of its own."""
        status, device = cu.cuCtxGetDevice()
        is_shared = status == SUCCESS and int(device) == self.ordinal
        earlier = mark(0) if is_shared else None
        checked(cu.cuCtxPushCurrent(self._handle))
        try:
            wait_for_mark(0, earlier)
            yield
            ours = mark(0) if is_shared else None
        finally:
            cu.cuCtxPopCurrent()
        wait_for_mark(0, ours)

    def has_loaded(self, source: KernelSource) -> bool:
        return source in self._functions

    def precompile(self, source: KernelSource) -> None:
        self.toolchain.compile(source, self._target)

    def prepare(self, source: KernelSource, blocks: int, starts_early: bool = True) -> Launch:
        return self._launch_for(source, blocks, starts_early)

    def _new_launch(self, source: KernelSource, blocks: int, starts_early: bool) -> Launch:
        with self._loading:
            if source not in self._functions:
                self._functions[source] = self._loaded(source)
        overlaps = starts_early and self.info.capability >= 90
        return CudaLaunch(self._functions[source], source, blocks, overlaps)

    @despite_capture()
    def _loaded(self, source: KernelSource) -> int:
        module = self.toolchain.load(source, self._target, self.ordinal)
        function = checked(cu.cuModuleGetFunction(module, source.entry.encode()))
        allow_shared_memory(function, source.shared_bytes)
        return int(function)

    def encode_tensor_map(self, shape: TensorMapShape, base: int) -> bytes:
        return encode_tensor_map(shape, base)

    @despite_capture()
    def allocate(self, size: int, stream: int) -> int:
        try:
            return self._memory.allocate(max(size, 1), stream)
        except DeviceMemoryError:
            raise DeviceMemoryError(
                f"{self.info.name} has no room for {size:,} more bytes; free some memory, or use "
                "smaller operands"
            ) from None

    @despite_capture()
    def free(self, address: int, stream: int) -> None:
        self._memory.free(address, stream)

    @despite_capture()
    def upload(self, address: int, data: NDArray[Any], stream: int) -> None:
        if is_capturing(stream):
            raise DeviceError("a CUDA graph cannot capture host arrays; put them on the GPU first")
        if data.size:
            checked(cu.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, stream))
            # The driver has copied pageable memory by now, but reads pinned memory later.
            memory_type = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
            if checked(cu.cuPointerGetAttributes(1, [memory_type], data.ctypes.data))[0]:
                self.synchronize(stream)

    @despite_capture()
    def download(self, data: NDArray[Any], address: int, stream: int) -> None:
        if data.size:
            checked(cu.cuMemcpyDtoHAsync(data.ctypes.data, address, data.nbytes, stream))
        self.synchronize(stream)

    @despite_capture()
    def synchronize(self, stream: int) -> None:
        checked(cu.cuStreamSynchronize(stream))
        self._keeper.release()

    def retain(self, owners: object, stream: int) -> None:
        self._keeper.keep(owners, stream)

    def release(self, wait: bool = False) -> bool:
        return self._keeper.release(wait)
