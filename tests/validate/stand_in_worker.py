"""A worker that needs no GPU. STAND_IN names what it does for each ordinal, with commas between."""

import os
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.model.errors import CompileError, DeviceError, DeviceMemoryError
from pycutlass.validation import worker
from pycutlass.validation.burn.paths import BurnPath, BurnShape
from pycutlass.validation.findings import Card, CheckResult, Fault, Health, Progress

CARD = Card('A <card> & "name"\x07 [/bold]', "sm_90a", 4, "GPU-1234", "0000:17:00.0")
ERRORS = {"faults": DeviceError, "lacks_memory": DeviceMemoryError, "lacks_nvcc": CompileError}


def hang(send):
    """With a child, as when a compiler is running, and with health still coming in."""
    child = subprocess.Popen(["sleep", "60"])
    send(Progress("burn-in/fma", 0, 1))
    draft = Path(os.environ["STAND_IN_PIDS"] + ".draft")
    draft.write_text(f"{os.getpid()} {child.pid}")
    draft.rename(os.environ["STAND_IN_PIDS"])
    for _ in range(600):
        send(Health())
        time.sleep(0.1)


def work(job, send):
    behaviour = os.environ["STAND_IN"].split(",")[job.ordinal]
    if behaviour == "emulates":
        BurnPath.shape_on = lambda *_: BurnShape(256, 256, 512, 7)
        worker.cuda_driver = lambda _: EmulatorDriver()
        worker.identify = lambda *_: replace(CARD, emulated=True)
        worker.free_bytes = lambda: 2 << 20
        return worker.examine(job, send)
    send(CARD)
    if behaviour != "idles":
        faults = (Fault.at((1, 2), 3, 5, 4),) if behaviour == "errs" else ()
        send(CheckResult("probe/first", 100, faults, sms=4))
    if behaviour in ERRORS:
        raise ERRORS[behaviour](f"it {behaviour}")
    if behaviour == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if behaviour == "quits":
        os._exit(0)
    if behaviour == "hangs":
        hang(send)


worker.serve(work)
