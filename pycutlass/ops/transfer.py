"""Getting a call's arrays onto its stream and device, and keeping them there long enough."""

from collections.abc import Callable, Mapping
from functools import partial
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from pycutlass.model.errors import DeviceMemoryError
from pycutlass.model.function import is_result
from pycutlass.model.types import DType
from pycutlass.model.view import View
from pycutlass.ops.operands import stream_handle
from pycutlass.runtime.arrays.host import HostKind, in_memory_order
from pycutlass.runtime.arrays.kind import ArrayDescription, DeviceKind, Kind, StreamKind
from pycutlass.runtime.driver import Driver

Allocation = TypeVar("Allocation")


class Transfer:
    """A context for one call. The first device array leads: its framework gives the stream.

    Every other framework's work is ordered before the call, and after it.
    """

    def __init__(
        self,
        driver: Driver,
        arrays: Mapping[str, ArrayDescription],
        values: Mapping[str, Any],
        stream: Any,
    ) -> None:
        self._driver, self._values = driver, values
        self._kinds = {name: description[0] for name, description in arrays.items()}
        on_device = [name for name, kind in self._kinds.items() if isinstance(kind, DeviceKind)]
        self._lead = lead = self._kinds[on_device[0]] if on_device else None
        own = lead.current_stream(arrays[on_device[0]][4]) if isinstance(lead, DeviceKind) else 0
        self._is_named = stream is not None
        self.stream = stream_handle(stream) if self._is_named else own
        self._temporaries: list[int] = []
        self._borrowed: list[tuple[Kind, Any, object, bool]] = []  # with its owner; is it written?

    def __enter__(self) -> "Transfer":
        self._driver.release()
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        for address in self._temporaries:
            self._driver.free(address, self.stream)
        held = []
        for kind, value, owner, is_written in self._borrowed:
            # Whoever names a stream orders their own framework's later work, if they can.
            is_callers = self._is_named and kind is self._lead and isinstance(kind, StreamKind)
            if isinstance(kind, DeviceKind) and not is_callers:
                kind.give_back(value, self.stream, is_written)
            if not self._outlives_the_work(kind, value):
                held.append(owner)
        if held:
            self._driver.retain(held, self.stream)

    def _outlives_the_work(self, kind: Kind, value: Any) -> bool:
        """Whether its memory is safe from reuse, even if the caller drops it at once."""
        if isinstance(kind, DeviceKind) and kind.frees_in_stream_order and not self._is_named:
            return True
        return kind.lend(value, self.stream)

    def _allocated(self, allocate: Callable[[], Allocation]) -> Allocation:
        """Arrays that are held only for queued work may be all that is in the way."""
        try:
            return allocate()
        except DeviceMemoryError:
            if not self._driver.release(wait=True):
                raise
        return allocate()

    def temporary(self, size: int) -> int:
        self._temporaries.append(self._allocated(partial(self._driver.allocate, size, self.stream)))
        return self._temporaries[-1]

    def address_of(self, name: str, word: Any) -> int:
        """Where work on the stream finds this array."""
        kind, value = self._kinds[name], self._values[name]
        if isinstance(kind, HostKind):
            address = self.temporary(word.nbytes)
            if not is_result(name):
                self._driver.upload(address, in_memory_order(word), self.stream)
            return address
        address, owner = int(word), value
        # PyTorch's and CuPy's own work is on this stream, or else the caller has ordered it.
        if isinstance(kind, DeviceKind) and not (kind is self._lead and kind.frees_in_stream_order):
            address, owner = kind.borrow(value, address, self.stream)
        self._borrowed.append((kind, value, owner, is_result(name)))
        return address

    def to_host(self, view: View, word: Any) -> Any:
        """The values of the array that has this view, for which it waits."""
        if isinstance(self._kinds[view.slot], HostKind):
            return word
        memory = np.empty(len(view.span), np.uint8)
        if view.size:
            self._driver.download(
                memory, self.address_of(view.slot, word) + view.span.start, self.stream
            )
        return np.ndarray(view.shape, view.dtype, memory, -view.span.start, view.strides)

    def empty_like(self, name: str, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        """A new array of the same kind as this operand, and where the device is to write it."""
        kind = self._kinds[name]
        if not isinstance(kind, DeviceKind):
            address = self.temporary(int(np.prod(shape, dtype=object)) * dtype.itemsize)
            return np.empty(shape, dtype), address
        array, address = self._allocated(
            partial(kind.empty_on, self._values[name], shape, dtype, self._driver, self.stream)
        )
        self._borrowed.append((kind, array, array, True))
        return array, address

    def publish(self, name: str, array: Any, address: int) -> Any:
        """The caller's form of an array from `empty_like`, whose work is now queued."""
        kind = self._kinds[name]
        if not isinstance(kind, HostKind):
            return array
        self._driver.download(array, address, self.stream)
        return kind.from_numpy(array, self._values[name])

    def write_back(self, name: str, word: Any, address: int) -> Any:
        """A result that was given, filled in from the device if it is on the host."""
        kind, out = self._kinds[name], self._values[name]
        if isinstance(kind, HostKind):
            self._driver.download(in_memory_order(word), address, self.stream)
            if not np.may_share_memory(word, target := kind.to_numpy(out)):
                target[...] = word
        return out
