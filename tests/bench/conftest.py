"""Stand-ins for the GPU: the emulator does the work, and a scripted clock times it."""

import ctypes
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from pycutlass.bench import runner
from pycutlass.bench.ceilings import Ceilings
from pycutlass.bench.rig import Rig, Storage
from pycutlass.commands.bench import problems as bench_problems
from pycutlass.commands.main import main
from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.ops.call import forget_calls
from pycutlass.runtime import timing, tuning

SPACER_SECONDS = 2e-4


class ScriptedTimer:
    """The graph captured `i`th takes `cost(i)` seconds a replay, unless its work sets `charged`."""

    stream = 0

    def __init__(self):
        self.timed, self.captured, self.cost, self.charged = [], 0, lambda index: 1e-3, None

    def capture(self, work):
        def graph():
            work()

        graph.index, self.captured = self.captured, self.captured + 1
        graph.seconds = None
        if self.charged is not None:
            self.charged = 0.0
            work()
            graph.seconds = self.charged
        return graph

    def seconds(self, graph, replays=1):
        self.timed.append((graph.index, replays))
        return replays * (graph.seconds or self.cost(graph.index))


@pytest.fixture
def timer():
    return ScriptedTimer()


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(timing, "sleep", slept.append)
    return slept


@pytest.fixture
def rig(timer, pauses):
    driver = EmulatorDriver()
    driver.info = replace(driver.info, name="Stand-in", l2_bytes=8192, emulated=False)
    rig = Rig(driver, timer)

    def spacer():
        if timer.charged is not None:
            timer.charged += SPACER_SECONDS

    rig.spacer = spacer
    return rig


@pytest.fixture
def torch_rig(rig):
    """PyTorch's CPU tensors, laid over the emulator's memory, stand in for CUDA tensors."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("cuda.bindings")
    from pycutlass.bench.torch_rig import TorchRig

    def allocate(size):
        address = rig.driver.allocate(size, 0)
        memory = (ctypes.c_char * size).from_address(address)
        return Storage(torch.frombuffer(memory, dtype=torch.uint8), address)

    rig.has_torch, rig.allocate, rig.window = True, allocate, TorchRig(rig.driver, rig.timer).window
    rig.timer.charged = 0  # so that a capture runs its work's Python, as a real one does
    return rig


@pytest.fixture
def tuning_folder(tmp_path, monkeypatch):
    """Compiled kernels stay in the usual cache."""
    monkeypatch.setattr(tuning, "cache_folder", lambda: tmp_path / "cache")
    forget_calls()
    yield tmp_path / "cache" / "tuning"
    forget_calls()


@pytest.fixture
def command(tmp_path, monkeypatch, tuning_folder):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def stand_in_gpu(rig, monkeypatch):
    monkeypatch.setattr(bench_problems, "gpu_count", lambda: 1)
    monkeypatch.setattr(bench_problems, "resolve_device", lambda device: rig.driver)
    monkeypatch.setattr(runner, "open_rig", lambda driver: nullcontext(rig))
    monkeypatch.setattr(Ceilings, "of", lambda device: Ceilings(device, 1e9, 1e9))
    return rig


@pytest.fixture
def samples():
    return Path(__file__).parent / "samples"
