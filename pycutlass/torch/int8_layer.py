"""What Linear and Conv2d share: an int8 weight with float32 scales, and its stored form."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError

FORMAT_VERSION = 1
OWN_BUFFERS = ("weight_int8", "weight_scale", "bias", "format_version")
_LARGEST = 127
_LONGEST_SUM = (2**31 - 1) // _LARGEST**2
_PARTS, _LEAST_PART = 32, 2**16
FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32)


class Int8Layer(torch.nn.Module):
    """It has no `weight`, so that code which reads one fails instead of using unscaled integers."""

    _float_type: Any = None  # the float layer's, as `.to()` would have changed it since

    def __init__(self, shape: tuple[int, ...], bias: bool, device: Any) -> None:
        """`shape` is the weight's, with output channels first."""
        super().__init__()
        if prod(shape[1:]) > _LONGEST_SUM:
            raise ArgumentValueError(
                f"each output sums {prod(shape[1:]):,} products, which could overflow int32; "
                f"the limit is {_LONGEST_SUM:,}"
            )
        vector = {"size": shape[:1], "dtype": torch.float32, "device": device}
        self.register_buffer("weight_int8", torch.zeros(shape, dtype=torch.int8, device=device))
        self.register_buffer("weight_scale", torch.ones(**vector))
        self.register_buffer("bias", torch.zeros(**vector) if bias else None)
        # A tensor, because safetensors drops a state_dict's metadata.
        version = torch.tensor(FORMAT_VERSION, dtype=torch.int32, device=device)
        self.register_buffer("format_version", version)

    def _weights(self) -> tuple[Any, ...]:
        """The weight, its scales and any bias. As attributes, each would cost a microsecond."""
        try:
            buffers = self._buffers
            weight, scale, bias = buffers["weight_int8"], buffers["weight_scale"], buffers["bias"]
        except KeyError:  # one has been made a parameter or a plain attribute
            weight, scale, bias = self.weight_int8, self.weight_scale, self.bias
        return (weight, scale) if bias is None else (weight, scale, bias)

    def _copy_from(self, weight: Any, bias: Any, rounded: Callable[[Any], Any]) -> None:
        """A few outputs at a time, since float32 copies of them all would outweigh the layer."""
        self._float_type = weight.dtype
        outputs = max(len(weight) // _PARTS, _LEAST_PART // weight[0].numel(), 1)
        tensors = (weight.detach(), self.weight_int8, self.weight_scale)
        for part, integers, kept in zip(*(each.split(outputs) for each in tensors), strict=True):
            rows = part.flatten(1).float()
            scales = rows.abs().amax(dim=1) / _LARGEST
            kept.copy_(torch.where(scales == 0, 1, scales))
            steps = (rows / kept[:, None]).clamp_(-_LARGEST, _LARGEST)
            integers.copy_(rounded(steps.reshape(part.shape)))
        if not self.weight_scale.isfinite().all():
            raise ArgumentValueError("its weight holds NaN or infinity")
        if bias is not None:
            self.bias.copy_(bias.detach())

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Follow `.to()`, `.half()` and their kin to a device, but not to a type or a layout."""

        def move(tensor: Any) -> Any:
            moved = fn(tensor)
            is_alike = moved.dtype == tensor.dtype and moved.stride() == tensor.stride()
            is_own = any(tensor is getattr(self, name) for name in OWN_BUFFERS)
            return tensor.to(moved.device) if is_own and not is_alike else moved

        if self._float_type is not None:
            self._float_type = fn(self.weight_scale.new_empty(0, dtype=self._float_type)).dtype
        return super()._apply(move, recurse)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if f"{prefix}weight" in state_dict:
            raise ArgumentValueError(
                f"{prefix}weight is a float layer's, but this layer is int8; load float weights "
                "before converting the model"
            )
        version = int(state_dict.get(f"{prefix}format_version", FORMAT_VERSION))
        if version != FORMAT_VERSION:
            raise ArgumentValueError(
                f"{prefix}format_version is {version}, but this pycutlass reads only version "
                f"{FORMAT_VERSION}; upgrade it"
            )
        for name, own in self.named_buffers(recurse=False):
            stored = state_dict.get(prefix + name, own)
            if name in OWN_BUFFERS and stored.dtype != own.dtype:
                raise ArgumentTypeError(
                    f"{prefix}{name} has type {stored.dtype}, not {own.dtype}; store and load an "
                    "int8 layer's tensors without converting them"
                )
        # A checkpoint may come from a release whose `convert` dropped what a model had added.
        for key, value in self.state_dict(prefix=prefix).items():
            if key.removeprefix(prefix) not in OWN_BUFFERS:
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
