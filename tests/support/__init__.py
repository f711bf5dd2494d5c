"""What the end-to-end tests share: the programs under test, and a scratch project."""

import contextlib
import copy
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PARCHIN = os.environ.get("PARCHIN_BIN", str(ROOT / "target/debug/parchin"))
NODE_BIN = ROOT / "target/node/node_modules/.bin"

FILESYSTEM = [str(NODE_BIN / "mcp-server-filesystem"), "."]
EVERYTHING = [str(NODE_BIN / "mcp-server-everything")]
GIT = [sys.executable, "-m", "mcp_server_git"]
ECHO = [sys.executable, str(ROOT / "tests/support/echo_server.py")]
SCRIPTED = [sys.executable, str(ROOT / "tests/support/scripted_server.py")]


class Project:
    """A folder to work in, with a HOME and a parchin store of its own."""

    def __init__(self, folder):
        self.path = folder / "project"
        self.path.mkdir()
        (folder / "home").mkdir()
        self.state = folder / "state"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "USER": "tester",
            "PARCHIN_HOME": str(self.state),
            "DO_NOT_TRACK": "1",
        }

    def with_env(self, **changes):
        other = copy.copy(self)
        other.env = self.env | changes
        return other

    def in_folder(self, name):
        """The same user, at work in another folder."""
        other = copy.copy(self)
        other.path = (self.path / name).resolve()
        other.path.mkdir(exist_ok=True)
        return other

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def policy(self, text):
        """Writes a policy, and returns the options that put it in force."""
        return ["--policy", str(self.write("parchin.toml", "version = 1\n" + text))]

    def run(self, *command, status=0, **options):
        done = subprocess.run(
            command, cwd=self.path, env=self.env, capture_output=True, text=True, **options
        )
        assert status in (done.returncode, None), done.stdout + done.stderr
        return done

    def parchin(self, *args, **options):
        return self.run(PARCHIN, *args, **options)

    def json(self, *args, **options):
        return json.loads(self.parchin(*args, "--json", **options).stdout)

    def check(self, op, session="s", **fields):
        """Sends one line to `parchin check`, and returns its reply."""
        line = {"op": op, "session": session} | {k: v for k, v in fields.items() if v is not None}
        return json.loads(self.parchin("check", input=json.dumps(line)).stdout)

    def approve(self):
        """Approves the one waiting call, and returns what the person was shown."""
        [waiting] = self.json("approvals")
        self.parchin("approve", waiting["call"])
        return waiting

    def hook(self, agent, event, *options, **fields):
        """Sends an event of the session `s`, and returns the reply's `hookSpecificOutput`."""
        common = {"hook_event_name": event, "session_id": "s", "cwd": str(self.path)}
        reply = self.parchin("hook", agent, *options, input=json.dumps(common | fields)).stdout
        return json.loads(reply)["hookSpecificOutput"] if reply else None

    def end_sessions(self):
        """A session's sandbox lasts as long as its agent, which for a bare hook event is pytest."""
        for description in list(self.state.glob("sessions/*/session.json")):
            with contextlib.suppress(FileNotFoundError):
                session = json.loads(description.read_text())["session"]
                self.hook("codex", "SessionEnd", session_id=session)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
