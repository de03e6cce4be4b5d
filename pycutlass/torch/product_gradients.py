"""The gradients of the `gemm` and `gated_gemm` operators on float tensors.

They are made of the operators themselves, so they can be differentiated again. Nothing but the
inputs is kept: a product whose values are needed is computed anew.
"""

from collections.abc import Callable, Collection, Mapping
from functools import reduce
from operator import mul
from typing import Any

import torch

from pycutlass.torch.activations import through, torch_function

Tensors = dict[str, Any]
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.cfloat, torch.cdouble)
_SHARED_OPTIONS = ("allow_tf32", "batch_invariant")


class _Product:
    """`alpha * row_scale * column_scale * (a @ b) + bias`, of the tensors that have these names."""

    def __init__(
        self, names: tuple[str, ...], tensors: Tensors, options: Mapping[str, Any]
    ) -> None:
        self._names, self._tensors = names, tensors
        self._options = {name: options[name] for name in _SHARED_OPTIONS if name in options}
        self._alpha = options.get("alpha", 1)
        a, b, row_scale, *vectors = map(tensors.get, names)
        assert a is not None and b is not None
        self.a, self.b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        self.wide_type = torch.promote_types(a.dtype, torch.float32)
        if row_scale is not None and row_scale.ndim == 1:
            row_scale = row_scale[:, None]
        self._vectors = {
            name: each.reshape(()) if each.numel() == 1 else each
            for name, each in zip(names[2:], (row_scale, *vectors), strict=True)
            if each is not None
        }

    def as_matrices(self, tensor: Any) -> Any:
        """Of the result's shape, with the dimensions that a vector operand took away."""
        batch = torch.broadcast_shapes(self.a.shape[:-2], self.b.shape[:-2])
        return tensor.reshape(*batch, self.a.shape[-2], self.b.shape[-1])

    def _multiplied(self, a: Any, b: Any, **options: Any) -> Any:
        return torch.ops.pycutlass.gemm(a, b, **self._options, **options)

    def _scaled(self, values: Any, but: str = "") -> Any:
        scales = (self._vectors.get(name) for name in self._names[2:4] if name != but)
        values = values if self._alpha == 1 else values * self._alpha
        return reduce(mul, (each for each in scales if each is not None), values)

    def values(self) -> Any:
        scaled = self._scaled(self._multiplied(self.a, self.b, out_dtype=self.wide_type))
        return scaled + self._vectors[self._names[4]] if self._names[4] in self._vectors else scaled

    def gradients(self, gradient: Any, needed: Collection[str]) -> Tensors:
        of_a, of_b, *of_scales, of_bias = self._names
        a, b, results = self.a.conj(), self.b.conj(), {}
        of_sums = self._scaled(gradient.conj()).conj().to(a.dtype)
        if of_a in needed:
            results[of_a] = self._multiplied(of_sums, b.mT).sum_to_size(a.shape)
        if of_b in needed and b.ndim == 2:  # one product sums over the batch too
            results[of_b] = self._multiplied(a.flatten(0, -2).T, of_sums.flatten(0, -2))
        elif of_b in needed:
            results[of_b] = self._multiplied(a.mT, of_sums).sum_to_size(b.shape)
        if wanted := [name for name in of_scales if name in needed]:
            terms = gradient * self._multiplied(a, b, out_dtype=self.wide_type)
            for name in wanted:
                results[name] = self._scaled(terms, but=name).sum_to_size(self._vectors[name].shape)
        if of_bias in needed:
            results[of_bias] = gradient.to(self.wide_type).sum_to_size(self._vectors[of_bias].shape)
        return {name: each.reshape(self._tensors[name].shape) for name, each in results.items()}


def _before_out_scale(
    gradient: Any, tensors: Tensors, needed: Collection[str], undivided: Callable[[], Any]
) -> tuple[Any, Tensors]:
    if "out_scale" not in tensors:
        return gradient, {}
    divisor = tensors["out_scale"].reshape(())
    gradient = gradient.to(torch.promote_types(gradient.dtype, torch.float32)) / divisor
    if "out_scale" not in needed:
        return gradient, {}
    own = -(gradient * undivided()).sum() / divisor
    return gradient, {"out_scale": own.reshape(tensors["out_scale"].shape)}


def _of_gemm(gradient: Any, tensors: Tensors, options: Any, needed: Collection[str]) -> Tensors:
    product = _Product(("a", "b", "scale_a", "scale_b", "bias"), tensors, options)
    shape, activation, beta = gradient.shape, options.get("activation"), options.get("beta", 1)

    def inner() -> Any:
        if "c" not in tensors or beta == 0:
            return product.values()
        c = product.as_matrices(tensors["c"].expand(shape))
        return product.values() + beta * c.to(product.wide_type)

    def undivided() -> Any:
        return torch_function(activation)(inner()) if activation else inner()

    gradient, results = _before_out_scale(product.as_matrices(gradient), tensors, needed, undivided)
    if activation:
        before = inner()
        gradient = through(activation, before, gradient.to(before.dtype))
    if "c" in needed:
        results["c"] = (
            (beta * gradient.conj()).conj().reshape(shape).sum_to_size(tensors["c"].shape)
        )
    results |= product.gradients(gradient, needed)
    return {
        name: each if tensors[name].is_complex() else each.real for name, each in results.items()
    }


def _of_gated(gradient: Any, tensors: Tensors, options: Any, needed: Collection[str]) -> Tensors:
    gate, up = (
        _Product(("x", f"w_{role}", "scale_x", f"scale_{role}", f"bias_{role}"), tensors, options)
        for role in ("gate", "up")
    )
    activation, before, factor = options.get("activation", "silu"), gate.values(), up.values()
    after = torch_function(activation)(before)
    gradient, results = _before_out_scale(
        gate.as_matrices(gradient), tensors, needed, lambda: after * factor
    )
    to_gate = through(activation, before, (gradient * factor).to(before.dtype))
    results |= gate.gradients(to_gate, needed)
    for name, part in up.gradients(gradient * after, needed).items():
        results[name] = results[name] + part if name in results else part
    return results


def gradients_for(name: str, tensors: Tensors, options: Any) -> Callable[..., Tensors] | None:
    """None if this call has none."""
    rule = {"gemm": _of_gemm, "gated_gemm": _of_gated}.get(name)
    first, second, *_ = *tensors.values(), None
    out_dtype = options.get("out_dtype") or first.dtype
    out_dtype = getattr(torch, out_dtype) if isinstance(out_dtype, str) else out_dtype
    is_float = rule and {first.dtype, second.dtype, out_dtype} <= set(_FLOATS)
    return rule if is_float else None
