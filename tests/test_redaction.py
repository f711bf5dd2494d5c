"""The values of a project's own secret files, and personal numbers. `test_doors.py` takes one such
value through every door."""

import json
import os
import subprocess
import time

import pytest
from support import PARCHIN
from support.doors import Agent, Doors, Site, ask_line

VALUE, GONE = "plumHarbor!92", "[parchin:redacted secret]"
ENV = f"PORT=5432\nDEBUG=true\nHOST=localhost\nWAREHOUSE={VALUE}\n"
LOOK = '[tools.look]\neffect = "read"\n'


class Check:
    """One `parchin check` that stays up."""

    def __init__(self, project, policy=""):
        command = [PARCHIN, "check", *project.policy(LOOK + policy)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, cwd=project.path, env=project.env, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def send(self, op, **fields):
        return ask_line(self.process, {"op": op, "session": "s"} | fields)

    def verdict(self, text):
        return self.send("call", tool="look", args={"query": text})["verdict"]

    def shown(self, content):
        call = self.send("call", tool="look", args={"at": time.monotonic_ns()})["call"]
        return self.send("result", call=call, content=content)["content"]


def test_settings_stay_and_no_value_is_stored(project):
    project.write(".env", ENV)
    with Check(project) as check:
        assert check.verdict(VALUE) == "allow"
        assert check.shown(f"true localhost 5432 {VALUE}") == f"true localhost 5432 {GONE}"
        assert (check.verdict(f"?q={VALUE}"), check.verdict("localhost:5432")) == ("deny", "allow")
    stored = [it.read_bytes() for it in project.state.rglob("*") if it.is_file()]
    assert stored and not any(VALUE.encode() in it for it in stored)


def test_a_guess_is_redacted_and_blocks_nothing(project):
    line = 'login("ann", password="Test1234!")'
    with Check(project) as check:
        assert "Test1234!" not in check.shown(line)
        assert check.verdict(line) == "allow"


def test_a_page_loses_a_coloured_password(project):
    with Check(project, "web = true") as check:
        shown = check.shown("\x1b[01;31mpassword\x1b[m\x1b[K: Xk29fjq8Lb")
    assert shown.endswith("\npassword: [parchin:redacted password]")


def test_a_door_that_stays_up_follows_the_files(project):
    with Check(project) as check:
        assert check.shown(VALUE) == VALUE
        file = project.write("apps/web/.env.local", ENV)
        assert check.shown(VALUE) == GONE
        file.write_text(ENV.replace("92", "93"))
        assert check.shown(f"{VALUE} plumHarbor!93") == f"{VALUE} {GONE}"


def test_a_large_project_is_searched_again_after_a_minute(project):
    for number in range(40):
        project.write(f"part{number}/src/main.c", "")
    project.write("part7/src/deep/.env", ENV)
    with Check(project) as check:
        assert check.shown(VALUE) == GONE
    [names] = (project.state / "secret-files").iterdir()
    assert json.loads(names.read_text()) == [str(project.path / "part7/src/deep/.env")]
    project.write("part8/src/deep/.env", ENV.replace("92", "93"))
    os.utime(names, (time.time() - 61,) * 2)
    with Check(project) as check:
        assert check.shown(f"{VALUE} plumHarbor!93") == f"{GONE} {GONE}"


@pytest.mark.parametrize("name", [".env.example", "node_modules/a/.env", "tests/fixture.env"])
def test_other_files_give_no_values(project, name):
    project.write(name, ENV)
    os.mkfifo(project.path / "pipe.env")
    with Check(project, '[sandbox]\nreveal = ["tests/fixture.env"]') as check:
        assert check.shown(VALUE) == VALUE


@pytest.mark.parametrize(
    "command", ["git log -p --color=always", "base64 notes.txt", "rev notes.txt"]
)
def test_a_command_cannot_show_a_value_from_another_file(project, command):
    project.write(".env", ENV)
    project.write("notes.txt", f"The door of the north shed of the warehouse opens to {VALUE}\n")
    commit = "git -c user.name=a -c user.email=a@a.test commit -qm notes"
    project.run("sh", "-c", f"git init -q && git add notes.txt && {commit}")
    with Site(project) as site:
        told = Agent(site, Doors(hooks="claude-code")).bash(command).told
    assert GONE in told and VALUE not in told, told


def test_personal_numbers_go_only_if_the_policy_names_them(project):
    record = {"کارت": "۶۰۳۷ ۹۹۱۲ ۳۴۵۶ ۷۸۹۳", "id": 4608968882, "iban": "DE89370400440532013000"}
    with Check(project) as check:
        assert check.shown(record) == record
    with Check(project, '[redact]\npersonal = ["card", "iran-national-id"]') as check:
        gone = {"کارت": "[parchin:redacted card]", "id": "[parchin:redacted iran-national-id]"}
        assert check.shown(record) == record | gone
        assert check.verdict(record["کارت"]) == "allow"


def test_retrieved_passages_lose_values_and_personal_numbers(project):
    project.write(".env", ENV)
    found = [{"source": "a", "text": f"The shed opens to {VALUE}, paid by 4111 1111 1111 1111."}]
    with Check(project, '[redact]\npersonal = ["card"]') as check:
        context = json.dumps(check.send("rag.screen", candidates=found)["context"])
    assert "The shed opens" in context and VALUE not in context and "4111" not in context
