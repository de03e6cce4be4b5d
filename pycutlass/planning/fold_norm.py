"""The one launch that folds a batch norm into a layer's vectors: see ptx/kernels/fold_norm.cuh."""

from collections.abc import Mapping

from pycutlass.model.epilogue import Source
from pycutlass.model.kernel import Kernel
from pycutlass.model.view import Argument, View
from pycutlass.planning.steps import FoldStep, Program

_THREADS = 64
_KERNEL = Kernel(
    "fold_norm",
    "kernels/fold_norm.cuh",
    "FoldNorm",
    "FoldParameters",
    (("threads", _THREADS),),
    _THREADS,
)


def fold_program(vectors: Mapping[str, Argument], channels: int) -> Program:
    """They have FoldParameters' names. It fills the slots "folded_scale" and "folded_bias"."""
    sources = {
        name: Source(each.broadcast_to((1, 1, channels)))
        if isinstance(each, View)
        else Source(numbers=(name,))
        for name, each in vectors.items()
    }
    return Program((FoldStep(_KERNEL, sources, channels),))
