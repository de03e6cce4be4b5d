"""A kernel's generated text: one struct of named constants and the line that instantiates it."""

import ctypes
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pycutlass.model.kernel import Constant, Enumerator, TypeName

PTX_FOLDER = (Path(__file__).parent.parent / "ptx").resolve()


@dataclass(frozen=True)
class KernelSource:
    """What a compiler needs to build a kernel, and a driver to launch it."""

    entry: str  # the extern "C" function
    header: str  # included ahead of `text`; relative to ptx/, or absolute
    text: str
    threads: int
    shared_bytes: int = 0
    cluster_blocks: int = 1
    waits_for_earlier_blocks: bool = False


def _declare(name: str, value: Constant) -> str:
    if isinstance(value, TypeName):
        return f"  using {name} = {value.name};"
    spelled = value.name if isinstance(value, Enumerator) else str(value).lower()
    return f"  static constexpr auto {name} = {spelled};"


def instantiate(
    entry: str,
    template: str,
    constants: Mapping[str, Constant],
    parameters: type[ctypes.Structure],
) -> str:
    """Text that instantiates `template`, and fails to compile if `parameters` is laid out wrong."""
    offsets = {field[0]: getattr(parameters, field[0]).offset for field in parameters._fields_}
    return "\n".join(
        [
            "using namespace pycutlass;",
            "struct Config {",
            *(_declare(name, value) for name, value in constants.items()),
            "};",
            f"using Kernel = {template}<Config>;",
            f"PYCUTLASS_KERNEL({entry}, Kernel)",
            f"static_assert(sizeof(Kernel::Parameters) == {ctypes.sizeof(parameters)});",
            *(
                f"static_assert(offsetof(Kernel::Parameters, {name}) == {offset});"
                for name, offset in offsets.items()
                if not name.startswith("_")
            ),
            "",
        ]
    )


@cache
def folder_digest(folder: Path) -> str:
    """A digest of the C++ under `folder`, so that editing a header outdates cached kernels."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".cuh", ".h", ".cpp"):
            digest.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()
