"""Three replicas on one PostgreSQL."""

import contextlib
import http.client
import itertools
import json
import math
import shutil
import ssl
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import pytest
from support import ROOT, SCRIPTED, wait_until
from support.postgres import certify
from support.proxy import Server
from support.remote import free_port, is_listening, post, token_for
from test_budgets import billed, to_the_cap

CAP, TOKENS = Decimal("0.25"), 3000
POLICY = f"""
servers.s.command = {json.dumps([*SCRIPTED, "legacy"])}
session = {{ usd = {CAP}, observation_tokens = {TOKENS}, max_repeats = 1_000_000 }}
approvals.wait_seconds = 0
tools."s.echo" = {{ effect = "read", args.text.allow = ["*"] }}
tools."s.stray" = {{ effect = "write", args.text.allow = ["*"] }}
"""


@pytest.fixture
def replicas(project, provider, postgres, tmp_path, closing):
    """Started at once on an empty database, each with a home of its own."""
    postgres.serve(project)
    options = project.policy(POLICY + f'providers.openai.base_url = "{provider.url}"')

    def start(number):
        replica = project.with_env(PARCHIN_HOME=str(tmp_path / f"replica-{number}"))
        server = Server(replica, [*options, "--behind-tls-proxy"], tmp_path / f"{number}.log")
        closing.callback(server.kill)
        return server

    with ThreadPoolExecutor() as pool:
        return list(pool.map(start, range(3)))


def test_a_kill_and_a_crash_under_load_break_no_promise(project, provider, postgres, replicas):
    token, over, numbers = token_for(project, "ci"), threading.Event(), itertools.count()
    operator = token_for(project, "ops", "--operator")
    provider.answer = to_the_cap
    turns, done = itertools.cycle(replicas), Counter()
    # Raised just before each fault, so that the budgets are still being spent when it comes.
    ration = 10

    def call(server, tool, session, word):
        headers = {"x-parchin-session": session}
        reply = post(server, token, "tools/call", headers, name=tool, arguments={"text": word})
        return reply.status == 200 and not reply.json["result"].get("isError")

    def approve(server):
        for waiting in server.send("/api/operator/state", key=operator).json["waiting"]:
            server.send(f"/api/operator/approvals/{waiting}", {"answer": "approve"}, key=operator)

    work = {
        "read": lambda server: call(server, "s__echo", f"r{(n := next(numbers))}", f"read {n}"),
        "drain": lambda server: call(server, "s__echo", "reads", f"{next(numbers)} {'word ' * 9}"),
        "write": lambda server: call(server, "s__stray", "writes", "the same write"),
        "spend": lambda server: server.ask(key=token, max_output_tokens=40).status == 200,
        "approve": approve,
    }

    def keep_at(kind):
        while not over.is_set():
            if kind in ("spend", "drain") and done[kind] >= ration:
                over.wait(0.01)
                continue
            with contextlib.suppress(OSError, http.client.HTTPException, KeyError):
                done.update([kind] if work[kind](next(turns)) else [])

    def let_run():
        before = done.copy()
        wait_until(lambda: all((done - before)[it] >= 8 for it in ("read", "write")), 60)

    def is_spent():
        rules = {row.get("rule") for row in project.json("log", "--verdict", "deny", "--all")}
        return rules >= {"session.usd", "session.observation_tokens"}

    with ThreadPoolExecutor(32) as pool:
        kinds = ["read", "drain", "spend"] * 2 + ["write"] * 6 + ["approve"] * 2
        workers = [pool.submit(keep_at, kind) for kind in kinds]
        try:
            let_run()
            ration = 40
            wait_until(lambda: done["spend"] > 15)
            replicas[0].kill()
            let_run()
            ration = 70
            wait_until(lambda: done["spend"] > 45)
            postgres.crash()
            postgres.start()
            ration = math.inf
            let_run()
            wait_until(is_spent, 90)
        finally:
            over.set()
        for worker in workers:
            worker.result()

    log = project.json("log", "--all")
    assert project.json("log", "verify")["ok"]
    assert CAP * 3 / 4 < billed(provider) <= CAP
    wait_until(lambda: project.json("cost")["held_usd"] == "0")
    assert billed(provider) <= Decimal(project.json("cost")["usd"]) <= CAP
    results = [row for row in log if row["kind"] == "result" and row["session"].endswith("reads")]
    assert sum(row.get("tokens", 0) for row in results) == TOKENS

    journal = map(json.loads, (project.path / "journal.jsonl").read_text().splitlines())
    ran = Counter(m["params"]["arguments"]["text"] for m in journal if m["method"] == "tools/call")
    allowed = [row for row in log if row["kind"] == "decision" and row["verdict"] == "allow"]
    assert not ran - Counter(row["args"]["text"] for row in allowed)
    used = Counter(row["call"] for row in allowed if row["tool"] == "s.stray")
    given = Counter(row["call"] for row in log if row["kind"] == "approval")
    assert set(used.values()) == set(given.values()) == {1} and used <= given
    assert done["write"] <= ran["the same write"] <= len(used)


def test_the_shipped_balancer_keeps_a_caller_on_one_live_replica(
    project, replicas, tmp_path, closing
):
    port, config = free_port(), (ROOT / "deploy/nginx.conf").read_text()
    for number, replica in enumerate(replicas, 1):
        config = config.replace(f"parchin-{number}:8787", f"127.0.0.1:{replica.port}")
    config = config.replace("listen 443", f"listen 127.0.0.1:{port}")
    paths = "".join(
        f"{it}_temp_path .;" for it in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    config = config.replace("/run/secrets", str(tmp_path)).replace("http {", "http {" + paths)
    (tmp_path / "nginx.conf").write_text(config)
    certify(tmp_path)
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    balancer = subprocess.Popen([*command, "-g", "daemon off; master_process off; pid nginx.pid;"])
    closing.callback(balancer.wait)
    closing.callback(balancer.terminate)
    wait_until(lambda: is_listening(port))

    trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    client = httpx2.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False)
    tokens = [token_for(project, f"caller{number}") for number in range(8)]

    def converse(token):
        headers = {"authorization": f"Bearer {token}"}
        headers["accept"] = "application/json, text/event-stream"

        def send(method, **params):
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return client.post("/mcp", json=body, headers=headers, timeout=60)

        greeting = send("initialize", protocolVersion="2025-11-25", capabilities={})
        headers["mcp-session-id"] = greeting.headers["mcp-session-id"]
        said = [send("tools/call", name="s__echo", arguments={"text": "hi"}) for _ in range(3)]
        return all('"hi"' in reply.text for reply in said)

    assert all(map(converse, tokens))
    for replica in replicas[:2]:
        replica.kill()
    assert all(map(converse, tokens))
    project.parchin("disable", "s.echo")
    assert not converse(tokens[0])
