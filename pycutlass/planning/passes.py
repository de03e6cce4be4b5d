"""The passes that prepare an operand: repacking it, and adding up its rows."""

from dataclasses import replace
from itertools import product

from pycutlass.model.kernel import Kernel, TypeName
from pycutlass.model.types import INT32, DType
from pycutlass.model.view import WIDEST_ACCESS, View, ceil_div, dense_strides, round_up
from pycutlass.planning.steps import PassStep

_THREADS = 256
_BLOCK_CHUNKS = 1024
_TURNED_COLUMNS = 128
_SUMMED_ROWS = 8
_CACHE_LINE = 128


class Arena:
    """Lays arrays out one after another in a slot's memory."""

    def __init__(self, slot: str) -> None:
        self.slot = slot
        self.size = 0

    def take(self, dtype: DType, shape: tuple[int, ...]) -> View:
        """Rows are padded to 16 bytes, and long ones to cache lines, which TMA reads faster."""
        row_bytes = shape[-1] * dtype.itemsize
        pitch = round_up(row_bytes, _CACHE_LINE if row_bytes >= 4 * _CACHE_LINE else WIDEST_ACCESS)
        padded = (*shape[:-1], pitch // dtype.itemsize)
        offset = round_up(self.size, 256)
        self.size = offset + View.dense(self.slot, dtype, padded).size * dtype.itemsize
        return View(
            self.slot,
            dtype,
            shape,
            dense_strides(padded, dtype.itemsize),
            offset=offset,
            is_padded=True,
        )

    def take_sums(self, operand: View) -> View:
        """A column of one int32 for each of the operand's rows."""
        return self.take(INT32, (*operand.shape[:-2], 1, operand.shape[-2])).transposed()


def repack_steps(source: View, target: View) -> list[PassStep]:
    """Copy any view into rows from an Arena."""
    rows, columns = source.shape[-2:]
    size = source.dtype.itemsize
    bits = ("T", TypeName(f"uint{8 * size}"))
    if 0 < abs(source.strides[-2]) < abs(source.strides[-1]):
        constants = (bits, ("tile_columns", _TURNED_COLUMNS))
        kernel = Kernel(
            "repack_columns",
            "kernels/repack.cuh",
            "RepackColumns",
            constants,
            _THREADS,
            _TURNED_COLUMNS * 128,
        )
        across = ceil_div(columns, _TURNED_COLUMNS)
        return by_batch(
            PassStep(kernel, source, target, across, across * ceil_div(rows * size, 128))
        )
    constants = (bits, ("block_chunks", _BLOCK_CHUNKS))
    kernel = Kernel("repack_rows", "kernels/repack.cuh", "RepackRows", constants, _THREADS)
    across = ceil_div(columns * size, WIDEST_ACCESS)
    blocks = ceil_div(rows * across, _BLOCK_CHUNKS)
    return by_batch(PassStep(kernel, source, target, across, blocks, _BLOCK_CHUNKS))


def row_sum_steps(source: View, target: View) -> list[PassStep]:
    constants = (("T", TypeName(source.dtype.name)), ("block_rows", _SUMMED_ROWS))
    kernel = Kernel("row_sums", "kernels/row_sums.cuh", "RowSums", constants, 32 * _SUMMED_ROWS)
    return by_batch(PassStep(kernel, source, target, 1, ceil_div(source.shape[-2], _SUMMED_ROWS)))


def by_batch(step: PassStep) -> list[PassStep]:
    """One launch for each index of all but the last two batch dimensions."""
    if step.blocks_per_matrix == 0 or 0 in step.source.shape[:-1]:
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
