"""g++ builds of the emulated machine and of kernels, through the disk cache."""

import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from pycutlass.codegen.parameters import PTX_FOLDER
from pycutlass.codegen.source import KernelSource, folder_digest
from pycutlass.model.errors import CompileError
from pycutlass.runtime.disk_cache import cached

TWINS_FOLDER = Path(__file__).resolve().parent / "twins"
MACHINE_FOLDER = Path(__file__).resolve().parent / "machine"

_COMMON_FLAGS = (
    "-std=c++20",
    "-shared",
    "-fPIC",
    "-pipe",
    "-s",
    # As under nvcc, memory may be punned, integers wrap and a fused multiply-add is spelled out.
    "-fno-strict-aliasing",
    "-fwrapv",
    "-ffp-contract=off",
    "-fno-math-errno",
    # Kernels share their type names, so each library must keep its own to itself.
    "-fvisibility=hidden",
    "-fno-gnu-unique",
    "-fno-plt",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
)
_MACHINE_FLAGS = (*_COMMON_FLAGS, "-O2", "-fno-semantic-interposition", "-pthread")
_KERNEL_FLAGS = (
    *_COMMON_FLAGS,
    "-Og",  # the least compile and run time together; docs/emulator.md has the figures
    "-nostdlib",  # libc and libm come through the machine's library, which saves most of the link
    # Undefined behaviour that g++ and nvcc would each resolve in their own way.
    "-Werror=return-type",
    "-Werror=sequence-point",
    "-fmax-errors=5",
)


def compile_machine() -> bytes:
    """The shared object that schedules threads and carries out their instructions."""
    # One translation unit parses the standard headers once.
    text = "".join(f'#include "{path.name}"\n' for path in sorted(MACHINE_FOLDER.glob("*.cpp")))
    key = _key(text, _MACHINE_FLAGS, MACHINE_FOLDER, PTX_FOLDER / "isa")
    arguments = (*_MACHINE_FLAGS, f"-I{MACHINE_FOLDER}", f"-I{TWINS_FOLDER}", f"-I{PTX_FOLDER}")
    return cached(key, lambda: _compile("the emulator", text, arguments))


def compile_kernel(source: KernelSource, ptx_folder: Path) -> bytes:
    """The shared object that exports `source.entry`."""
    twin = TWINS_FOLDER / source.header
    header = twin if twin.exists() else ptx_folder / source.header
    try:
        header_text = header.read_text()
    except OSError as error:
        raise CompileError(f"cannot read {header}: {error.strerror}") from None
    key = _key(f"{header_text}\0{source.text}", _KERNEL_FLAGS, ptx_folder)
    arguments = (*_KERNEL_FLAGS, f"-I{TWINS_FOLDER}", f"-I{ptx_folder}", "-include", str(header))
    return cached(key, lambda: _compile(source.entry, source.text, arguments))


def _key(text: str, flags: tuple[str, ...], *folders: Path) -> str:
    digests = (folder_digest(folder) for folder in (TWINS_FOLDER, *folders))
    return "\n".join(["g++", platform.machine(), *platform.libc_ver(), *flags, *digests, text])


def _compile(subject: str, text: str, arguments: tuple[str, ...]) -> bytes:
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise CompileError(
            "the emulator needs Linux on x86-64 or aarch64; use a container or WSL, "
            f"since this is {platform.system()} on {platform.machine()}"
        )
    compiler = shutil.which("g++")
    if compiler is None:
        raise CompileError(
            "the emulator needs g++ 10 or later, and there is none on PATH; "
            "install it with `apt install g++` or `dnf install gcc-c++`"
        )
    try:
        with tempfile.TemporaryDirectory(prefix="pycutlass-") as folder:
            output = Path(folder) / "output.so"
            command = [compiler, *arguments, "-x", "c++", "-", "-lgcc", "-o", str(output)]
            finished = subprocess.run(
                command, input=text, capture_output=True, text=True, errors="replace", check=False
            )
            if finished.returncode == 0:
                return output.read_bytes()
    except OSError as error:
        raise CompileError(f"g++ could not compile {subject}: {error}") from None
    if "unrecognized" in finished.stderr and "-std=c++20" in finished.stderr:
        raise CompileError(f"{compiler} is too old for C++20; install g++ 10 or later")
    raise CompileError(f"g++ could not compile {subject}:\n{finished.stderr.strip()}")
