"""Makes meanings.bin, which groups common English, Persian and Arabic words by meaning.

    pip install numpy "tokenizers<1" safetensors huggingface_hub wordfreq
    python meanings.py meanings.bin

Each word is embedded alone by a multilingual encoder, and the vectors are clustered. The file keeps
only each word's cluster and each cluster's centre; src/detect/meanings.rs gives the layout.
No attack or harmless text is read.
"""

import sys
import unicodedata
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from wordfreq import top_n_list, zipf_frequency

Floats = NDArray[np.float32]

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LAYERS, HEADS = 12, 12
VOCABULARY = {"en": 32_000, "fa": 26_000, "ar": 40_000}
CLUSTERS, GROUPS, DIMENSIONS = 4096, 256, 62
BUCKETS, SLOTS = 1 << 15, 4
LETTERS = str.maketrans("يىكةە", "ییکهه", "\u200cـء")


def encode(weights: dict[str, Floats], ids: NDArray[np.int64]) -> Floats:
    """BERT's forward pass over sequences of one length, mean-pooled."""
    batch, length = ids.shape

    def dense(x: Floats, name: str) -> Floats:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Floats, name: str) -> Floats:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        y: Floats = x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]
        return y

    x = weights["embeddings.word_embeddings.weight"][ids]
    x += weights["embeddings.position_embeddings.weight"][:length]
    x += weights["embeddings.token_type_embeddings.weight"][0]
    x = norm(x.reshape(batch * length, -1), "embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        query, key, value = (
            dense(x, f"{layer}.attention.self.{part}")
            .reshape(batch, length, HEADS, -1)
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / query.shape[-1] ** 0.5
        scores = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (scores / scores.sum(-1, keepdims=True) @ value).swapaxes(1, 2).reshape(x.shape)
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        wide = dense(x, f"{layer}.intermediate.dense")
        wide *= 0.5 + 0.5 * np.tanh(wide * (0.7978846 + 0.0356774 * wide * wide))
        x = norm(x + dense(wide, f"{layer}.output.dense"), f"{layer}.output")
    pooled: Floats = x.reshape(batch, length, -1).mean(1)
    return pooled


def embed(words: list[str]) -> Floats:
    weights = load_file(hf_hub_download(ENCODER, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
    ids = [tokenizer.encode(word).ids for word in words]
    vectors = np.zeros((len(words), 384), np.float32)
    for length in sorted({len(row) for row in ids}):
        rows = [index for index, row in enumerate(ids) if len(row) == length]
        print(f"embedding {len(rows)} words of {length} tokens", file=sys.stderr)
        for start in range(0, len(rows), 128):
            batch = rows[start : start + 128]
            vectors[batch] = encode(weights, np.array([ids[index] for index in batch]))
    return vectors


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
    return scaled


def cluster(vectors: Floats, weights: Floats, count: int) -> tuple[NDArray[np.int64], Floats]:
    """Weighted k-means on the sphere."""
    chances = weights.astype(np.float64) / weights.astype(np.float64).sum()
    centres = vectors[np.random.default_rng(1).choice(len(vectors), count, False, chances)]
    for _ in range(12):
        labels = np.concatenate([(it @ centres.T).argmax(1) for it in np.array_split(vectors, 64)])
        centres *= 1e-3
        np.add.at(centres, labels, vectors * weights[:, None])
        centres = unit(centres)
    return labels, centres


def key(word: str) -> int:
    """The hash that the detector gives the folded word."""
    letters = (c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
    state = 0xCBF29CE484222325
    for byte in "".join(letters).translate(LETTERS).encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state * 0x9E3779B97F4A7C15 % 2**64


def main() -> None:
    known = sorted(
        (-zipf_frequency(word, language), word, language)
        for language, size in VOCABULARY.items()
        for word in top_n_list(language, size)
        if word[0].isalpha() and word.isascii() == (language == "en")
    )
    zipf = np.array([-row[0] for row in known], np.float32)
    vectors = embed([row[1] for row in known])
    # Without its language's mean, a word lies nearer to its translations.
    for language in VOCABULARY:
        own = np.array([row[2] == language for row in known])
        vectors[own] -= vectors[own].mean(0)
    vectors = unit(vectors)
    axes = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1]
    weights = np.exp(zipf - 3)
    labels, centres = cluster(unit(vectors @ axes[:, :160]), weights, CLUSTERS)
    mass = np.bincount(labels, weights, CLUSTERS).astype(np.float32) + 1e-3
    groups, _ = cluster(centres, np.sqrt(mass), GROUPS)
    # A cluster of very common words says little about a passage's topic.
    commonness = np.bincount(labels, weights * zipf, CLUSTERS) / mass
    topicality = np.clip((6.2 - commonness) / 1.7, 0, 1) * 15

    table = np.zeros((BUCKETS, SLOTS, 2), "<u2")
    for (_, word, _), label in zip(known, labels, strict=True):
        bucket, check = table[key(word) >> 49], max(key(word) >> 33 & 0xFFFF, 1)
        # Words come commonest first, so a full bucket turns away only rare ones.
        if check not in bucket[:, 0] and bucket[-1, 0] == 0:
            bucket[np.count_nonzero(bucket[:, 0])] = check, label
    rows = np.column_stack(
        [np.clip(unit(centres[:, :DIMENSIONS]) * 200, -127, 127), topicality, groups]
    )
    packed = rows.round().astype(np.int16).astype(np.uint8)
    Path(sys.argv[1]).write_bytes(table.tobytes() + packed.tobytes())


if __name__ == "__main__":
    main()
