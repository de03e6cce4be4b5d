"""Each scheme's perplexity on a real model, and the memory that its weights take.

python -m benchmarks.scheme_quality [SCHEME...]

It needs transformers, and downloads the model. The text is from Python's own language reference,
which every Python has. With PYCUTLASS_DEVICE=emulator and no GPU, a scheme takes some minutes.
"""

import sys
from collections.abc import Sequence
from itertools import chain
from math import exp
from pydoc_data.topics import topics
from statistics import mean
from typing import Any

import torch
import transformers

import pycutlass.torch
from pycutlass.torch.schemes import SCHEMES

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PASSAGES, _TOKENS = 8, 512


def passages() -> Any:
    """Evenly spread through the text."""
    text = "\n".join(topics[name] for name in sorted(topics))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
    return tokens.unfold(0, _TOKENS, len(tokens) // _PASSAGES)[:_PASSAGES]


def perplexity(model: Any) -> float:
    texts = passages().to(model.device)[:, None]
    return exp(mean(float(model(text, labels=text).loss) for text in texts))


def weight_bytes(model: Any) -> int:
    return sum(tensor.nbytes for tensor in chain(model.parameters(), model.buffers()))


def main(schemes: Sequence[str]) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print("| Scheme | Perplexity | MiB |\n|---|---|---|")
    for scheme in schemes or ("bfloat16", *SCHEMES):
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
        if scheme != "bfloat16":
            pycutlass.torch.convert(model, scheme=scheme)
        figures = f"{perplexity(model.to(device)):.2f} | {weight_bytes(model) / 2**20:.0f}"
        print(f"| {scheme} | {figures} |", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main(sys.argv[1:])
