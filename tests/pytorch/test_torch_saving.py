"""A converted model's state_dict, through files."""

from pathlib import Path

import pytest

import pycutlass

torch = pytest.importorskip("torch")

from safetensors.torch import load_file, save_file  # noqa: E402
from torch import nn  # noqa: E402

from pycutlass.torch import convert  # noqa: E402

# Users have files like these, so they must load for ever: never regenerate them.
SAMPLE = Path(__file__).parent / "samples" / "layers-v1.safetensors"
PICKLED = SAMPLE.with_name("model-v1.pt")


def float_model():
    return nn.Sequential(nn.Conv2d(16, 16, (3, 2)), nn.Flatten(), nn.Linear(32, 16))


def int8_model():
    model = float_model()
    convert(model)
    return model


@pytest.mark.parametrize(("save", "load"), [(torch.save, torch.load), (save_file, load_file)])
@pytest.mark.parametrize("assign", [False, True])
def test_state_dict_round_trips(tmp_path, save, load, assign):
    saved, loaded = int8_model(), int8_model()
    save(saved.half().to(memory_format=torch.channels_last).state_dict(), tmp_path / "model")
    (loaded.to("meta") if assign else loaded).load_state_dict(
        load(tmp_path / "model"), assign=assign
    )
    x = torch.randn(6, 16, 3, 3)
    assert torch.equal(loaded(x), saved(x))


def test_stored_sample_gives_its_float_models_answer():
    state = load_file(SAMPLE)
    x, answer = state.pop("input"), state.pop("float_answer")
    model = int8_model()
    model.load_state_dict(state)
    torch.testing.assert_close(model(x), answer, rtol=0, atol=0.02)


def test_a_pickled_model_of_every_layer_gives_the_answer_that_it_gave_when_saved():
    saved = torch.load(PICKLED, weights_only=False)
    assert [type(layer).__name__ for layer in saved["model"]] == [
        *("Conv2d", "Flatten", "Linear", "GatedMLP")
    ]
    torch.testing.assert_close(saved["model"](saved["input"]), saved["answer"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state | {"0.format_version": torch.tensor(2)}, "format_version is 2"),
        (lambda state: state | {"0.weight_scale": torch.ones(16).half()}, "without converting"),
        (lambda state: float_model().state_dict(), "before converting the model"),
    ],
)
def test_wrong_state_is_refused_even_when_not_strict(change, message):
    model = int8_model()
    before = model[0].weight_int8.clone()
    with pytest.raises(pycutlass.Error, match=message):
        model.load_state_dict(change(load_file(SAMPLE)), strict=False)
    assert torch.equal(model[0].weight_int8, before)
