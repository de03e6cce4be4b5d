"""A call's descriptions, checked and planned: all that stays the same when addresses change."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pycutlass.emulator.limits import EMULATOR_WORK_LIMIT
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError, Error
from pycutlass.model.formulate.arguments import Formulator
from pycutlass.model.formulate.conv import Convolution
from pycutlass.model.formulate.options import Options
from pycutlass.model.problem import Problem
from pycutlass.model.rows import ANY_ROWS
from pycutlass.model.view import Number
from pycutlass.ops.bindings import number_limits
from pycutlass.ops.operands import driver_for, operand_of
from pycutlass.planning.choose import chooser_for, every_choice
from pycutlass.planning.program import build_program
from pycutlass.planning.steps import Program
from pycutlass.planning.tiling import Choice
from pycutlass.runtime.arrays.kind import ArrayDescription, Description, DeviceKind
from pycutlass.runtime.arrays.packed import PackedKind
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.executable import Executable
from pycutlass.runtime.tuning import tuned_kernel, tuned_rows

_MOST_LOWERINGS = 256
_MOST_EXECUTABLES = 64  # of one lowering


class Lowering:
    def __init__(
        self,
        names: tuple[str, ...],
        descriptions: tuple[Description, ...],
        options: Options,
        formulator: Formulator,
    ) -> None:
        described = dict(zip(names, descriptions, strict=True))
        self.operands = {name: operand_of(name, item) for name, item in described.items()}
        self.arrays = {
            name: item for name, item in described.items() if not isinstance(item, Number)
        }
        _check_packed(self.arrays)
        problem, self.result = formulator(self.operands, options)
        self.problem = self._with_packed_sums(problem).simplified()
        self.limits = number_limits(self.operands, self.problem)
        self.driver = driver_for(self.arrays.items(), options.device)

        device, kernel = self.driver.info, options.kernel
        self.tuned_rows: frozenset[int] = frozenset()
        if kernel is None and not options.batch_invariant:
            if self.problem.m == ANY_ROWS:
                self.tuned_rows = tuned_rows(self.problem, device)
            else:
                kernel = tuned_kernel(self.problem, device)
        self.choice_for = chooser_for(self.problem, device, kernel, bool(options.batch_invariant))
        self._executables: dict[tuple[Choice, tuple[str, ...]], Executable] = {}
        self._options = options
        self._stands_for_any_rows = self.problem.m == ANY_ROWS or isinstance(
            formulator, Convolution
        )

        self.has_out = "out" in names
        self.returned = self.problem.epilogue.returned or (self.result,)
        self.new_results = [view for view in self.returned if view.slot not in names]
        self.returns_tuple = bool(options.epilogue and options.epilogue.returns_tuple)
        self.slots = (*names, *(view.slot for view in self.new_results))
        self.lead = names[0]
        kind, self.place = self.arrays[self.lead][0], self.arrays[self.lead][4]
        is_uniform = all(
            getattr(other, "origin", other) is kind for other, *_ in self.arrays.values()
        )
        # One framework's arrays on its own stream need no copies, fences or keeping alive.
        self.direct_kind = (
            kind
            if is_uniform and isinstance(kind, DeviceKind) and kind.frees_in_stream_order
            else None
        )

    def as_returned(self, results: Mapping[str, Any]) -> Any:
        found = [results[view.slot] for view in self.returned]
        return tuple(found) if self.returns_tuple else found[0]

    def serves(self, rows: int, choice: Choice) -> bool:
        """Whether a call of that many rows can share it, with its choice for them."""
        has_strides_by_rows = choice.swapped and choice.slices > 1  # in its partial sums
        is_free = self.problem.m == ANY_ROWS and 1 < rows <= ANY_ROWS
        return is_free and rows not in self.tuned_rows and not has_strides_by_rows

    def choices_beside(self, own: Choice) -> list[Choice]:
        """Those of its layer at every number of rows, unless it was lowered for one alone."""
        if not self._stands_for_any_rows:
            return [own]
        kernel, is_invariant = self._options.kernel, bool(self._options.batch_invariant)
        return [own, *every_choice(self.problem, self.driver.info, kernel, is_invariant)]

    def program(self, choice: Choice, overwritten: tuple[str, ...] = ()) -> Program:
        return build_program(self.problem, choice, self.driver.info, overwritten)

    def has_loaded(self, choice: Choice) -> bool:
        return (choice, ()) in self._executables

    def executable(self, choice: Choice, overwritten: tuple[str, ...] = ()) -> Executable:
        """Its kernels are compiled and loaded. The driver must be active."""
        if executable := self._executables.get((choice, overwritten)):
            return executable
        executable = Executable(self.program(choice, overwritten), self.driver)
        if len(self._executables) >= _MOST_EXECUTABLES:
            self._executables.clear()
        return self._executables.setdefault((choice, overwritten), executable)

    def _with_packed_sums(self, problem: Problem) -> Problem:
        b = self.arrays.get("b")
        if b and isinstance(b[0], PackedKind) and "row_zero_point" in problem.epilogue.sources:
            sums = b[0].layout("b", b).sums
            sums = sums and sums.broadcast_to((*problem.b.view.shape[:-1], 1))
            return replace(problem, weights=(replace(problem.b, sums=sums),))
        return problem


def _check_packed(arrays: Mapping[str, ArrayDescription]) -> None:
    for name, (kind, *_) in arrays.items():
        if isinstance(kind, PackedKind) and name not in ("b", "w_gate", "w_up"):
            raise ArgumentTypeError(
                f"{name} is a packed weight, which only b can be, or w_gate and w_up"
            )


class LoweredPass:
    """A Lowering's like, for work that has no choice of kernel."""

    def __init__(self, program: Program, driver: Driver) -> None:
        self._program, self.driver = program, driver
        self._executable: Executable | None = None

    def choice_for(self, rows: int) -> None:
        return None

    def serves(self, rows: int, choice: None) -> bool:
        return True

    def choices_beside(self, own: None) -> list[None]:
        return [own]

    def program(self, choice: None = None) -> Program:
        return self._program

    def has_loaded(self, choice: None = None) -> bool:
        return self._executable is not None

    def executable(self, choice: None = None) -> Executable:
        self._executable = self._executable or Executable(self._program, self.driver)
        return self._executable


@lru_cache(_MOST_LOWERINGS)
def lowering_for_any_rows(
    names: tuple[str, ...],
    descriptions: tuple[Description, ...],
    options: tuple[Any, ...],
    formulator: Formulator,
) -> Lowering | None:
    """None if the call must be lowered as it is, which words any error in its own sizes."""
    if Options(*options).epilogue:  # its arrays and its axes follow y's own shape
        return None
    try:
        lowering = Lowering(names, descriptions, Options(*options), formulator)
    except Error:
        return None
    # The form in which a complex product runs depends on its rows.
    return lowering if len(lowering.result.shape) == 2 and not lowering.problem.is_complex else None


def check_emulator_limit(results: int, k: int) -> None:
    # Even an empty or thin product pays for whole tiles.
    work = results * max(k, 256)
    if work > EMULATOR_WORK_LIMIT:
        raise ArgumentValueError(
            f"this product is too large for the emulator: {work:,} multiply-adds, and the limit "
            f"is {EMULATOR_WORK_LIMIT:,}; use a GPU, or smaller operands"
        )
