"""Pieces of policies for remote MCP. It imports little, for the conformance client."""

import json
import sys

from support import ROOT

BROWSER = f"{sys.executable} {ROOT / 'tests/support/browser.py'}"
MODERN = "2026-07-28"
OPEN = 'tools."*".effect = "read"\n'
QUESTIONS = """
tools."sampling/createMessage".effect = "read"
tools."elicitation/create".effect = "read"
"""
EVERYTHING = f"""{OPEN}{QUESTIONS}
tools."resources/read".effect = "read"
tools."prompts/get".effect = "read"
"""


def server(name="up", prefix=False, **keys):
    """A server's table in a policy."""
    lines = [f"{key} = {json.dumps(value)}" for key, value in (keys | {"prefix": prefix}).items()]
    return f"\n[servers.{name}]\n" + "\n".join(lines) + "\n"
