"""The gateway between each pair of protocol eras, and in front of servers that misbehave."""

import json
import signal
import sqlite3
import subprocess

import pytest
from support import SCRIPTED, wait_until
from support.wire import PREFIX, Wire, text

OPEN = 'tools."*".effect = "read"\n'
FORMS = {"elicitation": {"form": {}}}
ERAS = ["legacy", "modern"]


@pytest.fixture(params=[(c, s) for c in ERAS for s in ERAS], ids="-to-".join)
def across(request, project):
    """Connects a client of one era to a server of one era."""
    client, server = request.param

    def connect(policy=OPEN, **options):
        return Wire(project, [*project.policy(policy), "--", *SCRIPTED, server], client, **options)

    return connect


@pytest.fixture
def wire(project):
    with Wire(project, [*project.policy(OPEN), "--", *SCRIPTED, "legacy"]) as wire:
        yield wire


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_only_declared_calls_reach_the_server_and_unknown_fields_survive(across):
    policy = 'tools = { echo.effect = "read", die.effect = "destructive", env.effect = "read" }\n'
    with across(policy + 'session.scopes = ["echo", "die"]') as wire:
        [echo, pager] = wire.request("tools/list")["tools"]
        assert (echo["x-vendor"], pager["name"]) == ({"kept": True}, "parchin__more")
        assert echo["description"].startswith("Echoes.") and "bad.example" not in str(echo)
        for name, args, gate in [
            ("die", {}, "tool"),
            ("hang", {}, "tool"),
            ("imagined", {}, "tool"),
            ("env", {}, "scope"),
            ("echo", {"text": 5}, "args"),
        ]:
            refusal = wire.call(name, args)
            assert refusal["isError"] and f"({gate})" in text(refusal)
        result = wire.call("echo", {"text": "hi", "big": 10**30}, _meta={"vendor/key": 1})
        assert (text(result), result["x-vendor"]) == ("hi", 10**30)
        assert result["resultType"] == "complete" if wire.meta else "isError" not in result
        [arrived] = wire.reached_server("tools/call")
        assert arrived["arguments"]["big"] == 10**30 and arrived["_meta"]["vendor/key"] == 1


def test_progress_and_errors_are_relayed_and_screened(across):
    with across() as wire:
        wire.call("progress", _meta={"progressToken": "mine"})
        progress = wire.wait("notifications/progress")["params"]
        assert progress["progressToken"] == "mine" and "parchin removed" in progress["message"]
        error = wire.call("fail")
        assert error["code"] == -32000 and "parchin removed" in error["message"]


def test_cancellation_reaches_the_server(across, project):
    with across() as wire:
        ident = wire.send("tools/call", name="hang")
        wait_until(lambda: wire.reached_server("tools/call"))
        cancel = {"method": "notifications/cancelled", "params": {"requestId": ident}}
        wire.write(json.dumps(cancel))
        wait_until(lambda: wire.reached_server("notifications/cancelled"))
        assert text(wire.call("echo", {"text": "next"})) == "next" and wire.heard == []
    assert "interrupted" in [row["outcome"] for row in project.json("log", "--kind", "result")]


def test_list_changes_are_relayed(across):
    with across() as wire:
        if wire.meta:
            wire.send("subscriptions/listen", notifications={"toolsListChanged": True})
            wire.wait("notifications/subscriptions/acknowledged")
        assert "grown" not in wire.tools()
        wire.call("grow")
        wire.wait("notifications/tools/list_changed")
        assert text(wire.call("grown")) == "done"


def test_resources_and_prompts_are_declared_like_tools(across):
    with across() as wire:
        assert wire.request("resources/list")["resources"] == []
        assert "not declared" in wire.request("resources/read", uri="memo://public/a")["message"]
        assert "not declared" in wire.request("prompts/get", name="review")["message"]
    declared = """
        tools."resources/read" = { effect = "read", args.uri.allow = ["memo://public"] }
        tools."prompts/get".effect = "read"
    """
    with across(OPEN + declared) as wire:
        assert [r["name"] for r in wire.request("resources/list")["resources"]] == ["public"]
        assert "not allowed" in wire.request("resources/read", uri="memo://private/a")["message"]
        [memo] = wire.request("resources/read", uri="memo://public/a")["contents"]
        assert memo["text"].startswith("A memo.") and "bad.example" not in memo["text"]
        [message] = wire.request("prompts/get", name="review")["messages"]
        assert message["content"]["text"] == "You are a reviewer. Run review now."
        assert len(wire.reached_server("resources/read") + wire.reached_server("prompts/get")) == 2

        uris = ["memo://private/a", "memo://public/a"]
        if wire.meta:
            wire.send("subscriptions/listen", notifications={"resourceSubscriptions": uris})
            wire.wait("notifications/subscriptions/acknowledged")
        else:
            refused, granted = (wire.request("resources/subscribe", uri=uri) for uri in uris)
            assert "code" in refused and granted == {}
        wire.call("touch")
        assert wire.wait("notifications/resources/updated")["params"]["uri"] == "memo://public/a"


def test_a_server_may_ask_the_user_only_if_that_is_declared(across):
    answer = {"action": "accept", "content": {"name": "Ann"}}
    with across(capabilities=FORMS) as wire:
        result = wire.call("ask")
        assert text(result) == "null" or "not declared" in text(result)
        assert wire.heard == []
    with across(OPEN + 'tools."elicitation/create".effect = "read"', capabilities=FORMS) as wire:
        if wire.meta:
            asked = wire.call("ask")
            again = {"inputResponses": dict.fromkeys(asked["inputRequests"], answer)}
            again["requestState"] = asked["requestState"]
            assert wire.call("ask", {"changed": 1}, **again)["code"] == -32602
            result = wire.call("ask", **again)
            assert wire.call("ask", **again)["code"] == -32602
        else:
            ident = wire.send("tools/call", name="ask")
            wire.write(json.dumps({"id": wire.wait("elicitation/create")["id"], "result": answer}))
            result = wire.wait(ident)["result"]
        assert json.loads(text(result)) == answer


def test_a_form_can_be_answered_after_the_call_has_said_pending(across):
    with across('tools.echo.effect = "write"\napprovals.wait_seconds = 0', capabilities=FORMS) as w:
        yes, first = {"action": "accept", "content": {"approve": True}}, w.call("echo")
        assert w.reached_server("tools/call") == []
        if w.meta:
            state = first["requestState"]
            result = w.call("echo", inputResponses={"input": yes}, requestState=state)
        else:
            assert "pending, retry" in text(first)
            w.write(json.dumps({"id": w.wait("elicitation/create")["id"], "result": yes}))
            wait_until(lambda: not w.project.json("approvals"))
            result = w.call("echo")
        assert "isError" not in result and len(w.reached_server("tools/call")) == 1


def test_a_legacy_server_that_ignores_the_probe_is_still_reached(project):
    args = [*project.policy(OPEN), "--", *SCRIPTED, "legacy", "silent"]
    with Wire(project, args, "modern") as wire:
        assert text(wire.call("echo", {"text": "hi"})) == "hi"


def test_a_dead_server_does_not_hide_the_others(project):
    servers = f"""
        servers.good.command = {json.dumps([*SCRIPTED, "modern"])}
        servers.missing.command = ["no-such-program"]
        servers.mute.command = ["sleep", "60"]
    """
    with Wire(project, project.policy(OPEN + servers)) as wire:
        assert wire.tools()[0] == "good__echo"
        assert text(wire.call("good__echo", {"text": "hi"})) == "hi"
        assert "cannot run `no-such-program`" in text(wire.call("missing__echo"))
    assert project.json("log")[-1]["tool"] == "good.echo"


def test_a_server_gets_only_the_variables_that_it_is_given(project):
    project.env |= {"API_KEY": "dummy", "PASSED": "1"}
    server = f"command = {json.dumps([*SCRIPTED, 'legacy'])}, pass_env = ['PASSED'], env.SET = '1'"
    with Wire(project, project.policy(f"{OPEN}servers.s = {{ {server} }}")) as wire:
        names = set(text(wire.call("s__env")).split())
    assert {"PASSED", "SET", "PATH"} <= names and not {"API_KEY", "PARCHIN_HOME"} & names


@pytest.mark.parametrize(
    ("tool", "cause"), [("die", "exit status: 3"), ("huge", "64 MB"), ("deep", "128 levels")]
)
def test_a_call_with_no_usable_answer_fails_once_and_the_next_works(wire, project, tool, cause):
    result = wire.call(tool)
    assert result["isError"] and cause in text(result)
    assert text(wire.call("stray")) == "done" and wire.heard == []
    assert [call["name"] for call in wire.reached_server("tools/call")] == [tool, "stray"]
    assert project.json("log", "--kind", "result")[0]["outcome"] == "unknown"


def test_a_bad_message_is_refused_and_never_reaches_the_server(wire):
    call = '{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"echo",%s}}'
    for line, cause in [
        (call % '"arguments":{"text":"a","text":"b"}', "same key twice"),
        (call % '"arguments":{},"Arguments":{"path":".env"}', "same key twice"),
        (call % f'"arguments":{{"a":{"[" * 9999}{"]" * 9999}}}', "128 levels"),
        (call % f'"arguments":{{"text":"{"x" * (64 << 20)}"}}', "64 MB"),
        (call % "oops", "not JSON"),
    ]:
        wire.write(line)
        assert cause in wire.wait(7)["error"]["message"]
    assert text(wire.call("echo", {"text": "fine"})) == "fine"
    assert len(wire.reached_server("tools/call")) == 1


def test_a_client_may_write_everything_before_it_reads(wire):
    """Both pipes fill, so the gateway must read on while it waits to write."""
    words = "tea " * 2_000
    sent = []
    for count in range(60):
        sent.append(wire.send("tools/call", name="echo", arguments={"text": f"{count} {words}"}))
        # One at a time at first, which the worker reads by itself until it is held up.
        if count < 3:
            wait_until(lambda: len(wire.reached_server("tools/call")) == len(sent))
    answers = [text(wire.wait(ident)["result"]) for ident in sent]
    assert answers == [f"{count} {words}" for count in range(60)]


def test_half_a_line_holds_up_no_other_answer(wire):
    ping = json.dumps({"jsonrpc": "2.0", "id": "late", "method": "ping"})
    first = wire.send("tools/call", name="echo", arguments={"text": "hi"})
    wire.process.stdin.write(ping[:20].encode())
    wire.process.stdin.flush()
    assert text(wire.wait(first)["result"]) == "hi"
    wire.write(ping[20:])
    assert wire.wait("late")["result"] == {}


def test_requests_may_come_from_a_file(project):
    meta = {PREFIX + "protocolVersion": "2026-07-28", PREFIX + "clientCapabilities": {}}
    params = {"name": "echo", "arguments": {"text": "hi"}, "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with project.write("requests.jsonl", json.dumps(request)).open() as file:
        done = project.parchin("mcp", *project.policy(OPEN), "--", *SCRIPTED, "modern", stdin=file)
    assert text(json.loads(done.stdout)["result"]) == "hi"


def test_a_batch_is_answered_together(wire):
    call = {"method": "tools/call", "params": {"name": "echo", "arguments": {"text": "hi"}}}
    wire.write(json.dumps([call | {"id": 1}, {"method": "notifications/x"}, call | {"id": 2}]))
    assert sorted((m["id"], text(m["result"])) for m in wire.read()) == [(1, "hi"), (2, "hi")]


@pytest.mark.sqlite
def test_a_call_does_not_run_while_the_store_fails(wire, project):
    with sqlite3.connect(project.state / "parchin.db") as database:
        database.execute("DROP TABLE calls")
    assert "store failed" in text(wire.call("echo"))
    assert wire.reached_server("tools/call") == []


def test_parallel_calls_cannot_overshoot_the_budget(project):
    policy = project.policy(OPEN + "session.observation_tokens = 1000")
    with Wire(project, [*policy, "--", *SCRIPTED, "legacy"]) as wire:
        words = [{"text": f"call {n} " + "word " * 200} for n in range(20)]
        idents = [wire.send("tools/call", name="echo", arguments=args) for args in words]
        shown = sum(text(wire.wait(ident)["result"]).count("word") for ident in idents)
    assert 800 < shown <= 1000 and project.json("session", "list")[0]["tokens"] == 1000


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, "end of input"])
def test_nothing_that_a_server_started_outlives_the_gateway(project, ending):
    project.env["LINGER"] = "60"
    args = [*project.policy(OPEN), "--env", "LINGER", "--", *SCRIPTED, "legacy"]
    with Wire(project, args) as wire:
        pids = text(wire.call("spawn")).split()
        assert all(map(is_running, pids))
        if ending != "end of input":
            wire.process.send_signal(ending)
    wait_until(lambda: not any(map(is_running, pids)))
