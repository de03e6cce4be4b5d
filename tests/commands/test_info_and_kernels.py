"""`pycutlass info`, `pycutlass kernels` and the entry points."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import pycutlass
from pycutlass.commands.kernels import describe_kernel
from pycutlass.model.errors import DeviceError
from pycutlass.planning.catalog import TILINGS
from pycutlass.runtime.devices import emulator_driver

ROOT = Path(__file__).parents[2]


def in_new_process(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


def components(succeed):
    return {item["name"]: item for item in json.loads(succeed("info --json"))["components"]}


@pytest.mark.parametrize("entry", [["cli.py"], ["-m", "pycutlass"]])
def test_version(entry):
    assert in_new_process(*entry, "--version").stdout == f"pycutlass {pycutlass.__version__}\n"


def test_no_gpu_and_no_compiler_are_a_line_each(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "PATH": str(tmp_path)}
    finished = in_new_process("cli.py", "gemm", **hidden, PYCUTLASS_CACHE_DIR=str(tmp_path))
    warning, error = finished.stderr.splitlines()
    assert finished.returncode == 3
    assert warning.startswith("warning: no GPU") and error.startswith(
        "error: the emulator needs g++"
    )


def test_no_nvcc_is_one_line(gpu, tmp_path):
    hidden = {"CUDA_HOME": str(tmp_path), "PATH": str(tmp_path)}
    finished = in_new_process("cli.py", "gemm", "--device", "cuda", **hidden)
    (error,) = finished.stderr.splitlines()
    assert finished.returncode == 3 and error.startswith("error: nvcc")


def test_info_says_where_gemm_runs(succeed):
    assert "gemm runs on emulator" in succeed("info")
    assert components(succeed)["g++"]["found"]


def test_info_names_the_gpu(gpu, succeed, monkeypatch):
    monkeypatch.setenv("PYCUTLASS_DEVICE", "cuda")
    found = components(succeed)
    assert f"cuda:0 {gpu.info.name} (sm_{gpu.info.capability})" in found["gpu"]["detail"]
    assert found["device"]["found"]


def test_info_survives_a_broken_machine(succeed, monkeypatch, tmp_path):
    def broken_driver():
        raise DeviceError("reload the driver")

    old_compiler = tmp_path / "g++"
    old_compiler.write_text("#!/bin/sh\necho 9\n")
    old_compiler.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr("pycutlass.commands.info.gpu_count", broken_driver)
    missing = {name: x["detail"] for name, x in components(succeed).items() if not x["found"]}
    assert missing["gpu"] == "reload the driver"
    assert "install the CUDA toolkit" in missing["nvcc"]
    assert "install 10 or later" in missing["g++"]
    assert "needs g++" in missing["device"]


def test_kernels_lists_the_catalog(succeed):
    names = [tiling.name for tiling in TILINGS]
    assert [kernel["name"] for kernel in json.loads(succeed("kernels --json"))["kernels"]] == names
    first_words = [line.split()[0] for line in succeed("kernels").splitlines() if line]
    assert {*names, "_swapped", "_splitN"} <= set(first_words)


def test_listed_name_takes_the_suffixes(succeed):
    name = json.loads(succeed("kernels --json"))["kernels"][0]["name"] + "_swapped_split2"
    assert json.loads(succeed(f"gemm --m 20 --n 24 --kernel {name} --json"))["kernel"] == name


def test_kernels_on_an_older_card():
    ampere = replace(emulator_driver().info, capability=80)
    simt, mma, wgmma = (
        describe_kernel(next(t for t in TILINGS if t.family == family), ampere)
        for family in ("simt", "mma", "wgmma")
    )
    assert simt["runs_here"] and not simt["refused_here"] and not simt["needs"]
    assert mma["runs_here"] and set(mma["refused_here"]) == {"float8_e4m3fn", "float8_e5m2"}
    float8s = dict.fromkeys(mma["refused_here"], "fast_accum")  # its warp tile is too large without
    assert mma["needs"] == {"float32": "allow_tf32", **float8s}
    assert not wgmma["runs_here"] and "Hopper" in wgmma["refused_here"]["int8"]
    assert "float64" not in wgmma["types"]
