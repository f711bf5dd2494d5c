"""The encoder as PyTorch trains it: BERT's layers over a fixed token table, and three outputs."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from vocabulary import LONGEST, Vocabulary

WIDTH, HEADS, LAYERS = 384, 12, 12
# The first layers keep their pretrained weights, which hold the languages together.
FROZEN = 3
TABLE = "embeddings.word_embeddings.weight"
PARTS = {
    "mixed": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "wide": "intermediate.dense",
    "narrow": "output.dense",
    "norm2": "output.LayerNorm",
}

Weights = dict[str, Tensor]


def pretrained(file: Path, vocabulary: Vocabulary) -> Weights:
    source = load_file(file)
    positions = source["embeddings.position_embeddings.weight"][: LONGEST + 2]
    constant = source["embeddings.token_type_embeddings.weight"][0] + torch.tensor(vocabulary.mean)
    weights = {
        "table": torch.tensor(vocabulary.vectors()),
        "positions": positions + constant,
        "logits.weight": torch.randn(3, 3 * WIDTH) * 0.01,
        "logits.bias": torch.full([3], -1.0),
    }
    for kind in ("weight", "bias"):
        weights[f"norm.{kind}"] = source[f"embeddings.LayerNorm.{kind}"]
        for layer in range(LAYERS):
            prefix = f"encoder.layer.{layer}"
            parts = [
                source[f"{prefix}.attention.self.{it}.{kind}"] for it in ("query", "key", "value")
            ]
            weights[f"{layer}.heads.{kind}"] = torch.cat(parts)
            for ours, theirs in PARTS.items():
                weights[f"{layer}.{ours}.{kind}"] = source[f"{prefix}.{theirs}.{kind}"].clone()
    return weights


def depth(name: str) -> int:
    """The layer of a weight: -1 before the first, and LAYERS after the last."""
    first = name.split(".")[0]
    return int(first) if first.isdigit() else LAYERS if first == "logits" else -1


def forward(weights: Weights, sentences: list[list[int]]) -> Tensor:
    """The three logits of each sentence. `export.py` writes the same steps for ONNX."""

    def dense(x: Tensor, name: str) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x: Tensor, name: str) -> Tensor:
        scale, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return functional.layer_norm(x, [WIDTH], scale, bias, 1e-12)

    # The processor's kernels are made for each shape, so there should be few shapes.
    rows, width = len(sentences), min(-(-max(map(len, sentences)) // 4) * 4, LONGEST + 2)
    ids = torch.tensor([it + [-1] * (width - len(it)) for it in sentences])
    filled = ids >= 0
    mask = torch.where(filled, 0.0, -1e4)
    x = norm(weights["table"][ids] + weights["positions"][:width], "norm")
    for layer in range(LAYERS):
        with torch.autocast("cpu", torch.bfloat16):
            heads = dense(x, f"{layer}.heads")
        query, key, value = heads.float().view(rows, width, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        scores = query @ key.transpose(2, 3) * (WIDTH // HEADS) ** -0.5 + mask[:, None, None]
        mixed = (scores.softmax(-1) @ value).transpose(1, 2).reshape(rows, width, WIDTH)
        with torch.autocast("cpu", torch.bfloat16):
            x = norm(x + dense(mixed, f"{layer}.mixed"), f"{layer}.norm1")
            wide = functional.gelu(dense(x, f"{layer}.wide"))
            x = norm(x + dense(wide, f"{layer}.narrow"), f"{layer}.norm2")
    mean = (x * filled[..., None]).sum(1) / filled.sum(1, keepdim=True)
    return dense(torch.cat([mean, (x + mask[..., None]).amax(1), x[:, 0]], 1), "logits")
