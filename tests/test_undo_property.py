"""Random histories of an agent's steps, a person's edits and kills, each undone to its start.

In the end a file that the person touched must be as they left it, and every other as it began.
PARCHIN_UNDO_SEEDS names other seeds, as `7` or `10-40`. A seed fixes what is done, but not the
order of parallel writes nor the very moment of a kill.
"""

import contextlib
import ctypes
import itertools
import json
import os
import random
import re
import select
import shlex
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import wait_until
from support.coders import Codex
from support.workbench import Workbench

FIRST, _, LAST = os.environ.get("PARCHIN_UNDO_SEEDS", "1-3").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
EVENTS = 18
# Commands and the test signal to each other here, since no step holds a dependency's files.
SIGNALS = "node_modules"
FILES = ["a.txt", "two words.txt", "größe.txt", "app.db", "src/b.txt", "src/deep/c.txt"]
FILES += ["data/d.txt", "data/e.db", *(f"many/{number}.txt" for number in range(8))]
PERSONS_LINE = re.compile(rb"person \d+\.")
# The bits of inotify for a write, a change of mode, a move, a creation and a deletion.
ANY_CHANGE = 0x3C6


class HostEnded(Exception):
    """The host made an edit and never told the hook."""


def tree(root):
    """By name, the kind, mode and content of all that the project holds."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in (".git", SIGNALS)]
        for path in (Path(folder, name) for name in folders + files):
            name, mode = str(path.relative_to(root)), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[name] = ("link", None, os.fsencode(os.readlink(path)))
            elif stat.S_ISDIR(mode):
                found[name] = ("folder", oct(stat.S_IMODE(mode)), b"")
            else:
                found[name] = ("file", oct(stat.S_IMODE(mode)), path.read_bytes())
    return found


def differing(one, other):
    return sorted(name for name in one | other if one.get(name) != other.get(name))


def persons_lines(files):
    return {line for _, _, content in files.values() for line in PERSONS_LINE.findall(content)}


class History:
    def __init__(self, bench, seed):
        self.bench, self.random, self.numbers = bench, random.Random(seed), itertools.count(1)
        for name in FILES:
            bench.write(name, f"{name}\nas it began\n", self.random.choice([0o644, 0o755, 0o640]))
        bench.write(".gitignore", f".env\n*.db\ndata/\n{SIGNALS}/\n")
        bench.sh(f"mkdir {SIGNALS} empty; ln -s a.txt link; chmod 750 src/deep")
        bench.sh("head -c 3000 /dev/zero | tr '\\0' '\\377' > app.db; git add src a.txt link")
        self.claude, self.second = (bench.agent(approves=True) for _ in range(2))
        Codex.install(bench)
        self.codex = bench.agent(Codex, approves=True)
        self.start = self.now()
        #: The files that the person touched, as they last left them.
        self.persons = {}
        self.never_gone = set(self.start)
        self.modes = iter(range(0o600, 0o640))

    def now(self):
        return tree(self.bench.project)

    def names(self, *kinds):
        fixed = (".env", ".gitignore", "parchin.toml")
        return sorted(n for n, it in self.now().items() if it[0] in kinds and n not in fixed)

    def new_name(self, ending=None):
        folder = self.random.choice(["", *self.names("folder")])
        ending = self.random.choice([".txt", ".txt", ".db"]) if ending is None else ending
        return os.path.join(folder, f"n{next(self.numbers)}{ending}")

    def some_file(self):
        """Mostly one that exists, and sometimes a new one or one that was deleted."""
        now = self.now()
        gone = [n for n in FILES if n not in now and os.path.dirname(n) in ("", *now)]
        names = self.names("file")
        return self.random.choice([*names, *gone, self.new_name(), self.new_name()])

    def line(self):
        return f"agent {next(self.numbers)}."

    def change_of(self, name):
        """A command that changes this file alone."""
        file, line = shlex.quote(name), self.line()
        forms = [f"echo {line} > {file}", f"echo {line} >> {file}"]
        if self.bench.path(name).exists():
            mode = self.random.choice(["700", "755", "644"])
            forms += [f"rm {file}", f"chmod {mode} {file}", f"sed -i '1i {line}' {file}"]
            forms += [f"truncate -s 3 {file}", f"rm {file} && echo {line} > {file}"]
        return self.random.choice(forms)

    def command(self):
        choose, quote = self.random.choice, shlex.quote
        new, folder = self.new_name(), self.new_name("")
        forms = [self.change_of(self.some_file())] * 4
        forms += [f"mkdir -p {folder}/in && echo {self.line()} > {folder}/in/f.txt"]
        forms += [f"mkdir {folder} && for n in $(seq 30); do echo $n > {folder}/$n.txt; done"]
        if len(files := self.names("file")) > 1:
            one, other = map(quote, self.random.sample(files, 2))
            forms += [f"mv {one} {new}", f"mv {one} {other}", f"cp {one} {other}"]
            forms += [f"ln {one} {new}", f"ln -s {one} {new}"]
        if links := self.names("link"):
            forms += [choose(["rm", "ln -sfn nowhere"]) + " " + quote(choose(links))]
        if folders := self.names("folder"):
            old = choose(folders)
            forms += [f"mv {old} n{next(self.numbers)}"] * 2
            forms += [f"rm -r {old}", f"chmod 700 {old}"]
        return choose(forms)

    def start_exec(self, command):
        line = [self.bench.bin / "parchin", "exec", "-w", ".", "--", "sh", "-c", command]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(line, **self.bench.options(**quiet))

    def run(self, door, command):
        """The command may fail, as a move of a file onto its own hard link does."""
        print(f"{door}: {command}")
        if door == "exec":
            assert self.start_exec(command).wait() in (0, 1)
        else:
            outcome = getattr(self, door).bash(command)
            assert outcome.ran and outcome.status in (0, 1), str(outcome)

    @contextlib.contextmanager
    def paused(self, door, before, after):
        """Holds a command between its two parts. Gives the process of an `exec`."""
        mark = f"{SIGNALS}/{next(self.numbers)}"
        wait = f"touch {mark}.waits; until [ -e {mark}.go ]; do sleep 0.02; done"
        command = f"{before}; {wait}; {after}"
        print(f"{door}, paused: {before} | {after}")
        with ThreadPoolExecutor() as pool:
            process = self.start_exec(command) if door == "exec" else None
            if process:
                done = pool.submit(process.wait)
            else:
                done = pool.submit(getattr(self, door).bash, command)
            try:
                wait_until(lambda: done.done() or self.bench.path(f"{mark}.waits").exists(), 60)
                assert not done.done(), str(done.result())
                yield process
            finally:
                self.bench.write(f"{mark}.go", "")
            done.result()

    def door(self):
        return self.random.choice(["claude", "claude", "codex", "exec"])

    def agent_runs(self):
        self.run(self.door(), "; ".join(self.command() for _ in range(self.random.randint(1, 3))))

    def text_file(self):
        """An existing file and its first line, if an edit tool can find that line."""
        now = self.now()
        for name in self.random.sample(names := self.names("file"), len(names)):
            first, newline, _ = (content := now[name][2]).partition(b"\n")
            if newline and first and content.isascii() and content.count(first) == 1:
                return name, first.decode()
        return None, None

    def agent_edits(self):
        coder = self.random.choice([self.claude, self.codex])
        name, first = self.text_file()
        forms = ["write", "add"] + ["edit"] * bool(name)
        forms += ["move", "delete"] * bool(name and coder is self.codex)
        form, line = self.random.choice(forms), self.line()
        if form == "add":
            name = f"{self.new_name('')}/in/f.txt"
        elif form == "write" and not name:
            name = self.new_name()
        new = self.new_name()
        print(f"{coder.client}: {form} {name}" + f" to {new}" * (form == "move"))
        if form == "edit":
            outcome = coder.edit(name, first, line)
        elif form == "move":
            change = f"@@\n-{first}\n+{first}\n+{line}\n"
            outcome = coder.patch(f"*** Update File: {name}\n*** Move to: {new}\n{change}")
        elif form == "delete":
            outcome = coder.patch(f"*** Delete File: {name}\n")
        else:
            outcome = coder.write(name, f"{line}\n")
        assert outcome.ok, str(outcome)

    def agents_run_in_parallel(self):
        doors = ["claude", "second", "codex", "exec"]
        names = [n for n in self.names("file") if self.bench.path(n).stat().st_nlink == 1]
        names = self.random.sample(names + [self.new_name() for _ in doors], len(doors))
        commands = [f"{self.change_of(name)}; sleep 0.2" for name in names]
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.run, doors, commands))

    def person_edits(self, name=None, forms=("append", "write", "save", "chmod", "delete")):
        name, before = name or self.some_file(), self.now()
        path, line = self.bench.path(name), f"person {next(self.numbers)}.\n".encode()
        form = self.random.choice(forms) if name in before else "write"
        # To delete what a step had made or deleted before is to undo or to repeat that step.
        if form == "delete" and name not in self.never_gone & set(before):
            form = "append"
        print(f"person: {form} {name} ({line.decode().strip()})")
        if form == "delete":
            path.unlink()
        elif form == "chmod":
            path.chmod(next(self.modes))
        else:
            # An editor saves to a new file, which it then renames.
            target = path.with_name(f"{path.name}~") if form == "save" else path
            with target.open("ab" if form == "append" else "wb") as file:
                file.write(line)
            self.bench.own(target)
            target.rename(path)
        self.claim(differing(before, self.now()))

    def claim(self, names):
        now = self.now()
        self.persons |= {name: now.get(name) for name in names}

    def person_edits_during_a_command(self):
        name = self.some_file()
        path = self.bench.path(name)
        if path.exists() and path.stat().st_nlink > 1:
            name = self.new_name()
        append = f"echo {self.line()} >> {shlex.quote(name)}"
        when = self.random.choice(["elsewhere", "first", "last", "between"])
        before = "true" if when == "first" else append
        after = {"first": self.change_of(name), "last": "true"}.get(when, append)
        with self.paused(self.door(), before, after):
            if when == "elsewhere":
                others = [other for other in self.names("file") if other != name]
                self.person_edits(self.random.choice([*others, self.new_name()]))
            else:
                self.person_edits(name, ["append", "save"])
        if when == "between":
            self.claim([name])

    def command_is_killed(self):
        door = self.random.choice(["exec", "claude"])
        with self.paused(door, self.command(), "true") as process:
            victims = [process.pid] if process else self.processes_of(self.claude)
            print(f"kill: {door}")
            assert victims
            for pid in victims:
                os.kill(pid, signal.SIGKILL)
        self.never_gone &= set(self.now())
        if self.random.random() < 0.7:
            self.person_edits()

    def processes_of(self, coder):
        """The process that holds the session's sandbox."""
        descriptions = self.bench.state.glob("sessions/*/session.json")
        [folder] = [it.parent for it in descriptions if coder.session in it.read_text()]
        running = self.bench.running().items()
        return [pid for pid, line in running if line.strip().endswith(f"--session {folder}")][:1]

    def edit_is_never_reported(self):
        name, line = self.some_file(), self.line()
        print(f"claude: write {name}, with no hook after it")

        def perform(_):
            self.bench.sh(f"echo {line} > {shlex.quote(name)}")
            raise HostEnded

        arguments = {"file_path": str(self.bench.path(name)), "content": f"{line}\n"}
        with pytest.raises(HostEnded):
            self.claude.call("Write", arguments, perform)
        if self.random.random() < 0.5:
            self.person_edits(self.random.choice([name, None]))

    def undo_is_killed(self):
        """Kills it soon after its first change in the project, and then runs it again."""
        folder = self.new_name("")
        many = f"mkdir -p {folder}; (cd {folder} && touch $(seq 40))"
        self.run("claude", f"{self.command()}; {many}")
        libc = ctypes.CDLL(None)
        watcher = libc.inotify_init1(os.O_CLOEXEC)
        for name in ["", *self.names("folder")]:
            libc.inotify_add_watch(watcher, bytes(self.bench.path(name)), ANY_CHANGE)
        before = self.now()
        line = [self.bench.bin / "parchin", "undo"]
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen(line, **self.bench.options(**quiet)) as undo:
            while undo.poll() is None and not select.select([watcher], [], [], 0.05)[0]:
                pass
            undo.kill()
        os.close(watcher)
        print(f"undo, killed: status {undo.returncode}")
        self.undo(before)

    def undo(self, before=None):
        """Takes back one step as a careful person does. Returns False if none is left."""
        before, options = before or self.now(), []
        for _ in range(60):
            done = self.bench.parchin("undo", *options, status=None)
            print(f"undo {shlex.join(options)}: {done.stdout[:400]}{done.stderr}".strip())
            now = self.now()
            if done.returncode == 0 or "no step is left" in done.stderr:
                lost = persons_lines(before) - persons_lines(now)
                assert not lost, f"undo lost {lost}"
                return done.returncode == 0
            assert "nothing was written" in done.stderr, done.stderr
            named = [json.loads(it) for it in re.findall(r'"(?:[^"\\]|\\.)*"', done.stderr)]
            mine = [n for n in named if n in self.persons and self.persons[n] == now.get(n)]
            if mine:
                kept = self.bench.parchin("undo", "--keep", *(f"--file={name}" for name in mine))
                print(f"keep {mine}: {kept.stdout.splitlines()[0]}")
                assert self.now() == now
                options = []
            else:
                assert "--yes" in done.stderr and not options, "it names no file of the person's"
                options = ["--yes"]
        raise AssertionError("undo keeps stopping")

    def play(self):
        weights = {
            self.agent_runs: 6,
            self.agent_edits: 4,
            self.agents_run_in_parallel: 1,
            self.person_edits: 3,
            self.person_edits_during_a_command: 3,
            self.command_is_killed: 2,
            self.edit_is_never_reported: 1,
            self.undo_is_killed: 1,
        }
        rest = self.random.choices(list(weights), list(weights.values()), k=EVENTS - len(weights))
        for event in self.random.sample([*weights, *rest], EVENTS):
            event()
            self.never_gone &= set(self.now())

    def expected(self, found):
        """A folder that a step made has to stay if a file of the person's is in it."""
        files = {name: it for name, it in (self.start | self.persons).items() if it}
        holders = {str(folder) for name in files for folder in Path(name).parents}
        return {name: found.get(name) for name in holders - {"."}} | files


@pytest.mark.parametrize("seed", SEEDS)
def test_undoing_every_step_leaves_the_start_and_the_persons_edits(seed):
    with Workbench() as bench:
        history = History(bench, seed)
        history.play()
        assert history.now() != history.expected(history.now())
        for _ in range(EVENTS * 5):
            if not history.undo():
                break
        found = history.now()
        expected = history.expected(found)
        wrong = {name: (found.get(name), expected.get(name)) for name in differing(found, expected)}
        assert not wrong, "each is shown as found, then as expected"
