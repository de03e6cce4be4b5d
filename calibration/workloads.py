"""The work that the cost model is fitted to: seeded draws of real layers and of random shapes."""

from collections.abc import Iterator
from dataclasses import replace
from math import exp, log
from random import Random
from typing import Any, NamedTuple

from pycutlass.bench.case import Case, Matrix, block_fp8_layer, w4a16_layer, w8a16_layer
from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.packing import is_packed
from pycutlass.bench.scientific_suites import SCIENTIFIC_SUITES, plain_case, sweep
from pycutlass.bench.suites import HOST_SUITE, SUITES
from pycutlass.bench.workload import Workload
from pycutlass.model.formulate.arguments import Formulator
from pycutlass.model.formulate.conv import Convolution
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.grouped import formulate_grouped
from pycutlass.model.formulate.options import Options
from pycutlass.model.operand import stored_bytes
from pycutlass.model.problem import Problem
from pycutlass.model.types import (
    BFLOAT16,
    E4M3,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT4,
    INT8,
    INT32,
    UINT8,
    DType,
    parse_type,
)
from pycutlass.model.view import Argument, Number, View

_MOST_MULTIPLY_ADDS = 2.5e11
_FP8 = {"scale_a": "scalar", "scale_b": "scalar"}
# Each kind of product's operand type, result type, order of B and epilogue.
_PRODUCTS: dict[str, tuple[DType, DType, str, dict[str, Any]]] = {
    "bf16": (BFLOAT16, BFLOAT16, "column", {}),
    "bf16-nn": (BFLOAT16, BFLOAT16, "row", {}),
    "w8a8": (
        INT8,
        BFLOAT16,
        "column",
        {"scale_a": "vector", "scale_b": "vector", "bias": BFLOAT16},
    ),
    "fp8": (E4M3, BFLOAT16, "column", _FP8),
    "fp8-fast": (E4M3, BFLOAT16, "column", {**_FP8, "fast_accum": True}),
    "int8": (INT8, INT32, "column", {}),
    "float32": (FLOAT32, FLOAT32, "row", {}),
    "float64": (FLOAT64, FLOAT64, "row", {}),
}
_LAYERS = {"w4a16": w4a16_layer, "w8a16": w8a16_layer, "block-fp8": block_fp8_layer}
_DRAWS = {
    **{"bf16": 380, "w8a8": 380, "fp8": 240, "int8": 140, "fp8-fast": 70, "bf16-nn": 40},
    **{"float32": 30, "float64": 20, "conv": 110, "conv-f16": 30, "grouped": 90},
    **{"w4a16": 220, "w8a16": 70, "block-fp8": 110, "grouped-block-fp8": 20},
}
_MOST_SHARED_BYTES = 2**29
# A transformer's width, the outputs of its fused Q, K and V, and its MLP's hidden size.
_MODELS = (
    *((768, 2304, 3072), (1024, 3072, 4096), (1536, 2048, 8960), (2048, 3072, 8192)),
    *((3072, 5120, 8192), (3584, 4608, 18944), (3584, 8192, 14336), (4096, 6144, 14336)),
    *((4096, 12288, 11008), (5120, 7168, 13824), (5120, 7168, 27648), (8192, 10240, 28672)),
)


class Work(NamedTuple):
    """Its kind may be "suite:NAME", with a place in that suite as its one size.

    Or it may be as in "any:float32:NT:tf32", with M, N, K and the batch.
    """

    kind: str
    sizes: tuple[int, ...]

    @property
    def suite(self) -> str | None:
        return self.kind.removeprefix("suite:") if self.kind.startswith("suite:") else None

    @property
    def problem(self) -> Problem:
        case = self.case
        arguments: dict[str, Any] = case.options()
        options = Options(
            **{name: arguments.pop(name) for name in Options._fields & arguments.keys()}
        )
        formulator: Formulator = formulate_grouped if isinstance(case, GroupedCase) else formulate
        if isinstance(case, ConvCase):
            formulator = Convolution.of(arguments.pop("stride"), arguments.pop("padding"), 1, 1)
        operands: dict[str, Argument] = {
            name: View(name, *layout) for name, layout in case.layouts().items()
        }
        if is_packed(case):  # as the operators take it
            k, n = case.product.k, case.product.n
            operands["b"] = View.dense("b", UINT8, (n, stored_bytes(INT4, k))).transposed()
            options = options._replace(weight_dtype="int4")
        for name, number in arguments.items():
            operands[name] = Number(isinstance(number, int), number == 0, number == 1)
        return formulator(operands, options)[0].simplified()

    @property
    def case(self) -> Workload:
        sizes: Any = self.sizes
        if self.suite:
            return SUITES[self.suite][self.sizes[0]]
        if self.kind.startswith("any:"):
            _, dtype, layout, *tf32 = self.kind.split(":")
            m, n, k, batch = sizes
            return plain_case(parse_type("a", dtype), m, n, k, layout, batch, bool(tf32))
        if self.kind.startswith("grouped"):
            return replace(GroupedCase(*sizes), dtype=BFLOAT16 if self.kind == "grouped" else E4M3)
        if self.kind in _LAYERS:
            return _LAYERS[self.kind](*sizes)
        if self.kind.startswith("conv"):
            return replace(ConvCase(*sizes), dtype=INT8 if self.kind == "conv" else FLOAT16)
        operand, result, b_order, epilogue = _PRODUCTS[self.kind]
        matrices = Matrix(operand), Matrix(operand, b_order), Matrix(result)
        m, n, k = sizes
        return Case(m, n, k, *matrices, **epilogue)


def of_suites() -> Iterator[Work]:
    """The fit never sees these, so they test it."""
    for name, cases in SUITES.items():
        if (
            name != HOST_SUITE and name not in SCIENTIFIC_SUITES
        ):  # few of those are for tiled kernels
            yield from (Work(f"suite:{name}", (place,)) for place in range(len(cases)))


def of_the_sweep(seed: int, problems: int) -> Iterator[Work]:
    """Those of so many draws that leave room on the card for other processes."""
    return (_any_work(c, 1) for c in sweep(seed, problems) if c.matrix_bytes <= _MOST_SHARED_BYTES)


def of_any_shape(seed: int, problems: int) -> Iterator[Work]:
    """Drawn as the sweep's are; and the suites of such shapes."""
    for name in ("thin", "tiny-batch", "complex128"):
        yield from (Work(f"suite:{name}", (place,)) for place in range(len(SUITES[name])))
    for place, case in enumerate(sweep(seed, problems)):
        # The sweep seldom draws sides that TMA can read, which most real work has.
        is_aligned = place % 3 == 0 and min(case.m, case.n, case.k) > 8
        work = _any_work(case, 16 if is_aligned else 1)
        # There is less to compile with one type of 16 bits, and with few draws of 8 bits.
        if case.matrix_bytes <= _MOST_SHARED_BYTES and (
            case.a.dtype.itemsize > 1 or place % 4 == 0
        ):
            yield work._replace(kind=work.kind.replace("bfloat16", "float16"))


def of_few_rows() -> Iterator[Work]:
    """With narrow weights, where the best kernel depends most on the card's memory."""
    return (work for work in drawn(0) if work.kind.endswith("a16") and work.sizes[0] <= 32)


def _any_work(case: Case, step: int) -> Work:
    layout = "".join("T" if each.order == "column" else "N" for each in (case.a, case.b))
    kind = f"any:{case.a.dtype.name}:{layout}" + ":tf32" * case.allow_tf32
    sides = (round(side / step) * step for side in (case.m, case.n, case.k))
    return Work(kind, (*sides, case.batch_count))


def drawn(seed: int) -> Iterator[Work]:
    random = Random(seed)
    for kind, count in _DRAWS.items():
        most = _MOST_MULTIPLY_ADDS / (16 if kind.startswith("float") else 1)
        while count:
            work = Work(kind, _sizes(kind, random))
            if work.case.product.operations / 2 <= most and work.case.matrix_bytes < 2**30:
                count -= 1
                yield work


def _sizes(kind: str, random: Random) -> tuple[int, ...]:
    def size(least: int, most: int, step: int = 1) -> int:
        return round(exp(random.uniform(log(least), log(most))) / step) * step

    if kind.startswith("grouped"):
        groups = size(4, 128)
        return groups, groups * size(1, 1024), size(512, 8192, 64), size(512, 8192, 64)
    if kind.startswith("conv"):
        side, taps = size(7, 112), random.choice((1, 1, 3, 3, 3, 5))
        channels, filters = (size(32, 16384 // side, random.choice((16, 32, 32))) for _ in "cf")
        return size(2, 128), channels, side, filters, taps, random.choice((1, 1, 1, 2))
    # Narrow weights are mostly for few rows.
    m = (
        size(1, 128)
        if random.random() < (0.6 if kind.endswith("a16") else 0.3)
        else size(128, 16384)
    )
    if random.random() < 0.35:
        return m, size(256, 32768, 128), size(512, 16384, 128)
    width, qkv, hidden = random.choice(_MODELS)
    layers = ((qkv, width), (width, width), (hidden, width), (2 * hidden, width), (width, hidden))
    return m, *random.choice(layers)
