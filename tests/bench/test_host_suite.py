"""PyTorch's CPU tensors, laid over the emulator's memory, stand in for CUDA tensors."""

import ctypes
import json

import pytest

from pycutlass.bench import host_cost
from pycutlass.bench.rig import Storage


def test_gemm_and_a_plan_are_timed_beside_torch_mm(stand_in_gpu, command, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("cuda.bindings")
    from pycutlass.bench.torch_rig import TorchRig

    rig = stand_in_gpu

    def allocate(size):
        address = rig.driver.allocate(size, 0)
        memory = (ctypes.c_char * size).from_address(address)
        return Storage(torch.frombuffer(memory, dtype=torch.uint8), address)

    rig.has_torch, rig.allocate, rig.window = True, allocate, TorchRig(rig.driver, rig.timer).window
    monkeypatch.setenv("PYCUTLASS_DEVICE", "emulator")
    monkeypatch.setattr(host_cost, "_CALLS", 1)
    monkeypatch.setattr(host_cost, "_ROUNDS", 3)
    done = command("bench", "--suite=host", "--peers=none", "--json=report.json")
    assert done.exit_code == 0, done.output
    found = json.loads((tmp_path / "report.json").read_text())["results"]
    assert [result["label"] for result in found] == [
        f"{name}({arguments})"
        for arguments in ("a, b", "a, b, out=out")
        for name in ("gemm", "plan")
    ]
    assert {entry["disposition"] for result in found for entry in result["entries"]} == {"passed"}
    assert all(result["best_peer"] == "PyTorch" for result in found)


def test_without_pytorch_it_says_so(stand_in_gpu, command):
    done = command("bench", "--suite=host", "--peers=none")
    assert done.exit_code == 0
    assert "this suite needs PyTorch" in done.stdout
