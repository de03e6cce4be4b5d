"""The wgmma family's tensor maps, whose boxes are those of ptx/load and ptx/epilogue."""

import ctypes
from typing import Any, NamedTuple

from pycutlass.model.operand import Operand
from pycutlass.model.problem import Problem
from pycutlass.model.rows import ANY_ROWS
from pycutlass.model.view import View
from pycutlass.model.window import Window
from pycutlass.planning.tma import BLOCK_K_BYTES, window_corners, window_line_bytes
from pycutlass.planning.wgmma import WgmmaSpec
from pycutlass.runtime.driver import TENSOR_MAP_BYTES, Driver, PixelWalk, TensorMapShape
from pycutlass.runtime.parameter_block import ParameterBlock

_ANY_ADDRESS = 1 << 20  # each call writes its own over it


class _Map(NamedTuple):
    position: int
    edge_position: int  # of a second map, with a shorter box for the last lines; or else 0
    shape: TensorMapShape


class TensorMaps:
    """Those that depend on the number of rows wait for `fill`, and the rest are encoded at once."""

    def __init__(
        self, block: ParameterBlock, problem: Problem, spec: WgmmaSpec, driver: Driver
    ) -> None:
        fields, tiling, tf32 = block.fields, spec.tiling, spec.rounds_to_tf32
        self._driver = driver
        self._by_rows: list[_Map] = []

        def add(field: Any, view: View, shape: TensorMapShape, edge: Any = None) -> None:
            positions = block.position(field), block.position(edge) if edge else 0
            block.set_address(field, "words", view)
            if shape.extents[1] == ANY_ROWS:
                self._by_rows.append(_Map(*positions, shape))
            else:
                self._encode(fields, *positions, shape)
            if edge and (shape.extents[1] == ANY_ROWS or shape.extents[1] % shape.box[1]):
                block.set_address(edge, "words", view)

        def add_operand(
            maps: Any,
            operand: Operand,
            by_rows: bool,
            rows: int,
            sharers: int,
            line_bytes: int = BLOCK_K_BYTES,
        ) -> None:
            view = operand.parts or operand.view
            view, lines = (view, rows) if by_rows else (view.transposed(), 64)
            shape = _boxes(view, line_bytes, lines // sharers, tf32)
            add(maps.whole, view, shape, maps.edge if by_rows else None)

        a, *weights = spec.layouts
        if window := problem.a.window:
            add(fields.a_maps.whole, window.image, _pixels(window, tiling.m, tf32))
        else:
            add_operand(fields.a_maps, problem.a, a.by_rows, tiling.m, tiling.cluster_n)
        line_bytes = min(spec.weight_line_bytes, BLOCK_K_BYTES)
        for maps, weight, layout in zip(fields.weight_maps, problem.weights, weights, strict=False):
            add_operand(
                maps, weight, layout.by_rows, spec.result_columns, tiling.cluster_m, line_bytes
            )
        out, size = problem.out, problem.out.dtype.itemsize
        if spec.store_width == "tma":
            add(fields.out_map, out, _boxes(out, spec.subtile_columns * size, 16))
        elif spec.store_width == "tma_columns":
            line_bytes = min(min(tiling.m, 64) * size, 128)
            add(fields.out_map, out, _boxes(out.transposed(), line_bytes, 8))

    def fill(self, fields: ctypes.Structure, rows: int) -> None:
        for position, edge_position, (size, extents, strides, box, tf32, walk) in self._by_rows:
            extents = (extents[0], rows, extents[2], extents[3])
            shape = TensorMapShape(size, extents, strides, box, tf32, walk)
            self._encode(fields, position, edge_position, shape)

    def _encode(
        self, fields: ctypes.Structure, position: int, edge_position: int, shape: TensorMapShape
    ) -> None:
        memory, encode = memoryview(fields).cast("B"), self._driver.encode_tensor_map
        memory[position : position + TENSOR_MAP_BYTES] = encode(shape, _ANY_ADDRESS)
        size, extents, strides, box, tf32, walk = shape
        if edge_position and (left_over := extents[1] % box[1]):
            edge = TensorMapShape(size, extents, strides, (box[0], left_over), tf32, walk)
            memory[edge_position : edge_position + TENSOR_MAP_BYTES] = encode(edge, _ANY_ADDRESS)


def _boxes(view: View, line_bytes: int, lines: int, tf32: bool = False) -> TensorMapShape:
    outer, inner, rows, columns = view.without_repeats(kept=2).shape
    size = view.dtype.itemsize
    strides = (view.strides[2], view.strides[1], view.strides[0])
    return TensorMapShape(
        size, (columns, rows, inner, outer), strides, (line_bytes // size, lines), tf32
    )


def _pixels(window: Window, lines: int, tf32: bool) -> TensorMapShape:
    images, groups, height, width, channels = window.image.shape
    image_stride, _, row_stride, pixel_stride, size = window.image.strides
    return TensorMapShape(
        size,
        (groups * channels, width, height, images),
        (pixel_stride, row_stride, image_stride),
        (window_line_bytes(window) // size, lines),
        tf32,
        PixelWalk(*window_corners(window), window.stride[::-1]),
    )
