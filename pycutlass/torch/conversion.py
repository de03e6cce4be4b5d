"""`convert`: a model's float layers replaced by quantised ones, wherever that is safe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError, Error
from pycutlass.torch.conv2d import Conv2d
from pycutlass.torch.fusion import fuse
from pycutlass.torch.linear import Linear
from pycutlass.torch.quantized_layer import check_model, own_buffers
from pycutlass.torch.schemes import scheme_named
from pycutlass.torch.weight_readers import layers_read_by

_OUR_CLASSES: dict[Any, Any] = {torch.nn.Linear: Linear, torch.nn.Conv2d: Conv2d}
_HOOKS = (
    *("_forward_hooks", "_forward_pre_hooks", "_state_dict_hooks", "_state_dict_pre_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)


@dataclass(frozen=True)
class Conversion:
    """Layers by their names in `named_modules`."""

    converted: list[str]
    left_alone: dict[str, str]  # with the reason
    fused: list[str] = field(default_factory=list)  # modules that hold such layers
    scheme: str = "w8a8"

    def __str__(self) -> str:
        form = "int8" if self.scheme == "w8a8" else self.scheme
        counts = f"{len(self.converted)} converted to {form}, {len(self.left_alone)} left alone"
        counts += f", {len(self.fused)} modules fused" if self.fused else ""
        reasons = (f"  {name or '(the model)'}: {why}" for name, why in self.left_alone.items())
        return "\n".join((counts, *reasons))


def convert(model: Any, *, skip: Iterable[str] = (), scheme: str = "w8a8") -> Conversion:
    """Replace the model's Linear and Conv2d layers in place, and say which were left and why.

    `skip` names modules to leave alone, with everything inside them. `scheme` is "w8a8", "w8a16",
    "w4a16", "fp8" or "fp8-block".
    """
    check_model(model)
    skip, report = _checked_names(skip, model), Conversion([], {}, [], scheme_named(scheme).name)
    # Only names are kept, so that each float layer is freed as soon as it is replaced.
    for names, reason in _Survey(model, skip, scheme).verdicts():
        try:
            reason = reason or _replace(model, names, scheme)
        except (torch.OutOfMemoryError, MemoryError) as error:
            error.add_note(
                f"pycutlass converted {len(report.converted)} layers before {names[0]}. The model "
                "works as it is; free some memory and call convert again to do the rest."
            )
            raise
        if reason is None:
            report.converted.extend(names)
        else:
            report.left_alone.update(dict.fromkeys(names, reason))
    for name, module in model.named_modules():
        if not _is_within(name, skip) and fuse(module):
            report.fused.append(name)
    return report


def _checked_names(skip: Any, model: Any) -> set[str]:
    if isinstance(skip, str) or not isinstance(skip, Iterable):
        raise ArgumentTypeError(f"skip is {skip!r}; pass a list of modules' names")
    names, modules = list(skip), dict(model.named_modules(remove_duplicate=False))
    for name in names:
        if not isinstance(name, str) or name not in modules:
            raise ArgumentValueError(
                f"skip has {name!r}, which is not a name in model.named_modules()"
            )
    return set(names)


def _replace(model: Any, names: list[str], scheme: str) -> str | None:
    """Returns the reason, if it cannot."""
    layer = model.get_submodule(names[0])
    named = {} if scheme == "w8a8" else {"scheme": scheme}  # only Linear has others
    try:
        quantized = _OUR_CLASSES[type(layer)].from_float(layer, **named).train(layer.training)
    except Error as error:
        return str(error)
    _carry_extras(layer, quantized)
    for name in names:
        parent, _, child = name.rpartition(".")
        model.get_submodule(parent).register_module(child, quantized)
    return None


def _carry_extras(layer: Any, quantized: Any) -> None:
    """Whatever a model has added to a layer, it may read later."""

    def extras(members: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, member in members.items():
            if name != "weight" and not hasattr(quantized, name):
                yield name, member

    for name, parameter in extras(layer._parameters):
        quantized.register_parameter(name, parameter)
    for name, buffer in extras(layer._buffers):
        quantized.register_buffer(name, buffer, name not in layer._non_persistent_buffers_set)
    for name, child in extras(layer._modules):
        quantized.register_module(name, child)
    vars(quantized).update(extras(vars(layer)))


def _has_weight_matrix(module: Any) -> bool:
    return isinstance(module, tuple(_OUR_CLASSES)) or any(
        # Under another name, a shape such as (1, 1, n) is only a vector made ready to broadcast.
        sum("weight" in name or size > 1 for size in parameter.shape) > 1
        for name, parameter in module.named_parameters(recurse=False)
        if not torch.nn.parameter.is_lazy(parameter)
    )


class _Survey:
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
        if any(_is_within(name, self._skip) for name in names):
            yield "it is in skip"
        if not isinstance(layer, tuple(_OUR_CLASSES)):
            yield f"{type(layer).__name__} has no int8 form"
        if isinstance(layer, torch.nn.Conv2d) and self._scheme != "w8a8":
            yield f"convolutions have no {self._scheme} form; convert again with w8a8 for those"
        if type(layer) not in _OUR_CLASSES:
            yield f"{type(layer).__name__} is a subclass, which may compute something else"
        if "" in names:
            yield "the model itself cannot be replaced in place; use from_float"
        if any(getattr(layer, hooks) for hooks in _HOOKS) or "forward" in vars(layer):
            yield "it has hooks or a replaced forward, which would be lost"
        for name in own_buffers(self._scheme):
            if name != "bias" and hasattr(layer, name):
                yield f"it already has a {name}, which a quantised layer would replace"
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


def _is_within(name: str, modules: set[str]) -> bool:
    return not modules.isdisjoint((name, *_ancestors(name)))


def _ancestors(name: str) -> Iterator[str]:
    while name:
        name = name.rpartition(".")[0]
        yield name
