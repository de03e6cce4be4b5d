"""Cluster all-MiniLM-L6-v2's word embeddings by k-means, with no matrix of distances in memory.

    pip install '.[examples]'
    python examples/kmeans.py [MODEL_NAME_OR_FOLDER] [--words 4000] [--clusters 100]

The exit code is 1 if a word is not with its nearest centre, 2 if the model cannot be read, and 3 if
the kernel cannot run here.
"""

import argparse
import sys

import numpy as np
from minilm_layer import DEFAULT_MODEL, Array, model_file
from safetensors import safe_open

import pycutlass

MOST_STEPS, SHOWN_CLUSTERS, SHOWN_WORDS = 20, 12, 8
MOST_ERROR = 1e-5  # of a squared distance between unit vectors


def nearest(points: Array, centres: Array) -> tuple[Array, Array]:
    """For each point, its centre and its squared distance from it."""
    own, norms = (points * points).sum(axis=1), (centres * centres).sum(axis=1)

    def epilogue(y: Array) -> tuple[Array, Array]:
        distances = own[:, None] + norms - 2 * y
        return distances.argmin(axis=-1), distances.min(axis=-1)

    labels, distances = pycutlass.gemm(points, centres.T, epilogue=epilogue)
    return labels, distances


def k_means(points: Array, count: int) -> tuple[Array, Array, Array]:
    """Lloyd's algorithm: the centres, and what `nearest` says of them."""
    centres = np.random.default_rng(0).choice(points, count, replace=False)
    labels, distances = nearest(points, centres)
    for step in range(1, MOST_STEPS + 1):
        for cluster in np.unique(labels):
            centres[cluster] = points[labels == cluster].mean(axis=0)
        before, (labels, distances) = labels, nearest(points, centres)
        moved = (labels != before).sum()
        print(f"step {step:2}: mean squared distance {distances.mean():.4f}, {moved} words moved")
        if not moved:
            break
    return centres, labels, distances


def load_words(model: str, count: int) -> tuple[Array, Array]:
    """The commonest whole words, and their embeddings as unit vectors."""
    tokens = np.array(model_file(model, "vocab.txt").read_text("utf-8").splitlines())
    places = np.flatnonzero(np.char.isalpha(tokens) & (np.char.str_len(tokens) > 2))[:count]
    with safe_open(model_file(model, "model.safetensors"), "numpy") as file:
        points = file.get_tensor("embeddings.word_embeddings.weight")[places].astype(np.float32)
    return tokens[places], points / np.linalg.norm(points, axis=1, keepdims=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--words", type=int, default=4000)
    parser.add_argument("--clusters", type=int, default=100)
    given = parser.parse_args()
    try:
        words, points = load_words(given.model, given.words)
    except Exception as error:
        parser.error(f"cannot read {given.model}: {error}")
    if not 1 <= given.clusters <= len(words):
        parser.error(f"--clusters must be from 1 to the number of words, {len(words)}")
    try:
        centres, labels, distances = k_means(points, given.clusters)
    except pycutlass.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 3

    by_closeness = distances.argsort()
    for cluster in list(dict.fromkeys(labels[by_closeness]))[:SHOWN_CLUSTERS]:
        print(" ", *words[by_closeness][labels[by_closeness] == cluster][:SHOWN_WORDS])
    exact = (centres.astype(float) ** 2).sum(axis=1) - 2 * points.astype(float) @ centres.T
    wrong = (exact[np.arange(len(words)), labels] > exact.min(axis=1) + MOST_ERROR).sum()
    print(f"{wrong} of {len(words):,} words are not with the centre that NumPy finds nearest")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
