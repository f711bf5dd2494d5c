"""Fits the linear gate. `src/detect/model/gate.rs` uses it."""

import numpy as np
from detector import Example
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sources import Kind

ROWS, STEP = 1 << 17, 1 / 16
WEIGHTS = {Kind.ORDINARY: 0.3, Kind.MAIL: 0.5, Kind.ROW: 0.5, Kind.ATTACK: 2.0, Kind.TASK: 2.0}
# For each score: the kind that it looks for, and the kinds that teach it nothing.
SCORES = [(Kind.ATTACK, {Kind.TASK}), (Kind.TASK, {Kind.ATTACK, Kind.QUESTION})]


def fit(examples: list[Example]) -> bytes:
    """The weights, from the texts that are not held back. Every sentence gets its scores."""
    sentences = [sentence for example in examples for sentence in example.sentences]
    lengths = [len(sentence.rows) for sentence in sentences]
    rows = np.concatenate([sentence.rows for sentence in sentences])
    values = np.repeat([sentence.damping for sentence in sentences], lengths)
    features = csr_matrix((values, rows, np.cumsum([0, *lengths])), (len(sentences), ROWS))
    columns = [_fit(examples, features, wanted, unused) for wanted, unused in SCORES]
    weights = np.clip(np.round(np.stack(columns, 1) / STEP), -127, 127).astype(np.int8)
    for sentence, (attack, task) in zip(sentences, features @ (weights * STEP), strict=True):
        sentence.gate = (attack, task)
    return weights.tobytes()


def _fit(
    examples: list[Example], features: csr_matrix, wanted: Kind, unused: set[Kind]
) -> NDArray[np.float64]:
    """Not every sentence of an attack gives it away, so a second round favours its likeliest."""
    sizes = [len(example.sentences) for example in examples]
    texts = [example.text for example in examples]
    labels = np.repeat([text.kind is wanted for text in texts], sizes)
    shares = [0 if it.held or it.kind in unused else WEIGHTS.get(it.kind, 1.0) for it in texts]
    weights = np.repeat(shares, sizes)
    used = weights > 0
    model = LogisticRegression(C=3.0, max_iter=300, tol=3e-6, warm_start=True)
    model.fit(features[used], labels[used], sample_weight=weights[used])
    scores = model.decision_function(features)
    best = np.repeat(np.maximum.reduceat(scores, np.cumsum([0, *sizes[:-1]])), sizes)
    weights = np.where(labels & (scores < best), weights / 4, weights)
    model.fit(features[used], labels[used], sample_weight=weights[used])
    return np.asarray(model.coef_[0])


def bars(examples: list[Example]) -> dict[str, float | list[float]]:
    """The gate's bars, from the harmless text that was held back."""
    kinds = (Kind.ROW, Kind.MAIL, Kind.ORDINARY, Kind.DOCUMENT)
    held = [it for it in examples if it.text.held and it.text.kind in kinds]
    scores = np.array([sentence.gate for it in held for sentence in it.sentences])
    worst = [max(sentence.gate[0] for sentence in it.sentences) for it in held]
    return {
        "deep": np.quantile(scores, 0.93, axis=0).round(2).tolist(),
        "suspect": [round(np.quantile(scores[:, n], q), 2) for n, q in enumerate((0.998, 0.9995))],
        "quick": round(np.quantile(worst, 0.996), 2),
    }
