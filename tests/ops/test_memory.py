"""Calls leak nothing, on the device or on the host."""

import gc
import sys

import numpy as np
import pytest
from support import assert_equal, operands, product

import pycutlass
from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.model.errors import DeviceMemoryError
from pycutlass.ops.call import MOST_CACHED_CALLS

SMALL_KERNEL = "simt_32x32x32_warp32x32"


def live_bytes(driver):
    with driver.activated():
        driver.synchronize(0)
        gc.collect()
        if driver.info.emulated:
            return driver.live_bytes
        from pycutlass.runtime.cuda.api import checked, cu

        driver.synchronize(0)
        used = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return int(checked(cu.cuMemPoolGetAttribute(driver._memory._pool, used)))


def test_ten_thousand_calls_on_varying_shapes_leak_nothing(driver):
    # An odd K needs scratch.
    ones = np.ones((51, 101), np.int8)
    shapes = [(m, n, k) for k in range(3, 102, 2) for m in range(2, 7) for n in range(4, 44)]
    # The first half fills every cache, so the second shows what is kept beyond their bounds.
    assert len(shapes) == 10_000 > 2 * MOST_CACHED_CALLS

    def usage_after(some_shapes):
        for m, n, k in some_shapes:
            result = pycutlass.gemm(
                ones[:m, :k], ones[:n, :k].T, kernel=SMALL_KERNEL, device=driver
            )
            assert result[-1, -1] == k
        gc.collect()
        return live_bytes(driver), sys.getallocatedblocks()

    on_device = live_bytes(driver)
    (_, halfway), (finally_on_device, finally_on_host) = map(
        usage_after, (shapes[::2], shapes[1::2])
    )
    assert finally_on_device <= on_device
    assert finally_on_host - halfway < 2500


def test_a_packed_weight_frees_its_memory(random):
    driver = EmulatorDriver()
    packed = pycutlass.pack(operands(random)[1], device=driver)
    assert live_bytes(driver) >= 64 * 32
    del packed
    assert live_bytes(driver) == 0


@pytest.mark.parametrize("allowed", range(4))
def test_running_out_of_memory_midway_frees_the_rest_and_writes_nothing(
    monkeypatch, random, allowed
):
    driver, (a, b), out = EmulatorDriver(), operands(random, k=63), np.zeros((48, 32), np.int32)
    allocate, grants = driver.allocate, iter(range(allowed))

    def scarce(size, stream):
        if next(grants, None) is None:
            raise DeviceMemoryError("no room")
        return allocate(size, stream)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(driver, "allocate", scarce)
        pycutlass.gemm(a, b, out=out, kernel=SMALL_KERNEL, device=driver)
    assert (driver.live_bytes, out.any()) == (0, False)
    assert_equal(pycutlass.gemm(a, b, kernel=SMALL_KERNEL, device=driver), product(a, b))
