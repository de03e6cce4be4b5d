"""The peak of GPU memory while Llama-3-8B loads from a quantised folder, beside its final size.

python -m benchmarks.loading_memory [SCHEME...]

Weights are random. Each scheme's folder is written to a temporary directory first.
"""

import gc
import sys
import tempfile
from collections.abc import Sequence
from time import perf_counter

import torch

from benchmarks.whole_models import LLAMA_3_8B, random_llama
from pycutlass.torch import convert, from_pretrained


def measure(scheme: str, folder: str) -> str:
    convert(model := random_llama(LLAMA_3_8B), scheme=scheme)
    model.save_pretrained(folder, max_shard_size="2GB")
    del model
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    start, model = perf_counter(), from_pretrained(folder, device_map="cuda")
    final, peak = torch.cuda.memory_allocated(model.device), torch.cuda.max_memory_allocated()
    return f"{final / 2**20:,.0f} | {peak / 2**20:,.0f} | {perf_counter() - start:.1f}"


def main(schemes: Sequence[str]) -> None:
    print("| Scheme | Final, MiB | Peak, MiB | Seconds |\n|---|---|---|---|")
    for scheme in schemes or ("w4a16", "fp8-block"):
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {scheme} | {measure(scheme, folder)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
