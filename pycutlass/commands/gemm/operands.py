"""From the gemm command's arguments to the library's operands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from pycutlass.commands.array_files import FILE_FORMS, ArrayFile, read_array
from pycutlass.commands.random_arrays import RandomArray
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate.blocks import grid_of
from pycutlass.model.operand import stored_bytes
from pycutlass.model.types import FLOAT32, INT32, NIBBLES, DType, is_integer, parse_type
from pycutlass.ops.call import Call
from pycutlass.ops.gemm import prepare

RANDOM = "random"

Matrix = NDArray[Any] | RandomArray
Operand = Matrix | float


@dataclass(eq=False)
class Source(click.ParamType):  # type: ignore[type-arg]  # older clicks take no type arguments
    """An argument that says where an operand comes from, in whichever forms are allowed."""

    name: str
    number: bool = False
    file: bool = False
    random: bool = False

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if self.random and value == RANDOM:
            return RANDOM
        if self.number and (number := _parse_number(value)) is not None:
            if isinstance(number, int) and not -(2**63) <= number < 2**63:
                self.fail(f"{value} does not fit 64 bits; write it as a float", param, ctx)
            return number
        if self.file and (file := ArrayFile.parse(value)):
            return file
        forms = {"a number": self.number, repr(RANDOM): self.random, FILE_FORMS: self.file}
        allowed = ", ".join(form for form, is_allowed in forms.items() if is_allowed)
        self.fail(f"{value!r} is not {allowed}", param, ctx)


def _parse_number(text: str) -> complex | None:
    """An integer stays one, since that keeps an integer product exact."""
    for kind in (int, float, complex):
        try:
            return kind(text)
        except ValueError:
            continue
    return None


def read_matrix(file: ArrayFile, transpose: bool) -> NDArray[Any]:
    array = read_array(file)
    return array.mT if transpose and array.ndim > 1 else array


def plan_operands(
    a: Matrix, b: Matrix, sources: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[dict[str, Operand], Call]:
    """Every operand, the random ones not yet drawn, and the library's verdict on them all."""
    operands: dict[str, Operand] = {"a": a, "b": b}
    for name, source in sources.items():
        if isinstance(source, ArrayFile):
            operands[name] = read_array(source)
        elif source != RANDOM:
            # Only an array can be kept on the device while the call is timed.
            operands[name] = np.asarray(source) if name == "c" else source
    if "beta" in operands and "c" not in sources:
        raise ArgumentValueError("--beta multiplies --c, which was not given")

    wanted = {name for name, source in sources.items() if source == RANDOM}
    rows, columns = a.shape[-2:-1] or (1,), b.shape[1:][-1:] or (1,)
    codes = parse_type("--dtype-b", options.get("weight_dtype", b.dtype))
    block_a, block_b = options["block_a"], options["block_b"]
    of_a = grid_of((1, *a.shape), block_a)[1:] if block_a else rows
    of_b = grid_of((*b.shape, 1)[: max(len(b.shape), 2)], block_b) if block_b else columns
    offsets = of_b if block_b and block_b[1] == 1 else columns
    vectors = {
        "scale_a": _random_scale(of_a, a.dtype),
        "scale_b": _random_scale(of_b, codes),
        "zero_point_a": RandomArray.spanning(rows, a.dtype if is_integer(a.dtype) else INT32),
        "zero_point_b": RandomArray.spanning(offsets, codes if is_integer(codes) else INT32),
    }
    operands |= {name: vector for name, vector in vectors.items() if name in wanted}
    # The addends follow the result, so that they do not change its type.
    result = _prepared(operands, options).exact.result
    addends = {
        "c": RandomArray.spanning(result.shape, result.dtype),
        "bias": RandomArray.spanning(columns, INT32 if result.dtype == INT32 else FLOAT32),
    }
    operands |= {name: addend for name, addend in addends.items() if name in wanted}
    return operands, _prepared(operands, options)


def _random_scale(shape: tuple[int, ...], scaled: DType) -> RandomArray:
    """Scales that bring the operand's values to about -1 to 1."""
    typical = 1 / 8 if scaled in NIBBLES else 1 / 128 if is_integer(scaled) else 1
    return RandomArray(shape, FLOAT32, typical / 2, typical * 3 / 2)


def _prepared(operands: Mapping[str, Operand], options: Mapping[str, Any]) -> Call:
    examples = {
        name: operand.stand_in() if isinstance(operand, RandomArray) else operand
        for name, operand in operands.items()
    }
    if options.get("weight_dtype"):  # it is planned as the bytes that it will be packed into
        b: Any = examples["b"]
        if b.ndim < 2:
            raise ArgumentValueError("a 4-bit B needs two dimensions or more")
        shape = (*b.shape[:-2], b.shape[-1], stored_bytes(NIBBLES[0], b.shape[-2]))
        examples["b"] = np.broadcast_to(np.ones(shape[-1], np.uint8), shape).mT
    return prepare(**examples, **options)


def drawn(operands: Mapping[str, Operand], seed: int) -> dict[str, Any]:
    return {
        name: operand.draw(seed, name) if isinstance(operand, RandomArray) else operand
        for name, operand in operands.items()
    }
