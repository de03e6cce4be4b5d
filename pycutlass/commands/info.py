"""`pycutlass info`"""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module, metadata
from typing import Any

import click

from pycutlass import __version__
from pycutlass.commands.printing import aligned, echo_json, json_option
from pycutlass.model.errors import CompileError, DeviceError, EmulatorWarning
from pycutlass.runtime.cuda.nvcc import find_nvcc, version_of
from pycutlass.runtime.cuda.toolchain import OLDEST_CUDA
from pycutlass.runtime.devices import gpu_count, requested_device, resolve_device
from pycutlass.runtime.disk_cache import cache_folder

_OLDEST_GXX = 10
_EXTRA = "'.[cu13]'` in pycutlass's clone, or `'.[cu12]'` beside CUDA 12"
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_PACKAGES = {  # the module that we import from each, and what for
    "numpy": ("numpy", "everything"),
    "pycuda": ("pycuda.driver", "GPUArrays, and for nvcc in place of NVRTC"),
    "cuda-bindings": ("cuda.bindings.driver", "a GPU"),
    "cuda-core": ("cuda.core.utils", "a GPU"),
    "nvidia-ml-py": ("pynvml", "a GPU's clocks and power"),
    "matplotlib": ("matplotlib", "charts"),
    "torch": ("torch", "PyTorch's tensors, and as a peer in benchmarks"),
}


@dataclass(frozen=True)
class Finding:
    name: str
    found: bool
    detail: str  # what was found, or else how to get it


@click.command()
@json_option
def info(as_json: bool) -> None:
    """Show what is installed, what is missing, and how to get it."""
    probes: dict[str, Callable[[], str]] = {
        "pycutlass": lambda: __version__,
        "python": lambda: f"{platform.python_version()} on {platform.platform()}",
        "gpu": _gpus,
        "nvcc": _nvcc,
        "nvrtc": _nvrtc,
        "g++": _gxx,
        **{name: partial(_package, name) for name in _PACKAGES},
        "cache": _cache,
        "device": _default_device,
    }
    findings = [_finding(name, probe) for name, probe in probes.items()]
    if as_json:
        echo_json({"components": [asdict(finding) for finding in findings]})
    else:
        click.echo(aligned([(f.name, "ok" if f.found else "missing", f.detail) for f in findings]))


def _finding(name: str, probe: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, probe())
    except Exception as error:  # people run this when something is broken
        return Finding(name, False, " ".join(str(error).split()) or type(error).__name__)


def _gpus() -> str:
    """Asked of NVIDIA's driver itself, which needs no package and no context."""
    if not gpu_count():
        raise DeviceError(
            "no NVIDIA GPU was found; if there is one, install its driver and check nvidia-smi "
            "and CUDA_VISIBLE_DEVICES"
        )
    cuda = ctypes.CDLL("libcuda.so.1")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if status := getattr(cuda, function)(ctypes.byref(answer), *arguments):
            raise DeviceError(f"{function} gave CUDA error {status}; see what nvidia-smi says")
        return answer.value

    cards = []
    for ordinal in range(gpu_count()):
        device, name = ask("cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        major, minor = (ask("cuDeviceGetAttribute", key, device) for key in _CAPABILITY_ATTRIBUTES)
        cards.append(f"cuda:{ordinal} {name.value.decode()} (sm_{major}{minor})")
    major, rest = divmod(ask("cuDriverGetVersion"), 1000)
    summary = f"{', '.join(cards)}; driver for CUDA {major}.{rest // 10}"
    if (major, rest // 10) < OLDEST_CUDA:
        raise DeviceError(f"{summary}; update the driver to one for CUDA 12.8 or later")
    return summary


def _nvcc() -> str:
    return f"{version_of(program := find_nvcc())} at {program}"


def _nvrtc() -> str:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError):
        raise LookupError(f"compiles kernels with no toolkit; run `pip install {_EXTRA}") from None
    return f"{major}.{minor}"


def _gxx() -> str:
    program = shutil.which("g++")
    if program is None:
        raise CompileError(
            "needed for the emulator; run `apt install g++` or `dnf install gcc-c++`"
        )
    printed = subprocess.run(
        [program, "-dumpversion"], capture_output=True, errors="replace", timeout=30, check=True
    ).stdout
    match = re.search(r"(\d+)[\d.]*", printed)
    if match is None:
        raise CompileError(f"{program} did not print its version; reinstall it")
    if int(match[1]) < _OLDEST_GXX:
        raise CompileError(f"{program} is version {match[0]}; install {_OLDEST_GXX} or later")
    return f"{match[0]} at {program}"


def _package(name: str) -> str:
    module, use = _PACKAGES[name]
    # Only the extra knows which versions work together.
    target = _EXTRA if "a GPU" in use else f"{name}`"
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        raise LookupError(f"used for {use}; run `pip install {target}") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            import_module(module)
    except Exception as error:
        raise ImportError(
            f"{version} is installed but does not import ({error}); uninstall it, and run "
            f"`pip install {target}"
        ) from None
    return version


def _cache() -> str:
    """Nothing is created: a folder that is not there yet is judged by its nearest parent."""
    folder = cache_folder()
    kernels = folder.absolute() / "kernels"
    nearest = next(filter(os.path.lexists, (kernels, *kernels.parents)))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(
            f"cannot write in {click.format_filename(nearest)} ({error.strerror}); "
            "set PYCUTLASS_CACHE_DIR to a writable folder"
        ) from None
    return click.format_filename(folder)


def _default_device() -> str:
    """Where gemm would run, if it has all that it needs there."""
    with warnings.catch_warnings(action="ignore", category=EmulatorWarning):
        driver: Any = resolve_device(requested_device(None))
    choice = f"{driver.info.label} ({driver.info.name})"
    if driver.info.emulated:
        if not _finding("g++", _gxx).found:
            raise CompileError(f"gemm would run on {choice}, but needs g++; see above")
        return f"gemm runs on {choice}"
    try:
        return f"gemm runs on {choice}, compiled by {driver.toolchain.description()}"
    except CompileError as error:
        raise CompileError(f"on {choice}, gemm can run only cached kernels: {error}") from None
