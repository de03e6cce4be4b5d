"""A function's values are not code, and what cannot be fused is refused by name."""

import gc
import math
import tracemalloc
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from fused import DIRECT, assert_like_numpy

import pycutlass
from pycutlass.codegen.source import source_of
from pycutlass.ops.gemm import prepare

A, B = (np.arange(rows * 8, dtype="float32").reshape(rows, 8) % 3 for rows in (6, 10))
Y, ROWS, COLUMNS = A @ B.T, np.arange(6, dtype="float32"), np.arange(10, dtype="float32")
shift = 1.0


@pytest.fixture
def fuse(emulator):
    return lambda function, **more: pycutlass.gemm(
        A, B.T, epilogue=function, kernel=DIRECT, device=emulator, **more
    )


def texts(function, emulator):
    program = prepare(A, B.T, epilogue=function, device=emulator).program
    return [source_of(step.kernel).text for step in program.steps]


def test_other_numbers_and_arrays_give_the_same_kernel_with_no_word_of_the_users(emulator):
    def with_values(gamma, power, my_rows, my_columns):
        return lambda y: (gamma * y**power + 2 + my_rows[:, None] * my_columns).sum(axis=-1)

    first = texts(with_values(0.123, 2, ROWS, COLUMNS), emulator)
    for gamma, power in ((0.0, 1), (1.0, 0), (2.0, 3)):
        assert texts(with_values(gamma, power, ROWS + 1, -COLUMNS), emulator) == first
    assert not any(word in "".join(first) for word in ("gamma", "my_", "0.123", "operand"))


def test_a_plan_is_never_stale(emulator, monkeypatch):
    gamma, bias, settings = 2.0, COLUMNS.copy(), SimpleNamespace(gain=1.0)

    def helper(y):
        return y + shift

    def function(y):
        return gamma * helper(y) * settings.gain + bias

    planned = pycutlass.plan(A, B.T, epilogue=function, kernel=DIRECT, device=emulator)
    for step in range(6):
        assert_like_numpy(planned(A, B.T), function, Y)
        gamma, settings.gain = gamma + (step == 0), settings.gain + (step == 1)
        bias[3] += step == 2
        bias = -bias if step == 3 else bias
        monkeypatch.setitem(globals(), "shift", shift + (step == 4))


def test_arrays_that_meet_before_y_make_no_matrix(emulator):
    x = np.ones((2048, 8), "float32")
    squares = (x * x).sum(axis=1)
    for function in (
        lambda y: squares[:, None] + squares - 2 * y,
        lambda y: np.sqrt(squares)[..., None] * squares[None].T.T + y,
        lambda y: (x * x).sum(axis=1).reshape(-1, 1) + np.linalg.norm(x, axis=1) ** 2 - y,
    ):
        tracemalloc.start()
        prepare(x, x.T, epilogue=function, kernel=DIRECT, device=emulator)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2048**2


class Scaler:
    gain = COLUMNS

    def __call__(self, y):
        return y * self.gain


@pytest.mark.parametrize(
    "function",
    [
        np.negative,
        Scaler(),
        partial(np.multiply, COLUMNS),
        lambda y, *, gain=COLUMNS: y * gain,
        lambda y: y * COLUMNS[::-1],
        lambda y: y * [*COLUMNS],
        lambda y: y * (COLUMNS - COLUMNS.mean()),
        lambda y: y * np.arange(y.shape[-1], dtype=y.dtype),
        lambda y: y * (COLUMNS if len(COLUMNS) > 3 and ROWS.max() > 1 else 0),
        lambda y: y * np.stack([COLUMNS, COLUMNS]).sum(0) * math.floor(float(ROWS[2])),
    ],
)
def test_whatever_does_not_depend_on_y_is_plain_numpy(fuse, function):
    assert_like_numpy(fuse(function), function, Y)


def test_a_function_that_keeps_count_is_called_once(fuse):
    calls = 0

    def function(y):
        nonlocal calls
        calls += 1
        return y * COLUMNS

    assert_like_numpy(fuse(function), lambda y: y * COLUMNS, Y)
    assert calls == 1


def test_a_call_keeps_none_of_its_arrays_until_garbage_is_collected(emulator):
    def call(a, bias):
        pycutlass.gemm(a, B.T, epilogue=lambda y: y + bias.sum() * bias, device=emulator)
        return weakref.ref(a), weakref.ref(bias)

    gc.disable()
    try:
        assert [kept() for kept in call(A.copy(), COLUMNS.copy())] == [None, None]
    finally:
        gc.enable()


def assigning(y):
    y[y < 0] = 0
    return y


def overwriting(y):
    return np.add(y, 1, out=np.empty_like(Y))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y: y if y > 0 else -y, "Python's if.*use np.where"),
        (lambda y: max(y, 0), "np.maximum"),
        (lambda y: y[:, 0], "cannot fuse indexing y; it may use"),
        (assigning, "assigning to an index; use np.where"),
        (overwriting, "add writing into"),
        (lambda y: y.T, "cannot fuse y.T"),
        (lambda y: y.mean(axis=-1), "cannot fuse y.mean"),
        (np.sort, "cannot fuse np.sort"),
        (np.spacing, "cannot fuse spacing"),
        (lambda y: y @ y, "cannot fuse matmul"),
        (lambda y: np.add.accumulate(y), "cannot fuse add.accumulate"),
        (lambda y: np.exp(y, where=True), "exp with where="),
        (math.exp, "math module"),
        (np.asarray, "making an array of y"),
        (lambda y: y - y.max(axis=-1, keepdims=True), "result of max again"),
        (lambda y: y.sum(axis=-1)[:, None], "result of sum again"),
        (lambda y: y.sum(), "needs axis=-1 or axis=-2"),
        (lambda y: y.sum(axis=2), "axis 2, but y has 2 dimensions"),
        (lambda y: y.sum(-1, dtype=float), "more than axis and keepdims"),
        (lambda y: y + ROWS, r"shapes \(6, 10\) and \(6,\).*\(M, 1\)"),
        (lambda y: y + np.ones((2, 6, 10)), r"shape \(2, 6, 10\); it must be a matrix of y's"),
        (lambda y: COLUMNS + 1, r"shape \(10,\)"),
        (lambda y: 3, "result has type int; it must be a value made from y"),
        (lambda y: [y], "result has type list"),
        (lambda y: (), "returns 0 values"),
        (lambda y: (y,) * 5, "returns 5 values; it may return from 1 to 4"),
        (lambda y: y & y, "bitwise_and cannot take float32"),
        (lambda y: y * 1j, "is complex; an epilogue may return the real and imaginary parts"),
        (lambda y: y * COLUMNS.astype("uint32"), "has type uint32; convert it"),
        (lambda y: y.astype("int8") + 300, "is 300; it must be from -128 to 127"),
        (lambda y: y.astype("int32") ** -1, "is -1; it must be from 0"),
        (lambda y: sum([np.ones(10) for _ in range(9)], y), "over 8 arrays"),
        (lambda y: sum(range(33), y), "over 32 numbers"),
        (lambda y: sum((y for _ in range(10**9)), y), "over 128 operations"),
        (lambda: 0, "takes one argument"),
        ("relu", "must be a function of y"),
    ],
)
def test_what_cannot_be_fused_is_refused_by_name(fuse, function, message):
    with pytest.raises(pycutlass.Error, match=message):
        fuse(function)


def test_the_most_operands_that_the_limits_allow(fuse):
    arrays = [np.full(shape, 1 + place, "float32") for place, shape in enumerate([Y.shape] * 8)]

    def function(y):
        return (sum(range(32), sum(arrays, y)),) * 4

    assert_like_numpy(fuse(function, c=Y, beta=2), function, 3 * Y)


def test_what_the_call_rules_out_is_refused(fuse, emulator):
    def total(y):
        return y.sum(axis=-1)

    ends, options = np.array([6], np.int32), {"epilogue": total, "device": emulator}
    for call, message in (
        (lambda: fuse(total, out=Y.copy()), "out is for a whole matrix"),
        (lambda: fuse(total, batch_invariant=True), "cannot be batch_invariant"),
        (lambda: pycutlass.gemm(A + 0j, B.T + 0j, **options), "epilogue is only for real"),
        (lambda: pycutlass.grouped_gemm(A, B.T[None], ends, **options), "only in gemm"),
        (lambda: pycutlass.conv2d(A[None, None], A[None, None], **options), "only in gemm"),
        (lambda: pycutlass.gemm(A[None], B.T, epilogue=lambda y: y.max(0)), "its last two"),
        (lambda: pycutlass.gemm(A, B.T[:, :0], epilogue=lambda y: y.max(1)), "length 0"),
    ):
        with pytest.raises(pycutlass.Error, match=message):
            call()
