"""This folder is not called `torch`: tests/ is on the path, so that would pass for PyTorch."""

from weakref import WeakSet

import numpy as np
import pytest

from pycutlass.ops.call import Call, forget_calls
from pycutlass.runtime.devices import DEVICE_VARIABLE, emulator_driver


@pytest.fixture(autouse=True)
def _seeded_and_emulated(monkeypatch):
    """Tensors on the CPU go to the emulator, even beside a GPU."""
    torch = pytest.importorskip("torch")
    monkeypatch.setenv(DEVICE_VARIABLE, "emulator")
    torch.manual_seed(0)


@pytest.fixture
def cuda(gpu):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    return "cuda"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def emulated_gpu(monkeypatch):
    """The CPU stands in for a GPU: the emulator reads its tensors in place, as CUDA's would be."""
    from pycutlass.runtime.arrays import torch_kind, torch_private

    torch, driver, storages = pytest.importorskip("torch"), emulator_driver(), WeakSet()

    def adopted(tensor):
        storages.add(tensor.untyped_storage())
        return tensor

    def describe(tensor):
        address = adopted(tensor).data_ptr()
        layout = tensor.dtype, tensor.shape, tensor.stride()
        return (torch_kind.TORCH, *layout, driver, address & 15), address

    def bounds():
        spans = {(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in list(storages)}
        return np.array(sorted(spans), np.uint64)

    def empty(shape, strides, dtype):
        return adopted(torch.empty_strided(shape, strides, dtype=dtype))

    scratch = {}

    def allocate(size, stream):
        memory = empty((size,), (1,), torch.int8)
        return scratch.setdefault(memory.data_ptr(), memory).data_ptr()

    def guard_for(*examples, usual=torch_private.guard_for):
        matches = usual(*examples)
        return lambda *tensors: matches(*tensors) and all(adopted(t) is t for t in tensors)

    monkeypatch.setattr(torch_kind.TORCH_HOST, "describe", describe)
    monkeypatch.setattr(torch_kind.TORCH, "empty_on", torch_kind.TORCH.empty)
    monkeypatch.setattr(torch_kind.TORCH, "give_back", lambda *arguments: None)
    monkeypatch.setattr(driver._heap, "bounds", bounds)
    monkeypatch.setattr(torch_private, "empty_on_gpu", empty)
    monkeypatch.setattr(torch_private, "guard_for", guard_for)
    monkeypatch.setattr(torch_private, "allocate", allocate)
    monkeypatch.setattr(torch_private, "current_device", lambda: -1)
    monkeypatch.setattr(torch_private, "free", scratch.pop)
    monkeypatch.setattr(torch_private, "current_stream", lambda place: 0)
    forget_calls()
    yield "cpu"
    forget_calls()
    assert scratch == {}


@pytest.fixture(params=["emulated_gpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_gpu(request):
    """A device whose tensors take the short path."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def long_calls(monkeypatch):
    """A list that grows with each call that does not take the short path."""
    from pycutlass.torch.recording import Recording

    calls = []

    def noting(usual):
        return lambda *given, **named: calls.append(usual.__name__) or usual(*given, **named)

    monkeypatch.setattr(Call, "run", noting(Call.run))
    monkeypatch.setattr(Recording, "quantize", noting(Recording.quantize))
    return calls
