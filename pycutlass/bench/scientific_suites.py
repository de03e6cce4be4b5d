"""The suites of scientific work: wide types, thin and tiny shapes, and a sweep over everything."""

from itertools import count, islice, product
from random import Random

from pycutlass.bench.case import Case, Matrix
from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.workload import Workload
from pycutlass.model import types
from pycutlass.model.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType

_ORDERS = {"N": "row", "T": "column"}
_LAYOUTS = tuple(map("".join, product(_ORDERS, repeat=2)))
_SWEPT_TYPES = (types.INT8, types.E4M3, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, *types.COMPLEXES)
_SWEPT_PROBLEMS, _SWEEP_SEED = 300, 0
_LONGEST_SIDE, _LARGEST_BATCH = 2**16, 2**16
_MOST_OPERATIONS, _MOST_BYTES = 2**38, 2**30  # so that the sweep takes minutes


def plain_case(
    dtype: DType, m: int, n: int, k: int, layout: str = "NN", batch: int = 1, tf32: bool = False
) -> Case:
    """In `layout`, N is row-major and T is transposed."""
    a, b = (Matrix(dtype, _ORDERS[letter]) for letter in layout)
    result = Matrix({types.INT8: types.INT32, types.E4M3: BFLOAT16}.get(dtype, dtype))
    return Case(m, n, k, a, b, result, batch_count=batch, allow_tf32=tf32)


def _drawn(random: Random) -> Case:
    """It uses only `random()`, whose sequence no version of Python changes."""
    dtype = _SWEPT_TYPES[int(len(_SWEPT_TYPES) * random.random())]
    m, n, k = (round(_LONGEST_SIDE ** random.random()) for _ in range(3))
    layout = _LAYOUTS[int(len(_LAYOUTS) * random.random())]
    batch = round(_LARGEST_BATCH ** max(2 * random.random() - 1, 0))
    return plain_case(dtype, m, n, k, layout, batch, dtype == FLOAT32 and random.random() < 1 / 3)


def sweep(seed: int = _SWEEP_SEED, problems: int = _SWEPT_PROBLEMS) -> tuple[Case, ...]:
    random = Random(seed)
    cases = (_drawn(random) for _ in count())
    fitting = (
        c for c in cases if c.operations <= _MOST_OPERATIONS and c.matrix_bytes <= _MOST_BYTES
    )
    return tuple(islice(fitting, problems))


SCIENTIFIC_SUITES: dict[str, tuple[Workload, ...]] = {
    "float32-layouts": tuple(
        plain_case(FLOAT32, side, side, side, layout)
        for side in (2048, 4096, 8192)
        for layout in _LAYOUTS
    ),
    **{dtype.name: (plain_case(dtype, 4096, 4096, 4096),) for dtype in types.COMPLEXES},
    "tiny-batch": (
        plain_case(FLOAT32, 3, 3, 3, batch=10**5),
        plain_case(FLOAT32, 4, 4, 4, batch=65_536),
        plain_case(FLOAT32, 16, 16, 16, batch=8192),
        plain_case(FLOAT32, 3, 1, 3, batch=10**6),
        plain_case(BFLOAT16, 4, 4, 4, batch=65_536),
        plain_case(BFLOAT16, 49, 49, 32, batch=6144),
        plain_case(FLOAT64, 3, 3, 3, batch=10**6),
    ),
    "thin": (
        plain_case(FLOAT32, 1, 1, 10**6),
        plain_case(FLOAT64, 1, 1, 2**24),
        plain_case(FLOAT32, 1, 4096, 4096, "NT"),
        plain_case(FLOAT32, 16, 4096, 4096, "NT"),
        plain_case(FLOAT32, 4096, 10, 512, "NT"),
        plain_case(FLOAT32, 64, 4096, 4096),
        plain_case(FLOAT32, 64, 4096, 4096, tf32=True),
        plain_case(FLOAT32, 1760, 16, 1760),
        plain_case(FLOAT32, 10**6, 3, 3),
        plain_case(FLOAT64, 10**6, 3, 3),
        plain_case(BFLOAT16, 1, 4097, 4097, "NT"),
        plain_case(BFLOAT16, 1, 50_257, 768),
    ),
    "narrow-conv": tuple(
        ConvCase(batch, channels, side, channels, taps, 1, FLOAT16, groups, bare=True)
        for batch, channels, side, taps, groups in (
            (32, 144, 56, 3, 144),
            (32, 384, 14, 7, 384),
            (32, 128, 56, 3, 32),
            (1, 1, 2048, 5, 1),
        )
    ),
    "few-tokens": (
        GroupedCase(1000, 64, 512, 512),
        GroupedCase(512, 10, 1024, 2048),
        GroupedCase(256, 8, 2048, 1024),
    ),
    "sweep": sweep(),
}
