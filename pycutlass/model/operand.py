"""A matrix that is multiplied: how its values are stored, and how they are reached."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pycutlass.model.epilogue import Source
from pycutlass.model.types import FLOAT32, NIBBLES, DType
from pycutlass.model.view import View, ceil_div
from pycutlass.model.window import Window

NIBBLE_RUN = 32  # 4-bit codes that lie together: see ptx/atom/weight_fragment.cuh
FLOAT_PARTS = 3  # bfloat16 values that add up to a float32: see ptx/core/float_parts.cuh


class Blocks(NamedTuple):
    """The values that share a scale and a zero point, and the types in which kernels read those."""

    rows: int
    k: int
    scale_type: DType | None
    zero_point_type: DType | None = None


class Format(NamedTuple):
    stored: DType
    multiplies_as: str  # a type of ptx/isa/types.cuh, if tensor cores do the work
    blocks: Blocks | None = None
    is_conjugate: bool = False

    @classmethod
    def of(cls, stored: DType, allow_tf32: bool = False) -> "Format":
        return cls(stored, "tfloat32" if allow_tf32 and stored == FLOAT32 else stored.name)

    @property
    def element(self) -> str:
        """The C++ type of what is stored."""
        return f"Conjugate<{self.stored.name}>" if self.is_conjugate else self.stored.name

    @property
    def bits(self) -> int:
        return 4 if self.stored in NIBBLES else 8 * self.stored.itemsize

    @property
    def is_converted(self) -> bool:
        """Whether it is a narrow weight, which kernels widen to the other operand's type."""
        return self.multiplies_as not in (self.stored.name, "tfloat32")

    def bytes_of(self, values: int) -> int:
        return stored_bytes(self.stored, values)


def stored_bytes(dtype: DType, values: int) -> int:
    """Of a row."""
    if dtype in NIBBLES:
        return ceil_div(values, NIBBLE_RUN) * NIBBLE_RUN // 2
    return values * dtype.itemsize


@dataclass(frozen=True)
class Operand:
    """`view` is (*batch, rows, k), or the bytes of those rows if they hold 4-bit codes.

    With a `window` it has no memory, and gives only that shape.
    """

    view: View
    format: Format
    window: Window | None = None
    sums: View | None = None  # of each row, (*batch, rows, 1), if they are known already
    scales: View | None = None  # (*batch, blocks of rows, blocks of K)
    zero_points: Source | None = None  # (*batch, rows, blocks of K)
    parts: View | None = None  # of its float32 values, if a pass has written them out

    @property
    def views(self) -> list[View]:
        zero_points = self.zero_points and self.zero_points.array
        return [view for view in (self.view, self.sums, self.scales, zero_points) if view]

    def with_view(self, change: Callable[[View], View]) -> "Operand":
        return Operand(
            change(self.view),
            self.format,
            self.window,
            self.sums and change(self.sums),
            self.scales and change(self.scales),
            self.zero_points and self.zero_points.with_view(change),
            self.parts and change(self.parts),
        )
