"""The experts of a mixture, quantised: two grouped products, with no wait on the host."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.torch import rounding
from pycutlass.torch.activations import name_of, torch_function
from pycutlass.torch.linear import check_features
from pycutlass.torch.quantized_layer import QuantizedLayer, check_float_weight
from pycutlass.torch.routing import combined, route
from pycutlass.torch.running import Recipe, run
from pycutlass.torch.schemes import BY_NAME, Parts

# Not transformers' names, for which it would rearrange the tensors, and PEFT would want adapters.
ROLES = ("gates", "ups", "downs")
# What transformers' experts say of their form, and the one that we compute.
_FORM = {
    **{"has_gate": True, "is_concatenated": True},
    **{"has_bias": False, "is_transposed": False, "has_post_expert_norm": False},
}


class Stack(QuantizedLayer):
    """One of each expert's layers. Every tensor has the experts first."""

    _takes_float_weight = True

    def __init__(self, shape: Sequence[int], scheme: str, device: Any, dtype: Any) -> None:
        self._stack, self.out_features, self.in_features = tuple(shape[:1]), *shape[1:]
        super().__init__(False, scheme, device, dtype)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.out_features, self.in_features

    def _quantize(self, weight: Any, parts: Parts) -> None:
        for expert, matrix in enumerate(weight):
            rounding.fill(BY_NAME[self._scheme], parts.of_expert(expert), matrix)

    def forward(self, rows: Any, ends: Any, experts: Any) -> Any:
        """The rows are sorted by expert, and `experts` has each one's."""
        options = (self._scheme, self.in_features)
        return run(_GROUPED, options, rows, ends, experts, *self._weights())

    def extra_repr(self) -> str:
        return f"{self._stack[0]} of ({self.in_features}, {self.out_features}), {self._scheme}"


class Experts(torch.nn.Module):
    """It takes the place of transformers' module of that name, as in Mixtral and Qwen3-MoE."""

    def __init__(self, module: Any, schemes: Sequence[str], device: Any) -> None:
        """Experts of zeros, with the float module's sizes. There is a scheme for each role."""
        super().__init__()
        (count, width, inner), dtype = module.down_proj.shape, module.down_proj.dtype
        shapes = (count, inner, width), (count, inner, width), (count, width, inner)
        for role, shape, scheme in zip(ROLES, shapes, schemes, strict=True):
            self.register_module(role, Stack(shape, scheme, device, dtype))
        self.activation = name_of(module.act_fn)

    @classmethod
    def from_float(cls, module: Any, *, scheme: str = "w8a8") -> Self:
        check_float_weight(module.gate_up_proj)
        copy = cls(module, [scheme] * 3, module.down_proj.device)
        weights = *module.gate_up_proj.chunk(2, dim=1), module.down_proj
        for role, weight in zip(ROLES, weights, strict=True):
            getattr(copy, role)._copy_from(weight, None)
        return copy

    def forward(self, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
        """(tokens, width), and each token's experts and their weights."""
        gate, up, down = self.gates, self.ups, self.downs
        x, scheme = hidden_states, BY_NAME[gate._scheme]
        check_features(x, gate.in_features)
        are_matrices = x.ndim == top_k_index.ndim == 2 and len(x) == len(top_k_index)
        if not (are_matrices and top_k_weights.shape == top_k_index.shape):
            shapes = (tuple(each.shape) for each in (x, top_k_index, top_k_weights))
            raise ArgumentValueError(
                "the inputs have shapes {}, {} and {}; they must be (tokens, width), and twice "
                "(tokens, experts for each)".format(*shapes)
            )
        if x.dtype is torch.float32 and scheme.input_codes is None:
            return self.forward(x.bfloat16(), top_k_index, top_k_weights).float()
        ends, tokens, experts, places = route(top_k_index, gate._stack[0])
        is_tracked = x.requires_grad and torch.is_grad_enabled()
        is_offloaded = "forward" in gate.__dict__
        if is_tracked or is_offloaded or scheme.has_own_input or gate._scheme != up._scheme:
            rows = x.index_select(0, tokens)
            inner = torch_function(self.activation)(gate(rows, ends, experts))
            inner = inner * up(rows, ends, experts)
        else:
            options = (gate._scheme, self.activation)
            inner = run(_GATED, options, x, ends, tokens, *gate._weights(), *up._weights())
        return combined(down(inner, ends, experts), places, top_k_weights)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        """Float experts are quantised as they load."""
        if (both := state_dict.pop(f"{prefix}gate_up_proj", None)) is not None:
            gate, up = both.chunk(2, dim=1)
            state_dict |= {f"{prefix}gates.weight": gate, f"{prefix}ups.weight": up}
        if f"{prefix}down_proj" in state_dict:
            state_dict[f"{prefix}downs.weight"] = state_dict.pop(f"{prefix}down_proj")
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


def holds_experts(module: Any) -> bool:
    """Whether it is transformers' experts, in the form that `Experts` computes."""
    gating = getattr(getattr(module, "_apply_gate", None), "__name__", None)
    return (
        gating == "_default_apply_gate"
        and all(getattr(module, name, usual) == usual for name, usual in _FORM.items())
        and dict(module.named_parameters()).keys() == {"gate_up_proj", "down_proj"}
    )


def _gated(
    operators: Any, options: tuple[str, str], x: Any, ends: Any, tokens: Any, *weights: Any
) -> Any:
    scheme, count = BY_NAME[options[0]], len(weights) // 2
    gate, up = scheme.parts(weights[:count]), scheme.parts(weights[count:])
    # Each token is quantised once, and then copied to each of its experts.
    codes, own = scheme.of_input(operators, x, gate, "a")
    if "scale_a" in own:
        own["scale_a"] = own["scale_a"].T.index_select(1, tokens).T
    rows = codes.view(torch.uint8).index_select(0, tokens).view(codes.dtype)
    own |= scheme.of_weight(gate, "b") | scheme.of_weight(up, "up") | scheme.of_format("b")
    return operators._gated_grouped_gemm(
        rows, gate.codes.mT, up.codes.mT, ends, **own, activation=options[1]
    )


def _grouped(
    operators: Any, options: tuple[str, int], rows: Any, ends: Any, experts: Any, *weights: Any
) -> Any:
    scheme = BY_NAME[options[0]]
    parts = scheme.parts(weights)
    for name in ("input_scale", "input_order"):
        if (part := getattr(parts, name)) is not None:
            own = experts[: len(rows)].long().clamp(0, len(part) - 1)
            parts = parts._replace(**{name: part[own]})
    a, own = scheme.of_input(operators, rows, parts, "a")
    own |= scheme.of_weight(parts, "b") | scheme.of_format("b")
    return operators.grouped_gemm(a, parts.codes.mT, ends, **own)


def _backward(
    options: Any, gradient: Any, needed: Any, _: Any, ends: Any, experts: Any, *weights: Any
) -> Any:
    scheme = BY_NAME[options[0]]
    matrices = scheme.dequantized(scheme.parts(weights), options[1], gradient.dtype)
    return torch.ops.pycutlass.grouped_gemm(gradient, matrices, ends), *[None] * len(needed[1:])


_GATED = Recipe("grouped_gemm", _gated, is_ours_alone=lambda options: False)
_GROUPED = Recipe("grouped_gemm", _grouped, _backward, is_ours_alone=lambda options: False)
