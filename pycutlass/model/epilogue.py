"""An epilogue: a small typed expression from accumulators to results, and what it reads.

Each node's `type` is a C++ type. A leaf's class and axis say how a kernel gets its value, and so
decide what is staged in shared memory, where the Launcher packs it and how it is transposed.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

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
    staged_as: str | None = None  # the type of the Vector that it becomes, if its strides allow


@dataclass(frozen=True, eq=False)
class Operation:
    """Equal ones are one object. Comparing them by value would take exponential time."""

    function: str  # of ptx/epilogue
    type: str
    arguments: tuple["Node", ...]

    def __new__(cls, function: str, type: str, arguments: tuple["Node", ...]) -> "Operation":
        return _OPERATIONS.setdefault((function, type, arguments), super().__new__(cls))


@dataclass(frozen=True)
class Output:
    """One of several results: a whole matrix, or with a reducer a vector along `axis`."""

    name: str
    type: str
    arguments: tuple["Node"]
    reducer: str | None = None  # of ptx/epilogue/reducers.cuh
    axis: Axis = Axis.NEITHER


Node: TypeAlias = Accumulator | Depth | Scalar | Vector | Tile | Operation | Output

_OPERATIONS: WeakValueDictionary[object, Operation] = WeakValueDictionary()
_SEVERAL = "several"


def several(outputs: Iterable[Output]) -> Node:
    """The root of an epilogue that gives more than `out`. Any first matrix is `out`."""
    return Operation(_SEVERAL, "void", tuple(outputs))


def arguments_of(node: Node) -> tuple[Node, ...]:
    return node.arguments if isinstance(node, Operation | Output) else ()


@lru_cache(maxsize=256)
def nodes_of(root: Node) -> tuple[Node, ...]:
    """Each once, and after those that it uses."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in found:
            for argument in arguments_of(node):
                visit(argument)
            found[node] = None

    visit(root)
    return tuple(found)


def rewritten(root: Node, change: Callable[[Node], Node]) -> Node:
    """`change` gets each node with its arguments changed already."""
    changed: dict[Node, Node] = {}
    for node in nodes_of(root):
        arguments: Any = tuple(changed[each] for each in arguments_of(node))
        changed[node] = change(
            replace(node, arguments=arguments) if isinstance(node, Operation | Output) else node
        )
    return changed[root]


@lru_cache(maxsize=256)
def transposed(root: Node) -> Node:
    def turned(node: Node) -> Node:
        return (
            replace(node, axis=node.axis.transposed) if isinstance(node, Vector | Output) else node
        )

    return rewritten(root, turned)


class Inputs(NamedTuple):
    """An expression's leaves, in the order of their places in EpilogueParameters."""

    vectors: tuple[Vector, ...]  # those of one type are neighbours
    tiles: tuple[Tile, ...]
    scalars: tuple[Scalar, ...]


@lru_cache(maxsize=256)
def inputs_of(root: Node) -> Inputs:
    nodes = nodes_of(root)
    return Inputs(
        tuple(sorted((node for node in nodes if isinstance(node, Vector)), key=attrgetter("type"))),
        tuple(node for node in nodes if isinstance(node, Tile)),
        tuple(node for node in nodes if isinstance(node, Scalar)),
    )


class Outputs(NamedTuple):
    matrices: tuple[Output, ...]
    reductions: tuple[Output, ...]

    @property
    def further(self) -> tuple[Output, ...]:
        """In the order of their places in EpilogueParameters."""
        return self.matrices[1:] + self.reductions


@lru_cache(maxsize=256)
def outputs_of(root: Node) -> Outputs:
    found = [node for node in arguments_of(root) if isinstance(node, Output)]
    found = found or [Output("out", root.type, (root,))]
    return Outputs(
        tuple(each for each in found if not each.reducer),
        tuple(each for each in found if each.reducer),
    )


@dataclass(frozen=True)
class Source:
    """A leaf's values: an array broadcast to the result's shape, times some numbers. Or else 1.

    An Output has one too, whose array it writes.
    """

    array: View | None = None
    numbers: tuple[str, ...] = ()  # slots
    # Rows and bytes, if each run of that many rows has one value, that far from the run before's.
    # No view can say so, and `array` then stands for the first value alone.
    runs: tuple[int, int] | None = None
    allowed: range | None = None  # for its one number

    def with_view(self, change: Callable[[View], View]) -> "Source":
        return Source(self.array and change(self.array), self.numbers, self.runs, self.allowed)


@dataclass(frozen=True)
class Epilogue:
    """`root` is converted to the result's type, by way of `math`, and stored."""

    root: Node
    math: DType
    sources: Mapping[str, Source]  # by name; the program adds those that sum an operand
    returned: tuple[View, ...] = ()  # a user's function's results, as the caller sees them

    def arrays_along(self, axis: Axis) -> list[View]:
        vectors: tuple[Vector | Output, ...] = (
            inputs_of(self.root).vectors + outputs_of(self.root).reductions
        )
        names = (vector.name for vector in vectors if vector.axis is axis)
        return [array for name in names if (array := self.sources.get(name, Source()).array)]

    def with_views(self, change: Callable[[View], View]) -> "Epilogue":
        sources = {name: source.with_view(change) for name, source in self.sources.items()}
        return Epilogue(self.root, self.math, sources, self.returned)

    def transposed(self) -> "Epilogue":
        return replace(self.with_views(View.transposed), root=transposed(self.root))

    def with_vectors_staged(self, has_groups: bool) -> "Epilogue":
        """A convolution's groups, which are its inner batches, may yet become columns."""

        def staged(node: Node) -> Node:
            if not (isinstance(node, Tile) and node.staged_as):
                return node
            array = self.sources[node.name].array
            assert array
            inner, row, column = array.strides[-3:]
            if row and (column or (has_groups and inner)):
                return node
            axis = Axis.ROW if row else Axis.COLUMN if any(array.strides) else Axis.NEITHER
            return Vector(node.name, node.staged_as, axis)

        return replace(self, root=rewritten(self.root, staged))
