"""Ordering between streams, and keeping arrays alive for work that is still queued."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pycutlass.runtime.cuda.api import checked, cu

_DEFAULT_STREAMS = {0, 1}  # the second is CU_STREAM_LEGACY


def is_capturing(stream: int) -> bool:
    idle = cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
    return bool(checked(cu.cuStreamIsCapturing(stream)) != idle)


@contextmanager
def despite_capture() -> Iterator[None]:
    """Allow calls that would otherwise spoil a graph which any thread is capturing."""
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = checked(cu.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        checked(cu.cuThreadExchangeStreamCaptureMode(previous))


def mark(stream: int) -> Any:
    """An event after what is now queued there, or None if a graph is capturing that."""
    if is_capturing(stream):
        return None
    event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    checked(cu.cuEventRecord(event, stream))
    return event


def wait_for_mark(stream: int, event: Any) -> None:
    """This uses the event up. It may be another context's."""
    if event is not None:
        if not is_capturing(stream):
            checked(cu.cuStreamWaitEvent(stream, event, 0))
        checked(cu.cuEventDestroy(event))


def make_wait(waiting: int, working: int) -> None:
    """Later work on `waiting` starts after what is now queued on `working`."""
    if waiting == working or is_capturing(waiting) or is_capturing(working):
        return
    # CUDA orders a blocking stream with the default one. An event there would stall all the others.
    others = {waiting, working} - _DEFAULT_STREAMS
    if len(others) == 2 or any(checked(cu.cuStreamGetFlags(stream)) for stream in others):
        wait_for_mark(waiting, mark(working))


def wait_on_host(stream: int) -> None:
    """For a framework whose own stream is hidden. A graph's capture has nothing to wait for."""
    if not is_capturing(stream):
        with despite_capture():
            checked(cu.cuStreamSynchronize(stream))


class Keeper:
    """Holds objects until their stream has passed a point. It lets go during later calls."""

    def __init__(self) -> None:
        self._pending: dict[int, deque[tuple[Any, object]]] = defaultdict(deque)
        self._lock = threading.RLock()  # the garbage collector may call back in here

    def keep(self, owners: object, stream: int) -> None:
        # A graph's inputs are the caller's to keep, for as long as it may be replayed.
        if (event := mark(stream)) is not None:
            with self._lock:
                self._pending[stream].append((event, owners))

    def release(self, wait: bool = False) -> bool:
        """Let go of what is finished, or of everything. Returns whether there was any."""
        if not self._pending:
            return False
        with despite_capture():
            finished = self._take(wait)
            events = [event for event, _ in finished]
            for event in events:
                checked(cu.cuEventSynchronize(event))
                checked(cu.cuEventDestroy(event))
            finished.clear()  # freeing memory would spoil a capture too
        return bool(events)

    def _take(self, everything: bool) -> list[tuple[Any, object]]:
        unfinished, taken = cu.CUresult.CUDA_ERROR_NOT_READY, []
        with self._lock:
            for stream, queue in list(self._pending.items()):
                while queue and (everything or cu.cuEventQuery(queue[0][0])[0] != unfinished):
                    taken.append(queue.popleft())
                if not queue:
                    self._pending.pop(stream, None)
        return taken
