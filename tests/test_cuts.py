"""What a cut keeps, and how the model gets the rest, at each door."""

import json
import re

import pytest
from support.doors import Agent, Doors, Site
from support.failing_runs import ERROR, suites
from support.provider import Turn
from support.proxy import REQUESTS, conversation, stored_bytes
from support.wire import text

LIMIT = 1000
POLICY = f'session.result_tokens = {LIMIT}\n[tools."up.*"]\neffect = "read"\n'
SUITES = suites(900)
DOORS = [
    Doors(tool="check"),
    Doors(tool="library"),
    Doors(tool="gateway"),
    Doors(hooks="claude-code"),
    Doors(hooks="codex"),
    Doors(proxy="messages"),
    Doors(hooks="claude-code", proxy="messages"),
]
REPORT = "".join(f"Entry {number} of the PRIVATE report\n" for number in range(1, 2001))


@pytest.fixture(scope="module")
def site(new_project, tmp_path_factory, package):
    project = new_project(tmp_path_factory.mktemp("cuts"), "sqlite")
    project.env["PYTHONPATH"] = str(package)
    with Site(project, POLICY, ["look"]) as site:
        yield site


def after(agent, tool, args, response):
    """Claude Code's reply to the result of one of its own tools."""
    call = {"tool_name": tool, "tool_input": args, "tool_use_id": f"{tool}-{agent.session}"}
    agent.hook("PreToolUse", **call)
    return agent.hook("PostToolUse", **call, tool_response=response)


@pytest.fixture
def claude(site):
    return Agent(site, Doors(hooks="claude-code"))


@pytest.mark.parametrize("runner", SUITES)
def test_the_failing_test_and_its_error_survive(site, runner):
    suite = SUITES[runner]
    for fail_at in (0, suite.tests // 2, suite.tests - 1):
        log, name = suite.run(site.project.in_folder(runner), fail_at)
        record = json.dumps({"stdout": log, "exit_code": 1})
        cases = [(doors, log) for doors in DOORS] + [(Doors(proxy="responses"), record)]
        for doors, output in cases:
            agent = Agent(site, doors)
            told = agent.call("look", {"run": agent.session}, output).told
            assert len(told) * 10 < len(log), f"{doors}: the log is not ten times over the limit"
            assert name in told and ERROR in told, f"{doors}: {told}"


def test_a_result_just_over_the_limit_is_not_cut(site):
    agent = Agent(site, Doors(tool="check"))
    assert agent.call("look", {"n": 1}, "word " * (LIMIT + 50)).told == "word " * (LIMIT + 50)
    assert "truncated" in agent.call("look", {"n": 2}, "word " * (LIMIT + 150)).told


def test_the_gateway_pages_by_lines_from_a_match(site):
    cut = Agent(site, Doors(tool="gateway"))
    told = cut.call("look", {}, REPORT).told
    shown = int(re.search(r"Lines 1-(\d+) of 2000 in this result are shown", told)[1])
    assert f"Entry {shown} " in told and f"Entry {shown + 1} " not in told

    def more(**args):
        args["call"] = re.search(r'"call":"(\w+)"', told)[1]
        return text(site.gateway.call("parchin__more", args, _meta={"sessionId": cut.session}))

    offset = int(re.match(r"offset (\d+): Entry 1500 ", more(search="entry 1500"))[1])
    assert more(offset=offset, lines=2) == "".join(REPORT.splitlines(True)[1499:1501])


@pytest.mark.parametrize(
    ("doors", "ending"),
    [
        (Doors(hooks="claude-code"), ""),
        (Doors(hooks="codex"), ""),
        (Doors(hooks="codex", proxy="responses", code_mode=True), ""),
        (Doors(hooks="claude-code", proxy="messages"), "; exit 3"),
    ],
    ids=str,
)
def test_a_hook_answers_the_command_that_its_note_names(site, doors, ending):
    site.project.write("report.md", REPORT)
    agent = Agent(site, doors)
    told = agent.bash(f"cat report.md{ending}").told
    command, call = re.search(r"`(parchin__more (\w+) --offset \d+)`", told).groups()
    last = int(re.search(r"Entry (\d+) .*\n+\[parchin", told)[1])
    agent.new_records()

    assert f"Entry {last + 1} of" in agent.bash(command).told
    assert "Entry 1500 of" in agent.bash(f"parchin__more {call} --search 'entry 1500'").told
    charged = [it["tool"] for it in agent.new_records() if it["kind"] == "result"]
    assert charged == ["parchin.more"] * 2

    assert "by itself" in agent.bash(f"{command} | wc -l").told
    assert "no cut result" in Agent(site, doors).bash(command).told
    assert not list(site.project.state.glob("sessions/*/page-*"))


def test_each_of_a_command_s_streams_keeps_its_place_and_its_end(site, claude):
    streams = {"stdout": REPORT + "OUT ENDS", "stderr": REPORT + "ERR ENDS", "interrupted": False}
    shown = after(claude, "Bash", {"command": "make"}, streams)["updatedToolOutput"]
    assert shown["stdout"].endswith("OUT ENDS") and "ERR ENDS" in shown["stderr"]
    assert shown.keys() == streams.keys() and "parchin__more" in shown["stderr"]

    printer, streams["stderr"] = Agent(site, claude.doors), "a warning"
    shown = after(printer, "Bash", {"command": "cat report.md"}, streams)["updatedToolOutput"]
    assert REPORT.startswith(shown["stdout"]) and shown["stderr"].startswith("a warning")


def test_a_file_is_cut_at_a_line_and_names_the_next(claude):
    file = {"content": REPORT, "startLine": 101, "numLines": 2000, "totalLines": 9000}
    reply = after(claude, "Read", {"file_path": "report.md"}, {"type": "text", "file": file})
    content = reply["updatedToolOutput"]["file"]["content"]
    kept = content.partition("\n[parchin")[0]
    last = 100 + kept.count("\n")
    assert REPORT.startswith(kept) and kept.endswith("\n")
    assert f"Lines 101-{last} are shown. Read the file with offset {last + 1} " in content


def test_a_cut_response_keeps_the_types_of_its_host(claude):
    hits = [{"title": f"Page {n}", "url": f"https://a.example/{n}"} for n in range(500)]
    found = {"query": "q", "results": [{"tool_use_id": "t", "content": hits}], "durationSeconds": 1}
    shown = after(claude, "WebSearch", {"query": "q"}, found)["updatedToolOutput"]
    search, note = shown["results"]
    assert search["content"] == hits[: len(search["content"])] != [] and "truncated" in note

    picture = {"image_data": "iVBORw0K" * 9000, "media_type": "image/png"}
    cells = [{"source": "plot()", "outputs": [{"image": picture}]}]
    cells += [{"source": f"x = {n}", "cellType": "code"} for n in range(900)]
    notebook = {"type": "notebook", "file": {"filePath": "a.ipynb", "cells": cells}}
    reply = after(claude, "Read", {"file_path": "a.ipynb"}, notebook)
    kept = reply["updatedToolOutput"]["file"]["cells"]
    assert kept == cells[: len(kept)] and 10 < len(kept) < 900
    assert "parchin__more" in reply["additionalContext"]

    image = {"stdout": f"data:image/png;base64,{picture['image_data']}", "stderr": ""}
    assert after(claude, "Bash", {"command": "./plot"}, image | {"isImage": True}) == {}


def test_the_proxy_keeps_each_stream_of_each_shell_command(provider, serve):
    parts = [
        {"stdout": REPORT + f"OUT {n}", "stderr": f"ERR {n}"}
        | {"outcome": {"type": "exit", "exit_code": n}}
        for n in (1, 0)
    ]
    serve("session.result_tokens = 900").ask(
        **conversation("responses", [parts], args={"commands": ["a", "b"]})
    )
    for part, sent in zip(parts, provider.seen[0].body["input"][-1]["output"], strict=True):
        assert sent["stdout"].endswith(part["stdout"][-5:]) and sent["outcome"] == part["outcome"]
        assert sent["stderr"].startswith(part["stderr"]) and len(sent["stdout"]) < 3000


def paging(seen, **args):
    call = re.search(r'call\\":\\"(\w+)', seen.raw.decode())[1]
    return ("parchin__more", json.dumps({"call": call} | args))


@pytest.mark.both_stores
def test_the_proxy_keeps_pages_that_only_the_note_can_open(project, provider, serve):
    def answer(seen):
        tool, args = paging(seen, search="entry 1500")
        tries = [args, re.sub(r"_\w+", "", args), re.sub(r"_\w+", "_1234", args)]
        return Turn(calls=[(tool, it) for it in tries]) if len(provider.seen) == 1 else Turn()

    provider.answer = answer
    serve("session.turns_after_denial = 0").ask(**conversation("responses", [REPORT]))
    right, *wrong = (item["output"] for item in provider.seen[1].body["input"][-3:])
    assert "Entry 1500 " in right and all("all of the id" in it for it in wrong)
    key = re.search(r"_(\w+)", paging(provider.seen[0])[1])[1]
    assert b"PRIVATE" not in stored_bytes(project) and key.encode() not in stored_bytes(project)


@pytest.mark.parametrize("api", REQUESTS)
def test_the_proxy_s_paging_ends_and_never_reaches_the_client(provider, serve, api):
    server = serve('session.result_tokens = 300\n[tools.read]\neffect = "read"')
    server.ask(api, session="short", **conversation(api, ["Short."]))
    assert b"parchin__more" not in provider.seen.pop().raw

    provider.answer = lambda seen: Turn(calls=[paging(seen, offset=1000 * len(provider.seen))])
    reply = server.ask(api, **conversation(api, [REPORT]))
    assert len(provider.seen) == 9 and b"at most 8 times" in reply.raw

    provider.answer = lambda seen: Turn(calls=[paging(seen), ("read", "{}")])
    reply = server.ask(api, **conversation(api, [REPORT]))
    assert b"the only tool" in reply.raw and b'"name":"parchin__more"' not in reply.raw
