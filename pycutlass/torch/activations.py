"""The epilogue's activations, as PyTorch computes and differentiates them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate.formula import ACTIVATIONS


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
            if torch.allclose(values, torch_function(name)(x), rtol=1e-5, atol=1e-5):
                return name
    except (RuntimeError, TypeError, ValueError) as error:
        raise refusal from error
    raise refusal


def torch_function(name: str) -> Any:
    functional = torch.nn.functional
    if name == "gelu_tanh":
        return partial(functional.gelu, approximate="tanh")
    return getattr(functional, name)


def through(name: str, x: Any, gradient: Any) -> Any:
    """The gradient of an activation's input, from that of its result."""
    aten = torch.ops.aten
    match name:
        case "relu":
            return aten.threshold_backward(gradient, x, 0)
        case "leaky_relu":
            return aten.leaky_relu_backward(gradient, x, 0.01, False)
        case "gelu" | "gelu_tanh":
            return aten.gelu_backward(gradient, x, approximate="none" if name == "gelu" else "tanh")
        case "silu":  # its own backward function has no derivative
            sigmoid = x.sigmoid()
            return gradient * sigmoid * (1 + x * (1 - sigmoid))
        case "hardswish":
            return aten.hardswish_backward(gradient, x)
    return getattr(aten, f"{name}_backward")(gradient, torch_function(name)(x))
