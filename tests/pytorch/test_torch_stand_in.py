"""Our layers where PyTorch's are expected, and `convert` on the models that people have."""

import copy
import io

import numpy as np
import pytest

import pycutlass

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn.utils import prune  # noqa: E402

from pycutlass.torch import Conv2d, GatedMLP, Linear, convert  # noqa: E402
from pycutlass.torch.schemes import SCHEMES  # noqa: E402


class AddsTheBiasItself(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(16, 16), nn.LayerNorm(16)

    def forward(self, x):
        return self.norm(self.layer(x.to(self.layer.weight.dtype)) - self.layer.bias)


def converted(*layers, scheme="w8a8"):
    convert(model := nn.Sequential(*layers), scheme=scheme)
    return model


@pytest.fixture
def models():
    pytest.importorskip("transformers")
    return pytest.importorskip("tiny_models")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_weight_has_the_float_layers_type_shape_and_values(device, scheme):
    own = nn.Linear(150, 140, bias=False).to(device, torch.bfloat16)
    layer = Linear.from_float(own, scheme=scheme)
    assert isinstance(layer, nn.Linear) and isinstance(layer.weight, nn.Parameter)
    for tensor in (layer.weight, next(layer.parameters())):
        assert (tensor.dtype, tensor.device) == (torch.bfloat16, own.weight.device)
    assert layer.weight.shape == (140, 150) and layer.half().weight.dtype == torch.float16
    through = layer(torch.eye(150, device=device).half())
    for weight in (layer.weight.T, copy.deepcopy(layer.weight).T, layer.weight[:].T):
        torch.testing.assert_close(weight + 0, through, rtol=0.002, atol=1e-5)
    assert np.array_equal(layer.weight.cpu().numpy(), layer.weight.tolist())


def test_a_convolutions_weight():
    layer = Conv2d.from_float(own := nn.Conv2d(6, 4, (3, 2), groups=2))
    assert isinstance(layer, nn.Conv2d)
    torch.testing.assert_close(layer.weight + 0, own.weight.data, rtol=0, atol=0.002)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.reset_parameters(),
        lambda layer: nn.init.zeros_(layer.weight),
        lambda layer: layer.weight.data[0].mul_(2),
        lambda layer: layer.weight.T.__setitem__(0, 1),
        lambda layer: torch.add(layer.bias, torch.ones(4, 4), out=layer.weight),
        lambda layer: setattr(layer.weight, "data", torch.ones(4, 4)),
        lambda layer: setattr(layer, "weight", torch.ones(4, 4)),
        lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(4, 4))),
        lambda layer: layer.weight.requires_grad_(),
        lambda layer: prune.identity(layer, "weight"),
    ],
)
def test_a_change_to_the_weight_is_refused_with_its_cure(change):
    layer, x = Linear.from_float(nn.Linear(4, 4)), torch.randn(2, 4)
    before = layer(x)
    with pytest.raises(pycutlass.Error, match="Do that to the float model"):
        change(layer)
    assert torch.equal(layer(x), before)


def test_a_bfloat16_parent_can_use_the_bias_and_the_weights_type(device):
    model, x = AddsTheBiasItself().to(device, torch.bfloat16), torch.randn(3, 16, device=device)
    wanted = model(x)
    assert convert(model).converted == ["layer"]
    for each in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(each(x), wanted, rtol=0, atol=0.06)


def test_changes_to_the_bias_reach_the_layer():
    layer, x = Linear.from_float(nn.Linear(4, 4).bfloat16()), torch.zeros(4).bfloat16()
    nn.init.ones_(layer.bias)
    layer.bias.data[2:] += 2
    assert layer(x).tolist() == layer.state_dict()["bias"].tolist() == [1, 1, 3, 3]
    with pytest.raises(pycutlass.Error, match=r"set layer\.bias ="):
        layer.bias.requires_grad = True
    layer.bias = nn.Parameter(layer.bias.clone())
    layer(x.expand(5, 4)).sum().backward()
    assert layer.bias.grad.tolist() == [5] * 4
    layer.load_state_dict(layer.state_dict())
    layer.bias = None
    assert not layer(x).any()


def test_tracers(device):
    model = converted(nn.Conv2d(2, 4, 1), nn.Flatten(), nn.Linear(16, 8)).to(device)
    model.append(GatedMLP(*(Linear.from_float(nn.Linear(8, 8)).to(device) for _ in range(3))))
    x = torch.randn(3, 2, 2, 2, device=device)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), model(x))
    assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))
    with pytest.raises(pycutlass.Error, match=r"use torch\.export"):
        torch.jit.script(model)
    with pytest.raises(pycutlass.Error, match="trace its parent"):
        torch.fx.symbolic_trace(model[2])


@pytest.mark.parametrize("scheme", ["w8a8", "w4a16"])
def test_other_kinds_of_tensor(device, scheme):
    layer = Linear.from_float(nn.Linear(8, 4), scheme=scheme).to(device)
    parts = [torch.randn(rows, 8, device=device) for rows in (2, 3)]
    nested = layer(torch.nested.nested_tensor(parts, layout=torch.jagged))
    torch.testing.assert_close(torch.cat(nested.unbind()), layer(torch.cat(parts)))
    assert torch.equal(layer(nn.Parameter(parts[0])), layer(parts[0]))
    torch.testing.assert_close(torch.vmap(layer)(parts[1]), layer(parts[1]))
    others = parts[0].to_sparse(), torch.nested.nested_tensor(parts), parts[0].double(), [1.0] * 8
    for other in (*others, np.ones(8, np.float32), parts[0].long()):
        with pytest.raises(pycutlass.Error):
            layer(other)


@pytest.mark.parametrize("rows", [3, 5])
def test_a_sparse_input_is_refused_by_a_layer_that_has_run(any_gpu, rows):
    layer = Linear.from_float(nn.Linear(16, 8)).to(any_gpu)
    layer(torch.randn(3, 16, device=any_gpu))
    with pytest.raises(pycutlass.Error):
        layer(torch.randn(rows, 16, device=any_gpu).to_sparse())


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("source", ["float", "quantised"])
def test_a_model_on_the_meta_device_converts_and_then_loads(scheme, source):
    def make():
        return nn.Sequential(nn.Linear(40, 8), nn.Linear(8, 8, bias=False)).half()

    with torch.device("meta"):
        convert(empty := make(), scheme=scheme)
        assert all(isinstance(layer, Linear) for layer in empty)
        assert empty(torch.ones(3, 40).half()).shape == (3, 8)
    with pytest.raises(pycutlass.Error, match="meta device"):
        empty(x := torch.randn(3, 40).half())
    state = (model := make()).state_dict()
    convert(model, scheme=scheme)
    empty.load_state_dict(state if source == "float" else model.state_dict(), assign=True)
    assert torch.equal(empty(x), model(x)) and not next(empty.parameters()).is_meta


@pytest.mark.parametrize(("kind", "count"), [("gpt2", 4), ("falcon", 4), ("mixtral", 6)])
def test_transformers_own_kinds_of_layer_convert(models, device, kind, count):
    model = models.tiny(kind).to(device)
    wanted, state = models.logits(model), copy.deepcopy(model.state_dict())
    report = convert(model, skip=["lm_head"], scheme="w8a16")
    assert len(report.converted) == count - (kind == "mixtral")
    assert 0 < models.error(got := models.logits(model), wanted) < 0.02
    torch.save(model, pickled := io.BytesIO())
    assert torch.equal(
        models.logits(torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)), got
    )

    # Earlier releases left these layers alone, so their state_dicts have them in float.
    convert(
        other := models.tiny(kind, initializer_range=0.01).to(device),
        skip=["lm_head"],
        scheme="w8a16",
    )
    if kind == "mixtral":
        state = {key: each for key, each in state.items() if "self_attn" not in key}
        state |= {key: each for key, each in model.state_dict().items() if "self_attn" in key}
    other.load_state_dict(state)
    assert torch.equal(models.logits(other), got)


def test_a_class_that_only_has_the_name_is_left_alone():
    class FalconLinear(nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    assert "subclass" in convert(nn.Sequential(FalconLinear(4, 4))).left_alone["0"]


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
@pytest.mark.parametrize("order", ["hooks first", "convert first"])
@pytest.mark.parametrize("place", ["cpu", "disk"])
def test_a_device_maps_hooks(models, tmp_path, device, kind, order, place):
    accelerate = pytest.importorskip("accelerate")
    model, plain, main = models.tiny(kind), models.tiny(kind), 0 if device == "cuda" else "cpu"
    wanted = convert(plain, scheme="w4a16").converted
    names = ("model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head")
    places = dict.fromkeys(names, main) | {"model.layers": place}
    if order == "convert first":
        convert(model, scheme="w4a16")
    accelerate.dispatch_model(model, places, offload_dir=tmp_path, force_hooks=True)
    if order == "hooks first":
        assert convert(model, scheme="w4a16").converted == wanted
    for _ in range(2):
        assert models.error(models.logits(model), models.logits(plain)) < 0.01
    if order == "hooks first":
        assert model.model.layers[0].self_attn.q_proj.weight.is_meta == (place != main)


@pytest.mark.parametrize("count", [24, 40])
def test_the_vocabulary_can_be_resized(models, tmp_path, count):
    convert(model := models.tiny())
    before = models.logits(model)
    model.resize_token_embeddings(count)
    tokens = torch.tensor([[15]])
    after = model(tokens).logits
    assert after.shape[-1] == count and models.error(after[0, 0, :24], before[0, 0, :24]) < 0.03
    model.save_pretrained(tmp_path)
    assert torch.equal(pycutlass.torch.from_pretrained(tmp_path)(tokens).logits, after)
