"""This folder is not called `torch`: tests/ is on the path, so that would pass for PyTorch."""

import pytest

from pycutlass.runtime.devices import DEVICE_VARIABLE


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
