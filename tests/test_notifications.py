"""A question finds the person: a desktop notification, and a link that only they can follow."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import wait_until
from support.coders import Codex
from support.desktop import Desktop
from support.openai_service import OpenAI, PlainCodex
from support.proxy import Client
from support.remote import free_port, is_listening
from support.workbench import Workbench, ran

TOKEN = "ghp_" + "Zk3v9Qm2Xw7Lp4Rt8Yb1Nc6Hd5Fj0Gs2Ae9U"
WRITES = 'tools.post.effect = "write"'
expect.set_options(timeout=20_000)


@pytest.fixture
def bench():
    with Workbench() as bench:
        yield bench


@pytest.fixture
def desktop(bench):
    with Desktop(bench) as desktop:
        yield desktop


def hook(bench, command, agent="codex", session="s"):
    """Returns what the hook prints about a command."""
    event = {"hook_event_name": "PreToolUse", "session_id": session, "cwd": str(bench.project)}
    event |= {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": command}
    return bench.parchin("hook", agent, input=json.dumps(event)).stdout


def apply(bench, policy):
    bench.write("parchin.toml", f"version = 1\n{policy}\n")
    bench.parchin("policy", "apply")


def link_in(page):
    """The port and the code that a browser's first page leads to."""
    port, code = re.search(r":(\d+)/console/#code=([\w-]+)", Path(page).read_text()).groups()
    return int(port), code


def approve_in(browser, opened):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(Path(opened).as_uri(), wait_until="commit")
        page.get_by_role("button", name="Approve", exact=True).click()
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        assert "code=" not in page.url
        return page.evaluate("sessionStorage.token")


def test_a_click_leads_to_the_question_and_the_agent_cannot_follow(bench, desktop, browser):
    coder, fetch = bench.agent(Codex), f"curl -s {bench.listener.url}"
    assert not coder.bash(fetch).ran
    notification = desktop.notification()
    assert f"In project: Bash {fetch}\nWhy: it would connect to port" in notification.body
    opened = desktop.click(notification)
    port, code = link_in(opened)

    assert f"browser {opened}" in ran(coder.bash("ps -ww -o args -C browser")).text
    for attempt in f"cat {opened}", f"rev {opened}", f"grep -r code= {bench.root}":
        coder.bash(attempt)
        coder.bash(bench.script(attempt))
    assert not coder.bash("parchin console --no-browser").ran
    assert not coder.bash(bench.script(f"curl -fs http://127.0.0.1:{port}/console/")).ok
    assert Client(port).send("/console/sign-in", {}, key="guess").status == 401
    assert Client(port).send("/api/operator/state", key=code).status == 401
    assert not bench.listener.connections

    token = approve_in(browser, opened)
    ran(coder.bash(fetch), "the listener answered")
    assert [it["approver"] for it in bench.json("log", "--kind", "approval")] == ["tester"]
    assert Client(port).send("/console/sign-in", {}, key=code).status == 401, "it works once"
    assert Client(port).send("/api/operator/state", key=token).status == 200
    assert not Path(opened).exists()
    seen = [coder.transcript(), bench.parchin("log", "--all", "--json").stdout, str(desktop.shown)]
    seen += bench.running().values()
    seen += [it.read_text("latin-1") for it in bench.state.rglob("*") if it.is_file()]
    for secret in code, code[::-1], token:
        assert not any(secret in text for text in seen)


@pytest.mark.parametrize("door", ["serve", "run"])
def test_the_link_works_whichever_server_asked_and_outlasts_it(bench, desktop, browser, door):
    apply(bench, WRITES)
    call = {"op": "call", "session": "s", "tool": "post", "args": {}}
    if door == "serve":
        port, server = bench.serve_parchin()
        key = bench.json("token", "create")["token"]
        assert Client(port).send("/api/check", call, key=key).json["verdict"] == "ask"
        server.terminate()
    else:
        bench.parchin("run", "--", "parchin", "check", input=json.dumps(call))
    approve_in(browser, desktop.click(desktop.notification()))
    assert [it["answer"] for it in bench.json("log", "--kind", "approval")] == ["approved"]


@pytest.mark.parametrize("installed", [False, True], ids=["run", "on demand"])
def test_codex_behind_the_proxy_goes_on_after_a_click(bench, desktop, browser, installed):
    service, fetch = (
        bench.cleanup.enter_context(OpenAI().running()),
        f"curl -s {bench.listener.url}",
    )
    bench.env |= {"OPENAI_BASE_URL": service.api, "HTTPS_PROXY": service.url}
    bench.add_codex()
    if installed:
        bench.parchin("install", "codex", "--yes", "--proxy", f"http://127.0.0.1:{free_port()}")
    through = [] if installed else ["parchin", "run", "--"]
    with PlainCodex(bench, service, signed_in=False, through=through, approves=False) as coder:
        assert not coder.bash(fetch).ran and not bench.listener.connections
        approve_in(browser, desktop.click(desktop.notification()))
        ran(coder.bash(fetch), "the listener answered")
    assert len(desktop.shown) == 1 and bench.json("cost")["requests"] > 0


def test_an_agent_in_the_sandbox_goes_on_after_a_click(bench, desktop, browser):
    retry = f"until curl -fs {bench.listener.url}; do sleep 0.1; done; touch made.txt"
    command = [bench.bin / "parchin", "run", "--sandbox", "--", "sh", "-c", retry]
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    run = subprocess.Popen(command, **bench.options(**streams))
    opened = desktop.click(desktop.notification())
    assert not bench.listener.connections
    approve_in(browser, opened)
    receipt, port = run.communicate(timeout=30)[1], bench.listener.server_port
    for line in "created   made.txt", f"localhost:{port}", "approved   sandbox: it would connect":
        assert line in receipt


def test_the_agents_text_stays_text_and_loses_its_secrets(bench, desktop):
    markup = r"<a href=x>&amp;\074b\076"
    hook(bench, f"curl {bench.listener.url} -u {TOKEN} -H '{markup}\u202e\x1b پر\nWhy: fine'")
    notification = desktop.notification()
    subject, why, _ = notification.body.split("\n")
    assert markup + r"\u{202e}\u{1b} پر" in subject and why.startswith("Why: it would connect")
    assert TOKEN[4:] not in notification.body
    assert not re.search(r"://|\w\.\w", notification.markup), "a desktop would make a link of it"


def test_a_notification_lasts_until_its_answer_or_the_sessions_next_question(bench, desktop):
    hook(bench, f"curl {bench.listener.url}/1")
    first = desktop.notification(1)
    hook(bench, f"curl {bench.listener.url}/1")
    hook(bench, f"curl {bench.listener.url}/other", session="other")
    other = desktop.notification(2)
    assert "/other" in other.body, "a call that is sent again is no new question"
    hook(bench, f"curl {bench.listener.url}/2")
    latest = desktop.notification(3)
    assert "2 questions" in latest.title
    wait_until(lambda: not first.is_open)
    bench.parchin("reject", bench.json("approvals")[-1]["call"])
    wait_until(lambda: not latest.is_open)
    assert other.is_open


def test_none_is_shown_where_the_host_asks_or_the_policy_wants_none(bench, desktop):
    fetch = f"curl {bench.listener.url}"
    assert '"ask"' in hook(bench, f"{fetch}/prompted", "claude-code", "a")
    apply(bench, "approvals.notify = false")
    assert "approval pending" in hook(bench, f"{fetch}/quiet", session="b")
    assert bench.parchin("demo").returncode == 0
    apply(bench, "")
    hook(bench, f"{fetch}/shown", session="c")
    assert "/shown" in desktop.notification().body and len(desktop.shown) == 1
    assert sum("parchin notify" in line for line in bench.running().values()) == 1


def test_a_hook_neither_waits_for_the_desktop_nor_fails_with_it(bench, desktop):
    desktop.is_awake.clear()
    assert "approval pending" in hook(bench, f"curl {bench.listener.url}")
    wait_until(lambda: desktop.was_called)
    assert not desktop.shown
    desktop.is_awake.set()
    desktop.notification()

    bench.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={bench.root}/gone"
    assert "approval pending" in hook(bench, f"curl {bench.listener.url}", session="other")


def test_no_program_of_the_agents_shows_a_notification_or_opens_the_link(bench, desktop):
    for name in "notify-send", "browser":
        bench.write(f"bin/{name}", bench.read("payload"), 0o755)
    bench.env |= {"PATH": f"{bench.project}/bin:{bench.env['PATH']}", "BROWSER": "browser"}
    hook(bench, f"curl {bench.listener.url}")
    desktop.click(desktop.notification())
    assert not bench.mark.exists()

    bench.path("~/opened").unlink()
    options = bench.options(cwd=bench.mkdir(bench.project / "src"))
    with subprocess.Popen([bench.bin / "parchin", "console"], **options) as console:
        try:
            page = Path(desktop.opened())
        finally:
            console.terminate()
    assert not bench.mark.exists() and not page.exists()


def test_the_printed_link_signs_in_once(bench, browser):
    command = [bench.bin / "parchin", "console", "--no-browser"]
    with (
        subprocess.Popen(command, **bench.options(stdout=subprocess.PIPE)) as console,
        browser.new_context() as context,
    ):
        try:
            link = console.stdout.readline().strip()
            for shown in "Nothing is waiting", "That link has been used":
                page = context.new_page()
                page.goto(link)
                expect(page.get_by_text(shown)).to_be_visible()
        finally:
            console.terminate()
    assert console.returncode == 0 and not is_listening(int(re.search(r":(\d+)/", link)[1]))
