"""Small transformers models with random weights."""

import torch
import transformers

TOKENS = torch.arange(3, 11)[None] * 5 % 32
_SIZES = {"vocab_size": 32, "hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4}
_SIZES |= {"initializer_range": 0.08, "bos_token_id": 1, "eos_token_id": 2}
_LLAMA = {"intermediate_size": 256, "num_key_value_heads": 2, "head_dim": 64}
_KINDS = {
    "llama": _LLAMA | {"attention_bias": True, "mlp_bias": True},
    "gpt2": {"n_positions": 16},
    "falcon": {"bias": True},
    "mixtral": {"intermediate_size": 128, "num_local_experts": 4, "num_key_value_heads": 4},
    "granitemoe": {"intermediate_size": 128, "num_local_experts": 4},
    "qwen3_moe": {"moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 2},
}


def tiny(kind="llama", dtype=torch.bfloat16, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_SIZES | _KINDS[kind] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(0, 0.1)
    return model.eval()


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.get_input_embeddings().weight.device)).logits.float().cpu()


def error(got, wanted):
    return float((got.double() - wanted.double()).norm() / wanted.double().norm())
