"""What `save_pretrained` writes for a model with our layers: compressed-tensors' format.

A layer that the format cannot hold keeps the tensors of its `state_dict`, beside a `weight` that
makes any other loader fail.
"""

import json
import re
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from transformers.quantizers import HfQuantizer

from pycutlass.torch import device_hooks, sharding, stored_form
from pycutlass.torch.checkpoints import compressed_tensors
from pycutlass.torch.checkpoints.shards import SCHEMES_KEY
from pycutlass.torch.checkpoints.sources import experts_names
from pycutlass.torch.conv2d import Conv2d
from pycutlass.torch.quantized_layer import QuantizedLayer, own_buffers
from pycutlass.torch.schemes import BY_NAME, Scheme


class Saver(HfQuantizer):
    """Pickled models name this class: keep its name and its module."""

    is_trainable = is_compileable = True

    def __init__(self) -> None:
        super().__init__(SimpleNamespace(quant_method="pycutlass"))

    def __reduce__(self) -> Any:
        return Saver, ()

    def is_serializable(self, *arguments: Any, **options: Any) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any, **options: Any) -> tuple[Any, dict[str, str]]:
        """It also describes them in the config, which transformers writes next."""
        export = _Export(model)
        with ExitStack() as hooks:  # so that each layer's copy leaves the GPU before the next
            for layer in model.modules():
                if isinstance(layer, QuantizedLayer):
                    hooks.enter_context(
                        layer.register_state_dict_post_hook(partial(export.rewrite))
                    )
            tensors = model.state_dict()
        vars(model.config).pop("quantization_config", None)
        if export.targets:
            ignored = [*_float_layers(model), *export.others]
            config = compressed_tensors.config_for(export.targets, ignored)
            model.config.quantization_config = config
        return tensors, {SCHEMES_KEY: json.dumps(export.others)} if export.others else {}


class _Export:
    def __init__(self, model: Any) -> None:
        self.targets: dict[Scheme, list[str]] = defaultdict(list)
        self.others: dict[str, str] = {}  # the schemes of layers in our own form
        self._roles = experts_names(model)

    def _can_hold(self, layer: Any) -> bool:
        """The format's tools no longer read reordered inputs, and take linear layers alone."""
        is_other = isinstance(layer, Conv2d) or layer._was_transposed
        is_nameless = layer._stack and not self._roles
        return not (is_other or is_nameless or BY_NAME[layer._scheme].is_reordered)

    def rewrite(self, layer: Any, tensors: dict[str, Any], prefix: str, metadata: Any) -> None:
        with device_hooks.loaded(layer):
            buffers = {name: layer._buffers.get(name) for name in own_buffers(layer._scheme)}
            buffers["bias"] = layer._own_bias
            own = {
                name: sharding.whole(it).detach() for name, it in buffers.items() if it is not None
            }
        stored_form.store(layer, own, "")
        for name in own:
            tensors[prefix + name] = own[name] = own[name].cpu()
        name, scheme = prefix[:-1], BY_NAME[layer._scheme]
        if not self._can_hold(layer):
            stored_form.add_loud_weight(layer, tensors, prefix)
            self.others[name] = layer._scheme
            return
        for key in own:
            del tensors[prefix + key]
        del own["format_version"]
        parts = {name: own}
        if layer._stack:
            parent, _, role = name.rpartition(".")
            parts = {
                f"{parent}.{expert}.{self._roles[role]}": {
                    key: own[key][expert].clone() for key in own
                }
                for expert in range(layer._stack[0])
            }
        for part, stored in parts.items():
            written = compressed_tensors.from_stored(stored, scheme, layer._shape)
            if "bias" in stored:
                written["bias"] = stored["bias"].to(layer.weight.dtype)
            tensors.update({f"{part}.{key}": it.contiguous() for key, it in written.items()})
            self.targets[scheme].append(part)


def _float_layers(model: Any) -> list[str]:
    """Routers are among them, which vLLM takes for linear layers and may name otherwise."""
    names = []
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and not isinstance(module, QuantizedLayer):
            names.append(name)
        elif type(module).__name__.endswith("Router"):
            names.append(rf"re:.*\.{re.escape(name.rpartition('.')[2])}$")
    return list(dict.fromkeys(names))
