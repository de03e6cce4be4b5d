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

from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.devices import resolve_device
from pycutlass.validation.cases import KERNELS, Case
from pycutlass.validation.cases_operands import Shape
from pycutlass.validation.conformance import Trial, precompile_trials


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
    yield Case("wgmma_64x64x256_solo_swapped", out="bfloat16", epilogue="linear")
    yield Case("wgmma_128x128x128_pingpong", "float8_e4m3fn", "float8_e4m3fn", "bfloat16")
    yield Case("wgmma_128x128x128_cooperative_cluster2x1")
    yield Case("wgmma_128x128x128_cooperative_balanced", out="bfloat16", epilogue="linear")
    yield Case("wgmma_128x144x128_cooperative_cluster1x2_swapped", odd_columns=True)


def main(device="cuda"):
    driver = resolve_device(device)
    trials = [
        (case, Trial(case, shape, whole=True, guard_bytes=0))
        for case in cases()
        if case.runs_on(driver.info)
        for shape in (
            Shape(3, 16 + case.odd_columns, 7),
            Shape(131, 144 + case.odd_columns, 901 if "8" in case.a else 229),
        )
    ]
    precompile_trials([trial for _, trial in trials], driver)
    allocate = Buffer if driver.info.emulated else ExactBuffer
    verdicts = [(case, trial.run(driver, allocate)) for case, trial in trials]
    failures = [
        f"{case.name}: {verdict.detail}" for case, verdict in verdicts if not verdict.passed
    ]
    print(*failures, f"{len(trials) - len(failures)} of {len(trials)} products are right", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
