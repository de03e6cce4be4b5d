"""A kernel's generated text: one struct of named constants and the line that instantiates it."""

import ctypes
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from pycutlass.codegen.epilogue import functor_lines
from pycutlass.codegen.parameters import struct_named
from pycutlass.model.kernel import Constant, Enumerator, Functor, Kernel, TypeName


@dataclass(frozen=True)
class KernelSource:
    """What a compiler needs to build a kernel, and a driver to launch it."""

    entry: str  # the extern "C" function
    header: str  # included ahead of `text`; relative to ptx/, or absolute
    text: str
    threads: int
    shared_bytes: int = 0
    cluster_blocks: int = 1


@lru_cache(maxsize=1024)
def source_of(kernel: Kernel) -> KernelSource:
    entry, layout = f"pycutlass_{kernel.name}", struct_named(kernel.parameters)
    text = instantiate(entry, kernel.template, dict(kernel.constants), layout)
    return KernelSource(
        entry, kernel.header, text, kernel.threads, kernel.shared_bytes, kernel.cluster_blocks
    )


def _declaration(name: str, value: Constant) -> list[str]:
    if isinstance(value, Functor):
        return functor_lines(name, *value)
    if isinstance(value, TypeName):
        return [f"using {name} = {value.name};"]
    spelled = value.name if isinstance(value, Enumerator) else str(value).lower()
    return [f"static constexpr auto {name} = {spelled};"]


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
            *(f"  {line}" for item in constants.items() for line in _declaration(*item)),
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
