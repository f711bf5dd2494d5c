"""A server with an operator, an agent to keep it busy, and Chromium."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from . import PARCHIN
from .proxy import Server

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium; scripts/install-test-tools installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextlib.contextmanager
def watched_page(browser, site, **options):
    """A page that must make no outside request, throw nothing, and run no planted script."""
    context = browser.new_context(**options)
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: r.url.startswith(site.url) or problems.append(r.url))
    page.on(
        "console", lambda m: re.search("Security Policy|Trusted", m.text) and problems.append(m)
    )
    yield page
    assert not problems and page.evaluate("window.hit") is None
    context.close()


class Site:
    """`parchin serve` and `parchin check`, under the project's applied policy."""

    def __init__(self, project, operator="dana"):
        self.project = project
        self.token = project.json("token", "create", operator, "--operator")["token"]
        self.server = Server(project, [], project.path.parent / "serve.log")
        self.url = self.server.url
        self.agent = subprocess.Popen(
            [PARCHIN, "check"],
            cwd=project.path,
            env=project.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.agent.communicate()
        self.server.kill()
        assert "panicked" not in self.server.log.read_text()

    def op(self, op, session, **fields):
        print(
            json.dumps({"op": op, "session": session, **fields}), file=self.agent.stdin, flush=True
        )
        return json.loads(self.agent.stdout.readline())

    def call(self, tool, args, session="s", result=None):
        decision = self.op("call", session, tool=tool, args=args)
        if result is not None:
            assert decision["verdict"] == "allow", decision
            self.op("result", session, call=decision["call"], content=result)
        return decision

    def sign_in(self, page, token=None):
        page.goto(self.url)
        page.get_by_label("Operator’s token").fill(token or self.token)
        page.keyboard.press("Enter")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
