"""A program with its kernels compiled, ready to be given rows and addresses."""

from collections.abc import Mapping, Sequence

from pycutlass.codegen.source import source_of
from pycutlass.model.rows import span_at
from pycutlass.model.view import round_up
from pycutlass.planning.steps import Program
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.launcher import Launcher
from pycutlass.runtime.replay import Place, Placed, Replay

SCRATCH_ALIGNMENT = 256


def scratch_layout(program: Program, rows: int = 0) -> tuple[dict[str, int], int]:
    """Where each temporary array starts in one allocation, and that allocation's size."""
    offsets, size = {}, 0
    for slot, view in program.scratch.items():
        offsets[slot] = size
        size += round_up(span_at(view, rows)[1], SCRATCH_ALIGNMENT)
    return offsets, size


class Executable:
    def __init__(self, program: Program, driver: Driver) -> None:
        precompile([program], driver)
        for step in program.steps:
            driver.prepare(source := source_of(step.kernel), source.cluster_blocks)
        self.program = program
        self._launchers = [Launcher.of(step, driver) for step in program.steps]

    def launches(
        self, rows: int, places: Mapping[str, Place], scratch: Place
    ) -> tuple[list[Placed], int]:
        """With the bytes that they need from `scratch` on."""
        (word, start), (offsets, size) = scratch, scratch_layout(self.program, rows)
        if offsets:
            places = {**places, **{slot: (word, start + at) for slot, at in offsets.items()}}
        return [(launcher.pack(rows), places) for launcher in self._launchers], size

    def replay(self, slots: Sequence[str], rows: int = 0) -> Replay:
        """Its words are those slots', and then the address of any scratch memory."""
        places = {slot: (word, 0) for word, slot in enumerate(slots)}
        return Replay(*self.launches(rows, places, (len(slots), 0)))
