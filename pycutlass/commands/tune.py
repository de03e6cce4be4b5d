"""`pycutlass tune`."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from pycutlass.bench.ours import Planner
from pycutlass.bench.results import Result, Settings
from pycutlass.bench.runner import Run
from pycutlass.bench.search import shortlist, winner
from pycutlass.bench.suites import CUSTOM_SUITE, GEMM_SUITES, HOST_SUITE
from pycutlass.commands.bench.command import FILE
from pycutlass.commands.bench.problems import (
    PROBLEM_FLAGS,
    chosen_driver,
    chosen_suites,
    problem_options,
)
from pycutlass.commands.bench.profiler_flags import ProfilerCommand
from pycutlass.commands.bench.progress import check_writable, followed
from pycutlass.commands.bench.table import figure, microseconds, notes
from pycutlass.commands.compile_only import (
    OPERATIONS,
    OtherPrograms,
    other_operation,
    window_options,
)
from pycutlass.commands.exit_codes import CHECK_FAILED
from pycutlass.commands.printing import aligned
from pycutlass.ops.call import forget_calls
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.disk_cache import cache_folder
from pycutlass.runtime.timing import require_real_time
from pycutlass.runtime.tuning import Winner, keep_winners, problem_key, tuning_path

_HEADINGS = ["MxNxK", "untuned kernel", "us", "kept kernel", "us", "speed-up"]
_TUNABLE = {*GEMM_SUITES, CUSTOM_SUITE} - {HOST_SUITE}


@click.command(cls=ProfilerCommand)
@problem_options
@click.option(
    "--candidates",
    type=click.IntRange(1),
    default=12,
    metavar="COUNT",
    help="How many of the planner's best choices to try; 12 by default.",
)
@click.option(
    "--compile-only",
    is_flag=True,
    help="Only compile what would run, to the cache. --operation may then be "
    f"{', '.join(OPERATIONS)} too.",
)
@window_options
@click.option("--json", "json_path", type=FILE, help="Write every kernel's times here.")
@click.pass_context
def tune(context: click.Context, /, json_path: Path | None, **given: Any) -> None:
    """Find the fastest kernels for your shapes, for gemm to use from then on.

    \b
    pycutlass tune --m=1,16,512 --n=4096 --k=4096 --A=s8 --D=bf16 \\
        --scale-a vector --scale-b vector --bias bf16
    pycutlass tune --m=1:256 --n=4096 --k=4096 --A=bf16 --compile-only
    pycutlass tune --m=1:256 --n=14336 --k=4096 --A=bf16 --compile-only \\
        --operation gated_gemm
    """
    if not any(given[name] for name in ("suite", *PROBLEM_FLAGS)):
        raise click.UsageError("say what to tune: --m, --n, --k and the types, or --suite")
    if json_path and given["compile_only"]:
        raise click.UsageError("--compile-only times nothing, so it cannot go with --json")
    operation = other_operation(given)
    asked = chosen_suites(given | {"operation": "gemm"} if operation else given)
    if given["compile_only"]:
        _compile(asked, operation, given)
        return
    suites = {name: cases for name, cases in asked.items() if name in _TUNABLE}
    left_out = ", ".join(name for name in asked if name not in suites)
    if not suites:
        raise click.UsageError(f"only gemm's kernels can be tuned, which rules out {left_out}")
    if left_out:
        click.echo(f"Only gemm's kernels can be tuned, which rules out {left_out}.", err=True)
    if json_path:
        check_writable(json_path)
    driver = chosen_driver(given["device"])
    require_real_time(driver)
    run = Run(driver, suites, partial(shortlist, given["candidates"]))
    _prepare_folder(tuning_path(driver.info))
    report = run.new_report(Settings(seed=given["seed"], forced_kernels="tuning"), {})
    with closing(followed(run, report, [], json_path)) as found:
        rows = [_keep_winner(run, result) for result in found]
    forget_calls()
    remarks = [note for result in report.results for note in notes(result)]
    click.echo("\n".join([aligned([_HEADINGS, *rows]), *remarks]))
    click.echo(f"Winners are kept in {tuning_path(driver.info)}")
    if any(result.went_wrong for result in report.results):
        context.exit(CHECK_FAILED)


def _compile(
    suites: Mapping[str, Sequence[Any]], operation: str | None, given: Mapping[str, Any]
) -> None:
    driver = chosen_driver(given["device"])
    cases = [case for cases in suites.values() for case in cases]
    if operation:
        programs = list(map(partial(OtherPrograms(driver, given).of, operation), cases))
    else:
        programs = [call.program for call in map(Planner(driver).call, cases)]
    _prepare_folder(cache_folder() / "kernels" / "entry")
    precompile(programs, driver)
    click.echo(f"The kernels for {len(cases):,} product(s) are in {cache_folder()}")


def _prepare_folder(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)


def _keep_winner(run: Run, result: Result) -> list[str]:
    """At once, so that a run which is cut off keeps what it found. Returns the table's row."""
    untuned, best = result.ours[0], winner(result)
    before = untuned.seconds if untuned.counts else None
    row = [result.label, untuned.kernel, microseconds(before)]
    if not (best and best.seconds):
        return [*row, "-", "-", "-"]
    key = problem_key(run.planner.call(result.case).problem)
    keep_winners(run.driver.info, {key: Winner(best.kernel, best.seconds, before)})
    return [*row, best.kernel, microseconds(best.seconds), figure(before and before / best.seconds)]
