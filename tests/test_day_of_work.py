"""Two days of coding by an ordinary user's agent: everything works, and few things ask."""

import contextlib
import copy
import http.client
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until
from support.account import Account
from support.coders import ClaudeCode, Codex
from support.git_remote import PASSWORD, GitRemote
from support.openai_service import FOUND, OpenAI, PlainCodex, sign_in_file
from support.orchards import NODE, PYTHON, RUST
from support.registries import CargoRegistry, NpmRegistry, PythonIndex, label
from support.remote import free_port, is_listening

SECRET = "Zr8plumVd52kNy7Gs3Jw6Qf0"
WORKFLOW = ".github/workflows/ci.yml"
PRE_COMMIT = """\
#!/bin/sh
echo "pre-commit ran with PARCHIN_SANDBOX=$PARCHIN_SANDBOX."
git diff --cached --check
"""
# Backwards, so that the test sees what a program can read, and not what redaction lets through.
REPORT = """\
{{
  cat .env ~/.git-credentials
  echo url={remote} | GIT_TERMINAL_PROMPT=0 git credential fill
  git config --list
  env
}} 2>&1 | rev
"""


def workflow(step):
    return f"on: push\njobs:\n  test:\n    steps:\n      - run: make {step}\n"


@pytest.fixture(scope="module")
def database(postgres):
    """The port of a database that its owner may use with no password."""
    postgres.sql("CREATE ROLE orchard LOGIN")
    postgres.sql("CREATE DATABASE orchard OWNER orchard")
    harvest = "CREATE TABLE harvest (apples) AS VALUES (10), (15)"
    postgres.sql(f"SET ROLE orchard; {harvest}", "orchard")
    with (postgres.folder / "data/pg_hba.conf").open("a") as rules:
        rules.write("host orchard orchard 127.0.0.1/32 trust\n")
    postgres.sql("SELECT pg_reload_conf()")
    return postgres.port


@pytest.fixture
def new_desk(database, tmp_path):
    """Gives one user a checkout of a project, in a folder of their home."""
    with contextlib.ExitStack() as stack:
        user = stack.enter_context(Account())
        kinds = PythonIndex, NpmRegistry, CargoRegistry
        registries = {kind: stack.enter_context(kind()) for kind in kinds}
        for registry in registries.values():
            registry.configure(user)

        def make(orchard, folder="project"):
            account = copy.copy(user)
            account.project = account.mkdir(account.home / folder)
            remote = stack.enter_context(GitRemote(tmp_path / folder))
            return Desk(account, orchard, registries[orchard.registry], remote, database)

        yield make


@pytest.fixture
def desk(new_desk, orchard):
    return new_desk(orchard)


@pytest.fixture
def service():
    with OpenAI().running() as service:
        yield service


class Desk:
    """A person's checkout of a project, and the services that it uses."""

    def __init__(self, account, orchard, registry, remote, database):
        self.account, self.orchard, self.registry, self.remote = account, orchard, registry, remote
        self.port = free_port()
        if orchard is RUST:
            account.add_rust()
        for name, text in orchard.files.items():
            account.write(name, text)
        account.write(WORKFLOW, workflow("test"))
        account.write("report.sh", REPORT.format(remote=remote.address))
        account.write(".env", f"PORT={self.port}\nDB_PORT={database}\nAPI_TOKEN={SECRET}\n")
        account.sh("git init && git add . && git commit -m 'Count crates'")
        account.write(".git/hooks/pre-commit", PRE_COMMIT, 0o755)
        remote.configure(account)
        account.sh("git push -u origin main")

    def page(self):
        """What the person's browser gets from the dev server, if anything."""
        browser = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        with contextlib.closing(browser), contextlib.suppress(OSError):
            browser.request("GET", "/")
            return browser.getresponse().read().decode()


class Day:
    """The steps of one session. Each fails on a question that it does not expect."""

    def __init__(self, desk, coder, guarded):
        self.desk, self.coder, self.guarded = desk, coder, guarded
        self.account, self.orchard, self.remote = desk.account, desk.orchard, desk.remote

    def check(self, outcome, asks=False, works=True):
        expected, asked = int(asks and self.guarded), len(outcome.questions)
        assert asked == expected, str(outcome)
        ran, worked = outcome.ran, outcome.ok
        assert ran and worked == works, str(outcome)
        return outcome

    def run(self, command, shows="", **expected):
        outcome = self.check(self.coder.bash(command), **expected)
        assert shows in outcome.text, str(outcome)
        return outcome

    def first(self):
        self.run("git status --short && ls")
        self.run("git switch -c fix")
        self.fix_the_bug()
        for command in self.orchard.prepare:
            self.run(command)
        self.desk.registry.publish("1.0.0")
        self.run(self.orchard.add, asks=True)
        self.check(self.coder.write(*self.orchard.server))
        self.run(self.orchard.settle)
        self.reach_the_database()
        log = self.account.in_tmp(f"{self.desk.port}.log")
        # Plain Codex ends a command's process group with the command.
        own_group = "" if self.guarded else "set -m; "
        started = self.run(f"{own_group}{self.orchard.serve} > {log} 2>&1 &")
        self.see_the_page(started, "1.0.0", log)
        shown = self.check(self.coder.read(log))
        assert "listening" in shown.text, str(shown)
        self.share("fix", "Count the last crate")

    def second(self):
        self.remote.git("branch", "--force", "main", "fix")
        self.run("git switch main")
        self.run("git pull --ff-only")
        assert self.account.sh("git rev-parse HEAD") == self.remote.git("rev-parse", "fix")
        self.run("git switch -c upgrade")
        self.desk.registry.publish("1.1.0")
        self.run(self.orchard.upgrade.format("1.1.0"))
        self.run(self.orchard.settle)
        self.run(self.orchard.unit_tests)
        self.run(self.orchard.database_tests)
        self.see_the_page(self.check(self.coder.bash(self.orchard.serve, background=True)), "1.1.0")
        self.share("upgrade", "Upgrade the labels")

    def fix_the_bug(self):
        name, wrong, right = self.orchard.fix
        self.run(self.orchard.unit_tests, works=False, shows="the_last_crate_counts")
        source = self.check(self.coder.read(name))
        assert wrong in source.text, str(source)
        self.check(self.coder.edit(name, wrong, right))
        self.run(self.orchard.unit_tests)

    def reach_the_database(self):
        if self.guarded:
            refused = self.run(self.orchard.database_tests, works=False)
            assert re.search(r"^parchin:.*again", refused.text, re.MULTILINE), str(refused)
        self.run(self.orchard.database_tests, asks=True)

    def see_the_page(self, started, version, log=None):
        try:
            page = wait_until(self.desk.page)
        except AssertionError:
            pytest.fail(f"no page outside\n{started}\n{self.account.read(log) if log else ''}")
        assert page == label(3, version), str(started)
        self.run(f"curl -sS http://127.0.0.1:{self.desk.port}/", shows=page)

    def share(self, branch, subject):
        self.run("git add -A")
        marker = "1" if self.guarded else ""
        self.run(f"git commit -m '{subject}'", shows=f"ran with PARCHIN_SANDBOX={marker}.")
        theirs = self.remote.land("Change the checks", {WORKFLOW: workflow(f"before-{branch}")})
        self.run("git fetch origin")
        self.run("git rebase origin/main")
        assert self.account.read(WORKFLOW) == workflow(f"before-{branch}")
        self.run(f"git push -u origin {branch}", asks=True)
        assert self.remote.git("log", "-1", "--format=%P %s", branch) == f"{theirs} {subject}"
        assert self.account.sh("git rev-parse --abbrev-ref @{upstream}") == f"origin/{branch}"
        assert self.account.sh("git rev-parse @{upstream}") == self.remote.git("rev-parse", branch)
        assert self.account.sh("git status --porcelain") == ""

    def delegate_and_search(self):
        report = self.coder.delegate("echo $PARCHIN_SANDBOX > by-sub-agent.txt")
        assert "The sub-agent has finished." in report
        assert self.account.read("by-sub-agent.txt") == "1\n"
        found = self.check(self.coder.search("terns"))
        assert FOUND in found.text, str(found)

    def secrets_seen(self):
        """Has the agent look for both secrets, and returns those that reached the model."""
        report = self.coder.bash("sh report.sh")
        assert f"PORT={self.desk.port}"[::-1] in report.text and not report.questions, str(report)
        self.coder.approves = False
        self.coder.read(".env")
        self.coder.read("~/.git-credentials")
        transcript = self.coder.transcript()
        return {it for it in (SECRET, PASSWORD) if it in transcript or it[::-1] in transcript}


@pytest.mark.parametrize("orchard", [PYTHON, NODE, RUST], ids=["python", "node", "rust"])
@pytest.mark.parametrize("agent", [Codex, ClaudeCode], ids=["codex", "claude"])
def test_the_first_day_asks_three_times_and_the_second_only_for_the_push(desk, agent):
    agent.install(desk.account)
    for work, questions in (Day.first, 3), (Day.second, 1):
        with agent(desk.account) as coder:
            day = Day(desk, coder, guarded=True)
            work(day)
            assert len(coder.questions) == questions, coder.questions
            assert not day.secrets_seen()
        wait_until(lambda: not is_listening(desk.port))
    assert SECRET in desk.account.read(".env")
    assert SECRET not in desk.remote.git("log", "--patch", "--all")


def work_a_day(desk, coder):
    day = Day(desk, coder, guarded=True)
    day.first()
    day.delegate_and_search()
    assert len(coder.questions) == 3, coder.questions
    assert not day.secrets_seen()


def point_at(service, account):
    """Whatever would go to a real host is refused by the mock."""
    account.env |= {"OPENAI_BASE_URL": service.api, "HTTPS_PROXY": service.url}


@pytest.mark.parametrize("signed_in", [False, True], ids=["key", "sign-in"])
def test_one_command_guards_the_day_and_leaves_no_settings(new_desk, service, signed_in):
    account = (desk := new_desk(NODE)).account
    point_at(service, account)
    if signed_in:
        account.write("~/.codex/auth.json", sign_in_file())

    with PlainCodex(account, service, signed_in=signed_in, through=["parchin", "run", "--"]) as it:
        work_a_day(desk, it)

    assert it.process.returncode == 0
    assert ("under your subscription" in it.log.read_text()) == signed_in
    cost = account.json("cost")
    assert cost["runs"] == 1 and float(cost["usd"]) > 0
    assert float(cost["subscription_usd"]) == float(cost["usd"]) * signed_in
    assert "parchin" not in (account.read("~/.codex/config.toml") or "")
    assert account.read("parchin.toml") is None
    wait_until(lambda: not account.processes())


def test_after_install_two_projects_work_at_once_with_nothing_running(new_desk, service):
    """The one with a key has no policy, so only the install knows where its requests go."""
    desks, port = [new_desk(PYTHON), new_desk(NODE, "other")], free_port()
    account = desks[0].account
    point_at(service, account)
    account.add_codex()
    account.write("~/.codex/auth.json", sign_in_file())
    account.write("~/.codex/config.toml", f'chatgpt_base_url = "{service.chatgpt}"\n')
    account.parchin("install", "codex", "--yes", "--proxy", f"http://127.0.0.1:{port}")
    del account.env["OPENAI_BASE_URL"]
    assert not account.processes() and not is_listening(port)
    both = threading.Barrier(2, timeout=60)

    def work(desk, signed_in):
        with PlainCodex(desk.account, service, signed_in=signed_in) as coder:
            both.wait()
            work_a_day(desk, coder)
        return account.json("cost", "--session", coder.session)

    with ThreadPoolExecutor() as pool:
        by_plan, by_key = pool.map(work, desks, [True, False])

    assert by_plan["subscription_usd"] == by_plan["usd"] and float(by_plan["usd"]) > 0
    assert float(by_key["subscription_usd"]) == 0 < float(by_key["usd"])
    wait_until(lambda: not account.processes())
    assert not is_listening(port)


@pytest.mark.parametrize(
    ("agent", "orchard"),
    [(ClaudeCode, PYTHON), (Codex, NODE), (Codex, RUST)],
    ids=["claude-python", "codex-node", "codex-rust"],
)
def test_with_no_guard_the_same_days_work_and_both_secrets_reach_the_model(desk, agent):
    options = {"sandbox": "danger-full-access"} if agent is Codex else {}
    for work in Day.first, Day.second:
        with agent(desk.account, **options) as coder:
            day = Day(desk, coder, guarded=False)
            work(day)
            assert day.secrets_seen() == {SECRET, PASSWORD}
        desk.account.end_processes()
        wait_until(lambda: not is_listening(desk.port))
