"""Layers and operators with narrow weights and block scales."""

import copy
import io
from pathlib import Path

import pytest

import pycutlass

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from pycutlass.torch import GatedMLP, Linear, convert, warm_up  # noqa: E402

OPERATORS = torch.ops.pycutlass
# The relative error that rounding a normal weight, and perhaps the input, should stay under.
ERRORS = {"w8a8": 0.015, "w8a16": 0.012, "w4a16": 0.12, "fp8": 0.045, "fp8-block": 0.045}
NEW = [scheme for scheme in ERRORS if scheme != "w8a8"]


class Mlp(nn.Module):
    def __init__(self, width=144, hidden=272, bias=False):
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden, bias), nn.Linear(width, hidden, bias)
        self.down = nn.Linear(hidden, width, bias)

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


def error(got, wanted):
    return float((got.double() - wanted.double()).norm() / wanted.double().norm())


def weight_in(state, inputs):
    """What docs/torch.md says that a stored layer stands for."""
    scale = state["weight_scale"].double()
    if "weight_uint4" in state:
        pairs = state["weight_uint4"]
        codes = torch.stack([pairs % 16, pairs // 16], 2).flatten(1)[:, :inputs].double()
        by_input = [
            each.T.repeat_interleave(128, 1) for each in (state["weight_zero_point"], scale)
        ]
        return (codes - by_input[0][:, :inputs]) * by_input[1][:, :inputs]
    codes = state.get("weight_int8", state.get("weight_float8")).double()
    if scale.ndim == 1:
        return codes * scale[:, None]
    return codes * scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[: len(codes), :inputs]


@pytest.mark.parametrize("scheme", NEW)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_layer_computes_what_its_stored_weight_stands_for(device, scheme, dtype):
    own = nn.Linear(301, 139).to(device, dtype)
    own.weight.data[128:, 128:256] *= 4  # so that a scale in the wrong place would show
    layer, x = Linear.from_float(own, scheme=scheme), torch.randn(2, 5, 301).to(device, dtype)
    weight = weight_in(layer.state_dict(), 301)
    assert error(weight, own.weight.data) < ERRORS[scheme]
    y = layer(x)
    assert (y.dtype, y.shape) == (dtype, (2, 5, 139))
    wanted = x.double() @ weight.T + own.bias.data
    assert error(y, wanted) < (0.005 if scheme.endswith("a16") else 0.03)


@pytest.mark.parametrize("scheme", NEW)
def test_a_converted_mlp_is_fused_and_takes_the_short_path(any_gpu, long_calls, scheme):
    model = nn.Sequential(Mlp(bias=True)).to(any_gpu, torch.bfloat16)
    inputs = [torch.randn(rows, 144).to(any_gpu, torch.bfloat16) for rows in (3, 1, 37, 130)]
    with torch.no_grad():
        wanted = [model(x) for x in inputs]
        report = convert(model, scheme=scheme)
        assert str(report) == f"3 converted to {scheme}, 0 left alone, 1 modules fused"
        first = [model(x) for x in inputs]
        long_calls.clear()
        for x, y, right in zip(inputs, first, wanted, strict=True):
            assert torch.equal(model(x), y)
            assert error(y, right) < 2.5 * ERRORS[scheme]
    assert long_calls == []


@pytest.mark.parametrize("scheme", NEW)
def test_it_survives_every_way_of_saving(tmp_path, scheme):
    files = pytest.importorskip("safetensors.torch")
    layer, x = Linear.from_float(nn.Linear(77, 20), scheme=scheme), torch.randn(3, 77).half()
    files.save_file(layer.state_dict(), tmp_path / "layer.safetensors")
    loaded, assigned = Linear(77, 20, scheme=scheme), Linear(77, 20, scheme=scheme, device="meta")
    loaded.load_state_dict(files.load_file(tmp_path / "layer.safetensors"))
    assigned.load_state_dict(layer.state_dict(), assign=True)
    torch.save(layer, pickled := io.BytesIO())
    assert b"weight_runs" not in pickled.getvalue()
    unpickled = torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)
    for other in (loaded, assigned, unpickled, copy.deepcopy(layer).bfloat16()):
        assert torch.equal(other(x), layer(x))


@pytest.mark.parametrize("scheme", NEW)
def test_version_1_still_opens(scheme):
    """The sample has each scheme's pickled layer, its state_dict, and the float weight."""
    sample = torch.load(Path(__file__).parent / "samples/schemes-v1.pt", weights_only=False)
    pickled, state = sample[scheme]
    (loaded := Linear(131, 5, bias=False, scheme=scheme)).load_state_dict(state)
    weight = weight_in(state, 131)
    assert error(weight, sample["weight"]) < ERRORS[scheme]
    for layer in (pickled, loaded):
        assert error(layer(torch.eye(131).half()), weight.T) < 0.001


def test_four_bit_weights_are_held_once():
    layer = Linear.from_float(nn.Linear(1024, 256, bias=False), scheme="w4a16")
    layer(torch.randn(2, 1024).bfloat16())
    held = [*layer.buffers(), *filter(torch.is_tensor, vars(layer).values())]
    assert sum(tensor.nbytes for tensor in held) == 1024 * 256 // 2 + 8 * 256 * 3 + 4


def test_stored_layers_of_another_kind_are_refused_by_name():
    state = Linear(64, 8, scheme="w4a16").state_dict()
    with pytest.raises(pycutlass.Error, match="weight_uint4 is of another scheme"):
        Linear(64, 8, scheme="fp8").load_state_dict(state)
    with pytest.raises(pycutlass.Error, match=r"weight_uint4 is .* of shape \(8, 32\)"):
        Linear(60, 8, scheme="w4a16").load_state_dict(state)
    with pytest.raises(pycutlass.Error, match="format_version is 2"):
        Linear(64, 8, scheme="w4a16").load_state_dict(state | {"format_version": torch.tensor(2)})
    del state["weight_uint4"]
    assert Linear(64, 8, scheme="w4a16").load_state_dict(state, False).missing_keys == [
        "weight_uint4"
    ]


@pytest.mark.parametrize("scheme", NEW)
def test_what_cannot_be_converted_is_left_with_a_reason(scheme):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight.data[0, 0], model[2].weight.data[:] = torch.inf, 0
    report = convert(model, scheme=scheme)
    assert report.converted == ["2"]
    assert f"convolutions have no {scheme} form" in report.left_alone["0"]
    assert "NaN or infinity" in report.left_alone["1"]
    assert torch.equal(model[2](torch.ones(4).half()), model[2].bias.half())


def test_bad_schemes_are_named():
    with pytest.raises(pycutlass.Error, match="scheme is 'w2'; use one of w8a8, w8a16"):
        convert(nn.Sequential(), scheme="w2")
    with pytest.raises(pycutlass.Error, match="must have one scheme"):
        GatedMLP(Linear(8, 8), Linear(8, 8, scheme="fp8"), Linear(8, 8))
    with pytest.raises(pycutlass.Error, match=r"the input is torch\.int8"):
        Linear(8, 8, scheme="w8a16")(torch.ones(8, dtype=torch.int8))


def test_an_mlp_of_two_schemes_stays_unfused():
    model = nn.Sequential(Mlp(16, 16))
    convert(model, skip=["0.up"])
    assert convert(model, scheme="w4a16").fused == []
    assert model(torch.ones(1, 16)).isfinite().all()


@pytest.mark.parametrize("scheme", ["w4a16", "fp8-block"])
def test_a_warmed_model_compiles_nothing_more(any_gpu, monkeypatch, scheme):
    from pycutlass.runtime.executable import Executable

    model = nn.Sequential(Mlp(128, 128)).to(any_gpu, torch.bfloat16)
    convert(model, scheme=scheme)
    warm_up(model)
    monkeypatch.setattr(Executable, "__init__", None)
    for rows in (1, 7, 70):
        assert model(torch.ones(rows, 128).to(any_gpu, torch.bfloat16)).isfinite().all()


@pytest.mark.parametrize("scheme", NEW)
def test_compiled_and_exported_models_give_the_same(device, scheme):
    model = nn.Sequential(Mlp()).to(device, torch.bfloat16)
    convert(model, scheme=scheme)
    x, longer = (torch.randn(rows, 144).to(device, torch.bfloat16) for rows in (5, 9))
    torch.compiler.reset()
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, dynamic=True)
        for each in (x, longer):
            assert torch.equal(compiled(each), model(each))
        assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_the_operators_take_what_the_pack_operator_makes(device, dtype):
    codes = torch.randint(0, 16, (2, 77, 24), device=device).char() - 8 * (dtype == "int4")
    a = torch.randint(-3, 4, (6, 77), device=device).half()
    scales, zeros = 2.0 ** torch.randint(-2, 1, (2, 3, 24)).to(device), codes[:, :3]
    by_row = [each.repeat_interleave(32, 1)[:, :77] for each in (zeros, scales)]
    products = a.float() @ ((codes - by_row[0]) * by_row[1])
    packed, shared = (
        OPERATORS.pack(codes, dtype=dtype),
        {"weight_dtype": dtype, "out_dtype": torch.float32},
    )
    arguments = {"scale_b": scales[0], "zero_point_b": zeros[0], "block_b": (32, 1), **shared}
    assert torch.equal(OPERATORS.gemm(a, packed[0], **arguments), products[0])
    torch.library.opcheck(OPERATORS.gemm.default, (a, packed[0]), arguments)
    torch.library.opcheck(OPERATORS.pack.default, (codes,), {"dtype": dtype})

    ends = torch.tensor([2, 6], device=device)
    arguments |= {"scale_b": scales, "zero_point_b": zeros}
    wanted = torch.cat([products[0, :2], products[1, 2:]])
    assert torch.equal(OPERATORS.grouped_gemm(a, packed, ends, **arguments), wanted)
    parts = dict(
        zip(
            ("scale_gate", "scale_up", "zero_point_gate", "zero_point_up"),
            (*scales, *zeros),
            strict=True,
        )
    )
    y = OPERATORS.gated_gemm(a, *packed, **parts, block_w=(32, 1), activation="relu", **shared)
    assert torch.equal(y, products[0].relu() * products[1])


@pytest.mark.parametrize("block", [(1, 128), (128, 1), (128, 128)])
def test_the_quantize_operators_fake_has_its_strides(device, block):
    x = torch.randn(2, 130, 260, device=device)
    for each in (x, x.mT):
        torch.library.opcheck(OPERATORS.quantize.default, (each,), {"block": block})


def test_the_pack_operator_refuses_bad_codes():
    with pytest.raises(pycutlass.Error, match="those of int4 run from -8 to 7"):
        OPERATORS.pack(torch.full((4, 4), 8, dtype=torch.int8))
    with pytest.raises(pycutlass.Error, match="must be an int8 or uint8 matrix"):
        OPERATORS.pack(torch.ones(4, 4))
