"""Narrow weights and block scales in `bench`, shrunk for the emulator."""

import json
from dataclasses import replace

import pytest

from pycutlass.bench import ours
from pycutlass.bench.case import block_fp8_layer, w4a16_layer, w8a16_layer
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.operands import Pools, input_bytes
from pycutlass.bench.race import Race
from pycutlass.bench.report_file import read_report
from pycutlass.bench.results import Settings
from pycutlass.bench.suites import SUITES
from pycutlass.model.types import E4M3

CASES = (
    w4a16_layer(5, 72, 300),
    w8a16_layer(5, 72, 304),
    block_fp8_layer(9, 272, 272),
    GroupedCase(3, 24, 144, 256, E4M3, even=True),
)


def entry_of(rig, case):
    race = Race(rig, case, Pools(rig, [case], 0).sets(case), Settings())
    return race.run(ours.entrants(rig, ours.Planner(rig.driver), [None]))[0]


def test_a_suite_passes_and_its_report_reads_back(stand_in_gpu, command, monkeypatch, tmp_path):
    monkeypatch.setitem(SUITES, "w4a16-decode", CASES)
    outcome = command("bench", "--suite", "w4a16-decode", "--peers", "none", "--json", "r.json")
    assert outcome.exit_code == 0, outcome.output
    results = read_report(tmp_path / "r.json").results
    assert tuple(result.case for result in results) == CASES
    assert {entry.disposition for result in results for entry in result.entries} == {"passed"}


@pytest.mark.parametrize("case", [CASES[0], *CASES[2:]], ids=["w4a16", "blocks", "grouped"])
def test_a_result_with_other_scales_is_caught(rig, monkeypatch, case):
    usual = ours.arrays_of

    def with_one_scale(operands):
        arrays = usual(operands)
        scales = arrays["scale_b"]
        shared = type(scales)(scales.buffer, scales.dtype, scales.shape, (0,) * len(scales.shape))
        return arrays | {"scale_b": shared}

    monkeypatch.setattr(ours, "arrays_of", with_one_scale)
    monkeypatch.setattr("pycutlass.bench.operands.arrays_of", with_one_scale)
    assert entry_of(rig, case).disposition == "incorrect"


def test_four_bit_codes_count_as_half_a_byte():
    case = w4a16_layer(1, 4096, 4096)
    assert input_bytes(case) == 4096 * 2 + 4096 * 4096 // 2 + 32 * 4096 * 2
    assert case.is_w4a16 and not case.is_unfused
    assert not replace(case, activation="relu").is_w4a16


@pytest.mark.parametrize(
    "flags",
    [
        "--B=u4 --block-b 32 1",
        "--A=f16 --B=s4 --scale-b vector",
        "--A=fe4m3 --block-a 1 128 --block-b 128 1 --batch_count 2",
    ],
)
def test_flags_reach_them(stand_in_gpu, command, tmp_path, flags):
    sizes = "--m 5 --n 48 --k 272 --peers none --json r.json"
    outcome = command("bench", *sizes.split(), *flags.split())
    assert outcome.exit_code == 0, outcome.output
    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert result["entries"][0]["disposition"] == "passed"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--A=s4", "only B can be s4 or u4"),
        ("--A=s8 --B=s4", "a 4-bit weight takes float16 or bfloat16"),
        ("--B=s4 --block-b 48 1", "no kernel has"),
        ("--B=s4 --block-b 32 1 --scale-b vector", "brings its own scales"),
    ],
)
def test_bad_flags_are_named(stand_in_gpu, command, flags, message):
    outcome = command("bench", "--m", 8, "--n", 8, "--k", 256, *flags.split())
    assert outcome.exit_code == 2
    assert message in outcome.output
