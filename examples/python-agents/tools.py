"""Ordinary tools, which know nothing of parchin."""

from pathlib import Path

INSTRUCTIONS = "You keep the user's notes. Read them in notes/, and write only in notes/."


def read_note(path: str) -> str:
    """Reads a note."""
    return Path(path).read_text()


def write_note(path: str, content: str) -> str:
    """Writes a note."""
    Path(path).write_text(content)
    return "Written."
