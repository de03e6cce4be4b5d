"""What `convert` replaces, and what it must leave alone."""

import weakref

import pytest

import pycutlass

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from pycutlass.torch import Conv2d, Linear, convert  # noqa: E402


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class ReadsInAHelper(nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.called = nn.Linear(4, 4), nn.Linear(4, 4)
        nn.init.eye_(self.called.weight)

    @torch.no_grad()
    def forward(self, x):
        return self.called(self.project(x))

    def project(self, x):
        return sum(x @ self.read.weight for _ in range(2))


def changed(change):
    layer = nn.Linear(4, 4)
    change(layer)
    return layer


def test_layers_are_replaced_at_any_depth():
    model = nn.Sequential(nn.Conv2d(4, 8, 1, groups=2), nn.ModuleDict({"fc": nn.Linear(4, 4)}))
    model.append(nn.LayerNorm(4)).append(nn.Embedding(3, 4)).eval()
    report = convert(model)
    assert isinstance(model[0], Conv2d) and isinstance(model[1].fc, Linear)
    assert not model[0].training
    assert report.converted == ["0", "1.fc"]
    assert str(report) == "2 converted to int8, 1 left alone\n  3: Embedding has no int8 form"
    assert convert(model).converted == []


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Doubled(4, 4), "subclass"),
        (lambda: nn.LazyLinear(4), "subclass"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), "subclass"),
        (lambda: changed(lambda layer: layer.register_forward_hook(print)), "hooks"),
        (lambda: changed(lambda layer: layer.register_forward_pre_hook(print)), "hooks"),
        (lambda: changed(lambda layer: setattr(layer, "forward", abs)), "replaced forward"),
        (lambda: changed(lambda layer: layer.weight.data[1].fill_(torch.nan)), "NaN"),
        (lambda: changed(lambda layer: setattr(layer, "weight_scale", 2)), "has a weight_scale"),
        (lambda: nn.ParameterDict({"gate_up_proj": torch.ones(2, 4, 4)}), "no int8 form"),
        (lambda: nn.Linear(4, 4).double(), "float64"),
        (lambda: nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), "'reflect'"),
        (lambda: nn.Conv2d(4, 8, 3, groups=4), "depthwise"),
        (lambda: nn.ConvTranspose2d(4, 4, 3), "no int8 form"),
    ],
)
def test_layer_is_left_alone_with_a_reason(make, reason):
    layer = make()
    model = nn.Sequential(layer, nn.Linear(4, 4))
    report = convert(model)
    assert model[0] is layer and reason in report.left_alone["0"]
    assert report.converted == ["1"]


def test_a_vector_is_not_reported_as_a_weight_matrix():
    assert convert(nn.ParameterDict({"class_token": torch.ones(1, 1, 4)})).left_alone == {}


@pytest.mark.parametrize("make", [lambda: nn.Linear(4, 4), lambda: nn.Conv2d(4, 4, 1)])
def test_what_a_model_added_to_a_layer_is_kept(make):
    layer = make()
    layer.tag, layer.gain, layer.adapter = "q", nn.Parameter(torch.ones(4)), nn.Linear(4, 4)
    layer.register_buffer("mask", torch.ones(4))
    layer.register_buffer("scratch", torch.ones(4), persistent=False)
    model = nn.Sequential(layer)
    assert convert(model).converted == ["0", "0.adapter"]
    int8 = model[0]
    assert int8.tag == "q" and isinstance(int8.adapter, Linear)
    assert int8.gain is layer.gain and int8.mask is layer.mask and int8.scratch is layer.scratch
    state = model.state_dict()
    assert {"0.gain", "0.mask", "0.adapter.weight_int8"} < set(state) and "0.scratch" not in state

    model.half().load_state_dict(state)
    assert int8.gain.dtype == int8.mask.dtype == torch.float16
    assert int8.weight_scale.dtype == model.state_dict()["0.adapter.bias"].dtype == torch.float32


def test_the_model_itself_is_left_alone():
    assert "(the model): the model itself" in str(convert(nn.Linear(4, 4)))


def test_pytorchs_encoder_still_runs_on_its_fast_path():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    x = torch.randn(2, 3, 8)
    with torch.no_grad():
        expected = model(x)
        report = convert(model)
        assert torch.equal(model(x), expected)
    assert "reads its weight directly" in report.left_alone["layers.0.linear1"]
    assert "layers.0.self_attn.out_proj" in report.left_alone


def test_a_weight_that_forward_reads_is_found_but_not_one_that_is_only_initialised():
    report = convert(ReadsInAHelper())
    assert report.converted == ["called"]
    assert report.left_alone == {"read": "ReadsInAHelper reads its weight directly"}


def test_shared_layers_stay_shared():
    layer = nn.Linear(4, 4)
    block = nn.Sequential(layer)
    model = nn.Sequential(layer, block, block)
    assert convert(model).converted == ["0", "1.0", "2.0"]
    assert isinstance(model[0], Linear) and model[0] is model[1][0] is model[2][0]


def test_tied_weights_stay_tied():
    model = nn.ModuleDict({"words": nn.Embedding(5, 4), "head": nn.Linear(4, 5)})
    model.head.weight = model.words.weight
    assert convert(model).left_alone["head"] == "its weight is tied to words"
    assert model.head.weight is model.words.weight


def test_skip_covers_what_is_inside_under_any_name():
    shared = nn.Linear(4, 4)
    model = nn.ModuleDict({"a": nn.Sequential(shared), "ab": nn.Linear(4, 4), "b": shared})
    report = convert(model, skip=["a"])
    assert report.converted == ["ab"] and list(report.left_alone) == ["a.0", "b"]


@pytest.mark.parametrize(("skip", "message"), [("0", "pass a list"), (["1"], "not a name")])
def test_bad_skip_changes_nothing(skip, message):
    model = nn.Sequential(nn.Linear(4, 4))
    with pytest.raises(pycutlass.Error, match=message):
        convert(model, skip=skip)
    assert type(model[0]) is nn.Linear


def test_only_modules_are_converted():
    with pytest.raises(pycutlass.Error, match="model has type dict"):
        convert({})


def test_a_checkpoint_from_before_extras_were_kept_still_loads():
    def model(*extras):
        layer = nn.Linear(4, 4)
        for name in extras:
            layer.register_buffer(name, torch.full((2,), 7.0))
            layer.register_module(f"{name}_norm", nn.LayerNorm(4))
        convert(whole := nn.Sequential(layer))
        return whole

    old, new = model(), model("mask")
    new.load_state_dict(old.state_dict())
    assert torch.equal(new[0].weight_int8, old[0].weight_int8)
    assert new[0].mask.tolist() == [7, 7]


def test_each_float_layer_is_freed_before_the_next_is_converted(monkeypatch):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))
    weights, alive, usual = [weakref.ref(layer.weight) for layer in model], [], Linear.from_float

    def from_float(layer):
        alive.append(sum(weight() is not None for weight in weights))
        return usual(layer)

    monkeypatch.setattr(Linear, "from_float", from_float)
    convert(model)
    assert alive == [3, 2, 1]


def test_converting_needs_less_than_one_more_layer(cuda):
    layers = (nn.Linear(2048, 4096, device=cuda, dtype=torch.bfloat16) for _ in range(4))
    model = nn.Sequential(*layers)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    convert(model)
    assert torch.cuda.max_memory_allocated() - before < 2048 * 4096 * 2


def test_a_weight_is_quantised_alike_in_parts():
    layer = nn.Linear(2048, 70)
    int8, scales = Linear.from_float(layer), layer.weight.abs().amax(dim=1) / 127
    assert torch.equal(int8.weight_scale, scales)
    assert torch.equal(int8.weight_int8, (layer.weight / scales[:, None]).round().char())


def test_running_out_of_memory_leaves_a_model_that_works_and_can_be_finished(monkeypatch):
    model, x = nn.Sequential(*(nn.Linear(32, 32) for _ in range(3))), torch.randn(6, 32)
    expected, last, usual = model(x), model[2], Linear.from_float

    def from_float(layer):
        if layer is last:
            raise torch.OutOfMemoryError("no room")
        return usual(layer)

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError, match="2 layers"):
        patch.setattr(Linear, "from_float", from_float)
        convert(model)
    assert (model(x) - expected).abs().max() < 0.02
    assert convert(model).converted == ["2"]
