"""A tiling applied to a signature on a device: one kernel, with every constant worked out once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Generic, TypeVar

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.model.epilogue import Axis
from pycutlass.model.formulate.blocks import LONGEST_BLOCK
from pycutlass.model.kernel import Constant, Enumerator, Kernel, TypeName
from pycutlass.model.operand import Blocks
from pycutlass.model.types import FLOAT8S
from pycutlass.model.view import ceil_div, round_up
from pycutlass.planning.signature import PACKED, Layout, Signature
from pycutlass.planning.tiling import Tiling

Shape = TypeVar("Shape", bound=Tiling, covariant=True)


@dataclass(frozen=True, eq=False)
class Spec(ABC, Generic[Shape]):
    tiling: Shape
    signature: Signature
    device: DeviceInfo

    @property
    def objection(self) -> str | None:
        """Why it cannot run. Nothing else may be asked of one that has an objection."""
        if self.tiling.converts_weights == self.signature.is_weight_only:
            return self._own_objection
        if self.tiling.converts_weights:
            return "it is for float16 or bfloat16 times a weight of 4 or 8 bits"
        return "its operands must have one width"

    @property
    @abstractmethod
    def _own_objection(self) -> str | None: ...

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

    @property
    @abstractmethod
    def band(self) -> tuple[int, int]:
        """The rows, and the columns, that a reduction takes into one part."""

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
        """Whether the tensor cores' short sums are added up outside them."""
        signature = self.signature
        if signature.dtype in FLOAT8S:
            return signature.has_blocks or not signature.fast_accum
        return self.is_in_parts

    @property
    def is_in_parts(self) -> bool:
        """Whether it multiplies float32 values by their bfloat16 parts."""
        return self.signature.is_full_float32 and self.tiling.family != "simt"

    @property
    def tile_k(self) -> int:
        return self.tiling.k_bytes // self.signature.dtype.itemsize

    @property
    def weight_line_bytes(self) -> int:
        """Of one of B's lines in a stage."""
        return self.signature.formats[1].bytes_of(self.tile_k)

    @cached_property
    def scale_bytes(self) -> int:
        """In a stage: see StageScales in ptx/load/scale_stream.cuh."""
        total = 0
        for form, rows in zip(
            self.signature.formats, (self.tiling.m, *[self.result_columns] * 2), strict=False
        ):
            if blocks := form.blocks:
                values = ceil_div(self.tile_k, blocks.k) * rows // gcd(rows, blocks.rows)
                total += sum(
                    round_up(values * dtype.itemsize, 16)
                    for dtype in blocks[2:]
                    if dtype is not None
                )
        return round_up(total, 128)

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

        # A group starts at any row, two weights share one stream, and codes are converted along K.
        a, *weights = signature.layouts
        converts = signature.is_weight_only
        a_needs_rows, b_needs_rows = (
            signature.is_grouped or converts,
            signature.weights > 1 or converts,
        )
        readable = [
            bool(signature.window) or is_readable(a, self.tiling.m, Axis.ROW, a_needs_rows),
            *(is_readable(weight, self.tiling.n, Axis.COLUMN, b_needs_rows) for weight in weights),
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
        if out.has_whole_chunks:
            return "wide"
        # Shifting pays only for a warp's long rows, or for single bytes.
        is_long = self.tiling.family == "wgmma" and not self.tiling.converts_weights
        return "shifted" if is_long or self.signature.out_type.itemsize == 1 else "element"

    @property
    def _aligned_results(self) -> int:
        """The neighbours in a row that one store can take."""
        out, size = self.signature.out_layout, self.signature.out_type.itemsize
        return max(out.copy_bytes // size * out.by_rows, 1)

    def _objection_of_tensor_cores(self) -> str | None:
        if self.is_in_parts and not self.signature.is_plain:
            return "only gemm keeps all of float32 on tensor cores, so it needs allow_tf32=True"
        return None

    def _common_constants(self) -> dict[str, Constant]:
        signature, tiling = self.signature, self.tiling
        a, b = (
            "tfloat32" if self.rounds_to_tf32 and tiling.family != "simt" else form.element
            for form in signature.formats[:2]
        )
        return {
            "A": TypeName(a),
            "B": TypeName(b.replace("int4", "int8")),
            "Out": TypeName(signature.out_type.name),
            "Epilogue": signature.epilogue,
            "a_k_major": self.layouts[0].by_rows,
            "b_k_major": self.layouts[1].by_rows,
            "tile_m": tiling.m,
            "tile_n": tiling.n,
            "tile_k": self.tile_k,
            "stages": self.stages,
            "blocks_per_sm": self.blocks_per_sm,
            "store_width": Enumerator(f"StoreWidth::{self.store_width}"),
            "element_run": self._aligned_results if self.store_width == "element" else 1,
            "weights": signature.weights,
            "grouped": signature.is_grouped,
            "windowed": signature.window is not None,
            "converts_weights": tiling.converts_weights,
            "in_parts": self.is_in_parts,
            "weight_bits": signature.formats[1].bits,
            **_block_constants(*(form.blocks for form in signature.formats[:2])),
        }


def _block_constants(a: Blocks | None, b: Blocks | None) -> dict[str, Constant]:
    scale, zero_point = b[2:] if b else (None, None)
    return {
        "block_k": next((each.k for each in (a, b) if each), LONGEST_BLOCK),
        "a_block_rows": a.rows if a else 0,
        "b_block_rows": b.rows if b and scale is not None else 0,
        "has_zero_points": zero_point is not None,
        "Scale": TypeName("float32" if scale is None else scale.name),
        "ZeroPoint": TypeName("int8" if zero_point is None else zero_point.name),
    }


def vector_bytes(signature: Signature, rows: int, columns: int) -> int:
    """Room for a tile's slices of the epilogue's vectors. Each kernel asserts that it is enough."""
    lengths = {Axis.ROW: rows, Axis.COLUMN: columns, Axis.NEITHER: 4}
    sizes = (lengths[each.axis] * np.dtype(each.type).itemsize for each in signature.inputs.vectors)
    return max(sum(sizes), 16) + 32
