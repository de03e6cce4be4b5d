"""The peers' own logic, with NumPy standing in for cuBLASLt and PyTorch on the CPU."""

import ctypes
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from pycutlass.bench.case import Case, Matrix
from pycutlass.bench.operands import Operand, Pools
from pycutlass.bench.peers import cublaslt_api as api
from pycutlass.bench.peers import load_peers, vllm_peer
from pycutlass.bench.peers.cublaslt import CublasLtPeer
from pycutlass.bench.race import Entrant, Race, Refusal
from pycutlass.bench.results import Settings
from pycutlass.bench.suites import SUITES
from pycutlass.model.types import FLOAT32
from pycutlass.validation.reference.check import check

TYPES = {number: dtype for dtype, number in api.DATA_TYPES.items()}


class NumpyBlas:
    """Column-major matrices, as cuBLASLt's manual defines them."""

    version = "0"

    def __init__(self):
        self.made = []

    def call(self, name, *arguments):
        if name.endswith("Create"):
            self.made.append({"arguments": arguments[1:]})
            arguments[0]._obj.value = len(self.made)
        elif name.endswith("SetAttribute"):
            self.state(arguments[0])[arguments[1]] = arguments[2]._obj.value
        elif name == "MatmulAlgoGetHeuristic":
            assert self.state(arguments[6])[api.PREF_MAX_WORKSPACE_BYTES] == 64 << 20
            arguments[-1]._obj.value = 2
        elif name == "Matmul":
            self.multiply(*arguments[1:12])

    def state(self, handle):
        return self.made[handle._as_parameter_.value - 1]

    def matrix(self, address, handle):
        layout = self.state(handle)
        number, rows, columns, leading = layout["arguments"]
        size, step = TYPES[number].itemsize, layout.get(api.LAYOUT_STRIDED_BATCH_OFFSET, 0)
        shape = (layout.get(api.LAYOUT_BATCH_COUNT, 1), rows, columns)
        memory = (ctypes.c_char * (int(np.prod(shape)) * size)).from_address(address)
        return np.ndarray(shape, TYPES[number], memory, 0, (step * size, size, leading * size))

    def multiply(self, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout):
        flags, factors = self.state(operation), []
        for matrix, transposed, scale in (
            (self.matrix(a, a_layout), api.DESC_TRANSA, api.DESC_A_SCALE_POINTER),
            (self.matrix(b, b_layout), api.DESC_TRANSB, api.DESC_B_SCALE_POINTER),
        ):
            scale = ctypes.c_float.from_address(flags[scale]).value if scale in flags else 1
            factors.append(scale * (matrix.mT if flags[transposed] else matrix).astype(float))
        addend = beta._obj.value * self.matrix(c, c_layout) if beta._obj.value else 0
        self.matrix(d, d_layout)[...] = alpha._obj.value * (factors[0] @ factors[1]) + addend


def small(suite, **changes):
    return replace(SUITES[suite][0], **{"m": 32, "n": 48, "k": 64, **changes})


def in_orders(a, b, d):
    matrices = (Matrix(FLOAT32, order) for order in (a, b, d, d))
    return Case(20, 30, 40, *matrices, alpha=0.5, beta=2, batch_count=2)


@pytest.mark.parametrize(
    "case",
    [small("int8"), small("fp8"), *(in_orders(*o) for o in product(("row", "column"), repeat=3))],
)
def test_cublaslt_is_given_the_same_product(rig, monkeypatch, case):
    monkeypatch.setattr(api, "Library", NumpyBlas)
    entrant = Entrant("cuBLASLt", CublasLtPeer(rig, None).candidates)
    (entry,) = Race(rig, case, Pools(rig, [case], 0).sets(case), Settings()).run([entrant])
    assert (entry.disposition, entry.detail) == ("passed", "")


def test_the_heuristic_result_has_the_headers_layout():
    assert (ctypes.sizeof(api.HeuristicResult), api.HeuristicResult.state.offset) == (96, 72)


class HostPass:
    def new_sums(self, case):
        import torch

        return torch.empty((case.m, case.n), dtype=torch.int32)

    def dequantize(self, sums, operands):
        scale_a, scale_b, bias = (operands[name].array for name in ("scale_a", "scale_b", "bias"))
        operands["out"].array.copy_(sums * scale_a[:, None] * scale_b + bias)


@pytest.mark.parametrize(
    ("case", "function"),
    [
        (small("int8"), "torch._int_mm"),
        (small("w8a8-prefill"), "torch._int_mm + pass"),
        (small("fp8"), "torch._scaled_mm"),
        (small("float32"), "torch.mm"),
        (in_orders("column", "row", "row"), "torch.baddbmm"),
    ],
)
def test_pytorch_is_given_the_same_product(rig, case, function):
    torch = pytest.importorskip("torch")
    from pycutlass.bench.peers.pytorch import PyTorchPeer
    from pycutlass.runtime.arrays.torch_kind import TORCH_HOST

    first = Pools(rig, [case], 0).sets(case)[0]
    arrays = {name: operand.array.to_numpy() for name, operand in first.items()}
    operands = {
        name: Operand(TORCH_HOST.from_numpy(array, None), *first[name][1:])
        for name, array in arrays.items()
    }
    switch = torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    (candidate,) = PyTorchPeer(HostPass()).candidates(case, operands)
    candidate.call(operands)
    assert candidate.kernel == function
    assert check(arrays.pop("out"), **arrays, **case.options()).passed
    assert torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction == switch


def test_an_epilogue_that_a_peer_would_skip_is_refused(rig, monkeypatch):
    monkeypatch.setattr(api, "Library", NumpyBlas)
    peer = CublasLtPeer(rig, None)
    with pytest.raises(Refusal, match="only w8a8"):
        peer.candidates(small("bf16", activation="relu"), {})
    with pytest.raises(Refusal, match="needs Triton"):
        peer.candidates(small("w8a8-prefill"), {})


@pytest.fixture
def vllm(rig, tmp_path, monkeypatch):
    """A package that must not be imported, and an operator with vLLM's demands."""
    torch = pytest.importorskip("torch")
    for name, text in (
        ("vllm/__init__.py", "raise AssertionError"),
        ("vllm-0.36.0.dist-info/METADATA", "Name: vllm\nVersion: 0.36.0\n"),
    ):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)

    def scaled_mm(out, a, b, scale_a, scale_b, bias):
        assert (out.stride(1), a.stride(1), b.stride(0)) == (1, 1, 1)
        assert scale_a.is_contiguous() and scale_b.is_contiguous()
        out.copy_(a.double() @ b.double() * scale_a * scale_b + (0 if bias is None else bias))

    def load_library(path):
        assert path == str(tmp_path / "vllm" / "_C_stable_libtorch.abi3.so")
        monkeypatch.setattr(torch.ops._C, "cutlass_scaled_mm", scaled_mm, raising=False)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(torch.ops, "load_library", load_library)
    rig.has_torch = True
    entrants, versions = load_peers(rig, ["vllm"], [small("fp8-fast")])
    assert versions == {"vLLM": "0.36.0"} and "vllm" not in sys.modules
    return entrants["gemm"][0]


@pytest.mark.parametrize(
    "case", [small("w8a8-prefill"), small("w8a8-decode", m=1), small("fp8-fast")]
)
def test_vllm_is_given_the_same_product(rig, vllm, case):
    from pycutlass.runtime.arrays.torch_kind import TORCH_HOST

    first = Pools(rig, [case], 0).sets(case)[0]
    arrays = {name: operand.array.to_numpy() for name, operand in first.items()}
    operands = {
        name: Operand(TORCH_HOST.from_numpy(array, None), *first[name][1:])
        for name, array in arrays.items()
    }
    (candidate,) = vllm.candidates(case, operands)
    candidate.call(operands)
    assert check(arrays.pop("out"), **arrays, **case.options()).passed


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (small("fp8"), "fast_accum"),
        (small("w8a8-decode", activation="relu"), "only scaled"),
        (small("w8a8-decode", bias=FLOAT32), "result's type"),
        (small("w8a8-decode", n=40), "multiples of 16"),
    ],
)
def test_vllm_refuses_other_work(vllm, case, reason):
    with pytest.raises(Refusal, match=reason):
        vllm.candidates(case, {})


def test_a_missing_vllm_is_named_only_where_it_would_race(rig, monkeypatch):
    pytest.importorskip("torch")
    rig.has_torch = True
    monkeypatch.setattr(vllm_peer, "find_spec", lambda name: None)
    with pytest.warns(UserWarning) as caught:
        for suite in ("bf16", "fp8-fast"):
            assert load_peers(rig, ["vllm"], [small(suite)]) == ({"gemm": []}, {})
    assert [str(warning.message) for warning in caught] == ["vLLM is left out: it is not installed"]
