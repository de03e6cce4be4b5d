"""What only a fresh process shows: imports, forks, exits and the first compilation."""

import shutil

import pytest
from support import SIMT, run_python

from pycutlass.runtime.cuda.nvcc import find_nvcc

MULTIPLY = f"""
import numpy as np, pycutlass
ones = np.ones((32, 32), np.int8)
def multiply():
    assert (pycutlass.gemm(ones, ones.T, kernel={SIMT!r}) == 32).all()
"""
USE_TORCH = """
import torch
x = torch.ones(32, 32, device="cuda")
assert (x + x).cpu().sum() == 2048
"""
USE_PYCUDA = """
import pycuda.autoprimaryctx, pycuda.gpuarray
y = pycuda.gpuarray.to_gpu(np.ones(4))
assert y.get().sum() == 4
"""
IN_A_THREAD = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(1) as pool:
    pool.submit(multiply).result()
"""
FIRST_CALL = """
import time, numpy as np, pycutlass
from pycutlass.runtime.devices import cuda_driver
cuda_driver(0)
a = np.ones((1024, 1024), np.int8)
start = time.perf_counter()
result = pycutlass.gemm(a, a)
print(time.perf_counter() - start)
assert (result == 1024).all()
"""


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(f"{MULTIPLY}weight = pycutlass.pack(ones)", id="alone"),
        pytest.param(f"{USE_TORCH}{MULTIPLY}multiply(){USE_TORCH}", id="after torch"),
        pytest.param(f"{MULTIPLY}multiply(){USE_TORCH}", id="before torch"),
        pytest.param(f"{MULTIPLY}{USE_PYCUDA}multiply(){USE_PYCUDA}", id="with pycuda"),
        pytest.param(f"{MULTIPLY}{IN_A_THREAD}", id="first in a thread"),
    ],
)
def test_any_import_order_works_and_the_exit_is_silent(request, script):
    if "torch" in script:
        request.getfixturevalue("torch")
    if "pycuda" in script:
        pytest.importorskip("pycuda")
    _, errors = run_python(f"{script}\nmultiply()\nimport sys\nprint('end', file=sys.stderr)")
    assert errors.endswith("end\n")


def test_a_forked_child_gets_a_clear_error_and_its_parent_carries_on():
    script = """
import os, sys
multiply()
if (child := os.fork()) == 0:
    try:
        multiply()
    except pycutlass.Error as error:
        print(error)
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
multiply()
"""
    output, _ = run_python(MULTIPLY + script)
    assert "'spawn'" in output


def test_a_later_process_neither_compiles_nor_preprocesses(gpu, tmp_path):
    if "nvcc" not in gpu.toolchain.description():
        pytest.skip("needs nvcc and PyCUDA")
    log, nvcc = tmp_path / "log", tmp_path / "bin" / "nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(f'#!/bin/sh\necho "$*" >> "{log}"\nexec "{find_nvcc()}" "$@"\n')
    nvcc.chmod(0o755)

    def commands_of_a_process():
        log.write_text("")
        script = f"{MULTIPLY}multiply()"
        run_python(script, CUDA_HOME=tmp_path, PYCUTLASS_CACHE_DIR=tmp_path / "cache")
        return [line for line in log.read_text().splitlines() if line != "--version"]

    (compilation,) = commands_of_a_process()
    assert "--cubin" in compilation
    assert commands_of_a_process() == []


def test_a_filled_cache_runs_where_there_is_no_compiler(tmp_path):
    run_python(f"{MULTIPLY}multiply()", PYCUTLASS_CACHE_DIR=tmp_path / "cache")
    shutil.copytree(tmp_path / "cache" / "portable", tmp_path / "shipped" / "portable")
    script = """
from cuda.bindings import nvrtc
def missing(*arguments):
    raise RuntimeError("Failed to dlopen libnvrtc")
nvrtc.nvrtcVersion = nvrtc.nvrtcCreateProgram = missing
multiply()
try:
    pycutlass.gemm(ones, ones.T, activation="tanh")
except pycutlass.Error as error:
    print(error)
"""
    slim = {"PATH": tmp_path, "CUDA_HOME": tmp_path, "PYCUTLASS_CACHE_DIR": tmp_path / "shipped"}
    output, _ = run_python(MULTIPLY + script, **slim, PYCUTLASS_COMPILER="")
    assert "not in the cache" in output and "pip install" in output


def test_an_exit_does_not_wait_for_a_layers_other_kernels(torch, tmp_path):
    script = """
        import torch, pycutlass.torch
        pycutlass.torch.Linear(4096, 4096, device="cuda")(torch.ones(9, 4096, device="cuda"))
    """
    _, errors = run_python(script, PYCUTLASS_CACHE_DIR=tmp_path, PYCUTLASS_BACKGROUND_COMPILERS="1")
    assert "Error" not in errors and 2 <= len(list((tmp_path / "portable").iterdir())) < 8


@pytest.mark.timing
def test_the_first_call_compiles_in_under_five_seconds(tmp_path):
    output, _ = run_python(FIRST_CALL, PYCUTLASS_CACHE_DIR=tmp_path)
    assert float(output) < 5
