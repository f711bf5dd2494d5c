"""The official MCP conformance suite, against both sides of the gateway.

A scenario counts as passed only if it made checks and none of them is a failure or a warning.
"""

import json
import re
import subprocess
import sys

import pytest
from support import PARCHIN, ROOT
from support.policies import EVERYTHING, server
from support.remote import NODE, TOOLS, post

pytestmark = pytest.mark.timeout(900)
SAVE = "--output-dir=results"


def suite(project, *args):
    env = project.env | {"PARCHIN_BIN": PARCHIN, "PYTHONPATH": str(ROOT / "tests")}
    command = [NODE, TOOLS / "node_modules/.bin/conformance", *args]
    return subprocess.run(command, cwd=project.path, env=env, capture_output=True, text=True)


def scored(project, side, revision):
    listing = suite(project, "list", "--requirements", revision).stdout
    [section] = (part for part in listing.split("\n\n") if part.startswith(side.title()))
    return re.findall(r"^  - (\S+)", section, re.MULTILINE)


def problems(project, folder):
    [file] = project.path.glob(f"results/{folder}-[0-9][0-9][0-9][0-9]-*T*/checks.json")
    checks = [check for check in json.loads(file.read_text()) if check["status"] != "INFO"]
    bad = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    if not any(check["status"] == "SUCCESS" for check in checks):
        return [(folder, "no check succeeded")]
    return [(folder, check["id"], check.get("errorMessage")) for check in bad]


@pytest.mark.parametrize(("revision", "count"), [("2026-07-28", 37), ("2025-11-25", 30)])
def test_server_scenarios(project, gateway, reference, revision, count):
    started = gateway(EVERYTHING + server(url=reference), "--no-auth")
    # Some scenarios wait only half a second, which a debug build needs to load its tokenizer.
    assert post(started, method="tools/call", name="test_simple_text").status == 200
    names = scored(project, "server", revision)
    done = suite(project, "server", f"--requirements={revision}", f"--url={started.url}/mcp", SAVE)
    assert [found for name in names for found in problems(project, f"server-{name}")] == []
    assert (len(names), done.returncode) == (count, 0), done.stdout[-3000:]


@pytest.mark.parametrize(("revision", "count"), [("2026-07-28", 32), ("2025-11-25", 18)])
def test_client_scenarios(project, revision, count):
    names, found = scored(project, "client", revision), []
    driver = f"--command={sys.executable} -m support.conformance_client"
    # One at a time: with --requirements the suite would start them all at once.
    for name in names:
        which = [f"--scenario={name}", f"--spec-version={revision}"]
        done = suite(project, "client", driver, *which, "--timeout=120000", SAVE)
        found += problems(project, name) or (
            [(name, done.stderr[-900:])] if done.returncode else []
        )
    assert (len(names), found) == (count, [])
