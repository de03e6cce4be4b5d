"""A Hopper-like device that runs kernels on the CPU."""

import ctypes
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.codegen.parameters import PTX_FOLDER
from pycutlass.codegen.source import KernelSource
from pycutlass.emulator.compiler import compile_kernel
from pycutlass.emulator.heap import Heap, aligned_bytes
from pycutlass.emulator.library import Grid, LoadedKernel, Machine
from pycutlass.emulator.tensor_map import encode_tensor_map
from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import DeviceError
from pycutlass.runtime.driver import Launch, Queue, TensorMapShape

MOST_LOADED_KERNELS = 256

_load_kernel = lru_cache(MOST_LOADED_KERNELS)(LoadedKernel)
# All emulators share the one machine. The lock is re-entrant because the garbage collector may
# free memory in the middle of any call.
_lock = threading.RLock()


class EmulatorDriver:
    """Work runs at once, whatever its stream.

    `reverse` runs threads and blocks from last to first, which shows the races that the other order
    hides. `ptx_folder` stands in for the library's own kernels.
    """

    def __init__(self, reverse: bool = False, ptx_folder: Path = PTX_FOLDER) -> None:
        self.info = DeviceInfo(
            label="emulator",
            name="CPU emulator",
            capability=90,
            sm_count=4,
            l2_bytes=4 << 20,
            shared_bytes=232448,
            emulated=True,
            clusters_of_four=1,
        )
        self._reverse = reverse
        self._ptx_folder = ptx_folder.resolve()
        self._heap = Heap()
        self._prepared: set[KernelSource] = set()

    @property
    def live_bytes(self) -> int:
        """Bytes allocated and not freed."""
        return self._heap.live_bytes

    def activated(self) -> AbstractContextManager[object]:
        return nullcontext()

    def prepare(self, source: KernelSource, blocks: int, starts_early: bool = True) -> Launch:
        most_threads = min(_load_kernel(source, self._ptx_folder).record.most_threads, 1024)
        for name, value, least, most in (
            ("blocks", blocks, 1, 2**31 - 1),
            ("threads in a block", source.threads, 1, most_threads),
            ("bytes of shared memory", source.shared_bytes, 0, self.info.shared_bytes),
            ("blocks in a cluster", source.cluster_blocks, 1, 8),
        ):
            if not least <= value <= most:
                raise DeviceError(f"{source.entry} has {value} {name}, not {least} to {most}")
        if blocks % source.cluster_blocks:
            raise DeviceError(
                f"{source.entry} has {blocks} blocks, not whole clusters of {source.cluster_blocks}"
            )
        self._prepared.add(source)
        # It holds no library, so launches that callers keep do not defeat the cache's bound.
        return _Launch(partial(self._launch, source, blocks))

    def has_loaded(self, source: KernelSource) -> bool:
        return source in self._prepared

    def precompile(self, source: KernelSource) -> None:
        compile_kernel(source, self._ptx_folder)
        Machine.get()

    def encode_tensor_map(self, shape: TensorMapShape, base: int) -> bytes:
        return encode_tensor_map(shape, base)

    def allocate(self, size: int, stream: int) -> int:
        with _lock:
            return self._heap.allocate(size)

    def free(self, address: int, stream: int) -> None:
        with _lock:
            self._heap.free(address)

    def upload(self, address: int, data: NDArray[Any], stream: int) -> None:
        if data.size:
            with _lock:
                self._heap.view(address, data.nbytes)[:] = _bytes_of(data)

    def download(self, data: NDArray[Any], address: int, stream: int) -> None:
        if data.size:
            with _lock:
                _bytes_of(data)[:] = self._heap.view(address, data.nbytes)

    def synchronize(self, stream: int) -> None:
        """Every call has finished its work by the time it returns."""

    def retain(self, owners: object, stream: int) -> None:
        """No work is ever left queued, so nothing needs to be kept."""

    def release(self, wait: bool = False) -> bool:
        return False

    def _launch(self, source: KernelSource, blocks: int, parameters: int) -> int:
        kernel = _load_kernel(source, self._ptx_folder)
        aligned = aligned_bytes(kernel.record.parameter_bytes)
        ctypes.memmove(aligned.ctypes.data, parameters, aligned.size)
        with _lock:
            bounds = self._heap.bounds()
            grid = Grid(
                kernel=ctypes.pointer(kernel.record),
                parameters=aligned.ctypes.data,
                allocations=bounds.ctypes.data,
                allocation_count=len(bounds),
                blocks=blocks,
                threads=source.threads,
                cluster_blocks=source.cluster_blocks,
                shared_bytes=source.shared_bytes,
                sm_count=self.info.sm_count,
                reverse=self._reverse,
            )
            fault = kernel.machine.run(grid)
        if fault is not None:
            raise DeviceError(f"{source.entry} faulted on the emulator: {fault}")
        return 0


class _Launch(Launch):
    def __init__(self, run: Callable[[int], int]) -> None:
        self._run = run

    def fixed(self, parameters: int, stream: int) -> Queue:
        return partial(self._run, parameters)


def _bytes_of(data: NDArray[Any]) -> NDArray[np.uint8]:
    if not data.flags.c_contiguous:
        raise DeviceError("a copy to or from the device needs a C-contiguous array")
    return np.asarray(data).reshape(-1).view(np.uint8)
