"""An epilogue's expression as the functor that ptx/epilogue/arithmetic.cuh calls."""

from itertools import groupby
from operator import attrgetter

from pycutlass.model.epilogue import (
    Accumulator,
    Axis,
    Depth,
    Inputs,
    Node,
    Operation,
    Outputs,
    Scalar,
    Tile,
    Vector,
    inputs_of,
    nodes_of,
    outputs_of,
)


def functor_lines(name: str, root: Node, math: str) -> list[str]:
    """Operations whose value is the same all over a tile are worked out once, as members."""
    inputs, outputs, nodes = inputs_of(root), outputs_of(root), nodes_of(root)
    operations = [node for node in nodes if isinstance(node, Operation) and node.type != "void"]
    names: dict[Node, str] = {node: f"v{index}" for index, node in enumerate(operations)}
    uniform = _uniform(nodes)

    def value(node: Node) -> str:
        return names.get(node) or _read(node, inputs)

    def spelled(node: Operation) -> str:
        return f"{node.function}({', '.join(map(value, node.arguments))})"

    members = [node for node in operations if node in uniform]
    starts = ", ".join(f"{names[node]}({spelled(node)})" for node in members)
    steps = [node for node in operations if node not in uniform]
    matrices, reduced = ([value(each.arguments[0]) for each in some] for some in outputs)
    return [
        f"struct {name} {{",
        f"  using Math = {math};",
        f"  using Value = {outputs.matrices[0].type if matrices else math};",
        f"  static constexpr int matrices = {len(matrices)};",
        *_vector_lists(inputs),
        f"  using Reductions = ReductionList<{', '.join(_reductions(outputs))}>;",
        *(f"  const {node.type} {names[node]};" for node in members),
        "  template <class Inputs>",
        f"  DEVICE explicit {name}(const Inputs& in){' : ' if members else ''}{starts} {{}}",
        "  template <class T, class Inputs, class Reduce>",
        "  DEVICE void operator()(const T* accumulators, const Inputs& in, Value* out,",
        "                         Reduce reduce) const {",
        *(f"    const {node.type} {names[node]} = {spelled(node)};" for node in steps),
        *(f"    out[{index}] = {each};" for index, each in enumerate(matrices)),
        f"    reduce({', '.join(reduced)});",
        "  }",
        "};",
    ]


def _uniform(nodes: tuple[Node, ...]) -> set[Node]:
    found: set[Node] = set()
    for node in nodes:
        is_one_value = isinstance(node, Vector) and node.axis is Axis.NEITHER
        is_of_such = isinstance(node, Operation) and found.issuperset(node.arguments)
        if is_one_value or is_of_such or isinstance(node, Scalar | Depth):
            found.add(node)
    return found


def _vector_lists(inputs: Inputs) -> list[str]:
    lists = {}
    for kind, group in groupby(inputs.vectors, attrgetter("type")):
        vectors = [*group]
        axes = "".join(f", Axis::{vector.axis.value}" for vector in vectors)
        lists[f"{kind}_vectors"] = f"VectorList<{kind}, {inputs.vectors.index(vectors[0])}{axes}>"
    lists["Vectors"] = f"VectorLists<{', '.join(lists)}>"
    return [f"  using {name} = {spelled};" for name, spelled in lists.items()]


def _reductions(outputs: Outputs) -> list[str]:
    return [
        f"Reduction<{each.reducer}, Axis::{each.axis.value}, {outputs.further.index(each)}>"
        for each in outputs.reductions
    ]


def _read(leaf: Node, inputs: Inputs) -> str:
    match leaf:
        case Accumulator():
            return f"accumulators[{leaf.weight}]"
        case Depth():
            return "in.depth()"
        case Scalar():
            return f"in.template scalar<{leaf.type}>({inputs.scalars.index(leaf)})"
        case Tile():
            return f"in.template tile<{leaf.type}>({inputs.tiles.index(leaf)})"
    assert isinstance(leaf, Vector)
    alike = [vector for vector in inputs.vectors if vector.type == leaf.type]
    return f"in.template vector<{leaf.type}_vectors, {alike.index(leaf)}>()"
