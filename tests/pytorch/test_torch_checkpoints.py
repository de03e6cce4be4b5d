"""`from_pretrained`, and `save_pretrained` of what it returns."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pycutlass

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

from safetensors.torch import load_file, save_file  # noqa: E402
from tiny_models import TOKENS, error, logits, tiny  # noqa: E402

from pycutlass.torch import Linear, convert, from_pretrained  # noqa: E402
from pycutlass.torch.schemes import SCHEMES  # noqa: E402

SAMPLES = Path(__file__).parent / "samples" / "checkpoints"
# Each sample's scheme, and how far its logits may be from its own tool's. That rounds inputs after
# dividing in bfloat16, so some of their codes differ.
TOOLS = {
    "w8a8": ("w8a8", 0.03),
    "w8a8-static": ("w8a8 is_static=True has_input_zero_point=True", 0.04),
    "w8a16": ("w8a16", 0.01),
    "w4a16": ("w4a16 group=64 has_zero_points=False", 0.01),
    "w4a16-asymmetric": ("w4a16 group=32", 0.01),
    "fp8": ("fp8", 0.07),
    "fp8-static": ("fp8 is_static=True", 0.07),
    "fp8-block": ("fp8-block", 0.1),
    "experts-w4a16": ("w4a16 group=32 has_zero_points=False", 0.01),
    "gptq": ("w4a16 group=64 scale_type='float16' has_zero_points=False", 0.01),
    "gptq-reordered": ("w4a16 group=32 scale_type='float16' is_reordered=True", 0.01),
    "gptq-8bit": ("w8a16 group=64 scale_type='float16' has_zero_points=True", 0.01),
    "awq": ("w4a16 group=64", 0.01),
}
QUERY = "model.layers.0.self_attn.q_proj"


def assert_same_state(first, second):
    first, second = first.state_dict(), second.state_dict()
    assert first.keys() == second.keys()
    for key, tensor in first.items():
        assert tensor.dtype == second[key].dtype, key
        assert torch.equal(tensor.float(), second[key].float()), key


def edited(tmp_path, sample, config=None, tensors=None):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / "edited")
    whole, state = (
        json.loads((folder / "config.json").read_text()),
        load_file(folder / "model.safetensors"),
    )
    config and config(whole["quantization_config"])
    tensors and tensors(state := {key: each.clone() for key, each in state.items()})
    (folder / "config.json").write_text(json.dumps(whole))
    save_file(state, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("sample", TOOLS)
def test_a_tools_checkpoint_gives_that_tools_logits_and_survives_saving(tmp_path, device, sample):
    model, report = from_pretrained(SAMPLES / sample, device_map=device, output_loading_info=True)
    assert not any(report.values())
    scheme, tolerance = TOOLS[sample]
    assert model.get_submodule(QUERY)._scheme == scheme
    assert type(model.lm_head) is torch.nn.Linear
    assert error(logits(model), load_file(SAMPLES / "logits.safetensors")[sample]) < tolerance
    model.save_pretrained(tmp_path)
    assert_same_state(again := from_pretrained(tmp_path, device_map=device), model)
    assert torch.equal(logits(again), logits(model))


@pytest.mark.parametrize("sample", [name for name in TOOLS if not name.startswith(("gptq", "awq"))])
def test_codes_and_scales_are_written_back_as_llmcompressor_wrote_them(tmp_path, sample):
    from_pretrained(SAMPLES / sample).save_pretrained(tmp_path)
    theirs, ours = (load_file(each / "model.safetensors") for each in (SAMPLES / sample, tmp_path))
    assert ours.keys() == theirs.keys()
    for key, tensor in ours.items():
        assert torch.equal(tensor.double(), theirs[key].double().expand_as(tensor)), key


@pytest.mark.parametrize("sample", ["w8a8-static", "fp8-static"])
def test_a_static_layer_rounds_and_clips_its_input_with_the_stored_scale(device, sample):
    layer = from_pretrained(SAMPLES / sample, device_map=device, dtype=torch.float32).get_submodule(
        QUERY
    )
    scale, zero = layer.input_scale, getattr(layer, "input_zero_point", None)
    x = 400 * scale * torch.randn(9, 128, device=device)
    if zero is None:
        steps = (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float()
    else:
        steps = (x / scale + zero).round().clamp(-128, 127) - zero
    wanted = steps.double() * scale @ layer.weight.double().T + layer.bias
    assert error(layer(x), wanted) < 0.001 < error(layer(x), x @ layer.weight.T + layer.bias)


def test_block_fp8_as_deepseek_publishes_it(tmp_path):
    def config(own):
        own.clear()
        own.update(quant_method="fp8", fmt="e4m3", activation_scheme="dynamic")
        own.update(weight_block_size=[128, 128])

    def tensors(state):
        for key in [key for key in state if key.endswith("weight_scale")]:
            state[f"{key}_inv"] = state.pop(key).float()

    folder = edited(tmp_path, "fp8-block", config, tensors)
    assert_same_state(from_pretrained(folder), from_pretrained(SAMPLES / "fp8-block"))


def test_compressed_tensors_with_reordered_inputs(tmp_path):
    order = torch.randperm(128)

    def tensors(state):
        state[f"{QUERY}.weight_g_idx"] = (order // 64).int()

    plain = from_pretrained(SAMPLES / "w4a16").get_submodule(QUERY)
    layer = from_pretrained(edited(tmp_path, "w4a16", tensors=tensors)).get_submodule(QUERY)
    scales = plain.weight_scale.T.float()
    codes = (plain.weight.float() / scales.repeat_interleave(64, 1)).round()
    wanted = (codes * scales[:, order // 64]).bfloat16()
    assert torch.equal(layer.weight, wanted)
    assert error(layer(torch.eye(128).bfloat16()), wanted.T + layer.bias) < 0.004


@pytest.mark.parametrize(
    ("kind", "scheme"),
    [("llama", scheme) for scheme in SCHEMES]
    + [("gpt2", "w8a16"), ("gpt2", "w4a16"), ("falcon", "w8a8")]
    + [("mixtral", "w4a16"), ("qwen3_moe", "fp8-block"), ("granitemoe", "w8a16")],
)
def test_a_float_checkpoint_is_quantised_as_convert_does_it_and_reloads(tmp_path, kind, scheme):
    model = tiny(kind)
    model.save_pretrained(tmp_path / "float", max_shard_size="100KB")
    convert(model, scheme=scheme)
    assert_same_state(loaded := from_pretrained(tmp_path / "float", scheme=scheme), model)
    assert torch.equal(logits(loaded), logits(model))
    model.save_pretrained(tmp_path / "ours", max_shard_size="100KB")
    assert_same_state(again := from_pretrained(tmp_path / "ours"), model)
    assert torch.equal(logits(again), logits(model))


def test_mixtrals_experts_are_saved_under_its_own_names(tmp_path):
    convert(model := tiny("mixtral"), scheme="fp8")
    model.save_pretrained(tmp_path)
    state, experts = load_file(tmp_path / "model.safetensors"), model.model.layers[0].mlp.experts
    saved = state["model.layers.0.block_sparse_moe.experts.2.w3.weight_scale"]
    assert torch.equal(saved[:, 0], experts.ups.weight_scale[2])


def test_no_float_layer_is_ever_loaded(tmp_path, monkeypatch):
    tiny("qwen3_moe").save_pretrained(tmp_path)
    loading, loaded = transformers.core_model_loading, []
    usual = loading.set_param_for_module
    monkeypatch.setattr(
        loading,
        "set_param_for_module",
        lambda *it, **named: loaded.append(it[1]) or usual(*it, **named),
    )
    from_pretrained(tmp_path)
    assert loaded and not [name for name in loaded if "proj" in name or "lm_head" in name]


def test_skip_options_ties_and_older_files(tmp_path):
    model = tiny(tie_word_embeddings=True)
    model.config.architectures = ["LlamaForCausalLM"]
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    options = {"dtype": torch.float16, "attn_implementation": "eager", "use_cache": False}
    loaded = from_pretrained(tmp_path, skip=["model.layers.0.mlp"], **options)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert type(loaded.model.layers[0].mlp.up_proj) is torch.nn.Linear
    assert isinstance(loaded.get_submodule(QUERY), Linear)
    config = loaded.config
    assert (loaded.dtype, config._attn_implementation, config.use_cache) == tuple(options.values())
    assert error(logits(loaded.float()), logits(model)) < 0.03


def test_convolutions_and_mixed_schemes_are_saved(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=1, image_size=8, patch_size=4)
    model, pixels = transformers.ViTForImageClassification(config).eval(), torch.randn(2, 3, 8, 8)
    patches = model.vit.embeddings.patch_embeddings
    patches.projection = pycutlass.torch.Conv2d.from_float(patches.projection)
    convert(model, skip=["classifier"], scheme="w8a16")
    convert(model, scheme="fp8")
    model.save_pretrained(tmp_path)
    assert torch.equal(from_pretrained(tmp_path)(pixels).logits, model(pixels).logits)


def test_offloaded_layers_load_and_save(tmp_path):
    pytest.importorskip("accelerate")
    places = dict.fromkeys(
        ("model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"), "cpu"
    )
    options = {"device_map": places | {"model.layers": "disk"}, "offload_folder": tmp_path / "disk"}
    whole, model = from_pretrained(SAMPLES / "gptq"), from_pretrained(SAMPLES / "gptq", **options)
    assert model.get_submodule(QUERY).weight.is_meta
    assert error(logits(model), logits(whole)) < 0.01  # its MLP is not fused
    model.save_pretrained(tmp_path / "saved")
    assert_same_state(from_pretrained(tmp_path / "saved"), whole)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_what_save_pretrained_wrote_also_loads_as_a_state_dict(tmp_path, scheme):
    convert(model := tiny(), scheme=scheme)
    model.save_pretrained(tmp_path)
    convert(other := tiny(initializer_range=0.01), scheme=scheme)
    other.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert_same_state(other, model)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_folder_with_our_state_dict_in_it_loads(tmp_path, scheme):
    """Earlier releases' `save_pretrained` wrote these."""
    (model := tiny()).save_pretrained(tmp_path)
    convert(model, scheme=scheme)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    loaded = from_pretrained(tmp_path, scheme="w8a16" if scheme == "w8a16" else None)
    assert torch.equal(logits(loaded), logits(model))


_PLAIN_LOADER = """
import sys, torch, transformers
for folder in sys.argv[1:]:
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        torch.save(model(torch.tensor({tokens})).logits.detach(), folder + "/logits.pt")
    except Exception as error:
        print(folder, repr(error))
assert "pycutlass" not in sys.modules
"""


def test_without_pycutlass_a_folder_loads_rightly_or_fails_loudly(tmp_path):
    pytest.importorskip("compressed_tensors")
    models = {name: from_pretrained(SAMPLES / name) for name in ("w8a8-static", "awq", "gptq-8bit")}
    for scheme in SCHEMES:
        convert(models.setdefault(scheme, tiny()), scheme=scheme)
    right = set(models)
    models["reordered"] = from_pretrained(SAMPLES / "gptq-reordered")
    for kind, scheme in (("gpt2", "w4a16"), ("mixtral", "w4a16"), ("qwen3_moe", "w8a8")):
        convert(models.setdefault(kind, tiny(kind)), scheme=scheme)
    convert(models.setdefault("ragged", tiny(intermediate_size=192)), scheme="w4a16")
    convert(models.setdefault("stacked", tiny("granitemoe")))
    convert(models.setdefault("part", tiny()).model.layers[0])
    convert(models.setdefault("experts", tiny("mixtral")).model.layers[0].mlp)
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
    program = _PLAIN_LOADER.format(tokens=TOKENS.tolist())
    subprocess.run([sys.executable, "-c", program, *(tmp_path / it for it in models)], check=True)
    for name, model in models.items():
        if name in right or (tmp_path / name / "logits.pt").exists():
            assert error(torch.load(tmp_path / name / "logits.pt"), logits(model)) < 0.08, name
        assert torch.equal(logits(from_pretrained(tmp_path / name)), logits(model)), name


def weights(**changes):
    return lambda config: config["config_groups"]["group_0"]["weights"].update(changes)


def inputs(**changes):
    return lambda config: config["config_groups"]["group_0"]["input_activations"].update(changes)


@pytest.mark.parametrize(
    ("sample", "change", "message"),
    [
        ("gptq", lambda it: it.update(quant_method="bitsandbytes"), "quant_method 'bitsandbytes'"),
        ("gptq", lambda it: it.update(bits=3), "3-bit GPTQ"),
        ("gptq", lambda it: it.update(checkpoint_format="marlin"), "GPTQ's marlin format"),
        ("gptq", lambda it: it.clear(), "qweight.*is not a layer as"),
        ("awq", lambda it: it.update(version="gemv"), "AWQ's gemv format"),
        ("awq", lambda it: it.update(group_size=32), r"qzeros is .* calls for"),
        ("fp8", lambda it: it.update(quant_method="fp8"), "fp8 without blocks"),
        ("fp8", lambda it: it.update(kv_cache_scheme={"num_bits": 8}), "kv_cache_scheme"),
        ("fp8", lambda it: it.update(sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24"),
        ("fp8-block", weights(block_structure=[64, 64]), r"float8 \(block \[64, 64\]\) weights"),
        ("w4a16", weights(type="float"), r"float4 \(group 64\) weights"),
        ("w4a16", weights(group_size=16), "groups of 16"),
        ("w8a8", weights(num_bits=4), r"int4 \(channel\) weights with dynamic int8"),
        ("w8a8", inputs(symmetric=False), "dynamic asymmetric int8"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, sample, change, message):
    with pytest.raises(pycutlass.Error, match=message):
        from_pretrained(edited(tmp_path, sample, config=change))


@pytest.mark.parametrize(
    ("sample", "change", "message"),
    [
        ("gptq", lambda it: it.pop(f"{QUERY}.qzeros"), "q_proj: its qzeros is missing"),
        ("gptq", lambda it: it.pop(f"{QUERY}.bias"), "q_proj: its bias is missing"),
        ("gptq", lambda it: it[f"{QUERY}.g_idx"][-1:].fill_(2), "groups of uneven sizes"),
        ("w8a8", lambda it: it.pop(f"{QUERY}.weight_scale"), r"q_proj: .*weight \(torch.int8\)"),
        ("w8a8", lambda it: it.update({f"{QUERY}.output_scale": torch.ones(1)}), "output_scale"),
        ("w8a8", lambda it: it.update({"model.embed_tokens.weight_scale": torch.ones(1)}), "embed"),
        ("experts-w4a16", lambda it: [it.pop(key) for key in [*it] if ".2." in key], "4 experts"),
    ],
)
def test_tensors_that_do_not_fit_are_named(tmp_path, sample, change, message):
    with pytest.raises(pycutlass.Error, match=message):
        from_pretrained(edited(tmp_path, sample, tensors=change))


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_shard_that_is_cut_short_is_named(tmp_path, kept):
    tiny().save_pretrained(tmp_path, max_shard_size="100KB")
    shard = sorted(tmp_path.glob("*.safetensors"))[1]
    shard.write_bytes(shard.read_bytes()[:kept])
    with pytest.raises(pycutlass.Error, match=f"{shard.name} is cut short"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "w3"}, "scheme is 'w3'"),
        ({"scheme": "fp8"}, "quantised already, to w8a8"),
        ({"skip": "lm_head"}, "pass a list"),
        ({"skip": ["head"]}, "not a name"),
        ({"skip": ["model.layers"]}, "the files have it quantised"),
        ({"quantization_config": {}}, "takes no quantization_config"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(pycutlass.Error, match=message):
        from_pretrained(SAMPLES / "w8a8", **options)
