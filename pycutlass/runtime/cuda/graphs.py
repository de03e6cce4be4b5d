"""A stream on which work is captured into CUDA graphs, and their replays are timed."""

import weakref
from collections.abc import Callable

from pycutlass.runtime.cuda.api import checked, cu


class Graph:
    """What `work` queues on `stream`. Calling it queues a replay there."""

    def __init__(self, stream: int, work: Callable[[], object]) -> None:
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(cu.cuStreamBeginCapture(stream, relaxed))
        try:
            work()
        finally:
            ended = cu.cuStreamEndCapture(stream)
        graph = checked(ended)
        weakref.finalize(self, cu.cuGraphDestroy, graph).atexit = False
        self._stream, self._executable = stream, checked(cu.cuGraphInstantiate(graph, 0))
        weakref.finalize(self, cu.cuGraphExecDestroy, self._executable).atexit = False

    def __call__(self) -> None:
        checked(cu.cuGraphLaunch(self._executable, self._stream))


class StreamTimer:
    """A `Timer` on `stream`, or on a new stream. The device's driver must be active."""

    def __init__(self, stream: int | None = None) -> None:
        if stream is None:
            stream = int(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            weakref.finalize(self, cu.cuStreamDestroy, stream).atexit = False
        self.stream = stream
        self._start, self._stop = (checked(cu.cuEventCreate(0)) for _ in range(2))
        for event in (self._start, self._stop):
            weakref.finalize(self, cu.cuEventDestroy, event).atexit = False

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        return Graph(self.stream, work)

    def seconds(self, graph: Callable[[], object], replays: int = 1) -> float:
        # An untimed replay keeps the GPU busy, or the clock would count the host's launch too.
        graph()
        checked(cu.cuEventRecord(self._start, self.stream))
        for _ in range(replays):
            graph()
        checked(cu.cuEventRecord(self._stop, self.stream))
        checked(cu.cuEventSynchronize(self._stop))
        return float(checked(cu.cuEventElapsedTime(self._start, self._stop))) / 1e3
