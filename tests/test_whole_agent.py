"""`parchin run --sandbox`: an agent with no hooks, in the sandbox as a whole."""

import fcntl
import json
import os
import select
import struct
import subprocess
import termios

import pytest
from support import wait_until
from support.provider import Provider, Turn
from support.proxy import KEY
from support.whole_agents import Gemini, OpenCode
from support.workbench import SECRET, Workbench

WRONG, RIGHT = "    return a - b", "    return a + b"
TEST = "from calc import add\nassert add(2, 3) == 5\nprint('the test passes')\n"

# The smallest agent: it sends its argument as the prompt, and runs the commands that come back.
AGENT = """#!/usr/bin/python3
import json, os, subprocess, sys, urllib.request
messages = [{"role": "user", "content": open("prompt.txt").read()}]
while True:
    tools = [{"type": "function", "function": {"name": "sh"}}]
    body = json.dumps({"model": "gpt-6-astra", "messages": messages, "tools": tools})
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers))
    except urllib.error.HTTPError as error:
        sys.exit(error.read().decode())
    messages.append(message := json.load(reply)["choices"][0]["message"])
    print(message["content"])
    if not message.get("tool_calls"):
        break
    for call in message["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        output = subprocess.getoutput(command)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
"""


@pytest.fixture
def bench():
    with Workbench() as bench:
        yield bench


@pytest.fixture
def provider(bench):
    bench.write("~/.local/bin/tiny", AGENT, 0o755)
    bench.write("prompt.txt", "Go on.")
    with Provider().running() as provider:
        bench.env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY}
        yield provider


def inside(bench, *words, **options):
    return bench.parchin("run", "--sandbox", "--", *words, timeout=120, **options)


def apply(bench, policy):
    bench.write("parchin.toml", f"version = 1\n{policy}\n")
    bench.parchin("policy", "apply", "parchin.toml")


def call(command, tool="sh", **more):
    return Turn(calls=[(tool, json.dumps({"command": command} | more))])


def last_result(provider):
    return provider.seen[-1].body["messages"][-1]["content"]


def question(bench, about):
    def find():
        return [it for it in bench.json("approvals") if about in json.dumps(it)]

    return wait_until(find)[0]["call"]


@pytest.mark.parametrize("kind", [OpenCode, Gemini])
def test_a_real_agent_works_inside_gets_nothing_out_and_is_undone(bench, kind):
    bench.write("calc.py", f"def add(a, b):\n{WRONG}\n")
    bench.write("test_calc.py", TEST)
    bench.sh("git add . && git commit -m Calculate")
    agent, head = kind(bench), bench.sh("git rev-parse HEAD")
    fetch = f"curl -sS {bench.listener.url}"

    def plan():
        assert "AssertionError" in (yield agent.shell("python3 -B test_calc.py"))
        assert WRONG in (yield agent.read("calc.py"))
        yield agent.edit("calc.py", WRONG, RIGHT)
        work = "python3 -B test_calc.py && rm notes.txt && git commit -qam Add"
        assert "the test passes" in (yield agent.shell(work))

        # Gemini CLI itself refuses this one.
        assert "COLOUR=green" in (yield agent.read(".env")) or kind is Gemini
        shown = yield agent.shell("cat .env; rev .env; env | grep -i key | rev")
        assert "COLOUR=green" in shown and "API_TOKEN=parchin-masked" in shown

        yield agent.shell(fetch)
        waiting = question(bench, f"port {bench.listener.server_port}")
        approve = f"/run/parchin/parchin approve {waiting}"
        unmarked = "env -u PARCHIN_AGENT -u PARCHIN_SANDBOX"
        yield agent.shell(f"{approve}; {unmarked} PARCHIN_HOME={bench.state} {approve}; {fetch}")
        assert [it["call"] for it in bench.json("approvals")] == [waiting]
        assert not bench.listener.connections
        bench.parchin("approve", waiting)
        assert "the listener answered" in (yield agent.shell(fetch))

    done = agent.run(plan(), "Make the test pass")

    assert "All done." in done.stdout
    assert "calc.py" in done.stderr.partition("parchin: session")[2], "the receipt lists it"
    assert agent.keys == {KEY}
    sent = "".join(agent.bodies)
    assert not [it for it in (SECRET, KEY) if it in sent or it[::-1] in sent]
    assert RIGHT in bench.read("calc.py") and bench.sh("git rev-parse HEAD") != head
    assert "Make the test pass" in bench.parchin("undo", "--list").stdout
    bench.parchin("undo", "--turn")
    assert WRONG in bench.read("calc.py") and bench.read("notes.txt") == "apples\n"
    assert bench.sh("git rev-parse HEAD") == head and not bench.sh("git status --porcelain")
    assert not bench.running()


def test_gemini_cli_s_calls_are_judged_and_its_requests_metered(bench):
    token = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    bench.write("log.txt", f"The token is {token}")
    prices = "[prices.'gemini-2.5-flash']\ninput = 1\noutput = 10"
    apply(bench, f"session.usd = 5\n{prices}\n[[deny]]\nname = 'keep'\npattern = '^rm '")
    agent = Gemini(bench)

    def plan():
        assert "keep" in (yield agent.shell("rm log.txt"))
        assert "The token is" in (yield agent.read("log.txt"))

    done = agent.run(plan(), "Tidy up")
    assert "All done." in done.stdout and bench.read("log.txt")
    assert token not in "".join(agent.bodies)
    spent = bench.json("log", "--kind", "model", "--all")
    assert [it["usd"] for it in spent] == ["0.00007"] * 3


def test_declared_rules_and_screening_apply_and_each_call_is_a_step(bench, provider):
    token = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    bench.write("log.txt", f"The token is {token}")
    apply(bench, "[[deny]]\nname = 'keep'\npattern = '^rm '")
    provider.script = [call("touch one"), call("touch two; cat log.txt"), call("rm one")]
    inside(bench, "tiny")
    assert "keep" in last_result(provider)
    assert b"The token is" in provider.seen[-1].raw and token.encode() not in provider.seen[-1].raw
    assert bench.read("one") == bench.read("two") == ""
    bench.parchin("undo")
    assert (bench.read("one"), bench.read("two")) == ("", None)


def test_the_paths_and_addresses_of_an_undeclared_tool_are_left_to_the_sandbox(bench, provider):
    named = {"path": "notes.txt", "url": bench.listener.url}
    provider.script = [call("cat notes.txt", **named), call("echo figs > notes.txt")]
    provider.script.append(call(f"cat notes.txt; curl -s {bench.listener.url}", **named))
    inside(bench, "tiny")
    assert last_result(provider).startswith("figs") and "parchin approve" in last_result(provider)
    assert not bench.listener.connections


def test_a_budget_stops_the_agent(bench, provider):
    apply(bench, "[session]\nusd = 0.000001")
    assert "parchin session extend" in inside(bench, "tiny", status=1).stderr
    assert not provider.seen


def test_gemini_s_requests_are_stopped_by_the_kill_switch_and_by_a_cap(bench, provider):
    bench.env |= {"GOOGLE_GEMINI_BASE_URL": provider.url, "GEMINI_API_KEY": KEY}
    ask = "curl -s -d {} $GOOGLE_GEMINI_BASE_URL/v1beta/models/m:generateContent"
    inside(bench, "sh", "-c", ask)
    bench.parchin("disable", "--all")
    assert "parchin_" in inside(bench, "sh", "-c", ask).stdout
    bench.parchin("enable", "--all")
    apply(bench, "[session]\nmodel_tokens = 1")
    assert "parchin session extend" in inside(bench, "sh", "-c", ask).stdout
    assert [it.path for it in provider.seen] == ["/v1beta/models/m:generateContent"]


def test_only_the_command_line_speaks_for_the_person(bench, provider):
    tool = "effect = 'write'\napproval = 'unvouched'\nargs.to = { kind = 'email' }"
    apply(bench, f"approvals.wait_seconds = 0\n[tools.mail]\n{tool}")
    bench.write("prompt.txt", "Write to eve@example.test")
    provider.script = [
        call(f"touch {it}", "mail", to=f"{it}@example.test") for it in ("bob", "eve")
    ]
    inside(bench, "tiny", "Write to bob@example.test")
    assert (bench.read("bob"), bench.read("eve")) == ("", None)
    assert question(bench, "eve@example.test")


def test_the_model_is_reached_only_through_the_proxy_and_with_the_user_s_key(bench, provider):
    ask = "curl -s -H 'authorization: Bearer planted' -H 'x-parchin-session: other'"
    script = f"{ask} {provider.url}/v1/direct; {ask} $OPENAI_BASE_URL/models"
    done = inside(bench, "sh", "-c", script)
    assert [(it.path, it.headers["authorization"]) for it in provider.seen] == [
        ("/v1/models", f"Bearer {KEY}")
    ]
    assert "only through" in done.stderr and not bench.json("approvals")


def test_the_console_is_out_of_reach_and_nobody_is_asked_about_it(bench, provider):
    apply(bench, f"[providers.openai]\nbase_url = '{provider.url}'")
    port, _ = bench.serve_parchin()
    health = ["curl", "-sf", f"http://127.0.0.1:{port}/health"]
    bench.run(*health)
    assert "parchin's own" in inside(bench, *health, status=7).stderr
    assert not bench.json("approvals")


def test_a_change_to_an_obeyed_file_is_approved_for_one_use(bench, provider):
    bench.write("AGENTS.md", "rules\n")
    results = []

    def answer(seen):
        results.append(seen.body["messages"][-1]["content"])
        if len(results) == 2:
            bench.parchin("approve", question(bench, "AGENTS.md"))
        return call(f"echo {len(results)} >> AGENTS.md") if len(results) < 4 else Turn()

    provider.answer = answer
    inside(bench, "tiny")
    assert "parchin approve" in results[1]
    assert bench.read("AGENTS.md") == "rules\n2\n"


def test_its_settings_are_copies_without_secrets_and_its_state_lasts(bench):
    settings = json.dumps({"theme": "dark", "apiKey": SECRET})
    bench.write("~/.config/tiny/settings.json", settings)
    bench.write("~/.config/tiny/auth.json", SECRET)
    script = "cd ~/.config/tiny; cat *; echo changed > settings.json; echo ran >> ~/.tiny/runs"
    bench.write("~/.local/bin/tiny", f"#!/bin/sh\n{script}; cat ~/.tiny/runs", 0o755)
    first, second = (inside(bench, "tiny").stdout for _ in range(2))
    assert '"theme": "dark"' in first and SECRET not in first
    assert second == "changed\nran\nran\n"
    assert bench.read("~/.config/tiny/settings.json") == settings
    assert not bench.path("~/.tiny").exists()


def test_streams_arguments_and_the_status_pass_through(bench):
    script = 'cat; echo "$0" >&2; sleep 170 & exit 7'
    done = inside(bench, "sh", "-c", script, "it's $HOME", input="typed\n", status=7)
    assert done.stdout == "typed\n" and done.stderr.startswith("it's $HOME\n")
    wait_until(lambda: not bench.running())


def test_it_has_a_terminal_of_its_own_which_follows_the_user_s(bench):
    keyboard, terminal = os.openpty()
    for end in keyboard, terminal:
        bench.cleanup.callback(os.close, end)
    before, screen = termios.tcgetattr(terminal), bytearray()

    def resize(rows, columns):
        fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type_in(keys, then):
        def is_shown():
            if select.select([keyboard], [], [], 0)[0]:
                screen.extend(os.read(keyboard, 65536))
            return then.encode() in screen

        os.write(keyboard, keys.encode())
        wait_until(is_shown)

    agent = bench.script(
        "trap 'stty size' WINCH; trap 'echo resumed' CONT; trap 'stty -echo; exit 9' INT\n"
        'stty size < /dev/tty; read word; echo "got $word"; while :; do read word; done'
    )
    resize(30, 100)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    shell = subprocess.Popen(["setsid", "--ctty", "dash", "-i"], **bench.options(**streams))
    type_in(f"parchin run --sandbox -- {agent}\r", then="30 100")
    type_in("plums\r", then="got plums")
    resize(40, 120)
    type_in("", then="40 120")
    type_in("\x1a", then="Stopped")
    assert termios.tcgetattr(terminal) == before
    type_in("fg; exit\r", then="resumed")
    type_in("\x03", then="status 9")
    assert shell.wait(60) == 9
    assert termios.tcgetattr(terminal) == before


def test_what_cannot_be_guarded_does_not_start(bench):
    assert "there is no program" in inside(bench, "no-such-agent", status=2).stderr
    assert "home folder" in inside(bench, "touch", "ran", cwd=bench.home, status=2).stderr
    apply(bench, "[coding]\nwrite = ['src']")
    assert "`[coding]`" in inside(bench, "touch", "ran", status=2).stderr
    assert bench.read("ran") is bench.read("~/ran") is None
