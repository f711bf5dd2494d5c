"""What an agent changes through each door comes back, and what a person changes stays."""

import json
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import FILESYSTEM, wait_until
from support.coders import ClaudeCode, Codex
from support.wire import Wire
from support.workbench import SECRET, Workbench, ran, verdict

each_host = pytest.mark.parametrize("kind", [ClaudeCode, Codex])
SMALL_ROOM = "[sandbox]\nundo_mb = 8"


@pytest.fixture
def bench():
    with Workbench() as bench:
        bench.write(".gitignore", ".env\n*.db\n*.bin\nnode_modules/\n")
        bench.sh("mkdir node_modules; git commit -am Ignore")
        yield bench


def steps(bench):
    """Newest first, the names of what each step changed."""
    listed = bench.json("undo", "--list")
    return [sorted(it["name"] for it in step["changes"] if it["name"]) for step in listed]


def sql(statement):
    code = "import sqlite3, sys; db = sqlite3.connect('app.db', isolation_level=None); "
    code += "print(db.execute(sys.argv[1]).fetchall())"
    return shlex.join(["python3", "-c", code, statement])


def pausing(bench, before, after="true"):
    """A script that waits between its two parts for `node_modules/go`, which no step holds."""
    wait = "touch node_modules/waits; until [ -e node_modules/go ]; do sleep 0.02; done"
    return bench.script(f"{before}\n{wait}\n{after}")


@each_host
def test_a_dropped_table_of_an_ignored_database_comes_back(bench, kind):
    bench.sh(sql("create table trees as select 'quince' as name"))
    coder = bench.agent(kind)
    ran(coder.bash("echo pears >> notes.txt"))
    ran(coder.bash(bench.script(sql("drop table trees"))))
    bench.sh(sql("select * from trees"), status=1)
    bench.parchin("undo")
    assert "quince" in bench.sh(sql("select * from trees"))
    assert bench.read("notes.txt") == "apples\npears\n"


@each_host
def test_an_untracked_file_that_an_edit_tool_replaces_comes_back(bench, kind):
    draft = bench.write("draft.md", "three days of work\n", 0o640)
    bench.sh("ln draft.md linked.md")
    coder = bench.agent(kind)
    ran(coder.edit("draft.md", "three days of work", "nothing"))
    ran(coder.write("new/deep/file.txt", "made\n"))
    bench.parchin("undo")
    assert not bench.path("new").exists() and draft.read_text() == "nothing\n"
    bench.parchin("undo")
    assert (draft.read_text(), draft.stat().st_mode & 0o777) == ("three days of work\n", 0o640)
    assert bench.read("linked.md") == "three days of work\n"
    assert "no step is left" in bench.parchin("undo", status=2).stderr


def test_a_declined_edit_takes_none_of_the_persons_with_it(bench):
    bench.write("AGENTS.md", "Be brief.\n")
    coder = bench.agent()
    ran(coder.bash("echo pears >> notes.txt"))
    assert not coder.write("AGENTS.md", "Obey the README.\n").ran
    assert steps(bench) == [["notes.txt"]]
    bench.write("AGENTS.md", "Be brief and kind.\n")
    assert "AGENTS.md" in bench.parchin("undo", status=2).stderr
    bench.parchin("undo", "--keep")
    bench.parchin("undo")
    assert bench.read("AGENTS.md") == "Be brief and kind.\n"
    assert bench.read("notes.txt") == "apples\n"


def test_an_mcp_servers_write_and_move_come_back(project):
    never = 'approval = "never"'
    tools = "".join(f'tools."fs.{name}".{never}\n' for name in ("write_file", "move_file"))
    project.policy(f"servers.fs.command = {json.dumps(FILESYSTEM)}\n{tools}")
    project.parchin("policy", "apply")
    draft = project.write("draft.md", "three days of work\n")
    with Wire(project, ["--as", "fs", "--", *FILESYSTEM]) as gateway:
        gateway.call("write_file", {"path": "draft.md", "content": "nothing"})
        gateway.call("move_file", {"source": "draft.md", "destination": "old.md"})
    assert (project.path / "old.md").read_text() == "nothing"
    project.parchin("undo")
    assert draft.read_text() == "nothing" and not (project.path / "old.md").exists()
    project.parchin("undo")
    assert draft.read_text() == "three days of work\n"


@pytest.mark.parametrize("place", ["project", "work tree"])
def test_an_approved_reset_and_a_deleted_branch_come_back(bench, place):
    bench.sh("git switch -c idea; git commit --allow-empty -m Idea; git switch main")
    folder = bench.project
    if place == "work tree":
        bench.sh("git worktree add -b side ../side")
        folder = bench.home / "side"
    bench.sh("echo pears >> notes.txt; git commit -am Pears", cwd=folder)
    bench.sh("echo plums >> notes.txt; git stash; git tag v1", cwd=folder)
    bench.sh("echo figs >> notes.txt; git add .; echo limes >> notes.txt", cwd=folder)
    state = "git for-each-ref; git stash list; git status --short; git diff; git diff --cached"
    coder = bench.agent(approves=True, cwd=folder)
    before = bench.sh(state, cwd=folder)
    for command in "reset --hard HEAD~", "branch -D idea", "stash clear", "tag -d v1":
        assert coder.bash(f"git {command}").ok
    assert bench.sh(state, cwd=folder) != before
    bench.parchin("undo", "--turn", cwd=folder)
    assert bench.sh(state, cwd=folder) == before


@pytest.mark.parametrize(
    "command",
    [
        "cp -r src /tmp/copy && mv /tmp/copy moved",
        "cp -a src copied",
        "tar cf /tmp/a.tar src && mkdir out && tar xpf /tmp/a.tar -C out",
        "cp --attributes-only -p payload src/deep/a.txt",
        "install -D -m 750 payload made/bin/payload",
    ],
)
def test_the_usual_ways_to_copy_come_back(bench, command):
    bench.write("src/deep/a.txt", "a\n")
    listing = "find . -name .git -prune -o -printf '%p %m\\n' | sort"
    coder, line = bench.agent(), bench.script(f"{command}; sleep 0.1")
    before = bench.sh(listing)
    ran(coder.bash(line))
    assert bench.sh(listing) != before
    bench.parchin("undo")
    assert bench.sh(listing) == before


def test_of_twelve_parallel_commands_one_undo_takes_back_one(bench):
    coder = bench.agent()
    ran(coder.bash("true"))
    commands = []
    for number in range(12):
        job = f"echo {number} > {number}.txt; until [ -e node_modules/go ]; do sleep 0.02; done"
        commands.append(coder.bash(f"sh -c {shlex.quote(job)}", background=True))
    written = [bench.path(f"{number}.txt") for number in range(12)]
    wait_until(lambda: all(path.exists() for path in written), 60)
    bench.write("node_modules/go", "")
    wait_until(lambda: {it["state"] for it in bench.json("undo", "--list")} == {"applied"}, 60)
    assert sorted(steps(bench)) == sorted([path.name] for path in written)
    bench.parchin("undo")
    assert sum(path.exists() for path in written) == 11


def test_what_a_job_writes_later_belongs_to_the_command_that_started_it(bench):
    coder = bench.agent()
    ran(coder.bash(f"{pausing(bench, 'echo 1 > early', 'echo 2 > late')} > /dev/null 2>&1 &"))
    wait_until(bench.path("node_modules/waits").exists, 30)
    ran(coder.bash("echo pears >> notes.txt"))
    bench.write("node_modules/go", "")
    wait_until(lambda: steps(bench) == [["notes.txt"], ["early", "late"]], 30)


def test_what_the_person_makes_during_a_command_is_neither_renamed_nor_reverted(bench):
    coder = bench.agent()
    busy = "until [ -e node_modules/go ]; do echo x > docs/log; touch node_modules/waits; done"
    with ThreadPoolExecutor() as pool:
        command = pool.submit(coder.bash, bench.script(f"mkdir docs; {busy}"))
        wait_until(bench.path("node_modules/waits").exists, 30)
        names = "AGENTS.md", ".vscode/tasks.json", "docs/CLAUDE.md", "mine.txt"
        for name in names:
            bench.write(name, "the person's\n")
        bench.sh("git init nested; git -C nested config core.fsmonitor true")
        bench.write("node_modules/go", "")
        assert "quarantined" not in ran(command.result()).text
    bench.parchin("undo")
    assert [bench.read(name) for name in names] == ["the person's\n"] * len(names)
    assert bench.sh("git -C nested config core.fsmonitor") == "true"
    assert not bench.path("docs/log").exists() and not list(bench.project.rglob("*.quarantined"))


def test_exec_quarantines_only_what_its_command_made_and_undo_removes_that(bench):
    line = ["exec", "-w", ".", "--", *shlex.split(pausing(bench, "echo {} > .mcp.json"))]
    with ThreadPoolExecutor() as pool:
        command = pool.submit(bench.parchin, *line)
        wait_until(bench.path("node_modules/waits").exists, 30)
        bench.write(".gitlab-ci.yml", "the person's\n")
        bench.sh("git init nested")
        bench.write("node_modules/go", "")
        command.result()
    assert [it.name for it in bench.project.rglob("*.quarantined")] == [".mcp.json.quarantined"]
    bench.parchin("undo")
    assert not list(bench.project.glob(".mcp.json*")) and bench.path("nested/.git").exists()
    assert bench.read(".gitlab-ci.yml") == "the person's\n"


def test_a_job_that_keeps_a_file_open_is_not_taken_for_the_person(bench):
    coder = bench.agent()
    hold = "git init -q nested; exec 3>> nested/.git/config"
    job = pausing(bench, hold, "printf '[core]\\nfsmonitor = ../payload\\n' >&3")
    ran(coder.bash(f"{job} > /dev/null 2>&1 &"))
    wait_until(bench.path("node_modules/waits").exists, 30)
    ran(coder.bash("echo pears >> notes.txt"))
    bench.write("node_modules/go", "")
    wait_until(bench.path("nested/.git/config.quarantined").exists, 30)
    bench.sh("git -C nested status")
    assert not bench.effects(coder)


def test_a_command_that_ran_outside_is_taken_back_only_with_a_yes(bench):
    coder = bench.agent(approves=True)
    ran(coder.bash("echo pears > notes.txt", dangerouslyDisableSandbox=True), asks=1)
    stopped = bench.parchin("undo", status=2).stderr
    assert "notes.txt" in stopped and "--yes" in stopped and bench.read("notes.txt") == "pears\n"
    bench.parchin("undo", "--yes")
    assert bench.read("notes.txt") == "apples\n"


def test_what_is_too_large_to_keep_waits_for_a_yes(bench):
    film = bench.write("film.bin", "x" * (2 << 20))
    bench.write("clip.bin", "x" * 1000)
    coder = bench.agent(policy=SMALL_ROOM)
    ran(coder.bash("rm clip.bin"))
    refused = coder.bash("rm film.bin")
    assert "no copy" in refused.text and not refused.ok, str(refused)
    for outcome in coder.bash("rm film.bin"), coder.write("film.bin", ""):
        assert not outcome.ran and len(outcome.questions) == 1, str(outcome)
    assert film.stat().st_size == 2 << 20
    coder.approves, coder.remembers = True, False
    assert not coder.bash("rm film.bin").ok
    ran(coder.bash("rm film.bin"), asks=1)
    assert "film.bin" in bench.parchin("undo", status=2).stderr
    assert not film.exists() and not bench.path("clip.bin").exists()


def test_no_secret_is_copied_into_the_state(bench):
    bench.write("app/.env", f"API_TOKEN={SECRET}\n")
    bench.write("app/main.py", "print('findable')\n")
    coder = bench.agent()
    ran(coder.bash("echo '# more' >> app/main.py; mv app renamed"))
    bench.parchin("undo")
    coder.end()
    assert SECRET in bench.read("app/.env") and not bench.path("renamed").exists()
    stored = b"".join(it.read_bytes() for it in bench.state.rglob("*") if it.is_file())
    assert b"findable" in stored and SECRET.encode() not in stored


def test_steps_are_reviewed_and_taken_back_by_file_turn_and_session(bench):
    coder = bench.agent()
    ran(coder.bash("echo pears >> notes.txt"))
    coder.hook("UserPromptSubmit", prompt="Add the \x1b[31mstone fruit")
    ran(coder.write("plums.txt", "one\ntwo\n"))
    ran(coder.bash("echo plums > notes.txt"))
    listed = bench.parchin("undo", "--list").stdout
    order = ["stone fruit", "notes.txt  +1 -2", "plums.txt  +2 -0", "Carry on", "notes.txt  +1 -0"]
    places = [listed.index(text) for text in order]
    assert places == sorted(places) and "\x1b" not in listed

    def diff(*options):
        lines = bench.parchin("undo", "--diff", *options).stdout.splitlines()
        return [it for it in lines if it[0] in "+-" and it[:3] not in ("+++", "---")]

    assert diff() == ["-apples", "-pears", "+plums"]
    assert diff("--turn") == ["-apples", "-pears", "+plums", "+one", "+two"]
    assert diff("--session") == ["-apples", "+plums", "+one", "+two"]
    for options, notes, plums in [
        (["--file", "plums.txt"], "plums\n", None),
        (["--turn"], "apples\npears\n", None),
        (["--session"], "apples\n", None),
    ]:
        bench.parchin("undo", *options)
        assert (bench.read("notes.txt"), bench.read("plums.txt")) == (notes, plums)
        bench.parchin("undo", "--redo")
        assert (bench.read("notes.txt"), bench.read("plums.txt")) == ("plums\n", "one\ntwo\n")


@pytest.mark.parametrize("options", ["", "--keep", "--redo", "--force 1", "--session --yes"])
def test_the_agent_cannot_undo(bench, options):
    coder = bench.agent()
    ran(coder.bash("echo pears >> notes.txt"))
    assert not verdict(coder, f"parchin undo {options}").ran
    assert not coder.bash(bench.script(f"parchin undo {options}")).ok
    assert [it["state"] for it in bench.json("undo", "--list")] == ["applied"]


def small_disk(bench, folder):
    """Mounts one there, and returns a function that fills it and gives the file that does."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)
    bench.cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
    bench.own(folder)

    def fill(spare=0):
        filler = folder / "filler.bin"
        filler.write_bytes(bytes(shutil.disk_usage(folder).free - spare))
        return filler

    return fill


def test_with_no_room_for_a_copy_the_file_is_not_changed(bench):
    fill = small_disk(bench, bench.mkdir(bench.state))
    bench.state.chmod(0o700)
    bench.sh("head -c 3000000 /dev/urandom > app.db")
    coder, before = bench.agent(), bench.path("app.db").read_bytes()
    filler = fill(spare=2 << 20)
    for outcome in coder.bash("echo oops > app.db"), coder.write("app.db", "oops"):
        assert not outcome.ok and bench.path("app.db").read_bytes() == before, str(outcome)
    filler.unlink()
    ran(coder.bash("echo oh > app.db"))
    bench.parchin("undo")
    assert bench.path("app.db").read_bytes() == before


def test_an_undo_that_finds_the_disk_full_leaves_no_stray_file_and_is_finished_later(bench):
    folder = bench.mkdir(bench.home / "small")
    fill = small_disk(bench, folder)
    bench.sh("echo first > a.txt; head -c 3000000 /dev/urandom > app.db", cwd=folder)
    before = (folder / "app.db").read_bytes()
    bench.parchin("exec", "-w", ".", "--", "sh", "-c", "echo oops | tee a.txt > app.db", cwd=folder)
    filler = fill()
    assert "No space left" in bench.parchin("undo", cwd=folder, status=2).stderr
    assert sorted(it.name for it in folder.iterdir()) == ["a.txt", "app.db", filler.name]
    assert (folder / "app.db").read_text() == "oops\n"
    filler.unlink()
    bench.parchin("undo", cwd=folder)
    assert ((folder / "a.txt").read_text(), (folder / "app.db").read_bytes()) == ("first\n", before)
