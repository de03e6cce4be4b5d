"""Qwen3-30B-A3B's expert layer in "fp8-block", beside transformers' fastest form in bfloat16.

python -m benchmarks.experts_speed [--profile]

Weights are random. Each form of the whole layer, with its router, is replayed from a CUDA graph,
both as it is and compiled. A form that cannot run that way is named and left out.
"""

import copy
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import pycutlass.torch
from benchmarks.clock import Work, compiled, in_a_graph, race, seconds

_SIZES = {"hidden_size": 2048, "moe_intermediate_size": 768}
_SIZES |= {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True}
_TOKENS = (16, 4096)
_MOST_BATCHED_TOKENS = 64  # batched_mm copies a weight for each token


def graphs(block: Any, x: Any, name: str) -> Iterator[tuple[str, Work]]:
    for suffix, capture in (("", in_a_graph), (", compiled", compiled)):
        try:
            yield name + suffix, capture(block, x)
        except RuntimeError as error:
            print(f"{name}{suffix} cannot run: {str(error).splitlines()[0]}", file=sys.stderr)


def fastest(works: dict[str, Work]) -> str:
    return min(works, key=lambda name: min(seconds(works[name], 20) for _ in range(3)))


def print_profile(work: Work) -> None:
    with torch.profiler.profile() as profile:
        seconds(work, 10)
    for event in profile.key_averages():
        if event.device_time_total:
            print(f"  {event.device_time_total / 10:7.1f} µs  {event.key[:90]}")


def main(shows_profile: bool) -> None:
    config = transformers.Qwen3MoeConfig(**_SIZES)
    with torch.device("cuda"):
        theirs = Qwen3MoeSparseMoeBlock(config).bfloat16()
    for parameter in theirs.parameters():
        parameter.normal_(std=0.02)
    pycutlass.torch.convert(ours := copy.deepcopy(theirs), scheme="fp8-block")
    print(
        f"| Tokens, on an {torch.cuda.get_device_name()} | Ratio | Times | Forms |\n{'|---' * 4}|"
    )
    for tokens in _TOKENS:
        x = torch.randn(1, tokens, config.hidden_size, dtype=torch.bfloat16, device="cuda")
        their_works: dict[str, Work] = {}
        for form in ("grouped_mm", *["batched_mm"] * (tokens <= _MOST_BATCHED_TOKENS)):
            config._experts_implementation = form
            their_works.update(graphs(theirs, x, form))
        sides = their_works, dict(graphs(ours, x, "fp8-block"))
        names = [fastest(works) for works in sides]
        best = [works[name] for works, name in zip(sides, names, strict=True)]
        print(f"| {' | '.join(race(str(tokens), best, repeats=20))} | {'; '.join(names)} |")
        for work in best * shows_profile:
            print_profile(work)


if __name__ == "__main__":
    with torch.no_grad():
        main("--profile" in sys.argv[1:])
