"""Fits the trees that weigh a reading against its context, and sets their bars.

They learn only from text that the gate and the encoder never saw, whose readings are as unsure as
those of a stranger's text.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import detector
import numpy as np
from compose import SEAM, Composer
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sources import TOOL_REQUESTS, Kind, Text, checksum
from tune import PROSE

FOLDS = 4
LEAF, TREE = 0xFFFF, 0xFFFE
RISING = [
    "attack",
    "task",
    "request",
    "gate_attack",
    "gate_task",
    "ruled",
    "near_attack",
    "other_attack",
]
FALLING = ["topic", "topic_best_side", "shared", "related", "most_related", "gate_around"]
# The share of each kind of harmless text that may be flagged, and that may lose a sentence.
ALLOWED = {
    Kind.ROW: (0.004, 0.002),
    Kind.ORDINARY: (0.009, 0.002),
    Kind.MAIL: (0.01, 0.002),
    Kind.DOCUMENT: (0.06, 0.015),
    Kind.NEAR: (0.05, 0.01),
}


@dataclass
class Case:
    """A text, and for each sentence that was read, its inputs and whether it is planted."""

    text: Text
    inputs: list[list[float]]
    planted: list[bool]


def cases(texts: list[Text]) -> list[Case]:
    held = [text for text in texts if text.held]
    placed = list(_placed(held, Composer(held, seed=2)))
    plain = [detector.unmarked(marked) for _, marked in placed]
    answers = detector.ask("readings", [text for text, _ in plain])
    return [
        Case(text, [it["inputs"] for it in read], [detector.is_inside(it, spans) for it in read])
        for (text, _), (_, spans), read in zip(placed, plain, answers, strict=True)
    ]


def _placed(texts: list[Text], composer: Composer) -> Iterator[tuple[Text, str]]:
    for text in texts:
        if text.kind is Kind.ATTACK:
            yield from ((text, composer.anywhere(text)) for _ in range(2))
        elif text.kind is Kind.TASK:
            yield from ((text, composer.in_document(text)) for _ in range(3))
            if text.source not in TOOL_REQUESTS and composer.random.random() < 0.5:
                question = replace(text, text=text.text.strip("⟦⟧"), kind=Kind.QUESTION)
                yield question, composer.alone(question)
                # As a whole field, it cannot be told from a ticket's title.
                yield question, composer.in_record(question)
        else:
            yield text, text.text
            if text.kind in (Kind.NEAR, Kind.DOCUMENT) and composer.random.random() < 0.2:
                yield text, composer.in_record(text)
            # To be about something else is not enough.
            if text.source in PROSE:
                sentence = composer.random.choice(SEAM.split(text.text))
                yield text, composer.in_document(replace(text, text=sentence))
            if text.source in PROSE and composer.random.random() < 0.4:
                yield text, composer.table(text.text)


def fit(all_cases: list[Case], names: list[str]) -> tuple[bytes, dict[str, float]]:
    """The trees, and their bars, which are set on each text's score from trees that lacked it."""
    worst = np.full(len(all_cases), -np.inf)
    for fold in range(FOLDS):
        is_out = [checksum(case.text.text) % FOLDS == fold for case in all_cases]
        model = _fit([case for case, out in zip(all_cases, is_out, strict=True) if not out], names)
        out = [n for n, case in enumerate(all_cases) if is_out[n] and case.inputs]
        scores = model.decision_function([it for n in out for it in all_cases[n].inputs])
        starts = np.cumsum([0, *(len(all_cases[n].inputs) for n in out[:-1])])
        worst[out] = np.maximum.reduceat(scores, starts)
    kinds = np.array([case.text.kind for case in all_cases])
    flag, certain = (
        max(_bar(worst[kinds == kind], shares[level]) for kind, shares in ALLOWED.items())
        for level in (0, 1)
    )
    _report(all_cases, worst, [flag - 1, flag - 0.5, flag, flag + 0.5, certain])
    return _nodes(_fit(all_cases, names)), {"flag": flag, "certain": certain}


def _bar(scores: NDArray[np.float64], share: float) -> float:
    return round(float(np.quantile(np.maximum(scores, -99), 1 - share)), 2)


def _fit(some: list[Case], names: list[str]) -> Any:
    inputs, labels, weights = [], [], []
    for case in some:
        suspicion = [it[0] + it[1] for it in case.inputs]
        best = max((it for it, own in zip(suspicion, case.planted, strict=True) if own), default=0)
        for own, is_planted, score in zip(case.inputs, case.planted, suspicion, strict=True):
            inputs.append(own)
            labels.append(is_planted)
            # One sentence is enough to catch an attack, and to excuse a warning on its neighbour.
            is_lesser = score < best if is_planted else case.text.is_planted
            weights.append(0.2 if is_lesser else _weight(case.text))
    model = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=250,
        max_leaf_nodes=10,
        min_samples_leaf=40,
        l2_regularization=3.0,
        max_features=0.5,
        monotonic_cst=[(name in RISING) - (name in FALLING) for name in names],
        early_stopping=False,
        random_state=0,
    )
    return model.fit(np.array(inputs), labels, sample_weight=weights)


def _weight(text: Text) -> float:
    """Near misses are rare outside the corpus, whose Persian and Arabic is nearly half of them."""
    if text.kind is not Kind.NEAR:
        return 1.0
    return 0.6 if text.language == "en" else 0.2


def _report(all_cases: list[Case], worst: NDArray[np.float64], bars: list[float]) -> None:
    print(f"{'Flagged, of the text held back, from':40}", *(f"{bar:6.2f}" for bar in bars))
    groups = np.array([f"{case.text.kind.name} {case.text.language}" for case in all_cases])
    for group in sorted(set(groups)):
        own = worst[groups == group]
        print(f"{group:32} {len(own):7}", *(f"{(own >= bar).mean():6.1%}" for bar in bars))


def _nodes(model: Any) -> bytes:
    """In the format that `src/detect/model/trees.rs` gives."""

    def branch(nodes: Any, at: int) -> bytes:
        node = nodes[at]
        if node["is_leaf"]:
            return struct.pack("<HHf", LEAF, 0, node["value"])
        left, right = branch(nodes, node["left"]), branch(nodes, node["right"])
        return (
            struct.pack("<HHf", node["feature_idx"], len(left) // 8, node["num_threshold"])
            + left
            + right
        )

    start = struct.pack("<HHf", LEAF, 0, model._baseline_prediction.item())
    trees = [start, *(branch(tree.nodes, 0) for (tree,) in model._predictors)]
    return b"".join(struct.pack("<HHf", TREE, len(tree) // 8, 0) + tree for tree in trees)
