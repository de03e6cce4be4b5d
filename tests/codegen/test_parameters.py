"""The host lays out every field of every parameter struct where the compiler does."""

import ctypes
from dataclasses import replace

import pytest
from cards import planned_for

from pycutlass.codegen.parameters import struct_named
from pycutlass.codegen.source import source_of
from pycutlass.model.errors import CompileError

BLOCKS = ("Multistage", "WarpSpecialized", "Finish", "Pad", "Pass")


def assertions(layout):
    name = layout.__name__
    yield f"static_assert(sizeof({name}) == {ctypes.sizeof(layout)});"
    for field, kind in layout._fields_:
        if field != "_padding":
            yield f"static_assert(offsetof({name}, {field}) == {getattr(layout, field).offset});"
        kind = kind._type_ if issubclass(kind, ctypes.Array) else kind
        if issubclass(kind, ctypes.Structure | ctypes.Union):
            yield from assertions(kind)


def with_lines(lines):
    source = source_of(planned_for("sm_75", "int8")[1].steps[0].kernel)
    return replace(source, text=source.text + "\n".join(lines) + "\n")


def test_every_offset_agrees(driver):
    layouts = [struct_named(f"{block}Parameters") for block in BLOCKS]
    lines = {line for layout in layouts for line in assertions(layout)}
    assert len(lines) > 120
    driver.precompile(with_lines(sorted(lines)))


def test_a_wrong_offset_would_not_compile(emulator):
    with pytest.raises(CompileError):
        emulator.precompile(with_lines(["static_assert(offsetof(Raster, tiles) == 0);"]))
