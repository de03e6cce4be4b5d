"""What turns a kernel's source into a module: PyCUDA and nvcc if both are there, or else NVRTC."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from pycutlass.codegen.parameters import PTX_FOLDER
from pycutlass.codegen.source import KernelSource, folder_digest
from pycutlass.model.errors import ArgumentValueError, CompileError
from pycutlass.runtime.disk_cache import cached

COMPILER_VARIABLE = "PYCUTLASS_COMPILER"
OLDEST_CUDA = (12, 8)


class Target(NamedTuple):
    """With `code`, one architecture's PTX is assembled for another's chip."""

    arch: str
    code: str | None = None


class Toolchain(Protocol):
    def description(self) -> str:
        """For `pycutlass info`. It raises a CompileError if nothing new can be compiled."""

    def compile(self, source: KernelSource, target: Target) -> object:
        """Fill the disk cache. Threads may call this in parallel."""

    def load(self, source: KernelSource, target: Target, ordinal: int) -> Any:
        """A CUmodule in that GPU's primary context, which is current. It is never unloaded."""


def toolchain_for(driver_major: int) -> Toolchain:
    """For a driver of that version of CUDA."""
    wanted = os.environ.get(COMPILER_VARIABLE) or None
    if wanted not in (None, "nvcc", "nvrtc"):
        raise ArgumentValueError(f"{COMPILER_VARIABLE} is {wanted!r}; use 'nvcc' or 'nvrtc'")
    if wanted != "nvrtc":
        try:
            from pycutlass.runtime.cuda.source_module import SourceModules

            return SourceModules(driver_major)
        except (ImportError, CompileError) as error:
            if wanted:
                raise CompileError(
                    f"{COMPILER_VARIABLE} asks for nvcc and PyCUDA: {error}"
                ) from None
    from pycutlass.runtime.cuda.nvrtc import Nvrtc

    return Nvrtc(driver_major)


def portable(source: KernelSource, target: Target, build: Callable[[], bytes]) -> bytes:
    """A cubin whose key names no compiler and no path, so that it serves where there is neither."""
    key = (source.header, source.text, folder_digest(PTX_FOLDER), *target)
    return cached(repr(key), build, "portable")
