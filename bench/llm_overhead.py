#!/usr/bin/env python3
"""Measure what an OpenAI-compatible proxy adds to POST /v1/chat/completions.

Linux only; needs nginx and wrk on PATH. The upstream is nginx returning a fixed
answer with usage. Always measured: direct, and nginx as a keep-alive reverse
proxy (the floor). Run it under isolated.sh.

    llm_overhead.py --parchin target/release/parchin --litellm VENV/bin/litellm
    llm_overhead.py -- my-proxy --listen 127.0.0.1:{port} --upstream {upstream}

{port} is the port to listen on and {upstream} the mock's base URL, with /v1.
Start-up is the time from exec to the first completion answered with 200.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcp_overhead import Json, cpu_ns, peak_rss_mib, process_tree

KEY = "sk-dummy-bench-0123456789abcdef0123456789"
MODEL = "gpt-6-luna"
PATH = "/v1/chat/completions"
REQUEST = {
    "model": MODEL,
    "max_tokens": 100,
    "messages": [{"role": "user", "content": "Say hello in one short sentence."}],
}
ANSWER = {
    "id": "chatcmpl-mock",
    "object": "chat.completion",
    "created": 1700000000,
    "model": MODEL,
    "choices": [
        {
            "index": 0,
            "message": {"role": "assistant", "content": "Hello there."},
            "finish_reason": "stop",
        }
    ],
    "usage": {"prompt_tokens": 14, "completion_tokens": 3, "total_tokens": 17},
}
WRK_SCRIPT = f"""
wrk.method = "POST"
wrk.body = [==[{json.dumps(REQUEST)}]==]
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer {KEY}"
function done(s, latency)
  local e = s.errors
  print(string.format("%d %d %d %d %d", s.requests, s.duration,
    latency:percentile(50), latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def post(port: int, path: str, body: Json, key: str = KEY) -> tuple[int, Json, bytes]:
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    client = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    with contextlib.closing(client):
        client.request("POST", path, json.dumps(body), headers)
        response = client.getresponse()
        return response.status, dict(response.getheaders()), response.read()


@contextlib.contextmanager
def running(command: list[str], port: int, log: Path) -> Iterator[tuple[int, float]]:
    """Start a server; yield its pid and the seconds to its first completion."""
    start = time.perf_counter()
    with log.open("ab") as sink:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
    try:
        while (waited := time.perf_counter() - start) < 180 and process.poll() is None:
            with contextlib.suppress(OSError):
                if post(port, PATH, REQUEST)[0] == 200:
                    break
            time.sleep(max(0.001, waited / 100))
        else:
            raise RuntimeError(f"no answer from {command}: {log.read_text()[-2000:]}")
        yield process.pid, time.perf_counter() - start
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            for pid in process_tree(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()


def nginx(folder: Path, port: int, location: str, upstream: str = "") -> list[str]:
    temp = "".join(
        f"{kind}_temp_path {folder}/{kind}; "
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = folder / f"nginx-{port}.conf"
    config.write_text(
        f"daemon off; master_process off; pid {folder}/{port}.pid; events {{}}\n"
        f"http {{ access_log off; keepalive_requests 100000000; {temp} {upstream}\n"
        "client_max_body_size 0;\n"
        f"server {{ listen 127.0.0.1:{port}; location = {PATH} {{ {location} }} }} }}\n"
    )
    return ["nginx", "-e", "stderr", "-p", str(folder), "-c", str(config)]


def relay(folder: Path, port: int, to: int) -> list[str]:
    """nginx as a bare reverse proxy, which keeps its connections open and its bodies in memory."""
    location = """proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection "";
        client_body_buffer_size 8m;"""
    upstream = f"server 127.0.0.1:{to}; keepalive 64; keepalive_requests 100000000;"
    return nginx(folder, port, location, f"upstream mock {{ {upstream} }}")


def litellm(program: str, folder: Path, port: int, config: Json) -> list[str]:
    path = folder / f"litellm-{port}.yaml"
    path.write_text(json.dumps({"general_settings": {"master_key": KEY}} | config))
    return [program, "--config", str(path), "--host", "127.0.0.1", "--port", str(port)]


def parchin(program: str, folder: Path, port: int, upstream: str) -> list[str]:
    """Metering, a budget that is never reached, and the audit log are all on."""
    policy = folder / "parchin.toml"
    limits = "session = { usd = 1_000_000, observation_tokens = 1_000_000_000 }"
    policy.write_text(f'version = 1\n{limits}\nproviders.openai.base_url = "{upstream}"\n')
    serve = ["serve", "--policy", str(policy), "--listen", f"127.0.0.1:{port}"]
    return ["env", f"PARCHIN_HOME={folder / 'state'}", program, *serve]


def deployment(name: str, model: str, upstream: str, **extra: object) -> Json:
    params = {"model": f"openai/{model}", "api_base": upstream, "api_key": "sk-dummy"}
    return {"model_name": name, "litellm_params": params | extra}


def load(pid: int, port: int, connections: int, seconds: int, script: Path) -> Json:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s"]
    command += ["-s", str(script), f"http://127.0.0.1:{port}{PATH}"]
    cpu = sum(map(cpu_ns, process_tree(pid)))
    output = subprocess.check_output(command, text=True, timeout=seconds + 30)
    cpu = sum(map(cpu_ns, process_tree(pid))) - cpu
    requests, micros, p50, p99, errors = map(int, output.splitlines()[-1].split())
    return {
        "requests": requests,
        "errors": errors,
        "req_per_s": round(requests / micros * 1e6, 1),
        "p50_ms": p50 / 1e3,
        "p99_ms": p99 / 1e3,
        "cpu_ms_per_request": round(cpu / 1e6 / max(requests, 1), 4),
    }


def measure(pid: int, start_s: float, port: int, seconds: int, script: Path) -> Json:
    report: Json = {
        "load_average": round(os.getloadavg()[0], 2),
        "start_s": round(start_s, 3),
        "start_cpu_s": round(sum(map(cpu_ns, process_tree(pid))) / 1e9, 3),
    }
    load(pid, port, 1, 2, script)  # Warm up.
    for connections in (1, 32):
        report[f"c{connections}"] = load(pid, port, connections, seconds, script)
    report["peak_rss_mib"] = round(sum(map(peak_rss_mib, process_tree(pid))), 1)
    return report


def compare(
    seconds: int, our_program: str | None, peer: str | None, other: Sequence[str] = ()
) -> Json:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        script, log = folder / "post.lua", folder / "servers.log"
        script.write_text(WRK_SCRIPT)
        mock_port = free_port()
        upstream = f"http://127.0.0.1:{mock_port}/v1"
        fixed = f"default_type application/json; return 200 '{json.dumps(ANSWER)}';"
        with running(nginx(folder, mock_port, fixed), mock_port, log) as mock:
            report = {"direct": measure(*mock, mock_port, seconds, script)}
            port = free_port()
            proxies = {"nginx_proxy": relay(folder, port, mock_port)}
            if our_program:
                proxies["parchin"] = parchin(our_program, folder, port, upstream)
            if peer:
                config = {"model_list": [deployment(MODEL, MODEL, upstream)]}
                proxies["litellm"] = litellm(peer, folder, port, config)
            if other:
                proxies["proxy"] = [
                    word.replace("{port}", str(port)).replace("{upstream}", upstream)
                    for word in other
                ]
            for label, command in proxies.items():
                with running(command, port, log) as proxy:
                    report[label] = measure(*proxy, port, seconds, script)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("proxy", nargs="*", help="a proxy's command line, after --")
    parser.add_argument("--parchin", help="path of the parchin program")
    parser.add_argument("--litellm", help="path of the litellm program")
    parser.add_argument("--seconds", type=int, default=10, help="length of each run")
    options = parser.parse_args()
    report = compare(options.seconds, options.parchin, options.litellm, options.proxy)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
