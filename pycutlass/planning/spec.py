"""A tiling applied to a signature on a device: one kernel, with every constant worked out once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from pycutlass.model.device import DeviceInfo
from pycutlass.model.epilogue import Axis
from pycutlass.model.kernel import Constant, Enumerator, Kernel, TypeName
from pycutlass.model.types import FLOAT8S, FLOAT32
from pycutlass.planning.signature import PACKED, Layout, Signature
from pycutlass.planning.tiling import Tiling

Shape = TypeVar("Shape", bound=Tiling, covariant=True)


@dataclass(frozen=True, eq=False)
class Spec(ABC, Generic[Shape]):
    tiling: Shape
    signature: Signature
    device: DeviceInfo

    @property
    @abstractmethod
    def objection(self) -> str | None:
        """Why it cannot run. Nothing else may be asked of one that has an objection."""

    @property
    @abstractmethod
    def is_avoided(self) -> bool:
        """Whether it works but is never picked, mostly as it would spill registers."""

    @property
    @abstractmethod
    def blocks_per_sm(self) -> int: ...

    @property
    @abstractmethod
    def stages(self) -> int: ...

    @property
    @abstractmethod
    def kernel(self) -> Kernel: ...

    @abstractmethod
    def can_read(self, layout: Layout, lines: int) -> bool:
        """Whether its loader takes that many of an operand's rows where they lie."""

    def for_weight(self, k_bytes: int, columns: int) -> "Spec[Shape]":
        """The form that suits a weight of this size. `columns` is 0 if it varies."""
        return self

    @property
    def result_columns(self) -> int:
        return self.tiling.n // self.signature.weights

    @property
    def promotes(self) -> bool:
        """Whether the tensor cores' short float8 sums are added up outside them."""
        return self.signature.dtype in FLOAT8S and not self.signature.fast_accum

    @property
    def rounds_to_tf32(self) -> bool:
        return self.signature.formats[0].multiplies_as == "tfloat32"

    @cached_property
    def repacked(self) -> tuple[bool, ...]:
        """For each operand, whether a pass must first copy it into the packed layout."""
        signature = self.signature
        summed = {vector.axis for vector in signature.inputs.vectors if vector.sums_operand}

        def is_readable(layout: Layout, lines: int, axis: Axis, needs_rows: bool) -> bool:
            if axis in summed and not (layout.by_rows and layout.suits_tma):
                return False
            return self.can_read(layout, lines) and (layout.by_rows or not needs_rows)

        # A group starts at any row, and two weights share one stream, so those are fussier.
        a, *weights = signature.layouts
        is_gated = signature.weights > 1
        readable = [
            bool(signature.window) or is_readable(a, self.tiling.m, Axis.ROW, signature.is_grouped),
            *(is_readable(weight, self.tiling.n, Axis.COLUMN, is_gated) for weight in weights),
        ]
        return tuple(not each for each in readable)

    @cached_property
    def layouts(self) -> tuple[Layout, ...]:
        """In which the kernel finds its operands."""
        pairs = zip(self.repacked, self.signature.layouts, strict=True)
        return tuple(PACKED if is_repacked else layout for is_repacked, layout in pairs)

    @property
    def store_width(self) -> str:
        """A StoreWidth of ptx/epilogue/subtile_store.cuh."""
        out = self.signature.out_layout
        if not (out.by_rows and out.copy_bytes):
            return "element"
        return "wide" if out.has_whole_chunks else "shifted"

    def _objection_of_tensor_cores(self) -> str | None:
        if self.signature.dtype == FLOAT32 and not self.rounds_to_tf32:
            return "tensor cores round float32, so it needs allow_tf32=True"
        return None

    def _common_constants(self) -> dict[str, Constant]:
        signature, tiling = self.signature, self.tiling
        a, b = (
            form.stored.name if tiling.family == "simt" else form.multiplies_as
            for form in signature.formats[:2]
        )
        return {
            "A": TypeName(a),
            "B": TypeName(b),
            "Out": TypeName(signature.out_type.name),
            "Epilogue": signature.epilogue,
            "a_k_major": self.layouts[0].by_rows,
            "b_k_major": self.layouts[1].by_rows,
            "tile_m": tiling.m,
            "tile_n": tiling.n,
            "tile_k": tiling.k_bytes // signature.dtype.itemsize,
            "stages": self.stages,
            "blocks_per_sm": self.blocks_per_sm,
            "store_width": Enumerator(f"StoreWidth::{self.store_width}"),
            "weights": signature.weights,
            "grouped": signature.is_grouped,
            "windowed": signature.window is not None,
        }


def vector_bytes(signature: Signature, rows: int, columns: int) -> int:
    """Room for a tile's slices of the epilogue's vectors. Each kernel asserts that it is enough."""
    lengths = {Axis.ROW: rows, Axis.COLUMN: columns, Axis.NEITHER: 4}
    size = 4 if signature.epilogue.math == "float32" else 8
    factors, offsets = (
        max(sum(lengths[vector.axis] for vector in vectors), 4)
        for vectors in (signature.inputs.factors, signature.inputs.offsets)
    )
    return size * factors + 4 * offsets + 16
