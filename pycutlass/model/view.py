"""Arrays as the planner sees them: geometry and type, with no address or value."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from pycutlass.model.types import DType

WIDEST_ACCESS = 16


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def power_of_two_within(limit: int) -> int:
    """The largest, and 1 at least."""
    return 1 << max(limit, 1).bit_length() - 1


def alignment_of(*byte_counts: int) -> int:
    """The largest power of two, up to 16, that divides them all."""
    return min(count & -count for count in (*byte_counts, WIDEST_ACCESS) if count)


def dense_strides(shape: tuple[int, ...], element_bytes: int) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) * element_bytes for axis in range(len(shape)))


class Number(NamedTuple):
    """A number on the host. Its value is left out, so that a new value needs no new plan."""

    is_integer: bool
    is_zero: bool
    is_one: bool
    is_complex: bool = False


class Packing(NamedTuple):
    """What a packed weight holds beside its codes. Each lies as it would be passed with `block`."""

    scale: "View | None" = None  # for each column
    block: tuple[int, int] | None = None
    block_scale: "View | None" = None
    zero_point: "View | None" = None


@dataclass(frozen=True)
class View:
    """An array that starts `offset` bytes past the address that `slot` will hold.

    Strides are in bytes. A dimension of size 1 always has stride 0, like a broadcast one.
    """

    slot: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    slot_alignment: int = WIDEST_ACCESS
    offset: int = 0
    is_padded: bool = False  # its rows may be read on to the next multiple of 16 bytes
    packing: Packing | None = None
    is_conjugate: bool = False  # it stands for the conjugates of what is stored

    def __post_init__(self) -> None:
        strides = zip(self.shape, self.strides, strict=True)
        object.__setattr__(self, "strides", tuple(step * (size > 1) for size, step in strides))

    @classmethod
    def dense(cls, slot: str, dtype: DType, shape: tuple[int, ...]) -> "View":
        return cls(slot, dtype, shape, dense_strides(shape, dtype.itemsize))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def span(self) -> range:
        """The bytes that it touches, from the slot's address."""
        if self.size == 0:
            return range(0)
        reach = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(far, 0) for far in reach), sum(max(far, 0) for far in reach)
        return range(self.offset + below, self.offset + above + self.dtype.itemsize)

    @cached_property
    def row_alignment(self) -> int:
        """The alignment of every row, or 0 if a row's elements are not neighbours."""
        if self.shape[-1] > 1 and self.strides[-1] != self.dtype.itemsize:
            return 0
        return alignment_of(self.slot_alignment, self.offset, *self.strides[:-1])

    def permuted(self, *axes: int) -> "View":
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in axes),
            strides=tuple(self.strides[axis] for axis in axes),
        )

    def transposed(self) -> "View":
        return self.permuted(*range(len(self.shape) - 2), -1, -2)

    def with_axis(self, position: int) -> "View":
        """With a new dimension of size 1 before dimension `position`."""
        return replace(
            self,
            shape=(*self.shape[:position], 1, *self.shape[position:]),
            strides=(*self.strides[:position], 0, *self.strides[position:]),
        )

    def broadcasts_to(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(reversed(self.shape), reversed(shape), strict=False)
        return len(self.shape) <= len(shape) and all(own in (1, size) for own, size in pairs)

    def broadcast_to(self, shape: tuple[int, ...]) -> "View":
        added = (0,) * (len(shape) - len(self.shape))
        return replace(self, shape=shape, strides=added + self.strides)

    def without_repeats(self, kept: int = 0) -> "View":
        """With broadcast dimensions cut to size 1, except for the last `kept`."""
        cut = len(self.shape) - kept
        sizes = (
            size if step else min(size, 1)
            for size, step in zip(self.shape[:cut], self.strides, strict=False)
        )
        return replace(self, shape=(*sizes, *self.shape[cut:]))

    def at(self, index: tuple[int, ...]) -> "View":
        """`view[index]`"""
        skipped = sum(i * step for i, step in zip(index, self.strides, strict=False))
        return replace(
            self,
            shape=self.shape[len(index) :],
            strides=self.strides[len(index) :],
            offset=self.offset + skipped,
        )

    def can_merge(self, axis: int) -> bool:
        """Whether dimension `axis` and the next can be walked as one."""
        outer, inner = self.shape[axis : axis + 2]
        return 1 in (outer, inner) or self.strides[axis] == inner * self.strides[axis + 1]

    def merged(self, axis: int) -> "View":
        outer, inner = self.shape[axis : axis + 2]
        step = self.strides[axis + 1] if inner > 1 else self.strides[axis]
        return replace(
            self,
            shape=(*self.shape[:axis], outer * inner, *self.shape[axis + 2 :]),
            strides=(*self.strides[:axis], step, *self.strides[axis + 2 :]),
        )

    def split(self, axis: int, outer: int, inner: int) -> "View":
        """With dimension `axis` as two."""
        step = self.strides[axis]
        return replace(
            self,
            shape=(*self.shape[:axis], outer, inner, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], inner * step, step, *self.strides[axis + 1 :]),
        )


Argument = View | Number
