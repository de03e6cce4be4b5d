"""The Launcher: from one step of a program to a swizzled grid and a packed parameter block."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from pycutlass.codegen.source import source_of
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.view import round_up
from pycutlass.planning.steps import Step
from pycutlass.runtime.driver import Driver, Launch
from pycutlass.runtime.parameter_block import AddressHole, NumberHole, ParameterBlock

MOST_WORK_ITEMS = 2**31 - 1
_MOST_GRIDS = 64


class Packed(NamedTuple):
    """A launch whose parameter block lacks only a call's addresses and numbers."""

    launch: Launch
    block: Any
    blocks: int
    addresses: list[AddressHole]
    numbers: list[NumberHole]


class Launcher(ABC):
    """It packs what is fixed once, and the rest for each number of rows. It chooses no kernel."""

    _starts_early = True
    _row_step = 1  # numbers of rows that round up to one multiple of it share a grid

    def __init__(self, step: Step, driver: Driver) -> None:
        self._driver, self._source = driver, source_of(step.kernel)
        self._block = ParameterBlock(step.kernel.parameters)
        self._grids: dict[int, tuple[Any, int, Launch]] = {}

    def pack(self, rows: int = 0) -> Packed:
        """`rows` is what ANY_ROWS stands for."""
        covered = round_up(rows, self._row_step)
        laid_out, blocks, launch = self._grids.get(covered) or self._new_grid(covered)
        fields = type(laid_out).from_buffer_copy(laid_out)
        self._block.fill_strides(fields, rows)
        self._complete(fields, rows)
        return Packed(launch, fields, blocks, self._block.addresses_at(rows), self._block.numbers)

    def _new_grid(self, rows: int) -> tuple[Any, int, Launch]:
        fields = type(self._block.fields).from_buffer_copy(self._block.fields)
        blocks = self._lay_out(fields, rows)
        launch = self._driver.prepare(self._source, blocks, self._starts_early)
        if len(self._grids) >= _MOST_GRIDS:
            self._grids.clear()
        return self._grids.setdefault(rows, (fields, blocks, launch))

    @abstractmethod
    def _lay_out(self, fields: Any, rows: int) -> int:
        """Fill in what the grid decides, and return the number of blocks."""

    def _complete(self, fields: Any, rows: int) -> None:  # noqa: B027
        """Fill in what differs between calls that share a grid."""


def within_limit(work_items: int) -> int:
    if work_items > MOST_WORK_ITEMS:
        raise ArgumentValueError(
            f"this call has {work_items:,} pieces of work and the limit is {MOST_WORK_ITEMS:,}; "
            "split the batch or the rows over several calls"
        )
    return work_items
