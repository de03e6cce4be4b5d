"""Kernels through NVRTC, which pip installs: no toolkit, and no compiler for the host."""

from functools import cached_property
from os import fsencode
from typing import Any

from cuda.bindings import nvrtc

from pycutlass.codegen.parameters import PTX_FOLDER
from pycutlass.codegen.source import KernelSource, folder_digest
from pycutlass.model.errors import CompileError, DeviceError
from pycutlass.runtime.cuda.api import SUCCESS, cu
from pycutlass.runtime.cuda.toolchain import OLDEST_CUDA, Target, portable
from pycutlass.runtime.disk_cache import cached

_OPTIONS = (
    "-std=c++20",
    f"-I{PTX_FOLDER}",
    "-default-device",
    # NVRTC has no standard headers.
    "-Doffsetof(type,member)=((unsigned long)__INTADDR__(&((type*)0)->member))",
)


class Nvrtc:
    """The library is loaded only for a kernel that the disk cache lacks."""

    def __init__(self, driver_major: int) -> None:
        major = min(driver_major, cu.CUDA_VERSION // 1000)
        self._cure = f"run `pip install '.[cu{major}]'` in pycutlass's clone"

    @cached_property
    def _version(self) -> str:
        try:
            _, major, minor = nvrtc.nvrtcVersion()
        except (RuntimeError, OSError, ImportError) as error:
            raise CompileError(
                "nvcc with PyCUDA, or else NVRTC, is needed for a kernel that is not in the cache, "
                f"and neither was found; {self._cure}"
            ) from error
        if (major, minor) < OLDEST_CUDA:
            raise CompileError(f"NVRTC {major}.{minor} is too old; {self._cure}")
        return f"{major}.{minor}"

    def description(self) -> str:
        return f"NVRTC {self._version}, through cuda-bindings"

    def compile(self, source: KernelSource, target: Target) -> bytes:
        return portable(source, target, lambda: self.build(source, target)[0])

    def load(self, source: KernelSource, target: Target, ordinal: int) -> Any:
        status, module = cu.cuModuleLoadData(self.compile(source, target))
        if status != SUCCESS:  # a newer CUDA than this driver's may have filled the cache
            key = repr((source, folder_digest(PTX_FOLDER), target, self._version))
            status, module = cu.cuModuleLoadData(cached(key, lambda: self.build(source, target)[0]))
        if status != SUCCESS:
            raise DeviceError(
                f"the driver could not load {source.entry} ({status.name}); if it is older than "
                f"NVRTC {self._version}, {self._cure}"
            )
        return module

    def build(self, source: KernelSource, target: Target) -> tuple[bytes, str]:
        """A cubin, or PTX for the driver to assemble; and what the compiler had to say."""
        name = f"NVRTC {self._version}"
        options = [*_OPTIONS, f"--pre-include={source.header}", f"-arch={target.arch}"]
        _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), b"kernel.cu", 0, [], [])
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(fsencode, options)])
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                reason = next((line for line in log.splitlines() if "error" in line), status.name)
                raise CompileError(f"{name} could not compile {source.entry}: {reason}")
            return _output(program, "PTX" if target.code else "CUBIN"), log
        finally:
            nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, kind: str) -> bytes:
    content = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{kind}")(program, content)
    return bytes(content)
