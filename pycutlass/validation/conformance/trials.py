"""Runs conformance cases with poisoned outputs and guard bands."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np

from pycutlass.model.types import NIBBLES, parse_type
from pycutlass.ops.gemm import gemm, prepare, request
from pycutlass.ops.request import run
from pycutlass.planning.steps import Program
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.driver import Driver
from pycutlass.validation.conformance.cases import Case
from pycutlass.validation.conformance.layers import LayerTrial
from pycutlass.validation.conformance.memory import GUARD_BYTES, Allocate, Guarded
from pycutlass.validation.conformance.operands import (
    Shape,
    block_arguments,
    epilogue_arguments,
    in_runs,
    random_matrix,
)
from pycutlass.validation.reference.check import Verdict, check
from pycutlass.validation.reference.sums import Array


class Trial:
    """One call: a case, a shape, and data. With `whole` data, float sums must be exact."""

    def __init__(
        self, case: Case, shape: Shape, whole: bool, seed: int = 0, guard_bytes: int = GUARD_BYTES
    ) -> None:
        self._shape, self._whole = shape, whole
        random = np.random.default_rng([seed, crc32(repr((case, shape, whole)).encode())])
        a = random_matrix((*shape.a_batch, shape.m, shape.k), case.a, random, whole)
        b = random_matrix((*shape.b_batch, shape.k, shape.n), case.b, random, whole)
        arguments = {"a": a, "b": b, "kernel": case.kernel, "activation": case.activation}
        arguments |= epilogue_arguments(case.epilogue, a, b, shape, random)
        arguments |= {case.option: True} if case.option else {}
        layouts = {"a": case.a_layout, "b": case.b_layout}
        if case.blocks:
            arguments |= block_arguments(case.blocks, a, b, case.b, whole, random)
            layouts |= dict.fromkeys(("scale_b", "zero_point_b"), "rows")
        # The check takes 4-bit codes as they were drawn, and the product as the operators do.
        self._codes: dict[str, Any] = {}
        self._weight_dtype: dict[str, Any] = {}
        if parse_type("b", case.b) in NIBBLES:
            self._codes, self._weight_dtype = {"b": b}, {"weight_dtype": case.b}
            arguments["b"] = in_runs(b, case.b)

        def repeated(array: Array) -> Array:
            return np.tile(array, (shape.repeats, 1, 1)) if array.ndim > 2 else array

        self._arrays = {
            name: Guarded(repeated(value), layouts.get(name, "skewed_rows"), guard_bytes)
            for name, value in arguments.items()
            if isinstance(value, np.ndarray)
        }
        like = repeated(np.zeros(shape.of_result, parse_type("out", case.out)))
        self._arrays["out"] = Guarded.poisoned(like, case.out_layout, guard_bytes)
        self._arguments: dict[str, Any] = arguments

    def program(self, nowhere: Buffer) -> Program:
        arrays = {name: array.inside(nowhere) for name, array in self._arrays.items()}
        return prepare(
            **self._arguments | arrays, **self._weight_dtype, device=nowhere.driver
        ).program

    def run(self, driver: Driver, allocate: Allocate = Buffer) -> Verdict:
        arrays: dict[str, Any] = {
            name: array.upload(driver, allocate) for name, array in self._arrays.items()
        }
        if self._weight_dtype:
            run(*request(**self._arguments | arrays, **self._weight_dtype, device=driver), None)
        else:
            gemm(**self._arguments | arrays, device=driver)
        stray_write = self._arrays["out"].download(arrays["out"])
        on_host: dict[str, Any] = {
            name: self._one_batch(array.values) for name, array in self._arrays.items()
        }
        verdict = check(
            on_host["out"], **self._arguments | on_host | self._codes, exact_sums=self._whole
        )
        if detail := verdict.detail or stray_write or self._first_unlike_repeat():
            return replace(verdict, passed=False, detail=f"{self._shape}: {detail}")
        return replace(verdict, elements_checked=verdict.elements_checked * self._shape.repeats)

    def _one_batch(self, array: Array) -> Array:
        return array[: len(array) // self._shape.repeats] if array.ndim > 2 else array

    def _first_unlike_repeat(self) -> str:
        out = self._arrays["out"].values
        bits = out.view(f"V{out.itemsize}").reshape(self._shape.repeats, -1)
        for repeat, at in np.argwhere(bits != bits[0])[:1]:
            index = tuple(map(int, np.unravel_index(repeat * bits.shape[1] + at, out.shape)))
            return f"element {index} is {out[index]}, but the same operands gave {out.flat[at]}"
        return ""


def trials_of(case: Case, driver: Driver, seed: int = 0) -> Iterator[Trial | LayerTrial]:
    """Every shape with whole numbers, and for floats the deepest again with normal ones."""
    if case.operation != "gemm":
        yield LayerTrial(case, seed)
        return
    shapes = case.shapes(driver.info)
    yield from (Trial(case, shape, True, seed) for shape in shapes)
    if "int" not in case.a:
        yield Trial(case, max(shapes, key=lambda shape: shape.k), False, seed)


def precompile_trials(trials: Iterable[Trial | LayerTrial], driver: Driver) -> None:
    """Compile all of their kernels side by side."""
    nowhere = Buffer(driver, 0)
    precompile((trial.program(nowhere) for trial in trials), driver)


def precompile_cases(cases: Iterable[Case], driver: Driver) -> None:
    precompile_trials((trial for case in cases for trial in trials_of(case, driver)), driver)


def run_case(case: Case, driver: Driver, seed: int = 0) -> Verdict:
    return run_trials(trials_of(case, driver, seed), driver)


def run_trials(trials: Iterable[Trial | LayerTrial], driver: Driver) -> Verdict:
    """The verdict on the first wrong one, or else on all of them."""
    elements = 0
    for trial in trials:
        verdict = trial.run(driver)
        if not verdict.passed:
            return verdict
        elements += verdict.elements_checked
    return Verdict(True, "against NumPy, inside guard bands", elements)
