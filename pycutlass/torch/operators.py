"""The library's functions as `torch.ops.pycutlass`, with the same names for their arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

import pycutlass
from pycutlass.torch import fakes
from pycutlass.torch.gradients import refuse_gradients

# An operator's tensors cannot be keyword-only, so they all come first. There is no `kernel`,
# because Inductor cannot lower an operator that has a keyword of that name.
_GEMM = """(
    Tensor a, Tensor b, Tensor? c=None, Tensor? scale_a=None, Tensor? scale_b=None,
    Tensor? zero_point_a=None, Tensor? zero_point_b=None, Tensor? bias=None,
    Tensor? out_scale=None, Tensor? out_zero_point=None,
    *, Scalar alpha=1, Scalar beta=1, str? activation=None, ScalarType? out_dtype=None,
    bool allow_tf32=False, bool fast_accum=False, bool batch_invariant=False
) -> Tensor"""
_GATED_GEMM = """(
    Tensor x, Tensor w_gate, Tensor w_up, Tensor? scale_x=None, Tensor? scale_gate=None,
    Tensor? scale_up=None, Tensor? bias_gate=None, Tensor? bias_up=None,
    Tensor? out_scale=None, Tensor? out_zero_point=None,
    *, str activation="silu", ScalarType? out_dtype=None,
    bool allow_tf32=False, bool fast_accum=False, bool batch_invariant=False
) -> Tensor"""
_GROUPED_GEMM = """(
    Tensor a, Tensor b, Tensor ends, Tensor? scale_a=None, Tensor? scale_b=None, Tensor? bias=None,
    Tensor? out_scale=None, Tensor? out_zero_point=None,
    *, Scalar alpha=1, str? activation=None, ScalarType? out_dtype=None,
    bool allow_tf32=False, bool fast_accum=False, bool batch_invariant=False
) -> Tensor"""
_CONV2D = """(
    Tensor x, Tensor w, Tensor? c=None, Tensor? scale_x=None, Tensor? scale_w=None,
    Tensor? zero_point_x=None, Tensor? zero_point_w=None, Tensor? bias=None,
    Tensor? out_scale=None, Tensor? out_zero_point=None,
    *, int[2] stride=1, int[2] padding=0, int[2] dilation=1, int groups=1,
    Scalar alpha=1, Scalar beta=1, str? activation=None, ScalarType? out_dtype=None,
    bool allow_tf32=False
) -> Tensor"""
_QUANTIZE = "(Tensor x, ScalarType? dtype=None) -> (Tensor, Tensor)"


def register_operators() -> None:
    _register("gemm", _GEMM, pycutlass.gemm, fakes.gemm)
    _register("gated_gemm", _GATED_GEMM, pycutlass.gated_gemm, fakes.gated_gemm)
    _register("grouped_gemm", _GROUPED_GEMM, pycutlass.grouped_gemm, fakes.grouped_gemm)
    _register("conv2d", _CONV2D, _conv2d, fakes.conv2d)
    _register("quantize", _QUANTIZE, _quantize, fakes.quantize)


def _register(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> None:
    schema = " ".join(schema.split())
    names = [argument.name for argument in torch._C.parse_schema(name + schema).arguments]

    def by_name(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*tensors: Any, **options: Any) -> Any:
            return function(**dict(zip(names, tensors, strict=False)), **options)

        return call

    def define(title: str, schema: str) -> Any:
        operator = torch.library.custom_op(
            f"pycutlass::{title}", by_name(run), mutates_args=(), schema=schema
        )
        operator.register_fake(by_name(fake))
        refuse_gradients(operator, name)
        return operator

    # PyTorch 2.11's AOTInductor hands a custom operator the wrong ScalarType, so compilers are
    # given a twin that takes the type's name. Compiled packages call it: keep its name and schema.
    twin = define(f"_{name}_with_type_name", schema.replace("ScalarType", "str"))

    def trace_twin(mode: Any, operator: Any, types: Any, inputs: Any, options: Any) -> Any:
        with mode:
            return twin(*map(_spelled, inputs), **{key: _spelled(options[key]) for key in options})

    define(name, schema).register_torch_dispatch(FunctionalTensorMode, trace_twin)


def _spelled(value: Any) -> Any:
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value


def _conv2d(padding: Any = (0, 0), **arguments: Any) -> Any:
    # Detached, because autograd forbids in-place changes to a view that an operator returned.
    return pycutlass.conv2d(padding=fakes.padded_sides(padding), **arguments).detach()


def _quantize(x: Any, dtype: Any = None) -> Any:
    return pycutlass.quantize(x, dtype or torch.int8)
