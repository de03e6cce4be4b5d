"""How a layer's call runs: by a short path if it can, and otherwise by the operators."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from pycutlass.model.errors import ArgumentTypeError
from pycutlass.ops import quantize
from pycutlass.ops.any_rows import with_any_rows
from pycutlass.ops.paths import LAYER_PATHS, LAYER_SCRIPTS
from pycutlass.ops.short_path import can_take_a_short_path
from pycutlass.runtime.arrays import torch_private
from pycutlass.runtime.arrays.torch_private import dispatch_modes, is_untraced, may_have_tangents
from pycutlass.runtime.compiling import BACKGROUND
from pycutlass.torch.recording import Recording
from pycutlass.torch.script import Script

_paths_for = LAYER_PATHS.get


@dataclass(frozen=True, eq=False)
class Recipe:
    """`compute(operators, options, input, *weights)` takes `torch.ops.pycutlass` or a Recording."""

    operation: str
    compute: Callable[..., Any]
    # `backward(options, gradient, needed, input, *weights)` gives each tensor's gradient, or None.
    backward: Callable[..., Any] | None = None
    keeps_input: bool = False  # or else `backward` gets None for it
    has_operators: bool = True  # or else a call that needs them gives None
    # Of the options. A short path cannot hold PyTorch's own kernels.
    is_ours_alone: Callable[[Any], bool] = lambda options: True

    @property
    def takes_tokens(self) -> bool:
        return self.operation != "conv2d"


class _Rehearsal(threading.local):
    recordings: list[Recording] | None = None


_rehearsal = _Rehearsal()
_compiled_ahead: set[Hashable] = set()


def run(recipe: Recipe, options: Hashable, *tensors: Any) -> Any:
    """It leaves out PyTorch's dispatcher, unless something there has to see the call."""
    x = tensors[0]
    if not (
        is_dynamo_compiling()
        or type(x) is not Tensor
        or dispatch_modes()
        or may_have_tangents()
        or (x.requires_grad and torch.is_grad_enabled())
    ):
        try:
            key = (recipe, options, x.shape, len(tensors))
        except RuntimeError:
            raise ArgumentTypeError("the input is nested; give it layout=torch.jagged") from None
        for path in _paths_for(key, ()):
            if (result := path(*tensors)) is not None:
                return result
        if _is_plain(tensors) and (result := _run_on_a_new_path(key, tensors)) is not None:
            return result
    is_tracked = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    if is_tracked and recipe.backward and not may_have_tangents():
        result = run(recipe, options, *(it.detach() if it.requires_grad else it for it in tensors))
        return _WithBackward.apply(recipe, options, result, *tensors)
    return recipe.compute(torch.ops.pycutlass, options, *tensors) if recipe.has_operators else None


class _WithBackward(torch.autograd.Function):
    """The result is computed outside it, as PyTorch 2.11 cannot trace all of that inside one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(recipe: Recipe, options: Hashable, result: Any, *tensors: Any) -> Any:
        # Autograd forbids in-place changes to an input that a Function returned.
        return result.clone() if is_dynamo_compiling() else result.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.recipe, ctx.options, _, x, *weights = inputs
        ctx.save_for_backward(x if ctx.recipe.keeps_input else None, *weights)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        needed, tensors = ctx.needs_input_grad[3:], ctx.saved_tensors
        return None, None, None, *ctx.recipe.backward(ctx.options, gradient, needed, *tensors)


def _is_plain(tensors: Sequence[Any]) -> bool:
    is_constant = all(type(each) is Tensor and not each.requires_grad for each in tensors[1:])
    has_memory = all(each.layout is torch.strided and not each.is_meta for each in tensors)
    return is_constant and has_memory and is_untraced()


def _run_on_a_new_path(key: tuple[Recipe, Hashable, Any, int], tensors: Sequence[Any]) -> Any:
    recipe, options, shape, _ = key
    if _rehearsal.recordings is not None:
        result = recipe.compute(recording := Recording(), options, *tensors)
        _rehearsal.recordings += [recording, *_at_other_rows(recipe, options, tensors)]
        return result.zero_()
    if not recipe.is_ours_alone(options):
        return None
    layer = (recipe, options, shape[-1:], len(tensors))
    scripts = (adapt(*tensors) for adapt in LAYER_SCRIPTS.get(layer, ()))
    script = next(filter(None, scripts), None) or _recorded(recipe, options, tensors, layer)
    if not (script and (path := script.short_path(tensors))):
        return None
    LAYER_PATHS.add(key, path)
    return path(*tensors)


def _recorded(
    recipe: Recipe, options: Hashable, tensors: Sequence[Any], layer: Hashable
) -> Script | None:
    result = recipe.compute(recording := Recording(), options, *tensors)
    kind = (recipe, options, tensors[0].dtype, tensors[1].shape, len(tensors), recording.driver)
    if kind not in _compiled_ahead and BACKGROUND.serves(recording.driver):
        _compiled_ahead.add(kind)
        for each in _at_other_rows(recipe, options, tensors) or [recording]:
            for work in each.works:
                BACKGROUND.compile(work.programs_at_any_rows(), each.driver)
    script = recording.script(tensors, result)
    # It stands for other numbers of rows if its own shares their lowerings.
    is_general = script and recipe.takes_tokens and script.for_rows((), script.works[0].rows)
    if script and is_general and (weights_match := torch_private.guard_for(*tensors[1:])):
        LAYER_SCRIPTS.add(
            layer, partial(_adapted, script, _but_for_rows(tensors[0]), weights_match)
        )
    return script


def _but_for_rows(x: Any) -> Hashable:
    return with_any_rows(("x",), quantize.described(x)[:1])


def _adapted(
    script: Script, like: Hashable, weights_match: Callable[..., bool], *tensors: Any
) -> Script | None:
    """The script for another number of tokens, which is quicker than recording one."""
    x, *weights = tensors
    if not (weights_match(*weights) and can_take_a_short_path(tensors)):
        return None
    is_alike = like is not None and _but_for_rows(x) == like
    return script.for_rows(x.shape[:-1], prod(x.shape[:-1])) if is_alike else None


def _at_other_rows(recipe: Recipe, options: Hashable, tensors: Sequence[Any]) -> list[Recording]:
    """One row and any that were tuned are lowered apart, and two rows stand for all the rest."""

    def recorded(rows: int) -> Recording:
        recording, (x, *weights) = Recording(), tensors
        recipe.compute(recording, options, x.new_empty((rows, x.shape[-1])), *weights)
        return recording

    if not recipe.takes_tokens:  # a convolution's own lowering stands for every number of images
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
