"""`convert`: a model's float layers replaced by int8 ones, wherever that is safe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError, Error
from pycutlass.torch.conv2d import Conv2d
from pycutlass.torch.int8_layer import OWN_BUFFERS
from pycutlass.torch.linear import Linear
from pycutlass.torch.weight_readers import layers_read_by

_INT8_CLASSES: dict[Any, Any] = {torch.nn.Linear: Linear, torch.nn.Conv2d: Conv2d}
_HOOKS = (
    *("_forward_hooks", "_forward_pre_hooks", "_state_dict_hooks", "_state_dict_pre_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)


@dataclass(frozen=True)
class Conversion:
    """Layers by their names in `named_modules`."""

    converted: list[str]
    left_alone: dict[str, str]  # with the reason

    def __str__(self) -> str:
        counts = f"{len(self.converted)} converted to int8, {len(self.left_alone)} left alone"
        reasons = (f"  {name or '(the model)'}: {why}" for name, why in self.left_alone.items())
        return "\n".join((counts, *reasons))


def convert(model: Any, *, skip: Iterable[str] = ()) -> Conversion:
    """Replace the model's Linear and Conv2d layers in place, and say which were left and why.

    `skip` names modules to leave alone, with everything inside them.
    """
    if not isinstance(model, torch.nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; pass a torch.nn.Module")
    survey = _Survey(model, skip)
    report = Conversion([], {})
    replacements = {}
    for layer, names in survey.names.items():
        if not _has_weight_matrix(layer):
            continue
        reason = next(survey.objections(layer), None)
        if reason is None:
            try:
                int8_layer = _INT8_CLASSES[type(layer)].from_float(layer).train(layer.training)
            except Error as error:
                reason = str(error)
            else:
                _carry_extras(layer, int8_layer)
                replacements.update(dict.fromkeys(names, int8_layer))
        if reason is None:
            report.converted.extend(names)
        else:
            report.left_alone.update(dict.fromkeys(names, reason))
    # Only now, so that running out of memory leaves the model as it was.
    for name, int8_layer in replacements.items():
        parent, _, child = name.rpartition(".")
        replacements.get(parent, survey.modules[parent]).register_module(child, int8_layer)
    return report


def _carry_extras(layer: Any, int8_layer: Any) -> None:
    """Whatever a model has added to a layer, it may read later."""

    def extras(members: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, member in members.items():
            if name != "weight" and not hasattr(int8_layer, name):
                yield name, member

    for name, parameter in extras(layer._parameters):
        int8_layer.register_parameter(name, parameter)
    for name, buffer in extras(layer._buffers):
        int8_layer.register_buffer(name, buffer, name not in layer._non_persistent_buffers_set)
    for name, child in extras(layer._modules):
        int8_layer.register_module(name, child)
    vars(int8_layer).update(extras(vars(layer)))


def _has_weight_matrix(module: Any) -> bool:
    return isinstance(module, tuple(_INT8_CLASSES)) or any(
        # Under another name, a shape such as (1, 1, n) is only a vector made ready to broadcast.
        sum("weight" in name or size > 1 for size in parameter.shape) > 1
        for name, parameter in module.named_parameters(recurse=False)
        if not torch.nn.parameter.is_lazy(parameter)
    )


class _Survey:
    """How a model holds its layers. A shared module has several names."""

    def __init__(self, model: Any, skip: Iterable[str]) -> None:
        self.modules = dict(model.named_modules(remove_duplicate=False))
        self.names: dict[Any, list[str]] = defaultdict(list)
        for name, module in self.modules.items():
            self.names[module].append(name)
        self._owners = defaultdict(list)
        for module in self.names:
            for parameter in module.parameters(recurse=False):
                self._owners[id(parameter)].append(module)
        self._layers_read_by = cache(layers_read_by)
        self._skip = self._checked_names(skip)

    def _checked_names(self, skip: Any) -> set[str]:
        if isinstance(skip, str) or not isinstance(skip, Iterable):
            raise ArgumentTypeError(f"skip is {skip!r}; pass a list of modules' names")
        names = list(skip)
        for name in names:
            if not isinstance(name, str) or name not in self.modules:
                raise ArgumentValueError(
                    f"skip has {name!r}, which is not a name in model.named_modules()"
                )
        return set(names)

    def objections(self, layer: Any) -> Iterator[str]:
        """Reasons to leave it alone, beyond those that `from_float` finds. Only the first holds."""
        names = self.names[layer]
        if any(self._skip.intersection((name, *_ancestors(name))) for name in names):
            yield "it is in skip"
        if not isinstance(layer, tuple(_INT8_CLASSES)):
            yield f"{type(layer).__name__} has no int8 form"
        if type(layer) not in _INT8_CLASSES:
            yield f"{type(layer).__name__} is a subclass, which may compute something else"
        if "" in names:
            yield "the model itself cannot be replaced in place; use from_float"
        if any(getattr(layer, hooks) for hooks in _HOOKS) or "forward" in vars(layer):
            yield "it has hooks or a replaced forward, which would be lost"
        for name in OWN_BUFFERS:
            if name != "bias" and hasattr(layer, name):
                yield f"it already has a {name}, which an int8 layer would replace"
        for name in names:
            for ancestor in _ancestors(name):
                reader: type = type(self.modules[ancestor])
                if name.rpartition(".")[2] in self._layers_read_by(reader):
                    yield f"{reader.__name__} reads its weight directly"
        for owner in self._owners[id(layer.weight)]:
            if owner is not layer:
                yield f"its weight is tied to {self.names[owner][0] or 'the model'}"
        if isinstance(layer, torch.nn.Conv2d) and 1 < layer.groups == layer.in_channels:
            yield "it is depthwise, which is too little work for a matrix product"


def _ancestors(name: str) -> Iterator[str]:
    while name:
        name = name.rpartition(".")[0]
        yield name
