"""`tune --compile-only` for the operations beside gemm: what each would run for gemm's flags."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import click

from pycutlass.bench.case import Case, Layout
from pycutlass.bench.packing import stand_ins
from pycutlass.model.types import INT8, INT32
from pycutlass.ops import conv, gated, grouped, quantize
from pycutlass.planning.steps import Program
from pycutlass.runtime.arrays.device_array import Buffer, DeviceArray
from pycutlass.runtime.driver import Driver

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATIONS = ("gated_gemm", "grouped_gemm", "conv2d", "quantize")
_WINDOW = {"image": None, "filter": (3, 3), "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}


def window_options(function: Function) -> Function:
    for name, usual in reversed(_WINDOW.items()):
        text = f"conv2d's {name}" + (f"; {usual[0]} {usual[1]} by default." if usual else ".")
        sizes = click.IntRange(0 if name == "padding" else 1, 2**20)
        option = click.option(f"--{name}", type=sizes, nargs=2, metavar="ROWS COLUMNS", help=text)
        function = option(function)
    return function


def other_operation(given: Mapping[str, Any]) -> str | None:
    """The one of OPERATIONS that `--operation` names, in either spelling: GatedGemm will do."""
    spelled = given["operation"].lower().replace("_", "")
    name = next((each for each in OPERATIONS if each.replace("_", "") == spelled), None)
    if name and not given["compile_only"]:
        raise click.UsageError(f"only gemm's kernels can be tuned; {name} needs --compile-only")
    if name and given["suite"]:
        raise click.UsageError("a suite fixes its own operation; leave out --suite or --operation")
    if name == "conv2d" and not given["image"]:
        raise click.UsageError("conv2d needs the size of its images, as in --image 56 56")
    if name != "conv2d" and (flags := [flag for flag in _WINDOW if given[flag]]):
        raise click.UsageError(f"--{flags[0]} goes only with --operation conv2d --compile-only")
    return name


class OtherPrograms:
    def __init__(self, driver: Driver, given: Mapping[str, Any]) -> None:
        self._nowhere, self._driver = Buffer(driver, 1), driver
        self._window = {name: given[name] or usual for name, usual in _WINDOW.items()}

    def of(self, operation: str, case: Case) -> Program:
        if operation != "conv2d" and (
            case.beta or (case.alpha != 1 and operation != "grouped_gemm")
        ):
            raise click.UsageError(f"{operation} takes no such --alpha or --beta")
        program: Program = getattr(self, f"_{operation}")(case)
        return program

    def _arrays(self, layouts: Mapping[str, Layout]) -> dict[str, DeviceArray]:
        return {name: DeviceArray(self._nowhere, *layout) for name, layout in layouts.items()}

    def _quantize(self, case: Case) -> Program:
        description, _ = quantize.described(self._arrays(case.layouts())["a"])
        dtype = case.d.dtype if case.d.dtype.itemsize == 1 else INT8
        return quantize.lowered(description, dtype, case.block_a, self._driver).program()

    def _gated_gemm(self, case: Case) -> Program:
        names = {
            "a": ["x"],
            "b": ["w_gate", "w_up"],
            "scale_a": ["scale_x"],
            "scale_b": ["scale_gate", "scale_up"],
            "bias": ["bias_gate", "bias_up"],
        }
        given = stand_ins(case, self._nowhere) | {"activation": case.activation or "silu"}
        return gated.prepare(
            **{name: value for own, value in given.items() for name in names.get(own, [own])}
        ).program

    def _grouped_gemm(self, case: Case) -> Program:
        one, groups = replace(case, batch_count=1), case.batch_count
        stacked = {
            name: Layout(each.dtype, (groups, *each.shape), (each.nbytes, *each.strides))
            for name, each in one.layouts().items()
            if name in ("b", "zero_point_b") or (name == "scale_b" and case.block_b)
        }
        ends = Layout.dense(INT32, groups)
        return grouped.prepare(**stand_ins(one, self._nowhere, **stacked, ends=ends)).program

    def _conv2d(self, case: Case) -> Program:
        """M images of K channels, and N filters, in `batch_count` groups. Channels come last."""
        window: dict[str, Any] = dict(self._window)
        layouts = {
            "x": Layout.dense(case.a.dtype, case.m, *window.pop("image"), case.k),
            "w": Layout.dense(
                case.b.dtype, case.n, *window.pop("filter"), case.k // case.batch_count
            ),
        }
        arrays = {name: it.transpose((0, 3, 1, 2)) for name, it in self._arrays(layouts).items()}
        vectors = self._arrays(case.layouts())
        for own, name in (("scale_a", "scale_x"), ("scale_b", "scale_w"), ("bias", "bias")):
            if own in vectors:
                arrays[name] = vectors[own]
        options = case.options() | window | {"groups": case.batch_count, "out_dtype": case.d.dtype}
        call = conv.prepare(**arrays, **options)
        if case.beta and case.c:
            c = self._arrays({"c": Layout.dense(case.c.dtype, *call.result_shape)})["c"]
            call = conv.prepare(**arrays, **options, c=c.transpose((0, 3, 1, 2)))
        return call.program
