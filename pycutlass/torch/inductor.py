"""What Inductor does with `quantize`: once for each input, and inside the kernel before it."""

import sys
from contextlib import suppress
from functools import cache
from operator import getitem
from typing import Any

import torch

_PASSES = "torch._inductor.fx_passes.post_grad"
_LARGEST_CODE = 127
_aten = torch.ops.aten
_VIEWS = (_aten.view.default, _aten.reshape.default, _aten.permute.default, _aten.clone.default)


def register_rewrite() -> None:
    if _PASSES in sys.modules:
        _register()


@cache
def _register() -> None:
    """These names are private. Without them, `quantize` stays a kernel of its own."""
    with suppress(ImportError, AttributeError, IndexError, TypeError):
        from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern

        pattern = CallFunctionVarArgs(torch.ops.pycutlass._quantize_with_type_name.default)
        register_graph_pattern(pattern, pass_dict=sys.modules[_PASSES].pass_patterns[0])(_rewrite)


def _rewrite(match: Any, x: Any, dtype: str | None = None) -> None:
    node = match.output_node()
    alike = (user for user in x.users if (user.target, user.args) == (node.target, node.args))
    first = min(alike)  # Inductor visits the last one first
    if first is not node and not _is_returned(node):
        node.replace_all_uses_with(first)
        match.erase_nodes()
    elif dtype in (None, "int8") and _follows_pointwise_work(x):
        match.replace_by_example(quantize_with_torch, [x])


def _is_returned(node: Any) -> bool:
    """A caller may change one result in place, so two of them must not share memory."""
    aliases = (u for u in node.users if u.target is getitem or getattr(u.target, "is_view", False))
    return any(user.op == "output" for user in node.users) or any(map(_is_returned, aliases))


def _follows_pointwise_work(x: Any) -> bool:
    """After anything else there is no kernel to join, and our own is the faster."""
    value = x.meta["val"]
    if value.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return False
    if not value.ndim or any(type(size) is int and size == 0 for size in value.shape):
        return False
    while x.target in _VIEWS:
        x = x.args[0]
    is_cast = x.target is torch.ops.prims.convert_element_type.default
    return is_cast or torch.Tag.pointwise in getattr(x.target, "tags", ())


def quantize_with_torch(x: Any) -> tuple[Any, Any]:
    """The kernel's own codes and scales, though Inductor's division is only approximate."""
    values = x.float()
    wanted = (values.abs().amax(dim=-1, keepdim=True).double() / _LARGEST_CODE).float()
    scales = _stored(torch.where(wanted == 0, 1, wanted))
    lift = torch.where(scales < 2.0**-64, 2.0**64, 1)  # or the reciprocal could overflow
    values, scale = values * lift, scales * lift
    reciprocal = scale.reciprocal()
    # Only a quotient near a half can round the wrong way, so it is worked out from the nearest
    # half. Its products with the scale's two parts are exact.
    halves = (values * reciprocal + 1.5 * 2**22) - 1.5 * 2**22
    high = (scale.view(torch.int32) & -4096).view(torch.float32)
    residuals = (values - halves * high) - halves * (scale - high)
    codes = (halves + residuals * reciprocal).round().clamp(-128, _LARGEST_CODE)
    return _stored(codes.to(torch.int8)), scales


def _stored(tensor: Any) -> Any:
    """Or Inductor would compute it again for each reader."""
    tensor = tensor.contiguous()
    return tensor.as_strided(tensor.shape, tensor.stride())
