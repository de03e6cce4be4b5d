"""Checking contenders' answers against NumPy, on a grid of rows and columns."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.bench.case import Case
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.rig import Rig
from pycutlass.validation.check import check

_MOST_ROWS, _FEWEST_ROWS, _COLUMNS_PER_ROW, _MATRICES = 48, 16, 4, 3
_SAMPLED_VALUES_OF_A = 48 * 4096  # a deeper product gets a coarser grid, for the same cost
_POISON = 0xFF  # NaN in every float type


def _spread(length: int, count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """The first index, the last, and one from each of the equal bands in between."""
    if length <= count:
        return np.arange(length)
    edges = np.arange(count + 1) * length // count
    indices: NDArray[np.intp] = random.integers(edges[:-1], edges[1:])
    indices[0], indices[-1] = 0, length - 1
    return indices


class Judge:
    """For one case and one set of its operands."""

    def __init__(self, rig: Rig, case: Case, operands: OperandSet, seed: int) -> None:
        self._rig, self._out = rig, operands["out"]
        random = np.random.default_rng(seed)
        count = min(max(_SAMPLED_VALUES_OF_A // case.k, _FEWEST_ROWS), _MOST_ROWS)
        rows = _spread(case.m, count, random)
        columns = _spread(case.n, _COLUMNS_PER_ROW * count, random)
        batch = [_spread(case.batch_count, _MATRICES, random)] if case.batch_count > 1 else []
        depth, first = np.arange(case.k), np.arange(1)
        self._grid = [*batch, rows, columns]
        grids = {
            "a": [*batch, rows, depth],
            "b": [*batch, depth, columns],
            "c": self._grid,
            "scale_a": [rows if case.scale_a == "vector" else first],
            "scale_b": [columns if case.scale_b == "vector" else first],
            "bias": [columns],
        }
        self._arguments: dict[str, Any] = case.options() | {
            name: operands[name].values(grid) for name, grid in grids.items() if name in operands
        }
        self._is_row_major = case.d.order == "row"
        self._objections: dict[bytes, str] = {}

    def objection(self, run: Callable[[], object]) -> str:
        """What is wrong with the result that `run` leaves in `out`, or nothing."""
        answer = self._answer(run)
        key = answer.tobytes()  # most contenders agree to the bit, and need no second look
        if key not in self._objections:
            verdict = check(answer, **self._arguments)
            self._objections[key] = "" if verdict.passed else f"in the sample, {verdict.detail}"
        return self._objections[key]

    def _answer(self, run: Callable[[], object]) -> NDArray[Any]:
        """Only the sampled lines are poisoned and downloaded."""
        driver, stream, layout = self._rig.driver, self._rig.timer.stream, self._out.layout
        along = len(layout.shape) - (1 if self._is_row_major else 2)
        across = [axis for axis in range(len(layout.shape)) if axis != along]
        offsets = [self._grid[axis] * layout.strides[axis] for axis in across]
        addresses = [self._out.address + int(sum(parts)) for parts in product(*offsets)]
        line = np.full(layout.shape[along] * layout.dtype.itemsize, _POISON, np.uint8)
        for address in addresses:
            driver.upload(address, line, stream)
        run()
        lines = []
        for address in addresses:
            driver.download(line, address, stream)
            lines.append(line.view(layout.dtype)[self._grid[along]])
        return np.moveaxis(np.reshape(lines, (*map(len, offsets), -1)), -1, along)
