"""Prints the mean error of float32's parts over FMA's, which gives the least K that takes parts.

python -m calibration.parts_error

It needs no GPU. A tensor core is modelled as cutting 16 products and its sum to 25 bits below the
largest, adding them exactly, and cutting the total to 24 bits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pycutlass.model.types import BFLOAT16

Array = Any

_PRODUCTS = ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))
_SUMS, _DEPTHS, _STAGES = 1500, (64, 128, 256, 512, 2048), {"mma": 16, "wgmma": 64}
_DATA: dict[str, Callable[[np.random.Generator, tuple[int, ...]], Array]] = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "positive": lambda random, shape: random.random(shape),
    "wide": lambda random, shape: random.normal(0, 2.0 ** random.integers(-30, 30, shape)),
    "lognormal": lambda random, shape: random.lognormal(0, 5, shape),
}


def parts_of(values: Array) -> list[Array]:
    parts: list[Array] = []
    for _ in range(3):
        parts.append((values - sum(parts)).astype(BFLOAT16).astype(float))
    return parts


def exponents(values: Array) -> Array:
    return np.where(values == 0, -450, np.frexp(values)[1] - 1)


def cut(values: Array, last_bit: Array) -> Array:
    return np.ldexp(np.trunc(np.ldexp(values, -last_bit)), last_bit)


def tensor_core(sums: Array, a: Array, b: Array) -> Array:
    last_bit = np.maximum((exponents(a) + exponents(b)).max(axis=0), exponents(sums)) - 25
    total = cut(a * b, last_bit).sum(axis=0) + cut(sums, last_bit)
    return cut(total, exponents(total) - 23)


def by_parts(a: Array, b: Array, stage: int) -> Array:
    a, b, sums = parts_of(a), parts_of(b), np.zeros(_SUMS, np.float32)
    for start in range(0, len(a[0]), stage):
        products = np.zeros(_SUMS)
        for i, j in _PRODUCTS:
            for k in range(start, start + stage, 16):
                products = tensor_core(products, a[i][k : k + 16], b[j][k : k + 16])
        sums = (sums + products).astype(np.float32)
    return sums


def by_fma(a: Array, b: Array) -> Array:
    sums = np.zeros(_SUMS, np.float32)
    for term in a * b:
        sums = (sums + term).astype(np.float32)
    return sums


def mean_error(sums: Array, terms: Array) -> float:
    return float((abs(sums - terms.sum(axis=0)) / abs(terms).sum(axis=0)).mean())


def main() -> None:
    random = np.random.default_rng(0)
    for name, draw in _DATA.items():
        for k in _DEPTHS:
            a, b = draw(random, (2, k, _SUMS)).astype(np.float32).astype(float)
            fma = mean_error(by_fma(a, b), a * b)
            ratios = (
                f"{family} {mean_error(by_parts(a, b, stage), a * b) / fma:.2f}"
                for family, stage in _STAGES.items()
            )
            print(f"{name:10} K = {k:<5}", *ratios)


if __name__ == "__main__":
    main()
