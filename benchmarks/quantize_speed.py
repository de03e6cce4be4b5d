"""The time that quantize takes for many rows and for a few long ones, in a CUDA graph.

python -m benchmarks.quantize_speed
"""

from statistics import median

import torch

import pycutlass
from benchmarks.clock import in_a_graph, seconds

_SHAPES = ((4096, 14_336), (8, 524_288), (1, 4_194_304))
_INPUTS = 32  # so that none is still in L2 when its turn comes again


def main() -> None:
    print(f"| bfloat16, on an {torch.cuda.get_device_name()} | µs |\n|---|---|")
    for rows, columns in _SHAPES:
        inputs = torch.randn(_INPUTS, rows, columns, device="cuda", dtype=torch.bfloat16)
        work = in_a_graph(lambda some: [pycutlass.quantize(each) for each in some], inputs)
        time = median(seconds(work, repeats=5) for _ in range(9)) / _INPUTS
        print(f"| {rows:,} by {columns:,} | {1e6 * time:.1f} |")


if __name__ == "__main__":
    main()
