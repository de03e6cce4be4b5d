"""The ways to quantise a layer: the tensors that each keeps, and how it multiplies by them."""

from ast import literal_eval
from dataclasses import asdict, dataclass, replace
from math import prod
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.blocks import LONGEST_BLOCK
from pycutlass.model.operand import stored_bytes
from pycutlass.model.types import E4M3, INT8, UINT4
from pycutlass.model.view import ceil_div
from pycutlass.planning.quantize import LARGEST_CODES
from pycutlass.torch.nibbles import from_runs

BLOCK = LONGEST_BLOCK
RUNS, PAIRS = "weight_runs", "weight_uint4"  # 4-bit codes in memory, and as they are stored
_LONGEST_INT32_SUM = (2**31 - 1) // LARGEST_CODES[INT8] ** 2
_INT8, _FLOAT8 = torch.int8, torch.float8_e4m3fn
CODES = {_INT8: "weight_int8", _FLOAT8: "weight_float8", torch.uint8: RUNS}
# The types of the weight's codes and of the input's, and whether squares of 128 share a scale.
_BASES = {
    "w8a8": (_INT8, _INT8, False),
    "w8a16": (_INT8, None, False),
    "w4a16": (torch.uint8, None, False),
    "fp8": (_FLOAT8, _FLOAT8, False),
    "fp8-block": (_FLOAT8, _FLOAT8, True),
    "fp8-a16": (_FLOAT8, None, False),
    "fp8-block-a16": (_FLOAT8, None, True),
}


class Parts(NamedTuple):
    """A layer's tensors. All but the first have their buffers' names."""

    codes: Any
    weight_scale: Any
    weight_zero_point: Any = None
    input_scale: Any = None
    input_zero_point: Any = None
    input_order: Any = None
    bias: Any = None

    def of_expert(self, expert: int) -> "Parts":
        """Views into a stack's."""
        return Parts(*(None if each is None else each[expert] for each in self))


@dataclass(frozen=True)
class Scheme:
    """Checkpoints need more forms than `convert` makes. Pickles hold these fields' names."""

    base: str
    group: int = 0  # inputs that share a scale, or 0 for all of an output's
    scale_type: str = "float32"
    has_zero_points: bool = False
    is_static: bool = False  # the input's scale is stored, not found in each call
    has_input_zero_point: bool = False
    is_reordered: bool = False  # the codes' columns are in `input_order`

    def registered(self) -> str:
        """Its name, by which layers hold it: a string is quick to hash."""
        usual = asdict(SCHEMES.get(self.base) or Scheme(self.base))
        changes = (f"{key}={it!r}" for key, it in asdict(self).items() if it != usual[key])
        BY_NAME.setdefault(name := " ".join((self.base, *changes)), self)
        return name

    @property
    def codes(self) -> Any:
        return _BASES[self.base][0]

    @property
    def bits(self) -> int:
        return 4 if self.codes == torch.uint8 else 8

    @property
    def input_codes(self) -> Any:
        """None if the input stays in 16-bit floats."""
        return _BASES[self.base][1]

    @property
    def has_squares(self) -> bool:
        return _BASES[self.base][2]

    @property
    def largest_code(self) -> int:
        return LARGEST_CODES[INT8 if self.codes == _INT8 else E4M3]

    @property
    def has_own_input(self) -> bool:
        """Whether each layer prepares its input in its own way, so that two cannot share it."""
        return self.is_static or self.is_reordered

    @property
    def buffers(self) -> tuple[str, ...]:
        others = self.has_zero_points, self.is_static, self.has_input_zero_point, self.is_reordered
        kept = [name for name, has in zip(Parts._fields[2:-1], others, strict=True) if has]
        return (CODES[self.codes], "weight_scale", *kept)

    def parts(self, tensors: tuple[Any, ...]) -> Parts:
        """From the buffers and any bias."""
        names = ("codes", *self.buffers[1:], "bias")
        return Parts(**dict(zip(names, tensors)))  # noqa: B905

    def zeros(self, shape: tuple[int, ...], device: Any, stack: tuple[int, ...] = ()) -> Parts:
        """For a weight of this shape with its outputs first, or for a stack of them."""
        outputs, inputs = shape[0], prod(shape[1:])
        if self.input_codes == _INT8 and inputs > _LONGEST_INT32_SUM:
            raise ArgumentValueError(
                f"each output sums {inputs:,} products, which could overflow int32; "
                f"the limit is {_LONGEST_INT32_SUM:,}"
            )

        def full(value: int, shape: tuple[int, ...], dtype: Any) -> Any:
            return torch.full((*stack, *shape), value, dtype=dtype, device=device)

        scales = (ceil_div(inputs, self.group), outputs) if self.group else shape[:1]
        if self.has_squares:
            scales = ceil_div(outputs, BLOCK), ceil_div(inputs, BLOCK)
        if self.codes == torch.uint8:
            shape = outputs, stored_bytes(UINT4, inputs)
        order = torch.arange(inputs * self.is_reordered, dtype=torch.int32, device=device)
        return Parts(
            full(0, shape, self.codes),
            full(1, scales, getattr(torch, self.scale_type)),
            full(0, scales, self.codes) if self.has_zero_points else None,
            full(1, (1,), torch.float32) if self.is_static else None,
            full(0, (1,), _INT8) if self.has_input_zero_point else None,
            order.repeat(*stack, 1) if self.is_reordered else None,
        )

    def of_input(self, operators: Any, x: Any, parts: Parts, name: str) -> tuple[Any, Any]:
        """A product's first operand, which has that name, and the arguments that go with it."""
        if (order := parts.input_order) is not None:
            x = x.index_select(-1, order) if order.ndim == 1 else x.gather(-1, order.long())
        if self.input_codes is None:
            if x.dtype not in (torch.float16, torch.bfloat16):
                raise ArgumentTypeError(f"the input is {x.dtype}; use float16, bfloat16 or float32")
            return x, {}
        if self.is_static:
            codes, own = self._with_stored_scale(x, parts, name)
        else:
            block = {"block": (1, BLOCK)} if self.has_squares else {}
            codes, scales = operators.quantize(x, self.input_codes, **block)
            own = {f"scale_{name}": scales} | ({f"block_{name}": (1, BLOCK)} if block else {})
        return codes, own | {"out_dtype": x.dtype}

    def _with_stored_scale(self, x: Any, parts: Parts, name: str) -> tuple[Any, dict[str, Any]]:
        steps, own = x / parts.input_scale, {f"scale_{name}": parts.input_scale}
        if self.input_codes == _FLOAT8:
            return steps.clamp_(-self.largest_code, self.largest_code).to(_FLOAT8), own
        if parts.input_zero_point is not None:
            steps += parts.input_zero_point
            own[f"zero_point_{name}"] = parts.input_zero_point
        return steps.round_().clamp_(-128, 127).to(_INT8), own

    def of_weight(self, parts: Parts, name: str) -> dict[str, Any]:
        """The arguments that go with its codes."""
        scales, zero_points = parts.weight_scale, parts.weight_zero_point
        own = {f"scale_{name}": scales.mT if self.has_squares else scales}
        if zero_points is not None:
            own[f"zero_point_{name}"] = zero_points if self.group else zero_points.unsqueeze(-2)
        return own

    def of_format(self, name: str) -> dict[str, Any]:
        """The arguments that two weights of a product share."""
        shared: dict[str, Any] = {}
        if self.has_squares or self.group:
            shared[f"block_{name}"] = (BLOCK, BLOCK) if self.has_squares else (self.group, 1)
        if self.codes == torch.uint8:
            shared["weight_dtype"] = "uint4" if self.has_zero_points else "int4"
        return shared

    def dequantized(self, parts: Parts, inputs: int, dtype: Any) -> Any:
        """The matrix, or the stack of them, that the parts stand for."""
        is_narrow, group = self.codes == torch.uint8, BLOCK if self.has_squares else self.group
        values = (from_runs(parts.codes, inputs) if is_narrow else parts.codes).to(dtype)

        def by_group(part: Any) -> Any:
            if self.has_squares:
                return part.repeat_interleave(BLOCK, dim=-2)[..., : parts.codes.shape[-2], :, None]
            return part.mT[..., None] if group else part[..., None, None]

        values = pad(values, (0, -inputs % (group or 1))).unflatten(-1, (-1, group or inputs))
        if self.has_zero_points:
            values -= by_group(parts.weight_zero_point)
        elif is_narrow:
            values -= 8
        values = values.mul_(by_group(parts.weight_scale)).flatten(-2)[..., :inputs]
        if parts.input_order is None:
            return values
        return values.gather(-1, parts.input_order.argsort().unsqueeze(-2).expand_as(values))


SCHEMES = {name: Scheme(name) for name in ("w8a8", "w8a16", "w4a16", "fp8", "fp8-block")}
SCHEMES["w4a16"] = Scheme("w4a16", BLOCK, "bfloat16", has_zero_points=True)
BY_NAME = dict(SCHEMES)


def checked_scheme(name: Any) -> str:
    """One of those that `convert` makes."""
    if not isinstance(name, str) or name not in SCHEMES:
        raise ArgumentValueError(f"scheme is {name!r}; use one of {', '.join(SCHEMES)}")
    return name


def scheme_named(name: str) -> Scheme:
    """The inverse of `Scheme.registered`, for a name that another process may have made."""
    if name not in BY_NAME:
        base, *changes = name.split()
        fields = {key: literal_eval(it) for key, it in (each.split("=") for each in changes)}
        BY_NAME[name] = replace(SCHEMES.get(base) or Scheme(base), **fields)
    return BY_NAME[name]
