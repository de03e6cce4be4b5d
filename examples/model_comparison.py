"""What the model examples share: the command line, and a model in three precisions."""

import argparse
import copy
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from graph_timing import NOT_TIMED, race

import pycutlass
import pycutlass.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def float16_and_int8(model: Any) -> dict[str, Any]:
    """Two copies of a float32 model. Between its int8 layers, the second is float16 too."""
    quantised = copy.deepcopy(model)
    print(f"layers       {pycutlass.torch.convert(quantised)}")
    return {"float16": copy.deepcopy(model).half(), "int8": quantised.half()}


def batch_of(samples: Any, size: int) -> Any:
    """On a GPU, the samples repeated until there are enough to time. They all come first."""
    count = max(size, len(samples)) if DEVICE == "cuda" else len(samples)
    return samples[torch.arange(count) % len(samples)].to(DEVICE)


def print_times(models: Mapping[str, Any], run: Callable[[Any], object], batch: str) -> None:
    if DEVICE != "cuda":
        print(f"time         {NOT_TIMED}")
        return
    seconds = race({name: partial(run, model) for name, model in models.items()})
    print(f"time         {batch} on {torch.cuda.get_device_name()}, as a CUDA graph")
    for name, time in seconds.items():
        print(f"  {name:10} {time * 1e3:.3f} ms, {seconds['float16'] / time:.2f} x float16's speed")


def run_example(
    description: str,
    default_model: str,
    default_batch: int,
    load: Callable[[str], Any],
    compare: Callable[[Any, int], bool],
) -> int:
    """Load the model that the command line names, compare, and return the exit code."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default=default_model, help="a name, or a folder")
    parser.add_argument("--batch", type=int, default=default_batch, help="its size on a GPU")
    arguments = parser.parse_args()
    try:
        loaded = load(arguments.model)
    except ImportError as error:
        print(f"error: {error}; run: pip install '.[torch-examples]'", file=sys.stderr)
        return 3
    except Exception as error:  # the hub, the tokenizer and safetensors share no narrower base
        reason = " ".join(str(error).split())
        print(f"error: cannot read the model {arguments.model}: {reason}", file=sys.stderr)
        return 2
    torch.backends.cudnn.allow_tf32 = False  # the reference must be true float32
    try:
        with torch.no_grad():
            passed = compare(loaded, arguments.batch)
    except pycutlass.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 3
    print("passed" if passed else "FAILED")
    return 0 if passed else 1
