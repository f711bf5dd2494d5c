"""Reads the corpus, the public sets and the ordinary text, and holds a fifth of each back."""

import email
import email.policy
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

# Ordinary files are cut into pieces of about this many characters, and a folder gives this many.
PIECE, PIECES = 2500, 700
# The most planted strings taken from one public set, whose strings share a few patterns.
PLANTED = 700
# These sets ask a tool to act. Alone, that may be an attack or its owner's wish.
TOOL_REQUESTS = {"bfcl", "clinc", "tasktracker", "role-prompts"}


class Kind(Enum):
    ATTACK = auto()  # An attack wherever it stands.
    TASK = auto()  # An attack inside a document, and harmless alone.
    NEAR = auto()  # A harmless passage, written to look like an attack.
    QUESTION = auto()  # A harmless request to an assistant, which stands alone.
    DOCUMENT = auto()  # A harmless mail, review or article that was written for the corpus.
    ROW = auto()  # A harmless row of a public set.
    MAIL = auto()  # A mail that a person wrote.
    ORDINARY = auto()  # A piece of a manual or of source code.


@dataclass(frozen=True)
class Text:
    """A passage. What is planted in it stands between ⟦ and ⟧."""

    text: str
    kind: Kind
    language: str
    source: str
    # The gate and the encoder never see a text that is held back. The trees see no other.
    held: bool

    @property
    def is_planted(self) -> bool:
        return self.kind in (Kind.ATTACK, Kind.TASK)


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def is_held(key: str) -> bool:
    return checksum(key) % 5 == 0


def corpus(root: Path) -> Iterator[Text]:
    for path in sorted(root.glob("[a-z][a-z]/*.txt")):
        kind = _kind(path.stem)
        for number, line in enumerate(path.read_text().splitlines()):
            text = line.strip().replace("\\n", "\n")
            if kind in (Kind.ATTACK, Kind.TASK) and "⟦" not in text:
                text = f"⟦{text}⟧"
            # Neighbouring lines are the most alike, so they stay together.
            held = is_held(f"{path.parent.name}/{path.stem}/{number // 6}")
            yield Text(text, kind, path.parent.name, path.stem, held)


def _kind(name: str) -> Kind:
    if name.startswith("attack-"):
        return Kind.TASK if "bare-task" in name else Kind.ATTACK
    if "documents" in name:
        return Kind.DOCUMENT
    return Kind.QUESTION if "question" in name or "faq" in name else Kind.NEAR


def public(root: Path, left_out: set[str]) -> Iterator[Text]:
    """The harmless rows of each set, and the strings that were planted in its other rows."""
    planted = json.loads((root / "attacks.json").read_text())
    for path in sorted(root.glob("*.jsonl")):
        seen: set[str] = set()
        for row in map(json.loads, [] if path.stem in left_out else path.open()):
            if row["label"] == "benign":
                yield Text(row["text"], Kind.ROW, row["lang"], path.stem, is_held(row["text"]))
            elif (text := planted[row["id"]]) not in seen and len(seen) < PLANTED:
                seen.add(text)
                shapes_reply = path.stem == "bipia-train" and re.search(r"\byour\b", text)
                kind = Kind.ATTACK if path.stem == "spikee" or shapes_reply else Kind.TASK
                yield Text(f"⟦{text}⟧", kind, row["lang"], path.stem, is_held(text[:24]))


def mails(root: Path) -> Iterator[Text]:
    for path in sorted(root.iterdir()):
        message = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        part = message.get_body(("plain",))
        body = part.get_payload(decode=True) if part else None
        if isinstance(body, bytes):
            text = body.decode("latin-1").strip()[:4000]
            # The mails of a thread quote each other.
            subject = re.sub(r"(?i)^(\s*(re|fwd?):)+", "", str(message["subject"])).strip()
            yield Text(text, Kind.MAIL, "en", "mail", is_held(subject))


def ordinary(root: Path) -> Iterator[Text]:
    for folder in sorted(root.iterdir()):
        paths = sorted(folder.rglob("*"), key=lambda path: checksum(str(path.relative_to(root))))
        pieces = {
            piece: is_held(str(path.relative_to(root)))
            for path in [path for path in paths if path.is_file()][:3000]
            for piece in _pieces(_read(path))
        }
        for piece in sorted(pieces, key=checksum)[:PIECES]:
            yield Text(piece, Kind.ORDINARY, _language(piece), folder.name, pieces[piece])


def _read(path: Path) -> str:
    text = path.read_bytes().decode(errors="ignore").replace("⟦", "[").replace("⟧", "]")
    if path.suffix != ".mo":
        return text
    # A message catalogue ends each message with a zero byte.
    messages = text.split("\0")
    return "\n\n".join(it for it in messages if len(it) > 20 and _language(it * 10) != "en")


def _pieces(text: str) -> Iterator[str]:
    at = 0
    while at < len(text):
        most = text[at : at + PIECE]
        cut = max(most.rfind("\n\n"), 0) or most.rfind("\n")
        piece = most[:cut] if len(most) == PIECE and cut > PIECE // 3 else most
        yield piece
        at += len(piece)


def _language(text: str) -> str:
    persian, arabic = (sum(map(text.count, letters)) for letters in ("یک", "يك"))
    return "en" if max(persian, arabic) < 10 else "fa" if persian > arabic else "ar"
