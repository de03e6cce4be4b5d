"""A product with everything chosen: all that is left is to fill in addresses and launch."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.arguments import Formulator
from pycutlass.model.formulate.gated import formulate_gated
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.grouped import formulate_grouped
from pycutlass.model.formulate.options import Options
from pycutlass.model.function import is_result
from pycutlass.model.problem import Problem
from pycutlass.model.types import UINT8
from pycutlass.ops.any_rows import with_any_rows
from pycutlass.ops.bindings import Overlaps, check_limits
from pycutlass.ops.lowering import Lowering, check_emulator_limit, lowering_for_any_rows
from pycutlass.ops.paths import CALL_PATHS, LAYER_PATHS, LAYER_SCRIPTS, ShortPath
from pycutlass.ops.transfer import Transfer
from pycutlass.planning.geometry import rows_of
from pycutlass.planning.steps import Program
from pycutlass.runtime.arrays.kind import Description
from pycutlass.runtime.arrays.packed import PackedWeight
from pycutlass.runtime.executable import Executable
from pycutlass.runtime.replay import Replay, Words

MOST_CACHED_CALLS = 384


class Call:
    """Its `words` are a tuple of each slot's address or number."""

    def __init__(
        self,
        names: tuple[str, ...],
        descriptions: tuple[Description, ...],
        options: tuple[Any, ...],
        formulator: Formulator,
    ) -> None:
        self._request = (names, descriptions, options, formulator)
        self._replays: dict[tuple[str, ...], Replay] = {}  # by the inputs that `out` overwrites
        if not self._share_a_lowering():
            self.lowering = self.exact
            self.rows, self.result_shape = rows_of(self.problem), self.exact.result.shape
            self.choice = self.exact.choice_for(self.rows)
        self.driver, self.result_type = self.lowering.driver, self.lowering.result.dtype
        self._new_results = [
            (view.slot, self.result_shape if view.slot == "out" else view.shape, view.dtype)
            for view in self.lowering.new_results
        ]
        if self.driver.info.emulated:
            check_emulator_limit(prod(self.result_shape), self.lowering.problem.k)

    def _share_a_lowering(self) -> bool:
        """With every call that differs only in its number of rows, if it can."""
        names, descriptions, options, formulator = self._request
        erased = with_any_rows(names, descriptions) if formulator in _ROWS_ARE_FREE else None
        lowering = erased and lowering_for_any_rows(names, erased, options, formulator)
        if not lowering:
            return False
        first: Any = descriptions[0]
        leading = first[2][:-1]
        self.lowering, self.rows = lowering, prod(leading)
        self.result_shape = (*leading, lowering.result.shape[1])
        self.choice = lowering.choice_for(self.rows)
        is_one_matrix = len(leading) == 1 or formulator is not formulate_grouped
        return is_one_matrix and lowering.serves(self.rows, self.choice)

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
        return self.exact.program(self.choice)

    @property
    def is_on_torch_alone(self) -> bool:
        kind = self.lowering.direct_kind
        return kind is not None and kind.allocates_for_graphs

    @property
    def has_run(self) -> bool:
        return bool(self._replays)

    def load(self) -> Executable:
        """Compile and load its kernels, with the driver active."""
        return self.lowering.executable(self.choice)

    def run(self, values: Mapping[str, Any], words: Words, stream: Any) -> Any:
        lowering, driver = self.lowering, self.driver
        kind = lowering.direct_kind
        if lowering.has_out:
            lowering.arrays["out"][0].before_writing(values["out"])
        with driver.activated():
            if kind is None or stream is not None:
                return self._run_with_transfer(values, words, stream)
            stream, lead = kind.current_stream(lowering.place), values[lowering.lead]
            if not kind.allocates_for_graphs:
                driver.release()
            results = {"out": values.get("out")}
            for slot, shape, dtype in self._new_results:
                results[slot], address = kind.empty(lead, shape, dtype, driver, stream)
                words += (address,)
            result = lowering.as_returned(results)
            replay = self._replay_for(words)
            if replay.scratch_bytes:
                if not kind.allocates_for_graphs:
                    with Transfer(driver, {}, {}, stream) as transfer:
                        self._launch(words, transfer)
                    return result
                _scratch, address = kind.empty(lead, (replay.scratch_bytes,), UINT8, driver, stream)
                words += (address,)
            replay.queue(words, stream)
            return result

    def run_in_place(self, words: Sequence[Any], stream: int, others: Mapping[str, Any]) -> None:
        """Every result is given. Of the arrays, only `others` need ordering or keeping alive."""
        arrays, slots = self.lowering.arrays, self.lowering.slots
        described = {name: arrays[name] for name in others}
        with self.driver.activated(), Transfer(self.driver, described, others, stream) as transfer:
            placed = [*words]
            for name in others:
                index = slots.index(name)
                placed[index] = transfer.address_of(name, words[index])
            self._launch(tuple(placed), transfer)

    def short_path(self, values: Mapping[str, Any], words: Words, result: Any) -> ShortPath | None:
        """For calls like one that has run on PyTorch alone. It takes the arrays, `out` last."""
        from pycutlass.ops.short_path import can_take_a_short_path, layout_of, short_path

        lowering = self.lowering
        arrays = lowering.arrays
        tensors = [_tensor_of(values[name]) for name in arrays]
        if not can_take_a_short_path(tensors) or (lowering.has_out and self._overlaps(words)):
            return None
        numbers = {
            name: word for name, word in zip(values, words, strict=True) if name not in arrays
        }
        slots = (*numbers, *(name for name in lowering.slots if name not in numbers))
        with self.driver.activated():
            replay = self.load().replay(slots, self.rows)
        overlaps = self._overlaps_in(slots) if lowering.has_out else None
        layouts = (
            layout_of(result)
            if not lowering.returns_tuple
            else [None if each is values.get("out") else layout_of(each) for each in result]
        )
        return short_path(replay, tensors, layouts, tuple(numbers.values()), overlaps)

    def _overlaps_in(self, slots: tuple[str, ...]) -> Overlaps:
        return Overlaps(self.lowering.result, self.lowering.operands, slots, self.rows)

    @cached_property
    def _overlaps(self) -> Overlaps:
        return self._overlaps_in(self.lowering.slots)

    def _replay_for(self, words: Words) -> Replay:
        lowering = self.lowering
        if lowering.limits:
            check_limits(lowering.limits, lowering.slots, words)
        overwritten = self._overlaps(words) if lowering.has_out else ()
        if replay := self._replays.get(overwritten):
            return replay
        replay = lowering.executable(self.choice, overwritten).replay(lowering.slots, self.rows)
        return self._replays.setdefault(overwritten, replay)

    def _run_with_transfer(self, values: Mapping[str, Any], words: Words, stream: Any) -> Any:
        arrays, has_out, lead = self.lowering.arrays, self.lowering.has_out, self.lowering.lead
        if has_out and not arrays["out"][0].is_writable(values["out"]):
            raise ArgumentValueError("out is read-only; pass a writable array, or leave out out")
        given = dict(zip(values, words, strict=True))
        with Transfer(self.driver, arrays, values, stream) as transfer:
            placed = given | {name: transfer.address_of(name, given[name]) for name in arrays}
            new = {}
            for slot, shape, dtype in self._new_results:
                new[slot], placed[slot] = transfer.empty_like(lead, shape, dtype)
            self._launch(tuple(placed.values()), transfer)
            results = {slot: transfer.publish(lead, new[slot], placed[slot]) for slot in new}
            for slot in filter(is_result, given):
                results[slot] = transfer.write_back(slot, given[slot], placed[slot])
            return self.lowering.as_returned(results)

    def _launch(self, words: Words, transfer: Transfer) -> None:
        replay = self._replay_for(words)
        if replay.scratch_bytes:
            words += (transfer.temporary(replay.scratch_bytes),)
        replay.queue(words, transfer.stream)


def _tensor_of(array: Any) -> Any:
    return array.storage if type(array) is PackedWeight else array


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
                raise ArgumentTypeError(f"{name} cannot have type {type(value).__name__}") from None
        raise


def forget_calls() -> None:
    """Make later calls choose afresh, as after tuning."""
    _cached_call.cache_clear()
    lowering_for_any_rows.cache_clear()
    for paths in (CALL_PATHS, LAYER_PATHS, LAYER_SCRIPTS):
        paths.clear()
