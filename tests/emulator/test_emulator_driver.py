"""The emulator's side of the driver boundary: memory, launches, tensor maps and compiling."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from pycutlass.codegen.parameters import PTX_FOLDER
from pycutlass.codegen.source import folder_digest
from pycutlass.emulator import compiler
from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.model.errors import CompileError, DeviceError, DeviceMemoryError
from pycutlass.runtime.driver import TensorMapShape


@pytest.fixture
def forward(both_orders):
    return both_orders[0]


def test_memory_is_aligned_poisoned_and_counted():
    driver = EmulatorDriver()
    address = driver.allocate(100, 0)
    assert (address % 256, driver.live_bytes) == (0, 100)
    driver.upload(address + 4, np.array([7], np.int32), 0)
    words = np.zeros(3, np.int32)
    driver.download(words, address, 0)
    assert words.tolist() == [-1, 7, -1]
    driver.free(address, 0)
    assert driver.live_bytes == 0


def test_misuse_of_memory_is_an_error():
    driver = EmulatorDriver()
    address = driver.allocate(100, 0)
    with pytest.raises(DeviceError, match="outside every allocation"):
        driver.upload(address + 1, np.zeros(100, np.uint8), 0)
    with pytest.raises(DeviceError, match="C-contiguous"):
        driver.download(np.zeros(8, np.uint8)[::2], address, 0)
    driver.free(address, 0)
    with pytest.raises(DeviceError, match="no live allocation"):
        driver.free(address, 0)
    with pytest.raises(DeviceMemoryError, match="too little memory"):
        driver.allocate(2**60, 0)


@pytest.mark.parametrize(
    ("changes", "blocks", "message"),
    [
        ({}, 0, "0 blocks"),
        ({"threads": 1025}, 1, "1025 threads"),
        ({"shared_bytes": 232449}, 1, "232449 bytes of shared memory"),
        ({"cluster_blocks": 2}, 3, "not whole clusters"),
    ],
)
def test_a_grid_that_hardware_refuses_is_refused(forward, changes, blocks, message):
    with pytest.raises(DeviceError, match=message):
        forward.driver.prepare(replace(forward.source("data[0] = 7;"), **changes), blocks)


@pytest.mark.parametrize(
    ("changes", "base", "message"),
    [
        ({}, 264, "base must be aligned"),
        ({"element_bytes": 16}, 256, "1, 2, 4 or 8"),
        ({"round_to_tf32": True}, 256, "round to tf32"),
        ({"extents": (0, 1, 1, 1)}, 256, "each extent"),
        ({"extents": (1, 2**32 + 1, 1, 1)}, 256, "each extent"),
        ({"stride_bytes": (72, 0, 0)}, 256, "each stride"),
        ({"stride_bytes": (-64, 0, 0)}, 256, "each stride"),
        ({"stride_bytes": (64, 2**40, 0)}, 256, "each stride"),
        ({"box": (16, 257)}, 256, "each side"),
        ({"box": (48, 8)}, 256, "lines must have"),
    ],
)
def test_a_tensor_map_that_the_real_driver_refuses_is_refused(changes, base, message):
    shape = TensorMapShape(1, (64, 64, 1, 1), (64, 0, 0), (16, 256))
    assert len(EmulatorDriver().encode_tensor_map(shape, 256)) == 128
    with pytest.raises(DeviceError, match=message):
        EmulatorDriver().encode_tensor_map(shape._replace(**changes), base)


def test_python_threads_share_drivers_and_the_machine(both_orders):
    body = "shared[thread] = data[thread]; sync_block(); data[thread] = shared[(thread + 1) % 64];"

    def rotate(job):
        return both_orders[job % 2].run(body, threads=64, blocks=job)[:64]

    with ThreadPoolExecutor(4) as pool:
        rotations = list(pool.map(rotate, range(1, 41)))
    assert rotations == [np.roll(range(64), -job).tolist() for job in range(1, 41)]
    assert [snippets.driver.live_bytes for snippets in both_orders] == [0, 0]


def test_a_rejected_kernel_shows_the_compilers_words(forward):
    with pytest.raises(CompileError, match="no_such_name"):
        forward.run("no_such_name();")


def test_a_missing_entry_or_header_is_named(forward):
    source = forward.source("data[0] = 7;")
    with pytest.raises(CompileError, match="no kernel named other"):
        forward.driver.prepare(replace(source, entry="other"), 1)
    with pytest.raises(CompileError, match=r"cannot read .*absent\.cuh"):
        forward.driver.prepare(replace(source, header="absent.cuh"), 1)


def test_without_a_compiler_only_cached_kernels_work(forward, monkeypatch, tmp_path):
    cached = forward.source("data[0] = 7;")
    forward.driver.precompile(cached)
    monkeypatch.setenv("PATH", str(tmp_path))
    forward.driver.precompile(cached)
    with pytest.raises(CompileError, match=r"apt install g\+\+") as caught:
        forward.run("data[0] = 0x0ca11ed;")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("edited", ["ptx/isa/types.cuh", "twins/isa/thread.cuh"])
def test_editing_a_header_outdates_the_cache(forward, monkeypatch, tmp_path, edited):
    ptx = shutil.copytree(PTX_FOLDER, tmp_path / "ptx")
    twins = shutil.copytree(compiler.TWINS_FOLDER, tmp_path / "twins")
    monkeypatch.setattr(compiler, "TWINS_FOLDER", twins)
    source = forward.source("data[0] = 7;")
    compiler.compile_kernel(source, ptx)
    with (tmp_path / edited).open("a") as header:
        header.write("#error the header was read again\n")
    folder_digest.cache_clear()
    with pytest.raises(CompileError, match="read again"):
        compiler.compile_kernel(source, ptx)
