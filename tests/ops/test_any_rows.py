"""Calls that differ only in their number of rows share one lowering, and get the same answers."""

import numpy as np
import pytest
from support import SIMT, assert_equal, on_device, operands, product

import pycutlass
from pycutlass.model.rows import ANY_ROWS
from pycutlass.ops import lowering
from pycutlass.ops.any_rows import with_any_rows
from pycutlass.ops.operands import describe


@pytest.fixture
def lowerings(monkeypatch):
    made, lower = [], lowering.Lowering.__init__
    monkeypatch.setattr(
        lowering.Lowering, "__init__", lambda *given: (made.append(1), lower(*given))[1]
    )
    return made


def test_a_new_number_of_rows_is_not_lowered_again(driver, random, lowerings):
    a, b = operands(random, 300, 48, 75)
    scales, c = random.integers(1, 4, 300).astype(np.float32), np.ones((300, 48), np.float32)
    for m in (2, 3, 17, 64, 129, 130, 300, 299):
        more = {"scale_a": scales[:m], "zero_point_b": 2, "device": driver}
        expected = scales[:m, None] * product(a[:m], b.astype(int) - 2) + 1
        assert_equal(pycutlass.gemm(a[:m], b, c[:m], **more), expected.astype(np.float32))
    assert len(lowerings) == 1


def test_leading_dimensions_count_as_rows(driver, random, lowerings):
    a, b = operands(random, 24, 16, 80)
    for shape in ((24,), (2, 12), (1, 24), (4, 1, 6)):
        result = pycutlass.gemm(a.reshape(*shape, 80), b, kernel=SIMT, device=driver)
        assert_equal(result, product(a, b).reshape(*shape, 16))
    assert len(lowerings) == 1


def test_an_overlap_is_judged_at_the_true_number_of_rows(driver, random):
    w = random.integers(-2, 3, (32, 32)).astype(np.float32)
    for m in (5, 70):
        x = random.integers(-2, 3, (m, 32)).astype(np.float32)
        stored = on_device(driver, x)
        pycutlass.gemm(stored, w, out=stored, kernel="simt_32x32x32_warp32x16")
        assert_equal(stored.to_numpy(), x @ w)


@pytest.mark.parametrize(
    "uneven",
    [lambda x: x[:1], lambda x: x[::-1], lambda x: x.T, lambda x: x.reshape(2, 4, 8)[:, :3]],
    ids=["one", "reversed", "columns", "gaps"],
)
def test_rows_that_do_not_lie_evenly_keep_their_own_sizes(emulator, uneven):
    a = on_device(emulator, np.zeros((8, 8), np.int8), "dense_rows")
    seen = uneven(np.zeros((8, 8), np.int8))
    kind, dtype, _, _, place, skew = describe({"a": a})[0][0]
    assert with_any_rows(("a",), ((kind, dtype, (8, 8), (8, 1), place, skew),))
    assert with_any_rows(("a",), ((kind, dtype, seen.shape, seen.strides, place, skew),)) is None


def test_an_error_names_the_callers_own_sizes(emulator, random):
    a, b = operands(random, 5, 16, 32)
    with pytest.raises(ValueError, match=r"one a row, \(5,\)") as caught:
        pycutlass.gemm(a, b, scale_a=np.ones(6, np.float32), device=emulator)
    assert str(ANY_ROWS) not in str(caught.value)
