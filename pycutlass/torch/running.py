"""How a layer's call runs: by a short path if it can, and otherwise by the operators."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from pycutlass.ops.paths import LAYER_PATHS
from pycutlass.runtime.arrays import torch_private
from pycutlass.runtime.compiling import BACKGROUND, background_compilers
from pycutlass.torch.gradients import NoGradient
from pycutlass.torch.recording import Recording


@dataclass(frozen=True, eq=False)
class Recipe:
    """`compute(operators, options, input, *weights)` takes `torch.ops.pycutlass` or a Recording."""

    operation: str
    compute: Callable[..., Any]


class _Rehearsal(threading.local):
    recordings: list[Recording] | None = None


_rehearsal = _Rehearsal()
_compiled_ahead: set[Hashable] = set()


def run(recipe: Recipe, options: Hashable, *tensors: Any) -> Any:
    result = run_directly(recipe, options, tensors)
    return recipe.compute(torch.ops.pycutlass, options, *tensors) if result is None else result


def run_directly(recipe: Recipe, options: Hashable, tensors: Sequence[Any]) -> Any:
    """Without PyTorch's dispatcher. It gives None if anything there has to see the call."""
    x = tensors[0]
    if (
        is_dynamo_compiling()
        or type(x) is not torch.Tensor
        or torch_private.dispatch_modes()
        or torch_private.may_have_tangents()
    ):
        return None
    if x.requires_grad and torch.is_grad_enabled():
        return _run_without_gradient(recipe, options, tensors)
    key = (recipe, options, x.shape, len(tensors))
    for path in LAYER_PATHS.get(key, ()):
        if (result := path(*tensors)) is not None:
            return result
    return _record_and_run(key, tensors) if _is_plain(tensors) else None


def _is_plain(tensors: Sequence[Any]) -> bool:
    return torch_private.is_untraced() and not any(
        type(weight) is not torch.Tensor or weight.requires_grad for weight in tensors[1:]
    )


def _run_without_gradient(recipe: Recipe, options: Hashable, tensors: Sequence[Any]) -> Any:
    if not torch_private.is_untraced() or any(weight.requires_grad for weight in tensors[1:]):
        return None
    # Detached, because autograd forbids in-place changes to a view that a Function returned.
    return NoGradient.apply(
        recipe.operation, lambda: run(recipe, options, *tensors).detach(), tensors[0]
    )


def _record_and_run(key: tuple[Recipe, Hashable, Any, int], tensors: Sequence[Any]) -> Any:
    (recipe, options, *_), recording = key, Recording()
    result = recipe.compute(recording, options, *tensors)
    if _rehearsal.recordings is not None:
        _rehearsal.recordings += [recording, *_at_other_rows(recipe, options, tensors)]
        return result.zero_()
    layer = (recipe, options, tensors[0].dtype, tensors[1].shape, len(tensors), recording.driver)
    if layer not in _compiled_ahead:
        _compiled_ahead.add(layer)
        if background_compilers() and not recording.driver.info.emulated:
            for each in _at_other_rows(recipe, options, tensors) or [recording]:
                for work in each.works:
                    BACKGROUND.compile(work.programs_at_any_rows(), each.driver)
    path = recording.short_path(tensors, result)
    del recording, result  # so that the call needs no more memory than a later one
    if path is None:
        return None
    LAYER_PATHS.add(key, path)
    return path(*tensors)


def _at_other_rows(recipe: Recipe, options: Hashable, tensors: Sequence[Any]) -> list[Recording]:
    """One row and any that were tuned are lowered apart, and two rows stand for all the rest."""

    def recorded(rows: int) -> Recording:
        recording, (x, *weights) = Recording(), tensors
        recipe.compute(recording, options, x.new_empty((rows, x.shape[-1])), *weights)
        return recording

    if recipe.operation == "conv2d":  # its own lowering stands for every number of images
        return []
    general = recorded(2)
    return [general, *map(recorded, (1, *general.works[-1].lowering.tuned_rows))]


@contextmanager
def rehearsing() -> Iterator[list[Recording]]:
    """In this thread, layers add to the list what they could launch, and return zeros."""
    LAYER_PATHS.clear()
    _rehearsal.recordings = []
    try:
        yield _rehearsal.recordings
    finally:
        _rehearsal.recordings = None
