"""What the formats share. Each turns a layer's tensors into those of its `state_dict`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.view import ceil_div
from pycutlass.torch.nibbles import paired, unpaired
from pycutlass.torch.schemes import BLOCK, CODES, PAIRS, Scheme

Tensors = Mapping[str, Any]
Shape = tuple[int, ...]  # outputs and inputs
_GROUPS = (32, 64, BLOCK)


class Format(Protocol):
    keys: Collection[str]  # those that a layer may have, beside its bias

    def is_quantized(self, keys: Collection[str]) -> bool: ...

    def scheme_for(self, names: Sequence[str], tensors: Tensors, shape: Shape) -> Scheme:
        """`names` are the layer's in the files and in the model."""
        ...

    def to_stored(self, tensors: Tensors, scheme: Scheme, shape: Shape) -> dict[str, Any]: ...


def unsupported(what: str) -> ArgumentValueError:
    return ArgumentValueError(
        f"this checkpoint has {what}, which pycutlass cannot run; docs/checkpoints.md lists the "
        "formats that it can"
    )


def checked(tensors: Tensors, name: str, shape: Shape | None = None, dtype: Any = None) -> Any:
    if name not in tensors:
        raise ArgumentValueError(f"its {name} is missing")
    tensor = tensors[name]
    if shape not in (None, tensor.shape) or dtype not in (None, tensor.dtype):
        raise ArgumentValueError(
            f"its {name} is {tensor.dtype} of shape {tuple(tensor.shape)}, but the config calls "
            f"for {dtype or tensor.dtype} of shape {shape or tuple(tensor.shape)}"
        )
    return tensor


def with_groups(scheme: Scheme, group: int, scales: Any) -> Scheme:
    """A longer group than any kernel's is split into several with the same scale."""
    if not group:
        return scheme
    if group not in _GROUPS and group % BLOCK:
        raise unsupported(f"groups of {group}")
    if scales.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise unsupported(f"scales of type {scales.dtype}")
    return replace(scheme, group=min(group, BLOCK), scale_type=str(scales.dtype).split(".")[1])


def by_group(values: Any, scheme: Scheme, inputs: int, group: int) -> Any:
    """Scales or zero points as the scheme keeps them, from (groups, outputs)."""
    if not scheme.group:
        return values[0]
    return values.repeat_interleave(group // scheme.group, 0)[: ceil_div(inputs, scheme.group)]


def unpacked(words: Any, bits: int) -> Any:
    """The unsigned codes in each row of int32 words, where the lowest bits come first."""
    codes = words.flatten().view(torch.uint8).view(len(words), -1)
    return unpaired(codes) if bits == 4 else codes


def in_our_range(codes: Any, scheme: Scheme) -> Any:
    """From unsigned ones. Zero points move with them."""
    return codes if scheme.codes == torch.uint8 else (codes ^ 128).view(torch.int8)


def with_codes(codes: Any, scheme: Scheme, groups: Any = None) -> dict[str, Any]:
    """`codes` has one in each byte. `groups` has each input's, if they may be out of order."""
    stored = {}
    if scheme.is_reordered:
        every = torch.arange(codes.shape[1], device=codes.device)
        order = every if groups is None else groups.argsort(stable=True)
        codes, stored["input_order"] = codes[:, order], order.int()
    is_narrow = scheme.codes == torch.uint8
    return stored | ({PAIRS: paired(codes)} if is_narrow else {CODES[scheme.codes]: codes})


def is_out_of_order(groups: Any, group: int) -> bool:
    """`groups` has each input's."""
    in_order = torch.arange(len(groups), device=groups.device) // (group or len(groups))
    if not groups.sort().values.eq(in_order).all():
        raise unsupported("groups of uneven sizes")
    return not groups.eq(in_order).all()
