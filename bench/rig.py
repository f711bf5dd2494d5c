"""What crash.py and soak.py share: a project, a tool server, a model provider, and two clients.

Run as a program, it is the tool server. It notes each call in `ran.txt` before it answers, which
makes it a witness that does not depend on parchin.
"""

import http.client
import itertools
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
MODERN, META = "2026-07-28", "io.modelcontextprotocol/"
#: What a client meets when parchin is gone.
GONE = (OSError, http.client.HTTPException)
POLICY = """version = 1
session.usd = 5
approvals.wait_seconds = 0
servers.tools = {{ command = {command}, prefix = false }}
providers.openai.base_url = "http://127.0.0.1:{port}"
tools.read = {{ effect = "read", result_tokens = 1000, args.id.allow = ["*"] }}
tools.write = {{ effect = "write", args.id.allow = ["*"] }}
"""


class Provider(ThreadingHTTPServer):
    """Answers Responses requests, and notes the `user` of each."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Model)
        self.users: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """parchin hangs up when it is killed."""


class Model(BaseHTTPRequestHandler):
    server: Provider

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.users.append(request["user"])
        number = len(self.server.users)
        call = {"type": "function_call", "call_id": f"call_{number}", "name": "read"}
        output = [call | {"arguments": json.dumps({"id": f"proposed-{number}"})}]
        reply = {"id": f"resp_{number}", "model": request["model"], "output": output}
        reply["usage"] = {"input_tokens": 200, "output_tokens": 20}
        events: list[Json] = [{"type": "response.output_text.delta", "delta": "word "}] * 10
        events.append({"type": "response.completed", "response": reply})
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        streamed = request.get("stream")
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        self.wfile.write((stream if streamed else json.dumps(reply)).encode())


class Project:
    """A scratch folder with a policy, a store and an operator's token."""

    def __init__(self, parchin: Path, folder: Path) -> None:
        self.parchin, self.folder, self.provider = parchin.resolve(), folder, Provider()
        self.state = folder / "state"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.env["PARCHIN_HOME"] = str(self.state)
        command = json.dumps([sys.executable, "-I", "-S", str(Path(__file__).resolve())])
        policy = POLICY.format(command=command, port=self.provider.server_port)
        (folder / "parchin.toml").write_text(policy)
        self.json("policy", "apply")
        self.operator = self.json("token", "create", "bench", "--operator")["token"]

    def start(self, *args: str, stderr: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.parchin, *args],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )

    def json(self, *args: str) -> Any:
        out, error = self.start(*args, "--json", stderr=subprocess.PIPE).communicate()
        if not out:
            raise SystemExit(f"parchin {' '.join(args)}: {error.decode()}")
        return json.loads(out)


def tool_call(session: str, tool: str, arguments: Json) -> Json:
    meta: Json = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
    params = {"name": tool, "arguments": arguments, "_meta": meta | {"sessionId": session}}
    return {"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": params}


class Stdio:
    """`parchin mcp`, for any number of threads. Approvals are answered from the command line."""

    def __init__(self, project: Project) -> None:
        self.project, self.process = project, project.start("mcp")
        self.ids, self.lock, self.ended = itertools.count(1), threading.Lock(), False
        self.waiting: dict[int, Future[str]] = {}
        self.reader = threading.Thread(target=self.listen, daemon=True)
        self.reader.start()

    def listen(self) -> None:
        for line in self.process.stdout or []:
            if line.endswith(b"\n") and (answered := json.loads(line).get("id")):
                self.waiting.pop(answered).set_result(line.decode())
        with self.lock:
            self.ended = True
            for answer in self.waiting.values():
                answer.set_exception(BrokenPipeError())

    def call(self, session: str, tool: str, arguments: Json) -> str:
        answer: Future[str] = Future()
        with self.lock:
            if self.ended or not self.process.stdin:
                raise BrokenPipeError
            self.waiting[ident := next(self.ids)] = answer
            line = json.dumps(tool_call(session, tool, arguments) | {"id": ident}) + "\n"
            os.write(self.process.stdin.fileno(), line.encode())
        return answer.result(120)

    def answer(self, call: str, answer: str) -> None:
        self.project.start(answer, call).communicate()


class Http:
    """`parchin serve`: the gateway, the model proxy and the operator's API."""

    def __init__(self, project: Project) -> None:
        self.project, self.port, self.ready = project, 0, threading.Event()
        options = ["--no-auth", "--listen", "127.0.0.1:0"]
        self.process = project.start("serve", *options, stderr=subprocess.PIPE)
        self.reader = threading.Thread(target=self.listen, daemon=True)
        self.reader.start()

    def listen(self) -> None:
        for line in self.process.stderr or []:
            if listening := re.search(rb"listening on http://127.0.0.1:(\d+)", line):
                self.port = int(listening[1])
                self.ready.set()
        self.port = 0
        self.ready.set()

    def post(self, path: str, body: Json, headers: dict[str, str], wait: bool = True) -> str:
        self.ready.wait(120)
        if not self.port:
            raise BrokenPipeError
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            usual = {"content-type": "application/json", "accept": "*/*"}
            connection.request("POST", path, json.dumps(body).encode(), usual | headers)
            response = connection.getresponse()
            return response.read().decode() if wait else ""
        finally:
            connection.close()

    def call(self, session: str, tool: str, arguments: Json) -> str:
        headers = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": tool}
        return self.post("/mcp", tool_call(session, tool, arguments), headers)

    def answer(self, call: str, answer: str) -> None:
        headers = {"authorization": f"Bearer {self.project.operator}"}
        self.post(f"/api/operator/approvals/{call}", {"answer": answer}, headers)

    def ask(self, session: str, fields: Json, wait: bool = True) -> str:
        """Sends a model request. Without `wait`, hangs up as soon as the reply begins."""
        body = {"model": "gpt-6-luna", "input": "Go on.", "user": session} | fields
        return self.post("/v1/responses", body, {"x-parchin-session": session}, wait)


def pending(reply: str) -> str | None:
    """The id of the approval that a reply says to wait for."""
    found = re.search(r"parchin approve (\w+)", reply)
    return found[1] if found else None


def serve_tools() -> None:
    witness = os.open("ran.txt", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    for line in sys.stdin:
        if not line.endswith("\n") or "id" not in (message := json.loads(line)):
            continue
        params = message.get("params", {})
        result: Json = {"resultType": "complete"}
        if message["method"] == "tools/call":
            os.write(witness, f"{params['name']} {params['arguments']['id']}\n".encode())
            text = "it ran " + params["arguments"].get("say", "")
            result["content"] = [{"type": "text", "text": text}]
        elif message["method"] == "tools/list":
            result["tools"] = [{"name": name, "inputSchema": {}} for name in ("read", "write")]
        else:
            result |= {"capabilities": {"tools": {}}, "supportedVersions": [MODERN]}
            result["protocolVersion"] = params.get("protocolVersion", MODERN)
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


if __name__ == "__main__":
    serve_tools()
