"""What Inductor does with `quantize`: once for each input, and inside the kernel before it.

A costly activation of long rows would be computed twice there, so it goes into gemm's epilogue.
"""

from contextlib import suppress
from operator import attrgetter, getitem
from typing import Any

import torch

from pycutlass.model.errors import Error
from pycutlass.model.types import INT8
from pycutlass.planning.quantize import LARGEST_CODES
from pycutlass.torch.activations import name_of
from pycutlass.torch.quantized_layer import FLOAT_TYPES

_LARGEST_CODE = LARGEST_CODES[INT8]
# Inductor holds a row up to the first length in registers, and computes a longer one twice.
# Past the second it takes several kernels, which are slower than ours.
_HELD_ROW, _LONGEST_ROW = 1024, 16_384
_MOST_STEPS = 24  # a residual stream leads back through every layer
_OUT_SCALE = 8  # its place among gemm's arguments

_aten, _cast = torch.ops.aten, torch.ops.prims.convert_element_type.default
_VIEWS = (_aten.view.default, _aten.reshape.default, _aten.permute.default, _aten.clone.default)
_COSTLY = (_aten.erf.default, _aten.exp.default, _aten.sigmoid.default, _aten.tanh.default)


def rewrite_quantize(match: Any, x: Any, dtype: str | None = None, block: Any = None) -> None:
    node = match.output_node()
    call = attrgetter("target", "args", "kwargs")
    alike = (user for user in x.users if call(user) == call(node))
    first = min(alike)  # Inductor visits the last one first
    if first is not node and not _is_returned(node):
        node.replace_all_uses_with(first)
        match.erase_nodes()
    elif dtype in (None, "int8") and not block and _has_rows_of_at_most(_LONGEST_ROW, x):
        steps, sources = _pointwise_work_before(x)
        is_costly = any(step.target in _COSTLY for step in steps)
        if is_costly and not _has_rows_of_at_most(_HELD_ROW, x):
            _move_into_product(x, steps, sources)
        elif any(step.target not in _VIEWS for step in steps):
            match.replace_by_example(quantize_with_torch, [x])


def _is_returned(node: Any) -> bool:
    """A caller may change one result in place, so two of them must not share memory."""
    aliases = (u for u in node.users if u.target is getitem or getattr(u.target, "is_view", False))
    return any(user.op == "output" for user in node.users) or any(map(_is_returned, aliases))


def _has_rows_of_at_most(length: int, x: Any) -> bool:
    """Of a type that `quantize` takes: it words the error for any other."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    value = x.meta["val"]
    if value.dtype not in FLOAT_TYPES or not value.ndim:
        return False
    return all(map(statically_known_true, (value.shape[-1] > 0, value.shape[-1] <= length)))


def _pointwise_work_before(x: Any) -> tuple[list[Any], set[Any]]:
    """The steps that Inductor would do in one kernel, in order, and what they read."""
    steps: set[Any] = set()
    sources, waiting = set(), [x]
    while waiting and len(steps) < _MOST_STEPS:
        node = waiting.pop(0)
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if not (is_pointwise or node.target in (_cast, *_VIEWS)):
            sources.add(node)
        elif node not in steps:
            steps.add(node)
            waiting += node.all_input_nodes
    return sorted(steps), sources.union(waiting)


def _move_into_product(x: Any, steps: list[Any], sources: set[Any]) -> None:
    """If the steps are one of the epilogue's activations, of a product that nothing else reads."""
    product, *others = sources
    if others or product.target is not torch.ops.pycutlass._gemm_with_type_name.default:
        return
    inner = [product, *steps[:-1]]
    values = [node.meta["val"] for node in (*inner, x)]
    if (
        any(user not in steps for node in inner for user in node.users)
        or any(node.target in _VIEWS for node in steps)
        or any(value.dtype not in (values[0].dtype, torch.float32) for value in values)
        or product.kwargs.get("activation")
        or product.kwargs.get("out_dtype") != str(values[-1].dtype).removeprefix("torch.")
        or any(product.args[_OUT_SCALE:])
    ):
        return

    def activation(probe: Any) -> Any:
        results = {product: probe}
        for step in steps:
            inputs, options = torch.fx.map_arg((step.args, step.kwargs), results.get)
            results[step] = inputs[0] if step.target is _cast else step.target(*inputs, **options)
        return results[x]

    with suppress(Error):
        product.kwargs = {**product.kwargs, "activation": name_of(activation)}
        x.replace_all_uses_with(product)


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
