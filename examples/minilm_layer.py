"""Run a linear layer of all-MiniLM-L6-v2 in int8, on the model's own embeddings.

    pip install '.[examples]'
    python examples/minilm_layer.py [MODEL_NAME_OR_FOLDER]

The weights get a scale for each output channel, and the embeddings one for each token. The exit
code is 1 if a result is wrong, 2 if the model cannot be read, and 3 if the kernel cannot run here.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

import pycutlass

Array = NDArray[Any]

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYER = "encoder.layer.0.attention.self.query"  # its input really is the embeddings
MOST_QUANTISATION_ERROR = 0.03
MOST_EPILOGUE_ERROR = 1e-6  # a few float32 roundings
SENTENCES = (
    "A man is playing a guitar on the station platform.",
    "The river froze early that year, and the ferry stopped running in November.",
    "How do I reset the password for my bank account?",
    "Integer products are exact, so a single wrong bit can be found.",
    "She planted tomatoes, basil and three rows of beans behind the shed.",
    "The committee postponed its vote until the audit was complete.",
    "Saturn's rings are made mostly of ice.",
    "Add 250 grams of flour, then knead the dough for ten minutes.",
    "The goalkeeper saved two penalties in the final.",
    "Trains to the airport leave every twelve minutes from platform 4.",
)


class Layer(NamedTuple):
    inputs: Array  # (tokens, in features)
    weight: Array  # (out features, in features), as PyTorch stores it
    bias: Array


def model_file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def load_layer(model: str) -> Layer:
    """The layer, and its input: BERT's embeddings of the sentences."""
    from tokenizers import Tokenizer

    config = json.loads(model_file(model, "config.json").read_bytes())
    tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json")))
    encodings = [tokenizer.encode(sentence) for sentence in SENTENCES]
    sentences = [np.compress(each.attention_mask, each.ids) for each in encodings]  # no padding
    tokens = np.concatenate(sentences)
    positions = np.concatenate([np.arange(len(sentence)) for sentence in sentences])

    with safe_open(model_file(model, "model.safetensors"), framework="numpy") as weights:

        def tensor(name: str) -> Array:
            return np.asarray(weights.get_tensor(name), np.float32)

        summed = (
            tensor("embeddings.word_embeddings.weight")[tokens]
            + tensor("embeddings.position_embeddings.weight")[positions]
            + tensor("embeddings.token_type_embeddings.weight")[0]
        )
        deviation = np.sqrt(summed.var(axis=1, keepdims=True) + config["layer_norm_eps"])
        normal = (summed - summed.mean(axis=1, keepdims=True)) / deviation
        gain, shift = (tensor(f"embeddings.LayerNorm.{part}") for part in ("weight", "bias"))
        return Layer(normal * gain + shift, tensor(f"{LAYER}.weight"), tensor(f"{LAYER}.bias"))


def quantise_rows(matrix: Array) -> tuple[Array, Array]:
    """int8 values and a scale for each row, whose product is close to the matrix."""
    largest = np.abs(matrix).max(axis=1)
    scales = np.where(largest > 0, largest / 127, 1).astype(np.float32)
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def relative_error(result: Array, truth: Array) -> float:
    return float(np.linalg.norm(result - truth) / np.linalg.norm(truth))


def run_layer(layer: Layer, kernel: str, device: str | None) -> bool:
    """Print the comparisons, and return whether they all hold."""
    x, x_scales = quantise_rows(layer.inputs)
    w, w_scales = quantise_rows(layer.weight)

    product = pycutlass.plan(x, w.T, kernel=kernel, device=device)
    sums = product(x, w.T)
    # One kernel multiplies, dequantises and adds the bias.
    y = pycutlass.gemm(
        x, w.T, scale_a=x_scales, scale_b=w_scales, bias=layer.bias, kernel=kernel, device=device
    )

    exact_sums = x.astype(np.int64) @ w.T.astype(np.int64)
    wrong_sums = int(np.count_nonzero(sums != exact_sums))
    epilogue_error = relative_error(y, exact_sums * x_scales[:, None] * w_scales + layer.bias)
    in_float32 = layer.inputs @ layer.weight.T + layer.bias
    error = relative_error(y, in_float32)

    print(f"layer        {LAYER}, {w.shape[1]} -> {w.shape[0]}, on {len(x)} tokens")
    print(f"kernel       {product.kernel} on {product.device}")
    print(f"int32 sums   {wrong_sums:,} of {sums.size:,} differ from NumPy's int64 product")
    print(f"epilogue     {epilogue_error:.1e} relative error beside the same formula in float64")
    print(f"dequantised  {error:.2%} relative error beside the float32 layer")
    print(f"first token  float32 {' '.join(f'{value:8.4f}' for value in in_float32[0, :6])}")
    print(f"             int8    {' '.join(f'{value:8.4f}' for value in y[0, :6])}")
    return (
        wrong_sums == 0
        and epilogue_error <= MOST_EPILOGUE_ERROR
        and error <= MOST_QUANTISATION_ERROR
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help="a name, or a folder")
    parser.add_argument("--kernel", default="wgmma", help="wgmma (the default), mma or simt")
    parser.add_argument("--device", help="cuda, cuda:N or emulator")
    arguments = parser.parse_args()
    try:
        layer = load_layer(arguments.model)
    except ImportError as error:
        print(f"error: {error}; run: pip install '.[examples]'", file=sys.stderr)
        return 3
    except Exception as error:  # tokenizers raises nothing narrower
        reason = " ".join(str(error).split())
        print(f"error: cannot read the model {arguments.model}: {reason}", file=sys.stderr)
        return 2
    try:
        passed = run_layer(layer, arguments.kernel, arguments.device)
    except pycutlass.Error as error:
        print(f"error: {error}", file=sys.stderr)
        if isinstance(error, ValueError) and arguments.kernel == "wgmma":
            print("Without Hopper, pass --kernel mma or --kernel simt.", file=sys.stderr)
        return 3
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
