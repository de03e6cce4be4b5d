"""The conv and grouped suites, shrunk for the emulator. PyTorch's CPU kernels are the peers."""

import csv
import json
from collections import Counter

import numpy as np
import pytest

from pycutlass.bench import ours
from pycutlass.bench.case import Case, Matrix
from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.operands import Pools
from pycutlass.bench.race import Candidate, Entrant, Race
from pycutlass.bench.report_file import read_report
from pycutlass.bench.results import Settings
from pycutlass.bench.suites import SUITES, named_suites
from pycutlass.model.errors import CompileError
from pycutlass.model.types import COMPLEX64, FLOAT16

CONV, GROUPED = ConvCase(3, 32, 17, 24, 3, 2), GroupedCase(5, 70, 72, 128)


@pytest.fixture
def torch(torch_rig, monkeypatch):
    import torch

    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 9)
    return torch


@pytest.fixture
def small_suites(stand_in_gpu, monkeypatch):
    monkeypatch.setitem(SUITES, "conv", (CONV,))
    monkeypatch.setitem(SUITES, "grouped", (GROUPED,))


def entry_of(rig, case, function):
    from pycutlass.bench.peers.own_results import with_own_results

    entrant = Entrant("peer", lambda *_: [with_own_results("kernel", function)])
    (entry,) = Race(rig, case, Pools(rig, [case], 0).sets(case), Settings()).run([entrant])
    return entry


def test_gemms_suites_come_first_and_can_be_run_apart():
    added = ["conv", "grouped", "block-fp8-grouped", "conv-other", "grouped-other"]
    added += [*named_suites(["scientific"]), "sweep"]
    assert list(named_suites(["all"])) == [*named_suites(["gemm"]), *added]
    assert {c.operation for cases in named_suites(["gemm"]).values() for c in cases} == {"gemm"}


def test_held_out_layers_are_new():
    for name in ("conv", "grouped"):
        layers = {(case.product.n, case.product.k) for case in SUITES[name]}
        assert not layers & {(case.product.n, case.product.k) for case in SUITES[f"{name}-other"]}


@pytest.mark.parametrize("case", SUITES["grouped"], ids=lambda case: case.shape_label)
def test_groups_are_uneven_and_hold_every_row(case):
    sizes = np.diff(case.ends, prepend=0)
    assert sizes.sum() == case.m
    assert 0 < 3 * sizes.min() < sizes.max()


def test_an_empty_groups_weight_is_not_counted_as_traffic():
    assert GroupedCase(8, 2, 16, 32).matrix_bytes == 2 * (2 * 32 + 2 * 16 + 2 * 16 * 32)


@pytest.mark.parametrize("case", [CONV, ConvCase(2, 3, 20, 8, 7, 2), ConvCase(2, 64, 6, 8, 1, 1)])
@pytest.mark.parametrize("mistake", [None, "bias", "relu", "border", "term"])
@pytest.mark.parametrize("is_int8", [True, False])
def test_only_the_right_convolution_passes(torch_rig, torch, case, mistake, is_int8):
    def convolve(x, w, bias, scale_w=None):
        x, w = x.double(), w.double()
        if mistake == "term":
            w[:, -1, -1, -1] = 0
        if mistake == "border":
            x[:, :, -1] = 0
        sums = torch.nn.functional.conv2d(x, w, None, case.stride, case.padding)
        if is_int8:
            sums *= case.options()["scale_x"] * scale_w.double()[:, None, None]
        y = sums + (0 if mistake == "bias" else bias[:, None, None])
        y = y if mistake == "relu" else y.relu()
        return (y.round().clamp(-128, 127) if is_int8 else y).half()

    entry = entry_of(torch_rig, case if is_int8 else case.in_float16(), convolve)
    assert entry.disposition == ("incorrect" if mistake else "passed"), entry.detail


@pytest.mark.parametrize("case", [GROUPED, GroupedCase(40, 25, 16, 64)])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_row_in_the_wrong_group_is_caught(torch_rig, torch, case, shift):
    def multiply(a, b, ends):
        groups = torch.bucketize(torch.arange(case.m) - shift, ends, right=True)
        return (a.double()[:, None] @ b.double()[groups])[:, 0].bfloat16()

    entry = entry_of(torch_rig, case, multiply)
    assert entry.disposition == ("incorrect" if shift else "passed"), entry.detail


def test_a_result_that_the_graph_does_not_write_is_caught(torch_rig, torch, monkeypatch):
    def replaying_nothing(work):
        work()
        return capture(lambda: None)

    capture = torch_rig.timer.capture
    monkeypatch.setattr(torch_rig.timer, "capture", replaying_nothing)
    entry = entry_of(torch_rig, GROUPED, lambda a, b, ends: torch._grouped_mm(a, b, offs=ends))
    assert entry.disposition == "incorrect"


def test_cudnn_gets_rotated_channels_last_float16(
    small_suites, torch, command, monkeypatch, tmp_path
):
    inputs = Counter()

    def fused(x, w, bias, *geometry):
        assert torch.backends.cudnn.benchmark
        assert {x.dtype, w.dtype, bias.dtype} == {torch.float16}
        assert all(t.is_contiguous(memory_format=torch.channels_last) for t in (x, w))
        inputs[x.data_ptr()] += 1
        return torch.conv2d(x, w, bias, *geometry).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_relu", fused)
    command("bench", "--suite=conv", "--json=report.json")
    peer = read_report(tmp_path / "report.json").results[0].best_peer
    assert (peer.provider, peer.detail) == ("cuDNN-f16", "")
    assert len(inputs) > 1
    assert not torch.backends.cudnn.benchmark


def test_both_suites_reach_every_kind_of_output(small_suites, torch, command, tmp_path):
    done = command("bench", "--suite=conv,grouped", "--json=report.json", "--output=out")
    assert done.exit_code == 0, done.output
    for text in ("NxCxHxW KxRxS/stride", "3x32x17x17 24x3x3/2", "GxMxNxK", "5x70x72x128"):
        assert text in done.stdout
    # There is no cuDNN here, so the fused call is refused and the other stands for the peer.
    assert "dropped; torch.cudnn_convolution_relu: Could not run" in done.stdout

    found = json.loads((tmp_path / "report.json").read_text())["results"]
    assert [
        (result["operation"], entry["provider"], entry["disposition"])
        for result in found
        for entry in result["entries"]
    ] == [
        ("conv2d", "pycutlass", "passed"),
        ("conv2d", "cuDNN-f16", "passed"),
        ("grouped_gemm", "pycutlass", "passed"),
        ("grouped_gemm", "PyTorch", "passed"),
    ]
    assert [r.case for r in read_report(tmp_path / "report.json").results] == [CONV, GROUPED]
    assert command("bench", "--from=report.json").stdout == done.stdout

    assert sorted(path.name for path in tmp_path.glob("*.csv")) == [
        *("out.conv2d.csv", "out.grouped_gemm.csv")
    ]
    rows = list(csv.DictReader((tmp_path / "out.conv2d.csv").read_text().splitlines()))
    size = 3 * 32 * 17 * 17 + 24 * 32 * 9 + 3 * 24 * 9 * 9
    assert [[row[name] for name in ("m", "n", "k", "A", "Bytes")] for row in rows] == [
        ["243", "24", "288", "s8:row", str(size)],
        ["243", "24", "288", "f16:row", str(2 * size)],
    ]

    pytest.importorskip("matplotlib")
    assert command("bench", "--from=report.json", "--plot=c.svg").exit_code == 0
    assert "(cuDNN-f16)" in (tmp_path / "c.svg").read_text()


def test_a_peer_that_throws_is_refused_and_the_run_goes_on(
    small_suites, torch, command, monkeypatch
):
    def throwing(*arguments, **keywords):
        raise RuntimeError("not on this card")

    monkeypatch.setattr(torch, "_grouped_mm", throwing)
    done = command("bench", "--suite=grouped")
    assert done.exit_code == 0, done.output
    assert "PyTorch torch._grouped_mm, not supported: not on this card" in done.stdout


def test_our_own_failure_costs_only_that_shape(small_suites, command, monkeypatch, tmp_path):
    def failing(*arguments, **keywords):
        raise CompileError("no such kernel")

    functions = ours._functions
    monkeypatch.setattr(
        ours, "_functions", lambda case: (failing, failing) if case == CONV else functions(case)
    )
    done = command("bench", "--suite=conv,grouped", "--peers=none", "--json=report.json")
    assert done.exit_code == 1
    found = read_report(tmp_path / "report.json").results
    assert [result.ours[0].disposition for result in found] == ["failed", "passed"]


def test_kernels_are_chosen_by_family_or_whole_name(small_suites, command, tmp_path):
    flags = ("--peers=none", "--kernels=mma,*pong*", "--json=report.json")
    assert command("bench", "--suite=grouped", *flags).exit_code == 0
    family, pattern = read_report(tmp_path / "report.json").results[0].ours
    assert (family.kernel[:4], family.disposition) == ("mma_", "passed")
    assert pattern.disposition == "not_supported"


def test_tune_refuses_them(stand_in_gpu, command):
    done = command("tune", "--suite=conv,grouped")
    assert done.exit_code == 2
    assert "rules out conv, grouped" in done.stderr


@pytest.mark.parametrize(
    "case",
    [
        ConvCase(2, 12, 6, 24, 3, 1, FLOAT16, groups=6, bare=True),
        Case(9, 7, 20, *[Matrix(COMPLEX64)] * 3, alpha=2),
    ],
    ids=["groups", "complex"],
)
def test_narrow_groups_and_complex_products_are_judged(rig, case):
    idle = Entrant("idle", lambda *_: [Candidate("nothing", lambda operands: None)])
    race = Race(rig, case, Pools(rig, [case], 0).sets(case), Settings())
    entries = race.run([*ours.entrants(rig, ours.Planner(rig.driver), [None]), idle])
    assert [entry.counts for entry in entries] == [True, False]


def test_the_sweep_covers_every_type_and_layout():
    cases = SUITES["sweep"]
    assert len({(case.a, case.b) for case in cases}) == 8 * 4
    assert min(case.k for case in cases) == 1 < 10_000 < max(case.k for case in cases)
    assert 50 < sum(case.batch_count > 1 for case in cases) < len(cases) / 2 == 150
