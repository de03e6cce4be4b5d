"""The passes that prepare an operand: repacking it, and adding up its rows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from pycutlass.model.kernel import Kernel, TypeName
from pycutlass.model.operand import FLOAT_PARTS
from pycutlass.model.types import INT32, DType
from pycutlass.model.view import WIDEST_ACCESS, View, ceil_div, dense_strides, round_up
from pycutlass.planning.steps import PassStep

_THREADS = 256
_BLOCK_CHUNKS = 1024
_TURNED_COLUMNS = 128
_SUMMED_ROWS = 8
_CACHE_LINE = 128


def packed_rows(slot: str, dtype: DType, shape: tuple[int, ...]) -> View:
    """Rows are padded to 16 bytes, and long ones to cache lines, which TMA reads faster."""
    row_bytes = shape[-1] * dtype.itemsize
    pitch = round_up(row_bytes, _CACHE_LINE if row_bytes >= 4 * _CACHE_LINE else WIDEST_ACCESS)
    strides = dense_strides((*shape[:-1], pitch // dtype.itemsize), dtype.itemsize)
    return View(slot, dtype, shape, strides, is_padded=True)


def row_sums_for(slot: str, operand: View) -> View:
    """A column of one int32 for each of the operand's rows."""
    return packed_rows(slot, INT32, (*operand.shape[:-2], 1, operand.shape[-2])).transposed()


class Scratch:
    """A program's temporary arrays. Each has a slot, as its address depends on others' sizes."""

    def __init__(self) -> None:
        self.arrays: dict[str, View] = {}

    def take(self, dtype: DType, shape: tuple[int, ...]) -> View:
        slot = f"scratch{len(self.arrays)}"
        return self.arrays.setdefault(slot, packed_rows(slot, dtype, shape))

    def take_sums(self, operand: View) -> View:
        slot = f"scratch{len(self.arrays)}"
        return self.arrays.setdefault(slot, row_sums_for(slot, operand))


def repack_steps(source: View, target: View) -> list[PassStep]:
    """Copy any view into packed rows. A target of another type gets float32's parts."""
    columns, size = source.shape[-1], source.dtype.itemsize
    in_parts = target.dtype != source.dtype
    common = {
        "T": TypeName(f"uint{8 * size}" if size < WIDEST_ACCESS else "Chunk"),
        "in_parts": in_parts,
    }
    if 0 < abs(source.strides[-2]) < abs(source.strides[-1]):
        constants = {**common, "tile_columns": _TURNED_COLUMNS}
        kernel = pass_kernel("repack_columns", "repack", constants, _THREADS, _TURNED_COLUMNS * 128)
        across = ceil_div(columns, _TURNED_COLUMNS)
        return by_batch(PassStep(kernel, source, target, across, 128 // size, takes_patches=True))
    constants = {**common, "block_chunks": _BLOCK_CHUNKS}
    kernel = pass_kernel("repack_rows", "repack", constants, _THREADS)
    across = ceil_div(
        (target.shape[-1] // FLOAT_PARTS if in_parts else columns) * size, WIDEST_ACCESS
    )
    return by_batch(PassStep(kernel, source, target, across, _BLOCK_CHUNKS))


def nibble_steps(source: View, target: View, is_signed: bool, out_of_range: View) -> list[PassStep]:
    """4-bit codes, from one to a byte into `target`. A bad one sets the int32 `out_of_range`."""
    constants = {"T": TypeName(source.dtype.name), "offset": 8 * is_signed, "block_words": _THREADS}
    kernel = pass_kernel("pack_nibbles", "pack_nibbles", constants, _THREADS)
    flag = out_of_range.broadcast_to((*source.shape[:-1], 1))
    return by_batch(PassStep(kernel, source, target, target.shape[-1] // 4, _THREADS, scales=flag))


def row_sum_steps(source: View, target: View) -> list[PassStep]:
    constants = {"T": TypeName(source.dtype.name), "block_rows": _SUMMED_ROWS}
    kernel = pass_kernel("row_sums", "row_sums", constants, 32 * _SUMMED_ROWS)
    return by_batch(PassStep(kernel, source, target, 1, _SUMMED_ROWS))


def pass_kernel(
    name: str, header: str, constants: Mapping[str, Any], threads: int, shared_bytes: int = 0
) -> Kernel:
    template, items = name.title().replace("_", ""), tuple(constants.items())
    header = f"kernels/{header}.cuh"
    return Kernel(name, header, template, "PassParameters", items, threads, shared_bytes)


def by_batch(step: PassStep) -> list[PassStep]:
    """One launch for each index of all but the last two batch dimensions."""
    if step.across == 0 or 0 in step.source.shape[:-1]:
        return []

    def part(view: View, index: tuple[int, ...]) -> View:
        return view.broadcast_to((1,) * (4 - len(view.shape)) + view.shape).at(index)

    return [
        replace(
            step,
            source=part(step.source, index),
            target=part(step.target, index),
            scales=step.scales and part(step.scales, index),
        )
        for index in product(*map(range, step.source.shape[:-4]))
    ]
