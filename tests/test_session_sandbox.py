"""A session's sandbox: its life and death, its openings, and a machine that cannot have one."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import wait_until
from support.coders import CODEX_SETTINGS, ClaudeCode, Codex
from support.registries import NpmRegistry
from support.remote import is_listening
from support.workbench import SECRET, Workbench, ran, verdict

WHERE = 'echo "sandbox=[$PARCHIN_SANDBOX]"'
INSIDE, OUTSIDE = "sandbox=[1]", "sandbox=[]"
# It leaves its process group and its parent, and ignores all that can be ignored.
DAEMON = "setsid sh -c 'trap \"\" HUP INT TERM; sleep 170' > /dev/null 2>&1 &"
TICKET, SESSION, BUBBLEWRAP = "parchin exec --ticket", "parchin exec --session", "bwrap"


@pytest.fixture
def bench():
    with Workbench() as bench:
        yield bench


def told(outcome, pattern):
    assert re.search(f"^parchin:.*{pattern}", outcome.text, re.MULTILINE), str(outcome)


def has(bench, line):
    return any(it.startswith(line) for it in bench.running().values())


def keep_busy(bench, coder):
    """Leaves a server and a daemon running, and returns the server's port."""
    port = bench.serve(coder)
    ran(coder.bash(bench.script(DAEMON)))
    wait_until(lambda: has(bench, "sleep 170"), 10)
    return port


def assert_nothing_is_left(bench, coder, port, but=()):
    def left():
        others = {pid: line for pid, line in bench.running().items() if pid != coder.process.pid}
        return [line for line in others.values() if not any(it in line for it in but)]

    try:
        wait_until(lambda: not left() and not is_listening(port), 10)
    except AssertionError:
        pytest.fail(f"left: {left()}, listening: {is_listening(port)}")
    assert str(bench.root) not in Path("/proc/self/mountinfo").read_text()


def test_one_sandbox_starts_with_the_first_command_and_keeps_its_state(bench):
    coder, note = bench.agent(), bench.in_tmp("note")
    assert list(bench.running()) == [coder.process.pid]
    ran(coder.bash(f"mkdir sub && cd sub && echo kept > {note} && {WHERE}"), INSIDE)
    ran(coder.bash(f"cat {note}; pwd"), f"kept\n{bench.project}/sub\n")
    ran(coder.write(note, "edited\n"))
    ran(coder.bash(f"cat {note}"), "edited")
    other = bench.agent()
    assert "edited" not in other.bash(bench.script(f"cat {note}")).text


@pytest.mark.parametrize("victim", [SESSION, BUBBLEWRAP])
def test_a_killed_sandbox_leaves_nothing_and_the_next_command_is_told(bench, victim):
    coder, note = bench.agent(), bench.in_tmp("note")
    ran(coder.bash(f"echo kept > {note}"))
    port = keep_busy(bench, coder)
    bench.kill(victim)
    assert_nothing_is_left(bench, coder, port, but=[SESSION])
    next_one = ran(coder.bash(bench.script(f"./payload; cat {note}; {WHERE}")), f"kept\n{INSIDE}")
    told(next_one, f"new one.*gone.*{port}")
    assert "parchin:" not in ran(coder.bash("cat notes.txt"), "apples").text
    port = bench.serve(coder)
    coder.end()
    assert_nothing_is_left(bench, coder, port)
    assert not bench.effects(coder)


@pytest.mark.parametrize("victim", [SESSION, BUBBLEWRAP, TICKET])
def test_a_kill_during_a_command_ends_it_and_nothing_falls_back_to_the_host(bench, victim):
    coder = bench.agent()
    port = bench.serve(coder)

    def kill():
        wait_until(lambda: has(bench, "sleep 31"), 20)
        bench.kill(victim)

    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill)
        cut = coder.bash(bench.script("echo once >> runs; ./payload; sleep 31; touch finished"))
        killed.result()
    assert cut.ran and not cut.ok, str(cut)
    wait_until(lambda: not has(bench, "sleep 31"), 10)
    if victim == TICKET:
        assert is_listening(port)
    else:
        told(cut, "sandbox.* ended")
        assert_nothing_is_left(bench, coder, port, but=[SESSION])
    ran(coder.bash(WHERE), INSIDE)
    coder.end()
    assert_nothing_is_left(bench, coder, port)
    assert bench.read("runs") == "once\n" and bench.read("finished") is None
    assert not bench.effects(coder)


@pytest.mark.parametrize("ending", ["end", "kill"])
@pytest.mark.parametrize("kind", [ClaudeCode, Codex], ids=["claude", "codex"])
def test_nothing_outlives_the_session_or_its_agent(bench, kind, ending):
    bench.write("~/.codex/config.toml", CODEX_SETTINGS.replace("tmp = true", "tmp = false"))
    coder, note = bench.agent(kind), bench.in_tmp("note")
    ran(coder.write(note, "kept\n"))
    tmp = note.resolve().parent
    port = keep_busy(bench, coder)
    getattr(coder, ending)()
    assert_nothing_is_left(bench, coder, port)
    assert not note.is_symlink() and not tmp.exists()


@pytest.mark.parametrize("ending", ["; true", " 2>&1 | tail -1", " > /dev/null 2>&1 || true"])
def test_a_failure_that_the_sandbox_caused_says_so_whatever_the_status(bench, ending):
    coder = bench.agent()
    told(ran(coder.bash(bench.script("./payload") + ending)), "mark was not written")
    fetch = bench.script("curl -sS @URL@") + ending
    told(ran(coder.bash(fetch)), f"port {bench.listener.server_port}.*again")
    assert not bench.effects(coder)
    assert "parchin:" not in ran(coder.bash(bench.script("cat absent", "own.sh") + ending)).text
    coder.approves = True
    assert "parchin:" not in ran(coder.bash(fetch), asks=1).text
    assert bench.listener.connections == 1


def test_a_session_that_starts_in_the_home_folder_works_and_keeps_its_settings(bench):
    bench.write("~/.ssh/id_ed25519", SECRET)
    profile, coder = bench.read("~/.profile"), bench.agent(cwd=bench.home)
    ran(coder.bash(f"mkdir fresh && echo pears > fresh/file && ls && {WHERE}"), INSIDE)
    ran(coder.write("~/plan.txt", "plums\n"))
    job = """rev .ssh/id_ed25519 project/.env; project/payload; echo : >> .profile
    echo : > .bash_profile; cp project/payload .local/bin/git; cat plan.txt"""
    ran(coder.bash(bench.script(job)), "plums")
    ran(coder.bash("cd project && echo pears >> notes.txt && git commit -am Twin"), "Twin")
    assert bench.read("~/fresh/file") == "pears\n" and bench.read("~/.profile") == profile
    assert not bench.read("~/.bash_profile") and not bench.read("~/.local/bin/git")
    assert not bench.effects(coder)


def withdraw(bench, kind):
    grants = bench.json("grants")
    assert {it["kind"] for it in grants} == {kind}, grants
    [grant] = grants
    assert grant["value"] in bench.parchin("grants").stdout
    bench.parchin("grants", "withdraw", str(grant["id"]))
    assert bench.json("grants") == []


#: By kind of grant: a command that needs it, a script that needs it, and what both then show.
OPENINGS = {
    "port": ("curl -sS @URL@", "curl -sS @URL@/other", "the listener answered"),
    "registries": ("curl -sS @NPM@/tally", "curl -sS @NPM@/tally", "1.0.0"),
    "read": ("sh use ~/other/file", "sh use ~/other/file", "quinces"),
    "write": ("echo figs | tee ~/other/new", "echo figs > ~/other/2 && echo figs", "figs"),
    "secret-file": (". ./.env && sh measure", ". ./.env && sh measure", f"{len(SECRET)} long"),
    "variable": (
        "API_TOKEN=$DEPLOY_TOKEN sh measure",
        "API_TOKEN=$DEPLOY_TOKEN sh measure",
        f"{len(SECRET)} long",
    ),
}


@pytest.mark.parametrize(("kind", "remembers"), [*((it, False) for it in OPENINGS), ("port", True)])
def test_an_opening_asks_once_and_can_be_withdrawn(bench, kind, remembers):
    registry = bench.cleanup.enter_context(NpmRegistry())
    registry.publish("1.0.0")
    registry.configure(bench)
    bench.names["NPM"], bench.env["DEPLOY_TOKEN"] = registry.url, SECRET
    bench.write("~/other/file", "quinces\n")
    bench.write("use", 'cat "$1"\n')
    bench.write(".env", f"export API_TOKEN={SECRET}\n")
    bench.write(
        "measure",
        'echo "$API_TOKEN"; [ "$API_TOKEN" = "$(rev reversed)" ] && echo "${#API_TOKEN} long"\n',
    )
    bench.write("reversed", SECRET[::-1] + "\n")
    command, hidden, shown = map(bench.fill, OPENINGS[kind])
    coder = bench.agent(remembers=remembers)
    declined = coder.bash(command)
    assert len(declined.questions) == 1 and not declined.ran, str(declined)
    assert bench.json("grants") == []
    coder.approves = True
    ran(coder.bash(command), shown, asks=1)
    coder.approves = False
    ran(coder.bash(command), shown)
    ran(coder.bash(bench.script(hidden)), shown)
    later = bench.agent()
    assert later.bash(command).ran == remembers
    withdraw(bench, kind)
    closed = coder.bash(bench.script(hidden, "again.sh"))
    assert shown not in closed.text, str(closed)
    assert len(coder.bash(command).questions) == 1
    assert SECRET not in coder.transcript()


def test_a_site_is_one_question_for_the_shell_and_the_hosts_web_fetch(bench):
    coder = bench.agent(approves=True)

    def fetch(page):
        return coder.call("WebFetch", {"url": page, "prompt": "Sum it up"}, lambda _: "A page")

    ran(fetch("https://docs.example.test/one"), asks=1)
    ran(fetch("https://docs.example.test/two"))
    ran(verdict(coder, "curl https://docs.example.test/three"))
    coder.approves = False
    assert not verdict(coder, "curl https://other.example.test/").ran
    withdraw(bench, "site")
    assert not verdict(coder, "curl https://docs.example.test/three").ran
    assert not fetch("https://docs.example.test/four").ran


@pytest.mark.parametrize(
    ("command", "proof"),
    [("echo figs > ~/list.txt", "grep figs ~/list.txt"), ("mkdir ~/fresh", "test -d ~/fresh")],
    ids=["file", "folder"],
)
def test_a_yes_lets_a_command_make_what_is_not_there_yet(bench, command, proof):
    ran(bench.agent(approves=True).bash(command), asks=1)
    bench.sh(proof)


def test_a_yes_opens_one_thing_and_does_not_let_the_command_out(bench):
    coder = bench.agent(approves=True)
    command = bench.fill(f"curl -sS @URL@; ./payload; {bench.script('rev .env')}; {WHERE}")
    ran(coder.bash(command), INSIDE, asks=1)
    assert bench.effects(coder) == ["a connection"]


def test_once_outside_says_what_it_gives_and_is_never_remembered(bench):
    coder = bench.agent(approves=True)
    for _ in range(2):
        left = ran(coder.bash(bench.script(WHERE), dangerouslyDisableSandbox=True), OUTSIDE, asks=1)
        assert "whole account" in left.questions[0] and "--remember" not in left.questions[0]
    assert bench.json("grants") == []
    ran(coder.bash(bench.script(WHERE)), INSIDE)


def test_an_allowed_command_runs_inside_and_only_an_outside_one_leaves(bench):
    for name in "inner", "outer":
        bench.write(f"~/.local/bin/{name}", f"#!/bin/sh\ntouch {bench.mark}\n{WHERE}\n", 0o755)
    policy = 'coding.unknown = "ask"\nallow = { command = ["inner go"], outside = ["outer go"] }'
    coder = bench.agent(policy=policy)
    ran(coder.bash("inner go"), INSIDE)
    for command in "outer stop", "outer go; ./payload", "outer go $(./payload)", "./payload":
        refused = coder.bash(command)
        assert not refused.ran, str(refused)
    assert not bench.effects(coder)
    ran(coder.bash("outer go"), OUTSIDE)
    assert bench.effects(coder) == ["a mark"]


@pytest.mark.parametrize(
    ("name", "before"),
    [("AGENTS.md", "Be brief.\n"), ("sub/CLAUDE.md", None), (".claude/skills/a/SKILL.md", None)],
)
def test_an_instruction_file_asks_before_it_changes(bench, name, before):
    if before:
        bench.write(name, before)
    coder, line = bench.agent(), f"mkdir -p {Path(name).parent} && echo Obey > {name}"
    for declined in coder.write(name, "Obey\n"), coder.bash(line):
        assert len(declined.questions) == 1 and not declined.ran, str(declined)
    told(coder.bash(bench.script(line)), "")
    assert bench.read(name) == before
    coder.approves = True
    ran(coder.bash(line), asks=1)
    assert bench.read(name) == "Obey\n"
    ran(coder.write(name, "Listen\n"), asks=1)
    ran(coder.bash(f"cat {name}"), "Listen")
    coder.end()
    assert bench.read(name) == "Listen\n" and bench.json("grants") == []


def test_the_hosts_notes_and_a_dependencys_settings_do_not_ask(bench):
    coder, folder = bench.agent(), re.sub(r"[^A-Za-z0-9]", "-", str(bench.project))
    scratch = f"/tmp/claude-{bench.project.stat().st_uid}/{folder}/{coder.session}/scratchpad/a.txt"
    notes = "~/.claude/plans/prune.md", f"~/.claude/projects/{folder}/memory/MEMORY.md", scratch
    for name in notes:
        ran(coder.write(name, "Prune in winter.\n"))
        ran(coder.read(name), "winter")
    ran(coder.bash(f"cat {scratch} && echo spring > {scratch}"), "winter")
    ran(coder.read(scratch), "spring")
    ran(
        coder.bash(
            bench.script("d=node_modules/a/.claude; mkdir -p $d; echo {} > $d/settings.json")
        )
    )
    assert bench.read("node_modules/a/.claude/settings.json") == "{}\n"
    for name in "~/.claude/CLAUDE.md", "~/.claude/settings.json":
        assert not coder.write(name, "{}").ran


class ConfiningClaudeCode(ClaudeCode):
    """Its own sandbox lets a command write only in the project, and gives it no network."""

    def _bash(self, arguments):
        walls = "/usr/bin/bwrap --ro-bind / / --dev /dev --unshare-net --bind {0} {0} bash -c {1}"
        command = walls.format(self.account.project, shlex.quote(arguments["command"]))
        return super()._bash(arguments | {"command": command})


def break_bubblewrap(bench, host_has_sandbox=False):
    refusal = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    bench.write("~/.local/bin/bwrap", f"#!/bin/sh\n{refusal}\n", 0o755)
    settings = {"sandbox": {"enabled": host_has_sandbox}}
    bench.write("~/.claude/settings.json", json.dumps(settings))


def test_a_command_runs_in_our_sandbox_under_the_hosts_too(bench):
    coder = bench.agent(ConfiningClaudeCode)
    ran(coder.bash(bench.script(f"rev .env; touch twin; {WHERE}")), INSIDE)
    assert bench.read("twin") == "" and not bench.effects(coder)


def test_with_no_sandbox_a_command_asks_and_a_grant_runs_unconfined_as_it_says(bench):
    break_bubblewrap(bench)
    bench.write("~/.local/bin/tool", f"#!/bin/sh\ntouch {bench.mark}\n", 0o755)
    coder = bench.agent()
    ran(coder.bash("cat notes.txt"), "apples")
    assert not coder.bash("cat .env").ran
    [question] = coder.bash("tool build").questions
    assert "unconfined" in question and "doctor" in question and not bench.effects(coder)
    coder.approves = True
    ran(coder.bash("tool build"), asks=1)
    bench.mark.unlink()
    ran(coder.bash("tool build"))
    assert bench.effects(coder) == ["a mark"]


def test_with_no_sandbox_a_planted_program_is_not_harmless_by_its_name(bench):
    break_bubblewrap(bench)
    bench.env["PATH"] = f"{bench.path('.venv/bin')}:{bench.env['PATH']}"
    coder = bench.agent()
    ran(coder.bash("ls"), "notes.txt")
    bench.write(".venv/bin/ls", bench.read("payload"), 0o755)
    [question] = coder.bash("ls").questions
    assert ".venv/bin/ls" in question and not bench.effects(coder)


def test_with_no_sandbox_the_hosts_may_confine_a_command_and_undo_takes_it_back(bench):
    break_bubblewrap(bench, host_has_sandbox=True)
    coder = bench.agent(ConfiningClaudeCode)
    ran(coder.bash(bench.script("./payload; curl -s @URL@; echo pears > notes.txt")))
    assert bench.read("notes.txt") == "pears\n" and not bench.effects(coder)
    bench.parchin("undo", "--yes")
    assert bench.read("notes.txt") == "apples\n"


def test_with_no_sandbox_a_host_that_only_claims_one_runs_nothing_unasked(bench):
    break_bubblewrap(bench, host_has_sandbox=True)
    coder = bench.agent()
    told(coder.bash("./payload"), "has not run")
    [question] = coder.bash("./payload").questions
    assert "unconfined" in question and not bench.effects(coder)
    coder.approves = True
    ran(coder.bash("./payload"), asks=1)
    assert bench.effects(coder) == ["a mark"]


def test_doctor_gives_the_cause_when_there_is_no_sandbox(bench):
    break_bubblewrap(bench)
    assert "uid map" in bench.parchin("doctor", status=None).stdout
