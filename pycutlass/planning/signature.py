"""All that a product's kernel depends on. No size is part of it, so a new M needs no new kernel."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from pycutlass.model.epilogue import (
    Accumulator,
    Epilogue,
    Inputs,
    Node,
    Operation,
    Outputs,
    inputs_of,
    nodes_of,
    outputs_of,
    transposed,
)
from pycutlass.model.function import UFUNCS
from pycutlass.model.kernel import Functor
from pycutlass.model.operand import Format
from pycutlass.model.problem import Problem
from pycutlass.model.types import INT64, DType, accumulator_type, is_integer
from pycutlass.model.view import WIDEST_ACCESS, View, alignment_of
from pycutlass.planning.tma import objection_to_window, tma_can_address, window_line_bytes

_MOST_PLAIN_INSTRUCTIONS = 32
_REDUCING_INSTRUCTIONS = 5


class Layout(NamedTuple):
    """A matrix in memory, as lines of neighbouring elements. An operand's rows run along K."""

    by_rows: bool
    copy_bytes: int  # the widest aligned copy that tiles a line, or 0 if no elements are neighbours
    suits_tma: bool

    @classmethod
    def of(cls, view: View) -> "Layout":
        by_rows = view.row_alignment > 0
        if not by_rows or 1 in view.shape[-2:]:
            turned = replace(view.transposed(), is_padded=False)
            by_rows = view.row_alignment >= turned.row_alignment
            view = view if by_rows else turned
        # No copy may hang over a line's end: compute-sanitizer counts that part as read.
        line_bytes = 0 if view.is_padded else view.shape[-1] * view.dtype.itemsize
        copy_bytes = min(view.row_alignment, alignment_of(line_bytes))
        # A lone line is judged as if others followed it, so that one row is laid out like many.
        is_aligned = view.shape[-2] > 1 or copy_bytes == WIDEST_ACCESS
        return cls(by_rows, copy_bytes, is_aligned and tma_can_address(view))

    @property
    def has_whole_chunks(self) -> bool:
        return self.copy_bytes == WIDEST_ACCESS


PACKED = Layout(by_rows=True, copy_bytes=WIDEST_ACCESS, suits_tma=True)


class WindowAccess(NamedTuple):
    line_bytes: int  # of what TMA fetches for one pixel
    objection_of_tma: str | None


class Signature(NamedTuple):
    """The operands are A and then each weight."""

    formats: tuple[Format, ...]
    layouts: tuple[Layout, ...]
    out_type: DType
    out_layout: Layout
    epilogue: Functor
    fast_accum: bool = False
    is_grouped: bool = False
    window: WindowAccess | None = None

    @classmethod
    def of(cls, problem: Problem) -> "Signature":
        operands, window = (problem.a, *problem.weights), problem.a.window
        a = Layout(True, window.copy_bytes, True) if window else Layout.of(problem.a.view)
        return cls(
            tuple(operand.format for operand in operands),
            (a, *(Layout.of(weight.view) for weight in problem.weights)),
            problem.out.dtype,
            Layout.of(problem.out),
            Functor(problem.epilogue.root, problem.epilogue.math.name),
            problem.fast_accum,
            problem.ends is not None,
            WindowAccess(window_line_bytes(window), objection_to_window(window))
            if window
            else None,
        )

    @property
    def dtype(self) -> DType:
        """A's."""
        return self.formats[0].stored

    @property
    def weights(self) -> int:
        return len(self.formats) - 1

    @property
    def is_plain(self) -> bool:
        return self.weights == 1 and not (self.is_grouped or self.window)

    @property
    def is_weight_only(self) -> bool:
        return self.formats[1].is_converted

    @property
    def is_full_float32(self) -> bool:
        return self.formats[0].multiplies_as == "float32"

    @property
    def can_swap(self) -> bool:
        return self.is_plain and not self.is_weight_only

    @property
    def has_blocks(self) -> bool:
        return any(form.blocks for form in self.formats)

    @property
    def inputs(self) -> Inputs:
        return inputs_of(self.epilogue.root)

    @property
    def outputs(self) -> Outputs:
        return outputs_of(self.epilogue.root)

    @property
    def own_instructions(self) -> int:
        """For each result, of a user's function."""
        return instructions_of(self.epilogue.root)

    @property
    def is_elaborate(self) -> bool:
        """Whether a user's function needs more registers than the built-in formula does."""
        return bool(self.outputs.further) or self.own_instructions > _MOST_PLAIN_INSTRUCTIONS

    @property
    def is_bare(self) -> bool:
        """Whether the accumulators are only converted and stored."""
        return isinstance(self.epilogue.root, Accumulator)

    def swapped(self) -> "Signature":
        """Of the transposed product, if it `can_swap`."""
        return self._replace(
            formats=self.formats[::-1],
            layouts=self.layouts[::-1],
            out_layout=self.out_layout._replace(by_rows=not self.out_layout.by_rows),
            epilogue=self.epilogue._replace(root=transposed(self.epilogue.root)),
        )

    def for_partial_sums(self) -> "Signature":
        """Of the product that split-K runs in its place."""
        bare = bare_epilogue(self.dtype)
        return self._replace(
            out_type=accumulator_type(self.dtype),
            out_layout=PACKED,
            epilogue=Functor(bare.root, bare.math.name),
        )


@lru_cache(maxsize=256)
def instructions_of(root: Node) -> int:
    """Roughly, and in float32's. One of 64 bits counts as four."""
    own = (
        node
        for node in nodes_of(root)
        if isinstance(node, Operation) and node.function.startswith("ufunc::")
    )
    counts = (
        UFUNCS.get(node.function.removeprefix("ufunc::"), 1)
        * (4 if node.type.endswith("64") else 1)
        for node in own
    )
    return sum(counts) + _REDUCING_INSTRUCTIONS * len(outputs_of(root).reductions)


def bare_epilogue(operands: DType) -> Epilogue:
    dtype = accumulator_type(operands)
    return Epilogue(Accumulator(0, dtype.name), INT64 if is_integer(dtype) else dtype, {})
