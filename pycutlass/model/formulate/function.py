"""From a user's traced function to an epilogue's nodes, and the sources that go with them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from pycutlass.model.epilogue import Axis, Node, Operation, Output, Scalar, Source, Tile, several
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate import type_rules
from pycutlass.model.formulate.options import Options
from pycutlass.model.function import (
    BOOL,
    MOST_ARRAYS,
    OPERAND,
    REDUCERS,
    RESULT,
    Term,
    Value,
    axes_of,
    values_of,
)
from pycutlass.model.types import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    VECTOR_TYPES,
    DType,
    is_integer,
)
from pycutlass.model.view import Argument, View

Axes = tuple[int, ...]  # for each of a term's, the one of y that it runs along


class Frame(NamedTuple):
    """How an operation's y lies in its Problem."""

    shape: tuple[int, ...]
    arrange: Callable[[View], View]  # from a view of that shape
    reducible: Mapping[int, Axis] = {}  # y's axes, each with the one that its reductions run along
    memory_order: tuple[int, ...] | None = None  # of a new matrix's axes, if it is not row-major

    def new(self, slot: str, dtype: DType) -> tuple[View, View]:
        """A matrix as it is allocated, and with y's axes."""
        order = self.memory_order or tuple(range(len(self.shape)))
        dense = View.dense(slot, dtype, tuple(self.shape[axis] for axis in order))
        return dense, dense.permuted(*map(order.index, range(len(order))))


def without_own(operands: Mapping[str, Argument]) -> dict[str, Argument]:
    """Those that the function did not bring."""
    return {name: each for name, each in operands.items() if not name.startswith((OPERAND, RESULT))}


class Fusion:
    """One function in one call. Its `sources` and `returned` are whole once it has a `root`."""

    def __init__(
        self, a: DType, operands: Mapping[str, Argument], options: Options, frame: Frame
    ) -> None:
        assert options.epilogue
        self._function, self._operands, self._frame = options.epilogue, operands, frame
        usual, self._is_invariant = without_own(operands), options.batch_invariant
        self.dtype = type_rules.result_type(a, usual, options.activation, options.out_dtype)
        math = type_rules.math_type(a, self.dtype, usual, options.activation)
        y, terms = Value(frame.shape, math, math), self._function.terms
        self._values = values_of(terms, operands, y, self._function.index_type)
        self._matrices = [at for at in self._function.results if terms[at].kind != "reduce"]
        self._has_floats = any(self._values[at].dtype.kind not in "biu" for at in self._matrices)
        if (
            self._has_floats
            and "out" not in usual
            and options.out_dtype is None
            and self.dtype == INT32
        ):
            self.dtype = INT32 if "out_zero_point" in usual else FLOAT32
        if unused := not self._matrices and usual.keys() & {"out", "out_scale", "out_zero_point"}:
            raise ArgumentValueError(
                f"{min(unused)} is for a whole matrix, but the epilogue returns only "
                "reductions; leave it out"
            )
        self.sources: dict[str, Source] = {}
        self.returned: list[View] = []
        self._arrays = 0

    @property
    def has_matrix(self) -> bool:
        return bool(self._matrices)

    def root(self, result: View, y: Node, finish: Callable[[Node], Node]) -> Node:
        """`finish` applies `out_scale` and `out_zero_point` to a matrix's values."""
        node_of = self._nodes(y)
        every_axis, found = tuple(range(len(self._frame.shape))), list[Output]()
        for place, at in enumerate(self._function.results):
            term, slot = self._function.terms[at], f"{RESULT}{place}"
            whole = term.arguments[0] if term.kind == "reduce" else at
            if (shape := self._values[whole].shape) != self._frame.shape:
                raise ArgumentValueError(
                    f"{slot} is made from a value of shape {shape}; it must be a matrix of "
                    f"y's shape, {self._frame.shape}, or a reduction of one"
                )
            if term.kind == "reduce":
                found.append(
                    self._reduction(slot, term, self._values[at], node_of(whole, every_axis))
                )
                continue
            value = finish(_converted(node_of(at, every_axis), self._matrix_type))
            if any(not each.reducer for each in found):
                given = self._operands.get(slot)
                new, seen = (
                    (given, given) if isinstance(given, View) else self._frame.new(slot, self.dtype)
                )
                self.sources[slot] = Source(self._frame.arrange(seen))
            else:
                slot, new = "out", result
            self.returned.append(new)
            found.append(Output(slot, value.type, (value,)))
        return several(found) if len(found) > 1 or found[0].reducer else found[0].arguments[0]

    @property
    def _matrix_type(self) -> DType:
        """One that holds every matrix's values, as far as a result could show them."""
        types = {self._values[at].dtype for at in self._matrices}
        if not self._has_floats:
            return INT64
        return FLOAT64 if types & {FLOAT64, INT32, INT64} else FLOAT32

    def _reduction(self, slot: str, term: Term, value: Value, argument: Node) -> Output:
        (name, axis, _), shape = term.detail, self._frame.shape
        axis %= len(shape)
        if axis not in self._frame.reducible:
            cure = "only along its last two" if self._frame.reducible else "only in gemm"
            raise ArgumentValueError(
                f"the epilogue's {name} is along axis {axis}, but y can be reduced {cure}"
            )
        if shape[axis] == 0 and name not in ("sum", "logaddexp"):
            raise ArgumentValueError(
                f"the epilogue's {name} is along an axis of length 0, so it has no value"
            )
        if self._is_invariant and name in ("sum", "logaddexp") and not is_integer(value.works_in):
            raise ArgumentValueError(
                f"the order of the epilogue's {name} depends on the number of rows, so it "
                "cannot be batch_invariant; max, min, argmax and argmin can"
            )
        self.returned.append(View.dense(slot, value.dtype, value.shape))
        kept = View.dense(slot, value.dtype, (*shape[:axis], 1, *shape[axis + 1 :]))
        self.sources[slot] = Source(self._frame.arrange(kept.broadcast_to(shape)))
        kind = value.works_in.name
        reducer = f"{REDUCERS[name]}<{kind}>"
        return Output(
            slot,
            kind,
            (_converted(argument, value.works_in),),
            reducer,
            self._frame.reducible[axis],
        )

    def _nodes(self, y: Node) -> Callable[[int, Axes], Node]:
        @cache
        def node_of(at: int, axes: Axes) -> Node:
            term, value = self._function.terms[at], self._values[at]
            if term.kind in ("y", "array"):
                return y if term.kind == "y" else self._array(term.detail, axes)
            if term.kind in ("index", "transpose"):
                (inner,) = term.arguments
                own = axes_of(term, rank := len(self._values[inner].shape))
                return node_of(inner, tuple(axes[own.index(axis)] for axis in range(rank)))
            if term.kind == "number":
                slot = term.detail[0]
                self.sources[slot] = Source(numbers=(slot,))
                return _converted(
                    Scalar(slot, "int64" if value.dtype.kind in "biu" else "float64"), value.dtype
                )
            name = term.detail.__name__ if term.kind == "ufunc" else term.kind
            arguments = []
            for place, inner in enumerate(term.arguments[: 1 if name == "cast" else None]):
                given = self._values[inner]
                node = node_of(inner, axes[len(axes) - len(given.shape) :])
                wanted = BOOL if (name, place) == ("where", 0) else value.works_in
                arguments.append(node if given.dtype == wanted else _converted(node, wanted))
                if given.is_weak and wanted.kind in "iu":
                    self._limit(inner, wanted, is_exponent=(name, place) == ("power", 1))
            if term.kind == "cast":
                return arguments[0]
            applied = Operation(f"ufunc::{name}", _carrier(value.dtype), tuple(arguments))
            return _converted(applied, value.dtype)

        return node_of

    def _limit(self, number: int, dtype: DType, is_exponent: bool) -> None:
        """NumPy refuses a Python integer that its type cannot hold, or a negative power of one."""
        slot, limits = self._function.terms[number].detail[0], np.iinfo(dtype)
        allowed = range(0 if is_exponent else limits.min, limits.max + 1)
        self.sources[slot] = Source(numbers=(slot,), allowed=allowed)

    def _array(self, slot: str, axes: Axes) -> Node:
        """It is a Tile until the problem's last strides say whether it is a vector."""
        view, shape = self._operands[slot], self._frame.shape
        assert isinstance(view, View)
        self._arrays += 1
        if self._arrays > MOST_ARRAYS:
            raise ArgumentValueError(
                f"the epilogue reads over {MOST_ARRAYS} arrays, which is the limit; "
                "combine some of them beforehand"
            )
        steps = dict(zip(axes, view.strides, strict=True))
        strides = tuple(steps.get(axis, 0) for axis in range(len(shape)))
        stored = UINT8 if view.dtype == BOOL else view.dtype
        name = f"{slot}, use {self._arrays}"
        self.sources[name] = Source(
            self._frame.arrange(replace(view, dtype=stored, shape=shape, strides=strides))
        )
        wide = stored.name if stored.itemsize >= 4 else "int32" if is_integer(stored) else "float32"
        tile = Tile(name, stored.name, wide if stored in VECTOR_TYPES else None)
        kind = _carrier(view.dtype)
        return Operation(f"widen_to<{kind}>", kind, (tile,))


def _carrier(dtype: DType) -> str:
    """The C++ type that holds such values."""
    return "float32" if dtype.kind not in "biu" and dtype.itemsize < 4 else dtype.name


def _converted(node: Node, dtype: DType) -> Node:
    kind = _carrier(dtype)
    node = node if node.type == kind else Operation(f"widen_to<{kind}>", kind, (node,))
    return (
        node if kind == dtype.name else Operation(f"ufunc::round_to<{dtype.name}>", kind, (node,))
    )
