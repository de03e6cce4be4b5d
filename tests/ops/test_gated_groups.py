"""Gates and groups compose. No public function asks for both yet."""

import numpy as np
import pytest
from support import assert_equal

from pycutlass.model.formulate.grouped import formulate_grouped
from pycutlass.ops.request import request_for, run
from pycutlass.validation.conformance.cases import KERNELS, Case


@pytest.mark.parametrize("kernel", [None, *KERNELS.values()])
def test_each_group_has_its_own_gate(driver, random, kernel):
    if kernel and not Case(kernel).runs_on(driver.info):
        pytest.skip(f"{driver.info.name} lacks {kernel}")
    a = random.integers(-3, 4, (200, 176), np.int8)
    gate, up = random.integers(-3, 4, (2, 3, 80, 176), np.int8).swapaxes(2, 3)
    scale, bias = random.integers(1, 4, (2, 3, 80)).astype(np.float32)
    ends = np.array([7, 7, 190], np.int32)
    more = {"w_up": up, "scale_b": scale, "bias_up": bias, "activation": "relu"}
    more |= {"out_dtype": "float32", "kernel": kernel, "device": driver}
    result = run(*request_for(formulate_grouped, {"a": a, "b": gate, "ends": ends}, more), None)

    expected = np.zeros((200, 80), np.float32)
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        x = a[rows].astype(np.float32)
        gated = np.maximum(scale[group] * (x @ gate[group]), 0)
        expected[rows] = gated * (x @ up[group] + bias[group])
    assert_equal(result, expected)
