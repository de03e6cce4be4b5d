"""What a user's function is called with: values that note down what is done to them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, partialmethod
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.function import MOST_OPERATIONS, Value, is_fusable
from pycutlass.model.types import parse_type
from pycutlass.ops.closure import is_array
from pycutlass.runtime.arrays.registry import is_number

_WHAT_WORKS = (
    "it may use operators, NumPy's common ufuncs, np.where, np.clip and astype, and may "
    "end in sum, max, min, argmax, argmin or np.logaddexp.reduce"
)
_UFUNC_REDUCTIONS = {np.add: "sum", np.maximum: "max", np.minimum: "min", np.logaddexp: "logaddexp"}
_METHODS: dict[Any, str] = {
    **{np.sum: "sum", np.max: "max", np.amax: "max", np.min: "min", np.amin: "min"},
    **{np.argmax: "argmax", np.argmin: "argmin", np.astype: "astype"},
    **{np.round: "round", np.around: "round"},
}
# Every framework has these, where few have NumPy's functions.
_OPERATORS: dict[Any, Any] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul},
    **{np.divide: operator.truediv, np.power: operator.pow, np.negative: operator.neg},
    **{np.absolute: abs, np.equal: operator.eq, np.not_equal: operator.ne},
    **{np.less: operator.lt, np.greater: operator.gt},
}
_WRITABLE = ("y", "ufunc", "where", "cast")  # the others stand for the user's own memory
_KEYS = {type(None): None, type(...): "..."}


@dataclass(eq=False)
class Note:
    """A Term, with its arguments themselves. `redo` does the same to real arrays."""

    kind: str
    arguments: tuple["Note", ...] = ()
    detail: Any = None  # of an array or a number, its value
    redo: Any = None

    def __post_init__(self) -> None:
        self.uses_y: bool = self.kind == "y" or any(each.uses_y for each in self.arguments)
        self.depth: int = max([each.depth + 1 for each in self.arguments], default=0)
        if self.depth > MOST_OPERATIONS:
            raise too_many_operations()

    @cached_property
    def real(self) -> Any:
        return self.redo(*(each.real for each in self.arguments)) if self.redo else self.detail


def too_many_operations() -> Exception:
    return ArgumentValueError(
        f"the epilogue has over {MOST_OPERATIONS} operations, which is the limit; shorten it"
    )


class Tracer(Protocol):
    reads_values: (
        bool  # whether anything has come from an array's values, or from outside the closure
    )

    def value_of(self, note: Note) -> Value: ...


class Traced(NDArrayOperatorsMixin):
    """Whatever cannot be fused but does not depend on y is done at once, to the real arrays."""

    __slots__ = ("_tracer", "note")

    def __init__(self, tracer: Tracer, note: Note) -> None:
        self._tracer, self.note = tracer, note

    shape = property(lambda self: self._tracer.value_of(self.note).shape)
    dtype = property(lambda self: self._tracer.value_of(self.note).dtype)
    ndim = property(lambda self: len(self.shape))

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        (out,) = keywords.pop("out", (None,))[:1]
        if method == "reduce" and ufunc in _UFUNC_REDUCTIONS and self.note.uses_y and out is None:
            return self._reduced(_UFUNC_REDUCTIONS[ufunc], **{"axis": 0} | keywords)
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if out is not None and not (isinstance(out, Traced) and out.note.kind in _WRITABLE):
            _refuse(f"{name} writing into one of its arrays")
        if method != "__call__" or keywords or not is_fusable(ufunc):
            subject = f"{name} with {min(keywords)}=" if keywords and method == "__call__" else name
            result = self._at_once(subject, getattr(ufunc, method), *inputs, **keywords)
        else:
            result = self._noted("ufunc", inputs, ufunc, _OPERATORS.get(ufunc, ufunc))
        if out is None:
            return result
        out.note = self._noted("cast", (result, out), None, lambda new, _: new).note
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            return self._noted("where", arguments, None, np.where)
        if function is np.clip and arguments:
            return _clipped(*arguments, **keywords)
        if function in _METHODS and arguments and arguments[0] is self and self.note.uses_y:
            return getattr(self, _METHODS[function])(*arguments[1:], **keywords)
        return self._at_once(f"np.{function.__name__}", function, *arguments, **keywords)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        """A refusal is a TypeError, on which a tensor's operator gives way to ours."""
        first = next(
            each
            for each in _flattened((*arguments, *(keywords or {}).values()))
            if isinstance(each, cls)
        )
        return first._at_once(
            f"PyTorch's {function.__name__}", function, *arguments, **keywords or {}
        )

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        spelled = tuple(
            ":" if isinstance(part, slice) and part == slice(None) else _KEYS.get(type(part), "?")
            for part in parts
        )
        if self._note_of(self).uses_y or "?" in spelled:
            return self._at_once("indexing y", operator.getitem, self, key)
        return self._noted("index", (self,), spelled, operator.itemgetter(key))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ArgumentTypeError("an epilogue cannot fuse assigning to an index; use np.where")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "T" and not self.note.uses_y:
            return self._noted("transpose", (self,), None, operator.attrgetter("T"))
        found = self._at_once(f"y.{name}", getattr, self, name)
        return partial(self._at_once, name, found) if callable(found) else found

    def __bool__(self) -> bool:
        if self.note.uses_y:
            raise ArgumentTypeError(
                "an epilogue cannot fuse Python's if, and, or, max or min on y, which has no "
                "values yet; use np.where, &, |, np.maximum or np.minimum"
            )
        return bool(self._real_for("if"))

    def __float__(self) -> float:
        return float(self._real_for("float(y), or a function of the math module"))

    def __int__(self) -> int:
        return int(self._real_for("int(y)"))

    def __iter__(self) -> Any:
        return map(self._wrapped, self._real_for("a loop over y"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self._real_for("making an array of y"), dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self._noted(
            "cast",
            (self,),
            parse_type("astype", dtype).name,
            operator.methodcaller("astype", dtype),
        )

    def clip(self, *bounds: Any, **keywords: Any) -> Any:
        return _clipped(self, *bounds, **keywords)

    def round(self, decimals: int = 0) -> Any:
        if decimals:
            return self._at_once("round with decimals", np.round, self, decimals)
        return self if self.dtype.kind in "iu" else np.rint(self)

    def _reduced(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        if not self.note.uses_y:
            return self._at_once(name, getattr(self._real_for(name), name), *arguments, **keywords)
        axis = arguments[0] if arguments else keywords.pop("axis", None)
        keepdims = bool(keywords.pop("keepdims", False))
        if arguments[1:] or any(value is not None for value in keywords.values()):
            _refuse(f"{name} with more than axis and keepdims")
        if not isinstance(axis, int | np.integer):
            raise ArgumentValueError(
                f"the epilogue's {name} has axis={axis!r}; it needs axis=-1 or axis=-2"
            )
        return self._noted("reduce", (self,), (name, int(axis), keepdims))

    sum = partialmethod(_reduced, "sum")
    max, argmax = partialmethod(_reduced, "max"), partialmethod(_reduced, "argmax")
    min, argmin = partialmethod(_reduced, "min"), partialmethod(_reduced, "argmin")

    def _noted(self, kind: str, inputs: Any, detail: Any, redo: Any = None) -> "Traced":
        return Traced(self._tracer, Note(kind, tuple(map(self._note_of, inputs)), detail, redo))

    def _note_of(self, value: Any) -> Note:
        if not isinstance(value, Traced):
            self._tracer.reads_values |= not is_number(value)
            return Note("number" if is_number(value) else "array", detail=value)
        if value.note.kind == "reduce":
            raise ArgumentValueError(
                f"an epilogue cannot use the result of {value.note.detail[0]} again, as no "
                "block of the kernel has all of it; return it, and go on outside the epilogue"
            )
        return value.note

    def _real_for(self, subject: str) -> Any:
        if self._note_of(self).uses_y:
            _refuse(subject)
        self._tracer.reads_values = True
        return self.note.real

    def _at_once(
        self, subject: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Any:
        def real(value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)(map(real, value))
            return value._real_for(subject) if isinstance(value, Traced) else value

        return self._wrapped(
            function(*real(arguments), **{name: real(each) for name, each in keywords.items()})
        )

    def _wrapped(self, value: Any) -> Any:
        return Traced(self._tracer, Note("array", detail=value)) if is_array(value) else value


def _flattened(values: Any) -> list[Any]:
    return [inner for each in values for inner in (each if type(each) in (tuple, list) else [each])]


def _clipped(
    value: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    for bound, limit in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        value = value if bound is None else limit(value, bound)
    return value


def _refuse(subject: str) -> NoReturn:
    raise ArgumentTypeError(f"an epilogue cannot fuse {subject}; {_WHAT_WORKS}")
