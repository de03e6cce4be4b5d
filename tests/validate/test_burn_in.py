"""Burn-in's real kernels, at small sizes."""

import ctypes
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pycutlass.codegen.parameters import struct_named
from pycutlass.codegen.source import instantiate, source_of
from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.model.errors import ArgumentValueError, DeviceMemoryError
from pycutlass.model.kernel import TypeName
from pycutlass.runtime.arrays.device_array import Buffer, DeviceArray
from pycutlass.validation.burn.data import value_range
from pycutlass.validation.burn.kernels import ProductPlan, TracedProduct
from pycutlass.validation.burn.loop import BurnIn
from pycutlass.validation.burn.paths import BURN_PATHS, BurnShape
from pycutlass.validation.burn.rig import BurnRig

SMALL = BurnShape(512, 512, 512, distinct_rows=7)
DP4A, TENSOR_INT8, _, FMA = BURN_PATHS


def each_of(*paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def ignore(_):
    return None


def new_rig(driver, path, shape=SMALL, results=2):
    if not path.kernel_on(driver.info):
        pytest.skip(f"{driver.info.name} lacks {path.name}")
    size = 8 * results * shape.m * shape.n
    return BurnRig(ProductPlan(driver, path, shape), Buffer(driver, size), seed=0)


@pytest.fixture(autouse=True)
def activated(driver):
    with driver.activated():
        yield


def judged(rig, number):
    rig.queue_check(number)
    return list(rig.faults_in(range(number, number + 1)))


def read(rig, number, row=0, rows=1):
    words = np.empty((rows, rig.plan.shape.n), np.uint32)
    rig.plan.driver.download(words, rig.address_of(number, row), 0)
    return words


@each_of(*BURN_PATHS)
def test_injected_faults_are_located_and_nothing_else_is_reported(driver, path):
    result = BurnIn(new_rig(driver, path), first_product=5).inject(1, None, 0, ignore)
    (injection,), (fault,) = result.injections, result.faults
    assert injection.located
    assert (fault.sm, fault.element) == (injection.sm, injection.element)
    assert fault.differing_bits == (injection.bit,)
    assert result.products == 2


def test_a_sound_device_passes_and_gets_rates(driver):
    result = BurnIn(new_rig(driver, DP4A)).sustain(1e-9, ignore)
    assert result.faults == ()
    assert result.elements == 2 * SMALL.m * SMALL.n
    assert result.rates.checked > 0 and result.rates.unchecked > 0


@each_of(DP4A, FMA)
def test_every_bit_of_an_element_is_covered(driver, path):
    rig = new_rig(driver, path, BurnShape(128, 128, 512, 7), results=5)
    rig.queue_product(0)
    right = read(rig, 0, 77)
    for bit in range(32):
        wrong = right.copy()
        wrong[0, 4 * bit] ^= np.uint32(1 << bit)
        driver.upload(rig.address_of(0, 77), wrong, 0)
        (fault,) = judged(rig, 0)
        assert (fault.element, fault.differing_bits) == ((77, 4 * bit), (bit,))


def test_errors_that_cancel_in_a_plain_sum_are_found(driver):
    rig = new_rig(driver, DP4A)
    rig.queue_product(0)
    wrong = read(rig, 0, 9)
    wrong[0, [3, 200]] ^= np.uint32(1 << 31)
    driver.upload(rig.address_of(0, 9), wrong, 0)
    assert [fault.element for fault in judged(rig, 0)] == [(9, 3)]


def test_work_that_never_ran_does_not_pass(driver):
    rig = new_rig(driver, DP4A)
    rig.queue_product(0)
    assert judged(rig, 0) == []
    assert list(rig.faults_in(range(1))), "the check was skipped"
    assert rig.address_of(2, 0) == rig.address_of(0, 0)
    assert judged(rig, 2), "the product was skipped, and its slot holds the last one's result"


def test_an_sm_that_does_not_exist_is_an_error(driver):
    rig = new_rig(driver, DP4A, BurnShape(128, 128, 512, 7))
    with pytest.raises(ArgumentValueError, match="SM 9999 computed nothing"):
        BurnIn(rig).inject(1, 9999, 0, ignore)


def test_too_little_memory_names_the_flag(driver):
    with pytest.raises(DeviceMemoryError, match="raise --memory"):
        new_rig(driver, DP4A, results=0)


def test_products_sweep_the_memory_and_stay_inside_it(driver):
    memory = Buffer(driver, 16 << 20)
    rig = BurnRig(ProductPlan(driver, DP4A, SMALL), memory, seed=0)
    touched = np.zeros(memory.size // 128, bool)
    for number in range(3000):
        for name, address in rig.placement(number).addresses.items():
            start, size = (address - memory.address) // 128, 512 * (16 if name == "out" else 4)
            assert start + size <= len(touched) // (1 if name == "out" else 2)
            touched[start : start + size] = True
    assert touched.mean() > 0.99


@each_of(*BURN_PATHS[2:])
def test_float_operands_are_as_wide_as_stays_exact(path):
    limit = value_range(path, path.k)[1]
    assert path.k * limit**2 <= 2**24 < path.k * (limit + 1) ** 2


@each_of(DP4A, TENSOR_INT8)
def test_tiles_are_traced_to_the_sm_that_wrote_them(driver, path):
    """A kernel in which one SM writes elsewhere shows what that SM really computes."""
    shape = BurnShape(768, 512, 512, 7) if driver.info.emulated else path.shape_on(driver.info)
    rig = new_rig(driver, path, shape, results=5)
    sm, product, words = 1, rig.product, rig.placement(0).addresses
    aside = DeviceArray.from_numpy(driver, np.zeros(shape[:2], np.int32))
    step = rig.plan.step

    class Parameters(ctypes.Structure):
        _fields_ = (
            ("choices", struct_named(step.kernel.parameters) * 2),
            ("sm", ctypes.c_int32 * 16),
        )

    parameters = Parameters(sm=(sm,))
    for index, out in enumerate((words["out"], aside.address)):
        parameters.choices[index] = product.packed.block
        addresses = words | {"out": out, "sms": rig._sms.address}
        for position, slot, offset in product.packed.addresses:
            struct.pack_into("q", parameters.choices[index], position, addresses[slot] + offset)
    constants = {
        **dict(step.kernel.constants),
        "Product": TypeName(f"{step.kernel.template}<Config>"),
    }
    source = replace(
        source_of(step.kernel),
        entry="diverted",
        header=str(Path(__file__).with_name("diverted.cuh")),
        text=instantiate("diverted", "Diverted", constants, Parameters),
    )
    driver.prepare(source, product.blocks)(ctypes.addressof(parameters), 0)

    tile_m, tile_n = product.tile
    written = aside.to_numpy().reshape(-1, tile_m, shape.n // tile_n, tile_n).any(axis=(1, 3))
    assert 1 < written.sum() < written.size
    np.testing.assert_array_equal(rig.sms_of_tiles(0) == sm, written)


def test_a_last_wave_that_is_not_full_leaves_no_sm_out():
    card = EmulatorDriver()
    card.info = replace(card.info, sm_count=6)
    four_tiles = SMALL._replace(m=1024, n=256)
    assert TracedProduct(ProductPlan(card, TENSOR_INT8, four_tiles)).blocks == 6
