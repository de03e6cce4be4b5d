"""A transformer's gated MLP, quantised."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.formula import ACTIVATIONS
from pycutlass.torch.activations import name_of, through, torch_function
from pycutlass.torch.linear import Linear, check_features, product, product_gradients
from pycutlass.torch.running import Recipe, run
from pycutlass.torch.schemes import BY_NAME


class GatedMLP(torch.nn.Module):
    """`down_proj(activation(gate_proj(x)) * up_proj(x))`, with the inner part as one product."""

    def __init__(
        self,
        gate_proj: Linear,
        up_proj: Linear,
        down_proj: Linear,
        activation: str | Callable[[Any], Any] = "silu",
    ) -> None:
        """`activation` is one of `gemm`'s, by its name or as the model's own module or function."""
        super().__init__()
        layers = {"gate_proj": gate_proj, "up_proj": up_proj, "down_proj": down_proj}
        for name, layer in layers.items():
            if not isinstance(layer, Linear):
                raise ArgumentTypeError(
                    f"{name} is not a pycutlass.torch.Linear; make one with Linear.from_float"
                )
        gate, up, down = ((layer.in_features, layer.out_features) for layer in layers.values())
        if gate != up or down[0] != up[1]:
            raise ArgumentValueError(
                f"the layers' (inputs, outputs) are {gate}, {up} and {down}; gate_proj and "
                "up_proj must be alike, and down_proj must take their outputs"
            )
        if gate_proj._scheme != up_proj._scheme:
            raise ArgumentValueError(
                f"gate_proj is {gate_proj._scheme} and up_proj is {up_proj._scheme}; they share "
                "one product, so they must have one scheme"
            )
        if callable(activation):
            activation = name_of(activation)
        if activation not in ACTIVATIONS:
            raise ArgumentValueError(
                f"activation is {activation!r}; use one of {', '.join(ACTIVATIONS)}, "
                "or the model's own module, such as mlp.act_fn"
            )
        self.gate_proj, self.up_proj, self.down_proj = gate_proj, up_proj, down_proj
        self.activation = activation

    def forward(self, x: Any) -> Any:
        layers = self._modules
        return layers["down_proj"](
            gated(layers["gate_proj"], layers["up_proj"], self.activation, x)
        )

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


def gated(gate: Linear, up: Linear, activation: str, x: Any) -> Any:
    """`activation(gate(x)) * up(x)`"""
    name = gate._scheme
    scheme, is_usual = BY_NAME[name], type(x) is torch.Tensor or torch.compiler.is_compiling()
    # Only a layer's own call can take any kind of tensor, or find its weight on other devices.
    if not is_usual or scheme.has_own_input or gate._sharding or "forward" in gate.__dict__:
        return torch_function(activation)(gate(x)) * up(x)
    if x.dtype is torch.float32 and scheme.input_codes is None:
        return gated(gate, up, activation, x.bfloat16()).float()
    of_gate, of_up = gate._weights(), up._weights()
    options = (name, activation, gate.in_features, gate.out_features, len(of_gate))
    return run(_GATED, options, x, *of_gate, *of_up)


def _gated(operators: Any, options: tuple[str, str, int, int, int], x: Any, *weights: Any) -> Any:
    name, activation, features, _, count = options
    scheme = BY_NAME[name]
    check_features(x, features)
    gate, up = scheme.parts(weights[:count]), scheme.parts(weights[count:])
    a, of_input = scheme.of_input(operators, x, gate, "x")
    of_weights = scheme.of_weight(gate, "gate") | scheme.of_weight(up, "up") | scheme.of_format("w")
    of_weights |= {"bias_gate": gate.bias, "bias_up": up.bias}
    return operators.gated_gemm(
        a, gate.codes.T, up.codes.T, **of_input, **of_weights, activation=activation
    )


def _backward(options: Any, gradient: Any, needed: Sequence[bool], x: Any, *weights: Any) -> Any:
    """Neither product was kept, so both are computed again."""
    name, activation, features, _, count = options
    scheme, of_gate, of_up = BY_NAME[name], weights[:count], weights[count:]
    gate, up = (
        product(torch.ops.pycutlass, scheme, features, x.detach(), it) for it in (of_gate, of_up)
    )
    to_gate, to_up = (
        through(activation, gate, gradient * up),
        gradient * torch_function(activation)(gate),
    )
    first = product_gradients(scheme, features, to_gate, of_gate, needed[: count + 1])
    second = product_gradients(scheme, features, to_up, of_up, (needed[0], *needed[count + 1 :]))
    return first[0] + second[0] if needed[0] else None, *first[1:], *second[1:]


_GATED = Recipe("gated_gemm", _gated, _backward, keeps_input=True)
