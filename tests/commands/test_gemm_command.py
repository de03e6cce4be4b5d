"""`pycutlass gemm`: its options, its report and its refusals."""

import errno
import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import pycutlass
from pycutlass.commands.gemm.command import gemm
from pycutlass.commands.random_arrays import RandomArray
from pycutlass.model.types import INT8
from pycutlass.runtime.arrays.device_array import DeviceArray

SMALL = "gemm --m 20 --n 24 --k 32"


def test_every_argument_of_the_library_has_an_option():
    arguments = set(inspect.signature(pycutlass.gemm).parameters) - {"out", "stream", "epilogue"}
    assert arguments <= {parameter.name for parameter in gemm.params}


def test_report_names_the_kernel_and_gives_the_emulator_no_rate(succeed):
    lines = dict(line.split(maxsplit=1) for line in succeed(f"{SMALL} --kernel simt").splitlines())
    assert lines["product"] == "int8 (20, 32) @ int8 (32, 24) -> int32 (20, 24)"
    assert lines["kernel"].startswith("simt_")
    assert lines["device"].startswith("emulator")
    assert "emulator" in lines["time"] and "/s" not in lines["time"]
    assert lines["check"].startswith("passed")


def test_json_report(succeed):
    report = json.loads(succeed(f"{SMALL} --batch 3 --json -o y.npy"))
    assert report["format_version"] == 1
    assert report["result"] == {"dtype": "int32", "shape": [3, 20, 24]}
    assert report["operations"] == 2 * 3 * 20 * 24 * 32
    assert report["gpu_seconds"] is report["operations_per_second"] is None
    assert report["emulator_seconds"] > 0
    assert report["check"]["passed"] and report["check"]["elements_checked"] == 3 * 20 * 24
    assert report["output"] == "y.npy"


@pytest.mark.parametrize(
    ("options", "result_type"),
    [
        ("--dtype uint8 --dtype-b int8 --zero-point-a random --zero-point-b random", "int32"),
        ("--alpha 2 --c random --beta -3 --bias random --transpose-a --transpose-b", "int32"),
        ("--alpha 2.0 --c 0.5", "float32"),
        ("--dtype complex64 --alpha 1-2j --c random --beta 1j --bias random", "complex64"),
        ("--dtype float16 --dtype-b uint8 --zero-point-b random --scale-b random", "float16"),
        ("--dtype bfloat16 --dtype-b int4 --scale-b random --bias random", "bfloat16"),
        (
            "--k 200 --batch 2 --dtype float16 --dtype-b uint4 --block-b 64 1 --scale-b random "
            "--zero-point-b random",
            "float16",
        ),
        (
            "--k 300 --dtype e4m3 --block-a 1 128 --block-b 128 128 --scale-a random "
            "--scale-b random",
            "bfloat16",
        ),
        ("--scale-a random --scale-b random --bias random --out-dtype bfloat16", "bfloat16"),
        ("--dtype e4m3 --dtype-b e5m2 --fast-accum", "bfloat16"),
        ("--dtype float16 --c random --activation gelu", "float16"),
        ("--dtype float32 --allow-tf32 --kernel mma", "float32"),
        ("--dtype float64 --k 0 --bias 1.5", "float64"),
        ("--m 0", "int32"),
        ("--m 2048 --n 2048 --k 0", "int32"),
        ("--alpha 1e39 --out-dtype float64", "float64"),
    ],
)
def test_random_operands(succeed, options, result_type):
    report = json.loads(succeed(f"{SMALL} {options} --json"))
    assert report["result"]["dtype"] == result_type
    assert report["check"]["passed"]


def test_options_reach_the_formula(succeed):
    np.save("a.npy", np.array([[3, 5]], np.uint8))
    np.save("b.npy", np.array([[1, -9], [2, -9]], np.int8))
    np.save("c.npy", np.array([[10, 10]], np.int32))
    succeed(
        "gemm a.npy b.npy --zero-point-a 1 --zero-point-b -2 --alpha 3 --scale-a 0.5 --scale-b 4 "
        "--c c.npy --beta 2 --bias 8 --activation relu --out-scale 4 --out-zero-point -7 "
        "--out-dtype int8 -o y.npy"
    )
    # The sums are 22 and -42, so y is 160 and 0.
    np.testing.assert_array_equal(np.load("y.npy"), np.array([[33, -7]], np.int8), strict=True)


def test_seed_fixes_the_operands_whatever_else_is_drawn(succeed):
    for name, options in enumerate(["--seed 1", "--seed 1 --c random --beta 0", "--seed 2"]):
        succeed(f"{SMALL} {options} -o {name}.npy")
    first, same, other = (np.load(f"{name}.npy") for name in range(3))
    assert (first == same).all() and (first != other).any()


def test_transposed_random_operand_is_column_major():
    array = RandomArray.spanning((2, 30, 50), INT8, column_major=True).draw(0, "a")
    assert (array.shape, array.strides) == ((2, 30, 50), (1500, 1, 30))
    assert (array.min(), array.max()) == (-128, 127)


def test_wrong_result_exits_1_and_is_not_written(run, monkeypatch):
    download = DeviceArray.to_numpy

    def with_one_bit_flipped(array):
        result = download(array)
        result[7, 9] ^= 1
        return result

    monkeypatch.setattr(DeviceArray, "to_numpy", with_one_bit_flipped)
    Path("y.npy").write_text("before")
    result = run(f"{SMALL} -o y.npy --json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and "not written" in result.stderr
    assert "(7, 9)" in report["check"]["detail"] and report["output"] is None
    assert Path("y.npy").read_text() == "before"
    assert "FAILED: element (7, 9)" in run(SMALL).stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--m 100000 --n 100000 --k 100000", "the limit is 8,589,934,592"),
        ("--m -1", "--m"),
        ("--dtype int64", "--dtype is int64; use one of int8"),
        ("--dtype-b '[bold]'", "'[bold]'"),
        ("--dtype float16 --dtype-b float32", "convert one"),
        ("--dtype float32 --zero-point-a random", "needs int8 or uint8"),
        ("--dtype float64 --kernel wgmma", "no float64"),
        ("--dtype bfloat16 -o y.npy", "y.safetensors"),
        ("--out-dtype e5m2 -o y.npz", "y.safetensors"),
        ("--activation swish", "silu"),
        ("--alpha random", "not a number"),
        ("--alpha 99999999999999999999", "64 bits"),
        ("--beta 2", "--c"),
        ("--bias b.csv", "FILE.npy"),
        ("--device tpu", "'cuda:N'"),
        ("--kernel fastest", "pycutlass kernels"),
        ("--colour", "--colour"),
        ("-o y.txt", "FILE.npy"),
        ("-o y.npz:name", "no ':name'"),
        ("-o absent/y.npy", "absent/y.npy: cannot be written"),
        ("a.npy", "B is missing"),
        ("a.npy b.pt", "Invalid value for 'B': 'b.pt'"),
        ("a.pt b.npy", "Invalid value for 'A': 'a.pt'"),
        ("a.npy b.npy --dtype int8", "--dtype is for random operands"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_drawn(refuse, monkeypatch, options, words):
    monkeypatch.delattr(RandomArray, "draw")
    assert words in refuse(f"gemm {options}")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--alpha 1e39", "alpha is 1e+39"),
        ("--scale-b=-1e39", "scale_b is -1e+39"),
        ("--scale-a 1e20 --scale-b 1e19", "scale_b is 1e+39"),
        ("--c random --beta 1e39", "beta is 1e+39"),
        ("--alpha 1e-50 --out-scale 1e-50", "is 1e-50"),
    ],
)
def test_values_beyond_float32_are_bad_input_and_not_a_wrong_result(refuse, options, words):
    message = refuse(f"{SMALL} --dtype float32 {options} -o y.npy")
    assert words in message and "outside the range of float32" in message


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(succeed, mode):
    Path("y.npy").touch()
    Path("y.npy").chmod(mode)
    succeed(f"{SMALL} -o y.npy")
    assert (Path("y.npy").stat().st_mode & 0o777, np.load("y.npy").shape) == (mode, (20, 24))


def test_missing_gpu_exits_3(refuse):
    assert "no GPU cuda:99" in refuse("gemm --device cuda:99", code=3)


def test_impossible_size_exits_3(refuse):
    assert "memory" in refuse("gemm --batch 2000000000 --m 2000000000 --k 2000000000", code=3)


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 3, "y.npy: cannot be written (No space"),
        (MemoryError(), 3, "out of memory"),
        (KeyboardInterrupt(), 130, "interrupted"),
        (KeyError("oops"), 3, "this is a bug"),
    ],
)
def test_failure_while_writing_keeps_the_old_file(refuse, monkeypatch, error, code, words):
    def fail_midway(stream, *_, **__):
        stream.write(b"half")
        raise error

    Path("y.npy").write_text("before")
    monkeypatch.setattr(np, "save", fail_midway)
    assert words in refuse(f"{SMALL} -o y.npy", code)


@pytest.mark.parametrize(
    "options",
    [
        "--m 512 --n 512 --k 512 --dtype int8",
        "--m 33 --n 1001 --k 4099 --scale-a random --scale-b 0.5 --c 1.5 --out-dtype bfloat16",
    ],
)
def test_gpu_is_timed(gpu, succeed, options):
    report = json.loads(succeed(f"gemm {options} --device cuda --json"))
    assert report["device"]["name"] == gpu.info.name
    assert report["check"]["passed"] and report["emulator_seconds"] is None
    assert 1e-7 < report["gpu_seconds"] < 0.1
    assert report["operations_per_second"] == report["operations"] / report["gpu_seconds"]
    assert " TOP/s" in succeed(f"gemm {options} --device cuda")


def test_four_bit_codes_come_from_a_file_one_to_a_byte(succeed, refuse):
    np.save("x.npy", np.ones((2, 64), "float16"))
    np.save("w.npy", np.full((3, 64), 9, "uint8"))
    np.save("s.npy", np.array([[1, 2, 3], [0.5, 0.5, 0.5]], "float32"))
    line = "gemm x.npy w.npy --transpose-b --block-b 32 1 --scale-b s.npy --dtype-b"
    assert "uint4 (64, 3)" in succeed(f"{line} uint4 --zero-point-b 7 -o y.npy")
    assert np.load("y.npy").tolist() == [[96, 160, 224]] * 2
    assert "a code out of range" in refuse(f"{line} int4")
    assert "need one of shape (1, 3)" in refuse(f"{line} uint4 --block-b 64 1")
