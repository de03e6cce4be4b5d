"""The part of a result that is checked, and what NumPy says of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycutlass.bench.case import Case
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.operands import OperandSet
from pycutlass.model.view import ceil_div
from pycutlass.validation.reference.check import check

MOST_ROWS, COLUMNS_PER_ROW = 48, 4
_FEWEST_ROWS, _MATRICES = 16, 3
_SAMPLED_VALUES_OF_A = 48 * 4096  # a deeper product gets a coarser grid, for the same cost
_GROUPS, _ROWS_PER_GROUP, _GROUP_COLUMNS = 12, 4, 64  # each group's columns are gathered afresh

Indices = NDArray[np.intp]
Grid = list[Indices]


class Sample(NamedTuple):
    grid: Grid  # indices along each axis of the case's product
    fault: Callable[[NDArray[Any]], str]  # what is wrong with the values there, or nothing


def spread(length: int, count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """The first index, the last, and one from each of the equal bands in between."""
    if length <= count:
        return np.arange(length)
    edges = np.arange(count + 1) * length // count
    indices: NDArray[np.intp] = random.integers(edges[:-1], edges[1:])
    indices[0], indices[-1] = 0, length - 1
    return indices


def product_sample(case: Case, operands: OperandSet, random: np.random.Generator) -> Sample:
    count = min(max(_SAMPLED_VALUES_OF_A // case.k, _FEWEST_ROWS), MOST_ROWS)
    rows = spread(case.m, count, random)
    columns = spread(case.n, COLUMNS_PER_ROW * count, random)
    batch = [spread(case.batch_count, _MATRICES, random)] if case.batch_count > 1 else []
    depth, first = np.arange(case.k), np.arange(1)
    grids = {
        "a": [*batch, rows, depth],
        "b": [*batch, depth, columns],
        "c": [*batch, rows, columns],
        "scale_a": [rows if case.scale_a == "vector" else first],
        "scale_b": [columns if case.scale_b == "vector" else first],
        "bias": [columns],
    }
    if "zero_point_b" in operands:
        grids["zero_point_b"] = [
            *batch,
            np.arange(operands["zero_point_b"].layout.shape[-2]),
            columns,
        ]
    block_grids, blocks = _of_blocks(case, batch, batch, rows, columns)
    grids |= block_grids
    arguments: dict[str, Any] = (case.options() | blocks) | {
        name: operands[name].values(grid) for name, grid in grids.items() if name in operands
    }
    return Sample(grids["c"], lambda answer: check(answer, **arguments).detail)


def _of_blocks(
    case: Case, batch_of_a: Grid, batch_of_b: Grid, rows: Indices, columns: Indices
) -> tuple[dict[str, Grid], dict[str, Any]]:
    """Where the block scales of these lines are, and the blocks that they have in the sample."""
    grids, blocks = {}, {}
    if block := case.block_a:
        grids["scale_a"] = [*batch_of_a, rows, np.arange(ceil_div(case.k, block[1]))]
        blocks["block_a"] = block
    if block := case.block_b:
        grids["scale_b"] = [*batch_of_b, np.arange(ceil_div(case.k, block[0])), columns // block[1]]
        blocks["block_b"] = (block[0], 1)
    return grids, blocks


def grouped_sample(case: GroupedCase, operands: OperandSet, random: np.random.Generator) -> Sample:
    """It holds each sampled group's first and last rows, where a wrong weight would show."""
    filled, bounds = case.filled_groups, [0, *case.ends]
    groups = filled[spread(len(filled), _GROUPS, random)]
    rows = [bounds[g] + spread(bounds[g + 1] - bounds[g], _ROWS_PER_GROUP, random) for g in groups]
    columns, depth = spread(case.n, _GROUP_COLUMNS, random), np.arange(case.k)

    def fault(answer: NDArray[Any]) -> str:
        parts = np.split(answer, np.cumsum([len(own) for own in rows[:-1]], dtype=int))
        for group, own, part in zip(groups, rows, parts, strict=True):
            a = operands["a"].values([own, depth])
            b = operands["b"].values([np.array([group]), depth, columns])
            grids, blocks = _of_blocks(case.product, [], [np.array([group])], own, columns)
            values = {name: operands[name].values(grid) for name, grid in grids.items()}
            scales: dict[str, Any] = {
                name: it.reshape(it.shape[-2:]) for name, it in values.items()
            }
            if detail := check(part, a, b[0], **scales, **blocks).detail:
                return f"group {group}'s {detail}"
        return ""

    return Sample([np.concatenate(rows), columns], fault)
