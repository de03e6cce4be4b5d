"""Where the compiler is and what it is told. This needs no GPU, so compile checks share it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from pycutlass.codegen.parameters import PTX_FOLDER
from pycutlass.codegen.source import KernelSource, folder_digest
from pycutlass.model.errors import CompileError
from pycutlass.runtime.cuda.toolchain import OLDEST_CUDA


def find_nvcc() -> str:
    """The one in CUDA_HOME, else on PATH, else in the toolkit's usual folder."""
    home = os.environ.get("CUDA_HOME")
    folders = [home and f"{home}/bin", os.environ.get("PATH"), not home and "/usr/local/cuda/bin"]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(folder for folder in folders if folder))
    if nvcc is None:
        raise CompileError(
            "nvcc was not found; to use it in place of NVRTC, install the CUDA toolkit "
            "(12.8 or later), and put its bin folder on PATH or set CUDA_HOME"
        )
    return str(Path(nvcc).absolute())


def version_of(nvcc: str) -> str:
    """It is a CompileError if that is too old."""
    try:
        printed = subprocess.run([nvcc, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CompileError(f"{nvcc} did not run ({error}); reinstall it") from None
    if not (match := re.search(rb"release (\d+)\.(\d+)(?:, V\d+\.\d+(\.\d+))?", printed)):
        raise CompileError(f"{nvcc} did not print its version; reinstall it")
    version = (match[1] + b"." + match[2] + (match[3] or b"")).decode()
    if (int(match[1]), int(match[2])) < OLDEST_CUDA:
        raise CompileError(f"{nvcc} is version {version}; install 12.8 or later")
    return version


def options_for(source: KernelSource) -> list[str]:
    # An #include in the text would make PyCUDA run the preprocessor on every load.
    return ["-std=c++20", f"-I{PTX_FOLDER}", "--pre-include", source.header]


def text_for(source: KernelSource) -> str:
    """With a digest of the headers, and the empty kernel that leads to the module's handle."""
    anchor = 'extern "C" __global__ void anchor() {}'
    return f"// {folder_digest(PTX_FOLDER)}\n{source.text}{anchor}\n"
