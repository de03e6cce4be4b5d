"""A program with its kernels compiled, ready to be given rows and addresses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pycutlass.codegen.source import source_of
from pycutlass.model.rows import span_at
from pycutlass.model.view import round_up
from pycutlass.planning import steps
from pycutlass.planning.direct import DirectSpec
from pycutlass.planning.steps import Program
from pycutlass.planning.wgmma import WgmmaSpec
from pycutlass.runtime import pass_launchers, tile_launchers
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.launcher import Launcher
from pycutlass.runtime.replay import Place, Placed, Replay

SCRATCH_ALIGNMENT = 256

_LAUNCHERS: dict[type, Callable[[Any, Driver], Launcher]] = {
    steps.PassStep: pass_launchers.PassLauncher,
    steps.PadStep: pass_launchers.PadLauncher,
    steps.ComplexStep: pass_launchers.ComplexLauncher,
    steps.FoldStep: pass_launchers.FoldLauncher,
    steps.TileRowStep: pass_launchers.TileRowLauncher,
    steps.FinishStep: tile_launchers.FinishLauncher,
    steps.NarrowConvStep: tile_launchers.NarrowConvLauncher,
}


def launcher_for(step: steps.Step, driver: Driver) -> Launcher:
    if not isinstance(step, steps.ProductStep):
        return _LAUNCHERS[type(step)](step, driver)
    if isinstance(step.spec, WgmmaSpec):
        return tile_launchers.PersistentLauncher(step, driver)
    if isinstance(step.spec, DirectSpec):
        return tile_launchers.DirectLauncher(step, driver)
    return tile_launchers.ProductLauncher(step, driver)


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
        self._launchers = [launcher_for(step, driver) for step in program.steps]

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
