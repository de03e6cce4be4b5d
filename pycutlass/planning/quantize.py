"""The one launch of `quantize`: see ptx/kernels/quantize.cuh."""

from pycutlass.model.kernel import TypeName
from pycutlass.model.types import E4M3, E5M2, FLOAT32, INT8, DType
from pycutlass.model.view import WIDEST_ACCESS, View, ceil_div
from pycutlass.planning.passes import by_batch, pass_kernel
from pycutlass.planning.steps import PassStep, Program

LARGEST_CODES: dict[DType, int] = {INT8: 127, E4M3: 448, E5M2: 57344}
_HELD_CHUNKS = 4
_ROW_THREADS = (32, 128, 256, 512)


def quantize_program(x: View, dtype: DType) -> Program:
    """It fills the slots "codes" and "scales"."""
    views = [
        x,
        View.dense("codes", dtype, x.shape),
        View.dense("scales", FLOAT32, (*x.shape[:-1], 1)),
    ]
    views = [view.with_axis(0) for view in views]
    for axis in reversed(range(len(x.shape) - 1)):
        if views[0].can_merge(axis):
            views = [view.merged(axis) for view in views]
    source, codes, scales = views

    row_bytes = x.shape[-1] * x.dtype.itemsize
    wanted = ceil_div(row_bytes, WIDEST_ACCESS * _HELD_CHUNKS)
    whole_chunks = source.row_alignment == WIDEST_ACCESS and row_bytes % WIDEST_ACCESS == 0
    most_threads = 1024 if whole_chunks else 512  # realigning takes twice the registers
    row_threads = next((count for count in _ROW_THREADS if count >= wanted), most_threads)
    block_rows = 4 if row_threads == 32 else 1
    constants = {
        "T": TypeName(x.dtype.name),
        "Out": TypeName(dtype.name),
        "largest_code": LARGEST_CODES[dtype],
        "row_threads": row_threads,
        "block_rows": block_rows,
        "held_chunks": _HELD_CHUNKS,
        "whole_chunks": whole_chunks,
    }
    kernel = pass_kernel("quantize", "quantize", constants, row_threads * block_rows, 128)
    return Program(tuple(by_batch(PassStep(kernel, source, codes, 1, block_rows, scales=scales))))
