"""From a user's function to a Function and its operands. It is traced afresh in each call."""

import sys
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError, Error
from pycutlass.model.formulate.arguments import Formulator
from pycutlass.model.formulate.conv import Convolution
from pycutlass.model.formulate.options import Options
from pycutlass.model.function import (
    MOST_NUMBERS,
    MOST_OPERATIONS,
    MOST_RESULTS,
    OPERAND,
    Function,
    Term,
    Value,
    values_of,
)
from pycutlass.model.types import INT32, INT64
from pycutlass.model.view import Argument
from pycutlass.ops.closure import Closure, are_unchanged
from pycutlass.ops.operands import describe, operand_of, with_stand_ins
from pycutlass.ops.traced import Note, Traced, too_many_operations


class Trace:
    """Its `values` and `options` are the call's, with the function's operands and terms."""

    def __init__(self, formulator: Formulator, values: dict[str, Any], options: Options) -> None:
        self._call, function = (
            (formulator, values, options._replace(epilogue=None)),
            options.epilogue,
        )
        if not callable(function):
            raise ArgumentTypeError(
                f"epilogue is {function!r}; it must be a function of y, such as np.exp"
            )
        self.reads_values = False
        closure = Closure(function, lambda array: Traced(self, Note("array", detail=array)))
        returned = self._returned(closure.function, function)
        results = returned if isinstance(returned, tuple) else (returned,)
        terms = _Terms()
        places = tuple(map(terms.place_of, _notes_of(results)))
        traced = Function(
            tuple(terms.terms), places, isinstance(returned, tuple), _index_type(values)
        )
        self.options = options._replace(epilogue=traced)
        self.values = {
            name: each for name, each in values.items() if name != "out"
        } | terms.operands
        self.values.update(values)
        # It says whether tracing again would give the same, if that can be known.
        self.still_holds: Callable[[], bool] | None = (
            partial(are_unchanged, closure.variables)
            if closure.is_known and not self.reads_values
            else None
        )

    def value_of(self, note: Note) -> Value:
        terms = _Terms()
        terms.place_of(note)
        return values_of(terms.terms, _arguments(terms.operands), self._y if note.uses_y else None)[
            -1
        ]

    @cached_property
    def _y(self) -> Value:
        formulator, values, options = self._call
        problem, result = formulator(_arguments(values), options)
        if isinstance(formulator, Convolution) and "out" not in values:
            result = result.permuted(0, 3, 1, 2)
        return Value(result.shape, problem.epilogue.math, problem.epilogue.math)

    def _returned(self, *functions: Any) -> Any:
        """Another library may turn a stand-in down, where it would take the array itself."""
        function, *fallbacks = functions
        try:
            return function(Traced(self, Note("y")))
        except Error:
            raise
        except TypeError as error:
            if fallbacks and fallbacks[0] is not function:
                self.reads_values = True
                return self._returned(*fallbacks)
            raise ArgumentTypeError(
                f"the epilogue could not be traced: {error}; it takes one argument, y, on which it "
                "may use operators and NumPy's functions"
            ) from error


class _Terms:
    """Equal numbers are kept apart, so that the kernel does not depend on their being equal."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.operands: dict[str, Any] = {}
        self._places: dict[Note, int] = {}
        self._slots: dict[int, str] = {}  # of arrays
        self._operations = 0

    def place_of(self, note: Note) -> int:
        if (place := self._places.get(note)) is None:
            arguments = tuple([self.place_of(each) for each in note.arguments])
            self._operations += bool(arguments)
            if self._operations > MOST_OPERATIONS:
                raise too_many_operations()
            place = self._places[note] = len(self.terms)
            self.terms.append(Term(note.kind, arguments, self._detail(note)))
        return place

    def _detail(self, note: Note) -> Any:
        value, slot = note.detail, f"{OPERAND}{len(self.operands)}"
        if note.kind == "array":
            slot = self._slots.setdefault(id(value), slot)
            self.operands[slot] = value
            return slot
        if note.kind != "number":
            return value
        if len(self.operands) - len(self._slots) >= MOST_NUMBERS:
            raise ArgumentValueError(
                f"the epilogue uses over {MOST_NUMBERS} numbers, which is the limit; "
                "combine some of them beforehand"
            )
        self.operands[slot] = value
        if isinstance(value, np.generic | bool):
            return slot, np.dtype(type(value)).name
        return slot, "int" if isinstance(value, int) else "float"


def _notes_of(results: tuple[Any, ...]) -> Iterable[Note]:
    if not 1 <= len(results) <= MOST_RESULTS:
        raise ArgumentValueError(
            f"the epilogue returns {len(results)} values; it may return from 1 to {MOST_RESULTS}"
        )
    for result in results:
        if not isinstance(result, Traced):
            raise ArgumentTypeError(
                f"the epilogue's result has type {type(result).__name__}; it must be a value made "
                "from y, or a tuple of them"
            )
        yield result.note


def _arguments(values: dict[str, Any]) -> dict[str, Argument]:
    descriptions, _ = describe(with_stand_ins(values))
    return {name: operand_of(name, each) for name, each in zip(values, descriptions, strict=True)}


def _index_type(values: dict[str, Any]) -> Any:
    jax = sys.modules.get("jax")
    is_narrow = (
        jax and isinstance(next(iter(values.values())), jax.Array) and not jax.config.jax_enable_x64
    )
    return INT32 if is_narrow else INT64
