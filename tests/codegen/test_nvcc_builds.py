"""nvcc builds what the planner picks for each architecture, with the same text and flags."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cards import CARDS, planned_for

from pycutlass.codegen.source import source_of
from pycutlass.model.errors import CompileError
from pycutlass.model.formulate.conv import Convolution
from pycutlass.model.formulate.gated import formulate_gated
from pycutlass.model.formulate.grouped import formulate_grouped
from pycutlass.model.formulate.options import Options
from pycutlass.model.types import INT8, INT32
from pycutlass.model.view import View
from pycutlass.planning.choose import choose
from pycutlass.planning.program import build_program
from pycutlass.runtime.cuda import nvcc

LAYER = {"vectors": ("scale_a", "scale_b", "bias"), "out_dtype": "bfloat16"}
RING = ("cp.async.cg", "cp.async.commit_group", "cp.async.wait_group")
MMA = (*RING, "ldmatrix.sync")
HOPPER = ("cp.async.bulk.tensor", "mbarrier.try_wait", "setmaxnreg")

# The architecture, the type, the rest of the call, and what its PTX must hold.
BUILDS = [
    ("sm_75", "int8", LAYER, ("dp4a.s32.s32",)),
    ("sm_80", "uint8", {}, (*MMA, "m16n8k32.row.col.s32.u8.u8.s32")),
    ("sm_80", "float64", {}, (*RING, "m8n8k4.row.col.f64")),
    ("sm_89", "float8_e4m3fn", {}, (*MMA, "f32.e4m3.e4m3.f32")),
    ("sm_90a", "int8", LAYER, (*HOPPER, "wgmma.mma_async", "k32.s32.s8.s8")),
    ("sm_90a", "float8_e4m3fn", {}, (*HOPPER, "k32.f32.e4m3.e4m3")),
    (
        "sm_90a",
        "int8",
        {"m": 15, "k": 4095, "order": "TT", "kernel": "wgmma_16x64x256_solo_split4"},
        ("wgmma.mma_async", "prmt.b32"),
    ),
    (
        "sm_90a",
        "bfloat16",
        {"order": "NT", "kernel": "wgmma_128x128x128_pingpong_cluster2x1"},
        (*HOPPER, "multicast::cluster", "k16.f32.bf16.bf16"),
    ),
    (
        "sm_90a",
        "bfloat16",
        {"kernel": "wgmma_192x168x128_cooperative_cluster2x1_swapped"},
        (*HOPPER, "m64n168k16", "stmatrix.sync.aligned.m8n8.x4.trans"),
    ),
    ("sm_90a", "int8", {"kernel": "simt"}, (*RING, "dp4a.s32.s32")),
    ("sm_80", "float32", {"order": "TT", "m": 64}, (*MMA, "f32.bf16.bf16.f32")),
    ("sm_90a", "float32", {}, (*HOPPER, "cvt.rn.bf16x2.f32", "k16.f32.bf16.bf16")),
    ("sm_75", "float32", {"m": 1, "n": 1, "k": 10**6}, ("shfl.sync",)),
    ("sm_75", "bfloat16", {"weight": "int4"}, ("shfl.sync",)),
    ("sm_80", "float16", {"weight": "float8_e4m3fn"}, (*MMA, "fma.rn.f16x2")),
    ("sm_89", "bfloat16", {"m": 1, "weight": "int4"}, (*MMA, "fma.rn.bf16x2")),
    ("sm_90a", "bfloat16", {"weight": "int4"}, (*HOPPER, "fma.rn.bf16x2", "k16.f32.bf16.bf16")),
    ("sm_120", "float16", {"order": "TT"}, (*MMA, "x4.trans", "m16n8k16.row.col.f32.f16.f16")),
]


def build(compiler, folder, arch, source):
    """The PTX, and what ptxas reports."""
    (folder / "kernel.cu").write_text(nvcc.text_for(source))
    command = [compiler, "--cubin", "-arch", arch, *nvcc.options_for(source), "kernel.cu"]
    finished = subprocess.run(
        [*command, "--keep", "-Xptxas=-v"], cwd=folder, capture_output=True, text=True, check=False
    )
    assert finished.returncode == 0, finished.stderr
    return (folder / "kernel.ptx").read_text(), finished.stderr


@pytest.fixture(scope="module")
def compiler():
    try:
        return nvcc.find_nvcc()
    except CompileError:
        pytest.skip("needs nvcc")


@pytest.fixture(scope="module")
def builds(compiler, tmp_path_factory):
    """The futures of each call's kernels. All start at once, to keep the cores busy."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield [
            [
                pool.submit(
                    build, compiler, tmp_path_factory.mktemp(arch), arch, source_of(step.kernel)
                )
                for step in planned_for(arch, dtype, **call)[1].steps
            ]
            for arch, dtype, call, _ in BUILDS
        ]
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("index", range(len(BUILDS)), ids=[f"{b[0]}-{b[1]}" for b in BUILDS])
def test_it_builds_without_spills_and_with_the_intended_instructions(builds, index):
    arch, _, _, instructions = BUILDS[index]
    texts, reports = zip(*(future.result() for future in builds[index]), strict=True)
    ptx, report = "".join(texts), "".join(reports)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
    assert not re.search("warning|Performance Loss", report), report
    assert [name for name in instructions if name not in ptx] == []
    assert ("cp.async" in ptx) == (arch != "sm_75")


def int8(name, *shape):
    return View.dense(name, INT8, shape)


def conv_operands(channels, groups=1):
    images = {"x": int8("x", 8, 56, 56, channels), "w": int8("w", 64, 3, 3, channels // groups)}
    return {name: view.permuted(0, 3, 1, 2) for name, view in images.items()}


CONV = Convolution.of(1, 1, 1, 1)
GROUPED = {
    "a": int8("a", 4096, 1024),
    "b": int8("b", 8, 4096, 1024).transposed(),
    "ends": View.dense("ends", INT32, (8,)),
}
GATED = {name: int8(name, 4096, 4096).transposed() for name in ("w_gate", "w_up")}
GATED["x"] = int8("x", 4096, 4096)


@pytest.mark.parametrize(
    ("arch", "formulator", "operands", "instruction"),
    [
        ("sm_75", CONV, conv_operands(3), "dp4a"),
        ("sm_80", CONV, conv_operands(64), "cp.async.ca"),
        ("sm_90a", CONV, conv_operands(64), "im2col"),
        ("sm_90a", Convolution.of(1, 1, 1, 64), conv_operands(64, 64), "mad.lo.s32"),
        ("sm_89", formulate_grouped, GROUPED, "mma.sync"),
        ("sm_90a", formulate_grouped, GROUPED, "wgmma.mma_async"),
        ("sm_120", formulate_gated, GATED, "mma.sync"),
        ("sm_90a", formulate_gated, GATED, "wgmma.mma_async"),
    ],
)
def test_layers_build_without_spills(compiler, tmp_path, arch, formulator, operands, instruction):
    problem, card = formulator(operands, Options("silu"))[0].simplified(), CARDS[arch]
    for step in build_program(problem, choose(problem, card, None), card).steps:
        ptx, report = build(compiler, tmp_path, arch, source_of(step.kernel))
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
    assert instruction in ptx


def test_a_missing_nvcc_is_an_error_that_names_the_cure(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(CompileError, match="install the CUDA toolkit"):
        nvcc.find_nvcc()
