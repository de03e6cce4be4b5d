"""A product with everything chosen: all that is left is to fill in addresses and launch."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import count
from math import prod
from typing import Any

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.arguments import Formulator, Options
from pycutlass.model.formulate.gated import formulate_gated
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.grouped import formulate_grouped
from pycutlass.model.problem import Problem
from pycutlass.model.types import UINT8
from pycutlass.ops.any_rows import with_any_rows
from pycutlass.ops.bindings import check_limits, overwritten_by, remember, remembered
from pycutlass.ops.lowering import Lowering, check_emulator_limit, lowering_for_any_rows
from pycutlass.ops.transfer import Transfer
from pycutlass.planning.geometry import rows_of
from pycutlass.planning.program import build_program
from pycutlass.planning.steps import Program
from pycutlass.runtime.arrays.kind import Description
from pycutlass.runtime.executable import Bound, Executable, scratch_layout

MOST_CACHED_CALLS = 384
_serial_numbers = count()


class Call:
    """Its `words` are a tuple of each slot's address or number."""

    def __init__(
        self,
        names: tuple[str, ...],
        descriptions: tuple[Description, ...],
        options: tuple[Any, ...],
        formulator: Formulator,
    ) -> None:
        self._request, self._serial = (
            (names, descriptions, options, formulator),
            next(_serial_numbers),
        )
        if not self._share_a_lowering():
            self._lowering = self.exact
            self._rows, self.result_shape = rows_of(self.problem), self.exact.result.shape
            self.choice = self.exact.choice_for(self._rows)
        self.driver, self.result_type = self._lowering.driver, self._lowering.result.dtype
        if self.driver.info.emulated:
            check_emulator_limit(prod(self.result_shape), self._lowering.problem.k)

    def _share_a_lowering(self) -> bool:
        """With every call that differs only in its number of rows, if it can."""
        names, descriptions, options, formulator = self._request
        erased = with_any_rows(names, descriptions) if formulator in _ROWS_ARE_FREE else None
        lowering = erased and lowering_for_any_rows(names, erased, options, formulator)
        if not lowering:
            return False
        first: Any = descriptions[0]
        leading = first[2][:-1]
        self._lowering, self._rows = lowering, prod(leading)
        self.result_shape = (*leading, lowering.result.shape[1])
        self.choice = choice = lowering.choice_for(self._rows)
        return not (
            self._rows in lowering.tuned_rows
            or (len(leading) > 1 and formulator is formulate_grouped)
            or (choice.swapped and choice.slices > 1)  # its partial sums' strides depend on M
        )

    @cached_property
    def exact(self) -> Lowering:
        """With this call's own sizes."""
        names, descriptions, options, formulator = self._request
        return Lowering(names, descriptions, Options(*options), formulator)

    @property
    def problem(self) -> Problem:
        return self.exact.problem

    @property
    def program(self) -> Program:
        return build_program(self.problem, self.choice, self.driver.info)

    @property
    def is_on_torch_alone(self) -> bool:
        kind = self._lowering.direct_kind
        return kind is not None and kind.allocates_for_graphs

    def load(self) -> int:
        """Compile and load its kernels, with the driver active. Returns their bytes of scratch."""
        return scratch_layout(self._lowering.executable(self.choice).program, self._rows)[1]

    def run(self, values: Mapping[str, Any], words: tuple[Any, ...], stream: Any) -> Any:
        lowering, driver = self._lowering, self.driver
        kind = lowering.direct_kind
        if lowering.has_out:
            lowering.arrays["out"][0].before_writing(values["out"])
        with driver.activated():
            if kind is None or stream is not None:
                return self._run_with_transfer(values, words, stream)
            stream, lead = kind.current_stream(lowering.place), values[lowering.lead]
            if not kind.allocates_for_graphs:
                driver.release()
            if lowering.has_out:
                result = values["out"]
            else:
                result, address = kind.empty(
                    lead, self.result_shape, self.result_type, driver, stream
                )
                words += (address,)
            bound = self.bind(words)
            if isinstance(bound, int):
                if not kind.allocates_for_graphs:
                    with Transfer(driver, {}, {}, stream) as transfer:
                        self._launch(words, transfer)
                    return result
                _scratch, address = kind.empty(lead, (bound,), UINT8, driver, stream)
                bound = self.bind_with_scratch(words, address)
            for launch, parameters, _, _ in bound:
                launch(parameters, stream)
            return result

    def bind(self, words: tuple[Any, ...]) -> Bound | int:
        """The launches for these words, or else the bytes of scratch memory that they need."""
        found: Bound | int | None = remembered.get(key := (self._serial, words))
        if found is None:
            executable, bindings = self._checked(words)
            program, rows = executable.program, self._rows
            needed = scratch_layout(program, rows)[1] if program.scratch else 0
            found = remember(key, needed or executable.bind(bindings, rows))
        return found

    def bind_with_scratch(self, words: tuple[Any, ...], scratch: int) -> Bound:
        found: Bound | None = remembered.get(key := (self._serial, words, scratch))
        if found is None:
            executable, bindings = self._checked(words)
            found = remember(key, executable.bind(bindings, self._rows, scratch))
        return found

    def _checked(self, words: tuple[Any, ...]) -> tuple[Executable, dict[str, Any]]:
        lowering = self._lowering
        bindings = dict(zip(lowering.slots, words, strict=True))
        check_limits(lowering.limits, bindings)
        if not lowering.has_out:
            return lowering.executable(self.choice), bindings
        overwritten = overwritten_by(lowering.result, lowering.operands, bindings, self._rows)
        return lowering.executable(self.choice, overwritten), bindings

    def _run_with_transfer(
        self, values: Mapping[str, Any], words: tuple[Any, ...], stream: Any
    ) -> Any:
        arrays, has_out, lead = self._lowering.arrays, self._lowering.has_out, self._lowering.lead
        if has_out and not arrays["out"][0].is_writable(values["out"]):
            raise ArgumentValueError("out is read-only; pass a writable array, or leave out out")
        given = dict(zip(values, words, strict=True))
        with Transfer(self.driver, arrays, values, stream) as transfer:
            placed = given | {name: transfer.address_of(name, given[name]) for name in arrays}
            if not has_out:
                result, placed["out"] = transfer.empty_like(
                    lead, self.result_shape, self.result_type
                )
            self._launch(tuple(placed.values()), transfer)
            if has_out:
                return transfer.write_back(given["out"], placed["out"])
            return transfer.publish(lead, result, placed["out"])

    def _launch(self, words: tuple[Any, ...], transfer: Transfer) -> None:
        bound = self.bind(words)
        if isinstance(bound, int):
            bound = self.bind_with_scratch(words, transfer.temporary(bound))
        for launch, parameters, _, _ in bound:
            launch(parameters, transfer.stream)


_ROWS_ARE_FREE = (formulate, formulate_gated, formulate_grouped)
_cached_call = lru_cache(MOST_CACHED_CALLS)(Call)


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
    lowering_for_any_rows.cache_clear()
