"""Trials of conv2d, grouped_gemm and gated_gemm, on small integers whose answers are exact."""

from collections.abc import Callable
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from pycutlass.ops import conv, gated, grouped
from pycutlass.ops.call import Call
from pycutlass.planning.catalog import parse_choice
from pycutlass.planning.steps import Program
from pycutlass.planning.tiling import NARROW
from pycutlass.runtime.arrays.device_array import Buffer, DeviceArray
from pycutlass.runtime.driver import Driver
from pycutlass.validation.conformance.cases import Case
from pycutlass.validation.conformance.memory import Allocate, Guarded
from pycutlass.validation.reference.check import Verdict
from pycutlass.validation.reference.sums import Array

_K = 2304 + 48  # more than any ring of stages holds
_Draw = Callable[..., Array]


class _Work(NamedTuple):
    function: Callable[..., Any]
    prepare: Callable[..., Call]
    arrays: dict[str, Array]  # as they lie in memory, with the right answer as "out"
    axes: dict[str, tuple[int, ...]]  # that put an array in the order which the function wants
    options: dict[str, Any]


def _convolution(draw: _Draw, m: int, n: int, groups: int = 1, channels: int = 128) -> _Work:
    x, w = draw(m // 30 + 1, 11, 9, groups, channels), draw(groups, n, 3, 3, channels)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    out = np.einsum("ipqgcrs,gfrsc->ipqgf", windows, w, optimize=True)
    arrays = {
        "x": x.reshape(*x.shape[:3], -1),
        "w": w.reshape(-1, *w.shape[2:]),
        "out": out.reshape(*out.shape[:3], -1),
    }
    options = {"stride": 2, "padding": 1, "groups": groups}
    return _Work(conv.conv2d, conv.prepare, arrays, dict.fromkeys(arrays, (0, 3, 1, 2)), options)


def _narrow_convolution(draw: _Draw, m: int, n: int) -> _Work:
    return _convolution(draw, 300, 2, groups=76, channels=2)


def _groups(draw: _Draw, m: int, n: int) -> _Work:
    """One group is empty, and the last rows are in none."""
    a, b, ends = draw(m, _K), draw(4, n, _K), [3, 3, 2 * m // 3, m - 2]
    out = np.zeros((m, n))
    for weight, start, end in zip(b, [0, *ends], ends, strict=False):
        out[start:end] = a[start:end] @ weight.T
    arrays = {"a": a, "b": b, "ends": np.array(ends, np.int32), "out": out}
    return _Work(grouped.grouped_gemm, grouped.prepare, arrays, {"b": (0, 2, 1)}, {})


def _gate(draw: _Draw, m: int, n: int) -> _Work:
    x, gate, up = draw(m, _K), draw(n, _K), draw(n, _K)
    arrays = {"x": x, "w_gate": gate, "w_up": up, "out": np.maximum(x @ gate.T, 0) * (x @ up.T)}
    axes: dict[str, tuple[int, ...]] = {"w_gate": (1, 0), "w_up": (1, 0)}
    return _Work(gated.gated_gemm, gated.prepare, arrays, axes, {"activation": "relu"})


_WORK = {"conv2d": _convolution, "grouped_gemm": _groups, "gated_gemm": _gate}


class LayerTrial:
    """Several tiles each way, and ragged on every side."""

    def __init__(self, case: Case, seed: int) -> None:
        random = np.random.default_rng([seed, crc32(case.name.encode())])
        tiling = parse_choice(case.kernel).tiling
        make = _narrow_convolution if tiling == NARROW else _WORK[case.operation]
        self._work = work = make(
            lambda *shape: random.integers(-2, 3, shape, np.int8).astype(np.float32),
            tiling.m * (tiling.cluster[0] + 1) + 3,
            2 * tiling.n + 16,
        )
        self._options = work.options | {"kernel": case.kernel}
        self._expected = work.arrays["out"].astype(case.out)
        types = {"a": case.a, "x": case.a, "ends": "int32"}
        self._arrays = {
            name: Guarded(array.astype(types.get(name, case.b)), "dense_rows")
            for name, array in work.arrays.items()
            if name != "out"
        }
        self._arrays["out"] = Guarded.poisoned(self._expected, "dense_rows")

    def _arguments(self, stored: dict[str, DeviceArray]) -> dict[str, Any]:
        turned = {name: stored[name].transpose(axes) for name, axes in self._work.axes.items()}
        return stored | turned | self._options

    def program(self, nowhere: Buffer) -> Program:
        stored = {name: array.inside(nowhere) for name, array in self._arrays.items()}
        return self._work.prepare(**self._arguments(stored), device=nowhere.driver).program

    def run(self, driver: Driver, allocate: Allocate = Buffer) -> Verdict:
        stored = {name: array.upload(driver, allocate) for name, array in self._arrays.items()}
        self._work.function(**self._arguments(stored), device=driver)
        out, expected = self._arrays["out"], self._expected
        detail = out.download(stored["out"])
        for index in map(tuple, np.argwhere(out.values != expected)[:1].tolist()):
            detail = f"element {index} is {out.values[index]}, not {expected[index]}"
        return Verdict(not detail, "every element against NumPy", expected.size, detail)
