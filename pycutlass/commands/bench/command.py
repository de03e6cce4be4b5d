"""`pycutlass bench`."""

import math
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pycutlass.bench.chart import check_chart, draw_chart
from pycutlass.bench.ours import OP_CLASSES, KernelFilter
from pycutlass.bench.peers import PEERS
from pycutlass.bench.profiler_csv import CsvFile, csv_path
from pycutlass.bench.report_file import read_report
from pycutlass.bench.results import Report, Settings
from pycutlass.bench.runner import Run
from pycutlass.bench.suites import HOST_SUITE
from pycutlass.commands.bench import values
from pycutlass.commands.bench.problems import chosen_driver, chosen_suites, problem_options
from pycutlass.commands.bench.profiler_flags import ProfilerCommand
from pycutlass.commands.bench.progress import check_writable, followed
from pycutlass.commands.bench.table import as_text
from pycutlass.commands.exit_codes import CHECK_FAILED
from pycutlass.planning.catalog import MOST_SLICES
from pycutlass.runtime.timing import require_real_time

FILE = click.Path(dir_okay=False, path_type=Path)
_CALLS: dict[str, Any] = {"type": click.IntRange(0, 10**9), "default": 0, "metavar": "CALLS"}
# `--flag=true`, `--flag=false` or the bare flag, as cutlass_profiler takes them.
_SWITCH: dict[str, Any] = {"type": bool, "is_flag": False, "flag_value": True, "metavar": "[BOOL]"}


@click.command(cls=ProfilerCommand)
@problem_options
@click.option("--kernels", type=values.WORDS, help="Families, names, or patterns with *.")
@click.option("--op_class", "--opcode-class", type=values.names(OP_CLASSES), help="simt, tensorop.")
@click.option(
    "--split_k_slices",
    "--split-k-slices",
    type=values.sizes(MOST_SLICES),
    help="Cut K into this many slices.",
)
@click.option(
    "--peers",
    type=values.names([*PEERS, "none"]),
    help=f"Any of {', '.join(PEERS)}, or none. All that are installed by default.",
)
@click.option("--warmup-iterations", **_CALLS, help="More untimed calls of each contender.")
@click.option("--profiling-iterations", **_CALLS, help="Time at least this many calls of each.")
@click.option(
    "--sustained",
    type=click.FloatRange(0, 3600, min_open=True),
    metavar="SECONDS",
    help="Run each contender this long on each product, with no pauses.",
)
@click.option("--verification-enabled", **_SWITCH, default=True, help="true by default.")
@click.option("--tags", type=values.TAGS, help="Leading columns for the CSV.")
@click.option("--output", metavar="NAME", help="Write cutlass_profiler's CSV to NAME.gemm.csv.")
@click.option("--append", **_SWITCH, default=False, help="Add to that file.")
@click.option("--json", "json_path", type=FILE, help="Write the whole report here.")
@click.option("--plot", type=FILE, help="Draw the ratios in a .png, .svg or .pdf file.")
@click.option(
    "--from",
    "saved",
    type=FILE,
    multiple=True,
    help="Show this saved JSON report and run nothing. It may be repeated.",
)
@click.pass_context
def bench(context: click.Context, /, **given: Any) -> None:
    """Race pycutlass against cuBLASLt, cuDNN, PyTorch, Triton and vLLM.

    \b
    pycutlass bench --suite int8,w8a8-decode --json report.json --plot ratios.png
    pycutlass bench --operation=Gemm --m=1024:4096:1024 --A=s8:row --B=s8:column --output=sweep
    pycutlass bench --from report.json --plot ratios.svg
    """
    reports = _saved_reports(context, given) if given["saved"] else [_measured_report(given)]
    click.echo("\n\n".join(map(as_text, reports)))
    if given["plot"]:
        draw_chart(reports, given["plot"])
    if any(result.went_wrong for report in reports for result in report.results):
        context.exit(CHECK_FAILED)


def _check_files(given: Mapping[str, Any], shapes: int, *others: Path) -> None:
    written = [path for path in (given["json_path"], given["plot"], *others) if path]
    for index, path in enumerate(written):
        check_writable(path)
        if path.resolve() in map(Path.resolve, (*given["saved"], *written[:index])):
            raise click.UsageError(f"{path} is named for two purposes; give each its own file")
    if given["plot"]:
        check_chart(given["plot"], shapes)


def _saved_reports(context: click.Context, given: Mapping[str, Any]) -> list[Report]:
    for option in context.command.params:
        is_given = context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
        if is_given and option.name not in ("saved", "plot"):
            raise click.UsageError(f"--from runs nothing, so it cannot go with {option.opts[0]}")
    reports = [read_report(path) for path in given["saved"]]
    _check_files(given, sum(len(report.results) for report in reports))
    return reports


def _settings(given: Mapping[str, Any], kernel_filter: KernelFilter) -> Settings:
    if given["sustained"] and math.isnan(given["sustained"]):
        raise click.UsageError("--sustained must be a number of seconds")
    if given["sustained"] and given["profiling_iterations"]:
        raise click.UsageError(
            "--sustained and --profiling-iterations both set the length of a run"
        )
    return Settings(
        seed=given["seed"],
        verify=given["verification_enabled"],
        sustained_seconds=given["sustained"],
        warmup_calls=given["warmup_iterations"],
        timed_calls=given["profiling_iterations"],
        forced_kernels=str(kernel_filter),
    )


def _measured_report(given: Mapping[str, Any]) -> Report:
    suites, tags = chosen_suites(given), dict(given["tags"] or ())
    if len(tags) < len(given["tags"] or ()):
        raise click.UsageError("--tags names a column twice")
    if given["append"] and not given["output"]:
        raise click.UsageError("--append needs --output")
    flags = (given[name] or () for name in ("kernels", "op_class", "split_k_slices"))
    kernel_filter = KernelFilter(*flags)
    settings = _settings(given, kernel_filter)
    operations = dict.fromkeys(cases[0].operation for cases in suites.values())
    csv_paths = {name: csv_path(given["output"], name) for name in operations if given["output"]}
    _check_files(given, sum(map(len, suites.values())), *csv_paths.values())
    csv_files = {name: CsvFile(path, tags, given["append"]) for name, path in csv_paths.items()}

    driver = chosen_driver(given["device"])
    require_real_time(driver)
    run = Run(driver, suites, kernel_filter.kernels, kernel_filter.named_kernels())
    if not any(job.kernels for job in run.jobs):
        raise click.UsageError(
            f"no kernel that can do these products matches {kernel_filter}; "
            "`pycutlass kernels` lists them"
        )
    report = run.new_report(settings, tags)
    peers = [name for name in given["peers"] or PEERS if name != "none"]
    with closing(followed(run, report, peers, given["json_path"])) as found:
        for result in found:
            if csv_files and result.suite != HOST_SUITE:  # its times are not a GPU's
                csv_files[result.case.operation].add(result)
    return report
