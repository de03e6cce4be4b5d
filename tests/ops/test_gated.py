import numpy as np
import pytest
from layers import Layers, scales, values
from support import SIMT, assert_equal, kernels_for, product

import pycutlass


def mlp(random, dtype, m=140, n=200, k=272):
    return values(random, (m, k), dtype), *values(random, (2, k, n), dtype)


def test_each_weight_has_its_own_scales_and_bias_in_every_family(driver, random):
    vectors = {name: scales(random, 200) for name in ("scale_gate", "scale_up")}
    vectors |= {name: scales(random, 200, 1) for name in ("bias_gate", "bias_up")}
    for kernel in kernels_for(driver):
        Layers(driver).gated_gemm(
            *mlp(random, "int8"), "bfloat16", scale_x=scales(random, 140), kernel=kernel, **vectors
        )


@pytest.mark.parametrize(
    ("dtype", "kernel", "activation", "layouts"),
    [
        (
            "bfloat16",
            "wgmma_128x224x128_cooperative_cluster2x1_placed",
            "gelu",
            ("columns", "rows", "columns"),
        ),
        ("float16", "wgmma_64x96x128_solo_cluster4x1", "relu", ("rows", "columns", "rows")),
        ("float8_e4m3fn", "wgmma_16x32x256_solo", "gelu_tanh", ("rows", "columns", "rows")),
        ("float16", "mma_128x128x128_warp64x64", "silu", ("rows", "stepped", "skewed_columns")),
    ],
)
def test_types_layouts_and_activations(hopper, random, dtype, kernel, activation, layouts):
    Layers(hopper).gated_gemm(
        *mlp(random, dtype), "float32", layouts, activation=activation, scale_up=0.5, kernel=kernel
    )


def test_batches_and_packed_weights_are_exact_in_integers(emulator, random):
    x, gate, up = (item // 16 for item in mlp(random, "int8", 12, 16, 32))
    x = x.reshape(3, 4, 32)[:, :3]
    weights = (pycutlass.pack(item, device=emulator) for item in (gate, up))
    result = pycutlass.gated_gemm(x, *weights, activation="relu", kernel=SIMT, device=emulator)
    assert_equal(result, np.maximum(product(x, gate), 0) * product(x, up), "int32")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w_up": np.ones((5, 4), np.int8)}, "one type and one shape"),
        ({"x": np.ones((2, 3), np.int8)}, "did you mean w_gate's transpose"),
        ({"scale_up": np.ones(4)}, r"scale_up has shape \(4,\)"),
        ({"kernel": "wgmma_16x48x256_solo"}, "multiple of 32"),
        ({"kernel": "mma_32x64x128_warp32x16"}, "too narrow"),
    ],
)
def test_bad_arguments_are_named(emulator, changes, message):
    weight = np.ones((5, 3), np.int8)
    arguments = {"x": np.ones((2, 5), np.int8), "w_gate": weight, "w_up": weight}
    with pytest.raises(pycutlass.Error, match=message):
        pycutlass.gated_gemm(**arguments | changes, device=emulator)
