"""The named lists of work. Products' shapes are (M, N, K)."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any

from pycutlass.bench.case import Case, Matrix, block_fp8_layer, w4a16_layer, w8a16_layer
from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.scientific_suites import SCIENTIFIC_SUITES
from pycutlass.bench.workload import Workload
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.types import BFLOAT16, E4M3, FLOAT32, FLOAT64, INT8, INT32, DType

Shape = tuple[int, int, int]

HOST_SUITE = "host"
CUSTOM_SUITE = "custom"  # what problems given by flags are filed under

_RAGGED = [(4095, 4095, 4095), (4096, 4096, 4100), (2048, 50257, 768), (5124, 9124, 1760)]
# (N, K) of the fused QKV, attention output, fused gate and up, and down projections.
_LLAMA_8B = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
_QWEN_7B = ((4608, 3584), (3584, 3584), (37888, 3584), (3584, 18944))
_GEMMA_9B = ((8192, 3584), (3584, 4096), (28672, 3584), (3584, 14336))
_LLAMA_70B = ((10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672))
_OTHER_LAYERS = (
    *(_QWEN_7B[0], _QWEN_7B[2], _QWEN_7B[3]),
    *(_GEMMA_9B[0], _GEMMA_9B[1]),
    *(_LLAMA_70B[0], _LLAMA_70B[3]),
)
# Those of DeepSeek-V3's attention and experts, as DeepGEMM's own tests have them.
_DEEPSEEK = ((2112, 7168), (24576, 1536), (7168, 16384), (4096, 7168), (7168, 2048))
# ResNet-50's: channels, side, filters, the filter's side and stride.
_RESNET = (
    *((3, 224, 64, 7, 2), (64, 56, 64, 3, 1), (64, 56, 256, 1, 1), (128, 28, 128, 3, 1)),
    *((256, 28, 256, 3, 2), (256, 14, 256, 3, 1), (1024, 14, 256, 1, 1), (512, 7, 512, 3, 1)),
)


def _cubes(*sides: int) -> list[Shape]:
    return [(side, side, side) for side in sides]


def _layers(*heights: int) -> list[Shape]:
    return [(m, n, k) for m in heights for n, k in _LLAMA_8B]


def _other_layers(*heights: int) -> list[Shape]:
    return [(m, n, k) for m, (n, k) in zip(heights, _OTHER_LAYERS, strict=True)]


def _cases(
    shapes: Iterable[Shape], dtype: DType, result: DType, b_order: str = "column", **epilogue: Any
) -> tuple[Case, ...]:
    matrices = Matrix(dtype), Matrix(dtype, b_order), Matrix(result)
    return tuple(Case(*shape, *matrices, **epilogue) for shape in shapes)


def _w8a8(shapes: Iterable[Shape]) -> tuple[Case, ...]:
    return _cases(shapes, INT8, BFLOAT16, scale_a="vector", scale_b="vector", bias=BFLOAT16)


def _fp8(shapes: Iterable[Shape], fast_accum: bool = False) -> tuple[Case, ...]:
    return _cases(shapes, E4M3, BFLOAT16, scale_a="scalar", scale_b="scalar", fast_accum=fast_accum)


def _w4a16(shapes: Iterable[Shape]) -> tuple[Case, ...]:
    return tuple(starmap(w4a16_layer, shapes))


def _w8a16(shapes: Iterable[Shape]) -> tuple[Case, ...]:
    return tuple(starmap(w8a16_layer, shapes))


def _block_fp8(*heights: int) -> tuple[Case, ...]:
    return tuple(block_fp8_layer(m, n, k) for m in heights for n, k in _DEEPSEEK)


GEMM_SUITES = {
    "int8": _cases(_cubes(1024, 2048, 4096, 8192), INT8, INT32),
    "int8-nn": _cases(_cubes(4096, 8192), INT8, INT32, "row"),
    "int8-ragged": _cases(_RAGGED, INT8, INT32),
    "w8a8-prefill": _w8a8(_layers(512, 4096)),
    "w8a8-decode": _w8a8(_layers(1, 16, 128)),
    "bf16": _cases(_cubes(1024, 2048, 4096, 8192) + _layers(4096), BFLOAT16, BFLOAT16),
    "bf16-ragged": _cases(_RAGGED, BFLOAT16, BFLOAT16),
    "fp8": _fp8(_cubes(2048, 4096, 8192)),
    "fp8-fast": _fp8(_cubes(2048, 4096, 8192), fast_accum=True),
    "float32": _cases(_cubes(4096), FLOAT32, FLOAT32, "row"),
    "tf32": _cases(_cubes(4096), FLOAT32, FLOAT32, "row", allow_tf32=True),
    "float64": _cases(_cubes(4096), FLOAT64, FLOAT64, "row"),
    "w4a16-decode": _w4a16(_layers(1, 16)),
    "w4a16-middle": _w4a16(_layers(128)),
    "w4a16-prefill": _w4a16(_layers(512, 4096)),
    "w8a16-decode": _w8a16(_layers(1, 16)),
    "block-fp8-decode": _block_fp8(64, 128),
    "block-fp8-prefill": _block_fp8(4096),
    "w8a8-prefill-other": _w8a8(_other_layers(777, 1023, 1531, 3001, 2049, 383, 641)),
    "w8a8-decode-other": _w8a8(_other_layers(3, 7, 33, 97, 1, 57, 19)),
    "int8-other": _cases(_other_layers(1531, 641, 3001, 777, 4099, 1023, 383), INT8, INT32),
    "bf16-other": _cases(_other_layers(3001, 383, 777, 1531, 2049, 641, 1023), BFLOAT16, BFLOAT16),
    "fp8-other": _fp8(_other_layers(2049, 777, 1023, 4099, 1531, 3001, 641)),
    "w4a16-decode-other": _w4a16(_other_layers(3, 7, 33, 97, 1, 57, 19)),
    "w4a16-prefill-other": _w4a16(_other_layers(777, 1023, 1531, 3001, 2049, 383, 641)),
    # The peers want block scales in columns of whole 16 bytes, so these M are multiples of 4.
    "block-fp8-other": tuple(
        starmap(block_fp8_layer, _other_layers(2052, 36, 1020, 100, 12, 3004, 644))
    ),
    HOST_SUITE: _cases(_cubes(64), BFLOAT16, BFLOAT16),
}
SUITES: dict[str, tuple[Workload, ...]] = {
    **GEMM_SUITES,
    "conv": tuple(ConvCase(64, *layer) for layer in _RESNET),
    "grouped": (
        GroupedCase(8, 8192, 14336, 4096),
        GroupedCase(64, 8192, 1408, 2048),
        GroupedCase(128, 1024, 1536, 2048),
    ),
    "block-fp8-grouped": (
        GroupedCase(8, 8192, 14336, 4096, E4M3, even=True),
        GroupedCase(64, 8192, 1408, 2048, E4M3, even=True),
        GroupedCase(8, 32768, 4096, 7168, E4M3, even=True),
        GroupedCase(8, 32768, 7168, 2048, E4M3, even=True),
    ),
    "conv-other": (
        ConvCase(17, 128, 56, 256, 3, 1),
        ConvCase(9, 192, 80, 384, 3, 2),
        ConvCase(33, 48, 35, 64, 5, 1),
        ConvCase(65, 576, 14, 96, 1, 1),
    ),
    "grouped-other": (
        GroupedCase(32, 4099, 2880, 2880),
        GroupedCase(64, 16001, 1024, 2048),
        GroupedCase(16, 777, 4096, 6400),
        GroupedCase(128, 97, 2048, 768),
    ),
    **SCIENTIFIC_SUITES,
}
GROUPS = {
    "wide": ("float32", "tf32", "float64"),
    "w4a16": ("w4a16-decode", "w4a16-middle", "w4a16-prefill"),
    "block-fp8": ("block-fp8-decode", "block-fp8-prefill", "block-fp8-grouped"),
    "other": tuple(name for name in GEMM_SUITES if name.endswith("-other")),
    "scientific": tuple(name for name in SCIENTIFIC_SUITES if name != "sweep"),
    "gemm": tuple(GEMM_SUITES),
    "all": tuple(SUITES),
}


def named_suites(names: Iterable[str]) -> dict[str, tuple[Workload, ...]]:
    """In the order asked for, each once."""
    chosen = [member for name in names for member in GROUPS.get(name, (name,))]
    for name in chosen:
        if name not in SUITES:
            known = ", ".join([*SUITES, *GROUPS])
            raise ArgumentValueError(f"there is no suite {name!r}; use one of {known}")
    return {name: SUITES[name] for name in chosen}
