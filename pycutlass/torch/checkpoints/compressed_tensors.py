"""The format that llmcompressor writes and vLLM serves, in both directions."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import pad

from pycutlass.model.view import ceil_div
from pycutlass.torch.checkpoints import codes
from pycutlass.torch.checkpoints.codes import Shape, Tensors, checked, unpacked, unsupported
from pycutlass.torch.nibbles import paired, unpaired
from pycutlass.torch.schemes import BLOCK, CODES, PAIRS, Scheme

KEYS = (
    *("weight", "weight_packed", "weight_shape", "weight_scale", "weight_zero_point"),
    *("weight_g_idx", "input_scale", "input_zero_point"),
)
_LAYOUTS = ("int-quantized", "float-quantized", "naive-quantized", "pack-quantized")
# By the weight's type and width, whether it has squares, and whether inputs are quantised.
_BASES = {
    ("int8", False, True): "w8a8",
    ("int8", False, False): "w8a16",
    ("int4", False, False): "w4a16",
    ("float8", False, True): "fp8",
    ("float8", True, True): "fp8-block",
    ("float8", False, False): "fp8-a16",
    ("float8", True, False): "fp8-block-a16",
}


class CompressedTensors:
    keys = KEYS

    def __init__(self, config: Mapping[str, Any]) -> None:
        for name in ("kv_cache_scheme", "transform_config", "moe_sparsity_config"):
            if config.get(name):
                raise unsupported(f"a {name}")
        if (sparsity := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
            raise unsupported(f"the sparse format {sparsity}")
        self._groups = list((config.get("config_groups") or {}).values())
        for group in self._groups:
            _scheme_of(group)
            if (layout := group.get("format") or config.get("format")) not in _LAYOUTS:
                raise unsupported(f"compressed-tensors' {layout} format")

    def is_quantized(self, keys: Collection[str]) -> bool:
        return "weight_scale" in keys or "weight_packed" in keys

    def scheme_for(self, names: Sequence[str], tensors: Tensors, shape: Shape) -> Scheme:
        def closeness(target: str) -> int:
            """A name outranks a pattern, and that a class."""
            if target.startswith("re:"):
                return 2 * any(re.match(target[3:], name) for name in names)
            return 3 if target in names else target == "Linear"

        if not self._groups:
            raise unsupported("scales but no config_groups")
        group = max(self._groups, key=lambda each: max(map(closeness, each["targets"]), default=0))
        scheme, size = _scheme_of(group)
        if (order := tensors.get("weight_g_idx")) is not None and (order >= 0).all():
            order = checked(tensors, "weight_g_idx", shape[1:])
            scheme = replace(scheme, is_reordered=codes.is_out_of_order(order, size))
        return codes.with_groups(scheme, size, checked(tensors, "weight_scale"))

    def to_stored(self, tensors: Tensors, scheme: Scheme, shape: Shape) -> dict[str, Any]:
        return to_stored(tensors, scheme, shape)


def _scheme_of(group: Mapping[str, Any]) -> tuple[Scheme, int]:
    """With the size of its groups, which is not in it yet."""
    weights, inputs = group.get("weights"), group.get("input_activations")
    if not weights or group.get("output_activations"):
        raise unsupported("quantised outputs" if weights else "quantised inputs of float weights")
    strategy, is_symmetric = weights.get("strategy") or "tensor", weights.get("symmetric", True)
    is_square, size = strategy == "block", max(weights.get("group_size") or 0, 0)
    base = _BASES.get((_type_of(weights), is_square, bool(inputs)))
    fits = (
        strategy in ("tensor", "channel", "group") or weights.get("block_structure") == [BLOCK] * 2
    )
    fits &= is_symmetric or not (inputs or "float" in _type_of(weights))
    if inputs:
        wanted = {"strategy": "token", "dynamic": True, "symmetric": True}
        if is_square:
            wanted |= {"strategy": "group", "group_size": BLOCK}
        elif not inputs.get("dynamic"):
            wanted = {"strategy": "tensor"} | ({"symmetric": True} if base == "fp8" else {})
        fits &= not size and _type_of(inputs) == _type_of(weights)
        fits &= all(inputs.get(key, True) == value for key, value in wanted.items())
    if not (base and fits):
        with_inputs = f" with {_in_words(inputs)} inputs" if inputs else ""
        raise unsupported(f"{_in_words(weights)} weights{with_inputs}")
    is_static = bool(inputs and not inputs.get("dynamic"))
    is_shifted = bool(inputs and not inputs.get("symmetric", True))
    return Scheme(base, 0, "float32", not is_symmetric, is_static, is_shifted), size


def _type_of(arguments: Mapping[str, Any]) -> str:
    return f"{arguments.get('type', 'int')}{arguments.get('num_bits', 8)}"


def _in_words(arguments: Mapping[str, Any]) -> str:
    size = arguments.get("block_structure") or arguments.get("group_size")
    words = ["dynamic"] * bool(arguments.get("dynamic"))
    words += ["asymmetric"] * (not arguments.get("symmetric", True))
    scales = f"{arguments.get('strategy')} {size or ''}".strip()
    return " ".join([*words, _type_of(arguments), f"({scales})"])


def to_stored(tensors: Tensors, scheme: Scheme, shape: Shape) -> dict[str, Any]:
    (outputs, inputs), bits = shape, scheme.bits

    def from_signed(values: Any) -> Any:
        return (values + 8).to(torch.uint8) if bits == 4 else values

    if "weight_packed" in tensors:
        words = checked(
            tensors, "weight_packed", (outputs, ceil_div(inputs * bits, 32)), torch.int32
        )
        own = codes.in_our_range(unpacked(words, bits)[:, :inputs], scheme)
    else:
        own = from_signed(
            checked(tensors, "weight", shape, torch.int8 if bits == 4 else scheme.codes)
        )
    stored = codes.with_codes(own, scheme, tensors.get("weight_g_idx"))
    scales, count = checked(tensors, "weight_scale"), 1
    if scheme.group:
        count = ceil_div(inputs, scheme.group)
        if scheme.group == BLOCK and scales.ndim == 2 and inputs % (BLOCK * scales.shape[1]) == 0:
            count = scales.shape[1]
    group = scheme.group if count == ceil_div(inputs, scheme.group or 1) else inputs // count

    def spread(name: str, values: Any) -> Any:
        values = values.reshape(1, 1).expand(outputs, 1) if values.numel() == 1 else values
        values = checked({name: values.reshape(len(values), -1)}, name, (outputs, count))
        return codes.by_group(values.T, scheme, inputs, group)

    if scheme.has_squares:
        scales = checked(tensors, "weight_scale", tuple(ceil_div(it, BLOCK) for it in shape))
    else:
        scales = spread("weight_scale", scales)
    stored["weight_scale"] = scales.to(getattr(torch, scheme.scale_type))
    if scheme.has_zero_points:
        zeros = checked(tensors, "weight_zero_point")
        if zeros.dtype == torch.int32:
            zeros = codes.in_our_range(unpacked(zeros.T, bits)[:, :outputs].T, scheme)
        else:
            zeros = from_signed(zeros)
        stored["weight_zero_point"] = spread("weight_zero_point", zeros)
    for name, dtype in (("input_scale", torch.float32), ("input_zero_point", torch.int8)):
        if name in scheme.buffers:
            stored[name] = checked({name: checked(tensors, name).flatten()}, name, (1,)).to(dtype)
    return stored


def from_stored(stored: Tensors, scheme: Scheme, shape: Shape) -> dict[str, Any]:
    """The inverse of `to_stored`, for a scheme that is not reordered."""

    def words(values: Any) -> Any:
        values = paired(values) if scheme.bits == 4 else values.view(torch.uint8) ^ 128
        return (
            pad(values, (0, -values.shape[1] % 4)).flatten().view(torch.int32).view(len(values), -1)
        )

    def by_output(values: Any) -> Any:
        return values if scheme.has_squares else values.T if scheme.group else values[:, None]

    tensors = {name: stored[name] for name in ("input_scale", "input_zero_point") if name in stored}
    tensors["weight_scale"] = by_output(stored["weight_scale"])
    own = unpaired(stored[PAIRS]) if scheme.bits == 4 else stored[CODES[scheme.codes]]
    if _layout_of(scheme) != "pack-quantized":
        return tensors | {"weight": own}
    if scheme.has_zero_points:
        tensors["weight_zero_point"] = words(by_output(stored["weight_zero_point"]).T).T
    return tensors | {"weight_packed": words(own), "weight_shape": torch.tensor(shape)}


def _layout_of(scheme: Scheme) -> str:
    if scheme.codes == torch.float8_e4m3fn:
        return "float-quantized" if scheme.input_codes else "naive-quantized"
    return "int-quantized" if scheme.input_codes else "pack-quantized"


def config_for(targets: Mapping[Scheme, Sequence[str]], ignored: Sequence[str]) -> dict[str, Any]:
    """For the layers of each scheme. The commonest is named by its class."""
    commonest = max(targets, key=lambda scheme: len(targets[scheme]))
    groups = [
        {**_group_for(scheme), "targets": ["Linear"] if scheme == commonest else list(names)}
        for scheme, names in targets.items()
    ]
    layout, *others = {group["format"] for group in groups}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": "mixed-precision" if others else layout,
        "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
        "ignore": list(ignored),
    }


def _group_for(scheme: Scheme) -> dict[str, Any]:
    kind = "float" if scheme.codes == torch.float8_e4m3fn else "int"
    shared = {"type": kind, "num_bits": scheme.bits}
    weights = shared | {"strategy": "channel", "symmetric": not scheme.has_zero_points}
    inputs = shared | {"strategy": "token", "dynamic": not scheme.is_static}
    inputs["symmetric"] = not scheme.has_input_zero_point
    if scheme.has_squares:
        weights |= {"strategy": "block", "block_structure": [BLOCK, BLOCK]}
        inputs |= {"strategy": "group", "group_size": BLOCK}
    elif scheme.group:
        weights |= {"strategy": "group", "group_size": scheme.group}
    elif scheme.is_static:
        inputs["strategy"] = "tensor"
    return {
        "format": _layout_of(scheme),
        "weights": weights | {"dynamic": False},
        "input_activations": inputs if scheme.input_codes else None,
    }
