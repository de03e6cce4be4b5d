"""A matrix that is multiplied: how its values are stored, and how they are reached."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from pycutlass.model.types import FLOAT32, DType
from pycutlass.model.view import View
from pycutlass.model.window import Window


class Format(NamedTuple):
    stored: DType
    multiplies_as: str  # a type of ptx/isa/types.cuh, if tensor cores do the work

    @classmethod
    def of(cls, stored: DType, allow_tf32: bool = False) -> "Format":
        return cls(stored, "tfloat32" if allow_tf32 and stored == FLOAT32 else stored.name)

    def bytes_of(self, values: int) -> int:
        return values * self.stored.itemsize


@dataclass(frozen=True)
class Operand:
    """`view` is (*batch, rows, k). With a `window` it has no memory, and gives only that shape."""

    view: View
    format: Format
    window: Window | None = None
    sums: View | None = None  # of each row, (*batch, rows, 1), if they are known already

    def with_view(self, change: Callable[[View], View]) -> "Operand":
        return replace(self, view=change(self.view), sums=self.sums and change(self.sums))
