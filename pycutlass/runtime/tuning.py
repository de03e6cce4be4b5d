"""The kernels that `pycutlass tune` found fastest: one JSON file for each model of card."""

import fcntl
import json
import re
import secrets
import warnings
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pycutlass.model.device import DeviceInfo
from pycutlass.model.epilogue import Operation, nodes_of
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.operand import Format
from pycutlass.model.problem import Problem
from pycutlass.model.rows import ANY_ROWS
from pycutlass.model.view import WIDEST_ACCESS, View
from pycutlass.planning.choose import choose
from pycutlass.runtime.atomic import write_atomically
from pycutlass.runtime.disk_cache import cache_folder

FORMAT, FORMAT_VERSION = "pycutlass-tuning", 1


class TuningWarning(UserWarning):
    """A tuning file, or part of one, cannot be used."""


class Winner(NamedTuple):
    kernel: str
    seconds: float
    default_seconds: float | None


class _Table:
    """One state of one file."""

    def __init__(self, path: Path) -> None:
        self.path, self.has_warned = path, False
        self.winners: dict[str, Any] = {}
        try:
            self.winners = _read_winners(path)
        except (OSError, ValueError) as error:
            self.warn_once(f"{error}, so it is ignored")

    def warn_once(self, reason: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            message = f"{self.path}: {reason}; run `pycutlass tune` again, or delete the file"
            warnings.warn(message, TuningWarning, stacklevel=1)


def tuning_path(device: DeviceInfo) -> Path:
    """A partition of a card has its name but fewer SMs, and so a file of its own."""
    name = re.sub(r"[^a-z0-9]+", "-", device.name.lower()).strip("-")
    return cache_folder() / "tuning" / f"{name}-{device.sm_count}sm.json"


def problem_key(problem: Problem) -> str:
    """All that decides which kernel is fastest. It is part of the file's format."""
    matrices = {"a": problem.a.view, "b": problem.b.view.transposed(), "out": problem.out}
    tf32 = problem.a.format.multiplies_as == "tfloat32"
    flags = {"tf32": tf32, "fast_accum": problem.fast_accum}
    nodes = nodes_of(problem.epilogue.root)
    functions = " ".join(node.function for node in nodes if isinstance(node, Operation))
    sizes = (*(size for size in problem.batch if size != 1), problem.m, problem.n, problem.k)
    words = [
        "x".join(map(str, sizes)),
        *(f"{name}={view.dtype.name}:{_order(view)}" for name, view in matrices.items()),
        *sorted(problem.epilogue.sources.keys() - {"beta"}),
        *re.findall(r"Activation::(\w+)", functions),
        *(name for name, is_set in flags.items() if is_set),
        *_format_words("a", problem.a.format),
        *_format_words("b", problem.b.format),
    ]
    return " ".join(words)


def _format_words(name: str, form: Format) -> list[str]:
    """None for an operand that its type describes."""
    words = [f"{name}:{form.bits}-bit"] * form.is_converted
    if blocks := form.blocks:
        types = (str(dtype).lower() for dtype in blocks[2:])
        words.append(":".join((name, f"{blocks.rows}x{blocks.k}", *types)))
    return words


def _order(view: View) -> str:
    """A single row or column is both orders at once, and gets whichever is better aligned."""
    row, column = view.row_alignment, view.transposed().row_alignment
    order = "strided" if not (row or column) else "row" if row >= column else "column"
    return order if max(row, column) == WIDEST_ACCESS else f"{order}:unaligned"


def tuned_rows(problem: Problem, device: DeviceInfo) -> frozenset[int]:
    """For a problem with ANY_ROWS, the numbers of rows for which a kernel was kept."""
    table = _current_table(problem, device)
    if not (table and table.winners):
        return frozenset()
    rest = problem_key(problem).removeprefix(f"{ANY_ROWS}x")
    keys = (key.partition("x") for key in table.winners)
    return frozenset(int(m) for m, _, tail in keys if tail == rest and m.isdecimal())


def tuned_kernel(problem: Problem, device: DeviceInfo) -> str | None:
    table = _current_table(problem, device)
    if not table or (key := problem_key(problem)) not in table.winners:
        return None
    kernel: str = table.winners[key]["kernel"]
    try:
        choose(problem, device, kernel)
    except ArgumentValueError:
        table.warn_once(f"entries whose kernels cannot run are ignored, such as {kernel!r}")
        return None
    return kernel


def _current_table(problem: Problem, device: DeviceInfo) -> _Table | None:
    if not problem.is_plain:  # its key would be that of a plain product
        return None
    path = tuning_path(device)
    try:
        status = path.stat()
    except OSError:
        return None
    return _table(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=16)
def _table(path: Path, state: tuple[int, int, int]) -> _Table:
    return _Table(path)


def _read_winners(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        version = record["format_version"] if record["format"] == FORMAT else None
        winners: dict[str, Any] = record["winners"] if version == FORMAT_VERSION else {}
        is_sound = version is not None and all(
            isinstance(item["kernel"], str) for item in winners.values()
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        is_sound = False
    if not is_sound:
        raise ValueError("it is damaged")
    if version != FORMAT_VERSION:
        raise ValueError(f"its format is version {version}, not {FORMAT_VERSION}")
    return winners


def keep_winners(device: DeviceInfo, winners: Mapping[str, Winner]) -> None:
    """Add these, by their problems' keys, to what this or any other process has kept."""
    path = tuning_path(device)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            kept = _read_winners(path)
        except FileNotFoundError:
            kept = {}
        except ValueError as error:
            kept, aside = {}, path.rename(path.with_suffix(f".{secrets.token_hex(4)}.ignored"))
            warnings.warn(f"{path} was moved to {aside.name}: {error}", TuningWarning, stacklevel=1)
        kept |= {key: winner._asdict() for key, winner in winners.items()}
        record = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "device": device.name,
            "winners": dict(sorted(kept.items())),
        }
        with write_atomically(path) as file:
            file.write(json.dumps(record, indent=1).encode() + b"\n")
