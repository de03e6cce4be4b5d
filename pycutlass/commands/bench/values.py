"""The values of `bench`'s and `tune`'s flags, spelt as cutlass_profiler spells them."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import click

from pycutlass.bench.case import TYPES
from pycutlass.bench.profiler_csv import COLUMNS
from pycutlass.model.problem import LARGEST_DIMENSION

MOST_PRODUCTS = 50_000
_ORDERS = {"row": "row", "t": "row", "column": "column", "col": "column", "n": "column"}
_TYPE_SPELLINGS = {
    **{name: name for name in (*TYPES, "tf32", "void")},
    **{dtype.name: name for name, dtype in TYPES.items()},
    "e4m3": "fe4m3",
    "e5m2": "fe5m2",
}


class ListOf(click.ParamType[tuple[Any, ...]]):
    """Items between commas. `parse` gives the values that one item stands for."""

    def __init__(self, name: str, parse: Callable[[str], Iterable[Any]]) -> None:
        self.name, self._parse = name, parse

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[Any, ...]:
        if isinstance(value, tuple):
            return value
        values: dict[Any, None] = {}
        try:
            for item in value.split(","):
                values |= dict.fromkeys(self._parse(item.strip()))
                _check_count(len(values))
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return tuple(values)


def _check_count(count: int) -> None:
    if count > MOST_PRODUCTS:
        raise ValueError(f"it has {count:,} values, and a sweep may have {MOST_PRODUCTS:,}")


def sizes(most: int = LARGEST_DIMENSION) -> ListOf:
    def parse(item: str) -> range:
        match = re.fullmatch(r"([0-9]{1,18})(?::([0-9]{1,18})(?::([0-9]{1,18}))?)?", item)
        if not match:
            raise ValueError(f"{item!r} is not a whole number, start:end or start:end:step")
        start, end, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if not (1 <= start <= end <= most and step):
            raise ValueError(f"{item!r} must run upwards, within 1 to {most:,}")
        values = range(start, end + 1, step)
        _check_count(len(values))
        return values

    return ListOf("sizes", parse)


def _number(item: str) -> list[float]:
    """Whole numbers stay integers, which keeps an integer product exact."""
    try:
        number = float(item)
    except ValueError:
        number = math.nan
    if not abs(number) < 2**31:
        raise ValueError(f"{item!r} is not a number between -2^31 and 2^31")
    return [int(number) if number.is_integer() else number]


def names(known: Iterable[str]) -> ListOf:
    choices = list(known)

    def parse(item: str) -> list[str]:
        if item.lower() not in choices:
            raise ValueError(f"{item!r} is not one of {', '.join(choices)}")
        return [item.lower()]

    return ListOf("names", parse)


def _word(item: str) -> list[str]:
    if not item:
        raise ValueError("an item of the list is empty")
    return [item]


class Tensor(NamedTuple):
    """Either part may be left open."""

    type: str | None = None
    order: str | None = None


def _tensor(item: str) -> list[Tensor]:
    name, _, order = item.lower().partition(":")
    if name != "*" and name not in _TYPE_SPELLINGS:
        raise ValueError(f"the type {name!r} is not one of {', '.join(TYPES)}, tf32, void")
    if order not in ("", "*", *_ORDERS):
        raise ValueError(f"the layout {order!r} is not one of {', '.join(_ORDERS)}")
    return [Tensor(_TYPE_SPELLINGS.get(name), _ORDERS.get(order))]


def _tag(item: str) -> list[tuple[str, str]]:
    column, colon, tag = item.partition(":")
    if not (column and colon and item.isprintable()):
        raise ValueError(f"{item!r} is not column:tag, in printable characters")
    if column in COLUMNS:
        raise ValueError(f"there is a column {column} already")
    return [(column, tag)]


NUMBERS = ListOf("numbers", _number)
WORDS = ListOf("names", _word)
TENSORS = ListOf("type:layout", _tensor)
TAGS = ListOf("column:tag", _tag)
