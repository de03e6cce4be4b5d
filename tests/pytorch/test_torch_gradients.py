"""Gradients: whole for the float operators, and to the input for a frozen layer."""

import copy

import pytest

import pycutlass
from pycutlass.model.formulate.formula import ACTIVATIONS

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.autograd import gradcheck, gradgradcheck  # noqa: E402

from pycutlass.torch import Conv2d, GatedMLP, Linear, convert  # noqa: E402
from pycutlass.torch.schemes import SCHEMES  # noqa: E402

ops = torch.ops.pycutlass


def check(operator, device, shapes, check=gradcheck, **options):
    tensors = [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes.values()]

    def function(*values):
        return operator(**dict(zip(shapes, values, strict=True)), **options)

    assert check(function, [each.requires_grad_() for each in tensors], fast_mode=True)


def error(got, wanted):
    return float((got.double() - wanted.double()).norm() / wanted.double().norm())


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_gemm_with_its_whole_epilogue(device, activation):
    shapes = {"a": (3, 5), "b": (5, 4), "c": (3, 4), "scale_a": (3,), "scale_b": (1, 4)}
    shapes |= {"bias": (4,), "out_scale": (1,)}
    check(ops.gemm, device, shapes, alpha=0.5, beta=-2, activation=activation)


@pytest.mark.parametrize(
    ("a", "b", "c"),
    [
        ((5,), (5,), ()),
        ((5,), (2, 5, 4), (2, 1)),
        ((2, 3, 5), (5,), (3,)),
        ((2, 3, 5), (5, 4), (4,)),
        ((2, 1, 3, 5), (4, 5, 2), (4, 1, 1)),
        ((3, 0), (0, 4), (3, 4)),
    ],
)
def test_gemm_of_vectors_and_batches(device, a, b, c):
    check(ops.gemm, device, {"a": a, "b": b, "c": c, "bias": (1, 1, 1)}, activation="tanh")


@pytest.mark.parametrize("x", [(5,), (2, 3, 5)])
@pytest.mark.parametrize("activation", ["silu", "gelu"])
def test_gated_gemm(device, x, activation):
    shapes = {"x": x, "w_gate": (5, 4), "w_up": (5, 4), "scale_x": (), "out_scale": ()}
    shapes |= dict.fromkeys(("scale_gate", "scale_up", "bias_gate", "bias_up"), (4,))
    check(ops.gated_gemm, device, shapes, activation=activation)


def test_second_derivatives(device):
    shapes = {"a": (3, 5), "b": (5, 4), "bias": (4,)}
    check(ops.gemm, device, shapes, gradgradcheck, activation="gelu")
    check(ops.gated_gemm, device, {"x": (3, 5), "w_gate": (5, 4), "w_up": (5, 4)}, gradgradcheck)


@pytest.mark.parametrize("compiled", [False, True])
def test_narrow_floats_match_pytorch_with_no_product_of_its(device, compiled):
    def ours(x, w, bias):
        return ops.gemm(x, w.T, bias=bias, activation="gelu", out_dtype=torch.float32)

    shapes = (2, 24, 40), (16, 40), (16,)
    tensors = [torch.randn(it, device=device).bfloat16().requires_grad_() for it in shapes]
    wide = [each.detach().double().requires_grad_() for each in tensors]
    nn.functional.gelu(nn.functional.linear(*wide)).square().sum().backward()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
        function(*tensors).square().sum().backward()
    assert not [event for event in profile.events() if event.name.endswith(("::mm", "::bmm"))]
    for own, exact in zip(tensors, wide, strict=True):
        assert own.grad.dtype == torch.bfloat16 and error(own.grad, exact.grad) < 0.01


def assert_input_gradient(layer, reference, x, tolerance):
    result = layer(x := x.requires_grad_())
    with torch.no_grad():
        assert torch.equal(result, layer(x))
    outer, wide = torch.randn_like(result), x.detach().double().requires_grad_()
    result.backward(outer)
    reference(wide).backward(outer.double())
    assert x.grad.dtype == x.dtype and error(x.grad, wide.grad) < tolerance


def as_float(layer):
    return lambda x: nn.functional.linear(x, layer.weight.double(), layer.bias.double())


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_frozen_layer_passes_a_gradient_to_its_input(device, scheme, dtype):
    sizes = (150, 140), (150, 140), (140, 24)
    gate, up, down = (Linear.from_float(nn.Linear(*it).to(device), scheme=scheme) for it in sizes)
    x = torch.randn(2, 5, 150, device=device, dtype=dtype)
    assert_input_gradient(gate, as_float(gate), x.clone(), 0.005)

    def mlp(x):
        return as_float(down)(nn.functional.gelu(as_float(gate)(x)) * as_float(up)(x))

    assert_input_gradient(
        GatedMLP(gate, up, down, "gelu"), mlp, x, 0.04 if "fp8" in scheme else 0.015
    )


@pytest.mark.parametrize(
    "geometry",
    [
        {"kernel_size": 3, "padding": 1},
        {"kernel_size": (3, 2), "stride": (2, 3), "dilation": (1, 2), "groups": 2},
        {"kernel_size": 1, "stride": 2, "padding": 2},
        {"kernel_size": (2, 4), "padding": "same"},
    ],
)
def test_a_convolution_passes_one_too(device, geometry):
    layer = Conv2d.from_float(own := nn.Conv2d(8, 12, **geometry).to(device))
    own.weight.data = layer.weight.clone()
    assert_input_gradient(layer, own.double(), torch.randn(2, 8, 8, 9, device=device), 1e-5)


def test_functional_transforms_of_a_layer():
    layer, x = Linear.from_float(nn.Linear(8, 4)), torch.randn(8)
    torch.testing.assert_close(torch.func.grad(lambda x: layer(x).sum())(x), layer.weight.sum(0))


@pytest.mark.parametrize(
    ("kind", "scheme", "order"),
    [
        ("llama", "w4a16", "convert first"),
        ("llama", "w8a8", "adapt first"),
        ("gpt2", "w8a16", "adapt first"),
        ("qwen3_moe", "fp8-block", "convert first"),
    ],
)
def test_lora_learns_as_it_does_on_the_float_model(device, tmp_path, kind, scheme, order):
    peft, models = pytest.importorskip("peft"), pytest.importorskip("tiny_models")
    tokens = models.TOKENS.to(device)

    def adapted(model):
        targets = ["c_attn", "c_fc"] if kind == "gpt2" else ["q_proj", "v_proj", "o_proj"]
        torch.manual_seed(1)
        return peft.get_peft_model(model, peft.LoraConfig(target_modules=targets, lora_alpha=32))

    def losses(model):
        optimizer, found = torch.optim.Adam(model.parameters(), 0.002), []
        for _ in range(5):
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step(), optimizer.zero_grad(), found.append(loss.item())
        return found

    base = models.tiny(kind).to(device)
    wanted = losses(adapted(copy.deepcopy(base)))
    if order == "convert first":
        convert(base, scheme=scheme)
    model = adapted(base)
    if order == "adapt first":
        assert any("PEFT" in why for why in convert(model, scheme=scheme).left_alone.values())
    found = losses(model)
    assert found[0] - found[-1] > 0.85 * (wanted[0] - wanted[-1]) > 1

    model.save_pretrained(tmp_path)
    convert(fresh := models.tiny(kind).to(device), scheme=scheme)
    again = peft.PeftModel.from_pretrained(fresh, tmp_path)
    assert torch.equal(models.logits(again), models.logits(model))
    with pytest.raises(pycutlass.Error, match="an adapter that is to be merged"):
        again.merge_and_unload()


@pytest.mark.parametrize("scheme", ["w4a16", "fp8-block"])
def test_a_compiled_model_has_the_same_gradients(device, scheme):
    model = pytest.importorskip("tiny_models").tiny(
        "qwen3_moe", mlp_only_layers=[1], num_hidden_layers=2, intermediate_size=128
    )
    convert(model.to(device), scheme=scheme)
    tokens, backend = torch.arange(6, device=device)[None], "aot_eager"
    torch.compiler.reset()
    gradients = [
        torch.autograd.grad(each(tokens, labels=tokens).loss, model.model.embed_tokens.weight)[0]
        for each in (torch.compile(model, fullgraph=True, backend=backend), model)
    ]
    assert error(*gradients) < 0.02


def test_a_layer_that_is_unfrozen_says_that_it_cannot_learn():
    layer = Linear.from_float(nn.Linear(4, 4)).requires_grad_()
    result = layer(torch.ones(4, requires_grad=True))
    with pytest.raises(pycutlass.Error, match="cannot be trained"):
        result.sum().backward()


def test_experts_whose_weights_peft_adapts_are_left_alone():
    peft, models = pytest.importorskip("peft"), pytest.importorskip("tiny_models")
    config = peft.LoraConfig(target_modules=["q_proj"], target_parameters=["experts.down_proj"])
    model = peft.get_peft_model(models.tiny("qwen3_moe"), config)
    wanted = models.logits(model)
    assert any("adds to its weight" in why for why in convert(model).left_alone.values())
    assert error(models.logits(model), wanted) < 0.1


@pytest.mark.parametrize("real", [(), ("c", "bias")])
def test_complex_gemm(device, real):
    shapes = {"a": (2, 3, 5), "b": (5, 4), "c": (3, 4), "bias": (4,)}
    tensors = [
        torch.randn(shape, dtype=torch.double if name in real else torch.cdouble, device=device)
        for name, shape in shapes.items()
    ]

    def function(a, b, c, bias):
        return ops.gemm(a, b, c, bias=bias, alpha=2 - 1j, beta=0.5j)

    assert gradcheck(function, [each.requires_grad_() for each in tensors], fast_mode=True)
