import json
from importlib.util import find_spec

import numpy as np
import pytest

from pycutlass import gemm
from pycutlass.bench import rig as rig_module
from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.suites import SUITES
from pycutlass.ops.gemm import prepare
from pycutlass.runtime.arrays.device_array import DeviceArray
from pycutlass.runtime.timing import time_launches
from pycutlass.runtime.tuning import tuned_kernel

SHAPE = ("--m=256", "--n=1024", "--k=2048")


def test_two_launches_take_about_twice_as_long_as_one(gpu):
    a = DeviceArray.from_numpy(gpu, np.ones((2048, 2048), np.int8))
    out = DeviceArray.empty(gpu, (2048, 2048), np.dtype("int32"))

    def repeated(count):
        return lambda stream: [gemm(a, a, out=out, stream=stream) for _ in range(count)]

    assert 1.5 < time_launches(gpu, repeated(2)) / time_launches(gpu, repeated(1)) < 2.5


@pytest.mark.parametrize("with_torch", [True, False])
def test_every_contender_is_right_and_below_the_ceiling(
    gpu, command, tmp_path, monkeypatch, with_torch
):
    if not with_torch:
        monkeypatch.setattr(rig_module, "_torch_drives_gpus", lambda: False)
    done = command("bench", *SHAPE, "--B=s8:column,s8:row", "--json=report.json")
    assert done.exit_code == 0, done.output
    for result in json.loads((tmp_path / "report.json").read_text())["results"]:
        assert result["entries"][0]["disposition"] == "passed"
        assert 2e-7 < result["spacer_seconds"] < 1e-5
        for entry in result["entries"]:
            assert entry["disposition"] in ("passed", "not_supported"), entry
            assert (entry["seconds"] or 1) > (result["ceiling_seconds"] or 0)


@pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")
@pytest.mark.parametrize("flags", ["--A=s8 --bias=bf16", "--A=e4m3 --fast-accum"])
def test_vllm_is_right(gpu, command, tmp_path, flags):
    layer = ("--D=bf16", "--scale-a=vector", "--scale-b=vector", *flags.split())
    done = command("bench", *SHAPE, "--m=1,256", *layer, "--peers=vllm", "--json=report.json")
    assert done.exit_code == 0, done.output
    for result in json.loads((tmp_path / "report.json").read_text())["results"]:
        assert result["best_peer"] == "vLLM", result["entries"]


def test_gemm_finds_what_tune_kept(gpu, command):
    done = command("tune", *SHAPE, "--candidates=2")
    assert done.exit_code == 0, done.output
    call = prepare(np.ones((256, 2048), np.int8), np.ones((1024, 2048), np.int8).T, device=gpu)
    assert tuned_kernel(call.problem, gpu.info) == call.choice.name


def test_conv_and_grouped_are_right_beside_their_peers(gpu, command, tmp_path, monkeypatch):
    monkeypatch.setitem(SUITES, "conv", (ConvCase(16, 64, 56, 64, 3, 1),))
    monkeypatch.setitem(SUITES, "grouped", (GroupedCase(8, 1000, 1024, 2048),))
    done = command("bench", "--suite=conv,grouped", "--json=report.json")
    assert done.exit_code == 0, done.output
    for result in json.loads((tmp_path / "report.json").read_text())["results"]:
        ours, *peers = (entry["disposition"] for entry in result["entries"])
        assert ours == "passed"
        assert set(peers) <= {"passed", "not_supported"}, result
