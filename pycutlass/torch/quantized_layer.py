"""What Linear and Conv2d share: a quantised weight, and its stored form."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.view import round_up
from pycutlass.torch.schemes import BLOCK, PAIRS, SCHEMES, Rounding, scheme_named

FORMAT_VERSION = 1
_PARTS, _LEAST_PART = 32, 2**16
FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32)
_GETTERS: dict[str, Callable[[Any], tuple[Any, ...]]] = {
    name: itemgetter(*scheme.buffers, "bias") for name, scheme in SCHEMES.items()
}
_CODES = (PAIRS, *dict.fromkeys(scheme.buffers[0] for scheme in SCHEMES.values()))


def own_buffers(scheme: str) -> tuple[str, ...]:
    return (*SCHEMES[scheme].buffers, "bias", "format_version")


class QuantizedLayer(torch.nn.Module):
    """It has no `weight`, so that code which reads one fails instead of using unscaled codes."""

    _scheme = "w8a8"  # that of a pickle which names none
    _float_type: Any = None  # the float layer's, as `.to()` would have changed it since

    def __init__(
        self, shape: tuple[int, ...], bias: bool, device: Any, scheme: str = "w8a8"
    ) -> None:
        """`shape` is the weight's, with output channels first."""
        super().__init__()
        chosen, self._scheme = scheme_named(scheme), scheme
        for name, tensor in zip(chosen.buffers, chosen.zeros(shape, device), strict=True):
            self.register_buffer(name, tensor)
        zeros = torch.zeros(shape[0], dtype=torch.float32, device=device)
        self.register_buffer("bias", zeros if bias else None)
        # A tensor, because safetensors drops a state_dict's metadata.
        version = torch.tensor(FORMAT_VERSION, dtype=torch.int32, device=device)
        self.register_buffer("format_version", version)

    def _weights(self) -> tuple[Any, ...]:
        """The scheme's buffers and any bias. As attributes, each would cost a microsecond."""
        if not is_dynamo_compiling():
            try:
                tensors: tuple[Any, ...] = _GETTERS[self._scheme](self._buffers)
                return tensors[:-1] if tensors[-1] is None else tensors
            except KeyError:  # one has been made a parameter or a plain attribute
                pass
        tensors = tuple(getattr(self, name) for name in SCHEMES[self._scheme].buffers)
        return tensors if self.bias is None else (*tensors, self.bias)

    def _copy_from(self, weight: Any, bias: Any, rounded: Rounding) -> None:
        """A few outputs at a time, since float32 copies of them all would outweigh the layer."""
        self._float_type, scheme = weight.dtype, SCHEMES[self._scheme]
        outputs = max(len(weight) // _PARTS, _LEAST_PART // weight[0].numel(), 1)
        outputs = round_up(outputs, BLOCK) if scheme.input_block else outputs
        buffers = self._weights()[: len(scheme.buffers)]
        for first in range(0, len(weight), outputs):
            scheme.fill(buffers, first, weight.detach()[first : first + outputs].float(), rounded)
        if not self.weight_scale.isfinite().all():
            raise ArgumentValueError("its weight holds NaN or infinity")
        if bias is not None:
            self.bias.copy_(bias.detach())

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Follow `.to()`, `.half()` and their kin to a device, but not to a type or a layout."""

        def move(tensor: Any) -> Any:
            moved = fn(tensor)
            is_alike = moved.dtype == tensor.dtype and moved.stride() == tensor.stride()
            is_own = any(tensor is getattr(self, name) for name in own_buffers(self._scheme))
            return tensor.to(moved.device) if is_own and not is_alike else moved

        if self._float_type is not None:
            self._float_type = fn(self.weight_scale.new_empty(0, dtype=self._float_type)).dtype
        return super()._apply(move, recurse)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if f"{prefix}weight" in state_dict:
            raise ArgumentValueError(
                f"{prefix}weight is a float layer's, but this layer is quantised; load float "
                "weights before converting the model"
            )
        own_names = own_buffers(self._scheme)
        for name in _CODES:
            if prefix + name in state_dict and name not in own_names:
                raise ArgumentValueError(
                    f"{prefix}{name} is of another scheme than this layer's {self._scheme!r}; "
                    "convert the model with the scheme that it was saved in"
                )
        version = int(state_dict.get(f"{prefix}format_version", FORMAT_VERSION))
        if version != FORMAT_VERSION:
            raise ArgumentValueError(
                f"{prefix}format_version is {version}, but this pycutlass reads only version "
                f"{FORMAT_VERSION}; upgrade it"
            )
        for name, own in self.named_buffers(recurse=False):
            stored = state_dict.get(prefix + name, own)
            if name in own_names and stored.dtype != own.dtype:
                raise ArgumentTypeError(
                    f"{prefix}{name} has type {stored.dtype}, not {own.dtype}; store and load a "
                    "quantised layer's tensors without converting them"
                )
        # A checkpoint may come from a release whose `convert` dropped what a model had added.
        for key, value in self.state_dict(prefix=prefix).items():
            if key.removeprefix(prefix) not in (*own_names, PAIRS):
                state_dict.setdefault(key, value)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ArgumentValueError(f"{name} is {count!r}; it must be a positive int")


def check_model(model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; pass a torch.nn.Module")


def check_float_layer(layer: Any, expected: Any) -> None:
    if not isinstance(layer, expected):
        raise ArgumentTypeError(
            f"layer is a {type(layer).__name__}; pass a torch.nn.{expected.__name__}"
        )
    weight = layer.weight
    if type(weight) not in (torch.nn.Parameter, torch.Tensor) or weight.layout != torch.strided:
        raise ArgumentTypeError(
            f"its weight is a {type(weight).__name__}, not a plain dense tensor"
        )
    if weight.is_meta:
        raise ArgumentValueError("its weight is on the meta device, so it has no values")
    if weight.dtype not in FLOAT_TYPES:
        raise ArgumentTypeError(f"its weight is {weight.dtype}, not float16, bfloat16 or float32")
