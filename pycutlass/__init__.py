"""Matrix products on NVIDIA GPUs, with the epilogue fused. Only the names here are public."""

import typing as _typing
from importlib import import_module as _import_module

from pycutlass.model.errors import EmulatorWarning, Error

__version__ = "0.1.0"
__all__ = [
    "EmulatorWarning",
    "Error",
    "conv2d",
    "gated_gemm",
    "gemm",
    "grouped_gemm",
    "pack",
    "plan",
    "quantize",
]

# These load at first use, so that the command can guard its slow imports against Ctrl-C.
if _typing.TYPE_CHECKING:
    from pycutlass.ops.conv import conv2d
    from pycutlass.ops.gated import gated_gemm
    from pycutlass.ops.gemm import gemm
    from pycutlass.ops.grouped import grouped_gemm
    from pycutlass.ops.pack import pack
    from pycutlass.ops.plan import plan
    from pycutlass.ops.quantize import quantize

_MODULES = {
    "conv2d": "conv",
    "gated_gemm": "gated",
    "gemm": "gemm",
    "grouped_gemm": "grouped",
    "pack": "pack",
    "plan": "plan",
    "quantize": "quantize",
}


def __getattr__(name: str) -> _typing.Any:
    if name == "torch":
        return _import_module("pycutlass.torch")
    if name not in _MODULES:
        raise AttributeError(f"module 'pycutlass' has no attribute {name!r}")
    globals()[name] = getattr(_import_module(f"pycutlass.ops.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
