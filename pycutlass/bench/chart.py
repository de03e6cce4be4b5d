"""A chart of each shape's ratio to its best peer, one panel for each suite."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pycutlass.bench.results import Report, Result, score
from pycutlass.model.errors import ArgumentValueError, DeviceError
from pycutlass.runtime.atomic import write_atomically

FORMATS = ("png", "svg", "pdf")
MOST_BARS = 400
_WIN, _LOSS, _NOTE = "#0072b2", "#d55e00", "#555555"  # told apart by colour-blind readers too
_ROW_INCHES, _COLUMN_INCHES = 0.2, 5.2
_HEADING_ROWS, _ROWS_IN_A_COLUMN, _MOST_COLUMNS = 3.6, 40, 3
_TICKS = (0.1, 0.25, 0.5, 0.67, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 4, 10)

Panel = tuple[str, list[Result]]


def check_chart(path: Path, bars: int) -> None:
    """Refuse now what `draw_chart` could not do."""
    if path.suffix[1:].lower() not in FORMATS:
        raise ArgumentValueError(f"--plot is {path}; its name must end in .{', .'.join(FORMATS)}")
    if not 0 < bars <= MOST_BARS:
        raise ArgumentValueError(f"a chart holds 1 to {MOST_BARS} shapes, and there are {bars:,}")
    if not find_spec("matplotlib"):
        raise DeviceError("--plot needs matplotlib; run: pip install matplotlib")


def draw_chart(reports: Sequence[Report], path: Path) -> None:
    from matplotlib.figure import Figure

    titles = list(dict.fromkeys(report.title for report in reports))
    panels = [
        (suite if len(titles) == 1 else f"{suite} ({report.title})", found)
        for report in reports
        for suite, found in report.by_suite().items()
    ]
    columns = _in_columns(panels)
    rows = max(map(_height, columns)) + 3
    figure = Figure(figsize=(_COLUMN_INCHES * len(columns), _ROW_INCHES * rows))
    heading = "Best peer's time \N{DIVISION SIGN} pycutlass's: right of 1 is a win"
    device = f"\n{titles[0]}" if len(titles) == 1 else ""
    figure.text(0.5, 1 - 0.5 / rows, heading + device, ha="center", va="top", parse_math=False)
    for index, column in enumerate(columns):
        used = 3.0
        for title, found in column:
            used += len(found) + _HEADING_ROWS
            left, bottom = (index + 0.3) / len(columns), 1 - (used - 1.6) / rows
            box = (left, bottom, 0.66 / len(columns), len(found) / rows)
            _draw_panel(figure.add_axes(box), title, found)
    with write_atomically(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110, bbox_inches="tight")


def _height(panels: Sequence[Panel]) -> float:
    return sum(len(found) + _HEADING_ROWS for _, found in panels)


def _in_columns(panels: list[Panel]) -> list[list[Panel]]:
    """In order, in columns of about one height."""
    total = _height(panels)
    count = min(math.ceil(total / _ROWS_IN_A_COLUMN), _MOST_COLUMNS)
    columns: list[list[Panel]] = [[] for _ in range(count)]
    for index, panel in enumerate(panels):
        middle = _height(panels[:index]) + _height([panel]) / 2
        columns[int(middle / total * count)].append(panel)
    return [column for column in columns if column]


def _draw_panel(axes: Any, title: str, found: list[Result]) -> None:
    """On a logarithmic axis centred on 1, half the speed is as long a bar as twice the speed."""
    lengths = [math.log(result.ratio) if result.ratio else None for result in found]
    reach = 1.25 * max(math.log(1.25), *(abs(length or 0) for length in lengths))
    text = {"va": "center", "size": 8, "textcoords": "offset points", "parse_math": False}
    for row, (result, length) in enumerate(zip(found, lengths, strict=True)):
        peer = result.best_peer
        if length is None or peer is None:
            note = "pycutlass gave no right answer" if peer else "no peer can do it"
            axes.annotate(note, (0, row), (4, 0), color=_LOSS if peer else _NOTE, **text)
            continue
        axes.barh(row, length, height=0.72, color=_WIN if length >= 0 else _LOSS)
        # The figure goes on the side that the bar leaves empty.
        offset, side = (-4, "right") if length >= 0 else (4, "left")
        label = f"{result.ratio:.2f} ({peer.provider})"
        axes.annotate(label, (0, row), (offset, 0), ha=side, **text)

    ticks = [1.0]
    for tick in sorted(_TICKS, key=lambda tick: -abs(math.log(tick))):
        is_clear = all(abs(math.log(tick / other)) > reach / 3.5 for other in ticks)
        if abs(math.log(tick)) <= reach and is_clear:
            ticks.append(tick)
    axes.set_xticks(list(map(math.log, ticks)), [f"{tick:g}" for tick in ticks], size=8)
    axes.set_yticks(range(len(found)), [r.label for r in found], size=8, parse_math=False)
    axes.set(xlim=(-reach, reach), ylim=(len(found) - 0.5, -0.5))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    mean = score(found).score
    title += f": score {mean:.2f}" if mean else ""
    axes.set_title(title, size=9, weight="bold", pad=3, parse_math=False)
