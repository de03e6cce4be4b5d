"""The kernel launches that a call is made of. Every matrix here has two batch dimensions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pycutlass.model.epilogue import Source
from pycutlass.model.kernel import Kernel
from pycutlass.model.problem import Problem
from pycutlass.model.view import View
from pycutlass.planning.spec import Spec
from pycutlass.planning.tiling import Tiling


@dataclass(frozen=True)
class ProductStep:
    """Under split-K, slice s of outer batch i writes outer batch `i * slices + s` of `out`."""

    spec: Spec[Tiling]
    problem: Problem
    slices: int
    slice_k: int
    placed: bool = False
    tile_rows: View | None = None  # of a grouped product
    follows_a_pass: bool = False

    @property
    def kernel(self) -> Kernel:
        return self.spec.kernel


@dataclass(frozen=True)
class FinishStep:
    kernel: Kernel
    problem: Problem
    tile: tuple[int, int]
    partial_sums: View | None
    slices: int


@dataclass(frozen=True)
class NarrowConvStep:
    kernel: Kernel
    problem: Problem
    tile: tuple[int, int]  # in runs of pixels, and in columns
    run_pixels: int


@dataclass(frozen=True)
class PassStep:
    """One pass over an operand, in units of the kernel's own, `across` of them to a row.

    A block takes `block_units` in turn. If it `takes_patches`, they are one above another.
    """

    kernel: Kernel
    source: View
    target: View
    across: int
    block_units: int
    takes_patches: bool = False
    runs_beside: bool = False  # it may start before the pass ahead of it has ended
    scales: View | None = None  # a second result: quantize's scales, or pack's flag


@dataclass(frozen=True)
class PadStep:
    """Its views are (images, groups, height, width, channels). With no `fill` it pads with 0."""

    kernel: Kernel
    source: View
    target: View
    before: tuple[int, int]
    fill: Source | None
    pixel_chunks: int


@dataclass(frozen=True)
class ComplexStep:
    """Its views and numbers have the names of ComplexParameters' fields."""

    kernel: Kernel
    views: Mapping[str, View]
    numbers: Mapping[str, tuple[str, ...]]
    rows: int
    thread_rows: int
    other_is_conjugate: bool


@dataclass(frozen=True)
class FoldStep:
    kernel: Kernel
    vectors: Mapping[str, Source]
    channels: int


@dataclass(frozen=True)
class TileRowStep:
    kernel: Kernel
    ends: View
    table: View  # it has room for an entry for each of the product's rows
    tile_m: int


Step = (
    ProductStep
    | FinishStep
    | NarrowConvStep
    | PassStep
    | PadStep
    | ComplexStep
    | FoldStep
    | TileRowStep
)


@dataclass(frozen=True)
class Program:
    steps: tuple[Step, ...]
    scratch: Mapping[str, View] = field(default_factory=dict)  # temporary arrays, by slot
