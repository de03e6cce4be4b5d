"""The part of cublasLt.h that the race needs, through ctypes."""

import ctypes
import weakref
from contextlib import suppress
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from pycutlass.bench.race import Refusal
from pycutlass.model import types

DATA_TYPES = {
    types.FLOAT32: 0,
    types.FLOAT64: 1,
    types.FLOAT16: 2,
    types.INT8: 3,
    types.COMPLEX64: 4,
    types.COMPLEX128: 5,
    types.UINT8: 8,
    types.INT32: 10,
    types.BFLOAT16: 14,
    types.E4M3: 28,
    types.E5M2: 29,
}
COMPUTE_32F, COMPUTE_64F, COMPUTE_32I, COMPUTE_32F_FAST_TF32 = 68, 70, 72, 77
DESC_TRANSA, DESC_TRANSB, DESC_A_SCALE_POINTER, DESC_B_SCALE_POINTER = 3, 4, 17, 18
DESC_FAST_ACCUM = 25
LAYOUT_BATCH_COUNT, LAYOUT_STRIDED_BATCH_OFFSET = 5, 6
PREF_MAX_WORKSPACE_BYTES = 1
_REFUSALS = (7, 8, 15)  # INVALID_VALUE, ARCH_MISMATCH and NOT_SUPPORTED

_SET_ATTRIBUTE = [c_void_p, c_int, c_void_p, c_size_t]
_ARGUMENT_TYPES: dict[str, list[Any]] = {
    "Create": [c_void_p],
    "Destroy": [c_void_p],
    "MatmulDescCreate": [c_void_p, c_int, c_int],
    "MatmulDescDestroy": [c_void_p],
    "MatmulDescSetAttribute": _SET_ATTRIBUTE,
    "MatrixLayoutCreate": [c_void_p, c_int, c_uint64, c_uint64, c_int64],
    "MatrixLayoutDestroy": [c_void_p],
    "MatrixLayoutSetAttribute": _SET_ATTRIBUTE,
    "MatmulPreferenceCreate": [c_void_p],
    "MatmulPreferenceDestroy": [c_void_p],
    "MatmulPreferenceSetAttribute": _SET_ATTRIBUTE,
    "MatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, c_void_p, c_void_p],
    "Matmul": [*[c_void_p] * 14, c_size_t, c_void_p],
}


class HeuristicResult(ctypes.Structure):
    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspace_size", c_size_t),
        ("state", c_int),
        ("waves_count", ctypes.c_float),
        ("reserved", c_int * 4),
    )


def _open() -> ctypes.CDLL:
    """The copy that is loaded already or on the library path, else one from NVIDIA's wheels."""
    for soname in ("libcublasLt.so.13", "libcublasLt.so.12"):
        with suppress(OSError):
            return ctypes.CDLL(soname)
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
    except DynamicLibNotFoundError:
        raise OSError("libcublasLt was not found; run: pip install nvidia-cublas") from None


class Library:
    def __init__(self) -> None:
        self._library = library = _open()
        for name, argument_types in _ARGUMENT_TYPES.items():
            getattr(library, f"cublasLt{name}").argtypes = argument_types
        library.cublasLtGetStatusName.restype = ctypes.c_char_p
        library.cublasLtGetVersion.restype = c_size_t
        number = library.cublasLtGetVersion()
        self.version = f"{number // 10000}.{number // 100 % 100}.{number % 100}"

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"cublasLt{name}")(*arguments):
            reason = f"cublasLt{name}: {self._library.cublasLtGetStatusName(status).decode()}"
            raise Refusal(reason) if status in _REFUSALS else RuntimeError(reason)


class Handle:
    """What `cublasLt<kind>Create` makes. It can be passed to the library as it is."""

    def __init__(self, library: Library, kind: str, *arguments: int) -> None:
        self._library, self._kind, self._as_parameter_ = library, kind, c_void_p()
        library.call(f"{kind}Create", byref(self._as_parameter_), *arguments)
        weakref.finalize(self, library.call, f"{kind}Destroy", self._as_parameter_).atexit = False

    def set(self, attribute: int, value: Any) -> None:
        size = ctypes.sizeof(value)
        self._library.call(f"{self._kind}SetAttribute", self, attribute, byref(value), size)
