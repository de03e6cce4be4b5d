"""`pycutlass gemm` on files as users have them."""

import pickle
import shlex
from pathlib import Path

import numpy as np
import pytest
import safetensors
from safetensors.numpy import save_file

from pycutlass.commands.array_files import ArrayFile, read_array

A = np.arange(12).reshape(3, 4) % 5 - 2
B = np.arange(8).reshape(4, 2) % 3 - 1
FORMATS = ("npy", "npz", "safetensors")


def save(path, array):
    path = Path(path)
    if path.suffix.lower() == ".safetensors":
        save_file({"x": array}, path)
        return
    with path.open("wb") as file:
        np.save(file, array) if path.suffix.lower() == ".npy" else np.savez_compressed(
            file, x=array
        )


@pytest.fixture(autouse=True)
def operands(run):
    save("a.npy", A.astype(np.float32))
    save("b.npy", B.astype(np.float32))


def test_linear_layer(succeed):
    weight, bias = B.T.astype(np.float32, order="C"), np.array([1, -1], np.float32)
    save_file({"fc.weight": weight, "other": bias}, "model.safetensors")
    save("bias.npy", bias)
    succeed(
        "gemm a.npy model.safetensors:fc.weight --transpose-b --bias bias.npy --activation relu "
        "-o y.npy"
    )
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(A @ B + bias, 0))


@pytest.mark.parametrize("suffix", ["npy", "npz"])
@pytest.mark.parametrize(("dtype", "order"), [(">f4", "C"), ("<f4", "F"), (">f4", "F")])
def test_byte_order_and_fortran_order(succeed, suffix, dtype, order):
    save(f"x.{suffix}", A.astype(dtype, order=order))
    succeed(f"gemm x.{suffix} b.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), (A @ B).astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("dtype", "code"),
    [("bfloat16", "BF16"), ("float8_e4m3fn", "F8_E4M3"), ("float8_e5m2", "F8_E5M2")],
)
def test_narrow_floats_in_and_out(succeed, dtype, code):
    save_file({"a": A.astype(dtype), "b": B.astype(dtype)}, "m.safetensors")
    succeed(f"gemm m.safetensors:a m.safetensors:b --out-dtype {dtype} -o y.safetensors")
    ((name, tensor),) = safetensors.deserialize(Path("y.safetensors").read_bytes())
    assert (name, tensor["dtype"], tensor["shape"]) == ("result", code, [3, 2])
    assert tensor["data"] == (A @ B).astype(dtype).tobytes()


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("shapes", [((4,), (4,)), ((0, 4), (4, 2)), ((2, 1, 3, 4), (5, 4, 2))])
def test_any_shape_reads_back(succeed, suffix, shapes):
    a, b = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes)
    save(f"p.{suffix}", a)
    save(f"q.{suffix}", b)
    succeed(f"gemm p.{suffix} q.{suffix} -o y.{suffix}")
    np.testing.assert_array_equal(read_array(ArrayFile.parse(f"y.{suffix}")), a @ b, strict=True)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("my run 12:30/[red] é.npy", ""),
        ("X.NPY", ""),
        ("X.SafeTensors", ":x"),
        ("old.npz:1/x.npz", ":x"),
    ],
)
def test_awkward_paths(succeed, path, name):
    Path(path).parent.mkdir(exist_ok=True)
    save(path, A.astype(np.float32))
    output = Path(path).parent / "Y: 1.NPZ"
    report = succeed(shlex.join(["gemm", path + name, "b.npy", "-o", str(output)]))
    assert str(output) in report
    np.testing.assert_array_equal(np.load(output)["result"], A @ B)


@pytest.mark.parametrize("name", ["dense/kernel:0", "looks like.npy"])
def test_awkward_names(succeed, name):
    save_file({name: A.astype(np.float32), "other": np.zeros(1)}, "m.safetensors")
    succeed(f"gemm 'm.safetensors:{name}' b.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), A @ B)


def test_output_may_replace_an_input(succeed):
    save("c.npy", np.ones((3, 2), np.float32))
    succeed("gemm a.npy b.npy --c c.npy -o c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), A @ B + 1)


def test_output_may_not_replace_an_archive_or_a_folder(refuse):
    np.savez("m.npz", a=A.astype(np.float32), precious=B)
    assert "replace every array" in refuse("gemm m.npz:a b.npy -o m.npz")
    Path("folder.npy").mkdir()
    assert "not a writable file" in refuse("gemm a.npy b.npy -o folder.npy")
    assert "not a regular file" in refuse("gemm folder.npy b.npy")


def test_missing_or_wrong_name_lists_the_names(refuse):
    np.savez("m.npz", first=A, second=B)
    assert "'first', 'second'" in refuse("gemm m.npz b.npy")
    save_file({f"layer.{index}.weight": A for index in range(100)}, "m.safetensors")
    message = refuse("gemm m.safetensors:layer.77.wieght b.npy")
    assert "it holds 'layer.77.weight', " in message and "80 more" in message
    assert "leave out ':x'" in refuse("gemm a.npy:x b.npy")


@pytest.mark.parametrize("suffix", FORMATS)
def test_missing_and_cut_short_files(refuse, suffix):
    path = Path(f"x.{suffix}")
    assert f"{path}: No such file" in refuse(f"gemm {path} b.npy -o y.npy")
    save(path, A.astype(np.float32))
    whole = path.read_bytes()
    for length in (0, 5, 20, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert f"cannot read {path}" in refuse(f"gemm {path} b.npy -o y.npy")


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_pickles_are_not_loaded(refuse, suffix):
    save(f"objects.{suffix}", A.astype(object))
    Path(f"pickle.{suffix}").write_bytes(pickle.dumps(A))
    assert "pickled" in refuse(f"gemm objects.{suffix} b.npy")
    assert "pickled" in refuse(f"gemm pickle.{suffix} b.npy")


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (A, "a has type int64"),
        (A.astype(str), "a has type str"),
        (A.astype("bfloat16"), "save it as .safetensors"),
        (A.T.astype(np.float32), "a's 3 columns must match b's 4 rows"),
        (np.float32(1), "a is a single number"),
    ],
)
def test_unusable_arrays(refuse, array, words):
    save("x.npy", array)
    assert words in refuse("gemm x.npy b.npy -o y.npy")
