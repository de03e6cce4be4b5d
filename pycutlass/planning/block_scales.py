"""Block scales and zero points, made into what ptx/load/scale_stream.cuh reads if they are not."""

from collections.abc import Collection
from dataclasses import replace

from pycutlass.model.epilogue import Source
from pycutlass.model.formulate.blocks import LONGEST_BLOCK
from pycutlass.model.operand import Operand
from pycutlass.model.types import DType
from pycutlass.model.view import WIDEST_ACCESS, View
from pycutlass.planning.finish import conversion_steps
from pycutlass.planning.passes import Scratch
from pycutlass.planning.steps import Step


def with_readable_blocks(
    operand: Operand, scratch: Scratch, steps: list[Step], overwritten: Collection[str]
) -> Operand:
    """It adds to `steps`. A narrow weight's values must be whole chunks that run along N."""
    blocks, (*batch, rows, _) = operand.format.blocks, operand.view.shape
    if not blocks:
        return operand
    converts = operand.format.is_converted

    def is_readable(view: View, dtype: DType) -> bool:
        if view.dtype != dtype or view.slot in overwritten:
            return False
        is_whole = view.is_padded or rows * dtype.itemsize % WIDEST_ACCESS == 0
        is_aligned = view.transposed().row_alignment == WIDEST_ACCESS
        return not converts or (view.shape[-2] == rows and is_whole and is_aligned)

    def converted(source: Source, dtype: DType, shape: tuple[int, ...]) -> View:
        """What is broadcast along any but the last dimension is converted once."""
        source = source.with_view(lambda view: view.without_repeats(kept=1))
        own_shape = source.array.shape if source.array else (1, 1, 1, shape[-1])
        steps.extend(conversion_steps(source, target := scratch.take(dtype, own_shape)))
        return target.broadcast_to(shape)

    def spread(view: View, dtype: DType) -> View:
        """A scale for each 128 columns becomes one for each column."""
        distinct = view.without_repeats(kept=2)
        *leading, count = distinct.shape
        target = scratch.take(dtype, (*leading, count * LONGEST_BLOCK))
        runs = target.split(len(leading), count, LONGEST_BLOCK)
        source = distinct.with_axis(len(distinct.shape)).broadcast_to(runs.shape)
        steps.extend(conversion_steps(Source(source), runs))
        return target.broadcast_to((*view.shape[:-1], rows))

    def readable(source: Source, dtype: DType | None) -> View:
        assert dtype is not None
        view = source.array
        if view and is_readable(view, dtype):
            return view
        if view and not converts:
            return converted(source, dtype, view.shape)
        if view and view.shape[-2] < rows:
            return spread(view.transposed(), dtype).transposed()
        shape = (*batch, view.shape[-1] if view else 1, rows)
        return converted(source.with_view(View.transposed), dtype, shape).transposed()

    scales, zero_points = operand.scales, operand.zero_points
    return replace(
        operand,
        scales=scales and readable(Source(scales), blocks.scale_type),
        zero_points=zero_points and Source(readable(zero_points, blocks.zero_point_type)),
    )
