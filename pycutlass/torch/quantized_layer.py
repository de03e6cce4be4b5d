"""What the layers share: a quantised weight, and the ways in which it stands in for a float one."""

from collections.abc import Callable, Iterator
from functools import cache
from operator import itemgetter
from typing import Any

import torch
from torch.compiler import is_compiling, is_dynamo_compiling

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError, Error
from pycutlass.torch import rounding, stored_form
from pycutlass.torch.schemes import BY_NAME, Parts, checked_scheme, scheme_named
from pycutlass.torch.stand_in import FrozenWeightError, StandIn

FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32)
# A parameter with no values, which follows `.to()`. It tells a model's type and device to code
# that asks its first parameter, and it is not stored.
MARKER = "float_type"


def own_buffers(scheme: str) -> tuple[str, ...]:
    return (*BY_NAME[scheme].buffers, "bias", "format_version")


@cache
def _getter(scheme: str) -> Callable[[Any], tuple[Any, ...]]:
    return itemgetter(*BY_NAME[scheme].buffers, "bias")


class QuantizedLayer(torch.nn.Module):
    _scheme = "w8a8"  # that of a pickle which names none
    _stack: tuple[int, ...] = ()  # the leading dimensions of several experts' layers in one
    # Whether a state_dict may have this layer's float weight, and whether that has inputs first.
    _takes_float_weight = _was_transposed = False

    def __init__(self, bias: bool, scheme: str, device: Any, dtype: Any) -> None:
        """Call it once `_shape` can be read."""
        torch.nn.Module.__init__(self)  # not PyTorch's layer's, which makes a float weight
        is_known = isinstance(scheme, str) and scheme in BY_NAME
        self._scheme = scheme if is_known else checked_scheme(scheme)
        self._mark(dtype, device)
        self._allocate(bias, device)

    @property
    def _shape(self) -> tuple[int, ...]:
        """The weight's, with outputs first."""
        raise NotImplementedError

    def _mark(self, dtype: Any, device: Any) -> None:
        marker = torch.empty(0, dtype=dtype, device=device)
        self._parameters[MARKER] = torch.nn.Parameter(marker, requires_grad=False)

    def _allocate(self, has_bias: bool, device: Any) -> None:
        scheme = BY_NAME[self._scheme]
        parts = (
            each for each in scheme.zeros(self._shape, device, self._stack) if each is not None
        )
        self._buffers.update(zip(scheme.buffers, parts, strict=True))
        bias = torch.zeros(self._shape[0], dtype=torch.float32, device=device)
        self._buffers["bias"] = bias if has_bias else None
        # A tensor, because safetensors drops a state_dict's metadata.
        version = torch.tensor(stored_form.VERSION, dtype=torch.int32, device=device)
        self._buffers["format_version"] = version

    def _weights(self) -> tuple[Any, ...]:
        """The scheme's buffers and any bias. As attributes, each would cost a microsecond."""
        if not is_dynamo_compiling():
            try:
                tensors: tuple[Any, ...] = _getter(self._scheme)(self._buffers)
                return tensors[:-1] if tensors[-1] is None else tensors
            except KeyError:  # one has been made a parameter or a plain attribute
                pass
        tensors = tuple(getattr(self, name) for name in BY_NAME[self._scheme].buffers)
        return tensors if self._own_bias is None else (*tensors, self._own_bias)

    def _parts(self) -> Parts:
        return BY_NAME[self._scheme].parts(self._weights())

    def _copy_from(self, weight: Any, bias: Any) -> None:
        """`weight` is in the float layer's layout. On the meta device, it is yet to be loaded."""
        self._takes_float_weight |= weight.is_meta
        if not weight.is_meta:
            self._quantize(weight, self._parts())
        if bias is not None:
            self._own_bias.copy_(bias.detach())

    def _quantize(self, weight: Any, parts: Parts) -> None:
        rounding.fill(BY_NAME[self._scheme], parts, weight.T if self._was_transposed else weight)

    def _dequantized(self, dtype: Any) -> Any:
        """In the layout of PyTorch's layer."""
        return BY_NAME[self._scheme].dequantized(self._parts(), self._shape[1], dtype)

    @property
    def _float_shape(self) -> tuple[int, ...]:
        return (*self._stack, *self._shape)

    @property
    def weight(self) -> Any:
        dtype, device = self._parameters[MARKER].dtype, self.format_version.device
        if is_compiling():
            return self._dequantized(dtype)
        return StandIn(lambda: self._dequantized(dtype), self._float_shape, dtype, device, False)

    @weight.setter
    def weight(self, _: Any) -> None:
        raise FrozenWeightError("replaced")

    @property
    def _own_bias(self) -> Any:
        return self._buffers["bias"] if "bias" in self._buffers else self._parameters.get("bias")

    @property
    def bias(self) -> Any:
        """It is kept in float32, but a parent that uses it needs its own type."""
        own, dtype = super().__getattr__("bias"), self._parameters[MARKER].dtype
        if own is None or own.dtype == dtype or "bias" in self._parameters:
            return own
        if is_compiling() or type(own) is not torch.Tensor:
            return own.to(dtype)
        return StandIn(lambda: own, own.shape, dtype, own.device, True)

    @bias.setter
    def bias(self, tensor: Any) -> None:
        self._buffers["bias"] = tensor

    def register_parameter(self, name: str, param: Any) -> None:
        if name in ("weight", "weight_orig"):  # pruning begins with the second
            raise FrozenWeightError("replaced")
        super().register_parameter(name, param)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """Libraries that offload or shard a module's own parameters look for them in its files."""
        for name, parameter in super().named_parameters(prefix, recurse, remove_duplicate):
            if recurse or parameter is not self._parameters[MARKER]:
                yield name, parameter

    def _in_training(self, result: Any) -> Any:
        """Whoever unfroze the layer expects it to learn, as PEFT does of `modules_to_save`."""
        if self._parameters[MARKER].requires_grad and result.requires_grad and not is_compiling():
            result.register_hook(_refuse_training)
        return result

    def __prepare_scriptable__(self) -> Any:
        raise Error("torch.jit.script cannot compile a quantised layer; use torch.export instead")

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Follow `.to()`, `.half()` and their kin to a device, but not to a type or a layout."""
        own = {id(self._buffers.get(name)) for name in own_buffers(self._scheme)}

        def move(tensor: Any) -> Any:
            moved = fn(tensor)
            is_alike = moved.dtype == tensor.dtype and moved.stride() == tensor.stride()
            return tensor.to(moved.device) if id(tensor) in own and not is_alike else moved

        return super()._apply(move, recurse)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in (MARKER, "weight"):  # it has the second only while a plan shards it
            destination.pop(prefix + name, None)
        stored_form.store(self, destination, prefix)
        stored_form.guard_against_plain_loading(self, destination, prefix)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        stored_form.prepare_to_load(self, state_dict, prefix)
        # A checkpoint may come from a release whose `convert` dropped what a model had added.
        extras = self._parameters | self._buffers
        for name in (*own_buffers(self._scheme), *self._non_persistent_buffers_set):
            extras.pop(name, None)
        for name, child in self.named_children():
            extras |= child.state_dict(prefix=f"{name}.")
        for key, value in extras.items():
            if value is not None:
                state_dict.setdefault(prefix + key, value)
        super()._load_from_state_dict(state_dict, prefix, *rest)
        stored_form.rename_missing(rest[2], prefix)
        if (marker := self._parameters[MARKER]).device != (device := self._weights()[0].device):
            self._mark(marker.dtype, device)

    def __getstate__(self) -> dict[str, Any]:
        stored_form.store(self, buffers := dict(self._buffers), "")
        return {**super().__getstate__(), "_buffers": buffers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        scheme_named(self._scheme)
        stored_form.restore(self, self._buffers, "")
        if MARKER not in self._parameters:
            dtype = self.__dict__.pop("_float_type", None) or torch.float32
            self._mark(dtype, self.format_version.device)


def _refuse_training(gradient: Any) -> None:
    raise FrozenWeightError("trained, so leave its requires_grad off")


def check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ArgumentValueError(f"{name} is {count!r}; it must be a positive int")


def check_model(model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise ArgumentTypeError(f"model has type {type(model).__name__}; pass a torch.nn.Module")


def check_float_layer(layer: Any, expected: Any) -> None:
    if isinstance(layer, QuantizedLayer):
        raise ArgumentTypeError("layer is quantised already; pass the float one")
    if not isinstance(layer, expected):
        raise ArgumentTypeError(
            f"layer has type {type(layer).__name__}; pass a torch.nn.{expected.__name__}"
        )
    check_float_weight(layer.weight)


def check_float_weight(weight: Any) -> None:
    if type(weight) not in (torch.nn.Parameter, torch.Tensor) or weight.layout != torch.strided:
        raise ArgumentTypeError(
            f"its weight has type {type(weight).__name__}, not a plain dense tensor"
        )
    if weight.dtype not in FLOAT_TYPES:
        raise ArgumentTypeError(f"its weight is {weight.dtype}, not float16, bfloat16 or float32")
