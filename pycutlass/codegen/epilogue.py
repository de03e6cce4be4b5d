"""An epilogue's expression as the functor that ptx/epilogue/arithmetic.cuh calls."""

from pycutlass.model.epilogue import (
    Accumulator,
    Axis,
    Depth,
    Inputs,
    Node,
    Operation,
    Scalar,
    Tile,
    Vector,
    inputs_of,
    nodes_of,
)


def functor_lines(name: str, root: Node, math: str) -> list[str]:
    """Operations whose value is the same all over a tile are worked out once, as members."""
    inputs, nodes = inputs_of(root), nodes_of(root)
    members = [node for node in nodes if isinstance(node, Operation) and _is_uniform(node)]
    names = {node: f"v{index}" for index, node in enumerate(nodes)}

    def spelled(node: Node) -> str:
        if not isinstance(node, Operation):
            return _read(node, inputs)
        arguments = (names[x] if isinstance(x, Operation) else spelled(x) for x in node.arguments)
        return f"{node.function}({', '.join(arguments)})"

    def listed(kind: str, vectors: tuple[Vector, ...]) -> str:
        axes = "".join(f", Axis::{vector.axis.value}" for vector in vectors)
        return f"VectorList<{kind}{axes}>"

    starts = ", ".join(f"{names[node]}({spelled(node)})" for node in members)
    steps = [node for node in nodes[:-1] if isinstance(node, Operation) and node not in members]
    return [
        f"struct {name} {{",
        f"  using Math = {math};",
        f"  using Factors = {listed(math, inputs.factors)};",
        f"  using Offsets = {listed('int32', inputs.offsets)};",
        *(f"  const {node.type} {names[node]};" for node in members),
        "  template <class Inputs>",
        f"  DEVICE explicit {name}(const Inputs& in){' : ' if members else ''}{starts} {{}}",
        "  template <class T, class Inputs>",
        f"  DEVICE {root.type} operator()(const T* accumulators, const Inputs& in) const {{",
        *(f"    const {node.type} {names[node]} = {spelled(node)};" for node in steps),
        f"    return {spelled(root)};",
        "  }",
        "};",
    ]


def _is_uniform(node: Node) -> bool:
    if isinstance(node, Operation):
        return all(map(_is_uniform, node.arguments))
    return isinstance(node, Scalar | Depth) or (
        isinstance(node, Vector) and node.axis is Axis.NEITHER
    )


def _read(leaf: Accumulator | Depth | Scalar | Tile | Vector, inputs: Inputs) -> str:
    match leaf:
        case Accumulator():
            return f"accumulators[{leaf.weight}]"
        case Depth():
            return "in.depth()"
        case Scalar():
            return f"in.scalar({inputs.scalars.index(leaf)})"
        case Tile():
            return f"in.template tile<{leaf.type}>({inputs.tiles.index(leaf)})"
    if leaf in inputs.offsets:
        return f"in.template offset<{inputs.offsets.index(leaf)}>()"
    return f"in.template factor<{inputs.factors.index(leaf)}>()"
