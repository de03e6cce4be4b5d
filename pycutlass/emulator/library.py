"""Shared objects loaded into this process: the machine for good, kernels while they are in use."""

import ctypes
import tempfile
import threading
import weakref
from pathlib import Path

from pycutlass.codegen.source import KernelSource
from pycutlass.emulator.compiler import compile_kernel, compile_machine
from pycutlass.model.errors import CompileError


class KernelRecord(ctypes.Structure):
    """Mirrors twins/machine.h."""

    _fields_ = (
        ("run", ctypes.c_void_p),
        ("parameter_bytes", ctypes.c_int),
        ("most_threads", ctypes.c_int),
    )


class Grid(ctypes.Structure):
    """Mirrors machine/state.h."""

    _fields_ = (
        ("kernel", ctypes.POINTER(KernelRecord)),
        ("parameters", ctypes.c_void_p),
        ("allocations", ctypes.c_void_p),
        ("allocation_count", ctypes.c_int),
        ("blocks", ctypes.c_int),
        ("threads", ctypes.c_int),
        ("cluster_blocks", ctypes.c_int),
        ("shared_bytes", ctypes.c_int),
        ("sm_count", ctypes.c_int),
        ("reverse", ctypes.c_bool),
    )


def _load(image: bytes, mode: int) -> ctypes.CDLL:
    # The cache's own file is no use to the loader: it starts with a digest, and may not exist.
    try:
        with tempfile.NamedTemporaryFile(prefix="pycutlass-", suffix=".so") as file:
            file.write(image)
            file.flush()
            return ctypes.CDLL(file.name, mode)
    except OSError as error:
        cure = "" if "undefined symbol" in str(error) else "; set TMPDIR to where programs may run"
        raise CompileError(f"cannot load what g++ built ({error}){cure}") from None


class Machine:
    """The library that kernels link against. It has one set of state, hence one instance."""

    _instance: "Machine | None" = None
    _loading = threading.Lock()

    @classmethod
    def get(cls) -> "Machine":
        with cls._loading:
            if cls._instance is None:
                cls._instance = cls()
            return cls._instance

    def __init__(self) -> None:
        self._run_cluster = _load(compile_machine(), ctypes.RTLD_GLOBAL).pycutlass_run_cluster
        self._run_cluster.argtypes = (ctypes.POINTER(Grid), ctypes.c_int)
        self._run_cluster.restype = ctypes.c_char_p

    def run(self, grid: Grid) -> str | None:
        """Run every block, or stop at a fault and describe it. One thread at a time may call."""
        first_blocks = range(0, grid.blocks, grid.cluster_blocks)
        # Python sees an interrupt between clusters.
        for first_block in reversed(first_blocks) if grid.reverse else first_blocks:
            fault: bytes | None = self._run_cluster(grid, first_block)
            if fault is not None:
                return fault.decode()
        return None


class LoadedKernel:
    """A kernel's library, unloaded along with this object."""

    def __init__(self, source: KernelSource, ptx_folder: Path) -> None:
        image = compile_kernel(source, ptx_folder)
        self.machine = Machine.get()
        library = _load(image, ctypes.RTLD_LOCAL)
        # At exit, another thread might still be running it.
        weakref.finalize(self, _dlclose, ctypes.c_void_p(library._handle)).atexit = False
        try:
            exported = KernelRecord.in_dll(library, source.entry)
        except ValueError:
            raise CompileError(f"the source defines no kernel named {source.entry}") from None
        # A copy, whose fields can still be read once the library is gone.
        self.record = KernelRecord.from_buffer_copy(exported)


_dlclose = ctypes.CDLL(None).dlclose
