"""Getting a call's arrays onto its stream and device, and keeping them there long enough."""

from collections.abc import Mapping
from types import TracebackType
from typing import Any

import numpy as np

from pycutlass.model.types import DType
from pycutlass.ops.operands import stream_handle
from pycutlass.runtime.arrays.host import HostKind, in_memory_order
from pycutlass.runtime.arrays.kind import ArrayDescription, DeviceKind
from pycutlass.runtime.driver import Driver


class Transfer:
    """A context for one call. The first device array leads: its framework gives the stream."""

    def __init__(
        self,
        driver: Driver,
        arrays: Mapping[str, ArrayDescription],
        values: Mapping[str, Any],
        stream: Any,
    ) -> None:
        self._driver, self._values = driver, values
        self._kinds = {name: description[0] for name, description in arrays.items()}
        self._held = [
            values[name] for name, kind in self._kinds.items() if not isinstance(kind, HostKind)
        ]
        on_device = [name for name, kind in self._kinds.items() if isinstance(kind, DeviceKind)]
        self._temporaries: list[int] = []
        self._lead = lead = self._kinds[on_device[0]] if on_device else None
        own = lead.current_stream(arrays[on_device[0]][4]) if isinstance(lead, DeviceKind) else 0
        self.stream = own if stream is None else stream_handle(stream)

    def __enter__(self) -> "Transfer":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        for address in self._temporaries:
            self._driver.free(address, self.stream)
        if self._held:
            self._driver.retain(self._held, self.stream)

    def temporary(self, size: int) -> int:
        self._temporaries.append(self._driver.allocate(size, self.stream))
        return self._temporaries[-1]

    def address_of(self, name: str, word: Any) -> int:
        """Where work on the stream finds this array."""
        kind = self._kinds[name]
        # Whoever names a stream orders it with their own framework's work.
        if isinstance(kind, DeviceKind) and not (kind is self._lead and kind.frees_in_stream_order):
            kind.make_ready(self._values[name], self.stream)
        if not isinstance(kind, HostKind):
            return int(word)
        address = self.temporary(word.nbytes)
        if name != "out":
            self._driver.upload(address, in_memory_order(word), self.stream)
        return address

    def empty_like(self, name: str, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        """A new array of the same kind as this operand, and where the device is to write it."""
        kind = self._kinds[name]
        if not isinstance(kind, DeviceKind):
            address = self.temporary(int(np.prod(shape, dtype=object)) * dtype.itemsize)
            return np.empty(shape, dtype), address
        array, address = kind.empty(self._values[name], shape, dtype, self._driver, self.stream)
        # Its memory may still be in use by what the framework has queued.
        kind.make_ready(array, self.stream)
        self._held.append(array)
        return array, address

    def publish(self, name: str, array: Any, address: int) -> Any:
        """The caller's form of an array from `empty_like`, whose work is now queued."""
        kind = self._kinds[name]
        if isinstance(kind, DeviceKind):
            return kind.publish(array, self._driver, self.stream)
        assert isinstance(kind, HostKind)
        self._driver.download(array, address, self.stream)
        return kind.from_numpy(array, self._values[name])

    def write_back(self, word: Any, address: int) -> Any:
        """`out`, filled in from the device if it is on the host."""
        kind, out = self._kinds["out"], self._values["out"]
        if isinstance(kind, HostKind):
            self._driver.download(in_memory_order(word), address, self.stream)
            if not np.may_share_memory(word, target := kind.to_numpy(out)):
                target[...] = word
        return out
