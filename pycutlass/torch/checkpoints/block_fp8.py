"""float8 as DeepSeek and Qwen publish it. Despite its name, `weight_scale_inv` multiplies."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from pycutlass.model.view import ceil_div
from pycutlass.torch.checkpoints.codes import Shape, Tensors, checked, unsupported
from pycutlass.torch.schemes import BLOCK, SCHEMES, Scheme


class BlockFp8:
    keys = ("weight", "weight_scale_inv")

    def __init__(self, config: Mapping[str, Any]) -> None:
        if list(block := config.get("weight_block_size") or ()) != [BLOCK, BLOCK]:
            raise unsupported(f"fp8 in blocks of {block}" if block else "fp8 without blocks")
        for name, usual in (("activation_scheme", "dynamic"), ("fmt", "e4m3")):
            if config.get(name, usual) != usual:
                raise unsupported(f"block fp8 whose {name} is {config[name]!r}")

    def is_quantized(self, keys: Collection[str]) -> bool:
        return "weight_scale_inv" in keys

    def scheme_for(self, names: Sequence[str], tensors: Tensors, shape: Shape) -> Scheme:
        return SCHEMES["fp8-block"]

    def to_stored(self, tensors: Tensors, scheme: Scheme, shape: Shape) -> dict[str, Any]:
        scales = checked(tensors, "weight_scale_inv", tuple(ceil_div(it, BLOCK) for it in shape))
        if not scales.is_floating_point():
            raise unsupported(f"scales of type {scales.dtype}")
        codes = checked(tensors, "weight", shape, torch.float8_e4m3fn)
        return {"weight_float8": codes, "weight_scale": scales.float()}
