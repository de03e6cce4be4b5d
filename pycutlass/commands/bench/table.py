"""A report as text: a row for each of our kernels on each product, then the suites' scores."""

from pycutlass.bench import results
from pycutlass.bench.results import OURS, Entry, Report, Result, score
from pycutlass.bench.spacer import MOST_SPACED_ROWS
from pycutlass.bench.suites import HOST_SUITE
from pycutlass.commands.printing import aligned

_HEADINGS = ("kernel", "us", "Top/s", "ceiling", "best peer", "us", "ratio", "")


def microseconds(seconds: float | None) -> str:
    return f"{seconds * 1e6:.{2 if seconds < 1e-4 else 1}f}" if seconds else "-"


def figure(ratio: float | None) -> str:
    return f"{ratio:.3f}" if ratio else "-"


def _row(result: Result, entry: Entry) -> list[str]:
    seconds, peer, ratio = entry.seconds, result.best_peer, result.ratio_of(entry)
    rate = share = "-"
    if seconds and result.suite != HOST_SUITE:
        rate = f"{result.case.product.operations / seconds / 1e12:.1f}"
    if seconds and result.ceiling_seconds:
        share = f"{result.ceiling_seconds / seconds:.0%}"
    remark = "loss" if ratio and ratio < 1 else "" if entry.counts else entry.disposition.upper()
    return [
        *(result.label, entry.kernel or "-", microseconds(seconds), rate, share),
        *((peer.provider, microseconds(peer.seconds)) if peer else ("-", "-")),
        *(figure(ratio), remark),
    ]


def notes(result: Result) -> list[str]:
    """A peer's refusal is news only where it leaves a product without a rival."""
    return [
        f"  {result.label}: {' '.join(filter(None, (entry.provider, entry.kernel)))}, "
        f"{entry.disposition.replace('_', ' ')}: {entry.detail}"
        for entry in result.entries
        if entry.detail
        and not (
            entry.provider != OURS
            and entry.disposition == results.NOT_SUPPORTED
            and result.best_peer
        )
    ]


def as_text(report: Report) -> str:
    software = ", ".join(f"{name} {version}" for name, version in report.software.items())
    blocks = [f"{report.title}\n{software}"]
    scores = [["suite", "score", "lowest", "shapes raced"]]
    for suite, found in report.by_suite().items():
        rows = [_row(result, entry) for result in found for entry in result.ours]
        remarks = [note for result in found for note in notes(result)]
        title = f"{suite}: the host's time for one call" if suite == HOST_SUITE else suite
        headings = (found[0].case.heading, *_HEADINGS)
        blocks.append("\n".join([title, aligned([headings, *rows]), *remarks]))
        mean, lowest, raced, shapes = score(found)
        scores.append([suite, figure(mean), figure(lowest), f"{raced} of {shapes}"])
    legend = "A ratio is the best peer's time over ours, and a score is their geometric mean."
    if any(result.spacer_seconds for result in report.results):
        legend += (
            f"\nUp to {MOST_SPACED_ROWS} rows, an ordinary kernel ran between calls, "
            "and its time is taken off."
        )
    return "\n\n".join([*blocks, f"{aligned(scores)}\n{legend}"])
