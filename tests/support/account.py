"""An ordinary user's home, project and parchin state, in a scratch folder."""

import contextlib
import json
import os
import pwd
import random
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from . import NODE_BIN, PARCHIN

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
SETTINGS = """\
[user]
name = Tester
email = tester@example.test
[init]
defaultBranch = main
"""


def unused_uid():
    """Below 65,536, since a container may map no more."""
    taken = {entry.pw_uid for entry in pwd.getpwall()}
    return random.choice([uid for uid in range(40_000, 60_000) if uid not in taken])


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


class Account:
    """Under root it has a uid of its own. Otherwise it has the uid of whoever runs the tests.

    The programs that it is lent may be hard links to the machine's: a test may replace one, but
    must never write into it.
    """

    def __init__(self):
        self.uid = unused_uid() if os.geteuid() == 0 else None
        self.cleanup = contextlib.ExitStack()
        # Not under /tmp, which sandboxes treat apart.
        scratch = tempfile.TemporaryDirectory(prefix="account-", dir="/var/tmp")
        self.root = Path(self.cleanup.enter_context(scratch)).resolve()
        self.cleanup.callback(self.clear_tmp)
        self.cleanup.callback(self.end_processes)
        self.own(self.root)
        self.home, self.state = self.root / "home", self.root / "state"
        self.project = self.mkdir(self.home / "project")
        self.bin = self.mkdir(self.home / ".local/bin")
        path = f"{self.bin}:{self.home}/.cargo/bin:{SYSTEM_PATH}"
        no_engine = f"unix://{self.root}/no-engine.sock"
        self.env = {
            "PATH": path,
            "HOME": str(self.home),
            "USER": "tester",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "PARCHIN_HOME": str(self.state),
            "DOCKER_HOST": no_engine,
            "CONTAINER_HOST": no_engine,
            "DO_NOT_TRACK": "1",
        }
        # The system's profile resets PATH in a login shell.
        self.write("~/.profile", f'export PATH="{path}"\n')
        self.write("~/.gitconfig", SETTINGS)
        link_or_copy(Path(PARCHIN).resolve(), self.bin / "parchin")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def path(self, name):
        """A name is absolute, or starts at `~/`, or else at the project."""
        name = str(name)
        return self.home / name[2:] if name.startswith("~/") else self.project / name

    def in_tmp(self, name):
        """A path of its own for a file in /tmp, which is removed at the end."""
        path = Path(f"/tmp/{self.root.name}-{name}")
        self.cleanup.callback(path.unlink, missing_ok=True)
        return path

    def clear_tmp(self):
        """Codex leaves folders there, among them an empty `.git` if it ends during a command."""
        for path in Path("/tmp").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if path.lstat().st_uid == self.uid and path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)

    def own(self, path):
        if self.uid:
            os.chown(path, self.uid, self.uid, follow_symlinks=False)

    def mkdir(self, folder):
        if not folder.exists():
            self.mkdir(folder.parent)
            folder.mkdir()
            self.own(folder)
        return folder

    def write(self, name, text, mode=0o644):
        path = self.path(name)
        self.mkdir(path.parent)
        path.write_text(text)
        path.chmod(mode)
        self.own(path)
        return path

    def read(self, name):
        """Returns None if there is no such file."""
        path = self.path(name)
        return path.read_text() if path.exists() else None

    def lend(self, source, name):
        """Gives it a folder of programs, since the real one may be out of its reach."""
        target = self.path(name)
        self.mkdir(target.parent)
        shutil.copytree(source, target, symlinks=True, copy_function=link_or_copy)
        return target

    def add_rust(self):
        sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
        toolchain = self.path("~/.rustup/toolchains/stable")
        for part in "bin", "lib":
            self.lend(Path(sysroot, part), toolchain / part)
        programs = self.mkdir(self.path("~/.cargo/bin"))
        for name in "cargo", "rustc", "rustdoc":
            (programs / name).symlink_to(toolchain / "bin" / name)

    def add_codex(self):
        if not (self.bin / "codex").exists():
            launcher = (NODE_BIN / "codex").resolve()
            vendor = launcher.parents[2]
            lent = self.lend(vendor, f"~/.local/lib/node_modules/{vendor.name}")
            (self.bin / "codex").symlink_to(lent / launcher.relative_to(vendor))

    def add_npm_program(self, name, package):
        """Installs a pinned package for it, as `npm install --global` would."""
        source = (NODE_BIN.parent / package).resolve()
        lent = self.lend(source, f"~/.local/lib/node_modules/{package}")
        (self.bin / name).symlink_to(lent / (NODE_BIN / name).resolve().relative_to(source))

    def options(self, **options):
        """What `subprocess` needs to start a program as this user."""
        user = {"user": self.uid, "group": self.uid, "extra_groups": []} if self.uid else {}
        text = {"encoding": "utf-8", "errors": "replace"}
        return {"cwd": self.project, "env": self.env} | user | text | options

    def run(self, *command, status=0, input="", **options):
        done = subprocess.run(command, input=input, capture_output=True, **self.options(**options))
        assert status in (done.returncode, None), f"{command}\n{done.stdout}{done.stderr}"
        return done

    def sh(self, script, **options):
        """Runs a line in the person's own shell, and returns what it printed."""
        return self.run("/bin/bash", "-c", script, **options).stdout.strip()

    def parchin(self, *args, **options):
        return self.run(self.bin / "parchin", *args, **options)

    def json(self, *args, **options):
        return json.loads(self.parchin(*args, "--json", **options).stdout)

    def processes(self):
        """The ids of the processes whose program or working folder is in the scratch folder."""
        found = set()
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if any(
                    (process / it).readlink().is_relative_to(self.root) for it in ("cwd", "exe")
                ):
                    found.add(int(process.name))
        return found - {os.getpid()}

    def end_processes(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
