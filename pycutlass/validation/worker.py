"""The process that examines one card. Its one argument is its end of the supervisor's socket."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from pycutlass.model.errors import DeviceError, Error
from pycutlass.runtime.devices import cuda_driver
from pycutlass.validation.card import free_bytes, identify
from pycutlass.validation.examination import Examination
from pycutlass.validation.findings import CheckResult, Ending, Message, Outcome, Progress
from pycutlass.validation.health import HealthMonitor
from pycutlass.validation.settings import BURN_IN, Job

_SECONDS_BETWEEN_SAMPLES = 0.5

Send = Callable[[Message], None]


def examine(job: Job, send: Send) -> None:
    driver = cuda_driver(job.ordinal)
    with driver.activated():
        card = identify(driver.info, job.ordinal)
        send(card)
        monitor, sampling = HealthMonitor(card), threading.Lock()
        examination = Examination(driver, card, job, send)

        def sample() -> None:
            with sampling:
                send(monitor.sample(examination.under_load))

        def keep_sampling() -> None:
            while True:
                time.sleep(_SECONDS_BETWEEN_SAMPLES)
                sample()

        threading.Thread(target=keep_sampling, daemon=True).start()
        try:
            examination.run(free_bytes)
        finally:
            sample()


def _shows_work(message: Message) -> bool:
    """Until a kernel has run, an error is more likely the installation's than the card's."""
    if isinstance(message, Progress):
        return message.activity.startswith(BURN_IN) and message.done > 0
    return isinstance(message, CheckResult)


def serve(work: Callable[[Job, Send], None]) -> None:
    """Do the supervisor's job, and tell it how that ended."""
    connection, sending = Connection(int(sys.argv[1])), threading.Lock()
    os.set_inheritable(connection.fileno(), False)
    job, has_worked = connection.recv(), threading.Event()

    def send(message: Message) -> None:
        if _shows_work(message):
            has_worked.set()
        with sending, suppress(OSError):
            connection.send(message)

    def end_with_the_supervisor() -> None:
        with suppress(EOFError, OSError):
            connection.recv()
        # This process leads a group of its own, which holds its compilers too.
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=end_with_the_supervisor, daemon=True).start()
    try:
        work(job, send)
        send(Ending(Outcome.PASSED))
    except (Error, MemoryError, OSError) as error:
        is_fault = isinstance(error, DeviceError) and not isinstance(error, MemoryError)
        outcome = Outcome.LOST if is_fault and has_worked.is_set() else Outcome.UNTESTED
        send(Ending(outcome, str(error) or "the host is out of memory"))
    except Exception as error:
        traceback.print_exc()
        send(Ending(Outcome.UNTESTED, f"{type(error).__name__}: {error} (this is a bug)"))


if __name__ == "__main__":
    serve(examine)
