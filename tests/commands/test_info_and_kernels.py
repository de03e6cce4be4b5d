"""`pycutlass info`, `pycutlass kernels` and the entry points."""

import json
import os
import subprocess
import sys
import tomllib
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


def console_script():
    target = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["pycutlass"]
    return ["-c", "from {} import {} as main; main()".format(*target.split(":"))]


# As NumPy does, this turns whatever stops it into an ImportError.
INTERRUPTED_IMPORT = """
import signal
try:
    signal.raise_signal(signal.SIGINT)
finally:
    raise ImportError("cut short")
"""


@pytest.mark.parametrize("entry", [["cli.py"], ["-m", "pycutlass"], console_script()])
@pytest.mark.parametrize(
    ("module", "code", "message"),
    [
        (INTERRUPTED_IMPORT, 130, "interrupted"),
        ("raise ImportError('damaged')", 3, "cannot start (damaged); reinstall pycutlass"),
    ],
    ids=["interrupted", "broken"],
)
def test_a_start_that_is_cut_short_is_no_wrong_result(tmp_path, entry, module, code, message):
    (tmp_path / "click.py").write_text(module)
    finished = in_new_process(*entry, "info", PYTHONPATH=str(tmp_path))
    assert (finished.returncode, finished.stderr) == (code, f"error: {message}\n")


@pytest.mark.parametrize(
    ("line", "stream", "code"),
    [
        ("kernels --device emulator", "stdout", 141),
        ("--help", "stdout", 141),
        ("gemm --colour", "stderr", 2),
    ],
)
def test_a_closed_pipe_is_no_wrong_result(line, stream, code):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: closed}
        finished = subprocess.run([sys.executable, "cli.py", *line.split()], cwd=ROOT, **streams)
    assert (finished.returncode, finished.stdout or finished.stderr or b"") == (code, b"")


def test_no_gpu_and_no_compiler_are_a_line_each(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "PATH": str(tmp_path)}
    finished = in_new_process("cli.py", "gemm", **hidden, PYCUTLASS_CACHE_DIR=str(tmp_path))
    warning, error = finished.stderr.splitlines()
    assert finished.returncode == 3
    assert warning.startswith("warning: no GPU") and error.startswith(
        "error: the emulator needs g++"
    )


def test_no_nvcc_is_one_line_if_it_is_asked_for(gpu, tmp_path):
    hidden = {"CUDA_HOME": str(tmp_path), "PATH": str(tmp_path), "PYCUTLASS_COMPILER": "nvcc"}
    finished = in_new_process("cli.py", "gemm", "--device", "cuda", **hidden)
    (error,) = finished.stderr.splitlines()
    assert finished.returncode == 3 and "asks for nvcc and PyCUDA" in error


def test_info_says_where_gemm_runs(succeed):
    assert "gemm runs on emulator" in succeed("info")
    assert components(succeed)["g++"]["found"]


def test_info_names_the_gpu(gpu, succeed, monkeypatch):
    monkeypatch.setenv("PYCUTLASS_DEVICE", "cuda")
    found = components(succeed)
    assert f"cuda:0 {gpu.info.name} (sm_{gpu.info.capability})" in found["gpu"]["detail"]
    assert found["device"]["found"] and gpu.toolchain.description() in found["device"]["detail"]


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


def test_info_imports_the_packages(succeed, monkeypatch):
    monkeypatch.setattr("pycutlass.commands.info.metadata.version", lambda name: "1.3.1")
    monkeypatch.setitem(sys.modules, "cuda.core.utils", None)
    found = components(succeed)
    assert found["numpy"]["found"] and not found["cuda-core"]["found"]
    assert found["cuda-core"]["detail"].startswith("1.3.1 is installed but does not import")


@pytest.mark.parametrize(
    ("folder", "is_usable"), [("new/cache", True), ("file", False), ("file/cache", False)]
)
def test_info_tries_the_cache_and_creates_nothing(succeed, monkeypatch, folder, is_usable):
    Path("file").touch()
    monkeypatch.setenv("PYCUTLASS_CACHE_DIR", folder)
    cache = components(succeed)["cache"]
    assert (cache["found"], os.listdir()) == (is_usable, ["file"])
    assert is_usable or "Not a directory" in cache["detail"]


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
