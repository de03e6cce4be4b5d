"""A layer's kernels in order, and where each finds its operands. Short paths are made from it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pycutlass.model.view import dense_strides, round_up
from pycutlass.ops.paths import ShortPath
from pycutlass.ops.short_path import Layout, short_path
from pycutlass.planning.steps import Program
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.executable import SCRATCH_ALIGNMENT
from pycutlass.runtime.replay import Placed, Replay, Words


class Work(NamedTuple):
    lowering: Any  # a Lowering, or a LoweredPass with no choice
    choice: Any
    rows: int
    words: dict[str, Any]  # by slot

    def programs_at_any_rows(self) -> Iterator[Program]:
        return map(self.lowering.program, self.lowering.choices_beside(self.choice))


class Script(NamedTuple):
    """Its works' words count through the numbers, the tensors, the result and the temporaries."""

    driver: Driver
    works: list[Work]
    numbers: Words
    result: Layout
    temporary_bytes: list[int]

    def for_rows(self, leading: Sequence[int], rows: int) -> "Script | None":
        """The same for an input with these leading sizes. Every work must have a row for each."""
        works, own_rows = [], self.works[0].rows
        for lowering, _, _, words in self.works:
            if not lowering.serves(rows, choice := lowering.choice_for(rows)):
                return None
            works.append(Work(lowering, choice, rows, words))
        shape = (*leading, self.result[0][-1])
        sizes = [size // own_rows * rows for size in self.temporary_bytes]
        result = shape, dense_strides(shape, 1), self.result[2]
        return Script(self.driver, works, self.numbers, result, sizes)

    def short_path(self, tensors: Sequence[Any]) -> ShortPath | None:
        scratch, size = len(self.numbers) + len(tensors) + 1, 0
        places = [(word, 0) for word in range(scratch)]
        for temporary in self.temporary_bytes:
            places.append((scratch, size))
            size += round_up(temporary, SCRATCH_ALIGNMENT)
        launches: list[Placed] = []
        with self.driver.activated():
            new = [work for work in self.works if not work.lowering.has_loaded(work.choice)]
            if len(new) > 1:
                precompile((work.lowering.program(work.choice) for work in new), self.driver)
            for lowering, choice, rows, words in self.works:
                by_slot = {slot: places[index] for slot, index in words.items()}
                own, own_size = lowering.executable(choice).launches(rows, by_slot, (scratch, size))
                launches, size = launches + own, size + own_size
        return short_path(Replay(launches, size), tensors, self.result, self.numbers)
