"""A layer's tensors as `state_dict`s and pickles hold them.

Whatever leaves the process has its 4-bit codes in order, so kernels may change their own.
"""

import inspect
from typing import Any

import torch

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.torch.nibbles import from_runs, paired, to_runs, unpaired
from pycutlass.torch.schemes import BY_NAME, CODES, PAIRS, RUNS, SCHEMES
from pycutlass.torch.sharding import on_shards

VERSION = 1
STORED_CODES = tuple(PAIRS if name == RUNS else name for name in CODES.values())


def store(layer: Any, tensors: dict[str, Any], prefix: str) -> None:
    if prefix + RUNS in tensors:
        runs, inputs = tensors.pop(prefix + RUNS), layer.in_features
        tensors[prefix + PAIRS] = on_shards(lambda each: paired(from_runs(each, inputs)), runs)
    if (bias := tensors.get(prefix + "bias")) is not None and "bias" in layer._buffers:
        tensors[prefix + "bias"] = bias.float()  # accelerate gives it the float layer's type


def restore(layer: Any, tensors: dict[str, Any], prefix: str) -> None:
    if BY_NAME[layer._scheme].buffers[0] != RUNS or prefix + PAIRS not in tensors:
        return
    pairs, inputs = tensors.pop(prefix + PAIRS), layer.in_features
    shape = (*layer._stack, layer.out_features, (inputs + 1) // 2)
    if (pairs.dtype, pairs.shape) != (torch.uint8, shape):
        raise ArgumentValueError(
            f"{prefix}{PAIRS} is {pairs.dtype} of shape {tuple(pairs.shape)}, but this layer's "
            f"is torch.uint8 of shape {shape}"
        )
    tensors[prefix + RUNS] = on_shards(lambda each: to_runs(unpaired(each)[..., :inputs]), pairs)


def rename_missing(missing: list[str], prefix: str) -> None:
    if prefix + RUNS in missing:
        missing[missing.index(prefix + RUNS)] = prefix + PAIRS


def add_loud_weight(layer: Any, tensors: dict[str, Any], prefix: str) -> None:
    """One that fits no float layer. Without it, transformers would draw a random one."""
    if layer._stack:
        experts = prefix[:-1].rpartition(".")[0]
        tensors[f"{experts}.gate_up_proj"] = torch.zeros(1, 2, 0)  # which it may take apart
    else:
        tensors[f"{prefix}weight"] = torch.zeros(0)


def guard_against_plain_loading(layer: Any, tensors: dict[str, Any], prefix: str) -> None:
    """For a model that `convert` never saw whole. Only the stack shows who wants its tensors."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_qualname != "PreTrainedModel.save_pretrained":
        if frame.f_code.co_name == "get_state_dict_and_metadata":
            return
        frame = frame.f_back
    if frame:
        add_loud_weight(layer, tensors, prefix)


def prepare_to_load(layer: Any, tensors: dict[str, Any], prefix: str) -> None:
    """Checks the layer's tensors, and gives them the form that they have in memory."""
    _adopt_other_forms(layer, tensors, prefix)
    restore(layer, tensors, prefix)
    scheme = BY_NAME[layer._scheme]
    for name in STORED_CODES:
        if prefix + name in tensors and name != scheme.buffers[0]:
            raise ArgumentValueError(
                f"{prefix}{name} is of another scheme than this layer's {layer._scheme!r}; "
                "convert the model with the scheme that it was saved in"
            )
    check_version(tensors, prefix)
    for name in (*scheme.buffers, "bias", "format_version"):
        own, stored = layer._buffers.get(name), tensors.get(prefix + name)
        if own is None or stored is None:
            continue
        if stored.dtype != (dtype := torch.float32 if name == "bias" else own.dtype):
            raise ArgumentTypeError(
                f"{prefix}{name} has type {stored.dtype}, not {dtype}; store and load a "
                "quantised layer's tensors without converting them"
            )


def check_version(tensors: dict[str, Any], prefix: str) -> None:
    version = tensors.get(f"{prefix}format_version")
    if version is not None and not version.is_meta and int(version) != VERSION:
        raise ArgumentValueError(
            f"{prefix}format_version is {int(version)}, but this pycutlass reads only version "
            f"{VERSION}; upgrade it"
        )


def _adopt_other_forms(layer: Any, tensors: dict[str, Any], prefix: str) -> None:
    """Those that `save_pretrained` writes, and a float layer's."""
    from pycutlass.torch.checkpoints import compressed_tensors

    scheme, weight = BY_NAME[layer._scheme], tensors.get(f"{prefix}weight")
    if weight is not None and not weight.numel():
        del tensors[f"{prefix}weight"]
        return
    if f"{prefix}weight_packed" in tensors or (weight is not None and weight.itemsize == 1):
        names = (name for name in compressed_tensors.KEYS if prefix + name in tensors)
        own = {name: tensors.pop(prefix + name) for name in names}
        own = compressed_tensors.to_stored(own, scheme, layer._shape)
    elif weight is None:
        return
    elif layer._takes_float_weight and layer._scheme in SCHEMES:
        own = _from_float(layer, tensors.pop(f"{prefix}weight"), prefix)
    else:
        raise ArgumentValueError(
            f"{prefix}weight is a float layer's, but this layer is quantised; load float "
            "weights before converting the model"
        )
    if (bias := tensors.get(f"{prefix}bias")) is not None:
        own["bias"] = bias.float()
    device = own["weight_scale"].device
    own["format_version"] = torch.tensor(VERSION, dtype=torch.int32, device=device)
    tensors.update({prefix + name: tensor for name, tensor in own.items()})


def _from_float(layer: Any, weight: Any, prefix: str) -> dict[str, Any]:
    shape = layer._float_shape[::-1] if layer._was_transposed else layer._float_shape
    if weight.shape != shape:
        raise ArgumentValueError(
            f"{prefix}weight has shape {tuple(weight.shape)}, but this layer's has {shape}"
        )
    scheme = BY_NAME[layer._scheme]
    layer._quantize(weight, parts := scheme.zeros(layer._shape, weight.device, layer._stack))
    return dict(zip(scheme.buffers, (each for each in parts if each is not None), strict=True))
