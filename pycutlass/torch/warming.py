"""`warm_up`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.runtime.compiling import Progress, precompile
from pycutlass.runtime.driver import Driver
from pycutlass.torch import device_hooks, sharding
from pycutlass.torch.conv2d import Conv2d
from pycutlass.torch.experts import Experts, Stack
from pycutlass.torch.fusion import gated_layers
from pycutlass.torch.linear import Linear
from pycutlass.torch.quantized_layer import FLOAT_TYPES, check_model
from pycutlass.torch.running import rehearsing


def warm_up(model: Any, *example_inputs: Any) -> None:
    """Compile and load all that the model's quantised layers can need, at any number of tokens.

    Call it once the model is on its device and has its type. Convolutions need `example_inputs`,
    which are passed to the model. It runs in eval mode, with zeros for those layers' results.
    """
    check_model(model)
    if not example_inputs and any(isinstance(module, Conv2d) for module in model.modules()):
        raise ArgumentValueError(
            "this model has convolutions, whose kernels depend on their images; pass an example, "
            "as in warm_up(model, images)"
        )
    with torch.no_grad(), rehearsing() as recordings:
        for module, example in _token_examples(model):
            module.forward(*example)
        if example_inputs:
            with _evaluating(model):
                model(*example_inputs)
    own_choices = {(work.lowering, work.choice): None for each in recordings for work in each.works}
    wanted: dict[Driver, dict[tuple[Any, Any], None]] = defaultdict(dict)
    for lowering, own in own_choices:
        wanted[lowering.driver] |= {(lowering, each): None for each in lowering.choices_beside(own)}
    for driver, choices in wanted.items():
        with _progress_bar() as progress:
            precompile((lowering.program(choice) for lowering, choice in choices), driver, progress)
        with driver.activated():
            for lowering, choice in choices:
                lowering.executable(choice)


def _token_examples(model: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Inputs for each layer that takes tokens. A gated MLP stands for its own layers."""
    types = _activation_types(model)
    covered: set[Any] = set()
    for module in model.modules():
        layers: Sequence[Any] = gated_layers(module) or [module]
        first = module.gates if isinstance(module, Experts) else layers[0]
        if not isinstance(first, Linear | Stack) or isinstance(module, Stack) or module in covered:
            continue
        covered.update(layers)
        device = device_hooks.device_of(first)
        for dtype in types or [torch.get_default_dtype()]:
            x = torch.zeros((2, sharding.local_inputs(first)), dtype=dtype, device=device)
            if not isinstance(module, Experts):
                yield module, (x,)
                continue
            for count in (1, 2):  # the experts of one token, which are the products' rows
                yield module, (x[:1], x.new_zeros((1, count)).long(), x.new_zeros((1, count)))


def _activation_types(model: Any) -> set[Any]:
    """Those of the model's parameters, which include our layers' markers, and of any autocast."""
    types = {parameter.dtype for parameter in model.parameters()}
    if torch.is_autocast_enabled("cuda"):
        types.add(torch.get_autocast_dtype("cuda"))
    return types.intersection(FLOAT_TYPES)


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Or batch norms would learn from the zeros."""
    modes = {module: module.training for module in model.modules()}
    try:
        for module in modes:
            module.training = False
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns()[:2], progress.MofNCompleteColumn())
    bar = progress.Progress(*columns, console=console.Console(stderr=True))
    task = bar.add_task("Compiling kernels", total=None)

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
