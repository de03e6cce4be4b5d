"""Element types. They are NumPy's, whose names are also the kernels' C++ types."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from pycutlass.model.errors import ArgumentTypeError

DType: TypeAlias = np.dtype[Any]

INT8, UINT8, INT16, INT32, INT64 = map(np.dtype, ("int8", "uint8", "int16", "int32", "int64"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
COMPLEX64, COMPLEX128 = map(np.dtype, ("complex64", "complex128"))
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
INT4: DType = np.dtype(ml_dtypes.int4)
UINT4: DType = np.dtype(ml_dtypes.uint4)

NIBBLES = (INT4, UINT4)  # only `pack` makes them, two to a byte
HALVES = (FLOAT16, BFLOAT16)
BYTE_INTEGERS: tuple[DType, ...] = (INT8, UINT8)
FLOAT8S = (E4M3, E5M2)
COMPLEXES: tuple[DType, ...] = (COMPLEX64, COMPLEX128)  # only gemm takes them
NARROW_WEIGHTS = (*NIBBLES, *BYTE_INTEGERS, *FLOAT8S)
INPUT_TYPES: tuple[DType, ...] = (*BYTE_INTEGERS, FLOAT16, BFLOAT16, *FLOAT8S, FLOAT32, FLOAT64)
RESULT_TYPES: tuple[DType, ...] = (INT32, *INPUT_TYPES)
INTEGER_TYPES: tuple[DType, ...] = (*BYTE_INTEGERS, INT16, INT32, INT64)
# In the order of VectorType in ptx/core/parameters.cuh.
VECTOR_TYPES: tuple[DType, ...] = (*INTEGER_TYPES, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
ADDEND_TYPES = (*VECTOR_TYPES, *FLOAT8S)

_SHORT_NAMES = {"float8_e4m3": E4M3, "e4m3": E4M3, "e5m2": E5M2}


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype in NIBBLES


def is_weight_only(a: DType, b: DType) -> bool:
    return a in HALVES and b in NARROW_WEIGHTS


def real_type(dtype: DType) -> DType:
    """Of each half of a complex number."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}[dtype]


def accumulator_type(dtype: DType) -> DType:
    return INT32 if is_integer(dtype) else dtype if dtype.itemsize >= 4 else FLOAT32


def list_names(dtypes: Iterable[DType]) -> str:
    return ", ".join(dtype.name for dtype in dtypes)


def parse_type(argument: str, spelling: Any) -> DType:
    """The type that a name, or a NumPy, JAX or PyTorch type, stands for."""
    if type(spelling).__module__ == "torch":
        spelling = str(spelling).removeprefix("torch.")
    if isinstance(spelling, str) and spelling in _SHORT_NAMES:
        return _SHORT_NAMES[spelling]
    try:
        dtype: DType = np.dtype(spelling)
    except (TypeError, ValueError, SyntaxError):
        raise ArgumentTypeError(
            f"{argument} has the unknown type {spelling!r}; use one of {list_names(RESULT_TYPES)}"
        ) from None
    return dtype if dtype.isnative else dtype.newbyteorder()
