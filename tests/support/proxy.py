"""`parchin serve` in front of a mock provider."""

import http.client
import json
import re
import subprocess
from dataclasses import dataclass

import anthropic
import openai
import pytest

from . import PARCHIN, wait_until
from .provider import Provider

KEY = "sk-dummy-0123456789abcdefghij"
HELLO = [{"role": "user", "content": "Say hello."}]
REQUESTS = {
    "responses": {"model": "gpt-6-astra", "input": "Say hello."},
    "chat/completions": {"model": "gpt-6-astra", "messages": HELLO},
    "messages": {"model": "claude-fable-5", "max_tokens": 2000, "messages": HELLO},
}


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def message(self):
        return self.json["error"]["message"]


def exchange(api, ident, tool, args, result, failed=False):
    """A call and its result, as a request's history has them."""
    function = {"name": tool, "arguments": json.dumps(args)}
    if api == "responses":
        output = {"type": "function_call_output", "call_id": ident, "output": result}
        return [{"type": "function_call", "call_id": ident} | function, output]
    if api == "messages":
        call = {"type": "tool_use", "id": ident, "name": tool, "input": args}
        block = {"type": "tool_result", "tool_use_id": ident, "content": result, "is_error": failed}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [block]}]
    call = {"id": ident, "type": "function", "function": function}
    output = {"role": "tool", "tool_call_id": ident, "content": result}
    return [{"role": "assistant", "tool_calls": [call]}, output]


def conversation(api, results, tool="read", args=None):
    """The fields of a request in which the model has called a tool once for each result."""
    items = list(HELLO)
    for number, result in enumerate(results):
        items += exchange(api, f"call_{number}", tool, args or {}, result)
    return {"input" if api == "responses" else "messages": items}


class Client:
    def __init__(self, port):
        self.port = port

    def open(self, path, body=None, headers=(), key=KEY, method=None):
        """Sends a request, and returns its connection."""
        sent = {"content-type": "application/json"}
        sent |= {"authorization": f"Bearer {key}"} if key else {}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=150)
        connection.request(
            method or ("GET" if body is None else "POST"),
            path if path.startswith("/") else f"/v1/{path}",
            json.dumps(body) if isinstance(body, dict) else body,
            sent | dict(headers),
        )
        return connection

    def send(self, *args, **options):
        connection = self.open(*args, **options)
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def ask(self, api="responses", session="s", key=KEY, **fields):
        headers = {"x-parchin-session": session} if session else {}
        return self.send(api, REQUESTS[api] | fields, headers, key)


class Server(Client):
    def __init__(self, project, options, log, port=0):
        self.log = log
        with log.open("w") as sink:
            self.process = subprocess.Popen(
                [PARCHIN, "serve", "--listen", f"127.0.0.1:{port}", *options],
                cwd=project.path,
                env=project.env,
                stderr=sink,
            )
        wait_until(lambda: "\n" in log.read_text() or self.process.poll() is not None)
        listening = re.search(r"listening on (http://127.0.0.1:(\d+))", log.read_text())
        assert listening, log.read_text()
        self.url, self.port = listening[1], int(listening[2])

    def openai(self, key=KEY):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key)

    def anthropic(self, key=KEY):
        return anthropic.Anthropic(base_url=self.url, api_key=key)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def provider():
    with Provider().running() as provider:
        yield provider


@pytest.fixture
def serve(project, provider, tmp_path):
    """Starts a server. `settings` go into the policy's table for each of the two vendors."""
    servers = []

    def start(policy="", *options, settings=""):
        for vendor in ("openai", "anthropic"):
            policy += f'\n[providers.{vendor}]\nbase_url = "{provider.url}"\n{settings}\n'
        log = tmp_path / f"serve-{len(servers)}.log"
        servers.append(Server(project, [*project.policy(policy), *options], log))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
        assert "panicked" not in server.log.read_text()


def requests_in(project, count=None):
    """The log's model requests, once there are `count` of them."""

    def read():
        return project.json("log", "--kind", "model", "--all")

    if count is not None:
        wait_until(lambda: len(read()) >= count)
    return read()


def stored_bytes(project):
    return b"".join(file.read_bytes() for file in project.state.rglob("*") if file.is_file())
