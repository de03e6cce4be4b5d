"""Matrix products on NVIDIA GPUs, with the epilogue fused. Only the names here are public."""

from pycutlass.model.errors import EmulatorWarning, Error
from pycutlass.ops.gemm import gemm
from pycutlass.ops.pack import pack
from pycutlass.ops.plan import plan

__version__ = "0.1.0"
__all__ = ["EmulatorWarning", "Error", "gemm", "pack", "plan"]
