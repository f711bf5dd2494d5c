"""The proxy on what coding agents send: a long history, again on every turn, and a streamed reply.

Each turn adds one tool result to the history. The upstream is nginx, with a stream in a file.
"""

import contextlib
import http.client
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import llm_overhead
from figure import Figure
from llm_overhead import KEY, MODEL, PATH, free_port, nginx, running
from mcp_overhead import Json, blob

RESULT_BYTES, TURNS, EVENTS = 4_000, 20, 200


def stream() -> str:
    head = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "model": MODEL}
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": {"content": " word"}}]}] * EVENTS
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    chunks.append({"choices": [], "usage": {"prompt_tokens": 125_000, "completion_tokens": EVENTS}})
    return "".join(f"data: {json.dumps(head | it)}\n\n" for it in chunks) + "data: [DONE]\n\n"


def step(number: int) -> list[Json]:
    function = {"name": "read", "arguments": json.dumps({"path": f"src/{number}.py"})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    result = f"# {number}\n{blob(RESULT_BYTES)}"
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def turns(port: int, size: int) -> tuple[float, float]:
    """Milliseconds for the first turn, in which all is new, and the median of the later ones."""
    messages: list[Json] = [{"role": "user", "content": "Find the slow function."}]
    steps, times = size // RESULT_BYTES, []
    messages += [message for number in range(steps) for message in step(number)]
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    headers["x-parchin-session"] = f"history-{size}"
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
        for turn in range(TURNS):
            request = {"model": MODEL, "max_tokens": 1_000, "stream": True, "messages": messages}
            body, start = json.dumps(request).encode(), time.perf_counter()
            client.request("POST", PATH, body, headers)
            reply = client.getresponse().read()
            times.append((time.perf_counter() - start) * 1e3)
            if reply.count(b" word") != EVENTS:
                raise RuntimeError(f"wrong reply: {reply[:300]!r}")
            messages += step(steps + turn)
    return times[0], statistics.median(times[1:])


def figures(parchin: str) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder, mock, port = Path(name), free_port(), free_port()
        log, reply = folder / "servers.log", folder / PATH.lstrip("/")
        reply.parent.mkdir(parents=True)
        reply.write_text(stream())
        # nginx serves a file only to a GET, and reads the whole request first only as a proxy.
        files = free_port()
        served = f"default_type text/event-stream; root {folder}; error_page 405 =200 $uri;"
        with (
            running(nginx(folder, files, served), files, log),
            running(llm_overhead.relay(folder, mock, files), mock, log),
        ):
            with running(llm_overhead.relay(folder, port, mock), port, log):
                _, relayed = turns(port, 500_000)
            command = llm_overhead.parchin(parchin, folder, port, f"http://127.0.0.1:{mock}/v1")
            with running(command, port, log):
                turns(port, 10_000)
                (first, later), (_, longer) = turns(port, 500_000), turns(port, 5_000_000)
    name = "A streamed turn with 500 KB of history"
    yield Figure(name, "nginx", "ms", later, relayed)
    yield Figure(name, "its first turn, when all is new", "ms", later, first)
    yield Figure("A turn with 5 MB of history", "a tenth of it", "ms", longer, later, most=12)
