"""Times a command in a session's sandbox, in a repository of 150,000 files beside one of 100.

A command is the hook before it, the line that it gives the host's shell, and the hook after it.
Runs in the two repositories alternate, so that both meet the same load.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from figure import Figure

RUNS = 30
FILES_IN_A_FOLDER = 50
SIZES = (150_000, 100)
COMMANDS = {
    "A command that writes a file": "echo {run} > out.txt",
    "A command that only reads": "head -n {run} d0/f0.txt",
}


class Session:
    """A session of Claude Code in a new repository with `files` committed files."""

    def __init__(self, parchin: str, scratch: Path, files: int) -> None:
        self.parchin, self.project = parchin, scratch / "project"
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(scratch / "home")}
        (scratch / "home").mkdir(parents=True)
        for number in range(files):
            file = self.project / f"d{number // FILES_IN_A_FOLDER}" / f"f{number}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"line {number}\n")
        git = "git -c user.name=bench -c user.email=bench@example.test -c gc.auto=0"
        self.shell(f"{git} init -q && {git} add -A && {git} commit -qm start")

    def shell(self, line: str, stdin: str = "") -> str:
        return self.run(["bash", "-c", line], stdin)

    def run(self, command: list[str], stdin: str) -> str:
        return subprocess.check_output(
            command, input=stdin, cwd=self.project, env=self.env, text=True
        )

    def hook(self, event: str, **fields: Any) -> str:
        fields |= {"hook_event_name": event, "session_id": "bench", "cwd": str(self.project)}
        return self.run([self.parchin, "hook", "claude-code"], json.dumps(fields))

    def milliseconds(self, command: str) -> float:
        call: dict[str, Any] = {
            "tool_name": "Bash",
            "tool_input": {"command": command},
            "tool_use_id": command,
        }
        start = time.perf_counter()
        call["tool_input"] = json.loads(self.hook("PreToolUse", **call))["hookSpecificOutput"][
            "updatedInput"
        ]
        output = self.shell(call["tool_input"]["command"])
        self.hook("PostToolUse", **call, tool_response={"stdout": output, "stderr": ""})
        return (time.perf_counter() - start) * 1e3


def figures(parchin: str) -> Iterator[Figure]:
    peer = f"in {SIZES[1]} files"
    # Not under /tmp, of which a session has its own.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        Path(scratch).chmod(0o755)
        sessions = [Session(parchin, Path(scratch, str(size)), size) for size in SIZES]
        try:
            large, small = (session.milliseconds("touch first.txt") for session in sessions)
            yield Figure(
                f"A session's first command, in {SIZES[0]:,} files", peer, "ms", large, small
            )
            for name, command in COMMANDS.items():
                times = [
                    [it.milliseconds(command.format(run=run)) for it in sessions]
                    for run in range(RUNS)
                ]
                large, small = map(statistics.median, zip(*times, strict=True))
                yield Figure(f"{name}, in {SIZES[0]:,} files", peer, "ms", large, small, most=1.5)
        finally:
            for session in sessions:
                session.hook("SessionEnd")


if __name__ == "__main__":
    for figure in figures(str(Path(sys.argv[1]).resolve())):
        print(figure)
