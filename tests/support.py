"""What many tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from pycutlass.validation.conformance.cases import KERNELS, Case
from pycutlass.validation.conformance.memory import Guarded
from pycutlass.validation.conformance.operands import random_matrix
from pycutlass.validation.reference.check import check

ROOT = Path(__file__).parent.parent

# Naming a kernel that conformance cases use saves compiling another.
SIMT = KERNELS["simt"]


def operands(random, m=48, n=32, k=64, dtype="int8", whole=True):
    """A row-major `a` and a column-major `b`, which every kernel reads in place."""
    a, b = (random_matrix((rows, k), dtype, random, whole) for rows in (m, n))
    return a, b.T


def product(a, b):
    """Exact, for operands that hold integers."""
    return np.asarray(a).astype(np.int64) @ np.asarray(b).astype(np.int64)


def assert_equal(result, expected, dtype=None):
    """Element by element and in shape; NaN equals NaN."""
    result, expected = np.asarray(result), np.asarray(expected)
    assert result.shape == expected.shape
    assert dtype is None or result.dtype == dtype
    np.testing.assert_array_equal(result.astype(np.float64), expected.astype(np.float64))


def assert_passes_check(result, a, b, c=None, **arguments):
    verdict = check(result, a, b, c, **arguments)
    assert verdict.passed, verdict.detail


def kernels_for(driver, dtype="int8"):
    """One kernel of each family that this device has."""
    return [kernel for kernel in KERNELS.values() if Case(kernel, dtype).runs_on(driver.info)]


def start_python(script, *arguments, **environment):
    path = os.pathsep.join(
        filter(None, [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    )
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **{k: str(v) for k, v in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Its standard output and error, once it has ended well."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def run_python(script, *arguments, **environment):
    return finish(start_python(script, *arguments, **environment))


def on_device(driver, array, layout="rows"):
    """A device array in this layout. NumPy's own are compacted on their way to the device."""
    return Guarded(array, layout).upload(driver)
