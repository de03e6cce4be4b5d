"""Matrix products on NVIDIA GPUs, with the epilogue fused. Only the names here are public."""

from importlib import import_module as _import_module
from typing import Any as _Any

from pycutlass.model.errors import EmulatorWarning, Error
from pycutlass.ops.conv import conv2d
from pycutlass.ops.gated import gated_gemm
from pycutlass.ops.gemm import gemm
from pycutlass.ops.grouped import grouped_gemm
from pycutlass.ops.pack import pack
from pycutlass.ops.plan import plan
from pycutlass.ops.quantize import quantize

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


def __getattr__(name: str) -> _Any:
    """`pycutlass.torch` imports PyTorch, so it loads at first use."""
    if name == "torch":
        return _import_module("pycutlass.torch")
    raise AttributeError(f"module 'pycutlass' has no attribute {name!r}")
