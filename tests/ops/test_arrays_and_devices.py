"""Kinds of array on the host, and how the device is chosen."""

import sys

import numpy as np
import pytest
from support import SIMT, assert_equal, on_device, operands, product, run_python

import pycutlass
from pycutlass.ops.operands import stream_handle
from pycutlass.runtime import devices
from pycutlass.runtime.arrays.device_array import DeviceArray

WITHOUT_A_GPU = f"""
import sys, warnings, numpy as np, pycutlass
ones = np.ones((16, 16), np.int8)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for m in (16, 8):
        assert (pycutlass.gemm(ones[:m], ones.T, kernel={SIMT!r}) == 16).all()
print(*(warning.category.__name__ for warning in caught))
assert not sys.modules.keys() & {{"torch", "jax", "cupy", "pycuda"}}
"""


def test_only_these_names_are_public():
    assert sorted(pycutlass.__all__) == [
        *("EmulatorWarning", "Error", "conv2d", "gated_gemm", "gemm", "grouped_gemm"),
        *("pack", "plan", "quantize"),
    ]


def test_the_result_is_the_same_kind_as_a(gemm, emulator, random):
    a, b = operands(random)
    assert type(gemm(a, on_device(emulator, b), kernel=SIMT)) is np.ndarray
    assert type(gemm(on_device(emulator, a), b, kernel=SIMT)) is DeviceArray


def test_either_byte_order_and_unaligned_host_memory(gemm, random):
    a, b = operands(random, dtype="float32")
    unaligned = np.ndarray(a.shape, a.dtype, bytearray(a.nbytes + 1), 1)
    unaligned[...] = a
    out = np.zeros((48, 32), ">f4")
    assert gemm(unaligned, b.astype(">f4"), out=out, kernel=SIMT) is out
    assert_equal(out, product(a, b))


def test_a_reversed_and_stepped_out_on_the_host(gemm, random):
    a, b = operands(random)
    memory = np.zeros((48, 64), np.int32)
    gemm(a, b, out=memory[::-1, ::2], kernel=SIMT)
    assert_equal(memory[::-1, ::2], product(a, b))
    assert not memory[:, 1::2].any()


def test_host_memory_offered_through_dlpack(gemm, random):
    a, b = operands(random)

    class Foreign:
        __dlpack__, __dlpack_device__ = a.__dlpack__, a.__dlpack_device__

    assert_equal(gemm(Foreign(), b, kernel=SIMT), product(a, b))


def test_tensors_on_the_cpu(gemm, random):
    torch = pytest.importorskip("torch")
    a, b = operands(random, dtype="float32")
    x, w = (torch.from_numpy(matrix).bfloat16() for matrix in (a, b))
    result = gemm(x.requires_grad_(), w, out_dtype=torch.float32, kernel=SIMT)
    assert (type(result), result.dtype, result.requires_grad) == (
        torch.Tensor,
        torch.float32,
        False,
    )
    assert_equal(result, product(a, b))
    out = torch.zeros(48, 64, dtype=torch.bfloat16)[:, ::2]
    assert gemm(x, w, out=out, kernel=SIMT) is out
    assert_equal(out.float(), product(a, b))


def test_jax_arrays_on_the_cpu(gemm, random):
    jax = pytest.importorskip("jax")
    a, b = operands(random)
    x = jax.device_put(a, jax.devices("cpu")[0])
    result = gemm(x, b, out_dtype=jax.numpy.int32, kernel=SIMT)
    assert isinstance(result, jax.Array)
    assert_equal(result, product(a, b))
    with pytest.raises(ValueError, match="out is read-only"):
        gemm(x, b, out=result)
    with pytest.raises(TypeError, match=r"outside jax\.jit"):
        jax.jit(pycutlass.quantize)(x)


@pytest.mark.parametrize("attribute", ["cuda_stream", "ptr", "handle", "__cuda_stream__"])
def test_every_frameworks_stream_gives_its_handle(attribute):
    value = (lambda self: (0, 1234)) if attribute == "__cuda_stream__" else 1234
    assert stream_handle(type("Stream", (), {attribute: value})()) == 1234


def test_with_no_gpu_the_emulator_runs_after_one_warning():
    output, _ = run_python(WITHOUT_A_GPU, CUDA_VISIBLE_DEVICES="")
    assert output.split() == ["EmulatorWarning"]


def test_the_variable_chooses_the_emulator_in_silence():
    output, _ = run_python(WITHOUT_A_GPU, PYCUTLASS_DEVICE="emulator")
    assert output.split() == []


def test_the_argument_overrides_the_variable(monkeypatch, random):
    a, b = operands(random)
    monkeypatch.setenv("PYCUTLASS_DEVICE", "abacus")
    with pytest.raises(ValueError, match=r"PYCUTLASS_DEVICE\) is 'abacus'"):
        pycutlass.gemm(a, b)
    assert pycutlass.plan(a, b, kernel=SIMT, device="emulator").device == "emulator"


def test_the_default_device_is_where_the_arrays_are(driver, random):
    a, b = operands(random)
    assert (
        pycutlass.plan(a, on_device(driver, b, "columns"), kernel=SIMT).device == driver.info.label
    )


def test_a_gpu_that_is_not_there_is_an_error(random):
    with pytest.raises(pycutlass.Error, match=r"no GPU cuda:99 .* 'emulator'"):
        pycutlass.gemm(*operands(random), device="cuda:99")


def test_a_gpu_without_its_packages_is_an_error_that_names_the_cure(monkeypatch, random):
    monkeypatch.setattr(devices, "gpu_count", lambda: 100)
    monkeypatch.setitem(sys.modules, "pycutlass.runtime.cuda.driver", None)
    with pytest.raises(pycutlass.Error, match=r"pip install .*\[gpu\]"):
        pycutlass.gemm(*operands(random), device="cuda:98")
