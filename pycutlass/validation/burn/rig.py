"""One path's products laid out in memory: running them, checking them, and locating errors."""

import ctypes
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pycutlass.model.errors import DeviceMemoryError
from pycutlass.model.types import INT32, UINT8
from pycutlass.runtime.arrays.device_array import Buffer, DeviceArray
from pycutlass.validation.burn.data import VARIANTS, BurnData
from pycutlass.validation.burn.kernels import (
    CHECKED_ROWS_PER_BLOCK,
    ChecksumParameters,
    ProductPlan,
    TracedProduct,
    checksum_source,
    fill_with_copies,
)
from pycutlass.validation.findings import Fault
from pycutlass.validation.reference.sums import Array

_MOST_IN_A_BATCH = 16
_ROWS_NARROWED = 4  # of one product, since each costs the host a pass over B
_RESULT_ALIGNMENT = 1024


class Placement(NamedTuple):
    variant: int
    a_row: int  # how many rows into memory A starts
    addresses: dict[str, int]


class BurnRig:
    """Products are numbered, and a number fixes the data and the addresses.

    Operands take half of the memory and results the rest. No result is overwritten until its
    batch has been judged. The driver must be active.
    """

    def __init__(self, plan: ProductPlan, memory: Buffer, seed: int) -> None:
        self.plan, self._driver, self._memory = plan, plan.driver, memory
        m, n, k, distinct_rows = plan.shape
        self._row_bytes, self._result_bytes = k * plan.operand_bytes, 4 * m * n
        self._half = memory.size // 2 // _RESULT_ALIGNMENT * _RESULT_ALIGNMENT
        least = max((max(m, n) + distinct_rows) * self._row_bytes, self._result_bytes)
        if self._half < least:
            raise DeviceMemoryError(
                f"burn-in of {plan.path.name} needs {2 * least // 2**20 + 1} MiB and has "
                f"{memory.size // 2**20}; raise --memory"
            )
        self._slots = self._half // self._result_bytes
        self.batch_size = min(self._slots, _MOST_IN_A_BATCH)

        self._data = BurnData(plan.path, plan.shape, seed)
        fill_with_copies(self._driver, memory.address, self._half, self._data.pattern())
        self._weights = DeviceArray.from_numpy(self._driver, self._data.weights)
        self._answers = DeviceArray.from_numpy(self._driver, self._data.answers)
        self.product = TracedProduct(plan)
        self._blocks_of_tiles = self.product.blocks_of_tiles()
        self._check = self._driver.prepare(checksum_source(plan.path), m // CHECKED_ROWS_PER_BLOCK)
        self._marks = DeviceArray.from_numpy(self._driver, np.zeros((self.batch_size, m), UINT8))
        unseen = np.full((self.batch_size, self.product.blocks), -1, INT32)
        self._sms = DeviceArray.from_numpy(self._driver, unseen)
        self._stamp = 1

    def placement(self, number: int) -> Placement:
        m, n, k, distinct_rows = self.plan.shape
        lap, slot = divmod(number, self._slots)
        # A slot's next result is of another variant, so one that is left unwritten is wrong.
        variant = (lap + slot) % VARIANTS
        rows = self._half // self._row_bytes
        a_row = number * (m + 1) % (rows - m)
        b_row = number % ((rows - n) // distinct_rows) * distinct_rows
        start, size = self._memory.address, self.plan.operand_bytes
        addresses = {
            "a": start + (a_row * k + self._data.a_shifts[variant]) * size,
            "b": start + (b_row * k + self._data.b_shifts[variant]) * size,
            "out": start + self._half + slot * self._result_bytes,
        }
        return Placement(variant, a_row, addresses)

    def address_of(self, number: int, row: int, column: int = 0) -> int:
        return self.placement(number).addresses["out"] + 4 * (row * self.plan.shape.n + column)

    def queue_product(self, number: int) -> None:
        self.product.queue(self.placement(number).addresses, self._line(self._sms, number))

    def queue_check(self, number: int) -> None:
        variant, a_row, addresses = self.placement(number)
        first_answer = variant * self._answers.shape[1] + a_row % self.plan.shape.distinct_rows
        parameters = ChecksumParameters(
            result=addresses["out"],
            weights=self._weights.address,
            answers=self._answers.address + 8 * first_answer,
            marks=self._line(self._marks, number),
            columns=self.plan.shape.n,
            stamp=self._stamp,
        )
        self._check(ctypes.addressof(parameters), 0)

    def faults_in(self, batch: range) -> Iterator[Fault]:
        """Waits for the batch. The stamp moves on, so a check that never ran cannot pass."""
        is_wrong = self._marks.to_numpy() != self._stamp
        self._stamp = self._stamp % 255 + 1
        return (
            replace(self._narrowed(number, int(row)), product=number)
            for number in (batch if is_wrong.any() else ())
            for row in np.flatnonzero(is_wrong[number % self.batch_size])[:_ROWS_NARROWED]
        )

    def sms_of_tiles(self, number: int) -> Array:
        sms: Array = self._sms.to_numpy()[number % self.batch_size][self._blocks_of_tiles]
        return sms

    def sms_of_last_batch(self) -> set[int]:
        return set(np.unique(self._sms.to_numpy()).tolist()) - {-1}

    def _line(self, array: DeviceArray, number: int) -> int:
        return array.address + number % self.batch_size * array.strides[0]

    def _narrowed(self, number: int, row: int) -> Fault:
        variant, a_row, _ = self.placement(number)
        expected = self._data.result_row(variant, a_row + row)
        found = np.empty_like(expected)
        self._driver.download(found, self.address_of(number, row), 0)
        for column in np.flatnonzero(found != expected)[:1].tolist():
            tile_m, tile_n = self.product.tile
            sm = int(self.sms_of_tiles(number)[row // tile_m, column // tile_n])
            found_bits, expected_bits = (int(x.view(np.uint32)[column]) for x in (found, expected))
            return Fault.at((row, column), None if sm < 0 else sm, found_bits, expected_bits)
        return Fault(f"row {row} failed its checksum but reads back right: the check itself erred")
