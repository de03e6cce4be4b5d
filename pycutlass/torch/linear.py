"""`torch.nn.Linear`, quantised."""

from typing import Any, Self

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.torch.nibbles import from_runs, paired, to_runs, unpaired
from pycutlass.torch.quantized_layer import QuantizedLayer, check_counts, check_float_layer
from pycutlass.torch.running import Recipe, run
from pycutlass.torch.schemes import PAIRS, RUNS, SCHEMES, WEIGHT_ONLY


class Linear(QuantizedLayer):
    """Its scheme says how the weight is kept, and whether each input is quantised too."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        scheme: str = "w8a8",
        device: Any = None,
    ) -> None:
        """A layer of zeros, to load a `state_dict` into."""
        check_counts(in_features=in_features, out_features=out_features)
        super().__init__((out_features, in_features), bias, device, scheme)
        self.in_features, self.out_features = in_features, out_features

    @classmethod
    def from_float(cls, layer: Any, *, scheme: str = "w8a8") -> Self:
        """A quantised copy of a `torch.nn.Linear`, on its device."""
        check_float_layer(layer, torch.nn.Linear)
        (out_features, in_features), has_bias = layer.weight.shape, layer.bias is not None
        # A subclass's own `__init__` may not take it.
        named = {} if scheme == "w8a8" else {"scheme": scheme}
        copy = cls(in_features, out_features, has_bias, device=layer.weight.device, **named)
        copy._copy_from(layer.weight, layer.bias, torch.Tensor.round_)
        return copy

    def forward(self, input: Any) -> Any:  # PyTorch's name for it, which callers may use
        scheme = self._scheme
        if scheme in WEIGHT_ONLY and input.dtype == torch.float32:
            return self.forward(input.bfloat16()).float()
        return run(_LINEAR, (scheme, self.in_features, self.out_features), input, *self._weights())

    def extra_repr(self) -> str:
        return (
            f"{self.in_features}, {self.out_features}, bias={self.bias is not None}, {self._scheme}"
        )

    # Whatever leaves the process has its 4-bit codes in order, so kernels may change their own.

    def _stored(self, tensors: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        if prefix + RUNS in tensors:
            tensors[prefix + PAIRS] = paired(
                from_runs(tensors.pop(prefix + RUNS), self.in_features)
            )
        return tensors

    def _restore(self, tensors: dict[str, Any], prefix: str = "") -> None:
        if self._scheme != "w4a16" or prefix + PAIRS not in tensors:
            return
        pairs, shape = tensors.pop(prefix + PAIRS), (self.out_features, (self.in_features + 1) // 2)
        if (pairs.dtype, pairs.shape) != (torch.uint8, shape):
            raise ArgumentValueError(
                f"{prefix}{PAIRS} is {pairs.dtype} of shape {tuple(pairs.shape)}, but this layer's "
                f"is torch.uint8 of shape {shape}"
            )
        tensors[prefix + RUNS] = to_runs(unpaired(pairs)[:, : self.in_features])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        self._stored(destination, prefix)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        self._restore(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)
        _, _, missing, *_ = rest
        if prefix + RUNS in missing:
            missing[missing.index(prefix + RUNS)] = prefix + PAIRS

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_buffers": self._stored(dict(self._buffers))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._restore(self._buffers)


def check_features(x: Any, features: int) -> None:
    if not x.ndim or x.shape[-1] != features:
        raise ArgumentValueError(
            f"the input has shape {tuple(x.shape)}, but the layer takes (..., {features})"
        )


def _linear(operators: Any, options: tuple[str, int, int], x: Any, codes: Any, *rest: Any) -> Any:
    scheme = SCHEMES[options[0]]
    check_features(x, options[1])
    a, of_input = scheme.of_input(operators, x, "a")
    bias = rest[-1] if len(rest) == len(scheme.buffers) else None
    of_weight = scheme.of_weight(rest, "b") | scheme.of_format("b")
    return operators.gemm(a, codes.T, **of_input, **of_weight, bias=bias)


_LINEAR = Recipe("gemm", _linear)
