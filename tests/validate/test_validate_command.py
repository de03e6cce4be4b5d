"""The command, its watch over workers, and its reports, with stand-ins for the cards."""

import itertools
import json
import shlex
import signal
import sys
import time
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from support import start_python

from pycutlass.commands.main import main
from pycutlass.commands.validate import command
from pycutlass.commands.validate import values as validate_values
from pycutlass.validation import supervisor

STAND_IN = (sys.executable, str(Path(__file__).with_name("stand_in_worker.py")))


@pytest.fixture
def validate(monkeypatch, tmp_path):
    """Runs it on cards that behave as named. Gives the result, the JSON and the JUnit tree."""

    def run(behaviours, *arguments, supervise=supervisor.supervise):
        monkeypatch.setenv("STAND_IN", ",".join(behaviours))
        monkeypatch.setenv("STAND_IN_PIDS", str(tmp_path / "pids"))
        monkeypatch.setattr(command, "gpu_count", lambda: len(behaviours))
        monkeypatch.setattr(command, "supervise", partial(supervise, command=STAND_IN))
        report, junit = tmp_path / "report.json", tmp_path / "junit.xml"
        flags = ["--json", str(report), "--junit", str(junit)]
        result = CliRunner().invoke(main, ["validate", *flags, *arguments])
        record = json.loads(report.read_text())
        assert (record["format_version"], record["exit_code"]) == (1, result.exit_code)
        return result, record, ElementTree.parse(junit)

    return run


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def all_ended(pids_path):
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    return eventually(lambda: not any(map(is_running, pids_path.read_text().split())))


def test_no_gpu_is_3_with_the_reason(validate):
    result, record, junit = validate([])
    assert result.exit_code == 3
    assert "no NVIDIA GPU" in result.stdout and "no NVIDIA GPU" in record["reason"]
    assert junit.find("testsuite").get("errors") == "1"


def test_the_real_worker_explains_a_gpu_that_is_not_there(monkeypatch):
    monkeypatch.setattr(command, "gpu_count", lambda: 1)
    result = CliRunner().invoke(main, ["validate", "--device", "9999"])
    assert result.exit_code == 3 and "there is no GPU cuda:9999" in result.stdout


def test_a_sound_card_passes_and_unread_health_is_unknown(validate):
    result, record, junit = validate(["errs", "passes"], "--device", "cuda:1")
    assert result.exit_code == 0
    assert [card["device"] for card in record["cards"]] == ["cuda:1"]
    assert "temperature unknown" in result.stdout and "cuda:1 passed" in result.stderr
    assert 'A <card> & "name"? [/bold]' in junit.find("testsuite").get("name")


def test_each_card_has_its_own_outcome_and_a_wrong_result_outranks_the_rest(validate):
    outcomes = {"passes": "passed", "errs": "wrong", "dies": "lost", "faults": "lost"}
    outcomes |= dict.fromkeys(("idles", "lacks_memory", "lacks_nvcc"), "untested")
    result, record, junit = validate(list(outcomes))
    assert [card["outcome"] for card in record["cards"]] == list(outcomes.values())
    assert result.exit_code == 1
    assert "PCI 0000:17:00.0): probe/first, SM 3: element (1, 2) is 0x5" in result.stdout
    assert [suite.get("errors") for suite in junit.iter("testsuite")] == list("0011111")


def test_a_worker_that_exits_with_0_before_its_end_is_lost(validate):
    result, record, _ = validate(["quits"])
    assert result.exit_code == 4
    assert "exited with status 0" in record["reason"]


def test_a_hang_is_4_and_spares_the_other_card(validate, tmp_path, monkeypatch):
    def supervise(reports, *arguments, **options):
        """With a clock that stands still until the hang, however slowly the workers start."""
        ticks = itertools.count()

        def clock():
            is_hung = reports[0].progress.activity == "burn-in/fma" and (tmp_path / "pids").exists()
            return next(ticks) if is_hung and reports[1].ending else 0

        monkeypatch.setattr(supervisor, "monotonic", clock)
        supervisor.supervise(reports, *arguments, **options)

    result, record, _ = validate(["hangs", "passes"], "--timeout", "10s", supervise=supervise)
    assert result.exit_code == 4
    assert record["reason"] == "cuda:0: no progress for 10 s during burn-in/fma"
    assert record["cards"][1]["outcome"] == "passed"
    assert all_ended(tmp_path / "pids")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_if_it_can_a_report(tmp_path, how):
    script = f"""
        import functools, signal
        from pycutlass.commands import main
        from pycutlass.commands.validate import command as validate
        signal.signal(signal.SIGINT, signal.default_int_handler)
        validate.gpu_count = lambda: 1
        validate.supervise = functools.partial(validate.supervise, command={STAND_IN!r})
        main.main()
    """
    report, pids = tmp_path / "report.json", tmp_path / "pids"
    arguments = ("validate", "--json", report)
    with start_python(script, *arguments, STAND_IN="hangs", STAND_IN_PIDS=pids) as process:
        try:
            assert eventually(pids.exists)
            assert any("burn-in/fma" in line for line in process.stderr)
        finally:
            process.send_signal(how)
    assert all_ended(pids)
    if how != signal.SIGKILL:
        (card,) = json.loads(report.read_text())["cards"]
        assert (process.returncode, card["outcome"]) == (130, "interrupted")
        assert [check["name"] for check in card["checks"]] == ["probe/first"]


def test_every_stage_runs_on_the_emulator_which_never_passes(validate):
    case = "conformance/simt_64x64x64_warp32x32-int8-int8-int32"
    names = ["probe/dp4a_int8_int8", case, "burn-in/dp4a"]
    only = [f"--only={name}" for name in names]
    result, record, _ = validate(["emulates"], *only, "--memory=50%", "--duration=0.01")
    assert result.exit_code == 3 and "not hardware" in record["reason"]
    probe, _, burn_in = checks = record["cards"][0]["checks"]
    assert [check["name"] for check in checks] == names
    assert (probe["sms"], burn_in["sms"], burn_in["memory_bytes"]) == (4, 4, 1 << 20)
    assert burn_in["rates"]["reference"] is None


def test_an_injected_fault_is_1_and_its_replay_finds_it_again(validate):
    flags = ("--only=burn-in/dp4a", "--memory=1MiB", "--inject-fault=random", "--faults=3")
    result, record, _ = validate(["emulates"], *flags)
    assert result.exit_code == 1 and "3 of 3 injected faults found" in result.stdout
    fault = record["cards"][0]["checks"][0]["faults"][-1]
    variable, _, _, *arguments = shlex.split(fault["replay"])
    assert variable == "CUDA_VISIBLE_DEVICES=GPU-1234"
    assert validate(["emulates"], *arguments)[1]["cards"][0]["checks"][0]["faults"] == [fault]


@pytest.mark.parametrize(
    "flags",
    [
        "--duration=0",
        "--duration=nan",
        "--duration=3weeks",
        "--memory=100%",
        "--memory=90",
        "--device=0,,1",
        "--only=nothing",
        "--faults=2",
        "--inject-fault=-1",
        "--inject-fault=1 --only=probe",
        "--inject-fault=1 --duration=1m",
        "--json=no/such/folder/report.json",
        "--json=same --junit=same",
    ],
)
def test_bad_usage_is_2_and_one_line(flags):
    result = CliRunner().invoke(main, ["validate", *flags.split()])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)


def test_units():
    assert [validate_values.seconds(text) for text in ("90", "1.5m", "2h")] == [90, 90, 7200]
    assert validate_values.memory("8GiB") == {"memory_bytes": 8 << 30}


def test_list_needs_no_gpu():
    result = CliRunner().invoke(main, ["validate", "--list", "--only", "burn-in/tensor-*"])
    assert result.stdout.split() == ["burn-in/tensor-int8", "burn-in/tensor-bfloat16"]


@pytest.mark.parametrize(
    ("case", "exit_code"),
    [
        ("wgmma_256x96x128_cooperative_cluster2x1-int8-int8-bfloat16-epilogue=linear", 0),
        ("wgmma_256x97x128_cooperative-int8-int8-int32", 2),
        ("wgmma_256x96x128_cooperative-int8-float64-int32", 2),
    ],
)
def test_a_replay_may_name_a_kernel_that_is_no_longer_listed(case, exit_code):
    result = CliRunner().invoke(main, ["validate", "--list", "--only", f"conformance/{case}"])
    assert result.exit_code == exit_code
    assert result.stdout.split() == ([] if exit_code else [f"conformance/{case}"])
