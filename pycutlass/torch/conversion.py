"""`convert`: a model's float layers replaced by quantised ones, wherever that is safe."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from pycutlass.model.errors import Error
from pycutlass.torch import device_hooks, float_layers
from pycutlass.torch.experts import Experts
from pycutlass.torch.fusion import fuse
from pycutlass.torch.quantized_layer import QuantizedLayer, check_model
from pycutlass.torch.schemes import checked_scheme
from pycutlass.torch.survey import FORWARD_HOOKS, Survey, checked_names, is_within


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
    """Replace the model's linear layers, convolutions and experts, and say which were left and why.

    `skip` names modules to leave alone, with everything inside them. `scheme` is "w8a8", "w8a16",
    "w4a16", "fp8" or "fp8-block".
    """
    check_model(model)
    skip, report = checked_names(skip, model), Conversion([], {}, [], checked_scheme(scheme))
    # Only names are kept, so that each float layer is freed as soon as it is replaced.
    for names, reason, was_float in _verdicts(Survey(model, skip, scheme)):
        try:
            reason = reason or _replace(model, names, scheme, was_float)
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
    report.fused.extend(finish(model, skip))
    return report


def _verdicts(survey: Survey) -> list[tuple[list[str], str | None, bool]]:
    return [(*each, survey.has_stayed_float_before(each[0][0])) for each in survey.verdicts()]


def finish(model: Any, skip: set[str]) -> list[str]:
    """Makes transformers' models ready to be saved, and fuses. Returns the fused modules' names."""
    pretrained = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    for module in model.modules():
        is_ours = isinstance(module, pretrained) and not getattr(module, "hf_quantizer", None)
        if is_ours and any(isinstance(each, QuantizedLayer) for each in module.modules()):
            from pycutlass.torch.checkpoints.saving import Saver

            module.hf_quantizer = Saver()
    return [name for name, it in model.named_modules() if not is_within(name, skip) and fuse(it)]


def _replace(model: Any, names: list[str], scheme: str, was_float: bool) -> str | None:
    """Returns the reason, if it cannot."""
    layer = model.get_submodule(names[0])
    try:
        with device_hooks.loaded(layer):
            quantized = float_layers.quantized(layer, scheme)
    except Error as error:
        return str(error)
    if was_float:
        quantized._takes_float_weight = True
    if hook := device_hooks.hook_of(layer):
        device_hooks.carry(hook, quantized)
    put_in_place(model, names, quantized)
    return None


def put_in_place(model: Any, names: list[str], quantized: Any) -> None:
    layer = model.get_submodule(names[0])
    if not isinstance(quantized, Experts):
        _carry_extras(layer, quantized)
    for name in names:
        parent, _, child = name.rpartition(".")
        model.get_submodule(parent).register_module(child, quantized.train(layer.training))


def _carry_extras(layer: Any, quantized: Any) -> None:
    """Whatever a model has added to a layer, it may read later."""

    def extras(members: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, member in members.items():
            if name not in device_hooks.ATTRIBUTES and not hasattr(quantized, name):
                yield name, member

    for name, parameter in extras(layer._parameters):
        quantized.register_parameter(name, parameter)
    for name, buffer in extras(layer._buffers):
        quantized.register_buffer(name, buffer, name not in layer._non_persistent_buffers_set)
    for name, child in extras(layer._modules):
        quantized.register_module(name, child)
    vars(quantized).update(extras(vars(layer)))
    # Only a sharded layer still has hooks here.
    vars(quantized).update({k: it for k, it in vars(layer).items() if k.startswith(FORWARD_HOOKS)})
