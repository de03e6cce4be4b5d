"""The README's table: 16-bit PyTorch's time over a converted model's, run the same way.

python -m benchmarks.whole_models [llama] [llama_w4a16] [bert] [vit] [resnet]

It needs the torch-examples extra and a GPU with 40 GB. Weights are random: nothing is downloaded.
Both models are in one process and take turns, and times are by the wall clock.
"""

import copy
import gc
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random
from typing import Any

import timm
import torch
import transformers

import pycutlass.torch
from benchmarks.clock import Row, Work, compiled, race, seconds
from pycutlass.runtime.disk_cache import cache_folder

LLAMA_3_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
PROMPT_TOKENS, _NEW_TOKENS, _CACHE_TOKENS = 128, 16, 256
_LENGTHS, _LONGEST = 60, 2000


def with_converted(build: Callable[[], Any]) -> tuple[Any, Any]:
    with torch.device("cuda"):
        theirs = build().bfloat16().eval()
    pycutlass.torch.convert(ours := copy.deepcopy(theirs))
    return theirs, ours


def random_llama(sizes: dict[str, Any]) -> Any:
    config = transformers.LlamaConfig(**sizes)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def random_tokens(model: Any, batch: int, length: int) -> Any:
    return torch.randint(model.config.vocab_size, (batch, length), device="cuda")


def llama() -> Iterator[Row]:
    theirs = random_llama(LLAMA_3_8B)
    yield converted_in_place(ours := copy.deepcopy(theirs))
    yield cold_warm_up(ours)

    tokens = partial(random_tokens, theirs)
    yield from prefill(theirs, ours, tokens)
    options = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "do_sample": False}
    for batch in (1, 32):
        prompt = tokens(batch, 16)
        works = [
            partial(each.generate, prompt, **options, pad_token_id=0) for each in (theirs, ours)
        ]
        yield race(f"Llama-3-8B, eager `generate`, batch {batch}", works, repeats=1, rounds=5)
    for batch in (1, 32):
        prompt = tokens(batch, PROMPT_TOKENS)
        steps = [decode_step(each, prompt) for each in (theirs, ours)]
        yield race(f"Llama-3-8B, compiled decode step with a static cache, batch {batch}", steps, 2)


def llama_w4a16() -> Iterator[Row]:
    theirs = random_llama(LLAMA_3_8B)
    pycutlass.torch.convert(ours := copy.deepcopy(theirs), scheme="w4a16")
    prompt = random_tokens(theirs, 1, PROMPT_TOKENS)
    steps = [decode_step(each, prompt) for each in (theirs, ours)]
    yield race("Llama-3-8B in w4a16, compiled decode step with a static cache, batch 1", steps, 2)


def converted_in_place(model: Any) -> Row:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    pycutlass.torch.convert(model)
    extra = (torch.cuda.max_memory_allocated() - before) / 2**20
    return "Llama-3-8B, `convert`'s peak memory above the float model's", "", f"{extra:,.0f} MiB"


def cold_warm_up(model: Any) -> Row:
    usual = cache_folder()
    with tempfile.TemporaryDirectory() as os.environ["PYCUTLASS_CACHE_DIR"]:
        taken = seconds(partial(pycutlass.torch.warm_up, model))
    os.environ["PYCUTLASS_CACHE_DIR"] = str(usual)
    cores = len(os.sched_getaffinity(0))
    return f"Llama-3-8B, `warm_up` from an empty cache on {cores} cores", "", f"{taken:.1f} s"


def cached_kernels() -> int:
    return len(list(cache_folder().glob("portable/*")))


def prefill(theirs: Any, ours: Any, tokens: Callable[[int, int], Any]) -> Iterator[Row]:
    """Ours meets each length for the first time.

    PyTorch's has one untimed turn, or it would pay for the plans that both models' attention uses.
    """
    for model in (theirs, ours):
        model(tokens(1, _LONGEST + 1))  # PyTorch's allocator now has room for any
    times, kernels = [], cached_kernels()
    gc.collect()
    for length in Random(0).sample(range(1, _LONGEST + 1), _LENGTHS):
        prompt = tokens(1, length)
        theirs(prompt)
        times.append([seconds(partial(model, prompt)) for model in (theirs, ours)])
    title = f"Llama-3-8B, eager prefill at {_LENGTHS} new lengths up to {_LONGEST:,}"
    title += f", with {cached_kernels() - kernels} compiles"
    totals = [sum(column) for column in zip(*times, strict=True)]
    slowest = [max(column) for column in zip(*times, strict=True)]
    worst = min(times, key=lambda pair: pair[0] / pair[1])
    for part, (their_time, our_time) in (
        ("the total", totals),
        ("the slowest", slowest),
        ("the lowest ratio", worst),
    ):
        both = f"{1e3 * their_time:,.1f} ms; {1e3 * our_time:,.1f} ms"
        yield f"{title}: {part}", f"{their_time / our_time:.2f}", both


def decode_step(model: Any, prompt: Any, prepare: Callable[..., Work] = compiled) -> Work:
    cache = transformers.StaticCache(model.config, max_cache_len=_CACHE_TOKENS)
    model(prompt, past_key_values=cache)
    return prepare(model, prompt[:, -1:].clone(), past_key_values=cache)


def eager_and_compiled(title: str, models: Sequence[Any], inputs: Any) -> Iterator[Row]:
    pycutlass.torch.warm_up(models[1], inputs)
    yield race(f"{title}, eager", [partial(model, inputs) for model in models])
    yield race(f"{title}, compiled in a graph", [compiled(model, inputs) for model in models])


def bert() -> Iterator[Row]:
    models = with_converted(lambda: transformers.BertModel(transformers.BertConfig()))
    tokens = random_tokens(models[0], 64, 128)
    yield from eager_and_compiled("BERT-base, 64 sequences of 128", models, tokens)


def images() -> Any:
    return torch.randn(128, 3, 224, 224, device="cuda", dtype=torch.bfloat16)


def vit() -> Iterator[Row]:
    models = with_converted(partial(timm.create_model, "vit_base_patch16_224"))
    yield from eager_and_compiled("ViT-B, batch 128", models, images())


def resnet() -> Iterator[Row]:
    # timm starts each block's last norm at zero, and zeros would flatter both.
    models = with_converted(partial(timm.create_model, "resnet50", zero_init_last=False))
    pycutlass.torch.warm_up(models[1], batch := images())
    works = [partial(model, batch) for model in models]
    yield race("ResNet-50, batch 128, channels first, eager", works)
    models = tuple(model.to(memory_format=torch.channels_last) for model in models)
    batch = batch.contiguous(memory_format=torch.channels_last)
    yield from eager_and_compiled("ResNet-50, batch 128, channels last", models, batch)


def main(names: Sequence[str]) -> None:
    models = {model.__name__: model for model in (llama, llama_w4a16, bert, vit, resnet)}
    if not set(names) <= models.keys():
        sys.exit(f"choose among {', '.join(models)}")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    print(f"| Work, on an {torch.cuda.get_device_name()} | Ratio | bfloat16; ours |\n|---|---|---|")
    for name in names or models:
        for row in models[name]():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main(sys.argv[1:])
