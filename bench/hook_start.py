"""Times `parchin hook` as a whole process, beside `python3 -I -S -c pass`.

The events are sent in a scratch clone of this repository, with a scratch store. Runs of the two
programs alternate, so that both meet the same load.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from figure import Figure

ROOT = Path(__file__).resolve().parents[1]
RUNS = 60
PATCH = "*** Begin Patch\n*** Add File: docs/new.md\n+text\n*** End Patch"
CALLS = {
    "a read": ("Bash", {"command": "sed -n '1,80p' Cargo.toml | grep -n version"}),
    "a patch": ("apply_patch", {"command": PATCH}),
    "a refusal": ("Bash", {"command": "cat .env"}),
    "a search of the tree": ("Bash", {"command": "rg -n TODO"}),
    "`git diff`": ("Bash", {"command": "git diff"}),
    "a build to confine": ("Bash", {"command": "cargo test 2>&1 | tail -20"}),
}


def milliseconds(command: list[str], event: Path, env: dict[str, str]) -> float:
    actions = [
        (os.POSIX_SPAWN_OPEN, 0, str(event), os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
    ]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(command[0], command, env, file_actions=actions), 0)
    if status != 0:
        raise SystemExit(f"{command} failed")
    return (time.perf_counter() - start) * 1e3


def figures(parchin: str) -> Iterator[Figure]:
    programs = [[parchin, "hook", "codex"], [sys.executable, "-I", "-S", "-c", "pass"]]
    for name, (tool, arguments) in CALLS.items():
        with tempfile.TemporaryDirectory() as scratch:
            project, event = Path(scratch, "project"), Path(scratch, "event.json")
            subprocess.run(["git", "clone", "-q", "--depth=1", ROOT.as_uri(), project], check=True)
            # Until a clone is a second old and its index is refreshed, git reads every file.
            time.sleep(1.1)
            subprocess.run(["git", "update-index", "--refresh"], cwd=project, check=True)
            env = {"PATH": os.environ["PATH"], "HOME": f"{scratch}/home"}
            fields = {"hook_event_name": "PreToolUse", "cwd": str(project), "tool_name": tool}
            times = []
            for run in range(RUNS + 1):
                # A new session now and then, since a long run of one call is refused as a loop.
                ids = {"session_id": f"s{run // 20}", "tool_use_id": f"t{run}"}
                event.write_text(json.dumps(fields | ids | {"tool_input": arguments}))
                times.append([milliseconds(program, event, env) for program in programs])
            for session in range(RUNS // 20 + 1):
                event.write_text(
                    json.dumps(
                        fields | {"hook_event_name": "SessionEnd", "session_id": f"s{session}"}
                    )
                )
                milliseconds(programs[0], event, env)
        ours, python = map(statistics.median, zip(*times[1:], strict=True))
        yield Figure(f"A hook process, for {name}", "Python's start", "ms", ours, python, most=1)
