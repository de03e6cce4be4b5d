"""Results in the columns and units of cutlass_profiler's CSV."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from pycutlass.bench import results
from pycutlass.bench.peers import peers_work
from pycutlass.bench.results import OURS, Entry, Result
from pycutlass.model.errors import ArgumentValueError
from pycutlass.runtime.atomic import write_atomically

COLUMNS = (
    *("Problem", "Provider", "OperationKind", "Operation", "Disposition", "Status"),
    *("m", "n", "k", "A", "B", "C", "D", "alpha", "beta", "batch_count"),
    *("Bytes", "Flops", "Flops/Byte", "Runtime", "GB/s", "GFLOPs"),
)
_STATUSES = {results.NOT_SUPPORTED: "not_supported", results.FAILED: "internal"}
_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_path(output: str, operation: str) -> Path:
    """As cutlass_profiler names it: the operation's kind goes before `.csv`."""
    return Path(f"{output.removesuffix('.csv')}.{operation}.csv")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe leads."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def _encoded(rows: Iterable[Sequence[object]], newline: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows(rows)
    return text.getvalue().encode(errors="surrogateescape")


def _row(number: int, result: Result, entry: Entry) -> list[object]:
    work = result.case if entry.provider == OURS else peers_work(result.case)
    case, size, seconds = work.product, work.matrix_bytes, entry.seconds
    flops = case.operations + 2 * case.batch_count * case.m * case.n  # with alpha and beta's
    rates = (seconds * 1e3, size / 2**30 / seconds, flops / 1e9 / seconds) if seconds else None
    return [
        *(number, entry.provider, work.operation, entry.kernel, entry.disposition),
        _STATUSES.get(entry.disposition, "success"),
        *(case.m, case.n, case.k, case.a, case.b, case.c or f"void:{case.d.order}", case.d),
        *(case.alpha, case.beta, case.batch_count, size, flops, flops // size),
        *([f"{rate:.6g}" for rate in rates] if rates else ["0", "", ""]),
    ]


class CsvFile:
    """It is not touched until there is a result, and then grows by whole problems."""

    def __init__(self, path: Path, tags: Mapping[str, str], append: bool) -> None:
        self._path, self._tags, self._problems = path, list(map(_as_text, tags.values())), 0
        self._header = [*map(_as_text, tags), *COLUMNS]
        content = path.read_bytes() if append and path.exists() else b""
        text = content.decode("utf-8-sig", errors="replace")
        self._is_started, self._newline, self._line_end = bool(text.strip()), "\n", b""
        if self._is_started:
            first = io.StringIO(text, newline="").readline()
            self._check_header(first)
            self._newline = first[len(first.rstrip("\r\n")) :] or "\n"
            self._line_end = b"" if text.endswith(("\r", "\n")) else self._newline.encode()

    def _check_header(self, line: str) -> None:
        cells = next(csv.reader([line[: csv.field_size_limit()]]))
        # A spreadsheet may add empty columns at the end.
        for number, (found, wanted) in enumerate(zip_longest(cells, self._header, fillvalue=""), 1):
            if found != wanted:
                raise ArgumentValueError(
                    f"cannot append to {self._path}: its columns are not this run's (column "
                    f"{number} of line 1 is {found[:40]!r}, not {wanted!r}); save it in UTF-8 with "
                    "commas, give --tags the same names as before, or choose another --output"
                )

    def add(self, result: Result) -> None:
        self._problems += 1
        rows = [[*self._tags, *_row(self._problems, result, entry)] for entry in result.entries]
        if self._is_started:
            # One write in append mode, so that runs which share a file do not mix their rows.
            with self._path.open("ab", buffering=0) as file:
                file.write(self._line_end + _encoded(rows, self._newline))
        else:
            with write_atomically(self._path) as draft:
                draft.write(_encoded([self._header, *rows], self._newline))
        self._is_started, self._line_end = True, b""
