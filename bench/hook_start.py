"""Times `parchin hook` as a whole process, beside `python3 -I -S -c pass`.

    python3 bench/hook_start.py [PARCHIN] [--runs N]

The events are sent in a scratch clone of this repository, with a scratch store. Runs of the two
programs alternate, so that both meet the same load.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PATCH = "*** Begin Patch\n*** Add File: docs/new.md\n+text\n*** End Patch"
CALLS = {
    "read a file": ("Bash", {"command": "sed -n '1,80p' Cargo.toml | grep -n version"}),
    "patch": ("apply_patch", {"command": PATCH}),
    "refused": ("Bash", {"command": "cat .env"}),
    "search the tree": ("Bash", {"command": "rg -n TODO"}),
    "git diff": ("Bash", {"command": "git diff"}),
    "build, confined": ("Bash", {"command": "cargo test 2>&1 | tail -20"}),
}


def measure(command: list[str], event: Path, env: dict[str, str]) -> tuple[float, float]:
    """Milliseconds on the clock and of processor time."""
    actions = [
        (os.POSIX_SPAWN_OPEN, 0, str(event), os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
    ]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, env, file_actions=actions), 0)
    if status != 0:
        raise SystemExit(f"{command} failed")
    return (time.perf_counter() - start) * 1e3, (usage.ru_utime + usage.ru_stime) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parchin", nargs="?", type=Path, default=ROOT / "target/release/parchin")
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    programs = [
        [str(options.parchin.resolve()), "hook", "codex"],
        [sys.executable, "-I", "-S", "-c", "pass"],
    ]
    print(f"Python {sys.version.split()[0]}; medians of {options.runs} runs, in ms")
    print(f"{'':17}{'clock':>7}{'Python':>8}{'ratio':>7}{'CPU':>9}{'Python':>8}{'ratio':>7}")
    for name, (tool, arguments) in CALLS.items():
        with tempfile.TemporaryDirectory() as scratch:
            project, event = Path(scratch, "project"), Path(scratch, "event.json")
            subprocess.run(["git", "clone", "-q", "--depth=1", ROOT.as_uri(), project], check=True)
            env = {"PATH": os.environ["PATH"], "HOME": f"{scratch}/home"}
            fields = {"hook_event_name": "PreToolUse", "cwd": str(project), "tool_name": tool}
            times = []
            for run in range(options.runs + 1):
                # A new session now and then, since a long run of one call is refused as a loop.
                ids = {"session_id": f"s{run // 20}", "tool_use_id": f"t{run}"}
                event.write_text(json.dumps(fields | ids | {"tool_input": arguments}))
                times.append([measure(program, event, env) for program in programs])
        line = f"{name:17}"
        for kind in (0, 1):
            ours, python = (statistics.median(run[at][kind] for run in times[1:]) for at in (0, 1))
            line += f"{ours:7.1f}{python:8.1f}{ours / python:7.2f}  "
        print(line.rstrip())


if __name__ == "__main__":
    main()
