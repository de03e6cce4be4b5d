"""examples/minilm_layer.py, on a tiny model with the real one's tensor names."""

import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import pycutlass
from pycutlass.emulator.driver import EmulatorDriver

tokenizers = pytest.importorskip("tokenizers", reason="needs the examples extra")

EXAMPLE = Path(__file__).parents[2] / "examples" / "minilm_layer.py"
SHAPES = {
    "embeddings.word_embeddings.weight": (3, 64),
    "embeddings.position_embeddings.weight": (32, 64),
    "embeddings.token_type_embeddings.weight": (2, 64),
    "embeddings.LayerNorm.weight": (64,),
    "embeddings.LayerNorm.bias": (64,),
    "encoder.layer.0.attention.self.query.weight": (48, 64),
    "encoder.layer.0.attention.self.query.bias": (48,),
}


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"layer_norm_eps": 1e-12}))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "the": 1, ".": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=128)
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    def run_example():
        monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(tmp_path), "--device", "emulator"])
        return runpy.run_path(str(EXAMPLE))["main"](), capsys.readouterr()

    return run_example


def test_layer_is_exact_on_wgmma(run_example):
    code, printed = run_example()
    assert code == 0
    assert "wgmma_" in printed.out and "int32 sums   0 of" in printed.out


def test_wrong_result_exits_1(run_example, monkeypatch):
    gemm = pycutlass.gemm
    monkeypatch.setattr(pycutlass, "gemm", lambda *args, **kwargs: gemm(*args, **kwargs) * 1.001)
    code, printed = run_example()
    assert code == 1 and "FAILED" in printed.out


def test_card_without_wgmma_is_told_so(run_example, monkeypatch):
    ampere = EmulatorDriver()
    ampere.info = replace(ampere.info, capability=80)
    plan = pycutlass.plan
    monkeypatch.setattr(
        pycutlass, "plan", lambda a, b, **_: plan(a, b, kernel="wgmma", device=ampere)
    )
    code, printed = run_example()
    assert code == 3 and "needs Hopper" in printed.err and "--kernel mma" in printed.err
