"""Writes the tiny models in checkpoints/ with the formats' own tools, and keeps their logits.

python tests/pytorch/samples/write_checkpoints.py NAME...

Names that begin with gptq or awq need gptqmodel 7.6, and the others llmcompressor 0.15.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).with_name("checkpoints")
TOKENS = torch.arange(3, 11)[None] * 5 % 32
SIZES = {"vocab_size": 32, "hidden_size": 128, "num_hidden_layers": 1, "initializer_range": 0.08}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}

INT8 = {"num_bits": 8, "type": "int", "strategy": "channel"}
STATIC = {"num_bits": 8, "type": "int", "strategy": "tensor", "dynamic": False}
NIBBLES = {"num_bits": 4, "type": "int", "strategy": "group"}
COMPRESSED = {
    "w8a8": "W8A8",
    "w8a8-static": {"weights": INT8, "input_activations": STATIC | {"symmetric": False}},
    "w8a16": {"weights": INT8},
    "w4a16": {"weights": NIBBLES | {"group_size": 64}},
    "w4a16-asymmetric": {"weights": NIBBLES | {"group_size": 32, "symmetric": False}},
    "fp8": "FP8_DYNAMIC",
    "fp8-static": "FP8",
    "fp8-block": "FP8_BLOCK",
    "experts-w4a16": {"weights": NIBBLES | {"group_size": 32}},
}
GPTQ = {
    "gptq": {"bits": 4, "group_size": 64, "desc_act": False, "sym": True},
    "gptq-reordered": {"bits": 4, "group_size": 32, "desc_act": True, "sym": False},
    "gptq-8bit": {"bits": 8, "group_size": 64, "desc_act": False, "sym": False},
    "awq": {"bits": 4, "group_size": 64, "sym": False, "quant_method": "awq", "format": "gemm"},
}


def float_model(name, dtype):
    torch.manual_seed(0)
    if name.startswith("experts"):
        experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
        config = transformers.Qwen3MoeConfig(**SIZES, **experts)
    else:
        # Blocks must divide a layer's outputs, and so must AWQ's batches of 64.
        heads = {"fp8-block": {"head_dim": 128}, "awq": {"head_dim": 64}}.get(name)
        sizes = SIZES | (heads | {"num_attention_heads": 1} if heads else {})
        width = 256 if "block" in name else 64
        config = transformers.Qwen2Config(**sizes, intermediate_size=width)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for key, parameter in model.named_parameters():
        if key.endswith("bias"):
            parameter.data.normal_(0, 0.2)
    return model


def calibration_tokens():
    rows = torch.randint(32, (16, 64), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": row, "attention_mask": [1] * len(row)} for row in rows.tolist()]


def tokenizer():
    return transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def with_llmcompressor(name, source, target):
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    scheme, ignore = COMPRESSED[name], ["lm_head", "re:.*mlp.gate$"]
    if isinstance(scheme, str):
        recipe = QuantizationModifier(scheme=scheme, targets="Linear", ignore=ignore)
    else:
        groups = {"group_0": {"targets": ["Linear"], **scheme}}
        recipe = QuantizationModifier(config_groups=groups, ignore=ignore)
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    data = Dataset.from_list(calibration_tokens())
    oneshot(model=model, recipe=recipe, dataset=data, processor=tokenizer(), pipeline="basic")
    with torch.no_grad():
        logits = model(TOKENS).logits
    model.save_pretrained(target, save_compressed=True)
    return logits


def with_gptqmodel(name, source, target):
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    tokenizer().save_pretrained(source)
    model = GPTQModel.load(
        source, QuantizeConfig(**GPTQ[name], device="cpu", offload_to_disk=False)
    )
    backend = BACKEND.AWQ_TORCH if name == "awq" else BACKEND.GPTQ_TORCH
    model.quantize(calibration_tokens(), batch_size=1, backend=backend)
    model.save(target)
    with torch.no_grad():
        return GPTQModel.load(target, device="cpu", backend=backend).model(TOKENS).logits


def write(name):
    tool = with_gptqmodel if name in GPTQ else with_llmcompressor
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as target:
        float_model(name, torch.float16 if name in GPTQ else torch.bfloat16).save_pretrained(source)
        logits = tool(name, source, target)
        (FOLDER / name).mkdir(exist_ok=True)
        for path in Path(target).iterdir():
            if path.name == "config.json" or path.name.startswith("model"):
                shutil.copy(path, FOLDER / name)
    expected = FOLDER / "logits.safetensors"
    others = load_file(expected) if expected.exists() else {}
    save_file({**others, name: logits.float().clone()}, expected)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        write(each)
