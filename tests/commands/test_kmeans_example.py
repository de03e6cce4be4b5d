"""examples/kmeans.py, on embeddings that lie in three clear clusters."""

import runpy
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import ROOT

import pycutlass


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys, random):
    words = [kind + letter for kind in ("cat", "dog", "owl") for letter in "abcdef"]
    points = np.eye(3, 32).repeat(6, axis=0) + random.normal(0, 0.01, (18, 32))
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    save_file({"embeddings.word_embeddings.weight": points}, tmp_path / "model.safetensors")
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("PYCUTLASS_DEVICE", "emulator")

    def run_example():
        monkeypatch.setattr(sys, "argv", ["kmeans.py", str(tmp_path), "--clusters", "7"])
        return runpy.run_path(str(ROOT / "examples" / "kmeans.py"))[
            "main"
        ](), capsys.readouterr().out

    return run_example


def test_no_cluster_mixes_two_kinds(run_example):
    code, printed = run_example()
    clusters = [line.split() for line in printed.splitlines() if line.startswith("  ")]
    assert (code, sum(map(len, clusters))) == (0, 18)
    assert all(len({word[:3] for word in words}) == 1 for words in clusters)


def test_wrong_labels_exit_1(run_example, monkeypatch):
    gemm = pycutlass.gemm
    monkeypatch.setattr(pycutlass, "gemm", lambda a, b, **options: gemm(-a, b, **options))
    assert run_example()[0] == 1
