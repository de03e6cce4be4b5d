"""Derivatives as errors: forward ones at once, and a backward pass when it runs.

`torch.compile` traces the backward pass of any model whose input or parameters require gradients,
even if nobody will call it. So the error comes from inside an operator, whose fake succeeds.
"""

from typing import Any

import torch
from torch._library.autograd import make_autograd_impl
from torch.autograd import forward_ad

from pycutlass.model.errors import Error

_LIBRARY = torch.library.Library("pycutlass", "FRAGMENT")


class GradientError(Error, RuntimeError):
    """A backward pass or a tangent reached an operator that is for inference."""


def _refuse(gradient: Any, name: str, shape: Any, dtype: Any, device: Any) -> Any:
    raise GradientError(
        f"pycutlass.{name} is for inference and has no gradient; train the float model and "
        "convert it afterwards, or detach the result"
    )


def _fake_gradient(gradient: Any, name: str, shape: Any, dtype: Any, device: Any) -> Any:
    return gradient.new_empty(shape, dtype=dtype, device=device)


_refusal = torch.library.custom_op(
    "pycutlass::_refuse_gradient",
    _refuse,
    mutates_args=(),
    schema="(Tensor gradient, str name, SymInt[] shape, ScalarType dtype, Device device) -> Tensor",
)
_refusal.register_fake(_fake_gradient)


def refuse_gradients(operator: Any, name: str) -> None:
    _refuse_backward(operator, name)
    _refuse_tangents(operator, name)


def _refuse_tangents(operator: Any, name: str) -> None:
    """PyTorch's autograd kernel for a custom operator drops them, which reads as zeros."""
    usual_kernel = make_autograd_impl(operator._opoverload, operator)

    def kernel(keys: Any, *inputs: Any, **options: Any) -> Any:
        # Only inside a dual level can there be any, so other calls pay for one comparison.
        if forward_ad._current_level >= 0 and any(map(_has_tangent, inputs)):
            raise GradientError(
                f"pycutlass.{name} is for inference and has no forward derivative; "
                "differentiate the float model, or detach the input"
            )
        return usual_kernel(keys, *inputs, **options)

    for key in ("AutogradCPU", "AutogradCUDA"):
        _LIBRARY.impl(operator._opoverload, kernel, key, with_keyset=True)


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _refuse_backward(operator: Any, name: str) -> None:
    def describe_inputs(
        ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None
    ) -> None:
        ctx.inputs = [
            (value.shape, value.dtype, value.device) if isinstance(value, torch.Tensor) else None
            for value in inputs
        ]

    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        return tuple(
            _refusal(gradients[-1], name, *described) if is_needed else None
            for described, is_needed in zip(ctx.inputs, ctx.needs_input_grad, strict=False)
        )

    operator.register_autograd(backward, setup_context=describe_inputs)
