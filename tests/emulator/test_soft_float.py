"""soft_float.cuh, which old chips and the emulator share, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.model.kernel import TypeName
from pycutlass.validation.probes.probe import Probe, run_probe
from pycutlass.validation.probes.scalar import NARROW_FLOATS

pytestmark = pytest.mark.parametrize("name", NARROW_FLOATS)


def first_mismatches(body, name, values, expected):
    probe = Probe(name, "scalar.cuh", body, values, expected, {"T": TypeName(name)})
    (result,) = run_probe(EmulatorDriver(), probe, 1)
    return result.mismatches[:8]


def every_pattern(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def test_every_pattern_widens(name):
    values = every_pattern(NARROW_FLOATS[name])
    with np.errstate(invalid="ignore"):
        expected = values.astype(np.float32)
        if name != "bfloat16":  # which is only shifted, and so keeps a NaN's payload
            nans = np.isnan(expected)
            expected[nans] = np.copysign(np.float32("nan"), expected[nans])
    assert not first_mismatches("Widen", name, values, expected)


def test_every_tie_and_its_neighbours_narrow(name):
    dtype = NARROW_FLOATS[name]
    # No type keeps more than 11 bits, so every tie is a multiple of 2^12 in these bits.
    multiples = np.arange(2**20, dtype=np.uint32) << 12
    values = np.concatenate([multiples - 1, multiples, multiples + 1]).view(np.float32)
    limit = np.float32(ml_dtypes.finfo(dtype).max if dtype.itemsize == 1 else np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = values.clip(-limit, limit).astype(dtype)
        hardware_nan = expected.view(f"u{dtype.itemsize}").dtype.type(256**dtype.itemsize // 2 - 1)
        expected[np.isnan(values)] = hardware_nan.view(dtype)
        assert np.isnan(hardware_nan.view(dtype))
    assert not first_mismatches("Narrow", name, values, expected)
