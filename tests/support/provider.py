"""A model provider on loopback: the three APIs, streamed or not, with scripted turns."""

from __future__ import annotations

import contextlib
import gzip
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Usage:
    """`input` is all of it, cached or not."""

    input: int = 20
    output: int = 5
    read: int = 0
    write: int = 0
    long_write: int = 0


@dataclass
class Turn:
    text: str = "Hello there."
    #: Responses output items, in place of the text.
    items: list[Json] | None = None
    #: Calls to make after the text, in any API: each a tool and its arguments as JSON text.
    calls: list[tuple[str, str]] = field(default_factory=list)
    usage: Usage | None = field(default_factory=Usage)
    extra: Json = field(default_factory=dict)
    status: int = 200
    #: A body to send as it is.
    raw: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    gzip: bool = False
    #: Called after the first text of a stream. If it returns true, the stream breaks there.
    midway: Callable[[], object] | None = None


@dataclass
class Seen:
    method: str
    path: str
    headers: dict[str, str]
    raw: bytes

    @property
    def body(self) -> Any:
        return json.loads(self.raw)


def reply(path: str, request: Json, turn: Turn, number: int) -> Json:
    u, model = turn.usage or Usage(), request.get("model")
    details: Json = {"cached_tokens": u.read, "cache_write_tokens": u.write + u.long_write}
    body: Json
    if path.endswith("/messages"):
        usage: Json = {
            "input_tokens": u.input - u.read - u.write - u.long_write,
            "cache_read_input_tokens": u.read,
            "cache_creation_input_tokens": u.write + u.long_write,
            "cache_creation": {
                "ephemeral_5m_input_tokens": u.write,
                "ephemeral_1h_input_tokens": u.long_write,
            },
            "output_tokens": u.output,
        }
        content = [{"type": "text", "text": turn.text}]
        body = {"id": f"msg_{number}", "type": "message", "role": "assistant"}
        body |= {"content": content, "stop_reason": "end_turn"}
    elif path.endswith("/completions"):
        usage = {"prompt_tokens": u.input, "prompt_tokens_details": details}
        usage |= {"completion_tokens": u.output, "total_tokens": u.input + u.output}
        message = {"role": "assistant", "content": turn.text}
        body = {"id": f"chatcmpl-{number}", "object": "chat.completion"}
        body["choices"] = [{"index": 0, "message": message, "finish_reason": "stop"}]
    else:
        split = {"ttl_30m_tokens": u.write, "ttl_12h_tokens": u.long_write}
        usage = {
            "input_tokens": u.input,
            "input_tokens_details": details | {"cache_write_tokens_details": split},
            "output_tokens": u.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": u.input + u.output,
        }
        text = {"type": "output_text", "text": turn.text, "annotations": []}
        item = {"type": "message", "id": f"m{number}", "role": "assistant", "content": [text]}
        body = {"id": f"resp_{number}", "object": "response", "status": "completed"}
        body["output"] = turn.items or [item | {"status": "completed"}]
    add_calls(body, [(f"call_{number}_{at}", *call) for at, call in enumerate(turn.calls)])
    if "service_tier" in request:
        body["service_tier"] = request["service_tier"]
    return body | {"model": model, "usage": usage if turn.usage else None} | turn.extra


def add_calls(body: Json, calls: list[tuple[str, str, str]]) -> None:
    for id, name, text in calls:
        function = {"name": name, "arguments": text}
        if "content" in body:
            call = {"type": "tool_use", "id": id, "name": name, "input": json.loads(text)}
            body["content"].append(call)
            body["stop_reason"] = "tool_use"
        elif "choices" in body:
            call = {"id": id, "type": "function", "function": function}
            body["choices"][0]["message"].setdefault("tool_calls", []).append(call)
            body["choices"][0]["finish_reason"] = "tool_calls"
        else:
            call = {"type": "function_call", "id": f"fc_{id}", "call_id": id}
            body["output"].append(call | function | {"status": "completed"})


def events(path: str, request: Json, body: Json, text: str) -> Iterator[Json | str | None]:
    """A reply as a stream. `None` marks the place after its first text."""
    if path.endswith("/messages"):
        early = (body["usage"] or {}) | {"output_tokens": 1}
        start = body | {"content": [], "stop_reason": None, "usage": early}
        yield {"type": "message_start", "message": start}
        block = {"type": "text", "text": ""}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        delta = {"type": "text_delta", "text": text}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield None
        yield {"type": "content_block_stop", "index": 0}
        for index, call in enumerate(body["content"][1:], 1):
            at, arguments = {"index": index}, json.dumps(call["input"])
            yield {"type": "content_block_start", "content_block": call | {"input": {}}} | at
            for part in arguments[:3], arguments[3:]:
                delta = {"type": "input_json_delta", "partial_json": part}
                yield {"type": "content_block_delta", "delta": delta} | at
            yield {"type": "content_block_stop"} | at
        usage = {"output_tokens": body["usage"]["output_tokens"]}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": body["stop_reason"]},
            "usage": usage,
        }
        yield {"type": "message_stop"}
    elif path.endswith("/completions"):
        chunk = body | {"object": "chat.completion.chunk", "usage": None}
        yield chunk | {"choices": [{"index": 0, "delta": {"role": "assistant", "content": text}}]}
        yield None
        [choice] = body["choices"]
        for index, call in enumerate(choice["message"].get("tool_calls", [])):
            arguments = call["function"]["arguments"]
            first = call | {"function": call["function"] | {"arguments": arguments[:3]}}
            for part in first, {"function": {"arguments": arguments[3:]}}:
                delta = {"tool_calls": [part | {"index": index}]}
                yield chunk | {"choices": [{"index": 0, "delta": delta}]}
        yield chunk | {
            "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]
        }
        if request.get("stream_options", {}).get("include_usage"):
            yield chunk | {"choices": [], "usage": body["usage"]}
        yield "[DONE]"
    else:
        start = body | {"status": "in_progress", "output": [], "usage": None}
        yield {"type": "response.created", "response": start}
        for index, item in enumerate(body["output"]):
            at = {"output_index": index, "item_id": item.get("id")}
            if item["type"] == "message":
                yield {"type": "response.output_item.added", "item": item | {"content": []}} | at
                at["content_index"], part = 0, item["content"][0] | {"text": ""}
                yield {"type": "response.content_part.added", "part": part} | at
                yield {"type": "response.output_text.delta", "delta": text} | at
                yield None
            elif item["type"] == "function_call":
                yield {"type": "response.output_item.added", "item": item | {"arguments": ""}} | at
                yield {
                    "type": "response.function_call_arguments.delta",
                    "delta": item["arguments"],
                } | at
            yield {"type": "response.output_item.done", "item": item} | at
        yield {"type": "response.completed", "response": body}


class Provider(ThreadingHTTPServer):
    """Answers with the turns in `script`, and after those with what `answer` returns."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen: list[Seen] = []
        self.script: list[Turn] = []
        self.answer: Callable[[Seen], Turn] = lambda _: Turn()
        self.lock = threading.Lock()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients that hang up are part of the tests."""

    @contextlib.contextmanager
    def running(self) -> Iterator[Provider]:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Provider

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self.do_POST()

    def do_CONNECT(self) -> None:
        """As `HTTPS_PROXY`, it notes which host was wanted, and connects to none."""
        self.server.seen.append(Seen(self.command, self.path, {}, b""))
        self.send_error(403)

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        if "/analytics/" in self.path:  # Codex posts here when it likes.
            return self.send_error(404)
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.path, headers, raw)
        with self.server.lock:
            self.server.seen.append(seen)
            number = len(self.server.seen)
            scripted = self.server.script.pop(0) if self.server.script else None
        turn = scripted or self.server.answer(seen)
        self.send_response(turn.status)
        for name, value in turn.headers.items():
            self.send_header(name, value)
        if turn.raw is not None:
            return self.send_whole(turn.raw, turn)
        return self.send_turn(seen, turn, number)

    def send_turn(self, seen: Seen, turn: Turn, number: int) -> None:
        path, request = self.path.partition("?")[0], seen.body if seen.raw else {}
        body = reply(path, request, turn, number)
        if not request.get("stream"):
            return self.send_whole(json.dumps(body).encode(), turn)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events(path, request, body, turn.text):
            if event is None:
                if turn.midway and turn.midway():
                    self.close_connection = True
                    return None
                continue
            name = (
                f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            )
            data = event if isinstance(event, str) else json.dumps(event)
            self.send_chunk(f"{name}data: {data}\n\n".encode())
        return self.send_chunk(b"")

    def send_whole(self, body: bytes, turn: Turn) -> None:
        if turn.gzip:
            body = gzip.compress(body, 1)
            self.send_header("content-encoding", "gzip")
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_chunk(self, chunk: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
