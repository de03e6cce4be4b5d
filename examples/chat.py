"""Load a chat model in a quantised scheme, answer a prompt, save it, and load it again.

    pip install '.[transformers]'
    python examples/chat.py [NAME_OR_FOLDER] [--scheme w8a16] [--prompt TEXT] [--save FOLDER]

The exit code is 1 if the saved model's logits differ, and 2 if the model cannot be read or run.
Without a GPU it runs on the emulator, where each token takes about a second.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoTokenizer

import pycutlass.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def chat(name: str, scheme: str | None, prompt: str, most_tokens: int, folder: Path) -> bool:
    model = pycutlass.torch.from_pretrained(name, scheme=scheme, device_map=DEVICE)
    tokenizer = AutoTokenizer.from_pretrained(name)
    print(f"weights   {model.get_memory_footprint() / 2**20:,.0f} MiB")
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
    ).to(DEVICE)
    tokens = model.generate(
        inputs.input_ids,
        attention_mask=inputs.attention_mask,
        max_new_tokens=most_tokens,
        do_sample=False,
    )
    answer = tokenizer.decode(tokens[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    print(f"prompt    {prompt}\nanswer    {answer}")

    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    again = pycutlass.torch.from_pretrained(folder, device_map=DEVICE)
    return bool(torch.equal(again(tokens).logits, model(tokens).logits))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--scheme", help="for a float checkpoint: w8a8, w8a16, w4a16 and so on")
    parser.add_argument("--prompt", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=24, help="the most to generate")
    parser.add_argument("--save", type=Path, help="a new folder in which to keep the model")
    given = parser.parse_args()
    if given.save and given.save.exists():
        parser.error(f"{given.save} exists; name a new folder")
    try:
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            folder = given.save or Path(scratch)
            is_same = chat(given.model, given.scheme, given.prompt, given.tokens, folder)
    except (pycutlass.Error, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"reloaded  {'the same logits: passed' if is_same else 'other logits: FAILED'}")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
