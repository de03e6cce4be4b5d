"""A weight in the layout that every kernel reads fastest, with any scales and zero points."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from pycutlass.model.operand import stored_bytes
from pycutlass.model.types import BYTE_INTEGERS, NIBBLES, UINT8, DType
from pycutlass.model.view import Packing, View, round_up
from pycutlass.planning.passes import packed_rows, row_sums_for
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.arrays.kind import ArrayDescription, Description, Kind
from pycutlass.runtime.driver import Driver

_PART_ALIGNMENT = 256
Part = tuple[DType, tuple[int, ...]]  # a type and a shape


class Contents(NamedTuple):
    """What a weight was packed with: Packing's fields, before they have places."""

    scale: Part | None = None
    block: tuple[int, int] | None = None
    block_scale: Part | None = None
    zero_point: Part | None = None


class PackedLayout(NamedTuple):
    rows: View  # K-major, and in bytes if they hold 4-bit codes
    sums: View | None  # of each of them, for A's zero points
    packing: Packing
    size: int


def packed_layout(
    slot: str, dtype: DType, shape: tuple[int, ...], contents: Contents
) -> PackedLayout:
    """For a `b` of this type and shape."""
    *leading, k = (*shape[:-2], shape[-1], shape[-2]) if len(shape) > 1 else (1, *shape)
    size = 0

    def placed(view: View) -> View:
        nonlocal size
        view = replace(view, offset=size)
        size = round_up(max(size, view.span.stop), _PART_ALIGNMENT)
        return view

    if dtype in NIBBLES:
        rows = placed(packed_rows(slot, UINT8, (*leading, stored_bytes(dtype, k))))
    else:
        rows = placed(packed_rows(slot, dtype, (*leading, k)))
    sums = placed(row_sums_for(slot, rows)) if dtype in BYTE_INTEGERS else None
    scale, block_scale, zero_point = (
        part and placed(packed_rows(slot, *part))
        for part in (contents.scale, contents.block_scale, contents.zero_point)
    )
    return PackedLayout(rows, sums, Packing(scale, contents.block, block_scale, zero_point), size)


class PackedWeight:
    """What `pycutlass.pack` returns. Only `shape`, `dtype` and `device` are public."""

    def __init__(
        self,
        storage: object,
        address: int,
        driver: Driver,
        b: View,
        kind: "PackedKind",
        dtype: DType,
    ) -> None:
        """`dtype` is the one that was asked for, and `b` has that of the codes as they are kept."""
        self.shape, self.dtype, self.device = b.shape, dtype, driver.info.label
        rows = packed_layout("", b.dtype, b.shape, kind.contents).rows
        strides = rows.transposed().strides if len(b.shape) > 1 else rows.strides[1:]
        self.storage, self.address = storage, address
        self.description = (kind, b.dtype, b.shape, strides, driver, 0)

    def __repr__(self) -> str:
        return f"<packed {self.dtype.name} weight of shape {self.shape} on {self.device}>"

    def __reduce__(self) -> Any:
        raise TypeError("a packed weight cannot be copied or saved; keep the weight and pack again")


class PackedKind(Kind):
    """`origin` is the kind of the weight, whose allocator may hold the packed copy."""

    def __init__(self, origin: Kind, contents: Contents) -> None:
        self.origin, self.contents = origin, contents

    def layout(self, slot: str, description: ArrayDescription) -> PackedLayout:
        return packed_layout(slot, *description[1:3], self.contents)

    def view(self, slot: str, description: ArrayDescription) -> View:
        packing = self.layout(slot, description).packing
        return replace(super().view(slot, description), is_padded=True, packing=packing)

    def lend(self, value: PackedWeight, stream: int) -> bool:
        return not isinstance(value.storage, Buffer) and self.origin.lend(value.storage, stream)

    @staticmethod
    def describe(value: PackedWeight) -> tuple[Description, int]:
        return value.description, value.address


packed_kind = cache(PackedKind)
