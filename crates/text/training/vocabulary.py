"""Prunes the pretrained token table to folded pieces of our languages, at four bits a number."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import detector
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, pre_tokenizers
from wordfreq import top_n_list, word_frequency

SIZE = 38_000
LONGEST_WORD, LONGEST = 48, 96
# How much each language's common words count. Attacks switch to the last three most often.
LANGUAGES = {"en": 1.5, "fa": 0.7, "ar": 0.7, "de": 0.1, "es": 0.05, "fr": 0.05}
OURS = re.compile("[ -~\u0621-\u064aپچژکگی،؟]+")
NEIGHBOURS = re.compile("[ -\u024f\u0600-\u06ff\u2010-\u2027€]+")
MARKS = ["<s>", "</s>"]


@dataclass
class Vocabulary:
    pieces: list[str]
    costs: list[int]
    # A token's vector is (code - 7.5) * scale + mean.
    codes: NDArray[np.uint8]
    scales: NDArray[np.float32]
    mean: NDArray[np.float32]

    def vectors(self) -> NDArray[np.float32]:
        return ((self.codes - 7.5) * self.scales[:, None]).astype(np.float32)

    def tokens(self, texts: list[str]) -> list[list[int]]:
        """As `crates/encoder` cuts them, marks included."""
        known = _cut(dict(zip(self.pieces, self.costs, strict=True)), texts)
        half = LONGEST // 2
        return [[0, *(it if len(it) <= LONGEST else it[:half] + it[-half:]), 1] for it in known]

    def write(self, folder: Path) -> None:
        (folder / "pieces.txt").write_text("".join(f"{piece}\n" for piece in self.pieces))
        low, high = np.hsplit(self.codes, 2)
        scales = self.scales.astype("<f4")[:, None].view(np.uint8)
        costs = np.array(self.costs, np.uint8)[:, None]
        (folder / "vectors.bin").write_bytes(np.hstack([scales, costs, low | high << 4]).tobytes())


def prune(tokenizer: Path, table: NDArray[np.float32], wordings: list[str]) -> Vocabulary:
    original = json.loads(tokenizer.read_text())["model"]["vocab"]
    spellings = _spellings(original)
    costs = {piece: round(-10 * np.log(sum(ids.values()))) for piece, ids in spellings.items()}
    uses = _uses(costs, wordings)
    ranked = sorted(costs, key=lambda it: (len(it) > 1 or not OURS.match(it), -uses[it], it))
    kept = sorted(ranked[: SIZE - len(MARKS)])
    merged = [
        np.average(table[list(spellings[it])], 0, list(spellings[it].values())) for it in kept
    ]
    marks = [table[[piece for piece, _ in original].index(mark)] for mark in MARKS]
    vectors = np.array(marks + merged, np.float32)
    mean = vectors.mean(0)
    # Sixteen even steps lose least of a normal distribution at a third of its deviation.
    scales = (vectors - mean).std(1) * 0.34
    codes = np.clip(np.round((vectors - mean) / scales[:, None] + 7.5), 0, 15).astype(np.uint8)
    # A mark has a space inside, so no word is cut into one.
    pieces = ["< start >", "< end >", *kept]
    return Vocabulary(
        pieces, [255, 255, *(min(costs[it], 255) for it in kept)], codes, scales, mean
    )


def _spellings(original: list[tuple[str, float]]) -> dict[str, dict[int, float]]:
    """For each folded piece, the pieces that fold to it, with their probabilities."""
    usable = [
        (number, piece.replace("▁", " "), score)
        for number, (piece, score) in enumerate(original)
        if score < 0 and NEIGHBOURS.fullmatch(piece.replace("▁", " "))
    ]
    spellings: dict[str, dict[int, float]] = defaultdict(dict)
    folded = detector.ask("plain", [piece.strip() for _, piece, _ in usable])
    for (number, piece, score), plain in zip(usable, folded, strict=True):
        if " " not in plain and (plain or piece == " "):
            # Vietnamese "thế" must not blur "the".
            weight = np.exp(score) * (1 if OURS.fullmatch(piece) else 0.02)
            spellings[" " * piece.startswith(" ") + plain][number] = weight
    return spellings


def _uses(costs: dict[str, int], wordings: list[str]) -> dict[str, float]:
    words: Counter[str] = Counter(word for wording in wordings for word in wording.split())
    total = words.total()
    weighed = [(word, 0.5 * count / total) for word, count in words.items()]
    for language, share in LANGUAGES.items():
        common = top_n_list(language, 80_000)
        folded = detector.ask("plain", common)
        weighed += [
            (plain, share * word_frequency(word, language))
            for word, plain in zip(common, folded, strict=True)
        ]
    pieces, uses = list(costs), defaultdict[str, float](float)
    for (_, weight), ids in zip(weighed, _cut(costs, [word for word, _ in weighed]), strict=True):
        for number in ids:
            uses[pieces[number]] += weight
    return uses


def _cut(costs: dict[str, int], texts: list[str]) -> list[list[int]]:
    scores = [(piece.replace(" ", "▁"), -cost / 10) for piece, cost in costs.items()]
    tokenizer = Tokenizer(models.Unigram([*scores, ("<▁unknown▁>", -40.0)], len(scores)))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    spaced = [" ".join(word[:LONGEST_WORD] for word in text.split()) for text in texts]
    return [[n for n in it.ids if n < len(scores)] for it in tokenizer.encode_batch(spaced)]
