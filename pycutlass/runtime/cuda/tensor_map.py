"""Tensor maps from the driver. cuda.bindings would take ten times as long to pass the arrays."""

import ctypes
import struct
from functools import cache
from typing import Any

from pycutlass.runtime.cuda.api import checked, cu
from pycutlass.runtime.driver import TENSOR_MAP_BYTES, TensorMapShape

_MAP_ALIGNMENT = 64
# Extents, strides, the box (or an im2col map's two corners) and the steps; then room for the map.
_ARRAYS = struct.Struct("=4Q3Q4i4I")
_STRIDES, _BOX, _UPPER_CORNER, _STEPS = 32, 56, 64, 72
_Memory = ctypes.c_char * (_ARRAYS.size + _MAP_ALIGNMENT + TENSOR_MAP_BYTES)


def _value(enumeration: str, name: str) -> int:
    return int(getattr(getattr(cu, f"CUtensorMap{enumeration}"), f"CU_TENSOR_MAP_{name}"))


_TYPES = {
    1: _value("DataType", "DATA_TYPE_UINT8"),
    2: _value("DataType", "DATA_TYPE_UINT16"),
    4: _value("DataType", "DATA_TYPE_UINT32"),
    8: _value("DataType", "DATA_TYPE_UINT64"),
}
_TFLOAT32 = _value("DataType", "DATA_TYPE_TFLOAT32")
# The last four arguments, by the bytes in a line.
_MODES = {
    line_bytes: (
        _value("Interleave", "INTERLEAVE_NONE"),
        _value("Swizzle", f"SWIZZLE_{line_bytes}B" if line_bytes > 16 else "SWIZZLE_NONE"),
        _value("L2promotion", "L2_PROMOTION_L2_128B"),
        _value("FloatOOBfill", "FLOAT_OOB_FILL_NONE"),
    )
    for line_bytes in (16, 32, 64, 128)
}


@cache
def _encoder(kind: str, pointers_after_rank: int) -> Any:
    """PyDLL keeps the interpreter's lock, which is quicker for so short a call."""
    function = getattr(ctypes.PyDLL("libcuda.so.1"), f"cuTensorMapEncode{kind}")
    pointer, number = ctypes.c_void_p, ctypes.c_uint32
    channels_and_pixels = [number, number] if kind == "Im2col" else []
    arrays = [*[pointer] * pointers_after_rank, *channels_and_pixels, pointer]
    function.argtypes = [pointer, number, number, *arrays, *[number] * 4]
    return function


def encode_tensor_map(shape: TensorMapShape, base: int) -> bytes:
    size, extents, strides, box, tf32, walk = shape
    memory = _Memory()
    at = ctypes.addressof(memory)
    skip = _ARRAYS.size + -(at + _ARRAYS.size) % _MAP_ALIGNMENT
    first = (at + skip, _TFLOAT32 if tf32 else _TYPES[size], 4, base, at, at + _STRIDES, at + _BOX)
    last = (at + _STEPS, *_MODES[box[0] * size])
    if walk:
        _ARRAYS.pack_into(
            memory, 0, *extents, *strides, *walk.lower, *walk.upper, 1, *walk.steps, 1
        )
        status = _encoder("Im2col", 5)(*first, at + _UPPER_CORNER, *box, *last)
    else:
        _ARRAYS.pack_into(memory, 0, *extents, *strides, *box, 1, 1, 1, 1, 1, 1)
        status = _encoder("Tiled", 4)(*first, *last)
    if status:
        checked((cu.CUresult(status),))
    return memory.raw[skip : skip + TENSOR_MAP_BYTES]
