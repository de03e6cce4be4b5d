"""Race an int8 MLP of Llama-3-8B's size against PyTorch's compiled bfloat16.

    pip install '.[torch]'
    python examples/llama_mlp.py

The int8 time includes quantising the input and the hidden values. Weights and inputs are random.
Without a GPU, pass small sizes: --width 256 --hidden 512 --tokens 16. The exit code is 1 if the
result is too far from float32's, and 3 if it cannot run here.
"""

import argparse
import sys
from typing import Any

import torch
from graph_timing import NOT_TIMED, race
from torch.nn.functional import linear, silu

import pycutlass
from pycutlass.torch import GatedMLP, Linear

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MOST_ERROR = 0.06  # rounding the hidden values, whose tails are long, makes most of it
LAYERS = 3  # run one after another, so that each finds the others' weights in L2, never its own


def float_mlp(x: Any, gate: Any, up: Any, down: Any) -> Any:
    return linear(silu(linear(x, gate)) * linear(x, up), down)


def random_mlp(width: int, hidden: int) -> tuple[list[Any], GatedMLP]:
    """Its weights in bfloat16, and the same in int8."""
    layers = [
        torch.nn.Linear(inputs, outputs, bias=False, device=DEVICE, dtype=torch.bfloat16)
        for inputs, outputs in ((width, hidden), (width, hidden), (hidden, width))
    ]
    for layer in layers:
        torch.nn.init.normal_(layer.weight, std=0.02)
    gate, up, down = map(Linear.from_float, layers)
    return [layer.weight.detach() for layer in layers], GatedMLP(gate, up, down)


def compare(x: Any, mlps: list[tuple[list[Any], GatedMLP]], bfloat16_mlp: Any) -> bool:
    weights, int8_mlp = mlps[0]
    reference = float_mlp(x.float(), *(weight.float() for weight in weights))
    results = {"int8": int8_mlp(x), "bfloat16": bfloat16_mlp(x, *weights)}
    errors = {
        name: ((result - reference).norm(dim=1) / reference.norm(dim=1))
        for name, result in results.items()
    }
    print(f"{len(x):,} tokens")
    for name, error in errors.items():
        print(f"  {name:9} error beside float32: mean {error.mean():.2%}, worst {error.max():.2%}")
    if DEVICE == "cuda":
        seconds = race(
            {
                "bfloat16": lambda: [bfloat16_mlp(x, *weights) for weights, _ in mlps],
                "int8": lambda: [int8_mlp(x) for _, int8_mlp in mlps],
            }
        )
        for name, time in seconds.items():
            speed = seconds["bfloat16"] / time
            print(f"  {name:9} {time / len(mlps) * 1e6:,.1f} us, {speed:.2f} x bfloat16's speed")
    else:
        print(f"  time      {NOT_TIMED}")
    return bool(errors["int8"].mean() <= MOST_ERROR and errors["int8"].max() <= 2 * MOST_ERROR)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--width", type=positive, default=4096)
    parser.add_argument("--hidden", type=positive, default=14336)
    parser.add_argument("--tokens", type=positive, nargs="+", default=[16, 4096])
    arguments = parser.parse_args()
    on_gpu = DEVICE == "cuda"
    place = torch.cuda.get_device_name() if on_gpu else "the emulator"
    print(f"{arguments.width} -> {arguments.hidden} -> {arguments.width} on {place}")
    torch.manual_seed(0)
    bfloat16_mlp = torch.compile(float_mlp, fullgraph=True, dynamic=False) if on_gpu else float_mlp
    passed = True
    try:
        mlps = [
            random_mlp(arguments.width, arguments.hidden) for _ in range(LAYERS if on_gpu else 1)
        ]
        for tokens in arguments.tokens:
            x = torch.randn(tokens, arguments.width, dtype=torch.bfloat16, device=DEVICE)
            passed &= compare(x, mlps, bfloat16_mlp)
    except pycutlass.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 3
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
