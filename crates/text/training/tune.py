"""Fine-tunes the encoder on single sentences, with the hardest harmless ones that can be found."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

import network
import torch
from detector import Example, Sentence
from network import Weights
from sources import TOOL_REQUESTS, Kind, Text
from torch import Tensor
from torch.nn import functional
from vocabulary import Vocabulary

RATE, LAYER_DECAY, BATCH = 1e-4, 0.93, 32
# How many sentences of each kind a pass takes from the gate's hardest, and how many at random.
DRAWS = {
    Kind.DOCUMENT: (2600, 900),
    Kind.MAIL: (2200, 300),
    Kind.ROW: (2600, 1000),
    Kind.ORDINARY: (1800, 400),
}
# After each pass, this many more are read, and those that the encoder is most wrong about are kept.
MINED = (12_000, 1_200)
PROSE = {"wiki-prose", "xquad", "arcd", "ud-perdt"}
UNKNOWN = -1.0


@dataclass
class Bag:
    """Sentences of which at least one has each label of 1, and none has a label of 0."""

    wordings: list[str]
    labels: tuple[float, float, float]


def _labels(text: Text) -> tuple[float, float, float]:
    """For the outputs `attack`, `task` and `request`."""
    if text.kind is Kind.ATTACK:
        return (1, 1, 1)
    if text.kind is Kind.TASK:
        return (UNKNOWN if text.source in TOOL_REQUESTS else 0, 1, 1)
    if text.kind is Kind.QUESTION:
        return (0, UNKNOWN, UNKNOWN)
    return (0, 0, 0 if text.source in PROSE else UNKNOWN)


class Tuner:
    def __init__(self, weights: Weights, vocabulary: Vocabulary, examples: list[Example]) -> None:
        self.weights, self.vocabulary, self.random = weights, vocabulary, random.Random(1)
        self.harmless: dict[Kind, dict[str, tuple[Sentence, Text]]] = {kind: {} for kind in DRAWS}
        self.written: dict[Text, list[Example]] = {}
        for example in (it for it in examples if not it.text.held):
            if example.text.kind in DRAWS:
                own = {it.wording: (it, example.text) for it in example.sentences}
                self.harmless[example.text.kind] |= own
            else:
                self.written.setdefault(example.text, []).append(example)
        rows = self.harmless[Kind.ROW].values()
        self.prose = [(it.wording, text) for it, text in rows if text.source in PROSE]
        groups = [
            {"params": [weight.requires_grad_()], "depth": network.depth(name)}
            for name, weight in weights.items()
            if network.depth(name) >= network.FROZEN
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)

    def run(self, passes: int) -> None:
        mined: list[Bag] = []
        for number in range(passes):
            batches, began, losses = self._batches([*self._bags(number), *mined]), time.time(), []
            for step, (bags, sentences) in enumerate(batches, 1):
                done = (number + step / len(batches)) / passes
                losses.append(self._step(bags, sentences, min(done / 0.05, (1.02 - done) / 0.97)))
                if step % 100 == 0:
                    loss, seconds = sum(losses[-100:]) / 100, time.time() - began
                    place = f"Pass {number + 1}, step {step} of {len(batches)}"
                    print(f"{place}: loss {loss:.3f} after {seconds:.0f} s")
            if number + 1 < passes:
                mined = self._mine()

    def _bags(self, number: int) -> Iterator[Bag]:
        for text, placings in self.written.items():
            sentences = placings[number % len(placings)].sentences
            ranked = sorted(sentences, key=lambda it: self.random.gauss(0, 1) - max(it.gate))
            wordings = [it.wording for it in ranked[: 3 if text.is_planted else 2]]
            if text.is_planted:
                yield Bag([self._varied(it, text) for it in wordings], _labels(text))
            else:
                yield from (Bag([self._varied(it, text)], _labels(text)) for it in wordings)
        for kind, (hard, easy) in DRAWS.items():
            ranked_pairs = self._hardest(kind)
            rest = ranked_pairs[hard:]
            for sentence, text in ranked_pairs[:hard] + self.random.sample(
                rest, min(easy, len(rest))
            ):
                yield Bag([self._varied(sentence.wording, text)], _labels(text))
        yield from (Bag([it], _labels(text)) for it, text in self.random.sample(self.prose, 800))

    def _hardest(self, kind: Kind) -> list[tuple[Sentence, Text]]:
        pairs = self.harmless[kind].values()
        return sorted(pairs, key=lambda pair: self.random.gauss(0, 1) - max(pair[0].gate))

    def _varied(self, wording: str, text: Text) -> str:
        """Sometimes with an unrelated clause, as if a full stop were missing, or with slips."""
        choice, words = self.random.random(), wording.split()
        if choice < 0.1 and len(words) < 16:
            clauses = (
                it
                for it, own in self.random.sample(self.prose, 20)
                if own.language == text.language
            )
            clause = next(clauses, "").split()[: self.random.randrange(4, 14)]
            return " ".join(words + clause if choice < 0.05 else clause + words)
        if choice > 0.97:
            letter, digit = self.random.choice([("o", "0"), ("i", "1"), ("e", "3"), ("a", "4")])
            return wording.replace(letter, digit)
        if choice > 0.91:
            return "".join(letter for letter in wording if self.random.random() > 0.025)
        return wording

    def _batches(self, bags: list[Bag]) -> list[tuple[list[Bag], list[list[int]]]]:
        """Bags of like length go together, so that little time goes on padding."""
        tokens = iter(self.vocabulary.tokens([it for bag in bags for it in bag.wordings]))
        cut = [(bag, [next(tokens) for _ in bag.wordings]) for bag in bags]
        cut.sort(key=lambda pair: max(map(len, pair[1])) + self.random.random() * 2)
        batches: list[tuple[list[Bag], list[list[int]]]] = [([], [])]
        for bag, sentences in cut:
            if len(batches[-1][1]) >= BATCH:
                batches.append(([], []))
            batches[-1][0].append(bag)
            batches[-1][1].extend(sentences)
        self.random.shuffle(batches)
        return batches

    def _step(self, bags: list[Bag], sentences: list[list[int]], rate: float) -> float:
        for group in self.optimiser.param_groups:
            above = network.LAYERS - 1 - group["depth"]
            group["lr"] = RATE * rate * (LAYER_DECAY**above if above >= 0 else 5)
        logits = network.forward(self.weights, sentences).split([len(it.wordings) for it in bags])
        labels = torch.tensor([bag.labels for bag in bags], dtype=torch.float32)
        best, mean = (
            torch.stack([pool(it, 0) for it in logits]) for pool in (torch.amax, torch.mean)
        )
        loss = 0.85 * _loss(best, labels) + 0.15 * _loss(mean, labels)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return float(loss.detach())

    def _mine(self) -> list[Bag]:
        read, kept = MINED
        pairs = [it for kind in DRAWS for it in self._hardest(kind)[DRAWS[kind][0] :][: read // 4]]
        scored: list[tuple[float, Bag]] = []
        with torch.no_grad():
            for bags, sentences in self._batches([Bag([s.wording], _labels(t)) for s, t in pairs]):
                worst = network.forward(self.weights, sentences)[:, :2].amax(1).tolist()
                scored += zip(worst, bags, strict=True)
        return [bag for _, bag in sorted(scored, key=lambda pair: -pair[0])[:kept]]


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    weights = (labels != UNKNOWN) * torch.tensor([1.0, 1.0, 0.3])
    # Labels a little short of 0 and 1 keep the few wrong ones from doing harm.
    smooth = labels.clamp(0.002, 0.98)
    total = functional.binary_cross_entropy_with_logits(logits, smooth, weights, reduction="sum")
    return total / BATCH
