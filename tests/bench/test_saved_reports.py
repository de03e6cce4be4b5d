"""samples/report-v1.json is in version 1 of the format. Its times are made up."""

import json

import pytest

from pycutlass.bench import chart
from pycutlass.bench.report_file import read_report, write_report


def test_a_version_1_report_is_shown_without_a_gpu(command, samples):
    done = command("bench", "--from", samples / "report-v1.json")
    rows = [line.split() for line in done.stdout.splitlines()]
    assert done.exit_code == 0
    assert ["int8-ragged", "1.000", "0.500", "2", "of", "3"] in rows
    loss = next(row for row in rows if row[:1] == ["4096x4096x4100"])
    assert loss[2:] == ["200.0", "687.9", "50%", "cuBLASLt", "100.0", "0.500", "loss"]
    assert "cuBLASLt, not supported: it suggests no algorithm" in done.stdout
    assert "between calls" not in done.stdout


def test_a_version_1_report_is_written_as_it_was_read(samples, tmp_path):
    write_report(read_report(samples / "report-v1.json"), tmp_path / "copy.json")
    copy, sample = (
        path.read_text() for path in (tmp_path / "copy.json", samples / "report-v1.json")
    )
    record = json.loads(copy)
    # The sample is older than these keys.
    assert {result.pop("spacer_seconds") for result in record["results"]} == {None}
    assert {result.pop("operation") for result in record["results"]} == {"gemm"}
    assert record == json.loads(sample)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "is version 2"),
        ('"results": [', '"results": [[', "not a whole report"),
        ('"s8:row"', '"s9:row"', "not a whole report"),
        ("0.0002,", "-0.0002,", "not positive"),
        ("0.0002,", "1e-320,", "not one that a GPU could take"),
        ('"m": 4096', '"m": Infinity', "m is inf, not a whole number"),
        ('"m": 4096', '"m": 1e300', "not a whole number"),
        ('"m": 4096', '"m": 0.5', "not a whole number"),
        ('"sustained_seconds": null', '"sustained_seconds": "long"', "not a whole report"),
    ],
)
def test_a_bad_report_gets_one_line(command, samples, tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text((samples / "report-v1.json").read_text().replace(old, new))
    done = command("bench", "--from=bad.json")
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_the_chart_shows_wins_losses_and_gaps(command, samples, tmp_path):
    pytest.importorskip("matplotlib")
    assert command("bench", "--from", samples / "report-v1.json", "--plot=c.svg").exit_code == 0
    drawing = (tmp_path / "c.svg").read_text()
    for text in ("2.00 (cuBLASLt)", "0.50 (cuBLASLt)", "no peer can do it", "score 1.00"):
        assert text in drawing


def test_a_missing_matplotlib_names_the_cure(command, samples, monkeypatch):
    monkeypatch.setattr(chart, "find_spec", lambda name: None)
    done = command("bench", "--from", samples / "report-v1.json", "--plot=c.png")
    assert done.exit_code == 3
    assert "pip install matplotlib" in done.stderr
