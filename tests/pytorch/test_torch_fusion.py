"""What `convert` fuses, and that a fused module still does all that it did."""

import copy
import io

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from pycutlass.torch import Linear, convert  # noqa: E402
from pycutlass.torch.recording import Recording  # noqa: E402


class MLP(nn.Module):
    def __init__(self, activation=None):
        super().__init__()
        self.w1, self.w3, self.w2 = nn.Linear(32, 16), nn.Linear(32, 16), nn.Linear(16, 16)
        self.act, self.drop = activation or nn.SiLU(), nn.Dropout(0.5)
        self.is_negated = False

    def forward(self, x):
        y = self.w2(self.drop(self.act(self.w1(x)) * self.w3(x)))
        return -y if self.is_negated else y


def mlp_with(forward):
    return type("Other", (MLP,), {"forward": forward})().eval()


def relative_error(result, expected):
    return float((result - expected).norm() / expected.norm())


def operators_in(module, x):
    graph = torch.export.export(module, (x,)).graph
    return [str(n.target).split(".")[1] for n in graph.nodes if "pycutlass" in str(n.target)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: MLP().eval(),
        lambda: MLP(nn.GELU("tanh")).eval(),
        lambda: mlp_with(lambda s, x: s.w2(s.w3(x) * functional.gelu(s.w1(x)))),
        lambda: mlp_with(lambda s, x: s.w2(torch.mul(s.w1(x).relu(), s.w3(x)))),
    ],
)
def test_a_gated_mlp_is_fused_with_its_own_activation(device, make):
    mlp, x = make().to(device), 3 * torch.randn(6, 32, device=device)
    own_class, expected = type(mlp), mlp(x).detach()
    assert convert(mlp).fused == [""] and isinstance(mlp, own_class)
    assert relative_error(mlp(x), expected) < 0.02
    assert operators_in(mlp, x) == ["quantize", "gated_gemm", "quantize", "gemm"]
    assert {key.split(".")[0] for key in mlp.state_dict()} == {"w1", "w2", "w3"}
    fast = torch.compile(mlp, fullgraph=True, backend="aot_eager")
    assert torch.equal(fast(x), mlp(x))


def counting(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return MLP.forward(self, x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: MLP(nn.Mish()),
        lambda: MLP(nn.PReLU(init=0.01)),
        lambda: MLP(nn.RReLU(0, 0.02)),
        lambda: mlp_with(lambda s, x: s.w2(s.act(s.w1(x)) + s.w3(x))),
        lambda: mlp_with(lambda s, x: s.w2(s.act(s.w1(x)) * s.w3(2 * x))),
        lambda: mlp_with(lambda s, x: s.w2(s.act(s.w1(x).clamp(max=7)) * s.w3(x))),
        lambda: mlp_with(lambda s, x: s.w2(s.act(s.w1(x)) * s.w3(x)) + 1),
        lambda: mlp_with(lambda s, x: s.w2(s.act(s.w1(x)) * s.w3(x).mul_(2))),
        lambda: mlp_with(lambda s, x: (x.zero_(), s.w2(s.act(s.w1(x)) * s.w3(x)))[1]),
        lambda: mlp_with(lambda s, x: MLP.forward(s, x) if x.max() < 9 else x),
        lambda: mlp_with(lambda s, x, scale=1: MLP.forward(s, x) * scale),
        lambda: mlp_with(counting),
        lambda: torch.fx.symbolic_trace(MLP()),
    ],
)
def test_anything_else_is_left_as_it_is(make):
    mlp = make()
    own_class, attributes = type(mlp), set(vars(mlp))
    assert convert(mlp).fused == [] and type(mlp) is own_class and set(vars(mlp)) == attributes


@pytest.mark.parametrize(
    "change",
    [
        lambda mlp: mlp.w1.register_forward_hook(lambda *given: -given[2]),
        lambda mlp: mlp.act.register_forward_pre_hook(lambda *given: -given[1][0]),
        lambda mlp: setattr(mlp, "w3", nn.Sequential(mlp.w3, nn.Tanh())),
        lambda mlp: setattr(mlp, "act", nn.Tanh()),
        lambda mlp: setattr(mlp.w3, "forward", lambda x: -Linear.forward(mlp.w3, x)),
        lambda mlp: setattr(mlp, "is_negated", True),
        lambda mlp: mlp.train(),
    ],
)
def test_a_later_change_is_obeyed(change):
    convert(mlp := MLP().eval())
    x = torch.randn(6, 32)
    before = mlp(x)
    change(mlp)
    torch.manual_seed(1)
    result = mlp(x)
    torch.manual_seed(1)
    assert torch.equal(result, MLP.forward(mlp, x)) and relative_error(result, before) > 0.05


def test_an_activation_that_is_a_plain_function_may_be_changed_too():
    mlp, x = MLP().eval(), torch.randn(6, 32)
    del mlp.act
    mlp.act = functional.silu
    assert convert(mlp).fused == [""]
    assert torch.equal(torch.compile(mlp, fullgraph=True, backend="aot_eager")(x), mlp(x))
    mlp.act = torch.tanh
    assert torch.equal(mlp(x), MLP.forward(mlp, x))


def reloaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, reloaded])
def test_a_copy_is_fused_and_has_its_own_weights(duplicate):
    convert(mlp := MLP().eval())
    x, twin = torch.randn(6, 32), duplicate(mlp)
    expected = mlp(x)
    mlp.w1.weight_int8.zero_()
    assert torch.equal(twin(x), expected) and "gated_gemm" in operators_in(twin, x)


@pytest.mark.parametrize("family", ["Llama", "Gemma2", "Qwen2", "Mistral"])
def test_transformers_mlps_are_fused(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 16}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=8, num_hidden_layers=1, num_key_value_heads=2, initializer_range=0.2, **sizes
    )
    model, x = transformers.AutoModelForCausalLM.from_config(config), torch.randn(6, 32)
    expected = model.model.layers[0].mlp(x).detach()
    assert convert(model).fused == ["model.layers.0.mlp"]
    assert relative_error(model.model.layers[0].mlp(x), expected) < 0.03


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 18, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(16, eps=0.3), nn.BatchNorm2d(18)
        self.relu = nn.ReLU(inplace=True)
        for norm in (self.bn1, self.bn2):
            for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                tensor.data.uniform_(0.2, 1)
            norm.bias.data -= 0.3

    def forward(self, x):
        return self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))


@pytest.fixture
def folds(monkeypatch):
    """The channels of each norm that has been folded."""
    channels, usual = [], Recording.fold_norm

    def noted(self, **vectors):
        channels.append(len(vectors["mean"]))
        return usual(self, **vectors)

    monkeypatch.setattr(Recording, "fold_norm", noted)
    return channels


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_batch_norm_runs_in_its_convolutions_epilogue(any_gpu, folds, memory_format):
    block = Block().eval().to(any_gpu)
    x = torch.randn(3, 16, 5, 3, device=any_gpu).contiguous(memory_format=memory_format)
    with torch.no_grad():
        alone = block.conv1(x)
        assert convert(block).fused == [""]
        for _ in range(2):
            expected = Block.forward(block, x)
            torch.testing.assert_close(block(x), expected, rtol=0, atol=0.01, check_stride=True)
            block.bn1.running_mean.data -= 0.5
            block.bn2.weight.data *= -1
        assert relative_error(block.conv1(x), alone) < 0.02
    assert set(folds) == {16, 18}


@pytest.mark.parametrize(
    "change",
    [
        lambda block: block.train(),
        lambda block: block.bn1.train(),
        lambda block: block.conv1.register_forward_hook(lambda *given: -given[2]),
        lambda block: setattr(block, "bn1", nn.Identity()),
    ],
)
def test_a_norm_is_not_folded_once_it_would_be_wrong(emulated_gpu, folds, change):
    convert(block := Block().eval())
    change(block)
    x, twin = torch.randn(3, 16, 5, 3), copy.deepcopy(block)
    with torch.no_grad():
        assert torch.equal(block(x), Block.forward(twin, x)) and folds == []
    torch.testing.assert_close(block.state_dict(), twin.state_dict())


def test_a_norm_is_not_folded_if_the_convolutions_result_has_another_reader():
    def forward(self, x):
        y = self.conv1(x)
        return self.bn1(y) + y

    assert convert(type("Other", (Block,), {"forward": forward})().eval()).fused == []


def test_a_fused_block_compiles_and_keeps_its_norms_gradients(any_gpu):
    convert(block := Block().eval().to(any_gpu))
    x = torch.randn(3, 16, 5, 3, device=any_gpu)
    torch.autograd.grad(block(x).sum(), block.bn2.bias)
    with torch.no_grad():
        fast = torch.compile(block, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(fast(x), block(x), rtol=0, atol=0.01)
