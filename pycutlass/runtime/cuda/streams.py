"""Ordering between streams, and keeping arrays alive for work that is still queued."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pycutlass.runtime.cuda.api import checked, cu

# Past this many unfinished calls the host waits, or dropped arrays would pile up without bound.
MOST_PENDING_CALLS = 32


def is_capturing(stream: int) -> bool:
    idle = cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
    return bool(checked(cu.cuStreamIsCapturing(stream)) != idle)


@contextmanager
def despite_capture() -> Iterator[None]:
    """Allow set-up calls that CUDA would refuse while a graph is being captured."""
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = checked(cu.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        checked(cu.cuThreadExchangeStreamCaptureMode(previous))


def _recorded_event(stream: int) -> Any:
    event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    checked(cu.cuEventRecord(event, stream))
    return event


def make_wait(waiting: int, working: int) -> None:
    """Later work on `waiting` starts after what is now queued on `working`."""
    if waiting != working and not is_capturing(waiting) and not is_capturing(working):
        event = _recorded_event(working)
        checked(cu.cuStreamWaitEvent(waiting, event, 0))
        checked(cu.cuEventDestroy(event))


class Keeper:
    """Holds objects until a stream has passed a point. It lets go during later calls."""

    def __init__(self) -> None:
        self._pending: deque[tuple[Any, object]] = deque()
        self._lock = threading.Lock()

    def keep(self, owners: object, stream: int) -> None:
        # A graph's inputs are the caller's to keep, for as long as it may be replayed.
        if not is_capturing(stream):
            self._pending.append((_recorded_event(stream), owners))
            self.release_finished()

    def release_finished(self) -> None:
        released = []  # dropped on return, since their finalisers may call back in here
        with self._lock:
            while self._pending:
                event = self._pending[0][0]
                if len(self._pending) > MOST_PENDING_CALLS:
                    checked(cu.cuEventSynchronize(event))
                elif cu.cuEventQuery(event)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
                    break
                released.append(self._pending.popleft())
                checked(cu.cuEventDestroy(event))
