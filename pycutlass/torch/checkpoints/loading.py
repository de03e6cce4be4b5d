"""How transformers is made to build a model with our layers, through its quantizer interface.

It sees those layers without their weights, and loads, places and shards all else. Then each layer
is filled on its own device, straight from the files.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers.quantizers import register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from pycutlass.model.errors import ArgumentValueError, Error
from pycutlass.torch import conversion, device_hooks, float_layers, sharding
from pycutlass.torch.checkpoints.codes import unsupported
from pycutlass.torch.checkpoints.reading import Reader, format_of, naming
from pycutlass.torch.checkpoints.saving import Saver
from pycutlass.torch.checkpoints.shards import Shards
from pycutlass.torch.checkpoints.sources import Source, sources_in
from pycutlass.torch.experts import ROLES, Experts, holds_experts
from pycutlass.torch.quantized_layer import MARKER, QuantizedLayer
from pycutlass.torch.schemes import BY_NAME
from pycutlass.torch.survey import Survey, checked_names, is_within

_SMALL = ("bias", "format_version")


@dataclass(kw_only=True)
class Request(QuantizationConfigMixin):
    scheme: str | None
    skip: list[str]
    source_config: dict[str, Any] | None
    key_mapping: Any
    quant_method: str = "pycutlass"


class Loader(Saver):
    def __init__(self, request: Request, **options: Any) -> None:
        super().__init__()
        self.quantization_config, self.pre_quantized = request, False
        self._device_map: Mapping[str, Any] = {"": "cpu"}
        self._sizes: dict[str, int] = {}  # of each layer, by its marker's name
        self._layers: dict[str, QuantizedLayer] = {}

    def validate_environment(self, *arguments: Any, device_map: Any = None, **options: Any) -> None:
        if isinstance(device_map, dict):  # a word such as "auto" comes back here once it is one
            self._device_map = device_map

    def param_element_size(self, model: Any, param_name: str, param: Any) -> float:
        return self._sizes.get(param_name) or param.element_size()

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: Any, **options: Any
    ) -> None:
        request, shards = self.quantization_config, Shards(checkpoint_files)
        self._reader = Reader(shards, format_of(request.source_config), request.scheme)
        self._sources = sources_in(shards.paths_by_key, model, request.key_mapping)
        self._is_distributed = getattr(model.config, "distributed_config", None) is not None
        skip = checked_names(request.skip, model)
        is_quantized = self._reader.is_quantized
        quantized = [name for name, own in self._sources.items() if any(map(is_quantized, own))]
        self._is_float = not quantized
        if quantized:
            replacements = self._for_quantized(model, quantized, skip)
        else:
            replacements = self._for_float(model, request.scheme or "w8a8", skip)
        for name, module in replacements.items():
            conversion.put_in_place(model, [name], module)
            for part, layer in module.named_modules(prefix=name):
                layer._is_hf_initialized = True
                if isinstance(layer, QuantizedLayer):
                    self._empty(part, layer)
        prefix = f"{model.base_model_prefix}."
        ours = {rf"(^|\.){re.escape(name.removeprefix(prefix))}\." for name in replacements}
        ours.update(model._keys_to_ignore_on_load_unexpected or ())
        model._keys_to_ignore_on_load_unexpected = ours

    def _for_float(self, model: Any, scheme: str, skip: set[str]) -> dict[str, Any]:
        """Any others load as floats, and `convert` sees to them."""
        tied = {*model.all_tied_weights_keys.keys(), *model.all_tied_weights_keys.values()}
        replacements = {}
        for (name, *others), reason in Survey(model, skip, scheme).verdicts():
            layer = model.get_submodule(name)
            parts = [f"{name}.{role}" for role in ROLES] if holds_experts(layer) else [name]
            is_plain = all(
                part in self._sources and self._sources[part][0].keys.keys() <= {"weight", "bias"}
                for part in parts
            )
            is_left = self._is_distributed and holds_experts(layer)
            if is_plain and not (reason or others or is_left or f"{name}.weight" in tied):
                try:
                    replacements[name] = float_layers.quantized(layer, scheme)
                except Error:
                    continue
        return replacements

    def _for_quantized(self, model: Any, names: list[str], skip: set[str]) -> dict[str, Any]:
        modules, replacements = dict(model.named_modules()), {}
        for name in names:
            parent = name.rpartition(".")[0]
            title = next(filter(self._reader.is_quantized, self._sources[name])).name
            if is_within(name, skip):
                raise ArgumentValueError(f"skip covers {name}, but the files have it quantised")
            if holds_experts(modules.get(parent)):
                if parent not in replacements:
                    replacements[parent] = self._experts(parent, modules[parent])
            elif name and float_layers.has_quantized_form(layer := modules.get(name)):
                scheme = self._scheme_for(name, float_layers.shape_of(layer))
                with naming(name):
                    replacements[name] = float_layers.quantized(layer, scheme)
            elif name in modules or not name or re.search(r"\.experts\b", name):
                raise unsupported(f"quantised weights in {title}")
        return replacements

    def _experts(self, name: str, module: Any) -> Experts:
        if self._is_distributed:
            raise unsupported("quantised experts, and a plan that would shard them")
        _, width, inner = module.down_proj.shape
        shapes = zip(ROLES, [(inner, width), (inner, width), (width, inner)], strict=True)
        schemes = [self._scheme_for(f"{name}.{role}", shape) for role, shape in shapes]
        if any(BY_NAME[each].has_input_zero_point for each in schemes):
            raise unsupported("experts whose inputs have zero points")
        return Experts(module, schemes, "meta")

    def _scheme_for(self, name: str, shape: tuple[int, ...]) -> str:
        if name not in self._sources:
            raise ArgumentValueError(f"the files have nothing for {name}")
        return self._reader.scheme_for(name, self._sources[name], shape)

    def _empty(self, name: str, layer: Any) -> None:
        """Its marker stands for its size. A plan shards a float weight, and so says how to."""
        self._layers[name], dtype = layer, layer.weight.dtype
        buffers = (layer._buffers.pop(each) for each in BY_NAME[layer._scheme].buffers)
        self._sizes[f"{name}.{MARKER}"] = sum(each.nbytes for each in buffers)
        layer._non_persistent_buffers_set.update(_SMALL)
        layer._parameters[MARKER] = torch.nn.Parameter(torch.empty(1, dtype=dtype, device="cpu"))
        if self._is_distributed and isinstance(layer, torch.nn.Linear):
            layer._parameters["weight"] = torch.nn.Parameter(
                torch.empty(layer._shape, device="meta")
            )

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> None:
        request = self.quantization_config
        bases = {BY_NAME[layer._scheme].base for layer in self._layers.values()}
        if not self._is_float and request.scheme not in (None, *bases):
            raise ArgumentValueError(
                f"scheme is {request.scheme!r}, but the checkpoint is quantised already, to "
                f"{' and '.join(sorted(bases))}, and keeps its codes; leave scheme out"
            )
        # The largest first, while there is most room for its temporaries.
        for name in sorted(self._layers, key=lambda name: -self._sizes[f"{name}.{MARKER}"]):
            self._fill(name, self._layers[name])
        del model.hf_quantizer, model.config.quantization_config, model.quantization_method
        model.is_quantized = False  # or transformers would refuse `.half()` and the like
        if self._is_float:
            conversion.convert(model, skip=request.skip, scheme=request.scheme or "w8a8")
        else:
            conversion.finish(model, set(request.skip))

    def _fill(self, name: str, layer: Any) -> None:
        sources: list[Source] = self._sources[name]
        planned = layer._parameters.pop("weight", None)
        device, is_offloaded = device_hooks.place_of(name, self._device_map)
        layer._non_persistent_buffers_set.difference_update(_SMALL)
        layer._mark(layer.weight.dtype, device)
        layer._allocate(layer._own_bias is not None, device)
        self._reader.fill(name, layer, sources)
        if sharding.is_distributed(planned):
            with naming(name):
                sharding.shard(layer, sharding.sharding_of(planned), source_rank=None)
        if is_offloaded:
            device_hooks.offload(layer, device)


register_quantizer(Request.quant_method)(Loader)
