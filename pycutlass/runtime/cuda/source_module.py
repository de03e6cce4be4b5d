"""Kernels through nvcc and PyCUDA's SourceModule, behind our own disk cache."""

import ctypes
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pycuda.compiler
import pycuda.driver

from pycutlass.codegen.source import KernelSource
from pycutlass.model.errors import CompileError, DeviceError
from pycutlass.runtime.cuda import nvcc
from pycutlass.runtime.cuda.api import checked, cu
from pycutlass.runtime.cuda.toolchain import Target, portable
from pycutlass.runtime.disk_cache import cached


def _keep_for_ever(resource: object) -> None:
    """PyCUDA's clean-up at exit would complain if it ran in another thread or a forked child."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))


@cache
def _primary_context(ordinal: int) -> Any:
    pycuda.driver.init()
    _keep_for_ever(context := pycuda.driver.Device(ordinal).retain_primary_context())
    return context


@contextmanager
def pushed(ordinal: int) -> Iterator[None]:
    """Make a GPU's primary context current for PyCUDA, which keeps a stack of its own."""
    context = _primary_context(ordinal)
    context.push()
    try:
        yield
    finally:
        context.pop()


class SourceModules:
    def __init__(self, driver_major: int) -> None:
        self._nvcc = nvcc.find_nvcc()
        self._version = nvcc.version_of(self._nvcc)
        if int(self._version.partition(".")[0]) > driver_major:
            raise CompileError(
                f"nvcc {self._version} is newer than the driver's CUDA {driver_major}"
            )

    def description(self) -> str:
        return f"nvcc {self._version}, through PyCUDA's SourceModule"

    def _arguments(self, source: KernelSource, target: Target) -> dict[str, Any]:
        return {
            "source": nvcc.text_for(source),
            "nvcc": self._nvcc,
            "options": nvcc.options_for(source),
            **target._asdict(),
            "no_extern_c": True,
        }

    def compile(self, source: KernelSource, target: Target) -> tuple[str, bytes]:
        """The name that PyCUDA's cache gives the cubin, and the cubin."""
        arguments = self._arguments(source, target)

        def build() -> bytes:
            # PyCUDA writes its cache in place and reads it unchecked, so it gets private folders.
            with tempfile.TemporaryDirectory() as folder:
                try:
                    cubin: bytes = pycuda.compiler.compile(**arguments, cache_dir=folder)
                except pycuda.driver.CompileError as error:
                    lines = (error.stderr or error.msg).strip().splitlines()
                    reason = next((line for line in lines if "error" in line), lines[-1])
                    raise CompileError(
                        f"nvcc could not compile {source.entry}: {reason}"
                    ) from error
                name = next((path.name for path in Path(folder).iterdir()), "unused")
            portable(source, target, lambda: cubin)
            return name.encode() + b"\0" + cubin

        key = repr((arguments, self._version, pycuda.__file__))
        name, _, cubin = cached(key, build).partition(b"\0")
        return name.decode(), cubin

    def load(self, source: KernelSource, target: Target, ordinal: int) -> Any:
        name, cubin = self.compile(source, target)
        arguments = self._arguments(source, target)
        with tempfile.TemporaryDirectory() as folder, pushed(ordinal):
            (Path(folder) / name).write_bytes(cubin)
            try:
                module = pycuda.compiler.SourceModule(**arguments, cache_dir=folder)
            except pycuda.driver.Error as error:
                raise DeviceError(f"the driver could not load {source.entry}: {error}") from error
            _keep_for_ever(module)
            return _module_handle(module)


def _module_handle(module: Any) -> Any:
    """PyCUDA hides its handles, but a captured launch of the empty kernel shows them."""
    stream = pycuda.driver.Stream(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    anchor = module.get_function("anchor")
    checked(cu.cuStreamBeginCapture(stream.handle, relaxed))
    anchor(block=(1, 1, 1), grid=(1, 1), stream=stream)
    graph = checked(cu.cuStreamEndCapture(stream.handle))
    node = checked(cu.cuGraphGetNodes(graph, 1))[0]
    handle = checked(cu.cuFuncGetModule(checked(cu.cuGraphKernelNodeGetParams(node)).func))
    checked(cu.cuGraphDestroy(graph))
    return handle
