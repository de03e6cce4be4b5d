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

import click

from pycutlass import __version__
from pycutlass.commands.printing import aligned, echo_json, json_option
from pycutlass.model.errors import CompileError, DeviceError, EmulatorWarning
from pycutlass.runtime.cuda.nvcc import find_nvcc
from pycutlass.runtime.devices import gpu_count, requested_device, resolve_device
from pycutlass.runtime.disk_cache import cache_folder

_OLDEST_GXX, _OLDEST_CUDA = 10, 13
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_PACKAGES = {  # the module that we import from each, and what for
    "numpy": ("numpy", "everything"),
    "pycuda": ("pycuda.driver", "a GPU"),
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
    if major < _OLDEST_CUDA:
        raise DeviceError(f"{summary}; update the driver to one for CUDA {_OLDEST_CUDA} or later")
    return summary


def _version_of(program: str, flag: str, pattern: str, oldest: int) -> str:
    printed = subprocess.run(
        [program, flag], capture_output=True, text=True, errors="replace", timeout=30, check=True
    ).stdout
    match = re.search(pattern, printed)
    if match is None:
        raise CompileError(f"{program} did not print its version; reinstall it")
    if int(match[1].partition(".")[0]) < oldest:
        raise CompileError(f"{program} is version {match[1]}; install {oldest} or later")
    return f"{match[1]} at {program}"


def _nvcc() -> str:
    return _version_of(find_nvcc(), "--version", r"release (\d[\d.]*)", _OLDEST_CUDA)


def _gxx() -> str:
    program = shutil.which("g++")
    if program is None:
        raise CompileError(
            "needed for the emulator; run `apt install g++` or `dnf install gcc-c++`"
        )
    return _version_of(program, "-dumpversion", r"(\d[\d.]*)", _OLDEST_GXX)


def _package(name: str) -> str:
    module, use = _PACKAGES[name]
    # Only the extra knows which versions work together.
    target = "'.[gpu]'` in pycutlass's clone" if "GPU" in use else f"{name}`"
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
        device = resolve_device(requested_device(None)).info
    choice = f"{device.label} ({device.name})"
    compiler = _finding("g++", _gxx) if device.emulated else _finding("nvcc", _nvcc)
    if not compiler.found:
        raise CompileError(f"gemm would run on {choice}, but needs {compiler.name}; see above")
    return f"gemm runs on {choice}"
