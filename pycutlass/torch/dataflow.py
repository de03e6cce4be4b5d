"""What a module does with its int8 layers, read from a trace of its own `forward`."""

import copy
import inspect
import operator
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from pycutlass.model.errors import Error
from pycutlass.torch.activations import name_of
from pycutlass.torch.conv2d import Conv2d
from pycutlass.torch.linear import Linear

_CONTAINERS = (list, dict, set)


class Gate(NamedTuple):
    """All of `forward` is `down(activation(gate(x)) * up(x))`. Those are children's names."""

    gate: str
    up: str
    down: str
    activation: str


class Norm(NamedTuple):
    """A convolution whose result only a batch norm reads; and a ReLU, if it alone reads that."""

    conv: str
    norm: str
    relu: str | None


class _ChildrenAsLeaves(fx.Tracer):
    proxy_buffer_attributes = True  # or a change to a buffer would really be made

    def is_leaf_module(self, module: Any, name: str) -> bool:
        return True


def traced(module: Any, own_class: Any, training: bool) -> Any:
    """The graph of `own_class.forward`, if that takes one tensor, can be traced and keeps no state.

    The trace runs on a copy, so it leaves nothing behind.
    """
    if len(inspect.signature(own_class.forward).parameters) != 2 or "forward" in vars(module):
        return None
    before = vars(module) | {"training": training}
    twin = object.__new__(own_class)
    vars(twin).update(
        {name: copy.copy(it) if isinstance(it, _CONTAINERS) else it for name, it in before.items()}
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = _ChildrenAsLeaves().trace(twin)
    except Exception:  # a forward that looks at values or sizes may fail in any way
        return None
    is_unchanged = all(_is_same(it, before.get(name)) for name, it in vars(twin).items())
    return graph if is_unchanged else None


def _is_same(after: Any, before: Any) -> bool:
    if after is before or type(after) is not type(before) or not isinstance(after, _CONTAINERS):
        return after is before
    if isinstance(after, set):
        return len(after) == len(before)
    members = [each.values() if isinstance(each, dict) else each for each in (after, before)]
    return len(after) == len(before) and all(map(operator.is_, *members))


def gate_in(graph: Any, module: Any) -> Gate | None:
    def child(node: Any, kind: Any) -> bool:
        return _calls_child(node, module, kind)

    def source(node: Any) -> Any:
        """Dropout is passed over: whoever uses the answer must check that it is off."""
        while child(node, nn.Identity) or child(node, nn.Dropout):
            node = node.args[0]
        return node

    x, *steps, output = graph.nodes
    down = source(output.args[0])
    if not child(down, Linear) or any(not step.users for step in steps):
        return None
    product = source(down.args[0])
    if getattr(product, "target", None) not in (operator.mul, torch.mul) or len(product.args) != 2:
        return None
    for activated, up in (product.args, product.args[::-1]):
        if not (child(up, Linear) and isinstance(activated, fx.Node)):
            continue
        inputs = activated.all_input_nodes
        if len(inputs) != 1 or not child(gate := inputs[0], Linear) or gate is up:
            continue
        layers = (module._modules[each.target] for each in (gate, up))
        shapes = {(layer._scheme, layer.in_features, layer.out_features) for layer in layers}
        if gate.args[0] is x is up.args[0] and len(shapes) == 1 and not product.kwargs:
            activation = _activation_of(activated, module)
            return Gate(gate.target, up.target, down.target, activation) if activation else None
    return None


def _activation_of(node: Any, module: Any) -> str | None:
    if node.op == "call_module":
        function = module._modules.get(node.target)
        # Its values could change later, with its tensors or with its mode.
        if function is None or function.state_dict() or _is_random(function):
            return None
        function = function.forward  # with no hooks
    else:
        function = (
            getattr(torch.Tensor, node.target, None) if node.op == "call_method" else node.target
        )
    if not callable(function):
        return None

    def activation(values: Any) -> Any:
        arguments, keywords = fx.map_arg((node.args, node.kwargs), lambda _: values)
        return function(*arguments, **keywords)

    try:
        return name_of(activation)
    except Error:
        return None


def _is_random(module: Any) -> bool:
    return any(isinstance(each, nn.RReLU | nn.Dropout) for each in module.modules())


def norms_in(graph: Any, module: Any) -> Iterator[Norm]:
    calls = [node.target for node in graph.nodes if node.op == "call_module"]
    children = list(module._modules.values())

    def is_sole_call(node: Any, kind: Any) -> bool:
        is_child = _calls_child(node, module, kind)
        return (
            is_child
            and calls.count(node.target) == children.count(module._modules[node.target]) == 1
        )

    def sole_reader(node: Any) -> Any:
        reader = next(iter(node.users)) if len(node.users) == 1 else None
        return sole_reader(reader) if _calls_child(reader, module, nn.Identity) else reader

    for conv in graph.nodes:
        if is_sole_call(conv, Conv2d) and is_sole_call(norm := sole_reader(conv), nn.BatchNorm2d):
            layer, relu = module._modules[norm.target], sole_reader(norm)
            fits = layer.num_features == module._modules[conv.target].out_channels
            tensors = layer.weight, layer.bias, layer.running_mean, layer.running_var
            if fits and all(tensor is not None for tensor in tensors):
                yield Norm(
                    conv.target, norm.target, relu.target if is_sole_call(relu, nn.ReLU) else None
                )


def _calls_child(node: Any, module: Any, kind: Any) -> bool:
    """Of exactly that class, with one argument."""
    return (
        isinstance(node, fx.Node)
        and node.op == "call_module"
        and type(module._modules.get(node.target)) is kind
        and (len(node.args), len(node.kwargs)) == (1, 0)
    )
