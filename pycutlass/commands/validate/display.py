"""What `pycutlass validate` shows: progress on standard error, and the summary."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TextIO

import click
from rich import progress as bars
from rich.console import Console

from pycutlass.commands.printing import aligned
from pycutlass.validation.findings import CardReport, CheckResult, Ending, Health, Message
from pycutlass.validation.report import Report, card_title, fault_text
from pycutlass.validation.settings import BURN_IN, CONFORMANCE, PROBE
from pycutlass.validation.supervisor import Observer

_SECONDS_BETWEEN_LINES = 30
_MOST_FAULTS_SHOWN = 10  # for each card
_RATE_HEADINGS = ["  burn-in", "products", "T op/s", "unchecked", "share", "reference"]


def show(text: str, stream: TextIO) -> None:
    """A reader that has gone, such as `head`, must not change the exit code."""
    try:
        click.echo(text, stream)
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def live_progress(report: Report) -> Iterator[Observer]:
    """A bar for each card on a terminal. A log gets a line when the stage changes, or is long."""
    console, start = Console(stderr=True), monotonic()
    display = bars.Progress(
        bars.BarColumn(20),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    tasks = {card.device: display.add_task(card.device) for card in report.cards.values()}
    logged: dict[str, tuple[str, float]] = {}

    def observe(card: CardReport, message: Message) -> None:
        now, progress = monotonic() - start, card.progress
        share = progress.done / progress.total
        stage, line = progress.activity.partition("/")[0], f"{progress.activity} {share:.0%}"
        if isinstance(message, Ending):
            stage = line = card.verdict.outcome
        elif isinstance(message, CheckResult) and message.faults:
            stage = line = f"{message.name} is wrong"
        # A bar that has been full stops its clock.
        display.update(
            tasks[card.device], completed=99 * share, description=f"{card.device} {line}"
        )
        last_stage, last_time = logged.get(card.device, ("", 0))
        is_news = stage != last_stage or now - last_time > _SECONDS_BETWEEN_LINES
        if is_news and not console.is_terminal:
            logged[card.device] = stage, now
            show(f"[{now:.1f} s] {card.device} {line}", sys.stderr)

    with display:
        yield observe


def summary(report: Report) -> str:
    lines = [line for card in report.cards.values() for line in _card_lines(card)]
    verdict = report.verdict
    return "\n".join([*lines, f"{verdict.outcome.upper()} on {report.host}: {verdict.reason}"])


def _card_lines(card: CardReport) -> Iterator[str]:
    yield f"{card_title(card)}: {card.verdict.outcome}"
    for stage in (PROBE, CONFORMANCE, BURN_IN):
        if checks := [check for check in card.checks if check.name.startswith(f"{stage}/")]:
            line = f"  {stage}: {sum(not check.faults for check in checks)} of {len(checks)} right"
            if card.card and (sms := [check.sms for check in checks if check.sms is not None]):
                line += f", each on {min(sms)} of {card.card.sm_count} SMs"
            yield line + (
                f", in {size / 2**30:.1f} GiB" if (size := checks[0].memory_bytes) else ""
            )
    if rows := [row for check in card.checks for row in _rate_rows(check)]:
        yield aligned([_RATE_HEADINGS, *rows])
    yield from _health_lines(card.health)
    faults = [fault_text(card, check, fault) for check in card.checks for fault in check.faults]
    yield from (f"FAULT {text}" for text in faults[:_MOST_FAULTS_SHOWN])
    if len(faults) > _MOST_FAULTS_SHOWN:
        yield f"  and {len(faults) - _MOST_FAULTS_SHOWN} more faults, which --json lists"
    if injections := card.injections:
        located = sum(injection.located for injection in injections)
        yield f"  {located} of {len(injections)} injected faults found, with SM, element and bit"


def _rate_rows(check: CheckResult) -> Iterator[list[str]]:
    if rates := check.rates:
        yield [
            f"  {check.name.partition('/')[2]}",
            f"{check.products:,}",
            f"{rates.checked:,.1f}",
            f"{rates.unchecked:,.1f}",
            f"{rates.checked / rates.unchecked:.0%}",
            f"{rates.reference:,.0f} ({rates.reference_source})" if rates.reference else "unknown",
        ]


def _health_lines(health: Health) -> Iterator[str]:
    def shown(reading: float | None, unit: str = "") -> str:
        return "unknown" if reading is None else f"{reading:.0f}{unit}"

    lowest, reasons = health.lowest_sm_clock_mhz, health.throttle_reasons
    clocks = f"{lowest} to {health.highest_sm_clock_mhz} MHz" if lowest else "unknown"
    yield f"  clocks under load: SM {clocks}, memory {shown(health.memory_clock_mhz, ' MHz')}"
    yield (
        f"  peaks: temperature {shown(health.highest_temperature_c, ' C')}, "
        f"power {shown(health.highest_power_w, ' W')} (limit {shown(health.power_limit_w, ' W')})"
    )
    yield f"  throttled by: {'unknown' if reasons is None else ', '.join(reasons) or 'nothing'}"
    yield (
        f"  new ECC errors: corrected {shown(health.new_corrected_ecc_errors)}, "
        f"uncorrected {shown(health.new_uncorrected_ecc_errors)}"
    )
