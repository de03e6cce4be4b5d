"""Which of a model's layers can be replaced, and why the others cannot."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import torch

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.torch import device_hooks, sharding
from pycutlass.torch.experts import holds_experts
from pycutlass.torch.float_layers import has_quantized_form
from pycutlass.torch.quantized_layer import MARKER, QuantizedLayer, own_buffers
from pycutlass.torch.weight_readers import layers_read_by

_PYTORCHS = (torch.nn.Linear, torch.nn.Conv2d)
FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_STATE_HOOKS = (
    *("_state_dict_hooks", "_state_dict_pre_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)


def checked_list(skip: Any) -> list[str]:
    if isinstance(skip, str) or not isinstance(skip, Iterable):
        raise ArgumentTypeError(f"skip is {skip!r}; pass a list of modules' names")
    return list(skip)


def checked_names(skip: Any, model: Any) -> set[str]:
    names, modules = checked_list(skip), dict(model.named_modules(remove_duplicate=False))
    for name in names:
        if not isinstance(name, str) or name not in modules:
            raise ArgumentValueError(
                f"skip has {name!r}, which is not a name in model.named_modules()"
            )
    return set(names)


def _has_weight_matrix(module: Any) -> bool:
    if isinstance(module, QuantizedLayer):
        return False
    return isinstance(module, _PYTORCHS) or any(
        # Under another name, a shape such as (1, 1, n) is only a vector made ready to broadcast.
        sum("weight" in name or size > 1 for size in parameter.shape) > 1
        for name, parameter in module.named_parameters(recurse=False)
        if not torch.nn.parameter.is_lazy(parameter)
    )


class Survey:
    """How a model holds its layers. A shared module has several names."""

    def __init__(self, model: Any, skip: set[str], scheme: str) -> None:
        self.modules = dict(model.named_modules(remove_duplicate=False))
        self.names: dict[Any, list[str]] = defaultdict(list)
        for name, module in self.modules.items():
            self.names[module].append(name)
        self._owners = defaultdict(list)
        for module in self.names:
            for parameter in module.parameters(recurse=False):
                self._owners[id(parameter)].append(module)
        self._layers_read_by = cache(layers_read_by)
        self._skip, self._scheme = skip, scheme

    def verdicts(self) -> list[tuple[list[str], str | None]]:
        """The names of each layer with a weight matrix, and any reason to leave it alone."""
        layers = filter(_has_weight_matrix, self.names)
        return [(self.names[layer], next(self._objections(layer), None)) for layer in layers]

    def _objections(self, layer: Any) -> Iterator[str]:
        """Reasons to leave it alone, beyond those that `from_float` finds. Only the first holds."""
        names = self.names[layer]
        if any(is_within(name, self._skip) for name in names):
            yield "it is in skip"
        if not (has_quantized_form(layer) or isinstance(layer, _PYTORCHS)):
            yield f"{type(layer).__name__} has no int8 form"
        if isinstance(layer, torch.nn.Conv2d) and self._scheme != "w8a8":
            yield f"convolutions have no {self._scheme} form; convert again with w8a8 for those"
        if not has_quantized_form(layer):
            yield f"{type(layer).__name__} is a subclass, which may compute something else"
        if "" in names:
            yield "the model itself cannot be replaced in place; use from_float"
        yield from _objections_to_hooks(layer)
        for name in (*own_buffers(self._scheme), MARKER):
            if name != "bias" and hasattr(layer, name):
                yield f"it already has a {name}, which a quantised layer would replace"
        for name in names:
            for ancestor in _ancestors(name):
                path = name.removeprefix(f"{ancestor}.").split(".")
                yield from self._objections_of(self.modules[ancestor], path, layer)
        for weight in layer.parameters() if holds_experts(layer) else [layer.weight]:
            for owner in self._owners[id(weight)]:
                if owner is not layer:
                    yield f"its weight is tied to {self.names[owner][0] or 'the model'}"
        if isinstance(layer, torch.nn.Conv2d) and 1 < layer.groups == layer.in_channels:
            yield "it is depthwise, which is too little work for a matrix product"

    def _objections_of(self, ancestor: Any, path: list[str], layer: Any) -> Iterator[str]:
        reader: type = type(ancestor)
        if path[0] in getattr(ancestor, "adapter_layer_names", ()):
            yield "it is part of a PEFT adapter, which is to be trained"
        if path[0] == "base_layer" and hasattr(ancestor, "parameter_name"):
            yield "a PEFT adapter adds to its weight in every call"
        if device_hooks.offloads_its_children(ancestor):
            yield f"{reader.__name__} is offloaded as a whole, with its weight"
        reads_values = self._layers_read_by(reader).get(path[-1])
        if reads_values or (reads_values is False and isinstance(layer, torch.nn.Conv2d)):
            yield f"{reader.__name__} reads its weight directly"

    def has_stayed_float_before(self, name: str) -> bool:
        """Whether a state_dict from an earlier release has this layer's float weight."""
        layer = self.modules[name]
        readers: list[type] = [type(self.modules[each]) for each in _ancestors(name)]
        is_read = any(name.rpartition(".")[2] in self._layers_read_by(it) for it in readers)
        return is_read or "forward" in vars(layer) or bool(layer._forward_hooks)


def _objections_to_hooks(layer: Any) -> Iterator[str]:
    """Those of a `device_map` and of `parallelize_module` move to the new layer."""
    is_sharded = any(map(sharding.is_distributed, layer.parameters(recurse=False)))
    if is_sharded and "forward" in vars(layer):
        yield "transformers has sharded it; give the plan to pycutlass.torch.from_pretrained"
    kinds = _STATE_HOOKS if is_sharded else _STATE_HOOKS + FORWARD_HOOKS
    has_own_forward = "forward" in vars(layer) and device_hooks.hook_of(layer) is None
    if has_own_forward or any(getattr(layer, hooks) for hooks in kinds):
        yield "it has hooks or a replaced forward, which would be lost"


def is_within(name: str, modules: set[str]) -> bool:
    return not modules.isdisjoint((name, *_ancestors(name)))


def _ancestors(name: str) -> Iterator[str]:
    while name:
        name = name.rpartition(".")[0]
        yield name
