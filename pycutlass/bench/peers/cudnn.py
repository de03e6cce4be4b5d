"""cuDNN's convolutions, through PyTorch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.peers.own_results import with_own_results
from pycutlass.bench.race import Candidate

_cudnn: Any = torch.backends.cudnn


class CudnnPeer:
    def __init__(self) -> None:
        # Without it PyTorch would quietly run a kernel of its own.
        if not (_cudnn.is_available() and _cudnn.enabled):
            raise ImportError("this PyTorch has no cuDNN")
        self.version = f"{_cudnn.version()} (PyTorch {torch.__version__})"

    def candidates(self, case: ConvCase, example: OperandSet) -> Sequence[Candidate]:
        geometry = ([case.stride] * 2, [case.padding] * 2, [1, 1], case.groups)

        @_searching_algorithms()
        def bare(x: Any, w: Any) -> Any:
            return torch.nn.functional.conv2d(x, w, None, *geometry)

        @_searching_algorithms()
        def apart(x: Any, w: Any, bias: Any) -> Any:
            return torch.nn.functional.conv2d(x, w, bias, *geometry).relu_()

        @_searching_algorithms()
        def fused(x: Any, w: Any, bias: Any) -> Any:
            return torch.cudnn_convolution_relu(x, w, bias, *geometry)

        if case.bare:
            return [with_own_results("torch.conv2d", bare)]
        return [
            with_own_results("torch.conv2d + relu", apart),
            with_own_results("torch.cudnn_convolution_relu", fused),
        ]


@contextmanager
def _searching_algorithms() -> Iterator[None]:
    """A shape's first call, which is not captured, times cuDNN's algorithms and keeps the best."""
    before, _cudnn.benchmark = _cudnn.benchmark, True
    try:
        yield
    finally:
        _cudnn.benchmark = before
