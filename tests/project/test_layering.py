"""Imports and includes point one way, and every `asm` statement is in ptx/isa."""

import ast
import re

from support import ROOT

# A folder may use itself and those of lower layers. The emulator is a driver, like the GPU's.
PYTHON_LAYERS = [
    {"model"},
    {"planning", "codegen"},
    {"runtime", "emulator"},
    {"ops"},
    {"bench", "validation", "torch"},
    {"commands"},
]
CUDA_LAYERS = [
    {"isa"},
    {"core"},
    {"load", "atom", "schedule"},
    {"mainloop", "epilogue"},
    {"kernels", "probes"},
    {"validation"},
]
PACKAGE, PTX = ROOT / "pycutlass", ROOT / "ptx"


def imports_of(path):
    """Absolute names, wherever in the file they are imported."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def upward(uses, layers):
    """Of (file, its folder, the folder that it uses)."""
    height = {folder: index for index, layer in enumerate(layers) for folder in layer}
    assert len(uses) > 20
    return [f"{path} uses {used}" for path, own, used in uses if height[used] > height[own]]


def test_python_imports_point_down():
    folders = set().union(*PYTHON_LAYERS)
    # The package's public names are those of ops; its version belongs to everyone.
    uses = [
        (path, path.relative_to(PACKAGE).parts[0], used if used in folders else "ops")
        for path in PACKAGE.glob("*/**/*.py")
        for name in imports_of(path)
        if name.split(".")[0] == "pycutlass" and (used := f"{name}.".split(".")[1]) != "__version__"
    ]
    assert upward(uses, PYTHON_LAYERS) == []


def test_the_reference_imports_nothing_that_it_judges():
    own = ("pycutlass.validation.reference.", "pycutlass.model.errors.")
    paths = (PACKAGE / "validation" / "reference").glob("*.py")
    names = [name for path in paths for name in imports_of(path) if name.startswith("pycutlass")]
    assert names
    assert [name for name in names if not name.startswith(own)] == []


def test_cuda_includes_point_down():
    uses = [
        (path, path.parent.name, used)
        for path in PTX.rglob("*.cuh")
        for used in re.findall(r'#include "([^/"]*)', path.read_text())
    ]
    assert upward(uses, CUDA_LAYERS) == []


def test_every_asm_statement_is_in_isa():
    def has_asm(path):
        return re.search(r"\b(__)?asm(__)?\b", re.sub("//.*", "", path.read_text()))

    assert {path.parent.name for path in PTX.rglob("*.cuh") if has_asm(path)} == {"isa"}
