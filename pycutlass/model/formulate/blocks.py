"""Scales and zero points that the mainloop applies, because they change along K or because only
the weight is narrow. All others are the epilogue's.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from pycutlass.model import types
from pycutlass.model.epilogue import Source
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.options import Options
from pycutlass.model.operand import Blocks, Format, Operand, stored_bytes
from pycutlass.model.types import FLOAT8S, FLOAT32, NIBBLES, UINT8, DType, is_weight_only
from pycutlass.model.view import Argument, Number, Packing, View, ceil_div

Block = tuple[int, int]  # rows and columns of an operand, as it is passed

LONGEST_BLOCK = 128
WEIGHT_ONLY_BLOCKS = ((32, 1), (64, 1), (128, 1), (128, 128))
FLOAT8_BLOCKS_OF_A, FLOAT8_BLOCKS_OF_B = ((1, 128),), ((128, 128), (128, 1))
SCALE_TYPES = (*types.HALVES, FLOAT32)  # that a narrow weight's kernels read where they lie

# For each operand: its block's argument, its scale's, its zero point's, and a packed scale's name.
_NAMES = {
    "a": ("block_a", "scale_a", "", ""),
    "x": ("block_x", "scale_x", "", ""),
    "b": ("block_b", "scale_b", "zero_point_b", "packed_scale"),
    "w_gate": ("block_w", "scale_gate", "zero_point_gate", "packed_scale"),
    "w_up": ("block_w", "scale_up", "zero_point_up", "packed_up_scale"),
}


class Scaling(NamedTuple):
    """One operand's, each with a value for every block, and with K along its rows."""

    block: Block = (1, LONGEST_BLOCK)
    scales: View | None = None
    zero_points: Source | None = None


def checked_block(name: str, block: Any) -> Block:
    is_pair = isinstance(block, tuple | list) and len(block) == 2
    if not (is_pair and all(isinstance(size, Integral) and int(size) > 0 for size in block)):
        raise ArgumentValueError(
            f"{name} is {block!r}; it must be two positive ints, the rows and the columns that "
            "share a scale"
        )
    return int(block[0]), int(block[1])


def grid_of(shape: tuple[int, ...], block: Block) -> tuple[int, ...]:
    """The shape of the scales of a matrix, or of a batch of them."""
    return (*shape[:-2], *map(ceil_div, shape[-2:], block))


def check_fit(name: str, shape: tuple[int, ...], of: tuple[int, ...], block: Block) -> None:
    """Batches may share scales, but blocks may not: that is far more often a mistake."""
    grid = grid_of(of, block)
    batches = zip(shape[-3::-1], grid[-3::-1], strict=False)
    if (
        shape[-2:] != grid[-2:]
        or len(shape) > len(grid)
        or any(s not in (1, g) for s, g in batches)
    ):
        hint = "; did you mean its transpose?" if shape[:-3:-1] == grid[-2:] else ""
        raise ArgumentValueError(
            f"{name} has shape {shape}, but blocks of {block} in a matrix of shape {of} need one "
            f"of shape {grid}{hint}"
        )


def as_codes(weight: View, k: int, options: Options) -> View:
    """A weight as the matrix that it stands for, if the operators gave its bytes."""
    if options.weight_dtype is None:
        return weight
    dtype = types.parse_type("weight_dtype", options.weight_dtype)
    if dtype not in NIBBLES:
        raise ArgumentTypeError(f"weight_dtype is {dtype.name}; use int4 or uint4, or leave it out")
    rows = stored_bytes(dtype, k)
    if weight.dtype != UINT8 or weight.shape[-2:-1] != (rows,) or weight.strides[-2] != 1:
        raise ArgumentValueError(
            f"{weight.slot} is {weight.dtype.name} of shape {weight.shape}; with weight_dtype it "
            f"must be what the pack operator made of a weight of {k} rows"
        )
    return replace(weight, dtype=dtype, shape=(*weight.shape[:-2], k, weight.shape[-1]))


def take_scalings(
    a: View, weights: list[View], operands: Mapping[str, Argument], options: Options
) -> tuple[list[Scaling], dict[str, Argument]]:
    """For A and each weight, as they were passed; and the arguments that the epilogue has left."""
    rest = dict(operands)
    converts, is_float8 = is_weight_only(a.dtype, weights[0].dtype), a.dtype in FLOAT8S
    allowed = WEIGHT_ONLY_BLOCKS if converts else FLOAT8_BLOCKS_OF_B * is_float8
    of_weights = [_of_weight(each, options.block_b, allowed, converts, rest) for each in weights]
    return [_of_a(a, options.block_a, FLOAT8_BLOCKS_OF_A * is_float8, rest), *of_weights], rest


def _of_a(a: View, block: Any, allowed: tuple[Block, ...], rest: dict[str, Argument]) -> Scaling:
    if block is None:
        return Scaling()
    block_name, scale_name, *_ = _NAMES[a.slot]
    block, scales = checked_block(block_name, block), _block_scales(block_name, scale_name, rest)
    if len(a.shape) == 1:
        a, scales = a.with_axis(0), scales.with_axis(0) if len(scales.shape) == 1 else scales
    check_fit(scale_name, scales.shape, a.shape, block)
    if block[0] == 1 and block[1] >= a.shape[-1]:
        return Scaling()
    check_kernel_has(block_name, block, allowed)
    del rest[scale_name]
    return Scaling(block, scales)


def _of_weight(
    b: View, block: Any, allowed: tuple[Block, ...], converts: bool, rest: dict[str, Argument]
) -> Scaling:
    block_name, scale_name, zero_point_name, packed_name = _NAMES[b.slot]
    own, scales = b.packing or Packing(), None
    if (own.block and block is not None) or (own.zero_point and zero_point_name in rest):
        twice = block_name if own.block and block is not None else zero_point_name
        raise ArgumentValueError(f"{b.slot} was packed with its own {twice}; leave that out")
    if own.zero_point and not converts and b.slot != "b":
        raise ArgumentTypeError(f"{b.slot} has zero points, so x must be float16 or bfloat16")
    parts = {packed_name: own.scale, zero_point_name: own.zero_point}
    rest.update({name: part for name, part in parts.items() if part})
    shape = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    if own.block:
        block_name, block, scales = f"{b.slot}'s block", own.block, own.block_scale
    elif block is not None:
        block, scales = (
            checked_block(block_name, block),
            _block_scales(block_name, scale_name, rest),
        )
        scales = scales.with_axis(1) if len(b.shape) == len(scales.shape) == 1 else scales
        check_fit(scale_name, scales.shape, shape, block)
        if block[0] >= shape[-2] and block[1] == 1:
            block = scales = None
        else:
            del rest[scale_name]
    if block:
        check_kernel_has(block_name, block, allowed)
    k, columns = block or (LONGEST_BLOCK, 1)
    zero_point = rest.pop(zero_point_name, None) if converts else None
    zero_points = _zero_points(zero_point_name, zero_point, shape, block) if zero_point else None
    return Scaling((columns, k), scales and scales.transposed(), zero_points)


def _block_scales(block_name: str, scale_name: str, operands: Mapping[str, Argument]) -> View:
    if not isinstance(scales := operands.get(scale_name), View):
        raise ArgumentValueError(
            f"{block_name} needs {scale_name} to be an array, with a value for each block"
        )
    return scales


def check_kernel_has(name: str, block: Block, allowed: tuple[Block, ...]) -> None:
    if block not in allowed:
        cure = (
            f"use one of {', '.join(map(str, allowed))}"
            if allowed
            else "blocks are for two float8 operands, or for a narrow weight beside 16-bit floats"
        )
        raise ArgumentValueError(f"{name} is {block}, which no kernel has for these types; {cure}")


def _zero_points(name: str, given: Argument, shape: tuple[int, ...], block: Block | None) -> Source:
    if isinstance(given, Number):
        return Source(numbers=(name,))
    check_zero_points(name, given.shape, shape, block)
    grid = grid_of(shape, (block[0] if block else LONGEST_BLOCK, 1))
    return Source(given.broadcast_to(grid).transposed())


def check_zero_points(
    name: str, shape: tuple[int, ...], of: tuple[int, ...], block: Block | None
) -> None:
    rows = block[0] if block and block[1] == 1 else max(of[-2], 1)
    grid = (*of[:-2], max(ceil_div(of[-2], rows), 1), of[-1])
    if not View.dense(name, UINT8, shape).broadcasts_to(grid):
        raise ArgumentValueError(
            f"{name} has shape {shape}; it must be one value, or broadcast to shape {grid}"
        )


def operand_of(view: View, scaling: Scaling, a: View, allow_tf32: bool) -> Operand:
    """`view` has K along its rows, and the batch dimensions of the whole product."""
    converts, (rows, k) = is_weight_only(a.dtype, view.dtype), scaling.block
    form = Format(view.dtype, a.dtype.name) if converts else Format.of(view.dtype, allow_tf32)
    if view.dtype in NIBBLES:
        shape = (*view.shape[:-1], form.bytes_of(view.shape[-1]))
        view = replace(view, dtype=UINT8, shape=shape, strides=(*view.strides[:-1], 1))
    _, scales, zero_points = scaling
    if not (scales or zero_points) or view.shape[-1] == 0:
        return Operand(view, form)

    def batched(part: View) -> View:
        return part.broadcast_to((*view.shape[:-2], *part.shape[-2:]))

    scale_type = _as_read(Source(scales), SCALE_TYPES * converts) if scales else None
    zero_point_type = _as_read(zero_points, types.BYTE_INTEGERS) if zero_points else None
    blocks = Blocks(1 if converts else rows, k, scale_type, zero_point_type)
    return Operand(
        view,
        form._replace(blocks=blocks),
        scales=scales and batched(scales),
        zero_points=zero_points and zero_points.with_view(batched),
    )


def _as_read(source: Source, readable: tuple[DType, ...]) -> DType:
    """A pass converts any others."""
    return source.array.dtype if source.array and source.array.dtype in readable else FLOAT32
