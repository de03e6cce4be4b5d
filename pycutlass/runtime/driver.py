"""The driver boundary: all that the library asks of a GPU, or of the emulator in its place."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from pycutlass.codegen.source import KernelSource
from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import DeviceError

TENSOR_MAP_BYTES = 128

Queue = Callable[[], int]  # queues one launch, and returns a status that is 0 for success


class Launch(ABC):
    """A loaded kernel with its grid. It copies its parameter struct from a host address."""

    __slots__ = ()

    @abstractmethod
    def fixed(self, parameters: int, stream: int) -> Queue:
        """It reads that address each time that it is called."""

    def error_for(self, status: int) -> Exception:
        return DeviceError(f"a launch failed with status {status}")

    def __call__(self, parameters: int, stream: int) -> None:
        if status := self.fixed(parameters, stream)():
            raise self.error_for(status)


class PixelWalk(NamedTuple):
    """Where an im2col map puts its windows' corners: from `lower` to `upper` past the last pixel.

    Each pair is x and then y.
    """

    lower: tuple[int, int]
    upper: tuple[int, int]
    steps: tuple[int, int]


class TensorMapShape(NamedTuple):
    """A four-dimensional tensor and the box that TMA moves, the contiguous dimension first.

    The box is `box[0]` elements by `box[1]` lines. Its lines, of 16, 32, 64 or 128 bytes, are
    swizzled in shared memory by the mode of that width (none for 16). With a `walk`, the tensor
    is a batch of channels-last images and the lines are pixels.
    """

    element_bytes: int
    extents: tuple[int, int, int, int]
    stride_bytes: tuple[int, int, int]
    box: tuple[int, int]
    round_to_tf32: bool = False
    walk: PixelWalk | None = None


class Driver(Hashable, Protocol):
    """One device. Addresses and streams are integers; stream 0 is the default stream.

    Call the other methods inside `activated()`.
    """

    info: DeviceInfo

    def activated(self) -> AbstractContextManager[object]:
        """Make the device current in this thread, and restore what was current afterwards."""

    def prepare(self, source: KernelSource, blocks: int, starts_early: bool = True) -> Launch:
        """Compile and load the kernel, or find it cached, and fix its grid.

        One that starts early may begin before the kernel ahead of it ends, on sm_90 and later.
        """

    def has_loaded(self, source: KernelSource) -> bool:
        """Whether `prepare` is known to need no compiler."""

    def precompile(self, source: KernelSource) -> None:
        """Fill the disk cache. Threads may call this in parallel."""

    def encode_tensor_map(self, shape: TensorMapShape, base: int) -> bytes:
        """The TENSOR_MAP_BYTES that describe the tensor at device address `base`.

        That address is their first 8 bytes, and no others depend on it.
        """

    def allocate(self, size: int, stream: int) -> int:
        """Memory aligned to 256 bytes, usable by work queued on `stream` from now on."""

    def free(self, address: int, stream: int) -> None:
        """Release memory once the work queued so far on `stream` is done."""

    def upload(self, address: int, data: NDArray[Any], stream: int) -> None:
        """Copy a C-contiguous array to the device. `data` may change once this returns."""

    def download(self, data: NDArray[Any], address: int, stream: int) -> None:
        """Fill a C-contiguous array from the device, and wait for it."""

    def synchronize(self, stream: int) -> None:
        """Wait for the work queued on `stream`."""

    def retain(self, owners: object, stream: int) -> None:
        """Keep `owners` alive until the work queued so far on `stream` is done."""

    def release(self, wait: bool = False) -> bool:
        """Let go of finished work's owners, or wait for all. Returns whether there were any."""
