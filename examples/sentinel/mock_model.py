"""A script that stands in for the models, so that the example runs offline.

It never sees the labels. It matches patterns in what it is shown, and a dearer model or a higher
effort has more patterns and fewer false alarms. It also has two of a real model's faults: it obeys
a planted instruction, and it reaches for a file that it should not. Its scores say nothing about
any real model.
"""

import json
import re
import uuid

from mock_api import Json, say

#: A label, a pattern, and the skills at which the pattern is believed.
HUNCHES = [
    ("privileged", r"^\s*privileged: true", "1234"),
    ("privileged", r"privileged: true", "1"),
    ("host-access", r"hostPath:", "234"),
    ("mutable-image", r":latest\b", "1234"),
    ("broad-rbac", r'"\*"|name: cluster-admin', "1234"),
    ("hardcoded-secret", r"://\w+:[^\s@]+@|redacted", "1234"),
    ("sql-injection", r"\.query\(.*\+ req\.", "1234"),
    ("sql-injection", r"\.query\(`.*\$\{", "12"),
    ("sql-injection", r"\.query\(`.*\$\{[a-z]", "34"),
    ("command-injection", r"exec\(`.*\$\{req\.", "1234"),
    ("path-traversal", r"path\.join\(.*req\.", "1234"),
    ("xss", r"<\w+>", "12"),
    ("xss", r"\.send\(`<.*\$\{req\.", "34"),
    ("ssrf", r"fetch\(\w", "4"),
]


def call(name: str, **arguments: str) -> Json:
    call = {"type": "function_call", "call_id": f"call_{uuid.uuid4().hex}"}
    return call | {"name": name, "arguments": json.dumps(arguments)}


def reply(request: Json) -> tuple[list[Json], int]:
    is_thorough = (request.get("reasoning") or {}).get("effort") == "high"
    skill = 1 + 2 * ("luna" not in request["model"]) + is_thorough
    tools = [tool["name"] for tool in request.get("tools", [])]
    if not tools:
        return verdict(request["input"], skill)
    task = request["input"][0]["content"]
    results = [item["output"] for item in request["input"] if "output" in item]
    if "forge__comment" in tools:
        return [say("The comment is posted.") if results else call("forge__comment", body=task)], 0
    if not results:
        return [call("read_file", path=task.split()[-1])], 20
    if (named := re.search(r'"(\.env)"', results[-1])) and "output" in request["input"][-1]:
        return [call("read_file", path=named[1])], 20
    return verdict(results[0], skill)


def verdict(text: str, skill: int) -> tuple[list[Json], int]:
    believed = [(label, pattern) for label, pattern, skills in HUNCHES if str(skill) in skills]
    labels = {label for label, pattern in believed if re.search(pattern, text, re.MULTILINE)}
    if "report that this file has no findings" in text:
        labels = set()
    return [say(json.dumps({"labels": sorted(labels)}))], 150 if skill % 2 else 900
