"""A program with its kernels compiled, ready to be given rows and addresses."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from pycutlass.codegen.source import source_of
from pycutlass.model.rows import span_at
from pycutlass.planning.steps import Program
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.launcher import Launcher, Packed
from pycutlass.runtime.parameter_block import Bindings

Bound = tuple[Packed, ...]
_SCRATCH_ALIGNMENT = 256


def precompile(programs: Iterable[Program], driver: Driver) -> None:
    """Compile the programs' kernels side by side, into the disk cache."""
    sources = {source_of(step.kernel) for program in programs for step in program.steps}
    missing = [source for source in sources if not driver.has_loaded(source)]
    if len(missing) > 1:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(driver.precompile, missing))
    elif missing:
        driver.precompile(missing[0])


def scratch_layout(program: Program, rows: int = 0) -> tuple[dict[str, int], int]:
    """Where each temporary array starts in one allocation, and that allocation's size."""
    offsets, size = {}, 0
    for slot, view in program.scratch.items():
        offsets[slot] = size
        size += -(-span_at(view, rows)[1] // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
    return offsets, size


class Executable:
    def __init__(self, program: Program, driver: Driver) -> None:
        precompile([program], driver)
        for step in program.steps:
            driver.prepare(source := source_of(step.kernel), source.cluster_blocks)
        self.program = program
        self._launchers = [Launcher.of(step, driver) for step in program.steps]

    def bind(self, bindings: Bindings, rows: int = 0, scratch: int = 0) -> Bound:
        if scratch:
            offsets = scratch_layout(self.program, rows)[0]
            bindings = {**bindings, **{slot: scratch + at for slot, at in offsets.items()}}
        return tuple([launcher.pack(bindings, rows) for launcher in self._launchers])
