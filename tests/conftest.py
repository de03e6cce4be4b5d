import os
import tempfile
from functools import partial

import numpy as np
import pytest

import pycutlass
from pycutlass.runtime.compiling import BACKGROUND_VARIABLE
from pycutlass.runtime.devices import DEVICE_VARIABLE, cuda_driver, emulator_driver, gpu_count
from pycutlass.validation.conformance.cases import KERNELS, Case, all_cases
from pycutlass.validation.conformance.trials import precompile_cases

pytest.register_assert_rewrite("support")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU; set by using the gpu or driver fixture")
    config.addinivalue_line("markers", "timing: measures time, so run it with nothing beside it")
    os.environ.pop(DEVICE_VARIABLE, None)
    os.environ.setdefault(BACKGROUND_VARIABLE, "0")  # few tests need a layer's other kernels
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # xdist's workers inherit this, so they share one cache.
    if not os.environ.get("PYCUTLASS_CACHE_DIR"):
        folder = tempfile.TemporaryDirectory(prefix="pycutlass-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["PYCUTLASS_CACHE_DIR"] = folder.name


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "gpu" in item.fixturenames or parameters.get("driver") == "gpu":
        item.add_marker("gpu")


@pytest.fixture(scope="session")
def gpu(request):
    if not gpu_count():
        pytest.skip("needs an NVIDIA GPU")
    _precompile_share_of_cases(request.session, cuda_driver(0))
    return cuda_driver(0)


def _precompile_share_of_cases(session, gpu):
    """One nvcc at a time would leave most cores idle. Each xdist worker takes a share."""
    selected = {
        item.callspec.params.get("case")
        for item in session.items
        if item.originalname == "test_case_conforms" and item.get_closest_marker("gpu")
    }
    cases = [case for case in all_cases() if case in selected and case.runs_on(gpu.info)]
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    # Cases that share a kernel agree in these, so they go to the same worker.
    kinds = list(dict.fromkeys((case.kernel, case.a, case.b) for case in cases))[worker::workers]
    precompile_cases([case for case in cases if (case.kernel, case.a, case.b) in kinds], gpu)


@pytest.fixture(scope="session")
def emulator():
    return emulator_driver()


@pytest.fixture(scope="session", params=["emulator", "gpu"])
def driver(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def hopper(driver):
    if driver.info.capability != 90:
        pytest.skip("needs Hopper")
    return driver


@pytest.fixture
def gemm(emulator):
    """For rules that do not depend on the device."""
    return partial(pycutlass.gemm, device=emulator)


@pytest.fixture(params=KERNELS)
def family_gemm(request, driver):
    """gemm through each family on each device."""
    kernel = KERNELS[request.param]
    if not Case(kernel).runs_on(driver.info):
        pytest.skip(f"{driver.info.name} lacks the {request.param} family")
    return partial(pycutlass.gemm, kernel=kernel, device=driver)


@pytest.fixture
def random():
    return np.random.default_rng(0)
