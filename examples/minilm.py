"""Convert all-MiniLM-L6-v2 to int8, and compare its sentence embeddings and time with float16's.

    pip install '.[torch-examples]'
    python examples/minilm.py [MODEL_NAME_OR_FOLDER]

The exit code is 1 if an embedding's cosine to float32's is under 0.99, 2 if the model cannot be
read, and 3 if it cannot run here.
"""

import sys
from typing import Any

import torch
from minilm_layer import DEFAULT_MODEL, SENTENCES
from model_comparison import DEVICE, batch_of, float16_and_int8, print_times, run_example

LEAST_COSINE = 0.99
DEFAULT_BATCH = 256


def load(name: str) -> tuple[Any, Any]:
    """The model, and the sentences' tokens."""
    from transformers import AutoModel, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(name)(list(SENTENCES), padding=True, return_tensors="pt")
    model = AutoModel.from_pretrained(name, dtype=torch.float32, attn_implementation="sdpa")
    return model.eval(), tokens


def compare(loaded: tuple[Any, Any], batch: int) -> bool:
    model, tokens = loaded
    ids = batch_of(tokens["input_ids"], batch)
    is_word = batch_of(tokens["attention_mask"], batch).bool()
    # Given a mask of two dimensions, transformers may read it on the host, which no graph can do.
    mask = is_word[:, None, None, :].expand(-1, 1, ids.shape[1], -1)

    def embed(model: Any) -> Any:
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        sums = (states.float() * is_word[..., None]).sum(dim=1)
        return torch.nn.functional.normalize(sums, dim=1)

    models = float16_and_int8(model.to(DEVICE))
    reference = embed(model)
    cosines = {name: (embed(each) * reference).sum(dim=1) for name, each in models.items()}
    print(f"cosine       to float32's embeddings of {len(SENTENCES)} sentences")
    for name, values in cosines.items():
        print(f"  {name:10} least {values.min():.5f}, mean {values[: len(SENTENCES)].mean():.5f}")
    print_times(models, embed, f"{ids.shape[0]} sentences of {ids.shape[1]} tokens")
    return bool(cosines["int8"].min() >= LEAST_COSINE)


if __name__ == "__main__":
    sys.exit(run_example(__doc__, DEFAULT_MODEL, DEFAULT_BATCH, load, compare))
