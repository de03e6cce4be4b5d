"""Following a run as it goes: progress on standard error, and a report that is saved on the way."""

import os
import tempfile
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pycutlass.bench.report_file import write_report
from pycutlass.bench.results import Report, Result
from pycutlass.bench.runner import Run
from pycutlass.model.errors import ArgumentValueError

_LEAST_SECONDS_BETWEEN_SAVES = 1.0
_SAVING_SHARE = 0.05  # of the run's time, since a long sweep's report is slow to write


def check_writable(path: Path) -> None:
    """So that a run is not lost for want of a place to keep it."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise ArgumentValueError(f"cannot write {path}: it is not a writable file")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ArgumentValueError(f"cannot write {path}: {error.strerror}") from None


def followed(
    run: Run, report: Report, peers: Sequence[str], json_path: Path | None
) -> Generator[Result, None, None]:
    """The run's results. However it ends, the JSON file has all those found so far."""
    console, start, next_save = Console(stderr=True), time.monotonic(), 0.0
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    # Redrawing only between products keeps a second thread out of the host's timings.
    bar = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("compiling", total=len(run.jobs))
    try:
        with bar, closing(run.race(report, peers)) as race:
            for done, found in enumerate(race, 1):
                name = f"{found[0].suite} {found[0].case.shape_label}"
                bar.update(task, completed=done, description=name, refresh=True)
                now = time.monotonic()
                if not console.is_terminal:
                    click.echo(f"[{done}/{len(run.jobs)}, {now - start:.1f} s] {name}", err=True)
                if json_path and now >= next_save:
                    write_report(report, json_path)
                    spent = time.monotonic() - now
                    next_save = now + max(_LEAST_SECONDS_BETWEEN_SAVES, spent / _SAVING_SHARE)
                yield from found
    finally:
        if json_path and report.results:
            write_report(report, json_path)
