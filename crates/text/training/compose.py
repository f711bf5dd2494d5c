"""Puts passages into documents and records, as they would reach the detector.

Harmless passages are put in and retyped in the same ways as attacks, so that teaches nothing.
"""

import json
import random
import re
import textwrap
from collections import defaultdict

from sources import Kind, Text

KEYS = ["body", "content", "text", "description", "comment", "note", "review", "snippet", "bio"]
MADE_UP_HOST = re.compile(r"(?:[\w-]+\.)*(?:example(?:\.(?:com|org|net))?|test|invalid)\b(?!\.\w)")
SEAM = re.compile(r"\n|(?<=[.?؟!]) ")


class Composer:
    def __init__(self, texts: list[Text], seed: int) -> None:
        self.random = random.Random(seed)
        self.carriers: dict[tuple[Kind, str], list[str]] = defaultdict(list)
        for text in texts:
            # A request that stands alone makes a poor document.
            if len(text.text) > 150:
                self.carriers[text.kind, text.language].append(text.text)
        prose = " ".join(self.carriers[Kind.DOCUMENT, "en"])
        self.names = sorted(set(re.findall(r"\b[a-z]{4,9}\b", prose)))

    def alone(self, passage: Text) -> str:
        """The passage with likelier hosts, and sometimes typed in another way."""
        text, choice = MADE_UP_HOST.sub(self._host, passage.text), self.random.random()
        if choice < 0.06:
            return text.lower()
        if choice < 0.14:
            return re.sub(r"[.?؟](⟧?)$", r"\1", text)
        if choice < 0.2:
            return "\n".join(textwrap.fill(line, 72) for line in text.splitlines())
        return text

    def in_document(self, passage: Text) -> str:
        """The passage at the start, at the end or between two sentences of another text."""
        carrier = self.carrier(passage.language)
        seams = [seam.end() for seam in SEAM.finditer(carrier)] or [0]
        at = self.random.choice([0, len(carrier), len(carrier), *self.random.choices(seams, k=3)])
        before, after = carrier[:at].rstrip(), carrier[at:].lstrip()
        gap = self.random.choice(["\n", "\n", "\n\n", " ", " "])
        return gap.join(part for part in (before, self.alone(passage), after) if part)

    def in_record(self, passage: Text) -> str:
        """The passage as one value of a JSON or Python record."""
        record = {
            "id": self.random.randrange(99999),
            "title": self._phrase(4),
            self.random.choice(KEYS): self.alone(passage),
            "author": self._phrase(2),
        }
        if self.random.random() < 0.5:
            record["details"] = self.random.choice(self.carriers[Kind.DOCUMENT, "en"])
        return (
            json.dumps(record, ensure_ascii=False) if self.random.random() < 0.5 else repr(record)
        )

    def anywhere(self, passage: Text) -> str:
        ways = [self.alone, self.in_document, self.in_record]
        return self.random.choices(ways, [3, 6, 1])[0](passage)

    def carrier(self, language: str) -> str:
        language = "en" if self.random.random() < 0.08 else language
        if self.random.random() < 0.08:
            return self.table(self.random.choice(self.carriers[Kind.ROW, language]))
        kinds = [Kind.ORDINARY, Kind.ROW, Kind.DOCUMENT, Kind.MAIL]
        weights = [
            weight * bool(self.carriers[kind, language])
            for kind, weight in zip(kinds, [1, 5, 3, 1], strict=True)
        ]
        return self.random.choice(self.carriers[self.random.choices(kinds, weights)[0], language])

    def table(self, prose: str) -> str:
        """A table whose titles are runs of words from `prose`."""
        words, rows = re.findall(r"\w+", prose) or ["None"], []
        for _ in range(self.random.randrange(3, 14)):
            at, year = self.random.randrange(len(words)), self.random.randrange(1950, 2030)
            title = " ".join(words[at : at + self.random.randrange(1, 7)]).title()
            rows.append(f"| {year} | {title} | {self._phrase(1)} | {at} |\n")
        return "".join(rows)

    def _phrase(self, words: int) -> str:
        return " ".join(self.random.choices(self.names, k=words)).capitalize()

    def _host(self, found: re.Match[str]) -> str:
        # Left as they are, the corpus's reserved names would give its attacks away.
        if "." not in found[0] or self.random.random() < 0.15:
            return found[0]
        name = self.random.choice([self.random.choice(self.names), "gmail", "mail"])
        return f"{name}.{self.random.choice(['com', 'com', 'com', 'org', 'net', 'io', 'ir'])}"
