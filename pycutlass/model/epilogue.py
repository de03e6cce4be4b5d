"""An epilogue: a small typed expression from accumulators to one result, and what it reads.

Each node's `type` is a C++ type. A leaf's class and axis say how a kernel gets its value, and so
decide what is staged in shared memory, where the Launcher packs it and how it is transposed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from pycutlass.model.types import DType
from pycutlass.model.view import View


class Axis(Enum):
    """A vector has a value for each row, for each column, or one for the whole result."""

    ROW = "row"
    COLUMN = "column"
    NEITHER = "neither"

    @property
    def transposed(self) -> "Axis":
        return {Axis.ROW: Axis.COLUMN, Axis.COLUMN: Axis.ROW}.get(self, self)


@dataclass(frozen=True)
class Accumulator:
    weight: int  # which of the problem's weights it sums the products of
    type: str


@dataclass(frozen=True)
class Depth:
    """K."""

    type: str = "int32"


@dataclass(frozen=True)
class Scalar:
    """A number from the host, which travels in the parameter block."""

    name: str
    type: str


@dataclass(frozen=True)
class Vector:
    """Staged in shared memory for each tile, and converted on the way."""

    name: str
    type: str
    axis: Axis
    sums_operand: bool = False  # it holds the sums along K of the operand that has this axis


@dataclass(frozen=True)
class Tile:
    """A value for each result, read straight from global memory."""

    name: str
    type: str


@dataclass(frozen=True)
class Operation:
    function: str  # of ptx/epilogue/operations.cuh
    type: str
    arguments: tuple["Node", ...]


Node: TypeAlias = Accumulator | Depth | Scalar | Vector | Tile | Operation


@lru_cache(maxsize=256)
def nodes_of(root: Node) -> tuple[Node, ...]:
    """Each once, and after those that it uses."""
    arguments = root.arguments if isinstance(root, Operation) else ()
    return (*dict.fromkeys(node for argument in arguments for node in nodes_of(argument)), root)


@lru_cache(maxsize=256)
def transposed(node: Node) -> Node:
    if isinstance(node, Operation):
        return replace(node, arguments=tuple(map(transposed, node.arguments)))
    return replace(node, axis=node.axis.transposed) if isinstance(node, Vector) else node


class Inputs(NamedTuple):
    """An expression's leaves, in the order of their places in EpilogueParameters."""

    factors: tuple[Vector, ...]  # of the type that the epilogue computes in
    offsets: tuple[Vector, ...]  # int32, for zero points
    tiles: tuple[Tile, ...]
    scalars: tuple[Scalar, ...]

    @property
    def vectors(self) -> tuple[Vector, ...]:
        return self.factors + self.offsets


@lru_cache(maxsize=256)
def inputs_of(root: Node) -> Inputs:
    nodes = nodes_of(root)
    vectors = [node for node in nodes if isinstance(node, Vector)]
    return Inputs(
        tuple(vector for vector in vectors if vector.type != "int32"),
        tuple(vector for vector in vectors if vector.type == "int32"),
        tuple(node for node in nodes if isinstance(node, Tile)),
        tuple(node for node in nodes if isinstance(node, Scalar)),
    )


@dataclass(frozen=True)
class Source:
    """A leaf's values: an array broadcast to the result's shape, times some numbers. Or else 1."""

    array: View | None = None
    numbers: tuple[str, ...] = ()  # slots
    # Rows and bytes, if each run of that many rows has one value, that far from the run before's.
    # No view can say so, and `array` then stands for the first value alone.
    runs: tuple[int, int] | None = None

    def with_view(self, change: Callable[[View], View]) -> "Source":
        return Source(self.array and change(self.array), self.numbers, self.runs)


@dataclass(frozen=True)
class Epilogue:
    """`root` is converted to the result's type, by way of `math`, and stored."""

    root: Node
    math: DType
    sources: Mapping[str, Source]  # by leaf; the program adds those that sum an operand

    def arrays_along(self, axis: Axis) -> list[View]:
        names = (vector.name for vector in inputs_of(self.root).vectors if vector.axis is axis)
        return [array for name in names if (array := self.sources.get(name, Source()).array)]

    def with_views(self, change: Callable[[View], View]) -> "Epilogue":
        sources = {name: source.with_view(change) for name, source in self.sources.items()}
        return Epilogue(self.root, self.math, sources)

    def transposed(self) -> "Epilogue":
        return replace(self.with_views(View.transposed), root=transposed(self.root))
