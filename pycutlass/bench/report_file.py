"""Reports as JSON. Adding a key keeps the version; removing or redefining one raises it."""

import json
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from pycutlass.bench.case import TYPE_NAMES, TYPES, Case, Matrix
from pycutlass.bench.results import Entry, Report, Result, Settings, score
from pycutlass.bench.workload import OPERATIONS, Workload
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.problem import LARGEST_DIMENSION
from pycutlass.runtime.atomic import write_atomically

FORMAT, FORMAT_VERSION = "pycutlass-bench", 1
_MATRICES = ("a", "b", "c", "d")
_ONLY_IF_SET = ("block_a", "block_b", "even", "bare")
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1e-30, 1e30  # within which every ratio is finite


def write_report(report: Report, path: Path) -> None:
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "created": report.created,
        "complete": report.complete,
        "device": report.device,
        "software": report.software,
        "settings": asdict(report.settings),
        "tags": report.tags,
        "scores": {name: score(found)._asdict() for name, found in report.by_suite().items()},
        "results": [_result_record(result) for result in report.results],
    }
    with write_atomically(path) as file:
        file.write(json.dumps(record, indent=1).encode() + b"\n")


def _problem_record(case: Workload) -> dict[str, Any]:
    given = {name: it for name, it in vars(case).items() if it or name not in _ONLY_IF_SET}
    if not isinstance(case, Case):
        return given | {"dtype": TYPE_NAMES[case.dtype]}
    matrices = {name: (matrix := getattr(case, name)) and str(matrix) for name in _MATRICES}
    return given | matrices | {"bias": None if case.bias is None else TYPE_NAMES[case.bias]}


def _result_record(result: Result) -> dict[str, Any]:
    peer = result.best_peer
    return {
        "suite": result.suite,
        "label": result.label,
        "operation": result.case.operation,
        "problem": _problem_record(result.case),
        "rotated_bytes": result.rotated_bytes,
        "ceiling_seconds": result.ceiling_seconds,
        "spacer_seconds": result.spacer_seconds,
        "best_peer": peer and peer.provider,
        "ratio": result.ratio,
        "entries": [{**vars(entry), "seconds": entry.seconds} for entry in result.entries],
    }


def read_report(path: Path) -> Report:
    """Scores, ratios and medians are worked out afresh from the samples."""
    try:
        record = json.loads(path.read_bytes())
        format_name, version = record["format"], record["format_version"]
        if (format_name, version) == (FORMAT, FORMAT_VERSION):
            json.dumps(record, ensure_ascii=False).encode()  # half a surrogate pair cannot be shown
            return Report(
                str(record["device"]),
                str(record["created"]),
                _settings(record["settings"]),
                dict(record["software"]),
                dict(record["tags"]),
                [_result(item) for item in record["results"]],
                bool(record["complete"]),
            )
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ArgumentValueError(
            f"{path} is not a whole report from `pycutlass bench --json` "
            f"({type(error).__name__}: {error})"
        ) from None
    raise ArgumentValueError(
        f"{path} is version {version} of {format_name}, and this release reads version "
        f"{FORMAT_VERSION} of {FORMAT}"
    )


def _known(record_type: Any, record: dict[str, Any]) -> dict[str, Any]:
    """Without keys that a later release has added."""
    return {item.name: record[item.name] for item in fields(record_type) if item.name in record}


def _settings(record: dict[str, Any]) -> Settings:
    settings = Settings(**_known(Settings, record))
    seconds = settings.sustained_seconds
    return replace(
        settings,
        sustained_seconds=None if seconds is None else float(seconds),
        forced_kernels=str(settings.forced_kernels),
    )


def _size(name: str, size: Any) -> int:
    if not 1 <= float(size) <= LARGEST_DIMENSION or float(size) % 1:
        raise ValueError(f"{name} is {size}, not a whole number from 1 to {LARGEST_DIMENSION:,}")
    return int(size)


def _seconds(time: Any) -> float:
    if not _SHORTEST_SECONDS < float(time) < _LONGEST_SECONDS:
        raise ValueError(f"a time of {time} s is not positive, or not one that a GPU could take")
    return float(time)


def _case(operation: str, record: dict[str, Any]) -> Workload:
    kind = OPERATIONS[operation]
    problem = _known(kind, record)
    if kind is not Case:
        readers: dict[str, Any] = {"dtype": TYPES.__getitem__, "even": bool, "bare": bool}
        return kind(
            **{name: readers.get(name, partial(_size, name))(it) for name, it in problem.items()}
        )
    for name in ("block_a", "block_b"):
        if problem.get(name):
            rows, columns = problem[name]
            problem[name] = _size(name, rows), _size(name, columns)
    problem |= {name: problem[name] and Matrix.parse(problem[name]) for name in _MATRICES}
    problem |= {name: _size(name, problem[name]) for name in ("m", "n", "k", "batch_count")}
    problem["bias"] = problem["bias"] and TYPES[problem["bias"]]
    return Case(**problem)


def _result(record: dict[str, Any]) -> Result:
    ceiling, spacer = record["ceiling_seconds"], record.get("spacer_seconds")
    return Result(
        str(record["suite"]),
        str(record["label"]),
        _case(record.get("operation", Case.operation), record["problem"]),
        tuple(map(_entry, record["entries"])),
        int(record["rotated_bytes"]),
        None if ceiling is None else _seconds(ceiling),
        None if spacer is None else _seconds(spacer),
    )


def _entry(record: dict[str, Any]) -> Entry:
    provider, kernel, disposition, detail = (
        str(record[name]) for name in ("provider", "kernel", "disposition", "detail")
    )
    entry = Entry(provider, kernel, disposition, detail, tuple(map(_seconds, record["samples"])))
    if entry.counts and not entry.samples:
        raise ValueError(f"{provider}'s times are missing")
    return entry
