"""OpenAI's Responses, Files and Batches endpoints on loopback, for a model that is a function.

Every object that it sends has been checked against the openai SDK's own type for it.
"""

import contextlib
import itertools
import json
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from openai import BaseModel
from openai.types import Batch, BatchCreateParams, FileDeleted, FileObject
from openai.types.responses import Response
from pydantic import TypeAdapter

Json = dict[str, Any]
#: From a request to its output items, and the tokens that went on reasoning.
Model = Callable[[Json], tuple[list[Json], int]]

CREATE = TypeAdapter(BatchCreateParams)
MOST_LINES = 50_000
LEAST_CACHED = 1_024


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.body = {"error": {"message": message, "type": "invalid_request_error", "code": None}}


def checked(kind: type[BaseModel], value: Json) -> Json:
    assert not kind.model_validate(value, strict=True).model_extra, "a field is not the SDK's"
    return value


def tokens(value: object) -> int:
    return len(json.dumps(value)) // 4


def say(text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "role": "assistant", "status": "completed", "content": [part]}


class MockApi(ThreadingHTTPServer):
    def __init__(self, model: Model) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.model = f"http://127.0.0.1:{self.server_port}/v1", model
        self.files: dict[str, bytes] = {}
        self.batches: dict[str, Json] = {}
        self.cached: set[str] = set()
        self.numbers, self.lock = itertools.count(1), threading.Lock()

    @contextlib.contextmanager
    def running(self) -> Iterator[Self]:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()

    def route(self, method: str, path: str, kind: str, body: bytes) -> Json | bytes:
        match method, path.partition("?")[0].split("/")[2:]:
            case "POST", ["responses"]:
                return self.respond(json.loads(body))
            case "POST", ["files"]:
                return self.upload(kind, body)
            case "GET", ["files", file, "content"] if file in self.files:
                return self.files[file]
            case "DELETE", ["files", file] if file in self.files:
                del self.files[file]
                return checked(FileDeleted, {"id": file, "object": "file", "deleted": True})
            case "POST", ["batches"]:
                return checked(Batch, self.create(json.loads(body)))
            case "GET", ["batches"]:
                latest_first = [checked(Batch, batch) for batch in reversed(self.batches.values())]
                return {"object": "list", "data": latest_first, "has_more": False}
            case "GET", ["batches", batch] if batch in self.batches:
                return checked(Batch, self.advance(self.batches[batch]))
            case "POST", ["batches", batch, "cancel"] if batch in self.batches:
                self.batches[batch]["status"] = "cancelling"
                return checked(Batch, self.batches[batch])
        raise Refusal(404, f"There is no {method} {path}.")

    def respond(self, request: Json) -> Json:
        items, reasoning = self.model(request)
        prefix = [request["model"], request.get("instructions"), request.get("tools")]
        shared = tokens(prefix) if tokens(prefix) >= LEAST_CACHED else 0
        read = shared if json.dumps(prefix) in self.cached else 0
        self.cached.add(json.dumps(prefix))
        sent, written = tokens(prefix) + tokens(request["input"]), tokens(items) + reasoning
        response = {
            "id": f"resp_{next(self.numbers)}",
            "object": "response",
            "created_at": time.time(),
            "status": "completed",
            "model": request["model"],
            "service_tier": "default",
            "output": [{"id": f"item_{next(self.numbers)}", **item} for item in items],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": sent,
                "input_tokens_details": {
                    "cached_tokens": read,
                    "cache_write_tokens": shared - read,
                },
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": reasoning},
                "total_tokens": sent + written,
            },
        }
        return checked(Response, response)

    def upload(self, kind: str, body: bytes) -> Json:
        form: dict[bytes, bytes] = {}
        for part in (b"\r\n" + body).split(b"\r\n--" + kind.partition("boundary=")[2].encode()):
            head, _, content = part.partition(b"\r\n\r\n")
            form |= dict.fromkeys(re.findall(rb'; name="(\w+)"', head), content)
        if form[b"purpose"] != b"batch" or not re.search(rb'filename="[^"]+\.jsonl"', body):
            raise Refusal(400, "A batch needs a .jsonl file with the purpose `batch`.")
        file = {
            "id": self.keep(form[b"file"]),
            "object": "file",
            "bytes": len(form[b"file"]),
            "created_at": int(time.time()),
            "filename": "input.jsonl",
            "purpose": "batch",
            "status": "processed",
        }
        return checked(FileObject, file)

    def keep(self, content: bytes) -> str:
        name = f"file-{next(self.numbers)}"
        self.files[name] = content
        return name

    def lines(self, batch: Json) -> list[Json]:
        return [json.loads(line) for line in self.files[batch["input_file_id"]].splitlines()]

    def create(self, request: Json) -> Json:
        CREATE.validate_python(request, strict=True)
        request.pop("output_expires_after", None)
        lines = self.lines(request)
        kinds = {(line["method"], line["url"], line["body"]["model"]) for line in lines}
        if kinds != {("POST", request["endpoint"], lines[0]["body"]["model"])}:
            raise Refusal(400, "Every line must be for the same endpoint and model.")
        if not len({line["custom_id"] for line in lines}) == len(lines) <= MOST_LINES:
            raise Refusal(400, "There are too many lines, or two have one custom_id.")
        name = f"batch_{next(self.numbers)}"
        self.batches[name] = request | {
            "id": name,
            "object": "batch",
            "status": "validating",
            "created_at": int(time.time()),
            "request_counts": {"total": len(lines), "completed": 0, "failed": 0},
        }
        return self.batches[name]

    def advance(self, batch: Json) -> Json:
        """A batch is done by the time that anybody asks."""
        if batch["status"] in ("validating", "in_progress"):
            self.finish(batch, "completed", [self.result(line) for line in self.lines(batch)], [])
        return batch

    def result(self, line: Json) -> Json:
        response = {"status_code": 200, "request_id": "req", "body": self.respond(line["body"])}
        return {
            "id": "batch_req",
            "custom_id": line["custom_id"],
            "response": response,
            "error": None,
        }

    def finish(self, batch: Json, status: str, results: list[Json], errors: list[Json]) -> None:
        batch["status"] = status
        batch["request_counts"] |= {"completed": len(results), "failed": len(errors)}
        for field, lines in ("output_file_id", results), ("error_file_id", errors):
            random.Random(1).shuffle(lines)
            text = "".join(json.dumps(line) + "\n" for line in lines)
            batch[field] = self.keep(text.encode()) if lines else None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: MockApi

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            if not self.headers.get("authorization", "").startswith("Bearer "):
                raise Refusal(401, "The request has no key.")
            with self.server.lock:
                kind = self.headers.get("content-type", "")
                status, reply = 200, self.server.route(self.command, self.path, kind, body)
        except Refusal as refusal:
            status, reply = refusal.status, refusal.body
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = answer
