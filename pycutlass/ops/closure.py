"""A user's function with a stand-in for each array that it names.

Without them, `xx[:, None] + zz - 2 * y` would have the arrays' own framework make an M by N matrix.
"""

import builtins
import dis
from collections.abc import Callable
from functools import lru_cache, partial
from numbers import Number
from types import CellType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

_PURE_MODULES = ("numpy", "math", "ml_dtypes", "scipy.special")
_PURE_BUILTINS = {
    *("abs", "bool", "enumerate", "float", "int", "len", "max", "min", "pow", "range", "reversed"),
    *("round", "sum", "tuple", "zip"),
}


Variable = tuple[Callable[[], Any], Any]  # how to read it, and what it held


def are_unchanged(variables: list[Variable]) -> bool:
    try:
        for read, value in variables:
            if read() is not value:
                return False
    except ValueError:  # one has been deleted
        return False
    return True


def is_array(value: Any) -> bool:
    return isinstance(getattr(value, "shape", None), tuple) and not isinstance(value, np.generic)


class Closure:
    """It follows the module's own plain functions. Arrays inside other objects stay as they are."""

    def __init__(self, function: Any, stand_in: Callable[[Any], Any]) -> None:
        self._stand_in, self._module = stand_in, getattr(function, "__globals__", None)
        self.variables: list[Variable] = []
        self._entered: list[Any] = []
        self.is_known = True  # whether its variables are all that it depends on
        self.function = self._rebound(function)

    def _substituted(self, value: Any) -> Any:
        if _is_constant(value):
            return value
        return self._stand_in(value) if is_array(value) else self._rebound(value)

    def _variable(self, read: Callable[[], Any]) -> Any:
        self.variables.append((read, value := read()))
        return self._substituted(value)

    def _cell(self, cell: CellType) -> CellType:
        try:
            return CellType(self._variable(partial(getattr, cell, "cell_contents")))
        except ValueError:  # it has no value yet
            self.is_known = False
            return cell

    def _rebound(self, function: Any) -> Any:
        is_plain = type(function) is FunctionType and function.__globals__ is self._module
        names = _globals_of(function.__code__) if is_plain and not vars(function) else None
        if names is None or function in self._entered:
            self.is_known = False
            return function
        self._entered.append(function)
        module, scope = function.__globals__, {"__builtins__": builtins}
        for name in names:
            value = self._variable(partial(module.get, name))
            if name in module:
                scope[name] = value
            else:
                self.is_known &= name in _PURE_BUILTINS
        defaults = tuple(map(self._substituted, function.__defaults__ or ()))
        cells = tuple(map(self._cell, function.__closure__ or ()))
        rebound = FunctionType(function.__code__, scope, function.__name__, defaults, cells)
        keywords = (function.__kwdefaults__ or {}).items()
        rebound.__kwdefaults__ = {name: self._substituted(value) for name, value in keywords}
        self._entered.pop()
        return rebound


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    if isinstance(value, ModuleType):
        return value.__name__ in _PURE_MODULES
    if isinstance(value, Number | np.generic | np.ufunc | np.dtype | str | NoneType):
        return True
    return callable(value) and getattr(value, "__module__", None) in _PURE_MODULES


@lru_cache(maxsize=256)
def _globals_of(code: CodeType) -> frozenset[str] | None:
    """None if it does more than read its variables, so that a copy would not act as it does."""
    names: set[str] = set()
    for each in dis.get_instructions(code):
        assigns = each.opname == "STORE_DEREF" and each.argval in code.co_freevars
        if (
            assigns
            or each.opname in ("STORE_GLOBAL", "IMPORT_NAME")
            or each.argval in ("random", "globals")
        ):
            return None
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(each.argval)
    inner = [_globals_of(each) for each in code.co_consts if isinstance(each, CodeType)]
    return None if None in inner else frozenset(names.union(*filter(None, inner)))
