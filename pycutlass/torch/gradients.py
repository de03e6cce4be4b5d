"""A backward pass that is an error when it runs, but not when it is traced.

`torch.compile` traces the backward pass of any model whose input or parameters require gradients,
even if nobody will call it. So the error comes from inside an operator, whose fake succeeds.
"""

from typing import Any

import torch

from pycutlass.model.errors import Error


class GradientError(Error, RuntimeError):
    """A backward pass reached an operator that is for inference."""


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
