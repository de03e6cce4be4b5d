"""What the library needs to know about each framework's arrays."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from pycutlass.model.types import DType, parse_type
from pycutlass.model.view import Number, View, alignment_of
from pycutlass.runtime.driver import Driver

# (kind, type, shape, strides, place, address % 16), in the framework's own terms. It is a plain
# tuple since every call builds one for each array. A place is a GPU's ordinal, a Driver, or None.
ArrayDescription = tuple["Kind", Any, tuple[int, ...], tuple[int, ...], Any, int]
Description = ArrayDescription | Number


class Conjugated(NamedTuple):
    """In place of a description's type, for a view that stands for its memory's conjugates."""

    dtype: Any


class Kind(ABC):
    strides_count_elements = False

    @abstractmethod
    def describe(self, value: Any) -> tuple[Description, Any]:
        """What planning depends on, and what it does not: the address, or the data on the host."""

    def view(self, slot: str, description: ArrayDescription) -> View:
        _, spelling, shape, strides, _, skew = description
        is_conjugate = isinstance(spelling, Conjugated)
        dtype = parse_type(slot, spelling.dtype if is_conjugate else spelling)
        unit = dtype.itemsize if self.strides_count_elements else 1
        strides = tuple(unit * step for step in strides)
        return View(
            slot, dtype, tuple(shape), strides, alignment_of(skew), is_conjugate=is_conjugate
        )

    def is_writable(self, value: Any) -> bool:
        return True

    def before_writing(self, value: Any) -> None:  # noqa: B027
        """Tell the framework that this array is about to be overwritten."""

    def lend(self, value: Any, stream: int) -> bool:
        """Have its allocator wait for `stream` before reusing it. Returns whether it will."""
        return False


class DeviceKind(Kind):
    # Whether memory freed on the framework's current stream is safe for work queued there.
    frees_in_stream_order = False
    # Whether memory that is freed during a graph's capture stays that graph's own.
    allocates_for_graphs = False

    def current_stream(self, place: Any) -> int:
        return 0

    def borrow(self, value: Any, address: int, stream: int) -> tuple[int, object]:
        """Order `stream` after the work queued on it. Returns its address, and what owns that."""
        return address, value

    def give_back(self, value: Any, stream: int, is_written: bool) -> None:
        """Order the framework's later work on this array after what `stream` has queued."""

    @abstractmethod
    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        """A new row-major array for work on the framework's current stream, and its address."""

    def empty_on(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        """The same, for work on `stream`."""
        array, address = self.empty(like, shape, dtype, driver, stream)
        # Its memory may still be in use by what the framework has queued.
        return array, self.borrow(array, address, stream)[0]


class StreamKind(DeviceKind):
    """A framework whose work on an array goes to a stream that can be named."""

    def stream_of(self, value: Any) -> int:
        return 0

    def borrow(self, value: Any, address: int, stream: int) -> tuple[int, object]:
        from pycutlass.runtime.cuda.streams import make_wait

        make_wait(stream, self.stream_of(value))
        return address, value

    def give_back(self, value: Any, stream: int, is_written: bool) -> None:
        from pycutlass.runtime.cuda.streams import make_wait

        make_wait(self.stream_of(value), stream)

    def empty_on(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        from pycutlass.runtime.cuda.streams import despite_capture

        with despite_capture():  # its allocator may have to call cudaMalloc
            return super().empty_on(like, shape, dtype, driver, stream)


def dlpack_stream(stream: int) -> int:
    """DLPack spells the default stream 1."""
    return stream or 1
