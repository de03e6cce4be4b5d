"""No call waits for a compiler after `warm_up`, nor for more than its own kernels before it."""

import threading
from dataclasses import replace

import pytest

import pycutlass

torch = pytest.importorskip("torch")

from cards import CARDS  # noqa: E402
from torch import nn  # noqa: E402

from pycutlass.ops.call import forget_calls  # noqa: E402
from pycutlass.runtime.compiling import BACKGROUND, BACKGROUND_VARIABLE  # noqa: E402
from pycutlass.runtime.driver import Launch  # noqa: E402
from pycutlass.torch import GatedMLP, Linear, convert, warm_up  # noqa: E402
from pycutlass.torch.running import _compiled_ahead  # noqa: E402


class Nothing(Launch):
    def fixed(self, parameters, stream):
        return lambda: 0


@pytest.fixture
def card(emulated_gpu, emulator, monkeypatch):
    """An H100 that compiles and launches nothing. It notes what it was asked to, and by whom."""
    compiled, loaded = {}, set()

    def precompile(source):
        compiled.setdefault(source, threading.current_thread().name)

    def prepare(source, blocks, starts_early=True):
        loaded.add(source)
        return Nothing()

    monkeypatch.setattr(emulator, "info", replace(CARDS["sm_90a"], label="a test's card"))
    for method in (precompile, prepare):
        monkeypatch.setattr(emulator, method.__name__, method)
    monkeypatch.setattr(emulator, "has_loaded", loaded.__contains__)
    _compiled_ahead.clear()
    pycutlass.ops.quantize._lowered.cache_clear()
    yield compiled, loaded
    BACKGROUND.stop()
    BACKGROUND._taken.clear()
    for cache in ("_lowered", "_prepared"):
        getattr(pycutlass.ops.quantize, cache).cache_clear()
    pycutlass.torch.recording._lowered_fold.cache_clear()
    forget_calls()


def transformer():
    mlp = GatedMLP(Linear(1024, 2816), Linear(1024, 2816), Linear(2816, 1024))
    return nn.Sequential(nn.LayerNorm(1024), Linear(1024, 1024, bias=False), mlp).bfloat16()


ROWS = (1, 2, 17, 64, 100, 333, 1025, 2500, 9000, 40_000)


def run_at_many_rows(model):
    with torch.no_grad():
        for rows in ROWS:
            model[1:](torch.empty(1, rows, 1024, dtype=torch.bfloat16))


def test_after_warm_up_no_number_of_tokens_needs_a_new_kernel(card, capsys):
    compiled, loaded = card
    warm_up(model := transformer())
    ready = set(loaded)
    assert ready == set(compiled) and 10 < len(ready) <= 3 * 16 + 2
    assert f"{len(ready)}/{len(ready)}" in capsys.readouterr().err
    run_at_many_rows(model)
    assert loaded == ready


def test_a_first_call_loads_its_own_kernels_and_the_rest_compile_behind_it(card, monkeypatch):
    monkeypatch.setenv(BACKGROUND_VARIABLE, "2")
    (compiled, loaded), model = card, transformer()
    model[1:](torch.empty(1, 1024, dtype=torch.bfloat16))
    own = set(loaded)
    for thread in list(BACKGROUND._threads):
        thread.join()
    others = compiled.keys() - own
    assert len(own) <= 6 < len(others) and {compiled[k] for k in others} == {"pycutlass-compile"}
    run_at_many_rows(model)
    assert loaded <= own | others


def test_convolutions_need_an_example_and_norms_do_not_learn_from_it(card):
    model = nn.Sequential(nn.Conv2d(64, 128, 3), nn.BatchNorm2d(128), nn.Conv2d(128, 64, 1))
    convert(model)
    with pytest.raises(pycutlass.Error, match="pass an example"):
        warm_up(model)
    images = torch.empty(70, 64, 30, 30).contiguous(memory_format=torch.channels_last)
    warm_up(model, images[:2])
    assert model.training and model[1].num_batches_tracked == 0
    ready = set(card[1])
    with torch.no_grad():
        for batch in (1, 5, 70):
            model.eval()(images[:batch])
    assert card[1] == ready


def test_a_model_of_int8_layers_alone_is_warmed_in_the_type_that_it_was_given(card):
    convert(model := nn.Sequential(nn.Linear(256, 256)))
    warm_up(model.half())
    ready = set(card[1])
    model(torch.empty(77, 256, dtype=torch.float16))
    assert card[1] == ready


def test_only_modules_are_warmed_up():
    with pytest.raises(pycutlass.Error, match="model has type list"):
        warm_up([])


def test_a_gpu_runs_a_warmed_layer_without_loading(cuda, gpu, monkeypatch):
    monkeypatch.setenv(BACKGROUND_VARIABLE, "4")
    float_layer = nn.Linear(512, 256, device=cuda, dtype=torch.bfloat16)
    layer, x = Linear.from_float(float_layer), torch.randn(3000, 512, device=cuda).bfloat16()
    first = layer(x[:7])
    warm_up(layer)
    monkeypatch.setattr(gpu, "precompile", None)
    for rows in (1, 7, 65, 500, 3000):
        assert (layer(x[:rows]) - float_layer(x[:rows])).abs().max() < 0.06
    assert torch.equal(layer(x[:7]), first)
