"""The products inside jax.jit and vmap."""

import os
import subprocess
import sys
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from support import SIMT, assert_equal

import pycutlass
from pycutlass.ops import xla_callback
from pycutlass.ops.call import Call
from pycutlass.ops.gemm import request
from pycutlass.runtime.arrays.device_array import DeviceArray

jax = pytest.importorskip("jax")


@pytest.fixture
def whole(driver, random):
    """Arrays of small integers, where the driver's work goes."""
    if not driver.info.emulated and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plugin")
    place = jax.devices("cpu" if driver.info.emulated else "gpu")[0]
    return lambda *shape, dtype="float32": jax.device_put(
        random.integers(-3, 4, shape).astype(dtype), place
    )


@pytest.fixture
def gemm(driver):
    return partial(pycutlass.gemm, kernel=SIMT, device=driver)


@pytest.fixture
def runs(monkeypatch):
    calls, usual = [], Call.run
    monkeypatch.setattr(Call, "run", lambda *given: calls.append(1) or usual(*given))
    return calls


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "float8_e4m3fn"])
def test_a_product_is_ordered_among_xlas_own_steps(whole, gemm, dtype):
    a, b, bias = whole(20, 32), whole(32, 16, dtype=dtype), np.arange(16, dtype=np.float32)

    @jax.jit
    def layer(a, b):
        return 1 + gemm((-a).astype(dtype), b, bias=bias, alpha=2.0, out_dtype="float32")

    for a in (a, 2 * a):  # noqa: B020
        assert_equal(layer(a, b), 1 - 2 * np.asarray(a) @ np.asarray(b, np.float32) + bias)


@pytest.mark.parametrize(
    ("a", "b", "axes"),
    [
        ((5, 4, 8), (8, 6), (0, None)),
        ((8,), (8, 6, 5), (None, 2)),
        ((5, 8), (5, 8), (0, 0)),
        ((4, 5, 8), (3, 8, 6), (1, None)),
        ((5, 3, 4, 8), (5, 8), (0, 0)),
    ],
)
def test_vmap_of_gemm_is_one_call(whole, gemm, runs, a, b, axes):
    a, b, c = whole(*a), whole(*b), whole(5)
    ours = jax.vmap(gemm, (*axes, 0))(a, b, c)
    assert_equal(ours, jax.vmap(lambda a, b, c: a @ b + c, (*axes, 0))(a, b, c))
    assert len(runs) == 1


def test_nested_vmaps_with_a_scale_for_each_row(whole, gemm, runs):
    a, b, scale, bias = whole(3, 4, 8), whole(2, 8, 6), whole(3, 4), whole(2, 6)

    def nested(function):
        inner = jax.vmap(function, (0, None, 0, None))
        return jax.jit(jax.vmap(inner, (None, 0, None, 0)))(a, b, scale, bias)

    ours = nested(lambda a, b, scale, bias: gemm(a, b, scale_a=scale, bias=bias))
    assert_equal(ours, nested(lambda a, b, scale, bias: scale[:, None] * (a @ b) + bias))
    assert len(runs) == 1


def test_what_gemm_cannot_batch_is_looped_over(whole, gemm):
    a, b, scales = whole(4, 8), whole(8, 6), 2 ** whole(3)
    ours = jax.vmap(lambda scale: gemm(a, b, out_scale=scale))(scales)
    assert_equal(ours, (a @ b) / scales[:, None, None])


def test_the_other_products_and_a_packed_weight(whole, gemm, driver):
    x, w, options = whole(2, 6, 8), whole(2, 8, 16), {"kernel": SIMT, "device": driver}
    weight, ends = pycutlass.pack(w[0], device=driver), np.array([2, 6], np.int32)
    functions = (
        lambda x: gemm(x, weight),
        lambda x: pycutlass.gated_gemm(x, w[0], w[1], activation="relu", **options),
        lambda x: pycutlass.grouped_gemm(x, w, ends, **options),
        lambda x: pycutlass.conv2d(x[None, None], w[:, None, :3, :3], device=driver),
    )
    for function in functions:
        assert_equal(jax.jit(jax.vmap(function))(x), [function(x[0]), function(x[1])])


def test_a_program_runs_again_on_other_buffers(whole, gemm, driver, runs):
    w = whole(600, 16)
    weight = pycutlass.pack(w, device=driver)
    layer = partial(gemm, alpha=2.0, kernel=f"{SIMT}_split2")
    programs = [jax.jit(lambda x: layer(x, weight)), jax.jit(jax.vmap(lambda x: layer(x, w)))]
    inputs = [whole(3, 5, 600) for _ in range(3)]
    results = [[program(x) for program in programs] for x in inputs]
    for x, (packed, mapped) in zip(inputs, results, strict=True):
        assert_equal(packed, 2 * np.asarray(x) @ np.asarray(w))
        assert_equal(mapped, np.asarray(packed))
    assert driver.info.emulated or len(runs) == len(programs)


def test_a_repeated_callback_takes_new_addresses_and_shapes(emulator, random, runs, monkeypatch):
    """As on a GPU, where XLA's buffers are the device's own memory."""
    monkeypatch.setattr(xla_callback, "cuda_driver", lambda _: emulator)
    monkeypatch.setattr(xla_callback, "_addresses_of", lambda given: [x.address for x in given])
    monkeypatch.setattr(DeviceArray, "__dlpack_device__", lambda _: (2, 0), raising=False)
    w = random.integers(-3, 4, (600, 16)).astype(np.float32)
    product = request(w.T, pycutlass.pack(w, device=emulator), alpha=2.0, kernel=f"{SIMT}_split2")
    callback = xla_callback.Callback(product, {"out": (16, 16), "a": (16, 600)})
    kept = []
    for mapped in ((), (), (3,), (3,), ()):
        x = random.integers(-3, 4, (*mapped, 16, 600)).astype(np.float32)
        out = DeviceArray.empty(emulator, (*mapped, 16, 16), x.dtype)
        kept += [out, DeviceArray.from_numpy(emulator, x)]
        callback(SimpleNamespace(stream=0), [out], kept[-1])
        assert_equal(out.to_numpy(), 2 * x @ w)
    assert len(runs) == 2


def test_bad_arguments_are_refused_while_tracing(whole, gemm):
    a = whole(4, 8)
    for function, message in (
        (lambda a: gemm(a, a), "8 columns must match"),
        (lambda a: gemm(a, a.T, alpha=a[0, 0]), "alpha"),
        (lambda a: gemm(a, a.T, out=a[:, :4]), "XLA's to choose"),
        (lambda a: gemm(a, a.T, out_dtype="float64"), "jax_enable_x64"),
    ):
        with pytest.raises(pycutlass.Error, match=message):
            jax.jit(function).trace(a)


def test_an_eager_call_works_with_a_jax_that_has_no_buffer_callback(whole, gemm, monkeypatch):
    xla_call = import_module("pycutlass.ops.xla_call")  # the usual one, to be put back
    monkeypatch.setitem(sys.modules, "jax.experimental.buffer_callback", None)
    monkeypatch.delitem(sys.modules, xla_call.__name__)
    a, b = whole(5, 32), whole(32, 16)
    assert_equal(np.asarray(gemm(a, b)), np.asarray(a) @ np.asarray(b))


def test_an_epilogue_may_close_over_what_is_traced(whole, gemm):
    def both(a, b, norms):
        return gemm(a, b, epilogue=lambda y: (y.shape[-1] * y, np.argmin(norms - 2 * y, axis=-1)))

    a, b, norms = whole(3, 20, 32), whole(32, 16), whole(16)
    y = np.asarray(a) @ np.asarray(b)
    for function in (both, jax.jit(both), jax.vmap(both, (0, None, None))):
        matrix, nearest = function(a, b, norms)
        assert_equal(matrix, 16 * y)
        assert_equal(nearest, np.argmin(np.asarray(norms) - 2 * y, axis=-1), np.int32)


def test_the_emulator_keeps_subnormals_if_xla_is_the_first_to_load_it():
    """XLA's threads flush them."""
    program = """if True:
        import jax, numpy as np, pycutlass
        tiny, one = np.full((1, 1), 2**-20, "float16"), np.ones((1, 1), "float16")
        gemm = jax.jit(lambda a: pycutlass.gemm(a, one, kernel="mma", device="emulator"))
        print(np.asarray(gemm(tiny)).view("uint16").item())
    """
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"16\n"
