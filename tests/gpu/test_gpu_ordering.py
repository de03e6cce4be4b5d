"""Every framework's work is ordered with ours, and memory is held for no longer than it must be."""

import threading
import weakref

import numpy as np
import pytest
from operations import OPERATIONS, PRODUCTS, each_of
from support import SIMT

from pycutlass import gemm, pack


def assert_all(result, value):
    np.testing.assert_allclose(np.asarray(result), value, rtol=1e-6)


def overwrite(torch, target, value):
    """On PyTorch's current stream, whatever kind the array is."""
    torch.as_tensor(target, device="cuda").fill_(value)


@each_of(OPERATIONS)
def test_a_jax_input_may_be_donated_at_once(jax, torch, stall, operation):
    poisoned = jax.jit(lambda x: x * np.nan, donate_argnums=0)
    for stream in (None, torch.cuda.Stream()):
        for _ in range(2):  # the first time compiles
            x, *rest = map(jax.numpy.asarray, operation.arrays(2))
            stall(stream or torch.cuda.default_stream())
            result = operation(x, *rest, stream=stream)
            poisoned(x).block_until_ready()
            assert x.is_deleted()
            assert_all(result, 2 * operation.gain)


def test_an_export_that_is_a_copy_lives_until_the_work_is_done(torch, to_gpu, stall):
    a, b = to_gpu(*PRODUCTS["gemm"].arrays())

    class Exporter:
        __dlpack_device__ = b.__dlpack_device__

        def __dlpack__(self, **options):
            return (b * 3).__dlpack__(**options)

    side = torch.cuda.Stream()
    gemm(a, Exporter(), kernel=SIMT, stream=side)
    stall(side)
    result = gemm(a, Exporter(), kernel=SIMT, stream=side)
    usurpers = [torch.zeros_like(b) for _ in range(64)]
    torch.cuda.synchronize()
    del usurpers
    assert_all(result.cpu(), 3 * 64)


@pytest.fixture(params=["gpuarray", "cupy"])
def other_kind(request):
    library = request.getfixturevalue(request.param)
    return library.to_gpu if request.param == "gpuarray" else library.asarray


@each_of(PRODUCTS)
def test_another_kind_is_ordered_on_the_way_in_and_out(torch, to_gpu, stall, other_kind, operation):
    first, second, *rest = operation.arrays()
    x, *rest = to_gpu(first, *rest)
    w, out = other_kind(second), other_kind(np.zeros(operation.result, np.float32))
    side, default = torch.cuda.Stream(), torch.cuda.default_stream()
    gated = {"scale_gate": 1 / 64, "bias_gate": 0} if operation.bias == "bias_up" else {}

    def multiply():
        with torch.cuda.stream(side):
            operation(x, w, *rest, out=out, **gated)

    multiply()
    overwrite(torch, w, 1)
    torch.cuda.synchronize()
    for value, stalled in ((2, default), (3, side)):
        stall(stalled)
        overwrite(torch, w, value)
        multiply()
        overwrite(torch, w, 0)
        assert_all(out.get(), value * 64)


@each_of(OPERATIONS)
def test_a_green_contexts_default_stream_is_ordered(torch, to_gpu, stall, operation):
    x, *rest = to_gpu(*operation.arrays())
    operation(x, *rest)
    torch.cuda.synchronize()
    green = torch.cuda.GreenContext.create(num_sms=16, device_id=0)
    green.set_context()
    try:
        for value in (2, 3):
            torch.cuda._sleep(200_000_000)
            x.fill_(value)
            assert_all(operation(x, *rest).clone().cpu(), value * operation.gain)
    finally:
        green.pop_context()


@pytest.mark.parametrize("naming", ["object", "handle"])
def test_dropped_results_on_a_named_stream_are_reused(torch, stall, naming):
    x, w = (torch.ones(8192, 64, dtype=torch.float16, device="cuda") for _ in range(2))
    side = torch.cuda.Stream()
    named = side if naming == "object" else side.cuda_stream
    gemm(x, w.T, stream=named)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    stall(side)
    for _ in range(12):
        gemm(x.clone(), pack(w.T) if _ == 11 else w.T, stream=named)
        torch.cuda.current_stream().synchronize()  # which may use the result, so reuse waits for it
    assert torch.cuda.memory_allocated() == allocated
    assert torch.cuda.memory_reserved() - reserved < 4 * 8192 * 8192 * 2
    torch.cuda.synchronize()


def test_held_arrays_make_room_for_a_new_result(torch, cupy, stall):
    x = cupy.ones((8192, 64), np.float16)
    side, pool = cupy.cuda.Stream(non_blocking=True), cupy.cuda.MemoryPool()
    gemm(x, x.T)
    torch.cuda.synchronize()
    pool.set_limit(3 * 8192 * 8192 * 2)
    stall(torch.cuda.ExternalStream(side.ptr))
    with cupy.cuda.using_allocator(pool.malloc):
        for _ in range(12):
            result = gemm(x, x.T, stream=side)
    side.synchronize()
    assert (result == 64).all()
    result = weakref.ref(result)
    gemm(x[:8], x.T)
    assert result() is None


@pytest.mark.parametrize("kind", ["torch", "cupy"])
def test_a_busy_stream_never_makes_the_host_wait(request, torch, stall, kind):
    library = request.getfixturevalue(kind)
    place = {"device": "cuda"} if kind == "torch" else {}
    x, out = (library.ones((64, 64), dtype=library.float32, **place) for _ in range(2))
    busy, idle = torch.cuda.Stream(), torch.cuda.Stream()
    gemm(x, x, out=out, kernel=SIMT, stream=idle)
    torch.cuda.synchronize()
    stall(busy)
    stalled = stall(busy)
    for stream in [busy] * 40 + [idle] * 40:
        gemm(x, x, out=out, kernel=SIMT, stream=stream)
    assert not stalled.query()


@each_of(OPERATIONS)
@pytest.mark.parametrize("kind", ["torch", "cupy", "numpy"])
def test_a_call_leaves_another_threads_capture_alone(torch, cupy, to_gpu, kind, operation):
    arrays = operation.arrays()
    if kind != "numpy":
        arrays = to_gpu(*arrays) if kind == "torch" else list(map(cupy.asarray, arrays))
    side, results = torch.cuda.Stream(), []

    def work():
        results.append([operation(*arrays, stream=side) for _ in range(3)][-1])

    work()
    counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    graph.replay()
    torch.cuda.synchronize()
    assert counter.item() == 1
    assert_all(results[1].tolist(), operation.gain)


def test_a_gpu_without_memory_pools_works(gpu, monkeypatch):
    from pycutlass.runtime.cuda.api import cu
    from pycutlass.runtime.cuda.driver import CudaDriver

    attribute = CudaDriver._attribute
    monkeypatch.setattr(
        CudaDriver, "_attribute", lambda self, name: 0 if "POOLS" in name else attribute(self, name)
    )
    monkeypatch.setattr(cu, "cuMemPoolCreate", None)
    result = gemm(*PRODUCTS["gemm"].arrays(), kernel=f"{SIMT}_split2", device=CudaDriver(0))
    assert_all(result, 64)
