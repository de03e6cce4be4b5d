"""Checking contenders' answers against NumPy, on a grid of rows and columns."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.conv_sample import conv_sample
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.rig import Rig
from pycutlass.bench.sample import Sample, grouped_sample, product_sample
from pycutlass.bench.workload import Workload

_POISON = 0xFF  # NaN in every float type
_ROUNDED_SUMS_TOLERANCE = 2.0**-6  # four of bfloat16's roundings


def _sample(case: Workload, operands: OperandSet, random: np.random.Generator) -> Sample:
    if isinstance(case, ConvCase):
        return conv_sample(case, operands, random)
    if isinstance(case, GroupedCase):
        return grouped_sample(case, operands, random)
    return product_sample(case, operands, random)


def _is_near(answer: NDArray[Any], right: NDArray[Any]) -> bool:
    answer, right = answer.astype(np.float64), right.astype(np.float64)
    bound = _ROUNDED_SUMS_TOLERANCE * (abs(right) + np.sqrt(np.mean(right**2)))
    return bool((abs(answer - right) <= bound).all())


class Judge:
    """For one case and one set of its operands."""

    def __init__(self, rig: Rig, case: Workload, operands: OperandSet, seed: int) -> None:
        self._rig, self._address = rig, operands["out"].address
        self._grid, self._fault = _sample(case, operands, np.random.default_rng(seed))
        self._layout = case.product.layouts()["out"]
        self._is_row_major = case.product.d.order == "row"
        self._objections: dict[bytes, str] = {}
        self._right: NDArray[Any] | None = None

    def objection(self, run: Callable[[], object], is_lenient: bool = False) -> str:
        """What is wrong with the result that `run` leaves in `out`, or nothing.

        If it `is_lenient`, an answer may instead be near an earlier one that was right.
        """
        answer = self._answer(run)
        if is_lenient and self._right is not None and _is_near(answer, self._right):
            return ""
        key = answer.tobytes()  # most contenders agree to the bit, and need no second look
        if key not in self._objections:
            fault = self._fault(answer)
            self._objections[key] = fault and f"in the sample, {fault}"
            self._right = self._right if fault else answer
        return self._objections[key]

    def _answer(self, run: Callable[[], object]) -> NDArray[Any]:
        """Only the sampled lines are poisoned and downloaded."""
        driver, stream, layout = self._rig.driver, self._rig.timer.stream, self._layout
        along = len(layout.shape) - (1 if self._is_row_major else 2)
        across = [axis for axis in range(len(layout.shape)) if axis != along]
        offsets = [self._grid[axis] * layout.strides[axis] for axis in across]
        addresses = [self._address + int(sum(parts)) for parts in product(*offsets)]
        line = np.full(layout.shape[along] * layout.dtype.itemsize, _POISON, np.uint8)
        for address in addresses:
            driver.upload(address, line, stream)
        run()
        lines = []
        for address in addresses:
            driver.download(line, address, stream)
            lines.append(line.view(layout.dtype)[self._grid[along]])
        return np.moveaxis(np.reshape(lines, (*map(len, offsets), -1)), -1, along)
