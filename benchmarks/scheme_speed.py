"""Each scheme's speed beside bfloat16, with every model's step replayed from a CUDA graph.

python -m benchmarks.scheme_speed

It needs what benchmarks.whole_models does. Weights are random, and nothing is downloaded.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch

import pycutlass.torch
from benchmarks.clock import Work, in_a_graph, race
from benchmarks.scheme_quality import weight_bytes
from benchmarks.whole_models import (
    LLAMA_3_8B,
    PROMPT_TOKENS,
    decode_step,
    random_llama,
    random_tokens,
)
from pycutlass.torch.schemes import SCHEMES

_SMOLLM2_135M = {
    "vocab_size": 49_152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
_PREFILL_TOKENS = 2048


def steps(model: Any) -> Iterator[Work]:
    for batch in (1, 32):
        yield decode_step(model, random_tokens(model, batch, PROMPT_TOKENS), in_a_graph)
    yield in_a_graph(model, random_tokens(model, 1, _PREFILL_TOKENS), use_cache=False)


def main() -> None:
    print(f"| Model, on an {torch.cuda.get_device_name()} | Scheme | MiB |", end=" ")
    print(f"Decode, batch 1 | Decode, batch 32 | Prefill of {_PREFILL_TOKENS:,} |\n{'|---' * 6}|")
    for name, sizes in (("SmolLM2-135M", _SMOLLM2_135M), ("Llama-3-8B", LLAMA_3_8B)):
        theirs = random_llama(sizes)
        their_steps = list(steps(theirs))
        print(f"| {name} | bfloat16 | {weight_bytes(theirs) / 2**20:,.0f} | 1 | 1 | 1 |")
        for scheme in SCHEMES:
            pycutlass.torch.convert(ours := copy.deepcopy(theirs), scheme=scheme)
            pairs = zip(their_steps, steps(ours), strict=True)
            ratios = " | ".join(race("", pair, repeats=2, rounds=3)[1] for pair in pairs)
            print(
                f"| {name} | {scheme} | {weight_bytes(ours) / 2**20:,.0f} | {ratios} |", flush=True
            )


if __name__ == "__main__":
    with torch.no_grad():
        main()
