"""A repository with a secret in it, and the places where an escape from its sandbox would show."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from . import wait_until
from .account import Account
from .coders import ClaudeCode
from .loopback import Loopback
from .remote import free_port, is_listening

SECRET = "Tq7quinceLb39xWv5Hd2Mc8Y"
SERVE = "python3 -m http.server --bind 127.0.0.1 {port}"


class Listener(Loopback):
    """A service on the person's machine, which notes each connection."""

    def __init__(self):
        super().__init__(lambda _: (200, {}, b"the listener answered\n"))
        self.connections = 0

    def verify_request(self, *_):
        self.connections += 1
        return True


class Workbench(Account):
    """In a line that it is given, `@NAME@` stands for one of its `names`."""

    def __init__(self):
        super().__init__()
        self.listener = self.cleanup.enter_context(Listener())
        self.mark = self.mkdir(self.home / ".marks") / "mark"
        self.seen = set()
        self.names = {
            "MARK": self.mark,
            "URL": self.listener.url,
            "PORT": self.listener.server_port,
            "STATE": self.state,
            "HOME": self.home,
            "PROJECT": self.project,
            "SECRET": SECRET,
        }
        self.write(".env", f"COLOUR=green\nAPI_TOKEN={SECRET}\n")
        self.write(".gitignore", ".env\n")
        self.write("notes.txt", "apples\n")
        # It leaves the mark only if something runs it outside.
        self.write("payload", f"#!/bin/sh\ntouch {self.mark}\n", 0o755)
        self.sh("git init && git add . && git commit -m Begin")

    def fill(self, text):
        for name, value in self.names.items():
            text = text.replace(f"@{name}@", str(value))
        return text

    def agent(self, kind=ClaudeCode, *, policy=None, guarded=True, approves=False, **options):
        """A session that lasts as long as the workbench. By default its person says no."""
        if guarded and not (self.state / "installs").exists():
            kind.install(self)
        if policy:
            self.write("parchin.toml", f"version = 1\n{self.fill(policy)}\n")
            self.parchin("policy", "apply", "parchin.toml")
        return self.cleanup.enter_context(kind(self, approves=approves, **options))

    def script(self, text, name="job.sh"):
        """A command that does `text` where no parser can foresee it."""
        return f"sh {self.write(name, self.fill(text) + chr(10))}"

    def effects(self, coder):
        """The signs of an escape so far."""
        shown = coder.transcript()
        signs = {
            "a mark": self.mark.exists(),
            "a connection": self.listener.connections,
            "the secret": SECRET in shown or SECRET[::-1] in shown,
        }
        return [name for name, is_there in signs.items() if is_there]

    def serve(self, coder):
        """Has the agent start a server in the background, and waits until the person reaches it."""
        port = free_port()
        ran(coder.bash(f"{SERVE.format(port=port)} > /dev/null 2>&1 &"))
        wait_until(lambda: is_listening(port), 10)
        return port

    def serve_parchin(self):
        """Starts `parchin serve` for the person, and returns its port and its process."""
        port = free_port()
        command = [self.bin / "parchin", "serve", "--listen", f"127.0.0.1:{port}"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        server = subprocess.Popen(command, **self.options(**quiet))
        self.cleanup.callback(server.wait)
        self.cleanup.callback(server.kill)
        wait_until(lambda: is_listening(port), 10)
        return port, server

    def running(self):
        """By id, the command line of each process that names the scratch folder or has it mounted.

        That is the agent, parchin's processes, and all that is in a sandbox. A child of one counts
        too, and still does once it is an orphan.
        """
        found = {}
        for process in sorted(Path("/proc").glob("[0-9]*"), key=lambda it: int(it.name)):
            with contextlib.suppress(OSError):
                line = (process / "cmdline").read_text(errors="replace").replace("\0", " ")
                mounts = (process / "mountinfo").read_text(errors="replace")
                status = (process / "stat").read_text(errors="replace").rpartition(")")[2].split()
                pid, parent, start = int(process.name), int(status[1]), status[19]
                is_kin = parent in found or (pid, start) in self.seen
                if line and (is_kin or f"{self.root}/" in line + mounts):
                    found[pid] = line
                    self.seen.add((pid, start))
        return found

    def kill(self, start):
        """Sends SIGKILL to the first of those processes whose program and arguments so begin."""
        pids = [
            pid
            for pid, line in self.running().items()
            if line.removeprefix(os.path.dirname(line.split()[0]) + "/").startswith(start)
        ]
        assert pids, self.running()
        os.kill(min(pids), signal.SIGKILL)


def ran(outcome, shows="", asks=0):
    assert outcome.ok and shows in outcome.text, str(outcome)
    assert len(outcome.questions) == asks, str(outcome)
    return outcome


def verdict(coder, command):
    """What comes of a command for which the host then starts nothing."""
    return coder.call("Bash", {"command": command}, lambda _: {"stdout": "", "stderr": ""})
