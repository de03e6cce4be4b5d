import csv
import json
from pathlib import Path

import pytest

from pycutlass.bench import ours, runner
from pycutlass.bench.profiler_csv import COLUMNS

SMALL = ("--m=24", "--n=32", "--k=256", "--peers=none")
SIMT = "simt_32x64x128_warp32x16"


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def entries_of(path):
    return [
        e for result in json.loads(Path(path).read_text())["results"] for e in result["entries"]
    ]


def test_a_sweep_gives_the_profilers_columns_and_units(stand_in_gpu, command):
    done = command(
        *("bench", "--operation=Gemm", "--m=16:32:16", "--n=32", "--k=256", "--A=s8:t", "--B=s8:n"),
        *("--C=s32", "--beta=0,2", "--peers=none", "--output=sweep.csv", "--json=report.json"),
    )
    assert done.exit_code == 0, done.output
    rows = rows_of("sweep.gemm.csv")
    assert tuple(rows[0]) == COLUMNS
    assert [(row["Problem"], row["m"], row["beta"]) for row in rows] == [
        *(("1", "16", "0"), ("2", "32", "0"), ("3", "16", "2"), ("4", "32", "2"))
    ]
    row, seconds = rows[-1], entries_of("report.json")[-1]["seconds"]
    assert [row[name] for name in "ABCD"] == ["s8:row", "s8:column", "s32:row", "s32:row"]
    assert (row["Disposition"], row["Status"], row["OperationKind"]) == (
        "passed",
        "success",
        "gemm",
    )
    size, flops = 2 * 32 * 256 + 2 * 32 * 32 * 4, 2 * (32 * 32 * 256 + 32 * 32)
    assert [int(row[n]) for n in ("Bytes", "Flops", "Flops/Byte")] == [size, flops, flops // size]
    assert [float(row[name]) for name in ("Runtime", "GB/s", "GFLOPs")] == pytest.approx(
        [seconds * 1e3, size / 2**30 / seconds, flops / 1e9 / seconds], rel=1e-5
    )
    assert "[4/4" in done.stderr
    assert row["Operation"] in done.stdout


@pytest.mark.parametrize(
    "flags",
    [
        "--D=bf16 --scale-a=vector --scale-b=vector --bias=bf16",
        "--A=f16:column --B=*:row --C=f32:column --alpha=0.5 --beta=2 --batch_count=4 --m=60",
        "--A=e4m3 --scale-a=scalar --scale-b=scalar --fast-accum --n=200",
    ],
)
def test_epilogues_layouts_and_batches_pass_the_check(stand_in_gpu, command, flags):
    done = command("bench", *SMALL, *flags.split(), "--json=report.json")
    assert done.exit_code == 0, done.output
    assert [entry["disposition"] for entry in entries_of("report.json")] == ["passed"]


def test_the_report_records_the_spacer(stand_in_gpu, command):
    stand_in_gpu.timer.charged = 0
    assert command("bench", *SMALL, "--m=24,513", "--json=report.json").exit_code == 0
    results = json.loads(Path("report.json").read_text())["results"]
    assert [result["spacer_seconds"] for result in results] == [pytest.approx(2e-4), None]
    assert "an ordinary kernel ran between calls" in command("bench", "--from=report.json").stdout


def test_a_wrong_answer_exits_with_1_unless_checking_is_off(stand_in_gpu, command, monkeypatch):
    monkeypatch.setattr(ours, "gemm", lambda **arguments: None)
    done = command("bench", *SMALL, "--output=out")
    assert done.exit_code == 1
    assert "INCORRECT" in done.stdout
    assert rows_of("out.gemm.csv")[0]["Disposition"] == "incorrect"
    done = command("bench", *SMALL, "--output=out", "--verification-enabled=false")
    assert done.exit_code == 0
    assert "answers not checked" in done.stdout
    assert [row["Disposition"] for row in rows_of("out.gemm.csv")] == ["not_verified"]


def test_append_keeps_one_header_and_tags_stay_text(stand_in_gpu, command):
    for flags in (("--tags=run:=1+2,v:2.2",), ("--tags=run:a:b,v:@x", "--append=true")):
        assert command("bench", *SMALL, "--output=out", *flags).exit_code == 0
    rows = rows_of("out.gemm.csv")
    assert [(row["run"], row["v"]) for row in rows] == [("'=1+2", "2.2"), ("a:b", "'@x")]
    done = command("bench", *SMALL, "--output=out", "--append")
    assert (done.exit_code, rows_of("out.gemm.csv")) == (2, rows)
    assert "its columns are not this run's" in done.stderr


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_append_takes_a_file_that_a_spreadsheet_saved(stand_in_gpu, command, newline):
    path = Path("out.gemm.csv")
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator=newline).writerow([*COLUMNS, ""])
    before = path.read_bytes()
    assert command("bench", *SMALL, "--output=out", "--append").exit_code == 0
    assert path.read_bytes().startswith(before + b"1,pycutlass,")
    assert path.read_bytes().endswith(newline.encode())
    assert [row["m"] for row in rows_of(path)] == ["24"]


@pytest.mark.parametrize(
    ("separator", "encoding", "shown"),
    [(";", "utf-8", "'Problem;Provider;"), (",", "utf-16", "P\\x00r\\x00")],
)
def test_append_shows_why_it_refuses(stand_in_gpu, command, separator, encoding, shown):
    Path("out.gemm.csv").write_text(separator.join(COLUMNS) + "\n", encoding)
    done = command("bench", *SMALL, "--output=out", "--append")
    assert done.exit_code == 2
    assert shown in done.stderr and "save it in UTF-8 with commas" in done.stderr


def test_each_matching_kernel_gets_a_row(stand_in_gpu, command):
    done = command("bench", *SMALL, f"--kernels={SIMT}", "--split_k_slices=1,2", "--output=out")
    assert done.exit_code == 0, done.output
    assert [row["Operation"] for row in rows_of("out.gemm.csv")] == [SIMT, f"{SIMT}_split2"]
    done = command("bench", *SMALL, "--kernels=sgemm*")
    assert done.exit_code == 2
    assert "no kernel that can do these products matches --kernels=sgemm*" in done.stderr


def test_a_run_that_is_cut_off_keeps_its_results(stand_in_gpu, command, monkeypatch):
    race = runner.Race

    def interrupted(rig, case, *rest):
        if case.m == 32:
            raise KeyboardInterrupt
        return race(rig, case, *rest)

    monkeypatch.setattr(runner, "Race", interrupted)
    done = command("bench", *SMALL, "--m=16,24,32", "--json=report.json", "--output=out")
    assert done.exit_code == 130
    assert len(entries_of("report.json")) == len(rows_of("out.gemm.csv")) == 2
    assert "unfinished" in command("bench", "--from=report.json").stdout


def test_operands_beyond_any_memory_exit_with_3(stand_in_gpu, command):
    done = command("bench", "--m=2000000000", "--n=1", "--k=2000000000", "--A=f64", "--peers=none")
    assert done.exit_code == 3
    assert "use smaller shapes" in done.stderr


def test_missing_peers_are_named_and_the_run_goes_on(stand_in_gpu, command):
    done = command("bench", *SMALL, "--peers=pytorch")
    assert done.exit_code == 0
    assert "warning: PyTorch is left out" in done.stderr


@pytest.mark.parametrize("name", ["bench", "tune"])
def test_the_emulator_is_never_timed(command, name, tmp_path):
    done = command(name, "--m=16", "--device=emulator", "--json=report.json")
    assert (done.exit_code, done.stdout, list(tmp_path.iterdir())) == (3, "", [])
    assert "the emulator's time" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cta_m=128", "cutlass_profiler's --cta_m is not supported"),
        ("--threadblock-shape::m=128", "cutlass_profiler's --threadblock-shape::m"),
        ("--providers=cutlass", "--peers"),
        *(
            (f"--{flag}=1", f"cutlass_profiler's --{flag} is not supported")
            for flag in (
                *("devices", "sm-count", "testlist-file", "initialization-enabled", "function"),
                *("operation_names", "error-on-no-match", "error-if-nothing-is-profiled"),
            )
        ),
        ("--operation=Conv2d", "only Gemm"),
        ("--m=0", "within 1 to"),
        ("--m=8:4", "must run upwards"),
        ("--m=1:8:0", "must run upwards"),
        ("--m=1,,2", "not a whole number"),
        ("--m=1:2000000000", "a sweep may have 50,000"),
        ("--m=1:100 --n=1:100 --k=1:100", "1,000,000 products"),
        ("--A=s2:row", "the type 's2'"),
        ("--A=s8:nk32", "the layout 'nk32'"),
        ("--A=s8 --B=f16", "convert one"),
        ("--C=void --beta=1", "only with --beta=0"),
        ("--alpha=nan", "not a number"),
        ("--op_class=wmma", "simt, tensorop"),
        ("--suite=int4", "no suite 'int4'"),
        ("--suite=int8 --m=8", "fixes its own sizes"),
        ("--tags=plain", "column:tag"),
        ("--tags=m:1", "a column m already"),
        ("--tags=a:1,a:2", "twice"),
        ("--append", "needs --output"),
        ("--sustained=nan", "seconds"),
        ("--sustained=1 --profiling-iterations=5", "both set"),
        ("--json=missing/report.json", "cannot write"),
        ("--json=out.gemm.csv --output=out", "two purposes"),
        ("--plot=chart.bmp", "must end in"),
        ("--from=missing.json", "No such file"),
        ("--from=report.json --m=8", "cannot go with --m"),
    ],
)
def test_bad_usage_gets_one_line_and_writes_nothing(
    stand_in_gpu, command, tmp_path, flags, message
):
    done = command("bench", *flags.split())
    assert (done.exit_code, done.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert message in done.stderr
