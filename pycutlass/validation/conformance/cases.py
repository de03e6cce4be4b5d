"""The conformance cases. Each is about one kernel to compile, run on several awkward shapes."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import cycle

from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate.formula import ACTIVATIONS
from pycutlass.model.types import parse_type
from pycutlass.model.view import ceil_div, round_up
from pycutlass.planning.candidates import is_tall
from pycutlass.planning.catalog import DEFAULT_TILINGS, DIRECT_TILINGS, PARTS_TILINGS, parse_choice
from pycutlass.planning.choose import objection_to_type
from pycutlass.planning.tiling import NARROW
from pycutlass.validation.conformance.operands import Shape

# One kernel of each family that takes every type which the family does.
KERNELS = {
    "simt": "simt_64x64x64_warp32x32",
    "mma": "mma_64x64x128_warp32x32",
    "wgmma": "wgmma_128x128x128_cooperative",
}
# For a narrow weight. The last two slice K among their warps.
WEIGHT_ONLY_KERNELS = (
    "simt_32x64x128_warp16x32x128",
    "mma_64x128x128_warp64x32x128",
    "wgmma_128x256x256_cooperative_rs",
    "mma_16x64x1024_warp16x64x128",
    "wgmma_16x32x1024_sliced_rs",
)
PARTS_KERNELS = ("mma_128x64x128_warp64x32", "wgmma_128x128x256_cooperative_cluster2x1")
# For thin and tiny products: a thread to a tile, threads along K, and along N too.
DIRECT_KERNELS = ("simt_4x4x16_direct", "simt_4x4x4096_direct", "simt_4x32x512_direct")
_SINGLES = ("float32", "float32", "float32")
_DOUBLES = ("float64", "float64", "float64")
_RING_BYTES = 2304  # of K: more than any ring of stages holds
_MOST_STAGES = 7  # the same, for the deep stages of a narrow weight


@dataclass(frozen=True)
class Case:
    kernel: str
    a: str = "int8"
    b: str = "int8"
    out: str = "int32"
    a_layout: str = "rows"
    b_layout: str = "columns"
    out_layout: str = "rows"
    epilogue: str = "plain"
    activation: str | None = None
    option: str | None = None  # allow_tf32 or fast_accum
    odd_columns: bool = False  # which rules out wide stores
    operation: str = "gemm"  # see layers.py for the others
    blocks: str | None = None  # of b, as in 128x1. A float8 a then has blocks of 1 by 128.

    @property
    def family(self) -> str:
        return self.kernel.partition("_")[0]

    @property
    def name(self) -> str:
        """The kernel and the types, then whatever differs from the default."""
        unusual = [
            field.name if value is True else f"{field.name.removesuffix('_layout')}={value}"
            for field in fields(self)[4:]
            if (value := getattr(self, field.name)) != field.default
        ]
        return "-".join([self.kernel, self.a, self.b, self.out, *unusual])

    def runs_on(self, device: DeviceInfo) -> bool:
        tiling = parse_choice(self.kernel).tiling
        a, b = parse_type("a", self.a), parse_type("b", self.b)
        weight = b if tiling.converts_weights else None
        return objection_to_type(tiling, a, self.option, device, weight) is None

    def shapes(self, device: DeviceInfo) -> list[Shape]:
        """Less than a tile, whole tiles, ragged on every side, and batches."""
        choice = parse_choice(self.kernel)
        m, n = choice.tiling.m, choice.tiling.n
        size = parse_type("a", self.a).itemsize
        tile_k = choice.tiling.k_bytes // size
        shapes = [
            Shape(3, 5, 7),
            Shape(m, n, 2 * tile_k),
            Shape(2 * m + 3, 2 * n + 5, max(_RING_BYTES // size, _MOST_STAGES * tile_k) + 5),
            Shape(max(m - 1, 1), 19, tile_k + 1, (2, 1), (3,)),
        ]
        if self.family == "wgmma":  # persistent blocks must come round to a third tile
            repeats = ceil_div(5 * device.sm_count, 7 * choice.slices)
            shapes.append(Shape(5, 9, 3 * tile_k - 1, (7,), (7,), repeats))

        def with_columns(shape: Shape) -> Shape:
            columns = shape.n | 1 if self.odd_columns else round_up(shape.n, 16)
            if choice.swapped and self.out_layout == "columns":
                return shape._replace(m=columns, n=shape.m)
            return shape._replace(n=columns)

        return [with_columns(shape) for shape in shapes]


def _types() -> Iterator[Case]:
    e4m3, e5m2 = "float8_e4m3fn", "float8_e5m2"
    for family, kernel in KERNELS.items():
        yield Case(kernel)
        yield Case(kernel, "int8", "uint8", odd_columns=True)
        yield Case(kernel, "uint8", "int8", epilogue="whole")
        yield Case(kernel, "uint8", "uint8", epilogue="zero_points")
        yield Case(kernel, "float16", "float16", "float16", odd_columns=True)
        yield Case(kernel, "bfloat16", "bfloat16", "float32")
        yield Case(kernel, e4m3, e5m2, "float32")
        yield Case(kernel, e5m2, e4m3, "bfloat16", option="fast_accum")
        tf32 = None if family == "simt" else "allow_tf32"
        yield Case(kernel, "float32", "float32", "float32", option=tf32)
        if family != "wgmma":
            yield Case(kernel, "float64", "float64", "float64")


def _layouts() -> Iterator[Case]:
    for family, kernel in KERNELS.items():
        # These are read in place where the family can, and otherwise repacked.
        yield Case(kernel, a_layout="columns", b_layout="rows")
        yield Case(kernel, a_layout="rows_aligned_to_4", b_layout="columns_aligned_to_8")
        yield Case(kernel, "bfloat16", "bfloat16", "float32", "columns", "rows")
        yield Case(kernel, a_layout="skewed_rows", b_layout="skewed_rows")
        yield Case(kernel, a_layout="stepped", b_layout="reversed")
        yield Case(kernel, a_layout="repeated", b_layout="skewed_columns")
        yield Case(kernel, "bfloat16", "bfloat16", "float32", "skewed_columns", "stepped")
        for out_layout in ("skewed_rows", "columns", "stepped", "reversed", "dense_rows"):
            yield Case(kernel, "int8", "uint8", out_layout=out_layout, odd_columns=True)
        if family != "wgmma":
            yield Case(kernel, "float64", "float64", "float64", "columns", "rows")
    yield Case(KERNELS["simt"], b_layout="rows")
    yield Case(KERNELS["simt"], a_layout="columns")
    yield Case(KERNELS["simt"], "float32", "float32", "float32", b_layout="rows")
    yield Case("wgmma_64x128x128_solo_cluster4x1", "float16", "float16", "float16", b_layout="rows")
    yield Case(
        KERNELS["mma"], "float32", "float32", "float32", "reversed", "rows", option="allow_tf32"
    )


def _epilogues() -> Iterator[Case]:
    for kernel in KERNELS.values():
        yield Case(kernel, "uint8", "int8", "uint8", epilogue="requantise")
        yield Case(kernel, "float16", "float16", "int8", epilogue="quantise", odd_columns=True)
    results = cycle(("float32", "bfloat16", "float8_e4m3fn", "float16", "float8_e5m2"))
    for activation, kernel, out in zip(ACTIVATIONS, cycle(KERNELS.values()), results):
        yield Case(kernel, out=out, epilogue="linear", activation=activation)
    wide = "float64"
    yield Case(KERNELS["mma"], wide, wide, wide, epilogue="residual", activation="gelu")


def _splits_and_swaps() -> Iterator[Case]:
    for kernel in KERNELS.values():
        yield Case(f"{kernel}_split3")
        yield Case(f"{kernel}_swapped", out_layout="columns")
    yield Case(f"{KERNELS['mma']}_split2", "float64", "float64", "float64")
    yield Case(
        "wgmma_64x64x256_solo_cluster4x1_swapped",
        out="bfloat16",
        epilogue="linear",
        odd_columns=True,
    )
    for tile, out in (("128x144", "int8"), ("128x256", "bfloat16"), ("256x112", "int32")):
        yield Case(f"wgmma_{tile}x128_cooperative_cluster2x1_swapped", out=out, epilogue="whole")
    yield Case(
        "wgmma_128x208x128_cooperative_cluster1x2_swapped", "bfloat16", "bfloat16", "bfloat16"
    )
    yield Case(
        "wgmma_16x64x256_solo_swapped_split2", "uint8", "int8", "int8", epilogue="requantise"
    )
    for schedule in ("pingpong_cluster2x1", "cooperative_cluster1x2"):
        kernel = f"wgmma_128x128x128_{schedule}"
        yield Case(f"{kernel}_split3", "bfloat16", "bfloat16", "float32", "columns", "rows")
    for kernel in (
        "128x128x128_pingpong",
        "256x80x128_cooperative_swapped_placed",
        "64x88x256_solo_cluster4x1_swapped_placed",
    ):
        yield Case(f"wgmma_{kernel}", "float8_e4m3fn", "float8_e4m3fn", "bfloat16")


def _narrow_last_subtiles() -> Iterator[Case]:
    """Widths that are no whole number of stored subtiles, through every way of storing."""
    halves = ("bfloat16", "bfloat16", "bfloat16")
    yield Case("wgmma_128x216x128_cooperative_cluster2x1_placed", *halves, epilogue="linear")
    yield Case("wgmma_256x88x128_cooperative_cluster2x1_swapped", *halves)
    yield Case("wgmma_192x168x128_cooperative_cluster1x2", *halves, odd_columns=True)
    yield Case("wgmma_192x176x128_cooperative_cluster2x1_swapped", out="int8", epilogue="linear")
    yield Case("wgmma_64x40x256_solo_cluster2x1", *halves, out_layout="stepped")
    yield Case("wgmma_64x72x256_solo_cluster4x1", *halves, epilogue="residual")


def _pairs_with_wide_tiles() -> Iterator[Case]:
    yield Case("wgmma_128x128x128_cooperative_placed", odd_columns=True)
    halves, e4m3 = ("bfloat16", "bfloat16", "bfloat16"), "float8_e4m3fn"
    yield Case("wgmma_128x208x128_cooperative_cluster1x2_swapped_placed", *halves)
    yield Case("wgmma_256x96x128_cooperative_cluster1x2", e4m3, e4m3, "float32")


def _narrow_weights() -> Iterator[Case]:
    f16, bf16 = "float16", "bfloat16"
    for kernel in WEIGHT_ONLY_KERNELS:
        yield Case(kernel, bf16, "int4", bf16, blocks="128x1")
        yield Case(kernel, f16, "uint4", "float32", epilogue="residual", blocks="32x1")
        yield Case(kernel, bf16, "uint8", bf16, epilogue="linear", odd_columns=True)
        yield Case(kernel, f16, "float8_e4m3fn", f16, b_layout="rows", blocks="128x128")
    simt, mma, wgmma = WEIGHT_ONLY_KERNELS[:3]
    yield Case(simt, bf16, "float8_e5m2", "int8", epilogue="quantise")
    yield Case(f"{mma}_split3", bf16, "uint4", bf16, "skewed_rows", blocks="64x1")
    yield Case(f"{wgmma}_split3", f16, "int8", f16, out_layout="columns", blocks="64x1")


def _block_scales() -> Iterator[Case]:
    e4m3, e5m2 = "float8_e4m3fn", "float8_e5m2"
    for kernel in KERNELS.values():
        yield Case(kernel, e4m3, e4m3, "bfloat16", blocks="128x128")
        yield Case(kernel, e5m2, e4m3, "float32", epilogue="residual", blocks="128x1")
        yield Case(f"{kernel}_split3", e4m3, e5m2, "float32", odd_columns=True, blocks="128x128")
    for name in (
        *("128x192x128_cooperative_cluster2x1", "256x112x128_cooperative_cluster2x1_swapped"),
        *("128x128x128_pingpong_placed", "64x48x256_solo_cluster4x1", "16x48x256_solo"),
    ):
        yield Case(f"wgmma_{name}", e4m3, e4m3, "bfloat16", blocks="128x128")


def _float32_parts() -> Iterator[Case]:
    for tiling in PARTS_TILINGS:
        yield Case(tiling.name + "_placed" * tiling.can_be_placed, *_SINGLES)
        if tiling.cluster_blocks == 1:
            yield Case(f"{tiling.name}_split3", *_SINGLES)
        if is_tall(tiling):
            yield Case(f"{tiling.name}_swapped", *_SINGLES, "stepped", "skewed_rows")
    for kernel in PARTS_KERNELS:
        yield Case(kernel, *_SINGLES, "columns", "rows", epilogue="residual", odd_columns=True)
    yield Case(KERNELS["mma"], *_SINGLES, "columns", "rows", option="allow_tf32")


def _direct() -> Iterator[Case]:
    """They read every layout in place."""
    for kernel in DIRECT_KERNELS:
        yield Case(kernel, *_SINGLES, "dense_rows", "dense_rows", "dense_rows", odd_columns=True)
        yield Case(kernel, "uint8", "int8", "uint8", "columns", "rows", epilogue="requantise")
        yield Case(kernel, "bfloat16", "bfloat16", "bfloat16", epilogue="linear", activation="silu")
        yield Case(kernel, *_DOUBLES, "stepped", "reversed", "columns", epilogue="residual")
    lone, along_k, along_both = DIRECT_KERNELS
    yield Case(lone, "float8_e4m3fn", "float8_e5m2", "float16", "repeated", "skewed_columns")
    yield Case(f"{along_k}_swapped_split3", "float16", "float16", "float32", "skewed_rows")
    yield Case(f"{along_both}_split3", "int8", "uint8", b_layout="rows", epilogue="whole")


def _unaligned() -> Iterator[Case]:
    """Small tiles of the mma family read these in place."""
    kernel, halves = KERNELS["mma"], ("float16", "float16", "float16")
    yield Case(kernel, *halves, "dense_rows", "dense_rows", "dense_rows", odd_columns=True)
    yield Case(kernel, *halves, "rows_aligned_to_4", "columns_aligned_to_8")
    yield Case(kernel, *halves, out_layout="rows_aligned_to_4")
    yield Case(kernel, *halves, out_layout="columns_aligned_to_8")
    yield Case(kernel, *_DOUBLES, "skewed_columns", "skewed_columns")
    yield Case(kernel, "float8_e4m3fn", "float8_e5m2", "float32", "skewed_rows", "skewed_columns")
    for thin in (
        *("mma_128x32x128_warp32x32", "mma_32x128x128_warp32x32_swapped_split3"),
        *("mma_16x64x128_warp16x16", "mma_64x16x128_warp16x16"),
    ):
        yield Case(thin, *halves, "skewed_columns", "skewed_rows")
        yield Case(thin, *_SINGLES, "skewed_columns", "skewed_rows")


def _complex() -> Iterator[Case]:
    singles, doubles = ((name, name, name) for name in ("complex64", "complex128"))
    small = "simt_32x64x128_warp32x16"
    for kernel in (small, KERNELS["mma"], DIRECT_KERNELS[-1]):
        for types in (singles, doubles):
            yield Case(kernel, *types, odd_columns=True)
            yield Case(f"{kernel}_split3", *types, "skewed_columns", "skewed_rows", "columns")
    yield Case(KERNELS["mma"], *doubles, "stepped", "reversed", "stepped")
    yield Case("mma_16x64x128_warp16x16", *doubles, "columns", "rows")
    yield Case("simt_64x16x64_warp32x16", *singles, "columns", "rows")
    yield Case(PARTS_KERNELS[-1], *singles, b_layout="rows")


def _default_products() -> Iterator[Case]:
    """Every tiling that gemm may pick, in each of its forms. Types and epilogues take turns."""
    halves = ("bfloat16", "bfloat16", "bfloat16")
    variants = cycle(
        (
            Case(""),
            Case("", *halves),
            Case("", out="bfloat16", epilogue="linear"),
            Case("", odd_columns=True),
            Case("", "float16", "float16", "float32", epilogue="residual"),
        )
    )
    turned = cycle((Case("", out="bfloat16", epilogue="linear"), Case("", *halves)))
    narrow = Case("", "bfloat16", "int4", "float32", blocks="128x1")
    for tiling in DEFAULT_TILINGS:
        placed = "_placed" * tiling.can_be_placed
        if tiling.converts_weights:
            yield replace(narrow, kernel=tiling.name + placed)
            if tiling.cluster_blocks == 1:
                yield replace(narrow, kernel=f"{tiling.name}_split3")
            continue
        if tiling.is_slim:
            yield Case(tiling.name, "float16", "float16", "float32", "columns", "rows")
            yield Case(f"{tiling.name}_split3", *halves)
            continue
        # A split kernel stores bare sums, so that case and the plain one need one compile.
        if tiling.cluster_blocks == 1:
            yield Case(tiling.name + placed)
            yield Case(f"{tiling.name}_split3")
        else:
            yield replace(next(variants), kernel=tiling.name + placed)
        if is_tall(tiling):
            yield replace(next(turned), kernel=f"{tiling.name}_swapped")


def _default_direct() -> Iterator[Case]:
    """Swapping changes only their arguments. The split case runs the plain one's kernel."""
    for tiling in DIRECT_TILINGS:
        b_layout = "rows" if tiling.n > 4 else "columns"
        split = "_split3" * (tiling.k_bytes >= 128)
        yield Case(tiling.name + split, *_SINGLES, b_layout=b_layout)


def _default_layers() -> Iterator[Case]:
    """Every tiling that conv2d, grouped_gemm and gated_gemm may pick."""
    yield Case(NARROW.name, operation="conv2d")
    yield Case(NARROW.name, "float16", "float16", "float16", operation="conv2d")
    for tiling in DEFAULT_TILINGS:
        if tiling.is_slim:
            continue
        case = Case(tiling.name)
        if tiling.converts_weights:
            case = replace(case, a="bfloat16", out="float32")
        elif tiling.cluster[1] == 1:
            yield replace(case, operation="conv2d")
        if tiling.cluster[0] == 1:
            yield replace(case, operation="grouped_gemm")
        if tiling.has_room_for_two_weights:
            yield replace(case, out="float32", activation="relu", operation="gated_gemm")


@cache
def listed_cases() -> tuple[Case, ...]:
    """Those that are about types, layouts and epilogues, and not about the catalog."""
    groups = (
        _types(),
        _layouts(),
        _epilogues(),
        _splits_and_swaps(),
        _narrow_last_subtiles(),
        _pairs_with_wide_tiles(),
        _narrow_weights(),
        _block_scales(),
        _float32_parts(),
        _direct(),
        _unaligned(),
        _complex(),
    )
    return tuple(dict.fromkeys(case for group in groups for case in group))


@cache
def all_cases() -> tuple[Case, ...]:
    """For every device; `Case.runs_on` says which of them one can do."""
    return tuple(
        dict.fromkeys(
            (*listed_cases(), *_default_products(), *_default_direct(), *_default_layers())
        )
    )


def case_named(name: str) -> Case | None:
    """Any kernel may take a listed case's place, so a name outlasts changes to the catalog."""
    kernel = name.partition("-")[0]
    try:
        parse_choice(kernel)
    except ArgumentValueError:
        return None
    renamed = (replace(case, kernel=kernel) for case in all_cases())
    return next((case for case in renamed if case.name == name), None)
