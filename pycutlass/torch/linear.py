"""`torch.nn.Linear`, quantised."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.torch import sharding
from pycutlass.torch.quantized_layer import MARKER, QuantizedLayer, check_counts, check_float_layer
from pycutlass.torch.running import Recipe, run
from pycutlass.torch.schemes import BY_NAME, Parts, Scheme


class Linear(QuantizedLayer, torch.nn.Linear):
    """Its scheme says how the weight is kept, and whether each input is quantised too."""

    _sharding: sharding.Sharding | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        scheme: str = "w8a8",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        """A layer of zeros, to load a `state_dict` into. `dtype` is the float layer's."""
        check_counts(in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        super().__init__(bias, scheme, device, dtype)

    @classmethod
    def from_float(cls, layer: Any, *, scheme: str = "w8a8") -> Self:
        """A quantised copy of a `torch.nn.Linear`, on its device."""
        check_float_layer(layer, torch.nn.Linear)
        (out_features, in_features), has_bias = layer.weight.shape, layer.bias is not None
        # A subclass's own `__init__` may not take it.
        named = {} if scheme == "w8a8" else {"scheme": scheme}
        copy = cls(in_features, out_features, has_bias, device=layer.weight.device, **named)
        copy._mark(layer.weight.dtype, layer.weight.device)
        copy._copy_from(layer.weight, layer.bias)
        return copy

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.out_features, self.in_features

    def forward(self, input: Any) -> Any:  # PyTorch's name for it, which callers may use
        if self._sharding is not None:
            return sharding.run_sharded(self, self._product, input)
        if type(input) is not Tensor and (result := self._of_other_kind(input)) is not None:
            return result
        result = self._product(input, self.in_features, self._weights())
        return self._in_training(result) if self.training else result

    def _product(self, x: Any, features: int, weights: Sequence[Any]) -> Any:
        scheme = self._scheme
        if x.dtype is torch.float32 and BY_NAME[scheme].input_codes is None:
            return self._product(x.bfloat16(), features, weights).float()
        return run(_LINEAR, (scheme, features, self.out_features), x, *weights)

    def _of_other_kind(self, x: Any) -> Any:
        """None for any that the operators take."""
        if isinstance(x, torch.fx.Proxy):
            return call_in_trace(self, x)
        check_tensor(x)
        if x.is_nested and x.layout == torch.jagged:
            values, parts = self.forward(x.values()), (x.offsets(), x.lengths())
            return torch.nested.nested_tensor_from_jagged(values, *parts, jagged_dim=x._ragged_idx)
        return None

    def register_parameter(self, name: str, param: Any) -> None:
        """`parallelize_module` shards a layer's parameters, and ours follow suit."""
        if name not in (MARKER, "weight", "bias") or not sharding.is_distributed(param):
            super().register_parameter(name, param)
        elif self._sharding is None and not all(it.is_replicate() for it in param.placements):
            sharding.shard(self, sharding.sharding_of(param), source_rank=0)

    def _parts(self) -> Parts:
        return BY_NAME[self._scheme].parts(tuple(map(sharding.whole, self._weights())))

    def extra_repr(self) -> str:
        has_bias = self._own_bias is not None
        return f"{self.in_features}, {self.out_features}, bias={has_bias}, {self._scheme}"


def call_in_trace(layer: Any, *inputs: Any) -> Any:
    """In `torch.fx`, our layers are leaves as PyTorch's are."""
    tracer = inputs[0].tracer
    if not (path := tracer.path_of_module(layer)):
        raise ArgumentValueError("torch.fx cannot trace a quantised layer alone; trace its parent")
    return tracer.create_proxy("call_module", path, inputs, {})


def check_tensor(x: Any) -> None:
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(f"the input has type {type(x).__name__}; pass a torch.Tensor")
    if sharding.is_distributed(x):
        raise ArgumentTypeError(
            "the input is a DTensor, but the layer is not sharded; make it column-parallel or "
            "row-parallel, or pass input.to_local()"
        )


def check_features(x: Any, features: int) -> None:
    if not x.ndim or x.shape[-1] != features:
        raise ArgumentValueError(
            f"the input has shape {tuple(x.shape)}, but the layer takes (..., {features})"
        )


def _linear(operators: Any, options: tuple[str, int, int], x: Any, *weights: Any) -> Any:
    return product(operators, BY_NAME[options[0]], options[1], x, weights)


def product(operators: Any, scheme: Scheme, features: int, x: Any, weights: Sequence[Any]) -> Any:
    check_features(x, features)
    parts = scheme.parts(tuple(weights))
    a, of_input = scheme.of_input(operators, x, parts, "a")
    of_weight = scheme.of_weight(parts, "b") | scheme.of_format("b")
    return operators.gemm(a, parts.codes.T, **of_input, **of_weight, bias=parts.bias)


def product_gradients(
    scheme: Scheme, features: int, gradient: Any, weights: Sequence[Any], needed: Sequence[bool]
) -> list[Any]:
    """Of the input, as if it had not been rounded, and of each weight: only a bias has one."""
    parts, results = scheme.parts(tuple(weights)), [None] * len(needed)
    if needed[0]:
        matrix = scheme.dequantized(parts, features, gradient.dtype)
        results[0] = torch.ops.pycutlass.gemm(gradient, matrix)
    if parts.bias is not None and needed[-1]:
        results[-1] = gradient.reshape(-1, len(parts.bias)).sum(0, dtype=parts.bias.dtype)
    return results


def _backward(options: Any, gradient: Any, needed: Sequence[bool], _: Any, *weights: Any) -> Any:
    return product_gradients(BY_NAME[options[0]], options[1], gradient, weights, needed)


_LINEAR = Recipe(
    "gemm", _linear, _backward, is_ours_alone=lambda options: not BY_NAME[options[0]].has_own_input
)
