"""The kernels' parameter structs as ctypes, read from the C++ headers that declare them."""

import ctypes
import re
from functools import cache
from pathlib import Path
from typing import Any

PTX_FOLDER = (Path(__file__).parent.parent / "ptx").resolve()

_HEADERS = ("isa/types.cuh", "core/divisor.cuh", "core/window.cuh", "core/parameters.cuh")
_STRUCT = re.compile(r"^(struct|union) (?:alignas\((\d+)\) )?(\w+) \{\n(.*?)^\};", re.M | re.S)
_FIELDS = re.compile(r"^  (?:const )?(\w+)([\w *,\[\]]+);", re.M)
_FIELD = re.compile(r"(\*?) ?(\w+)(?:\[(\d+)\])?")
_NUMBERS = {
    **{name: getattr(ctypes, f"c_{name}") for name in ("int32", "int64", "uint8", "uint32")},
    **{"uint64": ctypes.c_uint64, "double": ctypes.c_double, "VectorType": ctypes.c_int32},
}


@cache
def _declarations() -> dict[str, tuple[str, str, str]]:
    text = "".join((PTX_FOLDER / header).read_text() for header in _HEADERS)
    return {name: (kind, alignment, body) for kind, alignment, name, body in _STRUCT.findall(text)}


@cache
def struct_named(name: str) -> Any:
    """ctypes cannot align past 8 bytes, so such members must come first; the size is padded."""
    kind, own_alignment, body = _declarations()[name]
    fields, alignment = [], int(own_alignment or 1)
    for type_name, declarators in _FIELDS.findall(body):
        for pointer, field, length in _FIELD.findall(declarators):
            member = ctypes.c_uint64 if pointer else _NUMBERS.get(type_name)
            member = member or struct_named(type_name)
            alignment = max(alignment, getattr(member, "alignment", 1))
            fields.append((field, member * int(length) if length else member))

    def declared(*more: Any) -> Any:
        base = ctypes.Union if kind == "union" else ctypes.Structure
        return type(name, (base,), {"_fields_": [*fields, *more], "alignment": alignment})

    padding = -ctypes.sizeof(declared()) % alignment
    return declared(("_padding", ctypes.c_char * padding)) if padding else declared()
