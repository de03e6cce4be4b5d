"""A transformer's gated MLP, quantised."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.formula import ACTIVATIONS
from pycutlass.torch.linear import Linear, check_features
from pycutlass.torch.running import Recipe, run
from pycutlass.torch.schemes import SCHEMES, WEIGHT_ONLY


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
    scheme = gate._scheme
    if scheme in WEIGHT_ONLY and x.dtype == torch.float32:
        return gated(gate, up, activation, x.bfloat16()).float()
    of_gate, of_up = gate._weights(), up._weights()
    options = (scheme, activation, gate.in_features, gate.out_features, len(of_gate))
    return run(_GATED, options, x, *of_gate, *of_up)


def _gated(operators: Any, options: tuple[str, str, int, int, int], x: Any, *weights: Any) -> Any:
    name, activation, features, _, count = options
    scheme = SCHEMES[name]
    check_features(x, features)
    a, arguments = scheme.of_input(operators, x, "x")
    for role, tensors in (("gate", weights[:count]), ("up", weights[count:])):
        bias = tensors[-1] if len(tensors) > len(scheme.buffers) else None
        arguments = arguments | scheme.of_weight(tensors[1:], role) | {f"bias_{role}": bias}
    return operators.gated_gemm(
        a,
        weights[0].T,
        weights[count].T,
        **arguments,
        **scheme.of_format("w"),
        activation=activation,
    )


_GATED = Recipe("gated_gemm", _gated)


def name_of(activation: Callable[[Any], Any]) -> str:
    """Found by its values, since each library has its own classes and names for them."""
    # Close enough to tell the two GELUs apart, and far enough out to meet any clipping.
    x = torch.linspace(-12, 12, 481, dtype=torch.float32, device="cpu").sinh()
    refusal = ArgumentValueError(
        f"activation is {activation!r}, which computes none of {', '.join(ACTIVATIONS)}; "
        "keep the model's own MLP, whose layers can still be quantised"
    )
    try:
        values = activation(x.clone())  # it may work in place
        for name in ACTIVATIONS:
            if torch.allclose(values, _torch_function(name)(x), rtol=1e-5, atol=1e-5):
                return name
    except (RuntimeError, TypeError, ValueError) as error:
        raise refusal from error
    raise refusal


def _torch_function(name: str) -> Any:
    functional = torch.nn.functional
    if name == "gelu_tanh":
        return partial(functional.gelu, approximate="tanh")
    return getattr(functional, name)
