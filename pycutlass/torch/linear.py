"""`torch.nn.Linear` in int8."""

from typing import Any, Self

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.torch.int8_layer import Int8Layer, check_counts, check_float_layer
from pycutlass.torch.running import Recipe, run


class Linear(Int8Layer):
    """int8 weights with a scale for each output. Each input row is quantised as it arrives."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, device: Any = None
    ) -> None:
        """A layer of zeros, to load a `state_dict` into."""
        check_counts(in_features=in_features, out_features=out_features)
        super().__init__((out_features, in_features), bias, device)
        self.in_features, self.out_features = in_features, out_features

    @classmethod
    def from_float(cls, layer: Any) -> Self:
        """A quantised copy of a `torch.nn.Linear`, on its device."""
        check_float_layer(layer, torch.nn.Linear)
        out_features, in_features = layer.weight.shape
        copy = cls(in_features, out_features, layer.bias is not None, device=layer.weight.device)
        copy._copy_from(layer.weight, layer.bias, torch.Tensor.round_)
        return copy

    def forward(self, input: Any) -> Any:  # PyTorch's name for it, which callers may use
        return run(_LINEAR, self.out_features, input, *self._weights())

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}, int8"


def check_features(x: Any, weight: Any) -> None:
    if not x.ndim or x.shape[-1] != weight.shape[1]:
        raise ArgumentValueError(
            f"the input has shape {tuple(x.shape)}, but the layer takes (..., {weight.shape[1]})"
        )


def _linear(operators: Any, _: int, x: Any, weight: Any, scale: Any, bias: Any = None) -> Any:
    check_features(x, weight)
    codes, scales = operators.quantize(x)
    return operators.gemm(
        codes, weight.T, scale_a=scales, scale_b=scale, bias=bias, out_dtype=x.dtype
    )


_LINEAR = Recipe("gemm", _linear)
