"""The branches that only older chips take, planned for those chips and run on this one."""

from functools import cache

import pytest
from cards import CARDS
from operations import OPERATIONS

import pycutlass
from pycutlass.validation.conformance.cases import listed_cases
from pycutlass.validation.conformance.trials import run_case

OLDER = ("sm_75", "sm_80", "sm_89")
CASES = [(arch, case) for arch in OLDER for case in listed_cases() if case.runs_on(CARDS[arch])]


@cache
def posing_as(arch, gpu):
    """The older card's PTX, assembled for the one that is here."""
    from pycutlass.runtime.cuda.driver import CudaDriver
    from pycutlass.runtime.cuda.toolchain import Target

    card = CARDS[arch]
    if gpu.info.capability < card.capability or gpu.info.shared_bytes < card.shared_bytes:
        pytest.skip(f"{gpu.info.name} cannot stand in for {card.name}")
    driver = CudaDriver(gpu.ordinal)
    driver.info = card
    driver._target = Target(f"compute_{card.capability}", f"sm_{gpu.info.capability}")
    return driver


@pytest.mark.parametrize(("arch", "case"), CASES, ids=[f"{a}-{c.name}" for a, c in CASES])
def test_case_conforms_as_on_an_older_card(gpu, arch, case):
    verdict = run_case(case, posing_as(arch, gpu))
    assert verdict.passed, verdict.detail


@pytest.mark.parametrize("arch", OLDER)
@pytest.mark.parametrize("name", ["conv2d", "gated_gemm", "grouped_gemm"])
def test_the_other_products_are_right_as_on_an_older_card(gpu, arch, name):
    operation = OPERATIONS[name]
    arrays = [x.astype("int8" if x.ndim > 1 else x.dtype) for x in operation.arrays(2)]
    options = {"activation": "relu"} if name == "gated_gemm" else {}
    result = getattr(pycutlass, name)(*arrays, **options, device=posing_as(arch, gpu))
    assert (result == 128 ** (2 if name == "gated_gemm" else 1)).all()
