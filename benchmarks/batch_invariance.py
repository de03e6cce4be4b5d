"""What batch_invariant costs on the GPU, at large sizes and at decode. It needs PyTorch.

python -m benchmarks.batch_invariance
"""

from dataclasses import replace
from statistics import geometric_mean

from calibration.stopwatch import Stopwatch
from pycutlass.bench.case import Case
from pycutlass.bench.operands import Pools
from pycutlass.bench.ours import Planner
from pycutlass.bench.rig import open_rig
from pycutlass.bench.suites import GEMM_SUITES
from pycutlass.planning.choose import chooser_for
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.devices import cuda_driver

_LLAMA = ((6144, 4096), (4096, 4096), (28_672, 4096), (4096, 14_336))
_NARROW = ((1024, 4096), (512, 7168), (1536, 8960), (768, 3072))


def at_decode(layers: tuple[tuple[int, int], ...]) -> list[Case]:
    like = GEMM_SUITES["bf16"][0]
    return [replace(like, m=m, n=n, k=k) for m in (1, 16, 128) for n, k in layers]


def main() -> None:
    driver = cuda_driver(0)
    planner = Planner(driver)
    groups = {
        "the bf16 suite": list(GEMM_SUITES["bf16"]),
        "the float32 suite": list(GEMM_SUITES["float32"]),
        "decode, Llama-3-8B": at_decode(_LLAMA),
        "decode, narrow layers": at_decode(_NARROW),
    }
    picks = {
        case: [
            chooser_for(planner.call(case).problem, driver.info, None, is_invariant)(case.m).name
            for is_invariant in (False, True)
        ]
        for cases in groups.values()
        for case in cases
    }
    precompile((planner.call(case, name).program for case in picks for name in picks[case]), driver)
    with open_rig(driver) as rig:
        pools, stopwatch = Pools(rig, picks, 0), Stopwatch(rig)
        for title, cases in groups.items():
            times = [stopwatch.microseconds(case, pools.sets(case), picks[case]) for case in cases]
            ratios = [invariant / usual for usual, invariant in times]
            print(f"{title}: {geometric_mean(ratios):.2f} times as long, at most {max(ratios):.2f}")


if __name__ == "__main__":
    main()
