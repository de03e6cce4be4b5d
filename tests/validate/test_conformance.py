import re

import numpy as np
import pytest
from cards import CARDS, problem_for
from support import ROOT, run_python

from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.model.formulate.formula import ACTIVATIONS
from pycutlass.model.types import COMPLEXES, INPUT_TYPES, RESULT_TYPES
from pycutlass.planning.candidates import candidates_for
from pycutlass.planning.catalog import DIRECT_TILINGS, parse_choice
from pycutlass.planning.choose import as_multiplied
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.validation.conformance import layers
from pycutlass.validation.conformance import trials as conformance
from pycutlass.validation.conformance.cases import (
    KERNELS,
    Case,
    all_cases,
    case_named,
    listed_cases,
)
from pycutlass.validation.conformance.trials import run_case

# Thread order matters most where warpgroups and blocks hand work to each other.
RACY_CASES = [case for case in listed_cases() if re.search("split|pingpong", case.kernel)]
# The emulator takes seconds to compile each, so it runs only some of the catalog's cases.
EMULATED_CASES = {*listed_cases(), *all_cases()[::4]}


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_case_conforms(driver, case):
    if driver.info.emulated and case not in EMULATED_CASES:
        pytest.skip("needs an NVIDIA GPU")
    if not case.runs_on(driver.info):
        pytest.skip(f"{driver.info.name} lacks the {case.family} family for {case.a}")
    verdict = run_case(case, driver)
    assert verdict.passed, verdict.detail
    assert verdict.elements_checked > 0


@pytest.mark.parametrize("case", RACY_CASES, ids=lambda case: case.name)
def test_case_conforms_with_threads_in_reverse_order(case):
    verdict = run_case(case, EmulatorDriver(reverse=True), seed=1)
    assert verdict.passed, verdict.detail


@pytest.mark.parametrize(
    ("kernel", "out"),
    [
        ("16x48x256_solo", "bfloat16"),
        ("32x40x256_solo", "float32"),
        ("32x64x256_solo", "int8"),
        ("64x128x128_pingpong", "float64"),
        ("128x160x128_pingpong_cluster1x2", "bfloat16"),
    ],
)
def test_warps_pool_columns_of_any_size_in_tiles_of_any_height(hopper, kernel, out):
    verdict = run_case(Case(f"wgmma_{kernel}_swapped", "bfloat16", "bfloat16", out), hopper)
    assert verdict.passed, verdict.detail


def test_cases_cover_every_type_and_activation():
    cases = all_cases()
    assert len({case.name for case in cases}) == len(cases)
    assert {case.out for case in cases} == {dtype.name for dtype in RESULT_TYPES + COMPLEXES}
    assert {case.activation for case in cases} == {None, *ACTIVATIONS}
    for family in KERNELS:
        missing = {dtype.name for dtype in INPUT_TYPES} - {c.a for c in cases if c.family == family}
        assert missing == ({"float64"} if family == "wgmma" else set())


@pytest.mark.parametrize("operation", ["gemm", "conv2d", "grouped_gemm", "gated_gemm"])
def test_every_kernel_that_the_default_can_pick_is_a_case(emulator, operation):
    cases = [case for case in all_cases() if case.operation == operation]
    cases = [case for case in cases if case.kernel != "simt_narrow"]
    covered = {parse_choice(case.kernel) for case in cases}
    covered = {(choice.tiling, choice.swapped, choice.slices > 1) for choice in covered}
    if operation == "gemm":
        problems = [problem_for(dtype.name) for dtype in INPUT_TYPES]
        problems += [problem_for("float16", weight=weight) for weight in ("int4", "int8")]
    else:
        trials = [layers.LayerTrial(case, 0) for case in (cases[0], cases[-1])]
        problems = [trial.program(Buffer(emulator, 0)).steps[-1].problem for trial in trials]
    for problem in problems:
        for card in CARDS.values():
            offered = candidates_for(*as_multiplied(problem), card).members
            # A convolution is split by gemm's own code.
            keys = {
                each.kernel_key for each in offered if problem.is_plain or not each.blocks_to_fill
            }
            assert keys and keys <= covered
    if operation == "gemm":
        assert set(DIRECT_TILINGS) <= {tiling for tiling, _, _ in covered}


def test_every_released_case_can_still_be_named():
    names = (ROOT / "tests/project/samples/conformance-cases.txt").read_text().split()
    assert [name for name in names if case_named(name) is None] == []


@pytest.mark.parametrize("operation", ["conv2d", "grouped_gemm", "gated_gemm"])
def test_a_layer_that_is_never_run_fails(emulator, operation):
    trial = layers.LayerTrial(next(c for c in all_cases() if c.operation == operation), 0)
    trial._work = trial._work._replace(function=lambda **arguments: None)
    assert "element (0, 0" in trial.run(emulator).detail


def test_a_card_gets_the_cases_that_it_can_run_and_hopper_gets_all():
    assert all(case.runs_on(CARDS["sm_90a"]) for case in all_cases())
    on_turing = {case.kernel for case in all_cases() if case.runs_on(CARDS["sm_75"])}
    assert KERNELS["simt"] in on_turing
    assert on_turing.isdisjoint({KERNELS["mma"], "simt_128x128x32_warp64x32"})


def test_a_result_that_is_never_written_fails(emulator, monkeypatch):
    monkeypatch.setattr(conformance, "gemm", lambda **arguments: None)
    verdict = run_case(Case(KERNELS["simt"]), emulator)
    assert not verdict.passed
    assert "element (0, 0) is -1" in verdict.detail


@pytest.mark.parametrize("offset", [-1, 16 * 4], ids=["before", "between rows"])
def test_a_stray_write_fails(emulator, monkeypatch, offset):
    gemm = conformance.gemm

    def straying(**arguments):
        emulator.upload(gemm(**arguments).address + offset, np.zeros(1, np.uint8), 0)

    monkeypatch.setattr(conformance, "gemm", straying)
    verdict = run_case(Case(KERNELS["simt"]), emulator)
    assert not verdict.passed
    assert f"outside the result changed, {offset} from" in verdict.detail


def test_a_wrong_element_late_in_a_long_batch_fails(emulator, monkeypatch):
    gemm = conformance.gemm

    def spoiling(**arguments):
        out = gemm(**arguments)
        emulator.upload(out.address + 16 * out.strides[0], np.full(4, 7, np.uint8), 0)

    monkeypatch.setattr(conformance, "gemm", spoiling)
    shape = conformance.Shape(5, 16, 9, (7,), (7,), repeats=3)
    verdict = conformance.Trial(Case(KERNELS["simt"]), shape, whole=True).run(emulator)
    assert not verdict.passed
    assert "element (16, 0, 0) is 117901063, but the same operands gave" in verdict.detail


def test_the_sanitizers_script_passes(driver):
    script = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    output, _ = run_python(script, ROOT / "tests/gpu/ragged_shapes.py", driver.info.label)
    assert re.fullmatch(r"([1-9]\d+) of \1 products are right\n", output)
