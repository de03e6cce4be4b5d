"""Arrays in .npy, .npz and .safetensors files. The suffix alone says which format it is."""

import errno
import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.lib.format import open_memmap
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError, Error
from pycutlass.model.types import BFLOAT16, FLOAT8S, DType
from pycutlass.runtime.atomic import write_atomically

FILE_FORMS = "FILE.npy, FILE.npz[:name] or FILE.safetensors[:name]"
RESULT_NAME = "result"
_END_OF_PATH = re.compile(r"\.(npy|npz|safetensors)(?=:|\Z)", re.IGNORECASE | re.ASCII)
_MOST_LISTED_NAMES = 20


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    format: str
    name: str | None = None

    @classmethod
    def parse(cls, text: str) -> "ArrayFile | None":
        """`path` or `path:name`. Both may hold colons, so a file that exists settles the split."""
        readings = [
            cls(Path(text[: end.end()]), end[1].lower(), text[end.end() + 1 :] or None)
            for end in _END_OF_PATH.finditer(text)
        ]
        existing = [reading for reading in readings if os.path.isfile(reading.path)]
        return (existing or readings)[-1] if readings else None

    def __str__(self) -> str:
        return str(self.path) if self.name is None else f"{self.path}:{self.name}"


def read_array(file: ArrayFile) -> NDArray[Any]:
    if file.path.exists() and not file.path.is_file():
        raise ArgumentValueError(f"{file.path} is not a regular file")
    file.path.open("rb").close()  # the readers' own words for a missing file leave out its path
    try:
        array = _READERS[file.format](file)
    except (Error, MemoryError):
        raise
    except Exception as error:  # a damaged file can raise nearly anything inside a parser
        raise ArgumentValueError(
            f"cannot read {file} as .{file.format}: it is cut short, pickled, in another format "
            f"or of a type that NumPy lacks ({' '.join(str(error).split())})"
        ) from error
    if array.dtype.type is np.void and not array.dtype.names:
        raise ArgumentTypeError(
            f"{file} holds {array.itemsize}-byte values of no stated type, which is how NumPy "
            "saves bfloat16 and float8; save it as .safetensors instead"
        )
    return array


def _read_npy(file: ArrayFile) -> NDArray[Any]:
    if file.name is not None:
        raise ArgumentValueError(f"{file.path} holds one unnamed array; leave out ':{file.name}'")
    return np.asarray(open_memmap(file.path, mode="r"))


def _read_npz(file: ArrayFile) -> NDArray[Any]:
    with file.path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as archive:
        return np.asarray(archive[_chosen_name(file, archive.files)])


def _read_safetensors(file: ArrayFile) -> NDArray[Any]:
    # safetensors looks for the float8 types in NumPy's namespace, where ml_dtypes puts none.
    for dtype in FLOAT8S:
        vars(np).setdefault(dtype.name, dtype.type)
    with safetensors.safe_open(file.path, framework="numpy") as archive:
        return np.asarray(archive.get_tensor(_chosen_name(file, archive.keys())))


_READERS = {"npy": _read_npy, "npz": _read_npz, "safetensors": _read_safetensors}


def _chosen_name(file: ArrayFile, names: list[str]) -> str:
    if file.name is not None and file.name in names:
        return file.name
    if file.name is None and len(names) == 1:
        return names[0]
    if not names:
        raise ArgumentValueError(f"{file.path} holds no arrays")
    # A model has hundreds of names, so those most like the one asked for come first.
    ordered = get_close_matches(file.name, names, len(names), 0) if file.name else sorted(names)
    listing = ", ".join(map(repr, ordered[:_MOST_LISTED_NAMES]))
    if len(names) > _MOST_LISTED_NAMES:
        listing += f" and {len(names) - _MOST_LISTED_NAMES} more"
    if file.name is None:
        raise ArgumentValueError(f"say which array, as {file.path}:NAME; it holds {listing}")
    raise ArgumentValueError(f"{file.path} has no array {file.name!r}; it holds {listing}")


def check_destination(file: ArrayFile, dtype: DType, inputs: Iterable[ArrayFile]) -> None:
    """Refuse now what `write_array` could not write, or would do harm by writing."""
    if file.format != "safetensors" and dtype in (BFLOAT16, *FLOAT8S):
        raise ArgumentTypeError(
            f"the result is {dtype.name}, which a .{file.format} file cannot hold; write "
            f"{file.path.with_suffix('.safetensors')}, or pass --out-dtype float32"
        )
    if file.path.exists():
        if not (file.path.is_file() and os.access(file.path, os.W_OK)):
            raise ArgumentValueError(f"cannot write {file.path}: it is not a writable file")
        if any(given.name is not None and given.path.samefile(file.path) for given in inputs):
            raise ArgumentValueError(
                f"writing {file.path} would replace every array in that input; name another file"
            )
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(file.path))).close()
    except OSError as error:
        raise _about(file, error) from error


def write_array(file: ArrayFile, array: NDArray[Any]) -> None:
    named: dict[str, Any] = {RESULT_NAME: np.asarray(array, order="C")}
    try:
        with write_atomically(file.path) as stream:
            if file.format == "npy":
                np.save(stream, array, allow_pickle=False)
            elif file.format == "npz":
                np.savez(stream, **named)
            else:
                stream.write(safetensors.numpy.save(named))
    except OSError as error:
        raise _about(file, error) from error


def _about(file: ArrayFile, error: OSError) -> OSError:
    """The error with the user's path in it, not a temporary file's."""
    # NumPy reports a short write with no error number.
    number = error.errno or errno.EIO
    return OSError(number, f"cannot be written ({error.strerror or error})", str(file.path))
