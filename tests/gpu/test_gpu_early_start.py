"""Our kernels start before the one ahead ends, so each of their jobs must wait for it."""

import itertools

import numpy as np
import pytest
from support import assert_equal, operands, product

from pycutlass import gemm

# It lets the next kernel start at once, and copies a millisecond or so later.
LATE_COPY = """
extern "C" __global__ void late_copy(char* target, const char* source, int bytes) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (const long long start = clock64(); clock64() - start < 2000000;) {}
  asm volatile("" ::: "memory");
  for (int i = threadIdx.x; i < bytes; i += blockDim.x) target[i] = source[i];
}
"""
KERNELS = (
    "simt",
    "simt_4x32x512_direct",
    "simt_4x4x128_direct_split2",
    "mma",
    "mma_128x128x128_warp64x64_split2",
    "wgmma_16x32x256_solo",
    "wgmma_64x64x256_solo_split2",
    "wgmma_128x128x128_pingpong_cluster2x1",
    "wgmma_128x128x128_cooperative_swapped",
    "wgmma_128x128x128_cooperative_placed",
)
CASES = [
    *itertools.product(KERNELS, [2048], ("a", "b", "c", "scale_a", "bias", "out")),
    *itertools.product([None], [0], ("c", "bias", "out")),
]


@pytest.mark.parametrize(("kernel", "k", "late"), CASES)
def test_a_call_waits_for_a_kernel_that_lets_it_start_early(
    hopper_gpu, cupy, random, kernel, k, late
):
    a, b = operands(random, 48, 32, k)
    c, scale_a, bias = (random.integers(1, 4, size).astype("f") for size in ((48, 32), 48, 32))
    host = {"a": a, "b": b, "c": c, "scale_a": scale_a, "bias": bias, "out": np.zeros_like(c)}
    arrays = {name: cupy.asarray(value, order="K") for name, value in host.items()}
    late_copy = cupy.RawKernel(LATE_COPY, "late_copy")
    target, source = arrays[late], arrays[late].copy(order="K")

    # In a graph, as Python alone could take longer to launch than the copy waits.
    with cupy.cuda.Stream() as stream:
        late_copy.compile()
        gemm(**arrays, beta=1.0, kernel=kernel)
        target.fill(0)
        stream.begin_capture()
        gemm(**arrays, beta=1.0, kernel=kernel)  # leaves the wrong values in the SMs' caches
        late_copy((1,), (256,), (target, source, np.int32(source.nbytes)))
        gemm(**arrays, beta=1.0, kernel=kernel)
        stream.end_capture().launch(stream)
        stream.synchronize()
    expected = product(a, b).astype("f") * scale_a[:, None] + c + bias
    assert_equal(arrays["out"].get(), expected)
