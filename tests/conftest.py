import pytest

from pycutlass.runtime.devices import cuda_driver, emulator_driver, gpu_count


@pytest.fixture(scope="session")
def gpu():
    if not gpu_count():
        pytest.skip("needs an NVIDIA GPU")
    return cuda_driver(0)


@pytest.fixture(scope="session", params=["emulator", "gpu"])
def driver(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else emulator_driver()
