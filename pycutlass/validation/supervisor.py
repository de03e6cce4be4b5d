"""Runs one watched process for each card, all at once, and leaves none behind."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from time import monotonic

from pycutlass.validation.findings import CardReport, Ending, Health, Message, Outcome
from pycutlass.validation.settings import Job, Settings

WORKER_COMMAND = (sys.executable, "-P", "-m", "pycutlass.validation.worker")
_POLL_SECONDS = 0.1
_SECONDS_TO_DIE = 5  # a process that is stuck in NVIDIA's driver never does

Observer = Callable[[CardReport, Message], None]


class _Worker:
    def __init__(self, job: Job, report: CardReport, command: Sequence[str]) -> None:
        self.report, self._timeout = report, job.settings.timeout
        self.connection, theirs = Pipe()
        self.connection.send(job)
        # The package may be running from a clone that is not installed.
        folders = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        path = os.pathsep.join(filter(None, folders))
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                # Compilers fill every core, so NumPy's threads would only wait for each other.
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._last_progress = monotonic()

    def next_message(self) -> Message | None:
        activity = self.report.progress.activity
        message: Message | None = None
        try:
            if self.connection.poll():
                message = self.connection.recv()
        except (EOFError, OSError):
            return Ending(Outcome.LOST, f"its process {self._fate()} during {activity}")
        # Health comes from a thread of its own, which goes on while the card hangs.
        if message is not None and not isinstance(message, Health):
            self._last_progress = monotonic()
        elif monotonic() - self._last_progress > self._timeout:
            return Ending(Outcome.HUNG, f"no progress for {self._timeout:g} s during {activity}")
        return message

    def _fate(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.stop()
        code = self._process.returncode or 0
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def stop(self) -> None:
        if not self.connection.closed:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self.connection.close()

    def reap(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_DIE)


def supervise(
    reports: Mapping[int, CardReport],
    settings: Settings,
    observe: Observer,
    command: Sequence[str] = WORKER_COMMAND,
) -> None:
    """Fill in the report of each ordinal. After an interrupt they hold what was found so far."""
    with ExitStack() as reaping, ExitStack() as stopping:
        workers = []
        for position, (ordinal, report) in enumerate(reports.items()):
            worker = _Worker(Job(ordinal, settings, position, len(reports)), report, command)
            stopping.callback(worker.stop)
            reaping.callback(worker.reap)
            workers.append(worker)
        while running := [worker for worker in workers if worker.report.ending is None]:
            wait([worker.connection for worker in running], _POLL_SECONDS)
            for worker in running:
                if message := worker.next_message():
                    worker.report.record(message)
                    if worker.report.ending:
                        worker.stop()
                    observe(worker.report, message)
