"""A product with everything chosen: all that is left is to fill in addresses and launch."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pycutlass.emulator.limits import EMULATOR_WORK_LIMIT
from pycutlass.model.arguments import Formulator, Options
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate import formulate
from pycutlass.model.problem import Problem, Term
from pycutlass.model.types import UINT8
from pycutlass.model.view import Number
from pycutlass.ops.operands import driver_for, operand_of
from pycutlass.ops.transfer import Transfer
from pycutlass.ops.words import check_zero_points, overwritten_by
from pycutlass.planning.choose import choose
from pycutlass.planning.program import build_program
from pycutlass.planning.steps import SCRATCH
from pycutlass.runtime.arrays.kind import Description, DeviceKind
from pycutlass.runtime.arrays.packed import PackedKind, packed_layout
from pycutlass.runtime.executable import Bound, Executable
from pycutlass.runtime.tuning import tuned_kernel

MOST_CACHED_CALLS = 1024
MOST_CACHED_BINDINGS = 4096


class Call:
    def __init__(
        self,
        names: tuple[str, ...],
        descriptions: tuple[Description, ...],
        options: Options,
        formulator: Formulator,
    ) -> None:
        described = dict(zip(names, descriptions, strict=True))
        self.operands = {name: operand_of(name, item) for name, item in described.items()}
        self._arrays = {
            name: item for name, item in described.items() if not isinstance(item, Number)
        }
        problem, self.result = formulator(self.operands, options)
        self.problem = self._with_packed_sums(problem).simplified()
        self.driver = driver_for(self._arrays.items(), options.device)
        device = self.driver.info
        if device.emulated:
            check_emulator_limit(self.problem)
        kernel = tuned_kernel(self.problem, device) if options.kernel is None else options.kernel
        self.choice = choose(self.problem, device, kernel)
        self.program = build_program(self.problem, self.choice, device)
        self._executables: dict[frozenset[str], Executable] = {}

        self._slots = names if "out" in names else (*names, "out")
        self._has_out = "out" in names
        self._lead = names[0]
        kind, self._place = self._arrays[self._lead][0], self._arrays[self._lead][4]
        is_uniform = all(
            getattr(other, "origin", other) is kind for other, *_ in self._arrays.values()
        )
        self._direct_kind = (
            kind
            if is_uniform and isinstance(kind, DeviceKind) and kind.frees_in_stream_order
            else None
        )

    def _with_packed_sums(self, problem: Problem) -> Problem:
        for name, (kind, dtype, shape, *_) in self._arrays.items():
            if not isinstance(kind, PackedKind):
                continue
            if name not in ("b", "w_gate", "w_up"):
                raise ArgumentTypeError(
                    f"{name} is a packed weight, which only b can be, or w_gate and w_up"
                )
            sums = packed_layout(name, dtype, shape)[1]
            if sums and "row_zero_point" in problem.terms:
                term = Term(sums.transposed().broadcast_to(problem.out.shape))
                problem = replace(problem, terms={**problem.terms, "column_sum": term})
        return problem

    def load(self, overwritten: frozenset[str] = frozenset()) -> Executable:
        """Compile and load its kernels. The driver must be active."""
        if overwritten not in self._executables:
            program = self.program
            if overwritten:
                program = build_program(self.problem, self.choice, self.driver.info, overwritten)
            self._executables[overwritten] = Executable(program, self.driver)
        return self._executables[overwritten]

    def run(self, values: Mapping[str, Any], words: tuple[Any, ...], stream: Any) -> Any:
        kind, driver = self._direct_kind, self.driver
        if self._has_out:
            self._arrays["out"][0].before_writing(values["out"])
        with driver.activated():
            if kind is None or stream is not None:
                return self._run_with_transfer(values, words, stream)
            # One framework's arrays on its own stream need no copies, fences or keeping alive.
            stream = kind.current_stream(self._place)
            if not kind.allocates_for_graphs:
                driver.release()
            if self._has_out:
                result = values["out"]
            else:
                result, address = kind.empty(
                    values[self._lead], self.result.shape, self.result.dtype, driver, stream
                )
                words += (address,)
            bound = _bound(self, words)
            if isinstance(bound, Executable):
                if not kind.allocates_for_graphs:
                    with Transfer(driver, {}, {}, stream) as transfer:
                        self._launch(words, transfer)
                    return result
                _scratch, address = kind.empty(
                    values[self._lead], (bound.scratch_bytes,), UINT8, driver, stream
                )
                bound = _bound_with_scratch(bound, self._slots, words, address)
            for launch, parameters, _ in bound:
                launch(parameters, stream)
            return result

    def _run_with_transfer(
        self, values: Mapping[str, Any], words: tuple[Any, ...], stream: Any
    ) -> Any:
        if self._has_out and not self._arrays["out"][0].is_writable(values["out"]):
            raise ArgumentValueError("out is read-only; pass a writable array, or leave out out")
        given = dict(zip(values, words, strict=True))
        with Transfer(self.driver, self._arrays, values, stream) as transfer:
            placed = given | {name: transfer.address_of(name, given[name]) for name in self._arrays}
            if not self._has_out:
                result, placed["out"] = transfer.empty_like(
                    self._lead, self.result.shape, self.result.dtype
                )
            self._launch(tuple(placed.values()), transfer)
            if self._has_out:
                return transfer.write_back(given["out"], placed["out"])
            return transfer.publish(self._lead, result, placed["out"])

    def _launch(self, words: tuple[Any, ...], transfer: Transfer) -> None:
        bound = _bound(self, words)
        if isinstance(bound, Executable):
            bound = _bound_with_scratch(
                bound, self._slots, words, transfer.temporary(bound.scratch_bytes)
            )
        for launch, parameters, _ in bound:
            launch(parameters, transfer.stream)

    def bind(self, words: tuple[Any, ...]) -> Bound | Executable:
        """The launches for these words, or what to bind once it has scratch memory."""
        by_slot = dict(zip(self._slots, words, strict=True))
        check_zero_points(self.operands, self.problem, by_slot)
        executable = self.load(
            overwritten_by(self.result, self.operands, by_slot) if self._has_out else frozenset()
        )
        return executable if executable.scratch_bytes else executable.bind(by_slot)

    def bind_as_planned(self, words: tuple[Any, ...], scratch: int) -> Bound:
        """The launches of `program`, or none if these operands overlap and need another."""
        bound = _bound(self, words)
        if not isinstance(bound, Executable):
            return bound
        return (
            _bound_with_scratch(bound, self._slots, words, scratch) if bound is self.load() else ()
        )

    @property
    def is_on_torch_alone(self) -> bool:
        return self._direct_kind is not None and self._direct_kind.allocates_for_graphs


def check_emulator_limit(problem: Problem) -> None:
    # Even an empty or thin product pays for whole tiles.
    work = problem.results * max(problem.k, 256)
    if work > EMULATOR_WORK_LIMIT:
        raise ArgumentValueError(
            f"this product is too large for the emulator: {work:,} multiply-adds, and the limit "
            f"is {EMULATOR_WORK_LIMIT:,}; use a GPU, or smaller operands"
        )


@lru_cache(MOST_CACHED_CALLS)
def _cached_call(
    names: tuple[str, ...],
    descriptions: tuple[Description, ...],
    options: tuple[Any, ...],
    formulator: Formulator,
) -> Call:
    return Call(names, descriptions, Options(*options), formulator)


_bound = lru_cache(MOST_CACHED_BINDINGS)(Call.bind)


@lru_cache(MOST_CACHED_BINDINGS)
def _bound_with_scratch(
    executable: Executable, slots: tuple[str, ...], words: tuple[Any, ...], scratch: int
) -> Bound:
    return executable.bind({**dict(zip(slots, words, strict=True)), SCRATCH: scratch})


def call_for(
    names: tuple[str, ...],
    descriptions: tuple[Description, ...],
    options: tuple[Any, ...],
    formulator: Formulator = formulate,
) -> Call:
    """`options` may be a plain tuple in the order of Options, which is quicker to make."""
    try:
        return _cached_call(names, descriptions, options, formulator)
    except TypeError:
        for name, value in zip(Options._fields, options, strict=True):
            if type(value).__hash__ is None:
                raise ArgumentTypeError(f"{name} cannot be a {type(value).__name__}") from None
        raise


def forget_calls() -> None:
    """Make later calls choose afresh, as after tuning."""
    _cached_call.cache_clear()
