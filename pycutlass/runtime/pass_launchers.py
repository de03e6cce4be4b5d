"""The Launchers of the passes around a product."""

from math import prod
from typing import Any

from pycutlass.model.rows import size_at
from pycutlass.model.types import FLOAT32
from pycutlass.model.view import View, ceil_div, round_up
from pycutlass.planning.groups import most_tile_rows
from pycutlass.planning.steps import (
    ComplexStep,
    FoldStep,
    PadStep,
    PassStep,
    TileRowStep,
)
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.launcher import Launcher, within_limit
from pycutlass.runtime.parameter_block import divisor


class PassLauncher(Launcher):
    def __init__(self, step: PassStep, driver: Driver) -> None:
        super().__init__(step, driver)
        self._step, fields = step, self._block.fields
        self._block.set_matrix(fields.source, step.source)
        self._block.set_matrix(fields.target, step.target)
        self._block.set_span(fields.readable, step.source)
        if step.scales:
            self._block.set_matrix(fields.scales, step.scales)
        fields.runs_beside, fields.columns = step.runs_beside, step.source.shape[-1]
        fields.across, fields.inner_batches = divisor(step.across), divisor(step.source.shape[1])

    def _lay_out(self, fields: Any, rows: int) -> int:
        step, source = self._step, self._step.source
        fields.rows = height = size_at(source.shape[2], rows)
        if step.takes_patches:
            blocks = ceil_div(height, step.block_units) * step.across
        else:
            blocks = ceil_div(height * step.across, step.block_units)
            within_limit(blocks * step.block_units)
        fields.blocks_per_matrix = divisor(blocks)
        return within_limit(source.shape[0] * source.shape[1] * blocks)


class PadLauncher(Launcher):
    def __init__(self, step: PadStep, driver: Driver) -> None:
        super().__init__(step, driver)
        fields = self._block.fields
        self._block.set_matrix(fields.source, step.source)
        self._block.set_matrix(fields.target, step.target)
        if step.fill:
            self._block.set_vector(fields.fill, step.fill, "int32")
        fields.channel_stride = step.source.strides[-1]
        fields.height, fields.width, fields.channels = step.source.shape[2:]
        fields.top, fields.left = step.before
        fields.chunks, fields.groups, fields.padded_height, fields.padded_width = map(
            divisor, (step.pixel_chunks, *step.target.shape[1:4])
        )
        fields.all_chunks = within_limit(prod(step.target.shape[:4]) * step.pixel_chunks)

    def _lay_out(self, fields: Any, rows: int) -> int:
        return ceil_div(fields.all_chunks, self._source.threads)


class ComplexLauncher(Launcher):
    def __init__(self, step: ComplexStep, driver: Driver) -> None:
        super().__init__(step, driver)
        fields = self._block.fields
        for name, view in step.views.items():
            self._block.set_matrix(getattr(fields, name).matrix, view)
            getattr(fields, name).is_conjugate = view.is_conjugate
        for name, slots in step.numbers.items():
            self._block.set_number(getattr(fields, name), slots, "complex")
        outer, inner, _, columns = step.views["target"].shape
        counts = columns, ceil_div(step.rows, step.thread_rows), inner
        fields.columns, fields.bands, fields.inner_batches = map(divisor, counts)
        fields.rows, fields.other_is_conjugate = step.rows, step.other_is_conjugate
        fields.work_items = outer * prod(counts)
        within_limit(round_up(outer * prod(counts), step.kernel.threads))

    def _lay_out(self, fields: Any, rows: int) -> int:
        return ceil_div(fields.work_items, self._source.threads)


class FoldLauncher(Launcher):
    def __init__(self, step: FoldStep, driver: Driver) -> None:
        super().__init__(step, driver)
        fields = self._block.fields
        fields.channels = step.channels
        for name, source in step.vectors.items():
            self._block.set_vector(getattr(fields, name), source, "float32")
        for name in ("folded_scale", "folded_bias"):
            self._block.set_address(fields, name, View.dense(name, FLOAT32, (step.channels,)))

    def _lay_out(self, fields: Any, rows: int) -> int:
        return ceil_div(fields.channels, 4 * self._source.threads)


class TileRowLauncher(Launcher):
    def __init__(self, step: TileRowStep, driver: Driver) -> None:
        super().__init__(step, driver)
        fields, ends, self._m = self._block.fields, step.ends, step.table.shape[0]
        self._block.set_address(fields, "ends", ends)
        self._block.set_address(fields, "tile_rows", step.table)
        fields.stride, fields.end_bytes = ends.strides[1], ends.dtype.itemsize
        fields.groups, fields.tile_m = ends.size, step.tile_m

    def _lay_out(self, fields: Any, rows: int) -> int:
        fields.rows = size_at(self._m, rows)
        fields.entries = most_tile_rows(fields.rows, fields.tile_m, fields.groups)
        return 1
