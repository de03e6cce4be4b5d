"""Where a race is run: a device, a stream with its timer, and one kind of array."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from pycutlass.bench.case import Layout
from pycutlass.bench.spacer import copying_spacer
from pycutlass.runtime.arrays.device_array import Buffer, DeviceArray
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.timing import Timer, new_timer, require_real_time


class Storage(NamedTuple):
    owner: Any
    address: int


class Rig:
    """With the library's own arrays, which need no framework."""

    has_torch = False

    def __init__(self, driver: Driver, timer: Timer) -> None:
        self.driver, self.timer = driver, timer

    def allocate(self, size: int) -> Storage:
        buffer = Buffer(self.driver, size)
        return Storage(buffer, buffer.address)

    def window(self, storage: Storage, offset: int, layout: Layout) -> Any:
        """An array that starts `offset` bytes into the storage."""
        return DeviceArray(storage.owner, *layout, offset)

    def placement(self) -> dict[str, Any]:
        """The arguments that put gemm on this rig's device and stream."""
        return {"device": self.driver, "stream": self.timer.stream}

    @cached_property
    def spacer(self) -> Callable[[], object]:
        """Queues a small ordinary kernel. Fetch it before a capture, since that allocates."""
        return copying_spacer(self.driver, self.timer.stream)

    def wait(self) -> None:
        self.driver.synchronize(self.timer.stream)


def _torch_drives_gpus() -> bool:
    try:
        import torch
    except (ImportError, OSError):
        return False
    return bool(torch.cuda.is_available())


@contextmanager
def open_rig(driver: Driver) -> Iterator[Rig]:
    """With PyTorch's tensors and graphs where it is installed, as its users would run."""
    require_real_time(driver)
    with driver.activated():
        if _torch_drives_gpus():
            from pycutlass.bench.torch_rig import open_torch_rig

            with open_torch_rig(driver) as rig:
                yield rig
        else:
            yield Rig(driver, new_timer(driver))
