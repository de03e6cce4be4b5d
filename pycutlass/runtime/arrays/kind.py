"""What the library needs to know about each framework's arrays."""

from abc import ABC, abstractmethod
from typing import Any

from pycutlass.model.types import DType, parse_type
from pycutlass.model.view import Number, View, alignment_of
from pycutlass.runtime.driver import Driver

# (kind, type, shape, strides, place, address % 16), in the framework's own terms. It is a plain
# tuple since every call builds one for each array. A place is a GPU's ordinal, a Driver, or None.
ArrayDescription = tuple["Kind", Any, tuple[int, ...], tuple[int, ...], Any, int]
Description = ArrayDescription | Number


class Kind(ABC):
    strides_count_elements = False

    @abstractmethod
    def describe(self, value: Any) -> tuple[Description, Any]:
        """What planning depends on, and what it does not: the address, or the data on the host."""

    def view(self, slot: str, description: ArrayDescription) -> View:
        _, spelling, shape, strides, _, skew = description
        dtype = parse_type(slot, spelling)
        unit = dtype.itemsize if self.strides_count_elements else 1
        return View(
            slot, dtype, tuple(shape), tuple(unit * step for step in strides), alignment_of(skew)
        )

    def is_writable(self, value: Any) -> bool:
        return True


class DeviceKind(Kind):
    # Whether memory freed on the framework's current stream is safe for work queued there.
    frees_in_stream_order = False
    # Whether memory that is freed during a graph's capture stays that graph's own.
    allocates_for_graphs = False

    def current_stream(self, place: Any) -> int:
        return 0

    def make_ready(self, value: Any, stream: int) -> None:
        """Order `stream` after whatever the framework has queued for this array."""

    @abstractmethod
    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        """A new row-major array that work on `stream` may write, and its address."""

    def publish(self, result: Any, driver: Driver, stream: int) -> Any:
        """What the caller gets for a new array, now that its work is queued."""
        return result


def dlpack_stream(stream: int) -> int:
    """DLPack spells the default stream 1."""
    return stream or 1
