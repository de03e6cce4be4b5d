"""A weight in the layout that every kernel reads fastest."""

from dataclasses import replace
from functools import cache
from typing import Any

from pycutlass.model.types import DType, is_integer
from pycutlass.model.view import View, round_up
from pycutlass.planning.passes import packed_rows, row_sums_for
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.arrays.kind import ArrayDescription, Description, Kind
from pycutlass.runtime.driver import Driver


def packed_layout(slot: str, dtype: DType, shape: tuple[int, ...]) -> tuple[View, View | None, int]:
    """For a `b` of this shape: its K-major rows, their sums for zero points, and its bytes."""
    turned = (*shape[:-2], shape[-1], shape[-2]) if len(shape) > 1 else (1, *shape)
    rows = packed_rows(slot, dtype, turned)
    size = round_up(rows.span.stop, 256)
    if not is_integer(dtype):
        return rows, None, size
    sums = replace(row_sums_for(slot, rows), offset=size)
    return rows, sums, max(size, sums.span.stop)


class PackedWeight:
    """What `pycutlass.pack` returns. Only `shape`, `dtype` and `device` are public."""

    def __init__(
        self, storage: object, address: int, driver: Driver, b: View, origin: Kind
    ) -> None:
        self.shape, self.dtype, self.device = b.shape, b.dtype, driver.info.label
        rows = packed_layout("", b.dtype, b.shape)[0]
        strides = rows.transposed().strides if len(b.shape) > 1 else rows.strides[1:]
        self.storage, self.address = storage, address
        self.description = (packed_kind(origin), b.dtype, b.shape, strides, driver, 0)

    def __repr__(self) -> str:
        return f"<packed {self.dtype.name} weight of shape {self.shape} on {self.device}>"

    def __reduce__(self) -> Any:
        raise TypeError("a packed weight cannot be copied or saved; keep the weight and pack again")


class PackedKind(Kind):
    """`origin` is the kind of the weight, whose allocator may hold the packed copy."""

    def __init__(self, origin: Kind) -> None:
        self.origin = origin

    def view(self, slot: str, description: ArrayDescription) -> View:
        return replace(super().view(slot, description), is_padded=True)

    def lend(self, value: PackedWeight, stream: int) -> bool:
        return not isinstance(value.storage, Buffer) and self.origin.lend(value.storage, stream)

    @staticmethod
    def describe(value: PackedWeight) -> tuple[Description, int]:
        return value.description, value.address


packed_kind = cache(PackedKind)
