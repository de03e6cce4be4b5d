"""The operators' place in autograd. A derivative that one lacks is an error.

`torch.compile` traces the backward pass of any model whose input or parameters require gradients,
even if nobody will call it. So that error comes from inside an operator, whose fake succeeds.
"""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch.autograd import forward_ad

from pycutlass.model.errors import Error
from pycutlass.runtime.arrays.torch_private import may_have_tangents
from pycutlass.torch.product_gradients import gradients_for

# A key's bit is its priority, and this is the lowest of autograd's.
_BELOW_AUTOGRAD = torch.DispatchKeySet.from_raw_repr(
    torch.DispatchKeySet(torch.DispatchKey.AutogradOther).raw_repr() - 1
)


class GradientError(Error, RuntimeError):
    """A backward pass or a tangent reached an operator that is for inference."""


def _refuse(gradient: Any, name: str, shape: Any, dtype: Any, device: Any) -> Any:
    raise GradientError(
        f"pycutlass.{name} is for inference here: only gemm and gated_gemm of float matrices have "
        "gradients. Use a layer, which passes one to its input, or detach the result"
    )


def _fake_gradient(gradient: Any, name: str, shape: Any, dtype: Any, device: Any) -> Any:
    return gradient.new_empty(shape, dtype=dtype, device=device)


_LIBRARY = torch.library.Library("pycutlass", "FRAGMENT")
_LIBRARY.define(
    "_refuse_gradient(Tensor gradient, str name, SymInt[] shape, ScalarType dtype, Device device)"
    " -> Tensor"
)
_refusal = torch.ops.pycutlass._refuse_gradient.default
_LIBRARY.impl(_refusal, _refuse, "CompositeExplicitAutograd")
torch.library.register_fake(_refusal, _fake_gradient, lib=_LIBRARY)


class _NoGradient(torch.autograd.Function):
    """`compute()`, tied to the inputs that require gradients, so that a backward pass meets it."""

    @staticmethod
    def forward(ctx: Any, name: str, compute: Callable[[], Any], *inputs: Any) -> Any:
        ctx.operation = name
        ctx.inputs = [(each.shape, each.dtype, each.device) for each in inputs]
        return compute()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, None, *(_refusal(gradients[-1], ctx.operation, *each) for each in ctx.inputs)


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rule: Callable[..., Any], compute: Callable[[], Any], names: Any, *tensors: Any
    ) -> Any:
        ctx.rule, ctx.names = rule, names
        ctx.save_for_backward(*tensors)
        return compute()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        needed = set(compress(ctx.names, ctx.needs_input_grad[3:]))
        return None, None, None, *map(ctx.rule(gradient, tensors, needed=needed).get, ctx.names)


def autograd_kernel(operator: Any, name: str) -> Callable[..., Any]:
    """PyTorch's own for a custom operator drops tangents, which reads as zeros."""
    names = [argument.name for argument in operator._schema.arguments]

    def kernel(keys: Any, *inputs: Any, **options: Any) -> Any:
        if may_have_tangents() and any(map(_has_tangent, inputs)):
            raise GradientError(
                f"pycutlass.{name} is for inference and has no forward derivative; "
                "differentiate the float model, or detach the input"
            )
        compute = partial(operator.redispatch, keys & _BELOW_AUTOGRAD, *inputs, **options)
        if not (torch.is_grad_enabled() and (tracked := [*filter(_requires_grad, inputs)])):
            return compute()
        tensors = {key: it for key, it in zip(names, inputs) if torch.is_tensor(it)}  # noqa: B905
        if rule := gradients_for(name, tensors, options):
            rule = partial(rule, options=options)
            return _WithGradients.apply(rule, compute, tuple(tensors), *tensors.values())
        return _NoGradient.apply(name, compute, *tracked)

    return kernel


def _requires_grad(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
