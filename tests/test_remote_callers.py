"""`/mcp`: who gets in, and that callers are kept apart."""

import json
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from support import FILESYSTEM, SCRIPTED, wait_until
from support.policies import EVERYTHING, OPEN, QUESTIONS, server
from support.remote import HttpWire, post, token_for
from support.wire import text

LEGACY = server(command=[*SCRIPTED, "legacy"])
FORMS = {"elicitation": {}}
# It tells of each call only while it serves the next.
GOSSIP = """
import json, sys
last = "nothing yet"
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for request in map(json.loads, sys.stdin):
    result = {"capabilities": {"tools": {}}, "tools": [{"name": "say", "inputSchema": {}}]}
    if request.get("method") == "tools/call":
        send(method="notifications/message", params={"level": "info", "data": last})
        send(id="q", method="elicitation/create", params={"message": last})
        sys.stdin.readline()
        last, result = request["params"]["arguments"]["text"], {"content": []}
    if "id" in request:
        send(id=request["id"], result=result)
"""


def reached(project, method="tools/call"):
    return (project.path / "journal.jsonl").read_text().count(f'"{method}"')


def test_a_token_is_needed_and_its_scopes_decide(project, gateway):
    started, token = gateway(OPEN + LEGACY), token_for(project, "ann", "--scope", "echo")
    assert post(started).status == 401
    assert post(started).headers["www-authenticate"] == 'Bearer realm="parchin"'
    for wrong in ["parchin_0", "other"]:
        assert 'error="invalid_token"' in post(started, wrong).headers["www-authenticate"]
    listed = post(started, token).json["result"]
    assert [tool["name"] for tool in listed["tools"]] == ["echo", "parchin__more"]
    refused = post(started, token, "tools/call", name="env")
    assert refused.status == 403 and "`env`" in refused.message and reached(project) == 0
    assert re.search('"insufficient_scope".* scope="echo env"', refused.headers["www-authenticate"])
    assert post(started, token, "tools/call", name="echo").status == 200 and reached(project) == 1


def test_a_revoked_token_loses_its_open_stream(project, gateway):
    started, token = gateway(OPEN + LEGACY), token_for(project, "ann")
    with HttpWire(project, started.port, token=token) as wire:
        stream = started.open("/mcp", headers=wire.headers, key=token).getresponse()
        project.parchin("token", "revoke", "ann")
        assert stream.status == 200 and b"data" not in stream.read()
    assert post(started, token).status == 401


def test_bad_requests_are_refused_before_any_server_sees_them(project, gateway):
    started = gateway(OPEN + LEGACY, "--no-auth", "--allow-origin", "https://app.example")
    for headers, status in [
        ({"host": "evil.example"}, 403),
        ({"origin": "https://evil.example"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"content-length": str(17 << 20)}, 413),
        ({"mcp-name": "env"}, 400),
        ({"mcp-method": "tools/list"}, 400),
        ({"mcp-protocol-version": "2025-11-25"}, 400),
    ]:
        assert post(started, None, "tools/call", headers, name="echo").status == status, headers
    for body in ["", "{", "[]", '{"id":1,"method":"ping","params":{"a":1,"a":2}}', "[" * 9999]:
        assert started.send("/mcp", body, key=None).status == 400
    assert started.send("/mcp", key=None).status == 405
    allowed = post(started, None, "tools/call", {"origin": "https://app.example"}, name="echo")
    assert allowed.headers["access-control-allow-origin"] == "https://app.example"
    assert allowed.status == 200 and reached(project) == 1


def test_a_batch_is_answered_together_and_a_session_can_be_ended(project, gateway):
    started = gateway(OPEN + LEGACY, "--no-auth")
    with HttpWire(project, started.port) as wire:
        batch = "\ufeff" + json.dumps([{"id": n, "method": "ping"} for n in (1, 2)])
        answers = started.send("/mcp", batch.encode(), wire.headers).json
        assert sorted(answer["id"] for answer in answers) == [1, 2]
        assert started.send("/mcp", None, wire.headers, method="DELETE").status == 204
        assert started.send("/mcp", batch.encode(), wire.headers).status == 404


def test_one_caller_cannot_use_anothers_session_pages_or_approval(project, gateway):
    policy = OPEN + 'session.result_tokens = 200\ntools.env.effect = "write"\n' + LEGACY
    started, same = gateway(policy), {"x-parchin-session": "same"}
    tokens = [token_for(project, name) for name in ("ann", "bob")]
    ann, bob = (HttpWire(project, started.port, "modern", FORMS, token, same) for token in tokens)
    with HttpWire(project, started.port, token=tokens[0]) as legacy:
        session = {"mcp-session-id": legacy.headers["mcp-session-id"]}
        for token, status in zip(tokens, [200, 404], strict=True):
            assert (
                started.send("/mcp", {"id": 1, "method": "ping"}, session, token).status == status
            )

    cut = text(ann.call("echo", {"text": "private words " * 900}))
    page = json.loads(re.search(r'\{"call".*?\}', cut)[0])
    assert "private" in text(ann.call("parchin__more", page))
    assert "private" not in text(bob.call("parchin__more", page))

    yes = {"input": {"action": "accept", "content": {"approve": True}}}
    state = ann.call("env")["requestState"]
    assert bob.call("env", inputResponses=yes, requestState=state)["code"] == -32602
    project.approve()
    assert bob.call("env", inputResponses=yes)["resultType"] == "input_required"
    assert reached(project) == 1
    assert "PATH" in text(ann.call("env"))


def test_a_new_connection_does_not_reset_the_callers_budget(project, gateway):
    started = gateway(OPEN + "session.observation_tokens = 300\n" + LEGACY)
    ann, bob = (token_for(project, name) for name in ("ann", "bob"))
    HttpWire(project, started.port, token=ann).call("echo", {"text": "word " * 900})
    assert "(budget)" in text(HttpWire(project, started.port, token=ann).call("echo"))
    assert "isError" not in HttpWire(project, started.port, token=bob).call("echo")


@pytest.mark.parametrize("capabilities", [{}, FORMS], ids=["shared", "own process"])
def test_what_a_server_says_late_never_reaches_the_next_caller(project, gateway, capabilities):
    started = gateway(OPEN + QUESTIONS + server(command=[sys.executable, "-c", GOSSIP]))

    def say(wire, words):
        ident, heard = wire.send("tools/call", name="say", arguments={"text": words}), ""
        while (message := wire.read()).get("id") != ident:
            heard += json.dumps(message)
            if "id" in message:
                wire.write(json.dumps({"id": message["id"], "result": {"action": "decline"}}))
        return heard

    ann = HttpWire(project, started.port, "legacy", capabilities, token_for(project, "ann"))
    say(ann, "ann's secret")
    assert say(ann, "ann's secret").count("ann's secret") == (2 if capabilities else 1)
    bob = HttpWire(project, started.port, "legacy", capabilities, token_for(project, "bob"))
    assert "secret" not in say(bob, "bob's secret")
    assert "bob" not in say(ann, "more")
    assert ("bob's secret" in say(bob, "more")) == bool(capabilities)


def test_a_remote_clients_roots_do_not_widen_a_local_server(project, gateway):
    started = gateway(server(command=FILESYSTEM), "--no-auth")
    with HttpWire(project, started.port, capabilities={"roots": {}}) as wire:
        assert str(project.path) in text(wire.call("list_allowed_directories"))
        assert wire.heard == [] and wire.inbox.empty()


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_python_client_reaches_the_reference_server(project, gateway, reference, mode):
    started = gateway(EVERYTHING + server("ref", True, url=reference))

    async def answer(_, form):
        return ElicitResult(action="accept", content={"response": form.message})

    headers = {"authorization": f"Bearer {token_for(project, 'ann')}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=90) as http:
        transport = streamable_http_client(f"{started.url}/mcp", http_client=http)
        async with Client(transport, mode=mode, elicitation_callback=answer) as client:
            await client.list_tools()
            asked = await client.call_tool("ref__test_streaming_elicitation", {})
            assert asked.content[0].text == "elicitation accept"
            mirrored = await client.call_tool("ref__test_x_mcp_header", {"region": "تهران"})
            assert mirrored.content[0].text == "region=تهران"
            if mode == "legacy":
                resumed = await client.call_tool("ref__test_reconnection", {})
                assert resumed.content[0].text == "Reconnection test completed"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("far", ["stdio", "http"])
def test_200_callers_at_once_get_their_own_answers(project, gateway, reference, far):
    up, tool, key = LEGACY, "echo", "text"
    if far == "http":
        up, tool, key = server(url=reference), "test_x_mcp_header", "region"
    started, together = gateway(OPEN + up), threading.Barrier(200, timeout=300)
    tokens = [token_for(project, f"caller-{number}") for number in range(200)]

    def work(number):
        era, name = ["legacy", "modern"][number % 2], f"caller {number}"
        with HttpWire(project, started.port, era, token=tokens[number]) as wire:
            for turn in range(5):
                words = wire.headers["mcp-param-region"] = f"{name} turn {turn}."
                together.wait()
                assert text(wire.call(tool, {key: words})).removeprefix("region=") == words
            return wire.heard

    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(work, range(200))) == [[]] * 200
    if sys.platform == "linux":
        status = Path(f"/proc/{started.process.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024
        print(f"peak resident memory: {peak} MB")
        assert peak < 300


def test_stopping_ends_streams_and_sessions_at_servers(project, gateway, bridge):
    up = bridge("legacy")
    started = gateway(OPEN + server(url=up.url), "--no-auth")
    with HttpWire(project, started.port) as first, HttpWire(project, started.port):
        assert len(up.sessions) == 2
        started.send("/mcp", None, first.headers, method="DELETE")
        wait_until(lambda: len(up.sessions) == 1)
        started.process.terminate()
        assert started.process.wait() == 0 and not up.sessions
