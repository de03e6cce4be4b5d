"""A Linear whose tensors are DTensors: each rank has some of its outputs, or of its inputs."""

from collections.abc import Callable
from math import lcm
from typing import Any, NamedTuple

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.operand import NIBBLE_RUN
from pycutlass.torch.schemes import BLOCK, BY_NAME, Scheme

OUTPUTS, INPUTS = 0, 1  # a weight's axes


class Sharding(NamedTuple):
    mesh: Any
    dimension: int  # of the mesh. Along any other, ranks hold copies.
    axis: int

    def placements(self, placement: Any) -> list[Any]:
        from torch.distributed.tensor import Replicate

        return [placement if d == self.dimension else Replicate() for d in range(self.mesh.ndim)]


def is_distributed(tensor: Any) -> bool:
    return hasattr(type(tensor), "device_mesh")  # importing DTensor would take a second


def whole(tensor: Any) -> Any:
    """Every rank must call it."""
    if not is_distributed(tensor):
        return tensor
    return _through_bytes(lambda each: each.full_tensor(), tensor)


def on_shards(function: Callable[[Any], Any], tensor: Any) -> Any:
    if not is_distributed(tensor):
        return function(tensor)
    result = function(tensor.to_local())
    return type(tensor).from_local(result, tensor.device_mesh, tensor.placements)


def _through_bytes(collective: Callable[[Any], Any], tensor: Any) -> Any:
    """gloo has no float8."""
    if tensor.dtype != torch.float8_e4m3fn:
        return collective(tensor)
    moved = collective(on_shards(lambda each: each.view(torch.uint8), tensor))
    return on_shards(lambda each: each.view(tensor.dtype), moved)


def sharding_of(weight: Any) -> Sharding:
    """That of a float layer's DTensor."""
    from torch.distributed.tensor import Shard

    split = [(d, each) for d, each in enumerate(weight.placements) if not each.is_replicate()]
    if len(split) != 1 or type(split[0][1]) is not Shard:
        raise ArgumentValueError(
            f"its weight is placed as {weight.placements}, but a quantised layer can only be "
            "column-parallel or row-parallel, along one dimension of the mesh"
        )
    return Sharding(weight.device_mesh, split[0][0], split[0][1].dim % weight.ndim)


def shard(layer: Any, sharding: Sharding, source_rank: int | None) -> None:
    """Each rank keeps its part of the source's tensors, or with None of its own."""
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    scheme = BY_NAME[layer._scheme]
    _check_fit(layer, scheme, sharding)
    # For each tensor, its axes along the outputs and along the inputs.
    of_scales = (0, 1) if scheme.has_squares else (1, 0) if scheme.group else (0, None)
    axes = {scheme.buffers[0]: (0, 1), "bias": (0, None)}
    axes |= {"weight_scale": of_scales, "weight_zero_point": of_scales}

    def distributed(name: str, tensor: Any) -> Any:
        axis = axes.get(name, (None, None))[sharding.axis]
        placements = sharding.placements(Replicate() if axis is None else Shard(axis))
        return _through_bytes(
            lambda it: distribute_tensor(it, sharding.mesh, placements, src_data_rank=source_rank),
            tensor,
        )

    for name in (*scheme.buffers, "bias", "format_version"):
        if (tensor := layer._buffers[name]) is not None:
            layer._buffers[name] = distributed(name, tensor)
    layer._sharding = sharding


def _check_fit(layer: Any, scheme: Scheme, sharding: Sharding) -> None:
    ranks, size = sharding.mesh.size(sharding.dimension), layer._shape[sharding.axis]
    unit = BLOCK if scheme.has_squares else 1
    if sharding.axis == INPUTS:
        unit = lcm(unit, scheme.group or 1, NIBBLE_RUN if scheme.codes == torch.uint8 else 1)
    if ranks > 1 and size % (ranks * unit):
        raise ArgumentValueError(
            f"a {layer._scheme} layer's {size} {('outputs', 'inputs')[sharding.axis]} do not split "
            f"among {ranks} ranks in multiples of {unit}; use fewer ranks or another scheme, or "
            "keep this layer in float with skip"
        )
    if ranks > 1 and sharding.axis == INPUTS and scheme.is_reordered:
        raise ArgumentValueError(
            "a layer with reordered inputs cannot be row-parallel; leave it out of the plan, or "
            "use a checkpoint made without desc_act"
        )
    if "bias" not in layer._buffers:
        raise ArgumentValueError("a quantised layer whose bias is a Parameter cannot be sharded")


def local_inputs(layer: Any) -> int:
    sharding, inputs = getattr(layer, "_sharding", None), int(layer.in_features)
    is_split = sharding is not None and sharding.axis == INPUTS
    return (
        inputs // int(sharding.mesh.size(sharding.dimension)) if sharding and is_split else inputs
    )


def run_sharded(layer: Any, compute: Callable[..., Any], x: Any) -> Any:
    """A DTensor gives one. A plain tensor is this rank's input, and gives this rank's result."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    sharding = layer._sharding
    weights = [each.to_local() if is_distributed(each) else each for each in layer._weights()]
    features, given, result = local_inputs(layer), Replicate(), Shard(x.ndim - 1)
    if sharding.axis == INPUTS:
        given, result = result, Partial()
        if layer._own_bias is not None and sharding.mesh.get_local_rank(sharding.dimension):
            weights.pop()  # the ranks' results are summed
    if not is_distributed(x):
        return compute(x, features, weights)
    of_gradient = sharding.placements(given if sharding.axis == INPUTS else Partial())
    x = x.redistribute(placements=sharding.placements(given)).to_local(grad_placements=of_gradient)
    x = x.wait() if hasattr(x, "wait") else x  # it may still be on its way
    return DTensor.from_local(
        compute(x, features, weights), sharding.mesh, sharding.placements(result)
    )
