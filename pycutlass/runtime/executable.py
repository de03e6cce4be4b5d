"""A program with its kernels loaded, ready to be given addresses and run."""

import ctypes
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from pycutlass.planning.steps import Program
from pycutlass.runtime.driver import Driver, Launch
from pycutlass.runtime.launcher import Launcher, source_of
from pycutlass.runtime.parameter_block import Words

# Each launch, the address of its parameter block, and the block, which that address must outlive.
Bound = tuple[tuple[Launch, int, ctypes.Structure], ...]


def precompile(programs: Iterable[Program], driver: Driver) -> None:
    """Compile the programs' kernels side by side, into the disk cache."""
    sources = {source_of(step) for program in programs for step in program.steps}
    missing = [source for source in sources if not driver.has_loaded(source)]
    if len(missing) > 1:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(driver.precompile, missing))
    elif missing:
        driver.precompile(missing[0])


class Executable:
    def __init__(self, program: Program, driver: Driver) -> None:
        precompile([program], driver)
        self.scratch_bytes = program.scratch_bytes
        self._launchers = [Launcher(step, driver) for step in program.steps]

    def bind(self, words: Words) -> Bound:
        blocks = [(launcher.launch, launcher.pack(words)) for launcher in self._launchers]
        return tuple((launch, ctypes.addressof(block), block) for launch, block in blocks)
