"""Mixtures of experts."""

import copy

import pytest

import pycutlass

torch, _ = pytest.importorskip("torch"), pytest.importorskip("transformers")
from tiny_models import error, tiny  # noqa: E402

from pycutlass.torch import convert, warm_up  # noqa: E402
from pycutlass.torch.experts import Experts  # noqa: E402
from pycutlass.torch.schemes import SCHEMES, Scheme  # noqa: E402

# What rounding the inputs of two products may cost.
ERRORS = {"w8a8": 0.03, "w8a16": 0.01, "w4a16": 0.01, "fp8": 0.06, "fp8-block": 0.06}


def float_experts(device, count=5):
    sizes = {"num_experts": count, "hidden_size": 144, "moe_intermediate_size": 136}
    model = tiny("qwen3_moe", **sizes).to(device)
    model.set_experts_implementation("eager")
    return model.model.layers[0].mlp.experts


def in_float64(own, experts):
    """transformers' module, with the weights that ours stands for."""
    own = copy.deepcopy(own).double()
    own.gate_up_proj.data = torch.cat([experts.gates.weight, experts.ups.weight], 1).double()
    own.down_proj.data = experts.downs.weight.double()
    return lambda x, choices, weights: own(x.double(), choices, weights.double())


def inputs(device, tokens, count=5):
    scores = torch.rand(tokens, count, device=device)
    scores[:, 1] = 0  # an expert with no tokens
    weights, choices = scores.topk(3)
    return torch.randn(tokens, 144, device=device).bfloat16(), choices, weights


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("tokens", [1, 70])
def test_they_compute_what_transformers_experts_do(device, scheme, tokens):
    experts = Experts.from_float(own := float_experts(device), scheme=scheme)
    assert error(experts.ups.weight, own.gate_up_proj.data[:, 136:]) < 0.12
    result = experts(*(given := inputs(device, tokens)))
    assert result.dtype == torch.bfloat16
    assert error(result, in_float64(own, experts)(*given).detach()) < ERRORS[scheme]


def test_many_experts_no_tokens_and_a_choice_of_none(device):
    experts = Experts.from_float(own := float_experts(device, 260), scheme="w8a16")
    x, choices, weights = inputs(device, 9, 260)
    choices[0] = torch.tensor([259, 260, 0])
    wanted = in_float64(own, experts)(x, choices.clamp(max=259), weights * (choices < 260))
    assert error(experts(x, choices, weights), wanted.detach()) < 0.01
    assert experts(x[:0], choices[:0], weights[:0]).shape == (0, 144)


@pytest.mark.parametrize(
    "scheme", [Scheme("fp8", is_static=True), Scheme("w8a16", is_reordered=True)], ids=str
)
def test_each_expert_may_prepare_its_input_in_its_own_way(device, scheme):
    plain = Experts.from_float(own := float_experts(device), scheme=scheme.base)
    experts = Experts(own, [scheme.registered()] * 3, device)
    for layer, source in zip(experts.children(), plain.children(), strict=True):
        layer.load_state_dict(source.state_dict(), strict=False)
        if scheme.is_static:
            layer.input_scale.copy_(torch.arange(1, 6)[:, None] / 40)
        else:
            layer.input_order.copy_(torch.rand(layer.input_order.shape).argsort())
    given = inputs(device, 20)
    assert error(experts(*given), in_float64(own, experts)(*given).detach()) < ERRORS[scheme.base]


@pytest.mark.parametrize("scheme", ["w4a16", "fp8-block"])
def test_gradients_reach_the_tokens_and_the_routers_weights(device, scheme):
    experts = Experts.from_float(own := float_experts(device), scheme=scheme)
    x, choices, weights = inputs(device, 20)
    tracked, outer = (x.requires_grad_(), weights.requires_grad_()), torch.randn_like(x)
    ours, theirs = (
        torch.autograd.grad((each(x, choices, weights) * outer).sum(), tracked)
        for each in (experts, in_float64(own, experts))
    )
    assert max(map(error, ours, theirs)) < ERRORS[scheme]


@pytest.mark.parametrize("scheme", ["w4a16", "fp8-block"])
def test_they_compile_whole(device, scheme):
    experts = Experts.from_float(float_experts(device), scheme=scheme)
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(experts, fullgraph=True, dynamic=True, backend=backend)
    for tokens in (6, 11):
        given = inputs(device, tokens)
        assert error(compiled(*given), experts(*given)) < 0.005


@pytest.mark.parametrize("scheme", ["w4a16", "fp8-block"])
def test_a_warmed_model_compiles_nothing_more(emulated_gpu, emulator, monkeypatch, scheme):
    sources, usual = set(), emulator.prepare
    monkeypatch.setattr(emulator, "prepare", lambda it, *rest: sources.add(it) or usual(it, *rest))
    convert(model := torch.nn.ModuleList([float_experts("cpu")]), scheme=scheme)
    monkeypatch.setattr(emulator, "precompile", (compiled := set()).add)
    monkeypatch.setattr(emulator, "has_loaded", compiled.__contains__)
    warm_up(model)
    warmed = set(compiled)
    for tokens in (1, 7, 70):
        assert model[0](*inputs("cpu", tokens)).isfinite().all()
    assert sources and sources <= warmed


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_cuda_graph_follows_new_choices(cuda, scheme):
    experts, given = Experts.from_float(float_experts(cuda), scheme=scheme), inputs(cuda, 16)
    experts(*given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = experts(*given)
    for tensor, new in zip(given, inputs(cuda, 16), strict=True):
        tensor.copy_(new)
    graph.replay()
    assert torch.equal(result, experts(*given))


def test_other_forms_are_left_alone_and_bad_inputs_are_named():
    own = float_experts("cpu")
    with pytest.raises(pycutlass.Error, match=r"shapes \(4, 144\), \(3, 3\) and \(3, 3\)"):
        Experts.from_float(own)(inputs("cpu", 4)[0], *inputs("cpu", 3)[1:])
    own.is_transposed = True
    assert "no int8 form" in convert(torch.nn.ModuleList([own])).left_alone["0"]
