"""Runs conv2d, grouped_gemm and gated_gemm inside poison, and judges them by plain NumPy."""

from dataclasses import dataclass

import numpy as np

import pycutlass
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.validation.conformance.memory import GUARD_BYTES, Guarded
from pycutlass.validation.reference.check import check
from pycutlass.validation.reference.formula import Formula, expected

CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 1, 2, 3)


def values(random, shape, dtype):
    """Integers of the full range, or floats that hold small integers, so that sums are exact."""
    if np.dtype(dtype).kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)
    return random.integers(-2, 3, shape).astype(dtype)


def scales(random, shape, size=1e-2):
    return (size * random.uniform(0.5, 1.5, shape)).astype(np.float32)


def windows(x, filter_shape, stride, padding, dilation, fill):
    """(N, P, Q, C, R, S). Each of the three settings has a value for each side."""
    padded = np.pad(x, ((0, 0), (0, 0), *padding), constant_values=fill)
    spans = [(taps - 1) * step + 1 for taps, step in zip(filter_shape, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(2, 3))
    taken = every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return taken.transpose(0, 2, 3, 1, 4, 5)


@dataclass
class Layers:
    driver: object
    allocate: object = Buffer
    guard_bytes: int = GUARD_BYTES

    def upload(self, array, layout="dense_rows"):
        return Guarded(array, layout, self.guard_bytes).upload(self.driver, self.allocate)

    def _run(self, function, operands, shape, dtype, layout, order, arguments):
        """The result, which must leave the memory around it alone."""
        guarded = Guarded.poisoned(
            np.empty(shape, dtype).transpose(order), layout, self.guard_bytes
        )
        stored = guarded.upload(self.driver, self.allocate)
        back = tuple(np.argsort(order).tolist())
        function(*operands, out=stored.transpose(back), **arguments)
        assert guarded.download(stored) == ""
        return guarded.values.transpose(back)

    def conv2d(
        self, x, w, dtype, order=CHANNELS_LAST, layout="dense_rows", stride=(1, 1),
        padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1, **rest,
    ):  # fmt: skip
        """`order` and `layout` say how x, w and the result lie in memory."""
        back = tuple(np.argsort(order).tolist())
        operands = [self.upload(item.transpose(order), layout).transpose(back) for item in (x, w)]
        a = windows(x, w.shape[2:], stride, padding, dilation, rest.get("zero_point_x", 0))
        shape = (len(x), len(w), *a.shape[1:3])
        geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        result = self._run(pycutlass.conv2d, operands, shape, dtype, layout, order, geometry | rest)

        def by_group(array):
            """(G, pixels, K / G)"""
            pixels = np.broadcast_to(array, shape).transpose(CHANNELS_LAST)
            return pixels.reshape(-1, groups, len(w) // groups).swapaxes(0, 1)

        terms = {}
        for name, value in rest.items():
            if np.ndim(value) == 1:
                spread = value[:, None, None]
                value = (
                    by_group(spread[:, None])[..., :1]
                    if name[-1] == "x"
                    else by_group(spread)[:, :1]
                )
            terms[name.replace("_x", "_a").replace("_w", "_b")] = (
                by_group(value) if name == "c" else value
            )
        a = a.reshape(-1, groups, w[0].size).swapaxes(0, 1)
        b = w.reshape(groups, -1, w[0].size).swapaxes(1, 2)
        verdict = check(by_group(result), a, b, exact_sums=True, **terms)
        assert verdict.passed, verdict.detail
        assert verdict.elements_checked == result.size

    def grouped_gemm(self, a, b, ends, dtype, layouts=("rows", "columns", "rows"), **rest):
        """Here scale_b and bias are (G, N)."""
        operands = [*map(self.upload, (a, b), layouts), self.upload(ends)]
        shape = (len(a), b.shape[2])
        result = self._run(pycutlass.grouped_gemm, operands, shape, dtype, layouts[2], (0, 1), rest)
        begin = 0
        for group, stored in enumerate(ends.tolist()):
            rows = slice(begin, end := min(max(stored, begin), len(a)))
            parts = {"scale_a": rows, "scale_b": group, "bias": group}
            own = {
                name: value[parts[name]] if name in parts else value for name, value in rest.items()
            }
            verdict = check(result[rows], a[rows], b[group], exact_sums=True, **own)
            assert verdict.passed, f"group {group}: {verdict.detail}"
            begin = end
        assert (result[begin:].astype(np.float64) == 0).all()

    def gated_gemm(self, x, gate, up, dtype, layouts=("rows", "columns", "columns"), **rest):
        """The result must be a float."""
        operands = list(map(self.upload, (x, gate, up), layouts))
        shape = (len(x), gate.shape[1])
        result = self._run(pycutlass.gated_gemm, operands, shape, dtype, "rows", (0, 1), rest)

        def half(weight, name, activation):
            terms = {
                "scale_a": np.reshape(rest.get("scale_x", 1.0), (-1, 1)),
                "scale_b": np.asarray(rest.get(f"scale_{name}", 1.0)),
                "bias": np.asarray(rest.get(f"bias_{name}", 0.0)),
            }
            formula = Formula(np.dtype("float32"), activation, exact_sums=True)
            return expected(x, weight, terms, formula)

        first, second = half(gate, "gate", rest.get("activation", "silu")), half(up, "up", None)
        wanted = first.value * second.value
        errors = [
            np.maximum(item.high - item.low, 1e-6 * abs(item.value)) for item in (first, second)
        ]
        rounding = {"bfloat16": 2**-8, "float16": 2**-11}.get(dtype, 2**-23) * abs(wanted) + 1e-7
        bound = errors[0] * abs(second.value) + errors[1] * abs(first.value) + rounding
        assert (abs(result.astype(np.float64) - wanted) <= bound).all()
