"""NVRTC builds the same kernels as nvcc, and serves wherever PyCUDA or nvcc is missing."""

import sys
from dataclasses import replace

import pytest
from cards import planned_for
from support import SIMT

from pycutlass.codegen.source import source_of
from pycutlass.model.errors import CompileError, Error
from pycutlass.runtime.cuda.toolchain import COMPILER_VARIABLE, Target, toolchain_for

LAYER = {"vectors": ("scale_a", "scale_b", "bias"), "out_dtype": "bfloat16", "activation": "gelu"}
HOPPER = Target("sm_90a")


@pytest.fixture
def nvrtc(monkeypatch, tmp_path):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setenv("PYCUTLASS_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv(COMPILER_VARIABLE, raising=False)
    monkeypatch.setitem(sys.modules, "pycutlass.runtime.cuda.source_module", None)
    toolchain = toolchain_for(13)
    try:
        assert toolchain.description().startswith("NVRTC 1")
    except CompileError:
        pytest.skip("needs NVRTC")
    return toolchain


def sources(arch, dtype, **call):
    return [source_of(step.kernel) for step in planned_for(arch, dtype, **call)[1].steps]


@pytest.mark.parametrize(
    ("arch", "dtype", "call"),
    [
        ("sm_75", "int8", LAYER),
        ("sm_80", "float64", {}),
        ("sm_90a", "int8", {**LAYER, "kernel": "wgmma_128x128x128_cooperative_cluster2x1"}),
        ("sm_90a", "int8", {"m": 15, "k": 4095, "kernel": "wgmma_16x64x256_solo_split4"}),
    ],
)
def test_it_builds_with_no_remark(nvrtc, arch, dtype, call):
    for source in sources(arch, dtype, **call):
        cubin, log = nvrtc.build(source, Target(arch))
        assert cubin.startswith(b"\x7fELF") and source.entry.encode() in cubin and log == ""


@pytest.mark.parametrize("kernel", ["mma", "simt_32x64x128_warp32x16", "simt_4x32x512_direct"])
def test_it_builds_for_a_conjugated_operand(nvrtc, kernel):
    """g++ converts these where NVIDIA's compilers would not."""
    source = sources("sm_90a", "complex128", kernel=kernel, order="NN")[-1]
    text = source.text.replace("using A = complex128", "using A = Conjugate<complex128>")
    assert text != source.text
    assert nvrtc.build(replace(source, text=text), HOPPER)[1] == ""


def test_a_wrong_offset_is_still_refused(nvrtc):
    (source,) = sources("sm_90a", "int8", kernel=SIMT)
    wrong = replace(source, text=source.text.replace(", a) == 0", ", a) == 8"))
    with pytest.raises(CompileError, match="static assertion failed"):
        nvrtc.build(wrong, HOPPER)


def test_a_cached_kernel_needs_no_library(nvrtc, monkeypatch):
    def missing():
        raise RuntimeError("Failed to dlopen libnvrtc")

    (source,) = sources("sm_90a", "int8", kernel=SIMT)
    cubin = nvrtc.compile(source, HOPPER)
    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", missing)
    assert toolchain_for(13).compile(source, HOPPER) == cubin
    with pytest.raises(CompileError, match=r"not in the cache.*pip install '\.\[cu1[23]\]'"):
        toolchain_for(13).compile(source, Target("sm_80"))


@pytest.mark.parametrize(("wanted", "message"), [("nvcc", "asks for nvcc"), ("gcc", "use 'nvcc'")])
def test_a_compiler_that_cannot_be_had_is_an_error(nvrtc, monkeypatch, wanted, message):
    monkeypatch.setenv(COMPILER_VARIABLE, wanted)
    with pytest.raises(Error, match=message):
        toolchain_for(13)
