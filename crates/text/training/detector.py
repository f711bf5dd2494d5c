"""Asks the Rust detector how it sees a text, so that training and scanning cannot disagree."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sources import Text

CRATES = Path(__file__).resolve().parents[2]
Span = tuple[int, int]


@dataclass
class Sentence:
    wording: str
    rows: list[int]
    damping: float
    # The gate's two scores.
    gate: tuple[float, float] = (0.0, 0.0)


@dataclass
class Example:
    """The sentences of a harmless text, or the planted sentences of another."""

    text: Text
    sentences: list[Sentence]


def build() -> None:
    """Compiles the detector with the model files as they are now."""
    command = [os.environ.get("CARGO", "cargo"), "build", "-q", "-p", "parchin-text"]
    subprocess.run([*command, "--example", "detector"], cwd=CRATES, check=True)


def ask(view: str, texts: Sequence[str]) -> Iterator[Any]:
    program = CRATES.parent / "target/debug/examples/detector"
    with tempfile.TemporaryFile("w+") as questions, tempfile.TemporaryFile("w+") as answers:
        questions.writelines(json.dumps(text) + "\n" for text in texts)
        questions.seek(0)
        subprocess.run([program, view], stdin=questions, stdout=answers, check=True)
        answers.seek(0)
        yield from map(json.loads, answers)


def unmarked(marked: str) -> tuple[str, list[Span]]:
    """The text without its ⟦ and ⟧, and the bytes that stood between them."""
    text, spans, start = b"", [], 0
    for piece in re.split("([⟦⟧])", marked):
        if piece == "⟦":
            start = len(text)
        elif piece == "⟧":
            spans.append((start, len(text)))
        else:
            text += piece.encode(errors="replace")
    return text.decode(), spans


def is_inside(sentence: dict[str, Any], spans: list[Span]) -> bool:
    """Whether four fifths of a span, or a third of the sentence, is common to both."""
    start, end = sentence["span"]["start"], sentence["span"]["end"]
    return any(
        min(end, to) - max(start, at) > min((end - start) / 3, 0.8 * (to - at)) for at, to in spans
    )


def examples(placed: Sequence[tuple[Text, str]]) -> list[Example]:
    """For each text, the sentences that are marked where it was placed, or all if none is."""
    plain = [unmarked(marked) for _, marked in placed]
    found = []
    answers = ask("sentences", [text for text, _ in plain])
    for (text, _), (_, spans), sentences in zip(placed, plain, answers, strict=True):
        own = [it for it in sentences if not spans or is_inside(it, spans)]
        if own:
            found.append(
                Example(text, [Sentence(s["wording"], s["rows"], s["damping"]) for s in own])
            )
    return found
