"""The launches of `quantize`: see ptx/kernels/quantize.cuh and the two kernels beside it."""

from typing import Any, NamedTuple

from pycutlass.model.formulate.blocks import LONGEST_BLOCK, Block
from pycutlass.model.kernel import Enumerator, TypeName
from pycutlass.model.types import E4M3, E5M2, FLOAT32, INT8, DType
from pycutlass.model.view import WIDEST_ACCESS, View, ceil_div
from pycutlass.planning.passes import by_batch, pass_kernel
from pycutlass.planning.steps import PassStep, Program

LARGEST_CODES: dict[DType, int] = {INT8: 127, E4M3: 448, E5M2: 57344}
_HELD_CHUNKS = 4
_ROW_THREADS = (32, 128, 256, 512)
_TILE_THREADS = 256
_LONG_ROW_BYTES = 512 * 1024  # one for each SM would overflow L2, so they are read twice anyway


class Stored(NamedTuple):
    """A result as it is allocated, and the order in which the caller sees its axes."""

    shape: tuple[Any, ...]
    axes: tuple[int, ...]


def results_of(
    shape: tuple[Any, ...], strides: tuple[Any, ...], block: Block | None
) -> tuple[Stored, Stored]:
    """The codes, along whose rows a block runs; and the scales, with one for each row together."""
    rank = len(shape)
    axes = tuple(range(rank))
    if block is None:
        return Stored(shape, axes), Stored((*shape[:-1], 1), axes)
    if _is_turned(strides, block):
        axes, block = (*axes[:-2], rank - 1, rank - 2), (block[1], block[0])
    *leading, columns = (shape[axis] for axis in axes)
    heights = [*leading[:-1], *(ceil_div(rows, block[0]) for rows in leading[-1:])]
    scales = Stored((ceil_div(columns, block[1]), *heights), tuple((a + 1) % rank for a in axes))
    return Stored((*leading, columns), axes), scales


def _is_turned(strides: tuple[Any, ...], block: Block) -> bool:
    """Square blocks keep the order that x has."""
    return block[0] > block[1] or (block[0] == block[1] and abs(strides[-2]) < abs(strides[-1]))


def quantize_program(x: View, dtype: DType, block: Block | None = None) -> Program:
    """It fills the slots "codes" and "scales"."""
    results = zip(("codes", "scales"), (dtype, FLOAT32), results_of(x.shape, x.strides, block))  # noqa: B905
    views = [
        x,
        *(View.dense(slot, of, shape).permuted(*axes) for slot, of, (shape, axes) in results),
    ]
    if block and _is_turned(x.strides, block):
        views, block = [view.transposed() for view in views], (block[1], block[0])
    views = [view.with_axis(0) for view in views]
    for axis in reversed(range(len(x.shape) - 1)):
        if views[0].can_merge(axis) and not (block and block[0] > 1):
            views = [view.merged(axis) for view in views]
    source, codes, scales = views
    row_bytes = source.shape[-1] * x.dtype.itemsize
    constants = {
        "T": TypeName(x.dtype.name),
        "Out": TypeName(dtype.name),
        "largest_code": LARGEST_CODES[dtype],
        "whole_chunks": source.row_alignment == WIDEST_ACCESS and row_bytes % WIDEST_ACCESS == 0,
    }
    if block:
        return Program(tuple(by_batch(_by_blocks(source, codes, scales, constants, block))))
    if row_bytes >= _LONG_ROW_BYTES:
        steps = _by_pieces(source, codes, scales, constants)
        return Program(tuple(part for step in steps for part in by_batch(step)))
    return Program(tuple(by_batch(_by_rows(source, codes, scales, constants))))


def _by_rows(source: View, codes: View, scales: View, constants: dict[str, Any]) -> PassStep:
    wanted = ceil_div(source.shape[-1] * source.dtype.itemsize, WIDEST_ACCESS * _HELD_CHUNKS)
    most_threads = 1024 if constants["whole_chunks"] else 512  # realigning doubles the registers
    row_threads = next((count for count in _ROW_THREADS if count >= wanted), most_threads)
    block_rows = 4 if row_threads == 32 else 1
    own = {"row_threads": row_threads, "block_rows": block_rows, "held_chunks": _HELD_CHUNKS}
    kernel = pass_kernel("quantize", "quantize", constants | own, row_threads * block_rows, 128)
    return PassStep(kernel, source, codes, 1, block_rows, scales=scales)


def _by_pieces(
    source: View, codes: View, scales: View, constants: dict[str, Any]
) -> list[PassStep]:
    piece_bytes = _TILE_THREADS * _HELD_CHUNKS * WIDEST_ACCESS
    pieces = ceil_div(source.shape[-1] * source.dtype.itemsize, piece_bytes)
    constants = constants | {
        "row_threads": _TILE_THREADS,
        "block_rows": 1,
        "held_chunks": _HELD_CHUNKS,
    }

    def step(finds: str, across: int) -> PassStep:
        own = constants | {"finds": Enumerator(f"Finds::{finds}")}
        kernel = pass_kernel("quantize_long", "quantize_long", own, _TILE_THREADS, 128)
        return PassStep(kernel, source, codes, across, 1, scales=scales)

    return [step("magnitudes", pieces), step("scales", 1), step("codes", pieces)]


def _by_blocks(
    source: View, codes: View, scales: View, constants: dict[str, Any], block: Block
) -> PassStep:
    held_bytes = _TILE_THREADS * _HELD_CHUNKS * WIDEST_ACCESS
    tile_rows = max(block[0], held_bytes // (LONGEST_BLOCK * source.dtype.itemsize))
    own = {
        "threads": _TILE_THREADS,
        "tile_rows": tile_rows,
        "block_rows": block[0],
        "block_columns": block[1],
    }
    kernel = pass_kernel("quantize_blocks", "quantize_blocks", constants | own, _TILE_THREADS, 128)
    across = ceil_div(source.shape[-1], LONGEST_BLOCK)
    return PassStep(kernel, source, codes, across, tile_rows, takes_patches=True, scales=scales)
