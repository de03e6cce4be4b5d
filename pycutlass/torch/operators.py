"""The library's functions as `torch.ops.pycutlass`, with the same names for their arguments."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch

import pycutlass
from pycutlass.torch import fakes, inductor, nibbles
from pycutlass.torch.gradients import autograd_kernel
from pycutlass.torch.products import PRODUCTS, gated_grouped_gemm

# `torch.library.custom_op` would cost the host some 45 µs more in each call.
_LIBRARY = torch.library.Library("pycutlass", "FRAGMENT")

# Saved models pass arguments by place, so a new one goes last, and autograd sees only those before
# the star. There is no `kernel`: Inductor cannot lower an operator that has a keyword of that name.
_GEMM = """(
    Tensor a, Tensor b, Tensor? c=None, Tensor? scale_a=None, Tensor? scale_b=None,
    Tensor? zero_point_a=None, Tensor? zero_point_b=None, Tensor? bias=None,
    Tensor? out_scale=None, Tensor? out_zero_point=None,
    *, Scalar alpha=1, Scalar beta=1, str? activation=None, ScalarType? out_dtype=None,
    bool allow_tf32=False, bool fast_accum=False, bool batch_invariant=False,
    int[]? block_a=None, int[]? block_b=None, str? weight_dtype=None
) -> Tensor"""
_GATED_GEMM = """(
    Tensor x, Tensor w_gate, Tensor w_up, Tensor? scale_x=None, Tensor? scale_gate=None,
    Tensor? scale_up=None, Tensor? bias_gate=None, Tensor? bias_up=None,
    Tensor? out_scale=None, Tensor? out_zero_point=None,
    *, str activation="silu", ScalarType? out_dtype=None,
    bool allow_tf32=False, bool fast_accum=False, bool batch_invariant=False,
    int[]? block_x=None, int[]? block_w=None, str? weight_dtype=None,
    Tensor? zero_point_gate=None, Tensor? zero_point_up=None
) -> Tensor"""
_GROUPED_GEMM = """(
    Tensor a, Tensor b, Tensor ends, Tensor? scale_a=None, Tensor? scale_b=None, Tensor? bias=None,
    Tensor? out_scale=None, Tensor? out_zero_point=None,
    *, Scalar alpha=1, str? activation=None, ScalarType? out_dtype=None,
    bool allow_tf32=False, bool fast_accum=False, bool batch_invariant=False,
    int[]? block_a=None, int[]? block_b=None, str? weight_dtype=None, Tensor? zero_point_b=None
) -> Tensor"""
# Internal, for experts' layers. Compiled packages call it: keep its name and its schema.
_GATED_GROUPED_GEMM = """(
    Tensor a, Tensor b, Tensor w_up, Tensor ends, Tensor? scale_a=None, Tensor? scale_b=None,
    Tensor? scale_up=None, Tensor? zero_point_b=None, Tensor? zero_point_up=None,
    *, str activation="silu", ScalarType? out_dtype=None,
    int[]? block_a=None, int[]? block_b=None, str? weight_dtype=None
) -> Tensor"""
_CONV2D = """(
    Tensor x, Tensor w, Tensor? c=None, Tensor? scale_x=None, Tensor? scale_w=None,
    Tensor? zero_point_x=None, Tensor? zero_point_w=None, Tensor? bias=None,
    Tensor? out_scale=None, Tensor? out_zero_point=None,
    *, int[2] stride=1, int[2] padding=0, int[2] dilation=1, int groups=1,
    Scalar alpha=1, Scalar beta=1, str? activation=None, ScalarType? out_dtype=None,
    bool allow_tf32=False
) -> Tensor"""
_QUANTIZE = "(Tensor x, ScalarType? dtype=None, *, int[]? block=None) -> (Tensor, Tensor)"
_PACK = '(Tensor b, *, str dtype="int4") -> Tensor'


def register_operators() -> None:
    _register("gemm", _GEMM, PRODUCTS["gemm"])
    _register("gated_gemm", _GATED_GEMM, PRODUCTS["gated_gemm"])
    _register("grouped_gemm", _GROUPED_GEMM, PRODUCTS["grouped_gemm"])
    _register("_gated_grouped_gemm", _GATED_GROUPED_GEMM, gated_grouped_gemm)
    _register("conv2d", _CONV2D, PRODUCTS["conv2d"])
    _register("quantize", _QUANTIZE, _quantize)
    _register("pack", _PACK, _pack)


def _register(name: str, schema: str, run: Callable[..., Any]) -> None:
    schema = " ".join(schema.split())
    names = re.findall(r"(?:Tensor|ScalarType)\?? (\w+)", schema)

    def by_name(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*tensors: Any, **options: Any) -> Any:
            return function(**dict(zip(names, tensors)), **options)  # noqa: B905

        return call

    # Dynamo must not trace into it. Saying so imports Dynamo, so that waits for the first call.
    hidden = cache(lambda: torch.compiler.disable(by_name(run)))

    def kernel(*tensors: Any, **options: Any) -> Any:
        return hidden()(*tensors, **options)

    def fake(**arguments: Any) -> Any:
        fakes.check_devices(arguments)
        inductor.register_rewrites()  # if Inductor is to compile this, it has been imported by now
        return getattr(fakes, name)(**arguments)

    def define(title: str, schema: str) -> Any:
        _LIBRARY.define(title + schema, tags=(torch.Tag.pt2_compliant_tag,))
        operator = getattr(torch.ops.pycutlass, title).default
        _LIBRARY.impl(operator, kernel, "CompositeExplicitAutograd")
        _LIBRARY.impl(operator, autograd_kernel(operator, name), "Autograd", with_keyset=True)
        torch.library.register_fake(operator, by_name(fake), lib=_LIBRARY)
        return operator

    # PyTorch 2.11's AOTInductor hands a custom operator the wrong ScalarType, so compilers are
    # given a twin that takes the type's name. Compiled packages call it: keep its name and schema.
    operator = define(name, schema)
    if "ScalarType" not in schema:
        return
    # Inductor's code calls it inside a class, where Python would mangle two leading underscores.
    twin = define(f"_{name.removeprefix('_')}_with_type_name", schema.replace("ScalarType", "str"))

    def trace_twin(mode: Any, operator: Any, types: Any, inputs: Any, options: Any) -> Any:
        with mode:
            return twin(*map(_spelled, inputs), **{key: _spelled(options[key]) for key in options})

    with suppress(ImportError):  # the name is private, and 2.11 has it
        from torch._subclasses.functional_tensor import FunctionalTensorMode

        torch.library.register_torch_dispatch(
            operator, FunctionalTensorMode, trace_twin, lib=_LIBRARY
        )


def _spelled(value: Any) -> Any:
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value


def _quantize(x: Any, dtype: Any = None, block: Any = None) -> Any:
    codes, scales = pycutlass.quantize(x, dtype or torch.int8, block=block)
    return (codes.detach(), scales.detach()) if block else (codes, scales)  # as conv2d's result is


def _pack(**arguments: Any) -> Any:
    return nibbles.pack(**arguments).detach()
