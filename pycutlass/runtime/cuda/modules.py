"""Kernels through PyCUDA's SourceModule, behind our own disk cache."""

import ctypes
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pycuda.compiler
import pycuda.driver

from pycutlass.codegen.source import KernelSource
from pycutlass.model.errors import CompileError, DeviceError
from pycutlass.runtime.cuda import nvcc
from pycutlass.runtime.cuda.api import checked, cu
from pycutlass.runtime.cuda.launch import allow_shared_memory
from pycutlass.runtime.cuda.streams import despite_capture
from pycutlass.runtime.disk_cache import cached


class Target(NamedTuple):
    """With `code`, one architecture's PTX is assembled for another's chip."""

    arch: str
    code: str | None = None


def keep_for_ever(resource: object) -> None:
    """PyCUDA's clean-up at exit would complain if it ran in another thread or a forked child."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))


@contextmanager
def pushed(context: Any) -> Iterator[None]:
    """Make a context current for PyCUDA, which keeps a stack of its own."""
    context.push()
    try:
        yield
    finally:
        context.pop()


def _arguments(source: KernelSource, target: Target) -> dict[str, Any]:
    return {
        "source": nvcc.text_for(source),
        "nvcc": nvcc.find_nvcc(),
        "options": nvcc.options_for(source),
        **target._asdict(),
        "no_extern_c": True,
    }


def compiled(source: KernelSource, target: Target) -> tuple[str, bytes]:
    """The name that PyCUDA's cache gives the cubin, and the cubin."""
    arguments = _arguments(source, target)

    def build() -> bytes:
        # PyCUDA writes its cache in place and reads it unchecked, so it only gets private folders.
        with tempfile.TemporaryDirectory() as folder:
            try:
                cubin: bytes = pycuda.compiler.compile(**arguments, cache_dir=folder)
            except pycuda.driver.CompileError as error:
                lines = (error.stderr or error.msg).strip().splitlines()
                reason = next((line for line in lines if "error" in line), lines[-1])
                raise CompileError(f"nvcc could not compile {source.entry}: {reason}") from error
            name = next((path.name for path in Path(folder).iterdir()), "unused")
        return name.encode() + b"\0" + cubin

    version = pycuda.compiler.get_nvcc_version(arguments["nvcc"])
    name, _, cubin = cached(repr((arguments, version, pycuda.__file__)), build).partition(b"\0")
    return name.decode(), cubin


def load_function(source: KernelSource, target: Target, context: Any) -> Any:
    """The kernel's CUfunction. Its module is never unloaded, as a graph may refer to it."""
    name, cubin = compiled(source, target)
    with tempfile.TemporaryDirectory() as folder, pushed(context), despite_capture():
        (Path(folder) / name).write_bytes(cubin)
        try:
            module = pycuda.compiler.SourceModule(**_arguments(source, target), cache_dir=folder)
        except pycuda.driver.Error as error:
            raise DeviceError(
                f"the driver could not load {source.entry} ({error}); it may be older than nvcc"
            ) from error
        keep_for_ever(module)
        function = checked(cu.cuModuleGetFunction(_module_handle(module), source.entry.encode()))
        allow_shared_memory(function, source.shared_bytes)
    return int(function)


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
