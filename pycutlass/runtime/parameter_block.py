"""A parameter block that is packed once, with holes for what changes from call to call."""

import ctypes
import struct
from collections.abc import Mapping
from math import prod
from typing import Any

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.problem import SCALE_TERMS, Problem, Term
from pycutlass.model.types import INT64, VECTOR_TYPES
from pycutlass.model.view import View
from pycutlass.runtime.driver import TENSOR_MAP_BYTES, Driver, TensorMapShape
from pycutlass.runtime.parameters import FACTORS, OFFSETS, Matrix, Scalar, Span, TensorMap, Vector

Words = Mapping[str, Any]  # each slot's address or number

_INTEGER, _REAL = struct.Struct("=q"), struct.Struct("=d")


class ParameterBlock:
    def __init__(self, layout: type[ctypes.Structure]) -> None:
        self.fields = layout()
        self._addresses: list[tuple[int, str, int]] = []
        self._numbers: list[tuple[int, tuple[str, ...], struct.Struct]] = []
        self._maps: list[tuple[int, View, TensorMapShape]] = []

    def _position(self, field: ctypes.Structure | ctypes.Union) -> int:
        return ctypes.addressof(field) - ctypes.addressof(self.fields)

    def set_matrix(self, field: Matrix, view: View) -> None:
        """An image has a fifth dimension, its channels, which is left out."""
        field.outer_stride, field.inner_stride, field.row_stride, field.column_stride = (
            view.strides[:4]
        )
        self._addresses.append((self._position(field), view.slot, view.offset))

    def set_span(self, field: Span, view: View) -> None:
        position, span = self._position(field), view.span
        self._addresses.append((position + Span.begin.offset, view.slot, span.start))
        self._addresses.append((position + Span.end.offset, view.slot, span.stop))

    def set_address(self, holder: ctypes.Structure, name: str, view: View) -> None:
        position = self._position(holder) + getattr(type(holder), name).offset
        self._addresses.append((position, view.slot, view.offset))

    def set_map(self, field: TensorMap, view: View, shape: TensorMapShape) -> None:
        self._maps.append((self._position(field), view, shape))

    def _set_number(self, field: Scalar, slots: tuple[str, ...], is_integer: bool) -> None:
        form = _INTEGER if is_integer else _REAL
        form.pack_into(field, 0, 1)
        if slots:
            self._numbers.append((self._position(field), slots, form))

    def set_vector(self, field: Vector, term: Term, is_integer: bool) -> None:
        self._set_number(field.factor, term.numbers, is_integer)
        if view := term.array:
            field.outer_stride, field.inner_stride = view.strides[:2]
            field.stride = sum(view.strides[2:])  # one of the two is broadcast
            field.type, field.element_bytes = VECTOR_TYPES.index(view.dtype), view.dtype.itemsize
            self._addresses.append((self._position(field), view.slot, view.offset))

    def set_epilogue(self, problem: Problem) -> None:
        fields, is_integer = self.fields.epilogue, problem.math == INT64
        terms = dict.fromkeys(SCALE_TERMS, Term()) | problem.terms
        fields.m, fields.n, fields.k = problem.m, problem.n, problem.k
        self.set_matrix(fields.out, problem.out)
        if (c := terms.get("c")) and c.array:
            self.set_matrix(fields.c, c.array)
            self._set_number(fields.beta, c.numbers, is_integer)
        for name, field in zip(FACTORS + OFFSETS, (*fields.factors, *fields.offsets), strict=True):
            if name in terms:
                self.set_vector(field, terms[name], is_integer or name in OFFSETS)

    def filled(self, words: Words, driver: Driver) -> ctypes.Structure:
        block = type(self.fields).from_buffer_copy(self.fields)
        memory = memoryview(block).cast("B")
        for position, slot, offset in self._addresses:
            _INTEGER.pack_into(memory, position, words[slot] + offset)
        for position, view, shape in self._maps:
            encoded = driver.encode_tensor_map(shape, words[view.slot] + view.offset)
            memory[position : position + TENSOR_MAP_BYTES] = encoded
        for position, slots, form in self._numbers:
            try:
                form.pack_into(memory, position, prod(words[slot] for slot in slots))
            except (struct.error, OverflowError):
                raise ArgumentValueError(
                    f"{' times '.join(slots)} is too large: it must fit in 64 bits"
                ) from None
        return block
