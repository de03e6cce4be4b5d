"""Writes a W4A16 checkpoint of a real model, calibrated by llmcompressor's GPTQ.

python benchmarks/calibrate.py FOLDER

It needs llmcompressor, which pins other packages, so give it an environment of its own. The text is
the docstrings of some of Python's modules, which benchmarks.checkpoint_quality does not use.
"""

import importlib
import pydoc
import sys

import transformers
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MODULES = ("argparse", "decimal", "difflib", "email", "logging", "pickle", "subprocess", "typing")
_PASSAGES, _TOKENS = 32, 512
# Groups of 128 do not divide this model's width, 576.
_WEIGHTS = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 64}


def main(folder: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(_MODEL)
    pages = (pydoc.plain(pydoc.render_doc(importlib.import_module(name))) for name in _MODULES)
    tokens = tokenizer(" ".join("".join(pages).split()), return_tensors="pt").input_ids[0]
    rows = tokens.unfold(0, _TOKENS, len(tokens) // _PASSAGES)[:_PASSAGES].tolist()
    data = Dataset.from_list([{"input_ids": row, "attention_mask": [1] * _TOKENS} for row in rows])
    groups = {"group_0": {"targets": ["Linear"], "weights": _WEIGHTS}}
    model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL)
    recipe = GPTQModifier(config_groups=groups, ignore=["lm_head"])
    oneshot(model=model, processor=tokenizer, dataset=data, recipe=recipe)
    model.save_pretrained(folder, save_compressed=True)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    main(sys.argv[1])
