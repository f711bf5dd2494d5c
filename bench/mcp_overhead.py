#!/usr/bin/env python3
"""Measure what a stdio MCP gateway adds to a tool call, and how it fails.

Linux only; standard library only. One file holds the server and the client.

    mcp_overhead.py                                   # direct only
    mcp_overhead.py -- sh -c 'cat | "$@" | cat' sh {server}
    mcp_overhead.py -- python fastmcp_proxy.py connected {config}
    mcp_overhead.py [--stress] -- parchin mcp --policy open.toml -- {server}

In the gateway's command line, the argument {server} becomes the command line
of the built-in server, and {config} the path of an "mcpServers" JSON file that
names it. "Gateway" means every process started, less the built-in server.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PROTOCOL = "2025-06-18"
SMALL_TEXT = "The quick brown fox jumps over the lazy dog."
SAMPLE = """\
The scheduler keeps a queue for each worker and moves jobs between them when
one falls behind. In section {n} we look at how retries affect the total time.

def mean_wait_{n}(jobs):
    \"\"\"Return the mean wait, in seconds.\"\"\"
    waits = [job["started"] - job["queued"] for job in jobs if job["started"]]
    return sum(waits) / max(len(waits), 1)

"""
FIRST_WORDS = SAMPLE[:13]
# Tool name -> (description, {argument: JSON type}).
TOOLS: dict[str, tuple[str, dict[str, str]]] = {
    "echo": ("Return the text.", {"text": "string"}),
    "blob": ("Return `size` bytes of prose and code.", {"size": "integer"}),
}
FAULT_TOOLS: dict[str, tuple[str, dict[str, str]]] = {
    "slow": ("Return the text after a wait.", {"text": "string", "ms": "integer"}),
    "crash": ("Exit without answering.", {}),
    "noisy": ("Print a line that is not JSON, then answer.", {"kind": "string"}),
}
NOISE = {"text": b"Loading cache... done\n", "latin1": b"caf\xe9 ouvert\n"}


def encode(message: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


@functools.lru_cache(maxsize=4)
def blob(size: int) -> str:
    count = size // (len(SAMPLE) - 4) + 1
    return "".join(SAMPLE.format(n=n) for n in range(count))[:size]


# ---------------------------------------------------------------- the server


def text_result(text: str) -> bytes:
    return json.dumps({"content": [{"type": "text", "text": text}]}).encode()


@functools.lru_cache(maxsize=4)
def blob_result(size: int) -> bytes:
    return text_result(blob(size))


def serve(protocol: str, faults: bool, linger_s: float, journal: str) -> None:
    """Answer MCP on stdio, noting "PID METHOD" in the journal per request."""
    tools = [
        {
            "name": name,
            "description": description,
            "inputSchema": {
                "type": "object",
                "properties": {key: {"type": kind} for key, kind in fields.items()},
                "required": list(fields),
            },
        }
        for name, (description, fields) in (TOOLS | (FAULT_TOOLS if faults else {})).items()
    ]
    fixed: dict[str, Json] = {
        "initialize": {
            "protocolVersion": protocol,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "bench", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "ping": {},
    }
    lock = threading.Lock()
    log = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def write(data: bytes) -> None:
        with lock:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def reply(ident: object, result: bytes) -> None:
        key = json.dumps(ident).encode()
        write(b'{"jsonrpc":"2.0","id":%s,"result":%s}\n' % (key, result))

    os.write(log, f"{os.getpid()} start\n".encode())
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" not in request or "method" not in request:
            continue
        ident, method = request["id"], request["method"]
        os.write(log, f"{os.getpid()} {method}\n".encode())
        params = request.get("params") or {}
        tool = params.get("name") if method == "tools/call" else None
        args = params.get("arguments") or {}
        if method in fixed:
            reply(ident, json.dumps(fixed[method]).encode())
        elif tool == "echo":
            reply(ident, text_result(args["text"]))
        elif tool == "blob":
            # No two results are equal, so a gateway cannot answer from a cache.
            fresh = b"%013d" % time.monotonic_ns()
            result = blob_result(args["size"])
            reply(ident, result.replace(FIRST_WORDS.encode(), fresh[-13:], 1))
        elif faults and tool == "slow":
            answer = (ident, text_result(args["text"]))
            timer = threading.Timer(args["ms"] / 1000, reply, answer)
            timer.daemon = True
            timer.start()
        elif faults and tool == "crash":
            os._exit(1)
        elif faults and tool == "noisy":
            write(NOISE[args["kind"]])
            reply(ident, text_result("ok"))
        else:
            error = {"code": -32602 if tool else -32601, "message": "not found"}
            write(encode({"id": ident, "error": error}))
    time.sleep(linger_s)  # Stands in for a server that outlives its stdin.


# ----------------------------------------------------------------- processes


def stat_fields(pid: int) -> list[str]:
    """Fields of /proc/PID/stat from the state on; empty once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []
    return [] if fields[:1] == ["Z"] else fields


def process_tree(root: int) -> set[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and (fields := stat_fields(int(name))):
            children.setdefault(int(fields[1]), []).append(int(name))
    tree = [root]
    for pid in tree:
        tree.extend(children.get(pid, []))
    return set(tree)


def cpu_ns(pid: int) -> int:
    """User plus system time of all threads, as clock_getcpuclockid(3) gives."""
    try:
        return time.clock_gettime_ns((~pid << 3) | 2)
    except OSError:
        return 0


def peak_rss_mib(pid: int) -> float:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) / 1024
    return 0.0


# ---------------------------------------------------------------- the client


class Session:
    """One gateway (or the bare server), initialised, with its tools listed."""

    def __init__(self, command: list[str], journal: Path, timeout_s: float) -> None:
        self.journal = journal
        self.timeout_s = timeout_s
        self.non_json_lines = 0
        self.tools: list[str] = []
        self._last_id = 0
        self._buffer = bytearray()
        self._known: dict[int, str] = {}  # pid -> start time, against pid reuse
        self.started = time.perf_counter()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        self.stdin, self.stdout = self.process.stdin, self.process.stdout

    def handshake(self, protocol: str) -> None:
        hello = {
            "protocolVersion": protocol,
            "capabilities": {},
            "clientInfo": {"name": "mcp_overhead", "version": "1"},
        }
        self.wait_for(self.send("initialize", hello), 60)
        self._write({"method": "notifications/initialized"})
        listing, _ = self.wait_for(self.send("tools/list", {}), 60)
        self.tools = [tool["name"] for tool in listing["result"]["tools"]]

    def _write(self, message: Json) -> None:
        self.stdin.write(encode(message))
        self.stdin.flush()

    def send(self, method: str, params: Json) -> int:
        self._last_id += 1
        self._write({"id": self._last_id, "method": method, "params": params})
        return self._last_id

    def send_call(self, tool: str, args: Json) -> int:
        # A gateway may put a prefix on the names of tools.
        name = next((name for name in self.tools if name.endswith(tool)), tool)
        return self.send("tools/call", {"name": name, "arguments": args})

    def _read_line(self, deadline: float) -> bytes:
        scanned = 0
        while (end := self._buffer.find(b"\n", scanned)) < 0:
            scanned = len(self._buffer)
            left = deadline - time.perf_counter()
            if left <= 0 or not select.select([self.stdout], [], [], left)[0]:
                raise TimeoutError("no answer in time")
            if not (chunk := os.read(self.stdout.fileno(), 1 << 16)):
                raise EOFError("output closed")
            self._buffer += chunk
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line

    def receive(self, deadline: float) -> tuple[Json, float]:
        """The next response, and when its last byte came (before parsing)."""
        while True:
            line = self._read_line(deadline)
            arrived = time.perf_counter()
            try:
                message = json.loads(line)
            except ValueError:
                self.non_json_lines += 1
                continue
            if "method" not in message:
                return message, arrived

    def wait_for(self, ident: int, timeout_s: float) -> tuple[Json, float]:
        deadline = time.perf_counter() + timeout_s
        while True:
            message, arrived = self.receive(deadline)
            if message.get("id") == ident:
                return message, arrived

    def call(self, tool: str, args: Json) -> tuple[Json, float]:
        """The response to one call, and the seconds it took."""
        start = time.perf_counter()
        message, arrived = self.wait_for(self.send_call(tool, args), self.timeout_s)
        return message, arrived - start

    def events(self) -> list[tuple[int, str]]:
        rows = (line.split() for line in self.journal.read_text().splitlines())
        return [(int(pid), event) for pid, event in rows]

    def server_pids(self) -> set[int]:
        return {pid for pid, _ in self.events()}

    def living(self) -> set[int]:
        """Processes seen to descend from the command that are still running."""
        if self.process.poll() is None:
            for pid in process_tree(self.process.pid):
                if fields := stat_fields(pid):
                    self._known[pid] = fields[19]
        return {p for p, born in self._known.items() if stat_fields(p)[19:20] == [born]}

    def gateway_pids(self) -> set[int]:
        return self.living() - self.server_pids()

    def gateway_cpu_ns(self) -> int:
        return sum(map(cpu_ns, self.gateway_pids()))

    def gateway_rss_mib(self) -> float:
        return round(sum(map(peak_rss_mib, self.gateway_pids())), 1)

    def close(self) -> None:
        self.living()
        with contextlib.suppress(OSError):
            self.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(3)
        for pid in self.living():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        self.stdout.close()


@contextlib.contextmanager
def connect(
    gateway: list[str], options: argparse.Namespace, *server_flags: str
) -> Iterator[Session]:
    with tempfile.TemporaryDirectory() as folder:
        journal, config = Path(folder, "journal"), Path(folder, "mcp.json")
        journal.touch()
        server = [sys.executable, "-I", "-S", str(Path(__file__).resolve()), "--serve"]
        server += ["--protocol", options.protocol, "--journal", str(journal)]
        server += server_flags
        entry = {"command": server[0], "args": server[1:]}
        config.write_text(json.dumps({"mcpServers": {"bench": entry}}))
        command: list[str] = []
        for word in gateway:
            word = word.replace("{config}", str(config))
            command += server if word == "{server}" else [word]
        session = Session(command, journal, options.timeout)
        try:
            session.handshake(options.protocol)
            yield session
        finally:
            session.close()


def text_of(message: Json) -> str | None:
    """The text of a successful result; None for any kind of error."""
    result = message.get("result")
    if not result or result.get("isError"):
        return None
    text = "".join(part.get("text", "") for part in result["content"])
    stamped = len(text) > 13 and text[:13].isdigit()
    return FIRST_WORDS + text[13:] if stamped else text


# -------------------------------------------------------------- measurements


def percentile(values: list[float], fraction: float) -> float:
    return sorted(values)[math.ceil(fraction * len(values)) - 1]


def time_calls(
    session: Session, tool: str, args: Json, expected: str, options: argparse.Namespace
) -> Json:
    def run(count: int, seconds: float) -> list[float]:
        times: list[float] = []
        stop = time.perf_counter() + seconds
        while len(times) < count and time.perf_counter() < stop:
            message, took = session.call(tool, args)
            if text_of(message) != expected:
                raise RuntimeError(f"wrong result from {tool}: {message!s:.200}")
            times.append(took)
        return times

    run(50, options.seconds / 5)
    seen, cpu = len(session.events()), session.gateway_cpu_ns()
    times = run(options.calls, options.seconds)
    cpu = session.gateway_cpu_ns() - cpu
    upstream = Counter(event for _, event in session.events()[seen:])
    return {
        "calls": len(times),
        "p50_ms": round(percentile(times, 0.50) * 1e3, 3),
        "p99_ms": round(percentile(times, 0.99) * 1e3, 3),
        "gateway_cpu_ms_per_call": round(cpu / 1e6 / len(times), 3),
        "upstream_per_call": {k: round(n / len(times), 2) for k, n in upstream.items()},
    }


def measure(gateway: list[str], options: argparse.Namespace) -> Json:
    starts, start_cpu = [], []
    for _ in range(options.starts):
        with connect(gateway, options) as session:
            starts.append(time.perf_counter() - session.started)
            start_cpu.append(session.gateway_cpu_ns() / 1e6)
    size = 64 * 1024
    with connect(gateway, options) as session:
        small = time_calls(session, "echo", {"text": SMALL_TEXT}, SMALL_TEXT, options)
        large = time_calls(session, "blob", {"size": size}, blob(size), options)
        return {
            "first_tools_list_ms": round(percentile(starts, 0.5) * 1e3, 1),
            "gateway_start_cpu_ms": round(percentile(start_cpu, 0.5), 1),
            "small": small,
            "64KB": large,
            "gateway_peak_rss_mib": session.gateway_rss_mib(),
        }


# -------------------------------------------------------------- stress tests


def attempt(session: Session, tool: str, args: Json, expected: str) -> str:
    start = time.perf_counter()
    try:
        message, _ = session.call(tool, args)
        verdict = "ok" if text_of(message) == expected else json.dumps(message)[:200]
    except (OSError, EOFError) as error:
        verdict = f"{type(error).__name__}: {error}"
    return f"{verdict} ({time.perf_counter() - start:.2f} s)"


def single_call(tool: str, args: Json, expected: str, session: Session) -> Json:
    """Make one awkward call, then see whether ordinary calls still work."""
    cpu = session.gateway_cpu_ns()
    report: Json = {"call": attempt(session, tool, args, expected)}
    report["gateway_cpu_ms"] = max(0, round((session.gateway_cpu_ns() - cpu) / 1e6))
    report["gateway_peak_rss_mib"] = session.gateway_rss_mib()
    report["next_calls"] = [attempt(session, "echo", {"text": "hi"}, "hi") for _ in range(2)]
    report["non_json_lines_passed_on"] = session.non_json_lines
    report["server_starts"] = len(session.server_pids())
    report["gateway_exit_status"] = session.process.poll()
    return report


def concurrent(session: Session) -> Json:
    """200 calls at once, of 100 ms each; every answer must match its call."""
    cpu, start = session.gateway_cpu_ns(), time.perf_counter()
    waiting = {session.send_call("slow", {"text": str(n), "ms": 100}): str(n) for n in range(200)}
    correct = 0
    with contextlib.suppress(TimeoutError, EOFError):
        while waiting:
            message, _ = session.receive(start + session.timeout_s)
            if message.get("id") in waiting:
                correct += text_of(message) == waiting.pop(message["id"])
    return {
        "correct_of_200": correct,
        "unanswered": len(waiting),
        "wall_s": round(time.perf_counter() - start, 2),
        "gateway_cpu_ms": round((session.gateway_cpu_ns() - cpu) / 1e6),
        "gateway_peak_rss_mib": session.gateway_rss_mib(),
        "server_starts": len(session.server_pids()),
    }


def stop(signum: signal.Signals | None, session: Session) -> Json:
    """Signal the gateway alone (or close its stdin) and count what is left."""
    session.call("echo", {"text": "hi"})
    session.living()
    if signum:
        session.process.send_signal(signum)
    else:
        session.stdin.close()
    deadline = time.perf_counter() + 6
    while session.living() and time.perf_counter() < deadline:
        time.sleep(0.1)
    return {
        "servers_left_after_6s": len(session.living() & session.server_pids()),
        "gateway_processes_left": len(session.gateway_pids()),
    }


def stress(gateway: list[str], options: argparse.Namespace) -> Json:
    size, linger = 20_000_000, ["--linger", "30"]
    bind = functools.partial
    cases: dict[str, tuple[Callable[[Session], Json], list[str]]] = {
        "20MB_result": (bind(single_call, "blob", {"size": size}, blob(size)), []),
        "server_dies_mid_call": (bind(single_call, "crash", {}, ""), []),
        "non_json_line": (bind(single_call, "noisy", {"kind": "text"}, "ok"), []),
        "non_utf8_line": (bind(single_call, "noisy", {"kind": "latin1"}, "ok"), []),
        "200_concurrent": (concurrent, []),
        "sigkill": (bind(stop, signal.SIGKILL), []),
        "sigkill_lingering_server": (bind(stop, signal.SIGKILL), linger),
        "sigterm_lingering_server": (bind(stop, signal.SIGTERM), linger),
        "eof_lingering_server": (bind(stop, None), linger),
    }
    report: Json = {}
    for name, (case, flags) in cases.items():
        if not options.case or name in options.case:
            with connect(gateway, options, "--faults", *flags) as session:
                report[name] = case(session)
    return report


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("gateway", nargs="*", help="the gateway's command line, after --")
    add("--protocol", default=PROTOCOL, help="MCP revision to speak")
    add("--calls", type=int, default=2000, help="most calls per result size")
    add("--seconds", type=float, default=10, help="most seconds per result size")
    add("--starts", type=int, default=3, help="start-ups to take the median of")
    add("--timeout", type=float, default=30, help="seconds to wait for an answer")
    add("--stress", action="store_true", help="run the failure cases instead")
    add("--case", action="append", help="with --stress: only this case")
    add("--serve", action="store_true", help="be the server")
    add("--faults", action="store_true", help="server: offer the faulty tools")
    add("--linger", type=float, default=0, help="server: seconds to outlive stdin")
    add("--journal", default=os.devnull, help="server: file to note requests in")
    return parser


def main() -> None:
    options = parser().parse_args()
    if options.serve:
        serve(options.protocol, options.faults, options.linger, options.journal)
        return
    report: Json = {"load_average": round(os.getloadavg()[0], 2)}
    if options.stress:
        report |= stress(options.gateway or ["{server}"], options)
    else:
        report["direct"] = measure(["{server}"], options)
        if options.gateway:
            report["gateway"] = measure(options.gateway, options)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
