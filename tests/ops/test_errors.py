"""Bad arguments: each error names the argument and what would work, and nothing is written."""

from dataclasses import replace

import numpy as np
import pytest
from support import on_device

import pycutlass
from pycutlass.emulator.driver import EmulatorDriver

A, B = np.ones((4, 6), np.int8), np.ones((6, 5), np.int8)
FLOATS = {"a": A.astype(np.float32), "b": B.astype(np.float32)}
READ_ONLY = np.frombuffer(bytes(80), np.int32).reshape(4, 5)

BAD_VALUES = [
    ({"b": B[:3]}, r"a has shape \(4, 6\) and b has shape \(3, 5\).*must match"),
    ({"b": B.T}, "did you mean b's transpose"),
    ({"a": np.stack([A] * 2), "b": np.stack([B] * 3)}, "batch sizes must be equal, or 1"),
    ({"a": 3}, "a is a single number; it must be an array"),
    ({"b": np.array(3, np.int8)}, "b is a single number"),
    ({"a": np.broadcast_to(A[0], (2**31, 6))}, "a has shape .* no dimension may exceed"),
    ({"c": np.ones(4, int)}, r"c has shape \(4,\), which does not broadcast .* \(4, 5\)"),
    ({"c": np.ones((2, 4, 5), int)}, "c has shape"),
    ({"scale_a": np.ones(5)}, r"scale_a has shape \(5,\).*\(4,\) or \(4, 1\)"),
    ({"scale_b": np.ones((5, 1))}, r"scale_b has shape \(5, 1\).*\(5,\) or \(1, 5\)"),
    ({"bias": np.ones((4, 5))}, "bias has shape"),
    ({"zero_point_a": np.ones((1, 4), int)}, "zero_point_a has shape"),
    ({"zero_point_b": 2**31}, "zero_point_b is 2147483648; it must be from"),
    ({"out_scale": np.ones(5)}, "out_scale has shape .* must be one value"),
    ({"out_scale": 0.0}, "out_scale is 0"),
    ({"out_zero_point": 128, "out": np.zeros((4, 5), np.int8)}, "from -128 to 127"),
    ({"activation": "swish"}, "activation is 'swish'; use None or one of .*silu"),
    ({"out": np.zeros((5, 4), np.int32)}, r"out has shape \(5, 4\), but the result .* \(4, 5\)"),
    ({"out": READ_ONLY}, "out is read-only"),
    ({"out": np.broadcast_to(np.int32(0), (4, 5))}, "out is broadcast"),
    ({"out_dtype": "int8"}, "out_dtype is int8 but out has type int32"),
    ({"kernel": "cublas"}, "kernel is 'cublas'; use None, one of simt, mma, wgmma"),
    ({"kernel": "simt_48x64x64_warp32x32"}, "kernel is"),
    ({"kernel": "wgmma_128x128x128_cooperative_split999"}, "kernel is"),
    ({"kernel": "wgmma_16x64x256_solo_placed"}, "kernel is"),
    ({"kernel": "wgmma_128x64x128_cooperative_cluster4x1"}, "kernel is"),
    ({"kernel": 7}, "kernel is 7"),
    ({**FLOATS, "kernel": "wgmma_128x128x128_pingpong"}, "cannot .* allow_tf32=True"),
    ({"a": A * 1.0, "b": B * 1.0, "kernel": "wgmma"}, "wgmma has no float64"),
    ({"device": "cpu"}, "'cpu'; use 'cuda', 'cuda:N' or 'emulator'"),
    ({"device": "cuda:-1"}, "use 'cuda'"),
]
BAD_TYPES = [
    ({"a": A.astype(np.int64)}, r"a has type int64, not one of .*a\.astype\('int8'\)"),
    ({"b": B.astype(np.complex64)}, "b has type complex64; convert one"),
    ({"a": A.astype(bool)}, "a has type bool"),
    ({"a": A.astype(object)}, "a has type object"),
    ({"b": FLOATS["b"]}, "a has type int8 and b has type float32; convert"),
    ({"a": "text"}, r"a \(str\) cannot be used: pass a NumPy"),
    ({"b": None}, r"b \(NoneType\) cannot be used"),
    ({"a": [[1, 2], [3]]}, r"a \(list\) cannot be used"),
    ({"a": np.ma.masked_equal(A, 1)}, "mask would be ignored"),
    ({"alpha": np.ones(2)}, "alpha is an array; it must be a number"),
    ({"alpha": 1j}, "alpha"),
    ({"c": 1, "beta": "one"}, "beta"),
    ({"zero_point_a": 0.5}, "zero_point_a is a float, but must be an integer"),
    ({"zero_point_b": np.ones(5)}, "zero_point_b has type float64"),
    ({**FLOATS, "zero_point_a": 1}, "zero_point_a needs int8 or uint8 operands"),
    ({"out_zero_point": 1, "out": np.zeros((4, 5), np.float32)}, "needs an integer result"),
    ({"out": np.zeros((4, 5), np.int64)}, "out has type int64, not one of int32"),
    ({"out": 0}, "out is a number"),
    ({"out_dtype": "int64"}, "out_dtype is int64; use one of int32"),
    ({"out_dtype": "int4000"}, "out_dtype has the unknown type 'int4000'"),
    ({"activation": ["relu"]}, "activation cannot have type list"),
    ({"stream": "default"}, "stream is 'default'; pass a PyTorch"),
]


@pytest.mark.parametrize(
    ("builtin", "arguments", "message"),
    [
        pytest.param(builtin, arguments, message, id=f"{'-'.join(arguments)}")
        for builtin, rows in ((ValueError, BAD_VALUES), (TypeError, BAD_TYPES))
        for arguments, message in rows
    ],
)
def test_a_bad_argument(gemm, builtin, arguments, message):
    arguments = {"a": A, "b": B, "out": np.zeros((4, 5), np.int32), **arguments}
    with pytest.raises(builtin, match=message) as caught:
        gemm(**arguments)
    assert isinstance(caught.value, pycutlass.Error)
    assert "\n" not in str(caught.value)
    assert not np.any(arguments["out"])


@pytest.mark.parametrize("name", ["alpha", "bias", "scale_a", "c"])
def test_an_integer_too_large_for_the_epilogue_is_refused(gemm, name):
    with pytest.raises(pycutlass.Error, match=f"^{name} "):
        gemm(A, B, **{name: 2**64 + 1})


def test_an_address_that_splits_elements_is_refused(gemm, emulator):
    a = on_device(emulator, FLOATS["a"])
    with pytest.raises(ValueError, match="a's address or strides are not multiples of its 4-byte"):
        gemm(replace(a, offset=a.offset + 2), FLOATS["b"])


def test_arrays_on_two_devices_are_refused(emulator):
    with pytest.raises(ValueError, match="put every array on one device"):
        pycutlass.gemm(on_device(emulator, A), on_device(EmulatorDriver(), B))


def test_work_too_large_for_the_emulator_is_refused_with_the_limit(gemm):
    large = np.broadcast_to(np.int8(1), (4096, 4096))
    with pytest.raises(ValueError, match=r"too large for the emulator.*limit is 8,589,934,592"):
        gemm(large, large)
