"""A rig of PyTorch's tensors, current stream and graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch

from pycutlass.bench.case import Layout
from pycutlass.bench.rig import Rig, Storage
from pycutlass.bench.spacer import SPACER_FLOATS
from pycutlass.model.errors import DeviceMemoryError
from pycutlass.runtime.cuda.graphs import StreamTimer
from pycutlass.runtime.driver import Driver


class TorchTimer(StreamTimer):
    """On PyTorch's current stream. Graphs never run at once, so they share one memory pool."""

    def __init__(self) -> None:
        super().__init__(torch.cuda.current_stream().cuda_stream)
        self._pool = torch.cuda.graph_pool_handle()
        # PyTorch retires a pool with its last graph, so one graph stays for as long as the timer.
        self._keeper = self.capture(lambda: torch.zeros(1, device="cuda"))

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        # `torch.cuda.graph` would also synchronise and empty the allocator's cache each time.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._pool, capture_error_mode="relaxed")
        try:
            work()
        finally:
            graph.capture_end()
        replay: Callable[[], object] = graph.replay
        return replay


class TorchRig(Rig):
    has_torch = True

    def allocate(self, size: int) -> Storage:
        try:
            tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            raise DeviceMemoryError(
                f"{self.driver.info.name} has no room for {size:,} more bytes of operands; free "
                "some memory, or use smaller shapes"
            ) from None
        return Storage(tensor, tensor.data_ptr())

    def window(self, storage: Storage, offset: int, layout: Layout) -> Any:
        flat = storage.owner[offset : offset + layout.nbytes]
        strides = [step // layout.dtype.itemsize for step in layout.strides]
        return flat.view(getattr(torch, layout.dtype.name)).as_strided(layout.shape, strides)

    def placement(self) -> dict[str, Any]:
        return {"device": self.driver}

    @cached_property
    def spacer(self) -> Callable[[], object]:
        return partial(torch.zeros(SPACER_FLOATS, device="cuda").add_, 1)


@contextmanager
def open_torch_rig(driver: Driver) -> Iterator[Rig]:
    with torch.cuda.device(driver.info.label), torch.cuda.stream(torch.cuda.Stream()):
        yield TorchRig(driver, TorchTimer())
