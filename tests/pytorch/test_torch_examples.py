"""The PyTorch examples, on tiny models. Those of real models need the torch-examples extra."""

import json
import re
import runpy
import sys

import pytest
from support import ROOT

import pycutlass

torch = pytest.importorskip("torch")

from safetensors.torch import load, save_file  # noqa: E402

SMALL_MLP = ("--width", "256", "--hidden", "256", "--tokens", "16")


@pytest.fixture
def run(device, monkeypatch, capsys):
    """An example's exit code, and what it printed."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.delitem(sys.modules, "model_comparison", raising=False)  # it picks the device
    for flag in ("allow_tf32", "benchmark"):
        monkeypatch.setattr(torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        return ending.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def mlp():
    return "llama_mlp.py", *SMALL_MLP


@pytest.fixture
def bert(tmp_path):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "."]
    tokenizer = transformers.BertTokenizer(vocab={word: words.index(word) for word in words})
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    config.initializer_range = 0.2  # or the residuals would hide what the layers do
    transformers.BertModel(config).save_pretrained(tmp_path)
    return "minilm.py", tmp_path


@pytest.fixture
def resnet(tmp_path):
    timm = pytest.importorskip("timm")
    pytest.importorskip("skimage")
    sizes = {"layers": [1, 1, 1, 1], "channels": [16, 16, 16, 16], "num_classes": 16}
    model = timm.create_model("resnet18", **sizes)
    torch.nn.init.normal_(model.fc.weight, std=10)  # or every class would tie
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "model_args": sizes, "num_classes": 16}
    config["pretrained_cfg"] = {"input_size": [3, 32, 32], "num_classes": 16}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return "resnet18.py", tmp_path


@pytest.fixture(params=["mlp", "bert", "resnet"])
def command(request):
    return request.getfixturevalue(request.param)


def test_example_passes_and_is_timed_only_on_a_gpu(run, command, device):
    code, printed = run(*command)
    assert code == 0 and printed.count("passed") == 1, printed
    assert ("16's speed" in printed) == (device == "cuda")


def test_wrong_products_exit_1(run, command, monkeypatch):
    forward = pycutlass.torch.Linear.forward
    monkeypatch.setattr(pycutlass.torch.Linear, "forward", lambda self, x: -forward(self, x))
    code, printed = run(*command)
    assert code == 1 and "FAILED" in printed, printed


def test_a_mean_logit_does_not_hide_resnets_error(run, resnet):
    def int8_errors():
        line = re.search(r"int8 +(\S+)% to (\S+)% relative", run(*resnet)[1])
        return [float(each) for each in line.groups()]

    before, path = int8_errors(), resnet[1] / "model.safetensors"
    state = load(path.read_bytes())
    state["fc.bias"] += 50
    save_file(state, path)
    assert all(after > 0.8 * each > 0 for after, each in zip(int8_errors(), before, strict=True))


def test_damaged_model_exits_2(run, bert):
    (bert[1] / "model.safetensors").write_bytes(b"cut short")
    code, printed = run(*bert)
    assert code == 2 and "cannot read the model" in printed


def test_chat_answers_saves_and_reloads(run, tmp_path, monkeypatch):
    transformers, models = pytest.importorskip("transformers"), pytest.importorskip("tiny_models")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{each}" for each in range(27))]
    tokenizer = transformers.BertTokenizer(vocab={word: words.index(word) for word in words})
    tokenizer.chat_template = "{{ messages[0].content }}"
    for part in (tokenizer, models.tiny()):
        part.save_pretrained(tmp_path / "float")
    command = "chat.py", tmp_path / "float", "--tokens", 2, "--prompt", "w1 w2"
    code, printed = run(*command, "--scheme", "w4a16", "--save", tmp_path / "saved")
    assert code == 0 and re.search(r"answer +w\d", printed), printed
    assert "pack-quantized" in (tmp_path / "saved" / "config.json").read_text()
    assert run(*command, "--scheme", "w2")[0] == run(*command, "--save", tmp_path)[0] == 2
    forward = pycutlass.torch.Linear.forward
    monkeypatch.setattr(pycutlass.torch.Linear, "forward", lambda *it: forward(*it).normal_())
    assert run(*command)[0] == 1
