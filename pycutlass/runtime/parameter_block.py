"""A parameter block that is packed once, with holes for what changes from call to call."""

import ctypes
import struct
from functools import lru_cache
from typing import Any

from pycutlass.codegen.parameters import struct_named
from pycutlass.model.epilogue import Source, inputs_of, outputs_of
from pycutlass.model.problem import Problem
from pycutlass.model.rows import ANY_ROWS, span_at, stride_at
from pycutlass.model.types import VECTOR_TYPES
from pycutlass.model.view import View
from pycutlass.model.window import Window

AddressHole = tuple[int, str, int]  # a position in the block, a slot, and an offset from that slot
NumberHole = tuple[int, tuple[str, ...], struct.Struct]  # for the product of those slots


class _ComplexStruct(struct.Struct):
    def pack_into(self, buffer: Any, offset: int, *numbers: Any) -> None:
        super().pack_into(buffer, offset, numbers[0].real, numbers[0].imag)


_INTEGER, _REAL, _COMPLEX = struct.Struct("=q"), struct.Struct("=d"), _ComplexStruct("=dd")


@lru_cache(maxsize=4096)
def divisor(value: int) -> tuple[int, int, int]:
    """A Divisor's fields. Rounding the reciprocal up is exact for every dividend below 2^31."""
    shift = 31 + (value - 1).bit_length()
    return value, -(-(1 << shift) // value), shift


class ParameterBlock:
    def __init__(self, struct_name: str) -> None:
        self.fields = struct_named(struct_name)()
        self.addresses: list[AddressHole] = []
        self.numbers: list[NumberHole] = []
        self._strides_by_rows: list[tuple[int, int]] = []  # each with its position
        self._spans: list[tuple[int, View]] = []

    def position(self, field: Any) -> int:
        return ctypes.addressof(field) - ctypes.addressof(self.fields)

    def set_address(self, holder: Any, name: str, view: View) -> None:
        position = self.position(holder) + getattr(type(holder), name).offset
        self.addresses.append((position, view.slot, view.offset))

    def set_matrix(self, field: Any, view: View) -> None:
        """An image has a fifth dimension, its channels, which is left out."""
        field.outer_stride, field.inner_stride, field.row_stride, field.column_stride = (
            view.strides[:4]
        )
        self.set_address(field, "data", view)
        for name, stride in zip(("row_stride", "column_stride"), view.strides[2:4], strict=True):
            if ANY_ROWS in view.shape and stride and stride % ANY_ROWS == 0:
                position = self.position(field) + getattr(type(field), name).offset
                self._strides_by_rows.append((position, stride))

    def set_span(self, field: Any, view: View) -> None:
        self._spans.append((self.position(field), view))

    def addresses_at(self, rows: int) -> list[AddressHole]:
        return self.addresses + [
            (position + _INTEGER.size * side, view.slot, end)
            for position, view in self._spans
            for side, end in enumerate(span_at(view, rows))
        ]

    def fill_strides(self, fields: Any, rows: int) -> None:
        """In a copy of the block, those that depend on the number of rows."""
        for position, stride in self._strides_by_rows:
            _INTEGER.pack_into(fields, position, stride_at(stride, rows))

    def set_vector(self, field: Any, source: Source, type_name: str) -> None:
        self.set_number(field.factor, source.numbers, type_name)
        if view := source.array:
            field.outer_stride, field.inner_stride = view.strides[:2]
            # One of the last two dimensions is broadcast.
            repeats, field.stride = source.runs or (1, sum(view.strides[2:]))
            field.repeats = divisor(repeats)
            field.type, field.element_bytes = VECTOR_TYPES.index(view.dtype), view.dtype.itemsize
            self.set_address(field, "data", view)

    def set_window(self, window: Window) -> None:
        _, groups, height, width, channels = window.image.shape
        self.fields.window = (
            *map(divisor, (*window.output[::-1], channels, window.filters.shape[3])),
            *(height, width, *window.before, *window.stride, *window.dilation),
            groups * channels,
        )

    def set_epilogue(self, problem: Problem) -> None:
        """All of it but M and N."""
        fields, sources = self.fields.epilogue, problem.epilogue.sources
        inputs, outputs = inputs_of(problem.epilogue.root), outputs_of(problem.epilogue.root)
        fields.k = problem.k
        if outputs.matrices:
            self.set_matrix(fields.out, problem.out)
        for index, vector in enumerate(inputs.vectors):
            self.set_vector(fields.vectors[index], sources[vector.name], vector.type)
        for index, scalar in enumerate(inputs.scalars):
            self.set_number(fields.scalars[index], sources[scalar.name].numbers, scalar.type)
        tiles, further = (
            [each.name for each in inputs.tiles],
            [each.name for each in outputs.further],
        )
        for places, names in ((fields.tiles, tiles), (fields.further, further)):
            for index, name in enumerate(names):
                array = sources[name].array
                assert array
                self.set_matrix(places[index], array)

    def set_number(self, field: Any, slots: tuple[str, ...], type_name: str) -> None:
        form = _INTEGER if type_name.startswith("int") else _REAL
        form = _COMPLEX if type_name == "complex" else form
        form.pack_into(field, 0, 1)
        if slots:
            self.numbers.append((self.position(field), slots, form))
