"""samples/tuning-v1.json is in version 1 of the format. Its times are made up."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import pycutlass
from pycutlass.bench import ours
from pycutlass.ops.gemm import prepare
from pycutlass.runtime.tuning import TuningWarning, Winner, keep_winners, tuned_kernel, tuning_path

SMALL = ("--m=24", "--n=32", "--k=256", "--candidates=3")
SIMT = "simt_32x64x128_warp32x16"


def small_call(rig, m=24):
    return prepare(np.ones((m, 256), np.int8), np.ones((32, 256), np.int8).T, device=rig.driver)


@pytest.fixture
def stored(rig, tuning_folder, samples):
    """Puts the sample in place, with one piece of its text replaced."""

    def store(old="", new=""):
        tuning_folder.mkdir(parents=True)
        path = tuning_path(rig.driver.info)
        path.write_text((samples / "tuning-v1.json").read_text().replace(old, new))
        return path

    return store


def tried(tmp_path):
    (result,) = json.loads((tmp_path / "times.json").read_text())["results"]
    return [entry["kernel"] for entry in result["entries"]]


def test_gemm_uses_a_version_1_file_for_its_own_problems_and_card(rig, stored):
    stored()
    call = small_call(rig)
    assert call.choice.name == SIMT
    assert small_call(rig, m=25).choice.name != SIMT
    assert tuned_kernel(call.problem, replace(rig.driver.info, sm_count=2)) is None
    a, b, vector = np.ones((3, 24, 100), np.int8), np.ones((3, 100, 32), np.int8), np.ones(32, "f4")
    epilogue = {"scale_b": vector, "bias": vector, "activation": "relu", "out_dtype": "bfloat16"}
    assert prepare(a, b, **epilogue, device=rig.driver).choice.name == "mma_64x64x128_warp32x32"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"winners": {', '"winners": {{', "damaged"),
        (f'"{SIMT}"', "7", "damaged"),
        ('"format_version": 1', '"format_version": 0', "version 0"),
        (SIMT, "simt_1x1x1_warp1x1", "cannot run"),
    ],
)
def test_a_bad_file_is_ignored_with_one_warning_and_left_alone(rig, stored, old, new, message):
    path = stored(old, new)
    before = path.read_bytes()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        calls = [small_call(rig, m) for m in (24, 25)]
        assert tuned_kernel(calls[0].problem, rig.driver.info) is None
    assert [warning.category for warning in caught] == [TuningWarning]
    assert message in str(caught[0].message)
    assert path.read_bytes() == before


def test_a_damaged_file_is_set_aside_before_it_is_replaced(rig, stored, tuning_folder):
    path = stored("}", "")
    before = path.read_bytes()
    with pytest.warns(TuningWarning, match="was moved to"):
        keep_winners(rig.driver.info, {"key": Winner(SIMT, 1, 1)})
    assert [aside.read_bytes() for aside in tuning_folder.glob("*.ignored")] == [before]
    assert list(json.loads(path.read_text())["winners"]) == ["key"]


def test_writers_at_once_lose_nothing(rig, stored):
    path = stored()
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda i: keep_winners(rig.driver.info, {str(i): Winner(SIMT, 1, 1)}), range(24)
            )
        )
    assert len(json.loads(path.read_text())["winners"]) == 26


@pytest.mark.parametrize(("seconds", "kept"), [((3, 1, 2), 1), ((1.005, 1, 2), 0)])
def test_tune_keeps_a_clear_winner_and_gemm_uses_it(stand_in_gpu, command, tmp_path, seconds, kept):
    stand_in_gpu.timer.cost = (*seconds, 0.01).__getitem__  # the spacer is timed last
    done = command("tune", *SMALL, "--json=times.json")
    assert done.exit_code == 0, done.output
    assert small_call(stand_in_gpu).choice.name == tried(tmp_path)[kept]


def test_tune_never_keeps_a_wrong_kernel(stand_in_gpu, command, tmp_path, monkeypatch):
    untuned, gemm = small_call(stand_in_gpu).choice.name, ours.gemm
    monkeypatch.setattr(ours, "gemm", lambda **given: given["kernel"] == untuned or gemm(**given))
    stand_in_gpu.timer.cost = (1, 3, 2, 0.01).__getitem__
    done = command("tune", *SMALL, "--json=times.json")
    assert done.exit_code == 1
    assert f"{untuned}, incorrect" in done.stdout
    assert small_call(stand_in_gpu).choice.name == tried(tmp_path)[2]


def test_compile_only_compiles_the_tuned_kernel_and_times_nothing(
    stand_in_gpu, stored, command, monkeypatch
):
    stored()
    compiled = []
    monkeypatch.setattr(stand_in_gpu.driver, "precompile", compiled.append)
    assert command("tune", *SMALL, "--compile-only").exit_code == 0
    assert [source.entry for source in compiled] == [f"pycutlass_{SIMT}"]
    assert not stand_in_gpu.timer.timed


def zeros(*shape, dtype=np.int8):
    return np.zeros(shape, dtype)


def four_bits(*batch, **on):
    scale = np.ones((*batch, 2, 32), "bfloat16")
    return pycutlass.pack(zeros(*batch, 64, 32), dtype="int4", scale=scale, block=(32, 1), **on)


CALLS = {
    "--operation GatedGemm --scale-b vector --D f16": lambda **on: pycutlass.gated_gemm(
        *(zeros(20, 64), zeros(32, 64).T, zeros(32, 64).T),
        **dict.fromkeys(("scale_gate", "scale_up"), zeros(32, dtype=np.float32)),
        **{"out_dtype": "float16", **on},
    ),
    "--operation grouped_gemm --batch_count 3": lambda **on: pycutlass.grouped_gemm(
        zeros(20, 64), zeros(3, 32, 64).mT, zeros(3, dtype=np.int32), **on
    ),
    "--operation GatedGemm --B s4 --block-b 32 1": lambda **on: pycutlass.gated_gemm(
        zeros(20, 64, dtype="bfloat16"), *[four_bits(**on)] * 2, **on
    ),
    "--operation grouped_gemm --batch_count 3 --B s4 --block-b 32 1": lambda **on: (
        pycutlass.grouped_gemm(
            zeros(20, 64, dtype="bfloat16"), four_bits(3, **on), zeros(3, dtype=np.int32), **on
        )
    ),
    "--operation conv2d --image 5 6 --padding 1 1": lambda **on: pycutlass.conv2d(
        *(zeros(*shape, 64).transpose(0, 3, 1, 2) for shape in ((20, 5, 6), (32, 3, 3))),
        **{"padding": 1, **on},
    ),
    "--operation quantize --A f16": lambda **on: pycutlass.quantize(
        zeros(20, 64, dtype=np.float16), **on
    ),
}


@pytest.mark.parametrize("flags", CALLS)
def test_compile_only_compiles_what_each_operation_runs(stand_in_gpu, command, monkeypatch, flags):
    driver, compiled, run = stand_in_gpu.driver, set(), set()
    monkeypatch.setattr(driver, "precompile", compiled.add)
    done = command("tune", "--m=20", "--n=32", "--k=64", "--compile-only", *flags.split())
    assert done.exit_code == 0, done.stderr
    monkeypatch.setattr(driver, "precompile", run.add)
    CALLS[flags](device=driver)
    packing = {source for source in run if "--B s4" in flags and "pack" in source.entry}
    assert compiled == run - packing != set()


def test_compile_only_takes_every_suite(stand_in_gpu, command, monkeypatch):
    compiled = []
    monkeypatch.setattr(stand_in_gpu.driver, "precompile", compiled.append)
    monkeypatch.setattr("pycutlass.ops.call.check_emulator_limit", lambda *sizes: None)
    assert "7 product(s)" in command("tune", "--suite=conv-other,grouped", "--compile-only").stdout
    for kind in ("windowed", "grouped"):
        assert any(f"{kind} = true" in source.text for source in compiled)


@pytest.mark.parametrize(
    "flags",
    [
        *("", "--suite=host", "--m=8 --compile-only --json=x.json", "--m=8 --operation=conv2d"),
        *("--m=8 --compile-only --operation=conv2d", "--m=8 --compile-only --stride 2 2"),
    ],
)
def test_tune_refuses_bad_usage(command, flags):
    done = command("tune", *flags.split())
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
