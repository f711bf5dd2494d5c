"""A bare JSON-RPC client, for what a well-behaved SDK would never send or show."""

import itertools
import json
import subprocess

from support import PARCHIN

PREFIX = "io.modelcontextprotocol/"


class Wire:
    def __init__(self, project, args, era="legacy", capabilities=None, version="2025-11-25"):
        self.project, self.ids, self.heard = project, itertools.count(1), []
        self.process = subprocess.Popen(
            [PARCHIN, "mcp", *args],
            cwd=project.path,
            env=project.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.meta = {}
        if era == "legacy":
            hello = {"protocolVersion": version, "capabilities": capabilities or {}}
            self.greeting = self.request("initialize", **hello)
        else:
            self.meta[PREFIX + "protocolVersion"] = "2026-07-28"
            self.meta[PREFIX + "clientCapabilities"] = capabilities or {}
            self.greeting = self.request("server/discover")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.__exit__(None, None, None)

    def write(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        """Sends a request, and returns its id."""
        ident = f"request-{next(self.ids)}"
        if meta := self.meta | params.pop("_meta", {}):
            params["_meta"] = meta
        self.write(json.dumps({"jsonrpc": "2.0", "id": ident, "method": method, "params": params}))
        return ident

    def read(self):
        return json.loads(self.process.stdout.readline())

    def wait(self, wanted):
        """The first message whose id or method is `wanted`."""
        while True:
            for message in self.heard:
                if wanted in (message.get("id"), message.get("method")):
                    self.heard.remove(message)
                    return message
            self.heard.append(self.read())

    def request(self, method, **params):
        """The result, or the error."""
        reply = self.wait(self.send(method, **params))
        return reply.get("result") or reply.get("error", {})

    def call(self, name, arguments=None, **params):
        return self.request("tools/call", name=name, arguments=arguments or {}, **params)

    def tools(self):
        return [tool["name"] for tool in self.request("tools/list")["tools"]]

    def reached_server(self, method):
        """The parameters of each `method` that the scripted server has got."""
        lines = (self.project.path / "journal.jsonl").read_text().splitlines()
        return [m.get("params") for m in map(json.loads, lines) if m.get("method") == method]


def text(result):
    return "".join(block["text"] for block in result["content"])
