"""From float weights to the codes and scales of a scheme that `convert` makes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import pad

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.view import round_up
from pycutlass.torch.nibbles import to_runs
from pycutlass.torch.schemes import BLOCK, Parts, Scheme

Rounding = Callable[[Any], Any]
_PIECES, _LEAST_PIECE = 32, 2**16
_LARGEST_GROUP_SCALE = 2.0**18  # see ptx/atom/code_scaling.cuh


def fill(
    scheme: Scheme, parts: Parts, weight: Any, rounded: Rounding = torch.Tensor.round_
) -> None:
    """A few outputs at a time, since float32 copies of them all would outweigh the layer."""
    count = max(len(weight) // _PIECES, _LEAST_PIECE // weight[0].numel(), 1)
    count = round_up(count, BLOCK) if scheme.has_squares else count
    method = _squares if scheme.has_squares else _groups if scheme.group else _outputs
    for first in range(0, len(weight), count):
        own = slice(first, first + count)
        method(scheme, parts, own, weight.detach()[own].to(parts.codes.device).float(), rounded)
    if not parts.weight_scale.isfinite().all():
        raise ArgumentValueError("its weight holds NaN or infinity")


def _scale_for(scheme: Scheme, magnitudes: Any) -> Any:
    scales = magnitudes / scheme.largest_code
    return torch.where(scales == 0, 1, scales)


def _outputs(scheme: Scheme, parts: Parts, own: slice, weight: Any, rounded: Rounding) -> None:
    rows, largest = weight.flatten(1), scheme.largest_code
    parts.weight_scale[own] = scales = _scale_for(scheme, rows.abs().amax(dim=1))
    steps = (rows / scales[:, None]).clamp_(-largest, largest).reshape(weight.shape)
    parts.codes[own].copy_(rounded(steps) if scheme.codes == torch.int8 else steps)


def _squares(scheme: Scheme, parts: Parts, own: slice, weight: Any, rounded: Rounding) -> None:
    (outputs, inputs), largest = weight.shape, scheme.largest_code
    squares = pad(weight, (0, -inputs % BLOCK, 0, -outputs % BLOCK))
    squares = squares.unflatten(1, (-1, BLOCK)).unflatten(0, (-1, BLOCK))
    scales = _scale_for(scheme, squares.abs().amax(dim=(1, 3)))
    parts.weight_scale[own.start // BLOCK : own.stop // BLOCK] = scales
    steps = (squares / scales[:, None, :, None]).clamp_(-largest, largest)
    parts.codes[own].copy_(steps.flatten(2).flatten(0, 1)[:outputs, :inputs])


def _groups(scheme: Scheme, parts: Parts, own: slice, weight: Any, rounded: Rounding) -> None:
    inputs = weight.shape[1]
    groups = pad(weight, (0, -inputs % scheme.group)).unflatten(1, (-1, scheme.group))
    least, most = groups.amin(dim=2).clamp_(max=0), groups.amax(dim=2).clamp_(min=0)
    # The codes are found with the scale as it is kept, so rounding it loses nothing.
    step = ((most - least) / 15).to(parts.weight_scale.dtype).float()
    if (step.isfinite() & (step > _LARGEST_GROUP_SCALE)).any():
        raise ArgumentValueError("its weights are too large for 4-bit codes")
    step = torch.where(step == 0, 1, step)
    zero = (-least / step).round_().clamp_(0, 15)
    steps = (rounded(groups / step[..., None]) + zero[..., None]).clamp_(0, 15)
    parts.codes[own] = to_runs(steps.flatten(1)[:, :inputs].to(torch.uint8))
    parts.weight_scale[:, own], parts.weight_zero_point[:, own] = step.T, zero.T
