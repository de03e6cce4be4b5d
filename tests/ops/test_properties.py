"""Seeded random calls against int64 NumPy, element by element."""

import numpy as np
import pytest
from support import assert_equal, product

from pycutlass.validation.conformance.cases import KERNELS
from pycutlass.validation.conformance.memory import LAYOUTS, Guarded
from pycutlass.validation.conformance.operands import random_matrix

# Sizes at and around the edges of tiles and of 16-byte chunks.
SIZES = [1, 2, 3, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 200]
BATCHES = [((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2, 1, 2), (3, 1))]


def pick(random, options):
    options = list(options)
    return options[random.integers(len(options))]


def test_any_size(family_gemm, random):
    for _ in range(25):
        m, n, k = (int(random.integers(2, limit)) for limit in (300, 300, 600))
        a, b = random_matrix((m, k), "int8", random), random_matrix((n, k), "int8", random).T
        assert_equal(family_gemm(a, b), product(a, b), np.int32)


@pytest.mark.parametrize("seed", range(36))
def test_any_batch_layout_kernel_and_integer_epilogue(gemm, emulator, seed):
    random = np.random.default_rng(seed)
    (m, n, k), (a_batch, b_batch) = random.choice(SIZES, 3).tolist(), pick(random, BATCHES)
    values = {
        "a": random_matrix((*a_batch, m, k), pick(random, ["int8", "uint8"]), random),
        "b": random_matrix((*b_batch, k, n), pick(random, ["int8", "uint8"]), random),
    }
    shape = (*np.broadcast_shapes(a_batch, b_batch), m, n)
    optional = {
        "c": pick(random, [shape, (m, n), (m, 1), (n,)]),
        "zero_point_a": pick(random, [(m, 1), (1,)]),
        "zero_point_b": pick(random, [(n,), (1, n)]),
        "scale_a": (m, 1),
        "scale_b": (n,),
        "bias": (n,),
    }
    for name, vector_shape in optional.items():
        if random.random() < 0.35:
            values[name] = random.integers(-5, 6, vector_shape).astype(pick(random, "bhil"))
    arrays = {name: Guarded(array, pick(random, LAYOUTS)) for name, array in values.items()}
    alpha, beta, activation = (
        pick(random, [1, -3]),
        pick(random, [1, 2]),
        pick(random, [None, "relu"]),
    )
    kernel = pick(random, [None, *KERNELS, *KERNELS.values(), f"{KERNELS['wgmma']}_swapped"])
    out = Guarded.poisoned(
        np.zeros(shape, np.int32), pick(random, sorted(LAYOUTS.keys() - {"repeated"}))
    )
    on_device = {name: array.upload(emulator) for name, array in {**arrays, "out": out}.items()}

    gemm(**on_device, alpha=alpha, beta=beta, activation=activation, kernel=kernel)

    def term(name, default):
        return arrays[name].values.astype(np.int64) if name in arrays else default

    sums = (term("a", 0) - term("zero_point_a", 0)) @ (term("b", 0) - term("zero_point_b", 0))
    y = (
        alpha * term("scale_a", 1) * term("scale_b", 1) * sums
        + beta * term("c", 0)
        + term("bias", 0)
    )
    assert out.download(on_device["out"]) == ""
    assert_equal(out.values, np.clip(y, 0 if activation else -(2**31), 2**31 - 1))
