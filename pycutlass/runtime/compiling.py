"""Compiling many kernels into the disk cache: side by side, or while the caller carries on."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pycutlass.codegen.source import KernelSource, source_of
from pycutlass.model.errors import ArgumentValueError
from pycutlass.planning.steps import Program
from pycutlass.runtime.driver import Driver

BACKGROUND_VARIABLE = "PYCUTLASS_BACKGROUND_COMPILERS"

Progress = Callable[[int, int], None]  # is told how many kernels are done, and of how many


def precompile(
    programs: Iterable[Program], driver: Driver, progress: Progress | None = None
) -> None:
    missing = _missing(programs, driver)
    if progress and missing:
        progress(0, len(missing))
    with ThreadPoolExecutor(_cores()) as pool:
        # A lone kernel needs no thread.
        results = (pool.map if len(missing) > 1 else map)(driver.precompile, missing)
        for done, _ in enumerate(results, 1):
            if progress:
                progress(done, len(missing))


def _missing(programs: Iterable[Program], driver: Driver) -> list[KernelSource]:
    sources = dict.fromkeys(source_of(step.kernel) for each in programs for step in each.steps)
    return [source for source in sources if not driver.has_loaded(source)]


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def _background_compilers() -> int:
    """How many may run at once."""
    given = os.environ.get(BACKGROUND_VARIABLE) or str(max(_cores() // 2, 1))
    if not given.isdecimal():
        raise ArgumentValueError(
            f"{BACKGROUND_VARIABLE} is {given!r}; use a number of threads, or 0 for none"
        )
    return int(given)


class Background:
    """Nothing waits for it. A call that needs a kernel compiles it, or joins the thread that is.

    An executor would not do, as Python finishes all of its work before it exits.
    """

    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self.stop)

    def _start_afresh(self) -> None:
        self._waiting: deque[tuple[Driver, KernelSource]] = deque()
        self._taken: set[tuple[Driver, KernelSource]] = set()
        self._threads: set[threading.Thread] = set()
        self._lock = threading.Lock()

    def serves(self, driver: Driver) -> bool:
        """Nobody is waiting for the emulator to be fast."""
        return _background_compilers() > 0 and not driver.info.emulated

    def compile(self, programs: Iterable[Program], driver: Driver) -> None:
        most = _background_compilers()
        jobs = [(driver, source) for source in _missing(programs, driver)]
        with self._lock:
            self._waiting.extend(job for job in jobs if job not in self._taken)
            self._taken.update(jobs)
            for _ in range(min(most - len(self._threads), len(self._waiting))):
                thread = threading.Thread(target=self._work, name="pycutlass-compile", daemon=True)
                thread.start()
                self._threads.add(thread)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads.remove(threading.current_thread())
                    return
                driver, source = self._waiting.popleft()
            with suppress(Exception):  # a call that needs this kernel meets the error again
                driver.precompile(source)

    def stop(self) -> None:
        """Drop what has not started, and wait for the rest, so that no compiler outlives us."""
        with self._lock:
            self._taken.difference_update(self._waiting)
            self._waiting.clear()
            threads = list(self._threads)
        for thread in threads:
            thread.join()


BACKGROUND = Background()
