"""Bad codes, scales and blocks, each refused with its cause."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_equal

import pycutlass

CODES, SCALES = np.ones((256, 24), "int8"), np.ones((2, 24), "float32")
HALVES, FLOAT8 = np.ones((3, 256), "float16"), np.ones((3, 256), ml_dtypes.float8_e4m3fn)
GROUPS = {"dtype": "int4", "scale": SCALES, "block": (128, 1)}


def with_one(value):
    codes = CODES.copy()
    codes[-1, -1] = value
    return codes


@pytest.mark.parametrize(
    ("b", "changes", "message"),
    [
        (with_one(8), {}, "those of int4 run from -8 to 7"),
        (with_one(-9), {}, "those of int4 run from -8 to 7"),
        (with_one(-1), {"dtype": "uint4"}, "those of uint4 run from 0 to 15"),
        (CODES.astype("float16"), {}, "it must be int8 or uint8"),
        (CODES, {"dtype": "float16"}, "pack converts nothing"),
        (CODES, {"scale": SCALES.T}, r"need one of shape \(2, 24\); did you mean its transpose"),
        (CODES, {"scale": SCALES[:1]}, r"need one of shape \(2, 24\)"),
        (CODES, {"scale": None}, "block needs scale"),
        (CODES, {"block": None}, "without block it must be one value, or one for each column"),
        (CODES, {"block": (100, 1)}, r"no kernel has for these types; use one of \(32, 1\)"),
        (CODES, {"block": (0, 1)}, "two positive ints"),
        (CODES, {"zero_point": 16, "dtype": "uint4"}, "zero_point runs from 16 to 16"),
        (CODES, {"zero_point": 0.5}, "must be an integer|has type float"),
        (CODES, {"zero_point": CODES[:3]}, r"broadcast to shape \(2, 24\)"),
    ],
)
def test_pack(emulator, b, changes, message):
    with pytest.raises(pycutlass.Error, match=message):
        pycutlass.pack(b, **GROUPS | changes, device=emulator)


@pytest.mark.parametrize(
    ("a", "b", "arguments", "message"),
    [
        (HALVES, CODES.astype(ml_dtypes.int4), {}, "must go through pycutlass.pack"),
        (HALVES.astype("float32"), CODES, {}, "float16 or bfloat16 with a one-byte weight"),
        (HALVES.astype("float32"), None, {}, "a 4-bit weight takes float16 or bfloat16"),
        (HALVES, None, {"scale_b": SCALES, "block_b": (128, 1)}, "packed with its own block_b"),
        (HALVES, CODES, {"block_b": (128, 1), "scale_b": 2}, "needs scale_b to be an array"),
        (HALVES, CODES, {"block_a": (1, 128), "scale_a": np.ones((3, 2))}, "blocks are for two"),
        (HALVES, CODES, {"zero_point_a": 1}, "zero_point_a needs int8 or uint8"),
        (HALVES, CODES, {"kernel": "mma_64x64x128_warp32x32"}, "must have one width"),
        (HALVES.astype("int8"), CODES, {"block_b": (128, 1), "scale_b": SCALES}, "blocks are for"),
        (FLOAT8, FLOAT8.T, {"block_a": (1, 64), "scale_a": np.ones((3, 4))}, r"of \(1, 128\)"),
        (FLOAT8, FLOAT8.T, {"block_a": (1, 128), "scale_a": np.ones(3)}, r"of shape \(3, 2\)"),
    ],
)
def test_gemm(emulator, a, b, arguments, message):
    b = pycutlass.pack(CODES, **GROUPS, device=emulator) if b is None else b
    with pytest.raises(pycutlass.Error, match=message):
        pycutlass.gemm(a, b, **arguments, device=emulator)


def test_a_gates_two_weights_must_be_packed_alike(emulator):
    by_64 = GROUPS | {"block": (64, 1), "scale": np.ones((4, 24), "float32")}
    weights = (pycutlass.pack(CODES, **each, device=emulator) for each in (GROUPS, by_64))
    with pytest.raises(pycutlass.Error, match="pack them alike"):
        pycutlass.gated_gemm(HALVES, *weights, device=emulator)


@pytest.mark.parametrize("a_type", ["int8", "float16"])
def test_groups_heed_zero_points_whether_packed_or_not(emulator, random, a_type):
    a, b = random.integers(-9, 9, (5, 48)), random.integers(-9, 9, (2, 48, 24), dtype="int8")
    zeros, ends = b[:, :1], np.array([2, 5])
    wanted = np.vstack([a[:2] @ (b - zeros)[0], a[2:] @ (b - zeros)[1]])
    packed = pycutlass.pack(b, zero_point=zeros, device=emulator)
    for weight, given in ((b, zeros), (packed, None)):
        y = pycutlass.grouped_gemm(
            a.astype(a_type), weight, ends, zero_point_b=given, device=emulator
        )
        assert_equal(y, wanted)
