"""The limits on what the gateway holds for its HTTP callers."""

import http.client
import itertools
import json
import sys

from support import ECHO, wait_until
from support.limits import trial
from support.policies import MODERN, OPEN, QUESTIONS
from support.policies import server as server_table
from support.remote import token_for
from support.wire import PREFIX, text

# A legacy server whose instructions, and whose answer to every call, are its process id.
OWN_PID = """
import json, os, sys
result = {"capabilities": {"tools": {}}, "tools": [{"name": "say", "inputSchema": {}}]}
pid = str(os.getpid())
result |= {"instructions": pid, "content": [{"type": "text", "text": pid}]}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""


class Caller:
    """A caller with a token of its own, who keeps one connection for thousands of requests."""

    def __init__(self, door, server, name):
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=150)
        door.fixture("closing").callback(self.connection.close)
        self.headers = {"content-type": "application/json", "accept": "application/json"}
        self.headers["authorization"] = f"Bearer {token_for(door.project, name)}"

    def send(self, method, params, headers=()):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        self.connection.request("POST", "/mcp", body.encode(), self.headers | dict(headers))
        return json.load(self.connection.getresponse())["result"]

    def initialize(self):
        """Opens a legacy session, from a client that can show forms."""
        hello = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
        return self.send("initialize", hello)

    def call(self, tool, **params):
        """The result of a modern call, from a client that can show forms."""
        meta = {"protocolVersion": MODERN, "clientCapabilities": {"elicitation": {}}}
        params |= {"name": tool, "_meta": {PREFIX + key: value for key, value in meta.items()}}
        headers = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": tool}
        return self.send("tools/call", params, headers)


def callers(door, server, count):
    return [Caller(door, server, f"caller-{n}") for n in range(count)]


def open_session(server):
    hello = {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-03-26"}}
    reply = server.send("/mcp", hello, {"accept": "*/*"}, key=None)
    return {"mcp-session-id": reply.headers["mcp-session-id"], "accept": "*/*"}


@trial("Open requests of an HTTP caller")
def _(door, most):
    server, ping = door.serve(), {"id": 0, "method": "ping"}
    session = open_session(server)
    calls = [
        {"id": n, "method": "tools/call", "params": {"name": "say", "arguments": {"hang": n}}}
        for n in range(1, most + 1)
    ]
    batches = [calls[at : at + 64] for at in range(0, most, 64)]
    held = [server.open("/mcp", json.dumps(batch), session, key=None) for batch in batches]
    wait_until(lambda: len(door.project.json("log", "--all", "--kind", "decision")) == most, 120)
    assert server.send("/mcp", ping, session, key=None).status == 429
    for connection in held:
        connection.close()


@trial("Legacy sessions of an HTTP caller")
def _(door, most):
    server, ping = door.serve(), {"id": 0, "method": "ping"}
    sessions = [open_session(server) for _ in range(most + 1)]
    assert [server.send("/mcp", ping, it, key=None).status for it in sessions[:2]] == [404, 200]


@trial("Requests that wait for a client's answer")
def _(door, most):
    policy = 'approvals.wait_seconds = 0\ntools.say = { effect = "read", approval = "always" }'
    late, *others = callers(door, door.serve(policy + server_table(command=ECHO)), 5)
    for caller in others:
        states = [caller.call("say")["requestState"] for _ in range(most // 4)]
        assert "approval pending" in text(caller.call("say"))
    assert "approval pending" in text(late.call("say"))
    yes = {"input": {"action": "accept", "content": {"approve": True}}}
    assert text(caller.call("say", requestState=states[0], inputResponses=yes)) == "done"
    assert "inputRequests" in late.call("say")


def fill_lanes(door, server, most):
    """Four callers take a quarter each. The server names each lane in what it says there."""
    late, *others = callers(door, server, 5)
    own, shared = set(), set()
    for caller in others:
        own |= {caller.initialize()["instructions"] for _ in range(most // 4)}
        shared.add(text(caller.call("say")))
    shared.add(late.initialize()["instructions"])
    assert (len(own), len(shared), len(own | shared)) == (most, 1, most + 1)


@trial("Processes of one server, to keep callers apart")
def _(door, most):
    server = door.serve(
        OPEN + QUESTIONS + server_table(command=[sys.executable, "-S", "-c", OWN_PID])
    )
    fill_lanes(door, server, most)


@trial("Sessions at one server, to keep callers apart")
def _(door, most):
    ids = itertools.count()

    def answer(request):
        if request.command != "POST":
            return 405, {}, ""
        message = json.loads(request.body)
        if "id" not in message:
            return 202, {}, ""
        session = request.headers["mcp-session-id"]
        if not session and message["method"] != "initialize":
            return 400, {}, ""
        session = session or str(next(ids))
        result = {"capabilities": {"tools": {}}, "tools": [{"name": "say", "inputSchema": {}}]}
        result |= {"instructions": session, "content": [{"type": "text", "text": session}]}
        return 200, {"mcp-session-id": session}, {"id": message["id"], "result": result}

    server = door.serve(OPEN + server_table(url=door.peer(answer).url))
    fill_lanes(door, server, most)
