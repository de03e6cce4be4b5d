"""Each framework's device arrays, in and out."""

from importlib.util import find_spec

import numpy as np
import pytest
from support import SIMT, assert_equal, assert_passes_check, operands, product, run_python

import pycutlass
from pycutlass import gemm


class DlpackOnly:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class InterfaceOnly:
    def __init__(self, array):
        self.owner = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__


def test_numpy_arrays_go_to_the_first_gpu(random):
    a, b = operands(random)
    assert pycutlass.plan(a, b, kernel=SIMT).device == "cuda:0"
    for device in (None, "cuda", "cuda:0"):
        result = gemm(a, b, kernel=SIMT, device=device)
        assert type(result) is np.ndarray
        assert_equal(result, product(a, b), np.int32)


def test_gpuarrays(gpuarray, random):
    a, b = operands(random)
    x, w = gpuarray.to_gpu(a), gpuarray.to_gpu(b.T).T
    result = gemm(x, w, kernel=SIMT)
    assert type(result) is gpuarray.GPUArray
    assert_equal(result.get(), product(a, b), np.int32)
    assert_equal(gemm(x[::2, 1:], w[1:], kernel=SIMT).get(), product(a[::2, 1:], b[1:]))


def test_gpuarrays_on_a_pycuda_stream(gpuarray, random):
    import pycuda.driver

    a, b = operands(random)
    x, w = gpuarray.to_gpu(a), gpuarray.to_gpu(b.T).T
    out = gpuarray.to_gpu(np.zeros((48, 32), np.int32))
    stream = pycuda.driver.Stream()
    assert gemm(x, w, out=out, stream=stream, kernel=SIMT) is out
    stream.synchronize()
    assert_equal(out.get(), product(a, b))


def test_a_private_pycuda_context_is_refused_with_the_cure():
    pytest.importorskip("pycuda")
    output, _ = run_python("""
        import numpy as np, pycuda.autoinit, pycuda.gpuarray, pycutlass
        a = pycuda.gpuarray.to_gpu(np.ones((16, 16), np.int8))
        try:
            pycutlass.gemm(a, a)
        except pycutlass.Error as error:
            print(error)
    """)
    assert "pycuda.autoprimaryctx" in output


def test_tensors(torch, to_gpu, random):
    a, b = operands(random)
    x, w = to_gpu(a, b)
    result = gemm(x, w)
    assert (type(result), result.dtype, result.device) == (torch.Tensor, torch.int32, x.device)
    assert_equal(result.cpu(), product(a, b))
    assert_equal(gemm(x[::2, 1:], w[1:], kernel=SIMT).cpu(), product(a[::2, 1:], b[1:]))
    assert_equal(gemm(x[:1].expand(9, -1), w, kernel=SIMT).cpu(), product(a[[0] * 9], b))


def test_tensors_are_not_copied(torch, to_gpu, random):
    a, b = operands(random)
    x, w, out = to_gpu(a, b, np.zeros((48, 32), np.int32))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert gemm(x, w, out=out, kernel=SIMT) is out
    assert torch.cuda.max_memory_allocated() == before
    assert_equal(out.cpu(), product(a, b))


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_narrow_float_tensors(torch, to_gpu, random, dtype):
    a, b = operands(random, dtype="float32")
    x, w = (tensor.to(getattr(torch, dtype)) for tensor in to_gpu(a, b))
    result = gemm(x, w)
    assert result.dtype == torch.bfloat16
    assert_equal(result.float().cpu(), product(a, b))


def test_a_quantised_layer_with_every_operand_on_the_gpu(torch, to_gpu, random):
    a, b = operands(random, 100, 96, 256)
    vectors = {
        "scale_a": random.random((100, 1), np.float32) / 100,
        "scale_b": random.random(96, np.float32) / 100,
        "bias": random.random(96, np.float32),
    }
    x, w, *on_gpu = to_gpu(a, b, *vectors.values())
    arguments = dict(zip(vectors, on_gpu, strict=True), out_dtype=torch.float16)
    results = [
        gemm(x, w, **arguments),
        gemm(x, pycutlass.pack(w), **arguments),
        pycutlass.plan(x, w, **arguments)(x, w),
        gemm(x, b, **arguments | vectors),
    ]
    for result in results:
        assert (result.dtype, result.is_cuda) == (torch.float16, True)
        assert_passes_check(result.cpu().numpy(), a, b, **vectors)


def test_tensors_that_need_gradients_give_a_result_without_one(to_gpu, random):
    a, b = operands(random, dtype="float32")
    x, w = to_gpu(a, b)
    result = gemm(x.requires_grad_(), w, kernel=SIMT)
    assert not result.requires_grad
    assert_equal(result.cpu(), product(a, b))


def test_a_tensor_on_the_gpu_is_not_sent_to_the_emulator(to_gpu, random):
    with pytest.raises(ValueError, match="a is on cuda:0, but the call runs on emulator"):
        gemm(*to_gpu(*operands(random)), device="emulator")


def test_cupy_arrays(cupy, random):
    a, b = operands(random)
    x, w = cupy.asarray(a), cupy.asarray(b.T).T
    result = gemm(x, w, kernel=SIMT)
    assert type(result) is cupy.ndarray
    assert_equal(result.get(), product(a, b), np.int32)
    assert_equal(gemm(x[::-1, ::-1], w, kernel=SIMT).get(), product(a[::-1, ::-1], b))
    assert_equal(gemm(x, pycutlass.pack(w), kernel=SIMT).get(), product(a, b))


def test_frameworks_mix_and_the_result_follows_a(torch, cupy, to_gpu, random):
    a, b = operands(random)
    (x,), w = to_gpu(a), cupy.asarray(b.T).T
    result, transposed = gemm(x, w, kernel=SIMT), gemm(w.T, x.T, kernel=SIMT)
    assert (type(result), type(transposed)) == (torch.Tensor, cupy.ndarray)
    assert_equal(result.cpu(), product(a, b))
    assert_equal(transposed.get(), product(a, b).T)


def test_jax_arrays(jax, random):
    a, b = operands(random)
    x, w = jax.numpy.asarray(~a), jax.numpy.asarray(np.ascontiguousarray(b))
    # JAX works on a stream of its own, on both sides of the call.
    results = [gemm(~x, w, kernel=SIMT) for _ in range(20)]
    assert isinstance(results[0], jax.Array)
    assert results[0].devices() == x.devices()
    for doubled in [result + result for result in results]:
        assert_equal(doubled, 2 * product(a, b), np.int32)
    with pytest.raises(pycutlass.Error, match="out is read-only"):
        gemm(x, w, out=results[0], kernel=SIMT)


@pytest.mark.parametrize("wrapper", [DlpackOnly, InterfaceOnly])
def test_arrays_known_only_by_a_protocol(to_gpu, random, wrapper):
    a, b = operands(random)
    x, w, out = to_gpu(a, b, np.zeros((48, 32), np.int32))
    result = gemm(wrapper(x), wrapper(w), kernel=SIMT)
    assert type(result).__name__ == ("GPUArray" if find_spec("pycuda") else "InterfaceArray")
    assert_equal(result.get(), product(a, b))
    assert_equal(gemm(x, w, result, kernel=SIMT).cpu(), 2 * product(a, b))
    gemm(wrapper(x), wrapper(w), out=wrapper(out), kernel=SIMT)
    assert_equal(out.cpu(), product(a, b))


def test_a_plan_on_tensors_follows_changes_of_address_layout_and_stream(torch, to_gpu, random):
    a, b = operands(random, 64, 64, 64)
    x, w, wider = to_gpu(a, b, np.pad(a, ((0, 0), (1, 15))))
    skewed = torch.cat([x[0, :1], x.flatten()])[1:].view(64, 64)
    planned, packed = pycutlass.plan(x, w, kernel=SIMT), pycutlass.pack(w)
    calls = [(x, w), (x.flip(0), w), (skewed, w), (wider[:, 1:65], w), (x, w.T), (x, packed)]
    torch.cuda.synchronize()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            for left, right in calls:
                expected = product(left.cpu(), b if right is packed else right.cpu())
                for out in (None, None, x.int(), x.int()):
                    assert_equal(planned(left, right, out=out).cpu(), expected)
    with pytest.raises(ValueError, match="make another plan"):
        planned(x[:5], w)


def test_a_plan_on_tensors_notices_when_out_is_an_input(to_gpu, random):
    a, b = operands(random, 256, 256, 256, "float32")
    x, w, out = to_gpu(a, b, np.zeros_like(a))
    planned = pycutlass.plan(x, w, kernel=SIMT)
    for target in (out, out, x):
        assert_equal(planned(x, w, out=target).cpu(), product(a, b))
