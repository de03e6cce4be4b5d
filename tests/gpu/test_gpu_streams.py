"""Streams, graphs, lifetimes and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import SIMT, assert_equal, kernels_for, operands, product, run_python

import pycutlass
from pycutlass import gemm
from pycutlass.runtime.devices import gpu_count

SPLIT = f"{SIMT}_split3"


@pytest.mark.parametrize("naming", ["current", "object", "handle"])
def test_a_call_on_a_side_stream_is_ordered_and_does_not_wait(torch, to_gpu, stall, random, naming):
    a, b = operands(random, k=512)
    source, w, x, consumed = to_gpu(a, b, np.zeros_like(a), np.zeros((48, 32), np.int32))
    side = torch.cuda.Stream()
    named = {"current": None, "object": side, "handle": side.cuda_stream}[naming]

    def multiply():
        with torch.cuda.stream(side if named is None else torch.cuda.default_stream()):
            return gemm(x, w, kernel=SPLIT, stream=named)

    multiply()  # loading a kernel may wait for the device
    torch.cuda.synchronize()
    stalled = stall(side)
    with torch.cuda.stream(side):
        x.copy_(source)
    result = multiply()
    with torch.cuda.stream(side):
        consumed.copy_(result)
    assert not stalled.query()
    side.synchronize()
    assert_equal(consumed.cpu(), product(a, b))


def test_cupys_current_stream_is_used(torch, cupy, stall, random):
    a, b = operands(random)
    source, w, x = cupy.asarray(a), cupy.asarray(b.T).T, cupy.asarray(np.zeros_like(a))
    gemm(x, w, kernel=SIMT)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        stall(torch.cuda.ExternalStream(side.ptr))
        x.data.copy_from_device_async(source.data, source.nbytes, side)
        result = gemm(x, w, kernel=SIMT)
        side.synchronize()
    assert_equal(result.get(), product(a, b))


def test_scales_on_the_device_are_read_there_without_waiting(torch, to_gpu, stall, random):
    a, b = operands(random)
    x, w, scale, later = to_gpu(a, b, np.ones(1, np.float32), np.full(1, 0.5, np.float32))
    gemm(x, w, scale_a=scale, kernel=SIMT)
    stalled = stall(torch.cuda.current_stream())
    scale.copy_(later)
    result = gemm(x, w, scale_a=scale, kernel=SIMT)
    assert not stalled.query()
    assert_equal(result.cpu(), product(a, b) / 2)


def test_each_call_sees_the_result_of_the_one_before(gpu, torch, to_gpu, random):
    """Kernels start before the previous one ends, and must not read or overwrite too early."""
    a = random.integers(-2, 3, (512, 512)).astype(np.float16)
    shift = np.roll(np.eye(512, dtype=np.float16), 1, axis=0).T
    for kernel in kernels_for(gpu):
        x, w, y = to_gpu(a, shift, np.zeros_like(a))
        for _ in range(50):
            gemm(x, w, out=y, kernel=kernel)
            gemm(y, w, out=x, kernel=kernel)
        assert_equal(x.cpu(), np.roll(a, 100, axis=1))


def test_an_input_dropped_while_the_call_is_queued_survives(torch, to_gpu, stall, random):
    a, b = operands(random)
    x, w = to_gpu(a, b)
    gemm(x, w, kernel=SIMT)
    torch.zeros_like(x)
    side = torch.cuda.Stream()
    stall(side)
    result = gemm(x, w, kernel=SIMT, stream=side)
    del x, w
    usurpers = [torch.zeros(a.shape, dtype=torch.int8, device="cuda") for _ in range(64)]
    torch.cuda.synchronize()
    del usurpers
    assert_equal(result.cpu(), product(a, b))


def test_a_host_operand_may_change_once_the_call_returns(torch, to_gpu, stall, random):
    a, b = operands(random)
    expected, (x,) = product(a, b), to_gpu(a)
    gemm(x, b, kernel=SIMT)
    stall(torch.cuda.current_stream())
    result = gemm(x, b, kernel=SIMT)
    b[:] = 0
    assert_equal(result.cpu(), expected)


@pytest.mark.parametrize("is_named", [False, True], ids=["current", "named"])
def test_two_streams_at_once_share_no_scratch(gpu, torch, to_gpu, stall, random, is_named):
    # An odd K is repacked, so both kinds of scratch are in use.
    pairs = [operands(random, 256, 256, 2047) for _ in range(2)]
    tensors = [to_gpu(*pair) for pair in pairs]
    kernel = f"{kernels_for(gpu)[-1]}_split3"
    gemm(*tensors[0], kernel=kernel)
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], [[], []]
    stalled = stall(streams[0])
    streams[1].wait_event(stalled)
    for _ in range(12):
        for stream, pair, own in zip(streams, tensors, results, strict=True):
            with torch.cuda.stream(torch.cuda.default_stream() if is_named else stream):
                own.append(gemm(*pair, kernel=kernel, stream=stream if is_named else None))
    torch.cuda.synchronize()
    for pair, own in zip(pairs, results, strict=True):
        assert_equal(torch.stack(own).cpu(), np.stack([product(*pair)] * 12))


def test_split_k_replays_in_a_graph_with_the_same_bits(gpu, torch):
    x, w = (torch.randn(n, 4099, device="cuda").bfloat16() for n in (64, 128))
    kernel = f"{kernels_for(gpu)[-1]}_split3"
    planned = pycutlass.plan(x, w.T, out_dtype="float32", kernel=kernel)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = [gemm(x, w.T, out_dtype="float32", kernel=kernel), planned(x, w.T)]
    for _ in range(4):
        x.copy_(torch.randn_like(x))
        graph.replay()
        eager = planned(x, w.T)
        graph.replay()
        assert all(torch.equal(result, eager) for result in captured)
        torch.testing.assert_close(eager.double(), x.double() @ w.T.double(), atol=0.02, rtol=0)


def test_a_split_kernel_gives_the_same_bits_in_replays_and_on_two_streams(hopper_gpu, torch):
    x, w = (torch.randn(n, 8192, device="cuda").bfloat16() for n in (777, 3584))
    kernel = "wgmma_128x256x128_cooperative_cluster2x1_split3"
    planned = pycutlass.plan(x, w.T, out_dtype="float32", kernel=kernel)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = planned(x, w.T)
    streams = [torch.cuda.Stream(), torch.cuda.Stream(priority=-1)]
    for _ in range(4):
        x.copy_(torch.randn_like(x))
        graph.replay()
        torch.cuda.synchronize()
        results = []
        for stream in streams * 10:
            with torch.cuda.stream(stream):
                results.append(planned(x, w.T))
        torch.cuda.synchronize()
        assert all(torch.equal(result, captured) for result in results)
        torch.testing.assert_close(captured.double(), x.double() @ w.T.double(), atol=0.05, rtol=0)


def test_cupy_captures_a_call_that_needs_scratch(cupy, random):
    a, b = operands(random, k=515)
    x, w = cupy.asarray(a), cupy.asarray(b.T).T
    out = gemm(x, w, kernel=SPLIT)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        gemm(x, w, out=out, kernel=SPLIT)
        graph = stream.end_capture()
        for _ in range(3):
            a = operands(random, k=515)[0]
            x.set(a)
            graph.launch(stream)
            stream.synchronize()
            assert_equal(out.get(), product(a, b))


@pytest.mark.usefixtures("torch")
def test_a_processs_first_call_can_be_captured():
    output, _ = run_python(
        """
        import sys, torch, pycutlass
        x = torch.ones(64, 64, dtype=torch.int8, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = pycutlass.gemm(x, x.T, kernel=sys.argv[1])
        x.fill_(2)
        graph.replay()
        print(int(result.min()), int(result.max()))
        """,
        SIMT,
    )
    assert output.split() == ["256", "256"]


def test_threads_work_on_their_own_streams(torch, to_gpu, random):
    pairs = [operands(random, 16 * (1 + index), k=512) for index in range(8)]

    def work(tensors):
        with torch.cuda.stream(torch.cuda.Stream()):
            return torch.stack([gemm(*tensors, kernel=SPLIT) for _ in range(50)]).cpu()

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, [to_gpu(*pair) for pair in pairs]))
    for pair, result in zip(pairs, results, strict=True):
        assert_equal(result, np.stack([product(*pair)] * 50))


def test_a_new_threads_context_stack_is_left_empty(random):
    from pycutlass.runtime.cuda.api import checked, cu

    a, b = operands(random)

    def work():
        return gemm(a, b, kernel=SIMT), int(checked(cu.cuCtxGetCurrent()))

    with ThreadPoolExecutor(1) as pool:
        result, context = pool.submit(work).result()
    assert_equal(result, product(a, b))
    assert context == 0


def test_a_second_gpu(torch, to_gpu, random):
    if gpu_count() < 2:
        pytest.skip("needs two GPUs")
    a, b = operands(random)
    x, w = to_gpu(a, b)
    result = gemm(x.to("cuda:1"), w.to("cuda:1"))
    assert (result.device.index, torch.cuda.current_device()) == (1, 0)
    assert_equal(result.cpu(), product(a, b))
    assert_equal(gemm(a, b, device="cuda:1"), product(a, b))
    with pytest.raises(ValueError, match="b is on cuda:1"):
        gemm(x, w.to("cuda:1"))
