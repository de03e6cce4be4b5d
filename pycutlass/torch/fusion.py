"""A model's own modules, made to take fewer passes where a trace shows that they can.

A fused module keeps its children, attributes and `state_dict`. Its class becomes a subclass of the
same name, which runs the module's own `forward` whenever the trace may no longer hold.
"""

import copy
from collections.abc import Callable
from functools import cache, partial, wraps
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from pycutlass.torch.conv2d import Conv2d
from pycutlass.torch.dataflow import Gate, Norm, gate_in, norms_in, traced
from pycutlass.torch.gated_mlp import GatedMLP, gated
from pycutlass.torch.linear import Linear

_SETTINGS = (bool, int, float, str, NoneType, FunctionType, BuiltinFunctionType)


class _Fusion:
    def __init__(self, module: Any, bypassed: list[str], holds_in_training: bool) -> None:
        """`bypassed` names the children that a fused call leaves out, or whose results differ."""
        self._children = tuple(module._modules.items())
        self._bypassed = tuple(module._modules[name] for name in bypassed)
        settings = {
            name: value
            for name, value in vars(module).items()
            if isinstance(value, _SETTINGS) and name not in ("_fusion", "_compiled_call_impl")
        }
        settings["training"] = False
        if holds_in_training:
            del settings["training"]
        self._settings = tuple(settings.items())

    def holds(self, module: Any) -> bool:
        children = module._modules
        if len(children) != len(self._children):
            return False
        for name, child in self._children:
            if children.get(name) is not child:
                return False
        for child in self._bypassed:
            if child._forward_hooks or child._forward_pre_hooks or "forward" in child.__dict__:
                return False
        for name, value in self._settings:  # noqa: SIM110, since a generator costs the host more
            if getattr(module, name, None) != value:
                return False
        return True


class _GateFusion(_Fusion):
    def __init__(self, module: Any, gate: Gate, holds_in_training: bool) -> None:
        bypassed = [name for name, _ in module.named_children() if name != gate.down]
        super().__init__(module, bypassed, holds_in_training)
        self.layers = tuple(module._modules[name] for name in gate[:3])
        self._activation = gate.activation
        self._dropouts = tuple(each for each in self._bypassed if type(each) is nn.Dropout)

    def run(self, module: Any, x: Any) -> Any:
        for dropout in self._dropouts:
            if dropout.training and dropout.p:
                return module._own_class.forward(module, x)
        gate, up, down = self.layers
        return down(gated(gate, up, self._activation, x))


class _NormFusion(_Fusion):
    """The module's own `forward` runs on a copy, in which stand-ins replace some children.

    So the children themselves still compute what they did, for whoever calls one.
    """

    def __init__(self, module: Any, norms: list[Norm]) -> None:
        children = module._modules
        fused = [name for norm in norms for name in norm if name]
        passed = [name for name, child in children.items() if type(child) is nn.Identity]
        super().__init__(module, fused + passed, holds_in_training=False)
        self._norms = [children[each.norm] for each in norms]
        self._stand_ins = {name: _stand_in(children[name], _unchanged) for name in fused}
        for conv, norm, relu in norms:
            forward = partial(_normalized, children[conv], children[norm], relu is not None)
            self._stand_ins[conv] = _stand_in(children[conv], forward)

    def run(self, module: Any, x: Any) -> Any:
        own_class = module._own_class
        # A compiler fuses norms with what follows them, and a norm may be learning.
        if is_dynamo_compiling() or torch.is_grad_enabled() or any(n.training for n in self._norms):
            return own_class.forward(module, x)
        twin = object.__new__(own_class)
        vars(twin).update(vars(module), _modules=module._modules | self._stand_ins)
        return twin.forward(x)


def _stand_in(child: Any, forward: Callable[[Any], Any]) -> Any:
    twin = copy.copy(child)
    twin.forward = forward
    return twin


def _unchanged(x: Any) -> Any:
    return x


def _normalized(conv: Conv2d, norm: Any, has_relu: bool, x: Any) -> Any:
    result = conv._with_norm(norm, has_relu, x)
    if result is None:
        result = norm(conv(x))
        return result.relu_() if has_relu else result
    return result


def _fusion_for(module: Any, own_class: Any) -> _Fusion | None:
    kinds = [type(child) for child in module._modules.values()]
    may_gate, may_fold = kinds.count(Linear) >= 3, Conv2d in kinds and nn.BatchNorm2d in kinds
    graph = traced(module, own_class, training=False) if may_gate or may_fold else None
    if graph is None:
        return None
    if gate := gate_in(graph, module):
        in_training = traced(module, own_class, training=True)
        return _GateFusion(module, gate, bool(in_training and gate_in(in_training, module) == gate))
    norms = list(norms_in(graph, module))
    return _NormFusion(module, norms) if norms else None


class _Fused:
    _own_class: Any
    _fusion: Any = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy or a pickle is traced afresh, so no fusion's fields are ever stored."""
        state = dict(self._own_class.__getstate__(self))
        state.pop("_fusion", None)
        return new_fused, (self._own_class,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._own_class.__setstate__(self, state)
        self._fusion = _fusion_for(self, self._own_class)


def new_fused(own_class: Any) -> Any:
    """Pickled models name this function: keep its name and its module."""
    return object.__new__(_fused_class(own_class))


@cache
def _fused_class(own_class: Any) -> Any:
    @wraps(own_class.forward)
    def forward(self: Any, *inputs: Any, **keywords: Any) -> Any:
        fusion = self._fusion
        if fusion is not None and len(inputs) == 1 and not keywords and fusion.holds(self):
            return fusion.run(self, inputs[0])
        return own_class.forward(self, *inputs, **keywords)

    names = {name: getattr(own_class, name) for name in ("__module__", "__qualname__", "__doc__")}
    members = {**names, "forward": forward, "_own_class": own_class}
    return type(own_class)(own_class.__name__, (_Fused, own_class), members)


def fuse(module: Any) -> bool:
    """Returns whether it is fused now."""
    own_class: Any = module._own_class if isinstance(module, _Fused) else type(module)
    copies_itself = hasattr(own_class, "__deepcopy__") or any(
        getattr(own_class, name) is not getattr(object, name)
        for name in ("__reduce__", "__reduce_ex__")
    )
    fusion = None if copies_itself or own_class is GatedMLP else _fusion_for(module, own_class)
    if fusion is not None:
        module.__class__ = _fused_class(own_class)
        module._fusion = fusion
    return fusion is not None


def gated_layers(module: Any) -> tuple[Any, ...]:
    """The layers of a gated MLP whose inner part is one product, or else none."""
    if isinstance(module, GatedMLP):
        return module.gate_proj, module.up_proj, module.down_proj
    fusion = module._fusion if isinstance(module, _Fused) else None
    return fusion.layers if isinstance(fusion, _GateFusion) and fusion.holds(module) else ()
