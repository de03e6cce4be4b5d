import json

from pycutlass.bench import host_cost


def test_gemm_and_a_plan_are_timed_beside_torch_mm(
    stand_in_gpu, torch_rig, command, tmp_path, monkeypatch
):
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
