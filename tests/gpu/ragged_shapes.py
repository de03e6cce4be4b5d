r"""Ragged shapes through every family, for compute-sanitizer:

    for tool in memcheck racecheck; do
      compute-sanitizer --tool $tool --report-api-errors no --error-exitcode 1 \
        python tests/gpu/ragged_shapes.py
    done

API errors are left out because cuda-bindings provokes some while it looks for the driver's calls.
Every operand has an allocation of exactly its own size, so an overrun of one byte is seen. Run it
once without the sanitizer first, which compiles the kernels sooner. It takes a device as its one
optional argument.
"""

import sys
from pathlib import Path

import numpy as np

from pycutlass import gemm, pack, quantize
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.devices import resolve_device
from pycutlass.validation.conformance.cases import (
    DIRECT_KERNELS,
    KERNELS,
    PARTS_KERNELS,
    WEIGHT_ONLY_KERNELS,
    Case,
)
from pycutlass.validation.conformance.operands import Shape
from pycutlass.validation.conformance.trials import Trial, precompile_trials


class ExactBuffer(Buffer):
    """From cuMemAlloc, not the pool, and kept until the process ends."""

    def __init__(self, driver, size):
        from pycutlass.runtime.cuda.api import checked, cu

        self.driver, self.size = driver, size
        with driver.activated():
            self.address = int(checked(cu.cuMemAlloc(size)))


def cases():
    dense = {"a_layout": "dense_rows", "b_layout": "dense_rows", "out_layout": "dense_rows"}
    for kernel in KERNELS.values():
        yield Case(kernel)
        yield Case(kernel, "int8", "uint8", **dense, odd_columns=True)
        yield Case(kernel, "uint8", "int8", "uint8", epilogue="requantise")
        yield Case(kernel, "bfloat16", "bfloat16", "float32", "columns", "rows")
        yield Case(f"{kernel}_split3")
    yield Case(KERNELS["mma"], *["float64"] * 3, epilogue="residual", activation="gelu")
    yield Case("wgmma_64x64x256_solo_cluster4x1_swapped", out="bfloat16", epilogue="linear")
    for name in ("128x128x128_pingpong", "64x72x256_solo_cluster4x1_placed"):
        yield Case(f"wgmma_{name}", "float8_e4m3fn", "float8_e4m3fn", "bfloat16")
    yield Case("wgmma_128x128x128_cooperative_cluster2x1")
    yield Case("wgmma_128x128x128_cooperative_placed", out="bfloat16", epilogue="linear")
    yield Case("wgmma_128x144x128_cooperative_cluster1x2_swapped", odd_columns=True)
    for name in ("192x168x128_cooperative_cluster2x1", "256x88x128_cooperative_swapped_placed"):
        yield Case(f"wgmma_{name}", "bfloat16", "bfloat16", "bfloat16")
    for kernel in WEIGHT_ONLY_KERNELS:
        yield Case(kernel, "bfloat16", "uint4", "bfloat16", blocks="64x1")
        yield Case(kernel, "float16", "int8", "float16", epilogue="linear", odd_columns=True)
    for kernel in (*KERNELS.values(), "wgmma_128x144x128_cooperative_cluster1x2_swapped"):
        yield Case(kernel, "float8_e4m3fn", "float8_e4m3fn", "bfloat16", blocks="128x128")
    for kernel in PARTS_KERNELS:
        yield Case(kernel, *["float32"] * 3, **dense, odd_columns=True)
    yield Case(KERNELS["mma"], *["float16"] * 3, **dense, odd_columns=True)
    for kernel in (KERNELS["mma"], "simt_32x64x128_warp32x16_split3"):
        yield Case(kernel, *["complex128"] * 3, **dense, odd_columns=True)
    for kernel in ("mma_16x64x128_warp16x16", "mma_64x16x128_warp16x16", "simt_64x16x64_warp32x16"):
        yield Case(kernel, *["float16"] * 3, **dense, odd_columns=True)
        yield Case(kernel, *["float32"] * 3, "columns", "rows")
    for kernel in DIRECT_KERNELS:
        yield Case(kernel, "int8", "uint8", **dense, epilogue="whole", odd_columns=True)
        yield Case(f"{kernel}_split2", "float16", "float16", "float16")
    for dtype in ("float16", "float64", "complex64"):
        yield Case(DIRECT_KERNELS[0], *[dtype] * 3, **dense, odd_columns=True)


def run_layers(driver, allocate):
    """conv2d, grouped_gemm, gated_gemm, quantize and pack. A wrong answer is an AssertionError."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from layers import Layers, values

    random, layers = np.random.default_rng(0), Layers(driver, allocate, guard_bytes=0)
    geometry = {"stride": (2, 1), "padding": ((1, 2), (2, 1)), "groups": 2}
    for kernel in KERNELS.values():
        if not Case(kernel).runs_on(driver.info):
            continue
        for channels in (64, 128) if "wgmma" in kernel else (3, 16):
            x = values(random, (2, 2 * channels, 9, 11), "int8")
            w = values(random, (32, channels, 3, 2), "int8")
            layers.conv2d(x, w, "int32", kernel=kernel, **geometry)
        a, b = values(random, (131, 208), "int8"), values(random, (3, 208, 144), "int8")
        for ends in ([5, 5, 130], [-7, 2**31 - 1, 3]):
            layers.grouped_gemm(a, b, np.array(ends, np.int32), "int32", kernel=kernel)
        layers.gated_gemm(a, b[0], b[1], "float32", scale_x=1e-4, kernel=kernel)
    for dtype, groups, channels in (("int8", 141, 1), ("float16", 18, 4)):
        x = values(random, (2, groups * channels, 9, 11), dtype)
        w = values(random, (groups * channels, channels, 9, 9), dtype)
        out = "int32" if dtype == "int8" else dtype
        layers.conv2d(x, w, out, groups=groups, padding=((4, 4), (4, 3)))
    for columns in (77, 20_001, 40_008, 2**18 + 3):
        x = values(random, (5, columns), "bfloat16")
        codes, _ = quantize(layers.upload(x))
        assert (codes.to_numpy() == np.rint(x.astype(np.float32) / np.float32(2 / 127))).all()
    for block, columns in (((1, 128), 264), ((128, 128), 201), ((128, 1), 77)):
        x = np.full((131, columns), 127, "float16")
        assert (quantize(layers.upload(x), block=block)[0].to_numpy() == 127).all()
    weight = pack(layers.upload(np.full((77, 19), 3, "int8")), dtype="int4")
    assert (gemm(layers.upload(np.ones((3, 77), "float16")), weight).to_numpy() == 231).all()


def run_epilogues(driver, allocate):
    """A user's function, with each kind of operand and of result."""
    from fused import assert_like_numpy
    from layers import Layers, values

    random, upload = np.random.default_rng(0), Layers(driver, allocate, guard_bytes=0).upload
    a, b = values(random, (131, 72), "float16"), values(random, (147, 72), "float16")
    arrays = [values(random, shape, "float32") for shape in ((131, 1), (147,), (131, 147))]

    def closing_over(rows, columns, residual):
        return lambda y: (h := y * rows + residual, -h, (h + columns).argmax(-1), h.sum(-2))

    function, y = closing_over(*map(upload, arrays)), a.astype("float32") @ b.T
    for kernel in (*KERNELS.values(), DIRECT_KERNELS[-1], f"{KERNELS['mma']}_split2"):
        if Case(kernel).runs_on(driver.info):
            operands = upload(a), upload(b).transpose((1, 0))
            results = gemm(*operands, epilogue=function, out_dtype="float32", kernel=kernel)
            assert_like_numpy(results, closing_over(*arrays), y)


def main(device="cuda"):
    driver = resolve_device(device)
    trials = [
        (case, Trial(case, shape, whole=True, guard_bytes=0))
        for case in cases()
        if case.runs_on(driver.info)
        for shape in (
            Shape(3, 16 + case.odd_columns, 7),
            Shape(
                131, 144 + case.odd_columns, 229 if case.b.endswith(("16", "64", "128")) else 901
            ),
        )
    ]
    precompile_trials([trial for _, trial in trials], driver)
    allocate = Buffer if driver.info.emulated else ExactBuffer
    verdicts = [(case, trial.run(driver, allocate)) for case, trial in trials]
    run_layers(driver, allocate)
    run_epilogues(driver, allocate)
    failures = [
        f"{case.name}: {verdict.detail}" for case, verdict in verdicts if not verdict.passed
    ]
    print(*failures, f"{len(trials) - len(failures)} of {len(trials)} products are right", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
