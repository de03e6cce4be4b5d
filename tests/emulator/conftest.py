"""Runs a few lines of C++ as a kernel."""

import ctypes
from collections.abc import Sequence

import numpy as np
import pytest

from pycutlass.codegen.source import KernelSource
from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.runtime.driver import TensorMapShape

WORDS = 1024

TEMPLATE = """
#include "isa/cp_async.cuh"
#include "isa/cvt.cuh"
#include "isa/ldmatrix.cuh"
#include "isa/mbarrier.cuh"
#include "isa/mma.cuh"
#include "isa/tma.cuh"
#include "isa/wgmma.cuh"
using namespace pycutlass;
using namespace pycutlass::isa;
struct Snippet {
  struct Parameters { TensorMap map; int* data; };
  static constexpr int threads = 1024, blocks_per_sm = 1;
  static DEVICE void run(const Parameters& parameters) {
    const TensorMap& map = parameters.map;
    int* data = parameters.data;
    int* shared = reinterpret_cast<int*>(shared_memory());
    uint64* barrier = reinterpret_cast<uint64*>(shared + 2046);
    const int thread = thread_index(), block = block_index();
    const uint64 descriptor = 1ull << 62 | 64ull << 32 | shared_address(shared) / 16;
    BODY
  }
};
PYCUTLASS_KERNEL(snippet, Snippet)
"""


class Snippets:
    """A body sees `data` (1,024 ints that count up from 0), `map` (`data` as 32 by 32, with a box
    of 4 by 8), `shared` (2,048 ints), `barrier` (the last two of those), `descriptor` (`shared` as
    a wgmma operand), `thread` and `block`.
    """

    def __init__(self, driver: EmulatorDriver) -> None:
        self.driver = driver

    @staticmethod
    def source(body: str, threads: int = 1, cluster_blocks: int = 1) -> KernelSource:
        text = TEMPLATE.replace("BODY", body)
        return KernelSource("snippet", "isa/thread.cuh", text, threads, 8192, cluster_blocks)

    def run(
        self, body: str, threads: int = 1, blocks: int = 1, cluster_blocks: int = 1
    ) -> Sequence[int]:
        """Returns `data` as the kernel leaves it."""
        driver = self.driver
        launch = driver.prepare(self.source(body, threads, cluster_blocks), blocks)
        data = np.arange(WORDS, dtype=np.int32)
        address = driver.allocate(data.nbytes, 0)
        try:
            driver.upload(address, data, 0)
            shape = TensorMapShape(4, (32, 32, 1, 1), (128, 0, 0), (4, 8))
            packed = driver.encode_tensor_map(shape, address) + bytes(ctypes.c_uint64(address))
            parameters = ctypes.create_string_buffer(packed, 192)
            launch(ctypes.addressof(parameters), 0)
            driver.download(data, address, 0)
        finally:
            driver.free(address, 0)
        return data.tolist()


@pytest.fixture(params=[False, True], ids=["forward", "reverse"])
def snippets(request: pytest.FixtureRequest) -> Snippets:
    return Snippets(EmulatorDriver(reverse=request.param))


@pytest.fixture
def both_orders() -> tuple[Snippets, Snippets]:
    return Snippets(EmulatorDriver()), Snippets(EmulatorDriver(reverse=True))
