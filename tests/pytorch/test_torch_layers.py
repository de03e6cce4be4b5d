"""Linear, Conv2d and GatedMLP beside PyTorch's layers."""

import copy
from itertools import permutations, product

import pytest
from support import ROOT

import pycutlass

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from pycutlass.torch import Conv2d, GatedMLP, Linear, convert  # noqa: E402


def losslessly_quantised(shape, device):
    """Integers times a power of two that differs along the first axis: no rounding is needed."""
    integers = torch.randint(-127, 128, shape).flatten(1)
    integers[:, 0] = 127
    return (integers * 2.0 ** -torch.randint(6, 10, (shape[0], 1))).view(shape).to(device)


def with_lossless_weight(layer, device):
    layer.weight.data = losslessly_quantised(layer.weight.shape, "cpu")
    return layer.to(device)


def assert_matches(result, layer, x):
    expected = copy.deepcopy(layer).double()(x.double()).detach()
    torch.testing.assert_close(result, expected.to(x.dtype))


@pytest.mark.parametrize("shape", [(6, 32), (2, 3, 32)])
def test_linear(device, shape):
    layer = with_lossless_weight(nn.Linear(32, 16), device)
    x = losslessly_quantised((6, 32), device).view(shape)
    assert_matches(Linear.from_float(layer)(x), layer, x)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_linear_returns_its_inputs_type(cuda, dtype):
    layer = with_lossless_weight(nn.Linear(32, 16), cuda)
    x = losslessly_quantised((6, 32), cuda).to(dtype)
    assert_matches(Linear.from_float(layer)(x), layer, x)


def test_zero_rows_and_zero_weights_give_the_bias(device):
    layer = nn.Linear(32, 16, device=device)
    layer.weight.data[3] = 0
    x = torch.randn(6, 32, device=device)
    x[1] = 0
    result = Linear.from_float(layer)(x)
    assert torch.equal(result[1], layer.bias) and (result[:, 3] == layer.bias[3]).all()


def test_empty_batches(device):
    assert Linear(32, 16, device=device)(torch.ones(0, 5, 32, device=device)).shape == (0, 5, 16)
    images = torch.ones(0, 16, 5, 5, device=device)
    assert Conv2d(16, 16, 3, device=device)(images).shape == (0, 16, 3, 3)


@pytest.mark.parametrize("side", [1, 3, 7])
def test_a_filters_rounding_errors_cancel(side):
    torch.manual_seed(side)
    layer = nn.Conv2d(48, 32, side)
    int8 = Conv2d.from_float(layer)
    steps = layer.weight.permute(0, 2, 3, 1) / int8.weight_scale.view(-1, 1, 1, 1)
    errors = int8.weight_int8 - steps
    assert errors.abs().max() < 1 and errors.std() < 0.33  # to the nearest gives 0.29
    assert errors.sum(dim=(1, 2)).abs().max() < 1
    assert errors.sum(dim=(1, 2, 3)).abs().max() < 0.501


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "geometry",
    [
        {"kernel_size": (3, 2), "stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)},
        {"kernel_size": (2, 4), "padding": "same", "dilation": (3, 1)},
        {"kernel_size": 3, "padding": "valid", "groups": 2},
    ],
)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_conv2d(device, geometry, memory_format):
    layer = with_lossless_weight(nn.Conv2d(32, 32, **geometry), device)
    x = losslessly_quantised((2, 32, 7, 6), device).contiguous(memory_format=memory_format)
    result = Conv2d.from_float(layer)(x)
    assert_matches(result, layer, x)
    assert result.is_contiguous(memory_format=memory_format)


def test_conv2d_of_one_image(device):
    layer = with_lossless_weight(nn.Conv2d(16, 16, 3), device)
    x = losslessly_quantised((1, 16, 7, 6), device)[0]
    assert_matches(Conv2d.from_float(layer)(x), layer, x)


def layouts(shape, device):
    """Zeros with their axes stored in every order, and with a batch added or marked afterwards."""
    for order in permutations(range(4)):
        yield torch.empty_permuted(shape, order, device=device).zero_()
    image = torch.zeros(*shape[2:], shape[1], device=device).permute(2, 0, 1)
    yield from (image, image.contiguous(), image.unsqueeze(0), image.expand(shape))
    if shape[1] > 1:  # PyTorch's backends need not agree on a sliced image of one number
        yield torch.zeros(shape, device=device).to(memory_format=torch.channels_last)[..., ::2]


@pytest.mark.parametrize(
    ("inputs", "outputs", "padding"), [(3, 4, 1), (1, 4, 1), (3, 1, 0), (3, 4, 0)]
)
def test_conv2d_has_pytorchs_strides_when_a_dimension_is_1(device, inputs, outputs, padding):
    layer = nn.Conv2d(inputs, outputs, 1, padding=padding, device=device)
    int8 = Conv2d.from_float(layer)
    for batch, height, width in product((1, 2), repeat=3):
        for x in layouts((batch, inputs, height, width), device):
            assert int8(x).stride() == layer(x).stride(), (x.shape, x.stride())


@pytest.mark.parametrize("kind", ["linear", "conv2d", "gated_mlp"])
def test_forward_derivative_of_a_layer_is_an_error(device, kind):
    layer = {
        "linear": Linear(4, 4),
        "conv2d": Conv2d(4, 4, 1),
        "gated_mlp": GatedMLP(Linear(4, 4), Linear(4, 4), Linear(4, 4)),
    }[kind].to(device)
    x = torch.ones(4, 4, 4, device=device)
    with pytest.raises(pycutlass.Error, match="no forward derivative"):
        torch.func.jvp(layer, (x,), (x,))


GATES = {
    "relu": nn.ReLU(inplace=True),
    "leaky_relu": nn.LeakyReLU(),
    "gelu": nn.functional.gelu,
    "gelu_tanh": nn.GELU("tanh"),
    "silu": nn.SiLU(),
    "sigmoid": torch.sigmoid,
    "tanh": nn.Tanh(),
    "hardswish": nn.Hardswish(),
}


@pytest.mark.parametrize("name", GATES)
def test_gated_mlp_takes_a_models_own_activation(device, name):
    gate, up, down = (nn.Linear(32, size, device=device) for size in (32, 32, 16))
    x = 2 * torch.randn(6, 32, device=device)
    mlp = GatedMLP(*map(Linear.from_float, (gate, up, down)), GATES[name])
    expected = down(GATES[name](gate(x)) * up(x))
    assert mlp.activation == name and (mlp(x) - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("family", ["Llama", "Gemma", "Gemma2"])
def test_the_manuals_loop_keeps_a_models_gate(device, family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 16}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=8, num_hidden_layers=1, num_key_value_heads=2, initializer_range=0.2, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config).to(device)
    x = torch.randn(6, 32, device=device)
    expected = model.model.layers[0].mlp(x)
    blocks = (ROOT / "docs" / "torch.md").read_text().split("```")
    (loop,) = (block.removeprefix("python") for block in blocks if "layer.mlp =" in block)
    exec(loop, {"pycutlass": pycutlass, "model": model})
    mlp = model.model.layers[0].mlp
    assert isinstance(mlp, GatedMLP) and (mlp(x) - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    "gate", [nn.Mish(), nn.ReLU6(), nn.LeakyReLU(0.02), nn.PReLU(4), nn.GLU(), nn.GELU, print]
)
def test_gated_mlp_refuses_an_activation_that_it_lacks(gate):
    with pytest.raises(pycutlass.Error, match="computes none of"):
        GatedMLP(Linear(4, 8), Linear(4, 8), Linear(8, 4), gate)


def test_gated_mlp(device):
    gate, up = (with_lossless_weight(nn.Linear(32, 16), device) for _ in range(2))
    down = with_lossless_weight(nn.Linear(16, 16), device)
    x = losslessly_quantised((6, 32), device).view(2, 3, 32)
    result = GatedMLP(*map(Linear.from_float, (gate, up, down)))(x)
    hidden = nn.functional.silu(gate(x)) * up(x)
    # Only the hidden values round, each by at most half a step.
    bound = hidden.abs().amax(dim=-1, keepdim=True) / 254 * down.weight.abs().sum(dim=1)
    assert result.shape == (2, 3, 16) and ((result - down(hidden)).abs() <= bound).all()


def small_model(device):
    layers = [nn.Conv2d(16, 16, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(32, 16)]
    model = nn.Sequential(*layers).to(device)
    assert convert(model).converted == ["0", "3"]
    return model


def test_a_compiled_model_gives_the_same_results_and_gradients(device):
    model = small_model(device)
    backend = "inductor" if device == "cuda" else "aot_eager"  # its C++ takes long to build
    fast = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for batch in (6, 5):
        x = torch.randn(batch, 16, 3, 4, device=device, requires_grad=True)
        result = fast(x)
        assert torch.equal(result, model(x))
    gradients = (torch.autograd.grad(each.sum(), x) for each in (result, model(x)))
    torch.testing.assert_close(*gradients)


def test_model_replays_in_a_cuda_graph(cuda):
    model, x = small_model(cuda), torch.randn(6, 16, 3, 4, device=cuda)
    model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model(x)
    x.normal_()
    graph.replay()
    assert torch.equal(result, model(x))


def test_layers_follow_a_model_to_a_device_but_not_to_a_type_or_layout(device):
    model = small_model("cpu")
    before = {name: each.to(device, copy=True) for name, each in model.state_dict().items()}
    model.to(device, torch.bfloat16, memory_format=torch.channels_last).half().type(torch.float64)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Linear(0, 4), "in_features is 0"),
        (lambda: Linear(133_145, 1), "could overflow int32"),
        (lambda: Linear(4, 4)(torch.ones(2, 8)), r"takes \(\.\.\., 4\)"),
        (lambda: Linear(4, 4)(torch.ones(2, 4).double()), "has type float64"),
        (lambda: Linear.from_float(nn.Conv2d(1, 1, 1)), "pass a torch.nn.Linear"),
        (lambda: Conv2d(4, 6, 3, groups=4), "must divide"),
        (lambda: Conv2d(4, 4, 3, stride=0), "stride is 0"),
        (lambda: Conv2d(4, 4, 3, padding="full"), "padding is 'full'"),
        (lambda: Conv2d(4, 4, 3, stride=2, padding="same"), "needs a stride of 1"),
        (lambda: Conv2d(4, 4, 3)(torch.ones(1, 5, 5, 4)), r"takes \(N, 4, H, W\)"),
        (lambda: GatedMLP(Linear(4, 8), nn.Linear(4, 8), Linear(8, 4)), "up_proj is not"),
        (lambda: GatedMLP(Linear(4, 8), Linear(8, 4), Linear(4, 8)), "must be alike"),
        (lambda: GatedMLP(Linear(4, 8), Linear(4, 8), Linear(8, 4), "swish"), "use one of"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(pycutlass.Error, match=message):
        mistake()
