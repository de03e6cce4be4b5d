"""Arrays in host memory, which are copied to the device and back, and plain numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.model.view import Number
from pycutlass.runtime.arrays.kind import ArrayDescription, Description, Kind

_NUMBERS = {
    (is_integer, value): Number(is_integer, value == 0, value == 1)
    for is_integer in (False, True)
    for value in (0, 1, None)
}


def describe_integer(value: Any) -> tuple[Description, int]:
    return _NUMBERS.get((True, value)) or _NUMBERS[True, None], int(value)


def describe_real(value: Any) -> tuple[Description, float]:
    return _NUMBERS.get((False, value)) or _NUMBERS[False, None], float(value)


def describe_complex(value: Any) -> tuple[Description, complex]:
    return Number(False, bool(value == 0), bool(value == 1), is_complex=True), complex(value)


class HostKind(Kind):
    """NumPy's arrays. Subclasses convert other frameworks' to and from them."""

    def to_numpy(self, value: Any) -> NDArray[Any]:
        """Sharing the value's memory."""
        if np.ma.is_masked(value):
            raise TypeError("its mask would be ignored; pass its .filled(0)")
        return np.asarray(value)

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return array

    def is_writable(self, value: Any) -> bool:
        return not isinstance(value, list | tuple) and self.to_numpy(value).flags.writeable

    def describe(self, value: Any) -> tuple[ArrayDescription, NDArray[Any]]:
        array = self.to_numpy(value)
        compact = _compacted(array)
        strides = tuple(
            step if size == full else 0
            for step, size, full in zip(compact.strides, compact.shape, array.shape, strict=True)
        )
        return (self, compact.dtype, array.shape, strides, None, 0), compact


class ForeignHostKind(HostKind):
    """Anything else that offers host memory through DLPack."""

    def to_numpy(self, value: Any) -> NDArray[Any]:
        return np.from_dlpack(value)


def in_memory_order(compact: NDArray[Any]) -> NDArray[Any]:
    """A C-contiguous view of the array, if its elements leave no gaps and run forwards."""
    return compact.transpose(sorted(range(compact.ndim), key=lambda axis: -compact.strides[axis]))


def _compacted(array: NDArray[Any]) -> NDArray[Any]:
    """Each element once, without gaps, in native byte order, and in the array's own layout."""
    distinct = array[(*(slice(None if step else 1) for step in array.strides), ...)]
    if distinct.dtype.isnative and in_memory_order(distinct).flags.c_contiguous:
        return distinct
    dtype = distinct.dtype if distinct.dtype.isnative else distinct.dtype.newbyteorder()
    return distinct.astype(dtype, order="K")


NUMPY = HostKind()
FOREIGN_HOST = ForeignHostKind()
