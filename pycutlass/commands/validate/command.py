"""`pycutlass validate`."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from pycutlass.commands.bench.command import FILE
from pycutlass.commands.bench.progress import check_writable
from pycutlass.commands.exit_codes import CANNOT_RUN, CHECK_FAILED, HUNG_OR_LOST, INTERRUPTED
from pycutlass.commands.validate import values
from pycutlass.commands.validate.display import live_progress, show, summary
from pycutlass.model.errors import DeviceError
from pycutlass.runtime.atomic import write_atomically
from pycutlass.runtime.devices import gpu_count
from pycutlass.validation.burn.paths import BURN_PATHS
from pycutlass.validation.examination import check_names
from pycutlass.validation.findings import CardReport, Ending, Outcome
from pycutlass.validation.report import Report, as_json, as_junit
from pycutlass.validation.settings import BURN_IN, STAGES, Settings
from pycutlass.validation.supervisor import supervise

_EXIT_CODES = {
    Outcome.PASSED: 0,
    Outcome.WRONG: CHECK_FAILED,
    Outcome.UNTESTED: CANNOT_RUN,
    Outcome.HUNG: HUNG_OR_LOST,
    Outcome.LOST: HUNG_OR_LOST,
    Outcome.INTERRUPTED: INTERRUPTED,
}


def _option(flag: str, kind: Any, metavar: str, text: str, **more: Any) -> Callable[[Any], Any]:
    return click.option(flag, type=kind, metavar=metavar, help=text, **more)


@click.command()
@_option("--device", values.devices, "LIST", "GPUs, such as cuda:1 or 0,2; all by default.")
@_option("--duration", values.seconds, "TIME", "Of burn-in, such as 10m; 8s by default.")
@_option("--memory", values.memory, "SIZE", "For burn-in: 90% of what is free, or 2GiB (default).")
@_option(
    "--only", values.pattern, "CHECKS", "A stage, a name or a glob; repeatable.", multiple=True
)
@click.option("--list", "list_only", is_flag=True, help="Print the checks' names, and run none.")
@_option("--seed", click.IntRange(0, 2**63), "N", "For the data; 0 by default.")
@_option("--first-product", click.IntRange(0, 2**63), "N", "Where burn-in starts, for replays.")
@_option("--inject-fault", values.faulty_sm, "SM", "Flip a bit of this SM's output, or 'random'.")
@_option("--faults", click.IntRange(1, 10_000), "N", "How many to inject; 1 by default.")
@_option("--timeout", values.seconds, "TIME", "Without progress, until hung; 2m by default.")
@click.option("--json", "json_path", type=FILE, help="Write the report here as JSON.")
@click.option("--junit", "junit_path", type=FILE, help="Write the report here as JUnit XML.")
@click.pass_context
def validate(
    context: click.Context, /, json_path: Path | None, junit_path: Path | None, **given: Any
) -> None:
    """Prove that each GPU computes correctly, or say where it does not.

    \b
    pycutlass validate
    pycutlass validate --duration 10m --memory 90% --json report.json
    pycutlass validate --inject-fault 17

    \b
    Exit codes:
      0  passed
      1  wrong results
      2  bad usage
      3  could not test: no GPU, no compiler, no memory, nothing verified
      4  a GPU hung, or its process was lost
    """
    report = Report(_settings(given))
    if given["list_only"]:
        click.echo("\n".join(filter(report.settings.selects, check_names(report.settings.only))))
        return
    if json_path and junit_path and json_path.resolve() == junit_path.resolve():
        raise click.UsageError("--json and --junit name the same file")
    for path in filter(None, (json_path, junit_path)):
        check_writable(path)

    with suppress(KeyboardInterrupt), _termination_as_interrupt():
        _run(report, given["device"])
    exit_code = _EXIT_CODES[report.verdict.outcome]
    try:
        for target, content in (
            (json_path, as_json(report, exit_code)),
            (junit_path, as_junit(report)),
        ):
            if target:
                with write_atomically(target) as file:
                    file.write(content)
    finally:
        show(summary(report), sys.stdout)
    context.exit(exit_code)


def _settings(given: dict[str, Any]) -> Settings:
    names = ("duration", "seed", "first_product", "timeout")
    fields = {name: given[name] for name in names if given[name] is not None}
    fields |= given["memory"] or {}
    sm = given["inject_fault"]
    if sm is not None:
        if given["duration"]:
            raise click.UsageError("--inject-fault ends with its last fault; leave out --duration")
        fields["faults"] = given["faults"] or 1
        fields["faulty_sm"] = None if sm == values.RANDOM_SM else int(sm)
    elif given["faults"]:
        raise click.UsageError("--faults needs --inject-fault")
    settings = Settings(only=given["only"] or (STAGES if sm is None else (BURN_IN,)), **fields)
    if not any(settings.selects(f"{BURN_IN}/{path.name}") for path in BURN_PATHS):
        for name in ("inject_fault", "duration", "memory", "first_product"):
            if given[name] is not None:
                flag = name.replace("_", "-")
                raise click.UsageError(f"--{flag} is for {BURN_IN}, which --only leaves out")
    return settings


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """A batch system ends a job with SIGTERM, and that should leave a report too."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _run(report: Report, devices: list[str] | None) -> None:
    timeout = report.settings.timeout
    try:
        ordinals = _ordinals(devices, timeout)
    except DeviceError as error:
        report.ending = Ending(Outcome.UNTESTED, str(error))
    except TimeoutError:
        report.ending = Ending(Outcome.HUNG, f"NVIDIA's driver did not start in {timeout:g} s")
    else:
        report.cards = {ordinal: CardReport(f"cuda:{ordinal}") for ordinal in ordinals}
        with live_progress(report) as observe:
            supervise(report.cards, report.settings, observe)


def _ordinals(devices: list[str] | None, timeout: float) -> list[int]:
    if values.EMULATOR in (devices or ()):
        raise DeviceError("the emulator is not hardware, so there is nothing to validate")
    count: Future[int] = Future()

    def ask_the_driver() -> None:
        try:
            count.set_result(gpu_count())
        except Exception as error:
            count.set_exception(error)

    # One wedged card can keep the driver from ever starting.
    threading.Thread(target=ask_the_driver, daemon=True).start()
    if not count.result(timeout):
        raise DeviceError("no NVIDIA GPU was found; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return sorted(set(map(int, devices or range(count.result()))))
