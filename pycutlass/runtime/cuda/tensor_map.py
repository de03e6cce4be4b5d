"""Tensor maps from the driver. cuda.bindings would take ten times as long to pass the arrays."""

import ctypes
import struct
from functools import cache
from typing import Any

from pycutlass.runtime.cuda.api import cu, error_for
from pycutlass.runtime.driver import TENSOR_MAP_BYTES, TensorMapShape

_MAP_ALIGNMENT = 64
_Memory = ctypes.c_char * (_MAP_ALIGNMENT + TENSOR_MAP_BYTES)
_extents, _strides = struct.Struct("=4Q").pack, struct.Struct("=3Q").pack
_pair, _four = struct.Struct("=2i").pack, struct.Struct("=4I").pack
_UNIT_STEPS = _four(1, 1, 1, 1)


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
def _encoder(kind: str) -> Any:
    """PyDLL keeps the interpreter's lock, which is quicker for so short a call.

    So is having no `argtypes`: an int then passes as 32 bits, and bytes as a pointer to them.
    """
    return getattr(ctypes.PyDLL("libcuda.so.1"), f"cuTensorMapEncode{kind}")


def encode_tensor_map(shape: TensorMapShape, base: int) -> bytes:
    size, extents, strides, (elements, lines), tf32, walk = shape
    memory = _Memory()
    skip = -ctypes.addressof(memory) % _MAP_ALIGNMENT
    target, dtype = ctypes.byref(memory, skip), _TFLOAT32 if tf32 else _TYPES[size]
    tensor = (target, dtype, 4, ctypes.c_void_p(base), _extents(*extents), _strides(*strides))
    modes = _MODES[elements * size]
    if walk:
        corners, steps = (_pair(*walk.lower), _pair(*walk.upper)), _four(1, *walk.steps, 1)
        status = _encoder("Im2col")(*tensor, *corners, elements, lines, steps, *modes)
    else:
        status = _encoder("Tiled")(*tensor, _four(elements, lines, 1, 1), _UNIT_STEPS, *modes)
    if status:
        raise error_for(status)
    return memory.raw[skip : skip + TENSOR_MAP_BYTES]
