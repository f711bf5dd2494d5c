"""What the tests of remote MCP share: peers on loopback, and a bare client over HTTP."""

import contextlib
import http.client
import itertools
import json
import queue
import re
import socket
import subprocess
import sys
import threading
from importlib.metadata import version

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support import ROOT, wait_until
from support.bridge import Bridge
from support.policies import MODERN
from support.proxy import Server
from support.wire import PREFIX, Wire

TOOLS = ROOT / "target/conformance"
NODE = str(TOOLS / "node_modules/.bin/node")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Issuer:
    """oidc-provider."""

    def __init__(self, folder):
        key, log = ec.generate_private_key(ec.SECP256R1()), folder / "issuer.log"
        self.client_key = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ).decode()
        public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key())
        with log.open("w") as sink:
            command = [NODE, ROOT / "tests/remote/issuer.mjs", TOOLS, public]
            self.process = subprocess.Popen(command, env={}, stdout=sink, stderr=sink)
        self.url = wait_until(lambda: re.search(r"listening on (\S+)\n", log.read_text()), 90)[1]
        self.http = httpx2.Client(base_url=self.url, trust_env=False, timeout=60)

    def settings(self, **changes):
        return self.http.get("/test/settings", params=changes).json()

    def token(self, resource, scope):
        form = {"grant_type": "client_credentials", "resource": resource, "scope": scope}
        reply = self.http.post("/token", data=form, auth=("gateway", "dummy"))
        return reply.json()["access_token"]

    def verify(self, token, audience):
        keys = jwt.PyJWKSet.from_dict(self.http.get("/jwks").json())
        key = keys[jwt.get_unverified_header(token)["kid"]]
        return jwt.decode(token, key, ["RS256"], audience=audience, issuer=self.url)

    def close(self):
        self.process.kill()
        self.process.wait()


class HttpWire(Wire):
    """`Wire`, over Streamable HTTP."""

    def __init__(self, project, port, era="legacy", capabilities=None, token=None, headers=()):
        self.project, self.port, self.ids, self.heard = project, port, itertools.count(1), []
        self.inbox, self.sockets, self.meta = queue.Queue(), {}, {}
        self.headers = {"content-type": "application/json", **dict(headers)}
        self.headers["accept"] = "application/json, text/event-stream"
        self.headers |= {"authorization": f"Bearer {token}"} if token else {}
        if era == "legacy":
            hello = {"protocolVersion": "2025-11-25", "capabilities": capabilities or {}}
            self.greeting = self.request("initialize", **hello)
            self.headers["mcp-session-id"] = self.last.headers["mcp-session-id"]
            self.start("GET")
        else:
            self.meta[PREFIX + "protocolVersion"] = self.headers["mcp-protocol-version"] = MODERN
            self.meta[PREFIX + "clientCapabilities"] = capabilities or {}

    def __exit__(self, *_):
        for ident in list(self.sockets):
            self.hang_up(ident)

    def hang_up(self, ident):
        with contextlib.suppress(OSError):
            self.sockets.pop(ident).shutdown(socket.SHUT_RDWR)

    def write(self, line):
        message, headers = json.loads(line), {}
        params = message.get("params", {})
        if self.meta and message.get("method") == "notifications/cancelled":
            return self.hang_up(params["requestId"])
        if self.meta:
            name = params.get("name", params.get("uri"))
            headers = {"mcp-method": message["method"]} | ({"mcp-name": name} if name else {})
        return self.start("POST", line, headers, message.get("id"))

    def start(self, method, body=None, headers=(), ident=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request(method, "/mcp", body, self.headers | dict(headers))
        self.sockets[ident or object()] = connection.sock
        threading.Thread(target=self.pump, args=[connection], daemon=True).start()

    def pump(self, connection):
        with contextlib.suppress(OSError, http.client.HTTPException):
            response = connection.getresponse()
            for line in response:
                if line.startswith((b"{", b"data: ")):
                    self.inbox.put((response, json.loads(line.removeprefix(b"data: "))))

    def read(self):
        """The next message. `last` becomes the response that it came in."""
        self.last, message = self.inbox.get(timeout=90)
        assert message.get("id", "") is not None, message
        return message


def post(gateway, token=None, method="tools/list", headers=(), **params):
    """One modern request."""
    meta = {PREFIX + "protocolVersion": MODERN, PREFIX + "clientCapabilities": {}}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    sent = {"mcp-protocol-version": MODERN, "mcp-method": method}
    sent |= {"mcp-name": params["name"]} if "name" in params else {}
    return gateway.send("/mcp", body, sent | dict(headers), key=token)


def token_for(project, caller, *options):
    return project.json("token", "create", caller, *options)["token"]


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def gateway(project, tmp_path, closing):
    """Starts `parchin serve`."""
    logs = (tmp_path / f"gateway-{number}.log" for number in itertools.count())

    def stop(started):
        started.kill()
        assert "panicked" not in started.log.read_text()

    def start(policy, *options, port=0):
        started = Server(project, [*project.policy(policy), *options], next(logs), port)
        closing.callback(stop, started)
        return started

    return start


@pytest.fixture
def bridge(project, closing):
    return lambda *args: closing.enter_context(contextlib.closing(Bridge(project, *args)))


@pytest.fixture
def new_issuer(tmp_path_factory, closing):
    return lambda: closing.enter_context(contextlib.closing(Issuer(tmp_path_factory.mktemp("id"))))


@pytest.fixture
def issuer(new_issuer):
    return new_issuer()


@pytest.fixture(scope="session")
def reference():
    """The URL of the conformance suite's reference server, which speaks both eras."""
    port = free_port()
    folder = TOOLS / f"mcp-{version('mcp')}/examples/servers/everything-server"
    command = [sys.executable, "-m", "mcp_everything_server", f"--port={port}", "--log-level=ERROR"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, env={}, stdout=quiet, stderr=quiet) as process:
        try:
            wait_until(lambda: is_listening(port), 90)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()
