"""The flags that say which products `bench` and `tune` work on, and on which device."""

from collections.abc import Callable, Mapping
from itertools import product
from math import prod
from typing import Any, TypeVar

import click

from pycutlass.bench.case import TYPES, Case, Matrix
from pycutlass.bench.suites import CUSTOM_SUITE, GROUPS, SUITES, named_suites
from pycutlass.bench.workload import Workload
from pycutlass.commands.bench import values
from pycutlass.commands.bench.values import MOST_PRODUCTS, Tensor
from pycutlass.commands.block_flags import block_option
from pycutlass.model.errors import DeviceError
from pycutlass.model.formulate.formula import ACTIVATIONS
from pycutlass.model.types import (
    BFLOAT16,
    FLOAT8S,
    FLOAT32,
    INT32,
    NIBBLES,
    VECTOR_TYPES,
    is_integer,
)
from pycutlass.runtime.devices import gpu_count, requested_device, resolve_device
from pycutlass.runtime.driver import Driver

Function = TypeVar("Function", bound=Callable[..., Any])

# Each flag that takes a list, and what it is without one. Earlier ones vary faster.
_SWEPT: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("m", "n", "k"), (1024,)),
    **dict.fromkeys(("a", "b", "c", "d"), (Tensor(),)),
    "alpha": (1,),
    "beta": (0,),
    "batch_count": (1,),
}
_EPILOGUE = (
    *("scale_a", "scale_b", "block_a", "block_b"),
    *("bias", "activation", "allow_tf32", "fast_accum"),
)
PROBLEM_FLAGS = (*_SWEPT, *_EPILOGUE)
_SCALE = click.Choice(["scalar", "vector"])
_BIAS = click.Choice([name for name, dtype in TYPES.items() if dtype in VECTOR_TYPES])


def _size_option(name: str) -> Callable[[Function], Function]:
    text = "1024 by default. Lists, and start:end:step with the end included, sweep."
    return click.option(
        f"--{name}", f"--problem-size::{name}", name, type=values.sizes(), help=text
    )


def _tensor_option(name: str, text: str) -> Callable[[Function], Function]:
    return click.option(f"--{name.upper()}", name, type=values.TENSORS, help=text)


def _factor_option(name: str, text: str) -> Callable[[Function], Function]:
    return click.option(f"--{name}", f"--epilogue::{name}", name, type=values.NUMBERS, help=text)


_OPTIONS = (
    click.option("--suite", type=values.WORDS, help=f"Any of {', '.join([*SUITES, *GROUPS])}."),
    click.option("--operation", metavar="Gemm", default="Gemm", help="Suites hold the others."),
    *map(_size_option, "mnk"),
    _tensor_option("a", "s8:row by default; or u8, f16, bf16, fe4m3, fe5m2, f32, tf32, f64."),
    _tensor_option("b", "A's type and column by default. Beside f16 or bf16, also s4 or u4."),
    _tensor_option("c", "D's type and layout by default, or void."),
    _tensor_option("d", "C's type and layout, or else gemm's own result type and row."),
    _factor_option("alpha", "1 by default."),
    _factor_option("beta", "0 by default."),
    click.option("--batch_count", "--batch-count", type=values.sizes(), help="1 by default."),
    click.option("--scale-a", type=_SCALE, help="A float32 scale for A, or for each row."),
    click.option("--scale-b", type=_SCALE, help="A float32 scale for B, or for each column."),
    block_option("a"),
    block_option("b"),
    click.option("--bias", type=_BIAS, help="Add a bias of this type to each column."),
    click.option("--activation", type=click.Choice(ACTIVATIONS)),
    click.option("--allow-tf32", is_flag=True, help="Let tensor cores round float32 operands."),
    click.option("--fast-accum", is_flag=True, help="Sum float8 faster and less precisely."),
    click.option("--seed", type=click.IntRange(0), default=0, metavar="SEED", help="0 by default."),
    click.option("--device", metavar="N", help="A GPU's number, or cuda:N."),
)


def problem_options(function: Function) -> Function:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def chosen_suites(given: Mapping[str, Any]) -> dict[str, tuple[Workload, ...]]:
    if given["operation"].lower() != "gemm":
        raise click.UsageError(
            f"--operation={given['operation']} is not supported; only Gemm is, and the others "
            "are --suite conv and --suite grouped"
        )
    if given["suite"]:
        if any(given[name] for name in PROBLEM_FLAGS):
            raise click.UsageError(
                "a suite fixes its own sizes, types and epilogue; leave out --suite or those flags"
            )
        return named_suites(given["suite"])
    lists = {name: given[name] or default for name, default in reversed(_SWEPT.items())}
    if (count := prod(map(len, lists.values()))) > MOST_PRODUCTS:
        raise click.UsageError(
            f"this sweep has {count:,} products, and the limit is {MOST_PRODUCTS:,}; split it"
        )
    epilogue = {name: given[name] for name in _EPILOGUE}
    epilogue["bias"] = TYPES.get(given["bias"])
    points = (dict(zip(lists, point, strict=True)) for point in product(*lists.values()))
    return {CUSTOM_SUITE: tuple(_case(**point, **epilogue) for point in points)}


def _case(a: Tensor, b: Tensor, c: Tensor, d: Tensor, **fields: Any) -> Case:
    if "void" in (a.type, b.type, d.type) or (c.type == "void" and fields["beta"]):
        raise click.UsageError("only C can be void, and only with --beta=0")
    fields["allow_tf32"] |= "tf32" in (a.type, b.type)
    types = TYPES | {"tf32": FLOAT32}
    a_type, b_type = types[a.type or b.type or "s8"], types[b.type or a.type or "s8"]
    if a_type in NIBBLES and not a.type:
        a_type = BFLOAT16
    if {types.get(each.type or "") for each in (a, c, d)} & set(NIBBLES):
        raise click.UsageError("only B can be s4 or u4")
    for side in "ab":
        if fields[f"block_{side}"]:
            if fields[f"scale_{side}"]:
                raise click.UsageError(
                    f"--block-{side} brings its own scales; leave out --scale-{side}"
                )
            fields[f"scale_{side}"] = "block"
    if is_integer(a_type):
        is_scaled = fields["scale_a"] or fields["scale_b"]
        has_float_bias = fields["bias"] is not None and not is_integer(fields["bias"])
        is_whole = all(isinstance(fields[name], int) for name in ("alpha", "beta"))
        is_linear = fields["activation"] in (None, "relu")
        usual = INT32 if is_whole and is_linear and not (is_scaled or has_float_bias) else FLOAT32
    else:
        usual = BFLOAT16 if a_type in FLOAT8S else a_type
    result = Matrix(types.get(d.type or c.type or "", usual), d.order or c.order or "row")
    addend = Matrix(types.get(c.type or "", result.dtype), c.order or result.order)
    return Case(
        a=Matrix(a_type, a.order or "row"),
        b=Matrix(b_type, b.order or "column"),
        c=None if c.type == "void" else addend,
        d=result,
        **fields,
    )


def chosen_driver(device: str | None) -> Driver:
    """Never the emulator for want of a GPU: it has no speed to measure."""
    device = requested_device(f"cuda:{device}" if device and device.isdigit() else device)
    if device is None and not gpu_count():
        raise DeviceError("this needs an NVIDIA GPU, and none was found")
    return resolve_device(device)
