import pickle

import numpy as np
import pytest
from support import SIMT, assert_equal, on_device, operands, product

import pycutlass
from pycutlass.ops.gemm import prepare
from pycutlass.planning.steps import PassStep
from pycutlass.validation.conformance.operands import random_matrix


def test_a_plan_runs_nothing_until_it_is_called(driver, random):
    a, b = operands(random)
    out = np.zeros((48, 32), np.int32)
    planned = pycutlass.plan(a, b, out=out, kernel=SIMT, device=driver)
    assert (planned.kernel, planned.device) == (SIMT, driver.info.label)
    for _ in range(3):
        a, b = operands(random)
        assert_equal(planned(a, b), product(a, b), np.int32)
    assert not out.any()
    assert planned(a, b, out=out) is out
    assert_equal(out, product(a, b))


def test_a_plan_has_compiled_all_that_it_needs(emulator, random, monkeypatch):
    a, b = operands(random, 23, 32, 41)
    planned = pycutlass.plan(a, b, device=emulator)
    prepare = emulator.prepare

    def prepare_again(source, *grid):
        assert emulator.has_loaded(source), "a kernel was loaded late"
        return prepare(source, *grid)

    monkeypatch.setattr(emulator, "prepare", prepare_again)
    assert_equal(planned(a, b), product(a, b))


def test_a_plan_keeps_the_examples_epilogue_unless_a_call_changes_it(emulator, random):
    a, b = operands(random)
    c, bias = random.integers(-9, 9, (48, 32)), np.arange(32)
    planned = pycutlass.plan(a, b, c, alpha=2, bias=bias, kernel=SIMT, device=emulator)
    assert_equal(planned(a, b), 2 * product(a, b) + c + bias)
    assert_equal(planned(a, b, -c, alpha=5, bias=-bias), 5 * product(a, b) - c - bias)
    assert_equal(planned(a, b), 2 * product(a, b) + c + bias)


def test_a_plan_takes_other_strides_but_not_other_shapes_or_types(emulator, random):
    a, b = operands(random)
    planned = pycutlass.plan(a, b, kernel=SIMT, device=emulator)
    assert_equal(planned(on_device(emulator, a, "stepped"), b).to_numpy(), product(a, b))
    for other in (a[:5], a.view(np.uint8)):
        with pytest.raises(ValueError, match=r"a is .* but the plan is for int8 of shape \(48, 64"):
            planned(other, b)
    with pytest.raises(TypeError, match="scale is not one of gemm's arguments"):
        planned(a, b, scale=2)


def test_a_plans_kernel_can_be_asked_for_by_name(emulator, random):
    a, b = operands(random, 3, 40, 5000)
    name = prepare(a, b, device=emulator).choice.name
    assert prepare(a, b, kernel=name, device=emulator).choice.name == name


@pytest.mark.parametrize("shape", [(77, 32), (77,), (3, 77, 32), (0, 32), (77, 0)], ids=str)
def test_a_packed_weight_gives_the_same_result(driver, random, shape):
    b = random_matrix(shape, "int8", random)
    a = random_matrix((16, shape[-2:][0]), "int8", random)
    expected, packed = product(a, b), pycutlass.pack(b, device=driver)
    assert (packed.shape, packed.dtype, packed.device) == (shape, np.int8, driver.info.label)
    b[...] = 0
    assert_equal(pycutlass.gemm(a, packed, kernel=SIMT), expected)


def test_a_packed_weight_needs_no_pass_in_any_family(family_gemm, driver, random):
    a, b = random_matrix((16, 77), "uint8", random), random_matrix((77, 32), "uint8", random)
    x, packed = on_device(driver, a), pycutlass.pack(b, device=driver)
    steps = prepare(x, packed, zero_point_a=9, **family_gemm.keywords).program.steps
    assert not any(isinstance(step, PassStep) and step.source.slot == "b" for step in steps)
    assert_equal(family_gemm(x, packed, zero_point_a=9).to_numpy(), product(a.astype(int) - 9, b))


def test_a_packed_float_weight_in_a_plan(emulator, random):
    a, b = operands(random, k=67, dtype="bfloat16")
    packed = pycutlass.pack(on_device(emulator, b, "reversed"))
    assert pycutlass.pack(packed) is packed
    planned = pycutlass.plan(a, packed, out_dtype="float32", kernel=SIMT)
    assert_equal(planned(a, packed), product(a, b))


def test_misuse_of_pack(gemm, emulator):
    ones = np.ones((4, 4), np.int8)
    packed = pycutlass.pack(ones, device=emulator)
    with pytest.raises(TypeError, match="a is a packed weight, which only b can be"):
        gemm(packed, ones)
    with pytest.raises(TypeError, match="b has type int64"):
        pycutlass.pack(ones.astype(np.int64), device=emulator)
    with pytest.raises(ValueError, match="b is a single number"):
        pycutlass.pack(3, device=emulator)
    with pytest.raises(TypeError, match="pack again"):
        pickle.dumps(packed)
