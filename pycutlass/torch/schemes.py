"""The ways to quantise a layer: the tensors that each keeps, and how it multiplies by them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import torch
from torch.nn.functional import pad

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.blocks import LONGEST_BLOCK
from pycutlass.model.operand import stored_bytes
from pycutlass.model.types import E4M3, INT8, UINT4
from pycutlass.model.view import ceil_div
from pycutlass.planning.quantize import LARGEST_CODES
from pycutlass.torch.nibbles import to_runs

Rounding = Callable[[Any], Any]
BLOCK = LONGEST_BLOCK
_LONGEST_INT32_SUM = (2**31 - 1) // LARGEST_CODES[INT8] ** 2
_LARGEST_GROUP_SCALE = 2.0**18  # see ptx/atom/code_scaling.cuh


@dataclass(frozen=True, eq=False)
class Scheme:
    """One-byte codes, with a float32 scale for each output."""

    name: str
    buffers: tuple[str, ...]  # the codes, their scales and any zero points
    codes: Any
    input_codes: Any = None  # or else the input stays in 16-bit floats
    input_block: ClassVar[tuple[int, int] | None] = None

    def zeros(self, shape: tuple[int, ...], device: Any) -> tuple[Any, ...]:
        """The buffers, for a weight of this shape with its outputs first."""
        if self.input_codes == torch.int8 and prod(shape[1:]) > _LONGEST_INT32_SUM:
            raise ArgumentValueError(
                f"each output sums {prod(shape[1:]):,} products, which could overflow int32; "
                f"the limit is {_LONGEST_INT32_SUM:,}"
            )
        codes = torch.zeros(shape, dtype=self.codes, device=device)
        return codes, torch.ones(self._scales_shape(shape), dtype=torch.float32, device=device)

    def _scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:1]

    def fill(self, buffers: tuple[Any, ...], first: int, weight: Any, rounded: Rounding) -> None:
        """From some outputs' float32 weights. `first` is their place, at the start of a block."""
        codes, scales = (each[first : first + len(weight)] for each in buffers)
        rows = weight.flatten(1)
        scales.copy_(self._scale_for(rows.abs().amax(dim=1)))
        steps = (rows / scales[:, None]).clamp_(-self._largest, self._largest).reshape(weight.shape)
        codes.copy_(rounded(steps) if self.codes == torch.int8 else steps)

    @property
    def _largest(self) -> int:
        return LARGEST_CODES[INT8 if self.codes == torch.int8 else E4M3]

    def _scale_for(self, magnitudes: Any) -> Any:
        scales = magnitudes / self._largest
        return torch.where(scales == 0, 1, scales)

    def of_input(self, operators: Any, x: Any, name: str) -> tuple[Any, dict[str, Any]]:
        """A product's first operand, which has that name, and the arguments that go with it."""
        if self.input_codes is None:
            if x.dtype not in (torch.float16, torch.bfloat16):
                raise ArgumentTypeError(f"the input is {x.dtype}; use float16, bfloat16 or float32")
            return x, {}
        block = {"block": self.input_block} if self.input_block else {}
        codes, scales = operators.quantize(x, self.input_codes, **block)
        own = {f"scale_{name}": scales, "out_dtype": x.dtype}
        return codes, own | ({f"block_{name}": self.input_block} if block else {})

    def of_weight(self, tensors: tuple[Any, ...], name: str) -> dict[str, Any]:
        """The arguments beside the codes, from the tensors after them."""
        return {f"scale_{name}": tensors[0]}

    def of_format(self, name: str) -> dict[str, Any]:
        """The arguments that two weights of a product share."""
        return {}


class _Squares(Scheme):
    """A scale for each square of 128, and for each 128 values of an input row."""

    input_block = (1, BLOCK)

    def _scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(ceil_div(size, BLOCK) for size in shape)

    def fill(self, buffers: tuple[Any, ...], first: int, weight: Any, rounded: Rounding) -> None:
        (codes, scales), (outputs, inputs) = buffers, weight.shape
        squares = pad(weight, (0, -inputs % BLOCK, 0, -outputs % BLOCK))
        squares = squares.unflatten(1, (-1, BLOCK)).unflatten(0, (-1, BLOCK))
        own = self._scale_for(squares.abs().amax(dim=(1, 3)))
        scales[first // BLOCK : first // BLOCK + len(own)] = own
        steps = (squares / own[:, None, :, None]).clamp_(-self._largest, self._largest)
        codes[first : first + outputs].copy_(steps.flatten(2).flatten(0, 1)[:outputs, :inputs])

    def of_weight(self, tensors: tuple[Any, ...], name: str) -> dict[str, Any]:
        return {f"scale_{name}": tensors[0].T}

    def of_format(self, name: str) -> dict[str, Any]:
        return {f"block_{name}": (BLOCK, BLOCK)}


class _Groups(Scheme):
    """4-bit codes, with a scale and a zero point for each 128 inputs of each output."""

    def zeros(self, shape: tuple[int, ...], device: Any) -> tuple[Any, ...]:
        outputs, inputs = shape
        groups = ceil_div(inputs, BLOCK), outputs
        return (
            torch.zeros((outputs, stored_bytes(UINT4, inputs)), dtype=self.codes, device=device),
            torch.ones(groups, dtype=torch.bfloat16, device=device),
            torch.zeros(groups, dtype=torch.uint8, device=device),
        )

    def fill(self, buffers: tuple[Any, ...], first: int, weight: Any, rounded: Rounding) -> None:
        (codes, scales, zero_points), own = buffers, slice(first, first + len(weight))
        groups = pad(weight, (0, -weight.shape[1] % BLOCK)).unflatten(1, (-1, BLOCK))
        least, most = groups.amin(dim=2).clamp_(max=0), groups.amax(dim=2).clamp_(min=0)
        # The codes are found with the scale as it is kept, so rounding it loses nothing.
        step = ((most - least) / 15).to(scales.dtype).float()
        if (step.isfinite() & (step > _LARGEST_GROUP_SCALE)).any():
            raise ArgumentValueError("its weights are too large for 4-bit codes")
        step = torch.where(step == 0, 1, step)
        zero = (-least / step).round_().clamp_(0, 15)
        steps = (rounded(groups / step[..., None]) + zero[..., None]).clamp_(0, 15)
        codes[own] = to_runs(steps.flatten(1)[:, : weight.shape[1]].to(torch.uint8))
        scales[:, own], zero_points[:, own] = step.T, zero.T

    def of_weight(self, tensors: tuple[Any, ...], name: str) -> dict[str, Any]:
        return {f"scale_{name}": tensors[0], f"zero_point_{name}": tensors[1]}

    def of_format(self, name: str) -> dict[str, Any]:
        return {f"block_{name}": (BLOCK, 1), "weight_dtype": "uint4"}


RUNS, PAIRS = "weight_runs", "weight_uint4"  # 4-bit codes in memory, and as they are stored
_INT8, _FLOAT8 = ("weight_int8", "weight_scale"), ("weight_float8", "weight_scale")
SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("w8a8", _INT8, torch.int8, torch.int8),
        Scheme("w8a16", _INT8, torch.int8),
        _Groups("w4a16", (RUNS, "weight_scale", "weight_zero_point"), torch.uint8),
        Scheme("fp8", _FLOAT8, torch.float8_e4m3fn, torch.float8_e4m3fn),
        _Squares("fp8-block", _FLOAT8, torch.float8_e4m3fn, torch.float8_e4m3fn),
    )
}
WEIGHT_ONLY = frozenset(name for name, scheme in SCHEMES.items() if scheme.input_codes is None)


def scheme_named(name: Any) -> Scheme:
    if not isinstance(name, str) or name not in SCHEMES:
        raise ArgumentValueError(f"scheme is {name!r}; use one of {', '.join(SCHEMES)}")
    return SCHEMES[name]
