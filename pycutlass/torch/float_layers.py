"""The kinds of float layer that have a quantised form."""

import copy
from typing import Any

import torch
from torch import nn

from pycutlass.torch import sharding
from pycutlass.torch.conv2d import Conv2d
from pycutlass.torch.experts import Experts, holds_experts
from pycutlass.torch.linear import Linear
from pycutlass.torch.quantized_layer import check_float_weight

# transformers' classes that only compute a linear layer, and whether a weight has inputs first.
_LINEAR_ALIKES = {"Conv1D": True, "FalconLinear": False}


def has_quantized_form(layer: Any) -> bool:
    return type(layer) in (nn.Linear, nn.Conv2d) or _is_linear_alike(layer) or holds_experts(layer)


def _is_linear_alike(layer: Any) -> bool:
    """Models' own code has classes of those names too, so a small one's values are checked."""
    is_transposed = _LINEAR_ALIKES.get(type(layer).__name__)
    if is_transposed is None or dict(layer.named_parameters()).keys() - {"bias"} != {"weight"}:
        return False
    x, weight, bias = torch.arange(15.0, device="cpu").cos().split((6, 6, 3))
    x, weight, twin = x.view(3, 2), weight.view(3, 2), copy.copy(layer)
    parameters = {"weight": weight.T if is_transposed else weight, "bias": bias}
    vars(twin).update(_parameters=parameters, nf=3, nx=2)
    try:
        return bool(torch.allclose(type(layer).forward(twin, x), x @ weight.T + bias, atol=0.05))
    except (AttributeError, RuntimeError, TypeError):
        return False


def shape_of(layer: Any) -> tuple[int, ...]:
    """Its weight's, with outputs first."""
    shape = tuple(layer.weight.shape)
    return shape[::-1] if _LINEAR_ALIKES.get(type(layer).__name__) else shape


def quantized(layer: Any, scheme: str) -> Any:
    if holds_experts(layer):
        return Experts.from_float(layer, scheme=scheme)
    if type(layer) is nn.Conv2d:
        return Conv2d.from_float(layer)
    if type(layer) is nn.Linear and not sharding.is_distributed(layer.weight):
        return Linear.from_float(layer, **({} if scheme == "w8a8" else {"scheme": scheme}))
    weight, bias = sharding.whole(layer.weight), sharding.whole(layer.bias)
    check_float_weight(weight)
    (outputs, inputs), like = shape_of(layer), {"device": weight.device, "dtype": weight.dtype}
    own = Linear(inputs, outputs, bias is not None, scheme=scheme, **like)
    own._was_transposed = _LINEAR_ALIKES.get(type(layer).__name__, False)
    own._takes_float_weight = True  # earlier releases left these alone
    own._copy_from(weight, bias)
    if sharding.is_distributed(layer.weight):
        sharding.shard(own, sharding.sharding_of(layer.weight), source_rank=None)
    return own
