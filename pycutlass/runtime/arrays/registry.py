"""From a value's Python type to the function that describes it. No framework is imported early."""

import numbers
import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from pycutlass.runtime.arrays.device_array import DEVICE_ARRAY, DeviceArray
from pycutlass.runtime.arrays.host import (
    FOREIGN_HOST,
    NUMPY,
    describe_complex,
    describe_integer,
    describe_real,
)
from pycutlass.runtime.arrays.kind import Description
from pycutlass.runtime.arrays.packed import PackedKind, PackedWeight

Describer = Callable[[Any], tuple[Description, Any]]

# The framework's module and class; our module and kind.
_FRAMEWORKS = (
    ("torch", "Tensor", "torch_kind", "TORCH"),
    ("cupy", "ndarray", "cupy_kind", "CUPY"),
    ("jax", "Array", "jax_kind", "JAX"),
    ("jax.core", "Tracer", "jax_kind", "JAX"),
    ("pycuda.gpuarray", "GPUArray", "gpuarray_kind", "GPUARRAY"),
)
_DLPACK_HOST_MEMORY = (1, 3)  # pageable and pinned


def _find_describer(python_type: type) -> Describer:
    if issubclass(python_type, numbers.Integral | np.bool_):
        return describe_integer
    if issubclass(python_type, numbers.Real):
        return describe_real
    if issubclass(python_type, numbers.Complex):
        return describe_complex
    if issubclass(python_type, np.ndarray | np.generic | list | tuple):
        return NUMPY.describe
    if python_type is DeviceArray:
        return DEVICE_ARRAY.describe
    if python_type is PackedWeight:
        return PackedKind.describe
    for framework, class_name, module, kind in _FRAMEWORKS:
        if issubclass(python_type, getattr(sys.modules.get(framework), class_name, ())):
            return _load(module, kind)
    return _describe_by_protocol


describer_for: Callable[[type], Describer] = lru_cache(maxsize=256)(_find_describer)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Complex | np.bool_)


def _load(module: str, kind: str) -> Describer:
    describer: Describer = getattr(import_module(f"{__package__}.{module}"), kind).describe
    return describer


def _describe_by_protocol(value: Any) -> tuple[Description, Any]:
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_HOST_MEMORY:
        return FOREIGN_HOST.describe(value)
    if hasattr(value, "__dlpack__"):
        return _load("protocol_kinds", "DLPACK")(value)
    if hasattr(value, "__cuda_array_interface__"):
        return _load("protocol_kinds", "ARRAY_INTERFACE")(value)
    if hasattr(value, "__array__"):
        return NUMPY.describe(value)
    raise TypeError("pass a NumPy, PyCUDA, PyTorch, CuPy or JAX array, or one that offers DLPack")
