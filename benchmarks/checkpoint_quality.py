"""A quantised checkpoint's perplexity here and in transformers, and a short LoRA run on it.

python -m benchmarks.checkpoint_quality FOLDER

The folder is one that benchmarks/calibrate.py wrote. It needs compressed-tensors and PEFT. With no
GPU it runs on the emulator, and takes about a quarter of an hour.
"""

import sys
from typing import Any

import peft
import torch
from transformers import AutoModelForCausalLM

from benchmarks.scheme_quality import MODEL, passages, perplexity
from pycutlass.torch import from_pretrained

_STEPS, _TOKENS = 10, 64


def lora_losses(model: Any) -> list[float]:
    """Before and after it learns one passage."""
    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules="all-linear")
    model, text = peft.get_peft_model(model, config), passages()[:1, :_TOKENS].to(model.device)
    optimizer, losses = torch.optim.Adam(model.parameters(), 1e-3), []
    for _ in range(_STEPS + 1):
        (loss := model(text, labels=text).loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main(folder: str) -> None:
    options = {"device_map": "cuda" if torch.cuda.is_available() else "cpu"}
    ours = from_pretrained(folder, **options)
    with torch.no_grad():
        theirs = AutoModelForCausalLM.from_pretrained(folder, **options)
        print(
            f"perplexity {perplexity(ours):.3f}; in transformers {perplexity(theirs):.3f}",
            flush=True,
        )
    plain = AutoModelForCausalLM.from_pretrained(MODEL, **options)
    for name, model in (("quantised", ours), ("bfloat16", plain)):
        first, *_, last = lora_losses(model)
        print(f"LoRA on the {name} model: loss {first:.2f}, and {last:.2f} after {_STEPS} steps")


if __name__ == "__main__":
    main(sys.argv[1])
