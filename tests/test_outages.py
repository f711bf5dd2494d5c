"""A store that is down, full, newer or not to be trusted, and a server that is told to stop."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PARCHIN, SCRIPTED, wait_until
from support.postgres import PASSWORD, certify
from support.provider import Turn
from support.remote import post
from support.wire import text

POLICY = f"""
servers.s.command = {json.dumps([*SCRIPTED, "legacy"])}
tools."s.echo".effect = "read"
"""


def is_ready(server):
    return server.send("/ready", key=None).status == 200


def survives(project, provider, server, fail, mend, cause):
    def echo(word):
        reply = post(server, None, "tools/call", name="s__echo", arguments={"text": word}).json
        return text(reply["result"]) if "result" in reply else reply["error"]["message"]

    assert (echo("before"), server.ask().status, is_ready(server)) == ("before", 200, True)
    fail()
    try:
        wait_until(lambda: not is_ready(server))
        assert cause in echo("during")
        refused = server.ask()
        assert refused.status == 503 and cause in refused.message
        assert server.send("/health", key=None).status == 200
    finally:
        mend()
    wait_until(lambda: is_ready(server))
    assert (echo("after"), server.ask().status) == ("after", 200)
    assert "during" not in (project.path / "journal.jsonl").read_text()
    assert len(provider.seen) == 2 and PASSWORD not in server.log.read_text()
    assert project.json("log", "verify")["ok"]


def test_calls_are_refused_while_the_database_is_down(project, provider, serve, postgres):
    postgres.serve(project)
    server = serve(POLICY, "--no-auth")
    survives(project, provider, server, postgres.crash, postgres.start, "Connection refused")


@pytest.mark.sqlite
def test_calls_are_refused_while_the_disk_is_full(project, provider, serve, closing):
    project.state.mkdir()
    project.run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", project.state)
    closing.callback(project.run, "umount", "--lazy", project.state)
    server, filler = serve(POLICY, "--no-auth"), project.state / "filler"

    def fill():
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(4 << 20))

    survives(project, provider, server, fill, filler.unlink, "disk is full")


def test_a_replica_that_hangs_with_the_lock_loses_it(project, postgres):
    name = postgres.serve(project)
    options = project.policy('tools.read.effect = "read"\nsession.max_repeats = 1_000_000')
    line = json.dumps({"op": "call", "tool": "read"}) + "\n"
    holds = f"""SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE datname = '{name}' AND mode = 'ExclusiveLock' AND locktype = 'relation'"""
    with project.write("calls", line * 100_000).open() as calls:
        files = {"stdin": calls, "stdout": subprocess.DEVNULL}
        busy = subprocess.Popen([PARCHIN, "check", *options], env=project.env, **files)

    def is_caught_holding():
        os.kill(busy.pid, signal.SIGCONT)
        threading.Event().wait(0.3)
        os.kill(busy.pid, signal.SIGSTOP)
        return [postgres.sql(holds) for _ in range(2)] == ["1", "1"]

    try:
        wait_until(is_caught_holding)
        assert "lock timeout" in project.parchin("check", *options, input=line).stdout
        wait_until(lambda: "allow" in project.parchin("check", *options, input=line).stdout)
    finally:
        busy.kill()
        busy.wait()


def test_a_newer_store_is_refused_untouched_even_by_a_running_replica(project, serve, postgres):
    name = postgres.serve(project)
    server = serve()
    assert server.ask().status == 200
    postgres.sql("UPDATE parchin.format SET version = 999", name)
    before = postgres.dump(name)
    assert "upgrade parchin" in server.ask().message
    assert "upgrade parchin" in project.parchin("log", status=2).stderr
    assert postgres.dump(name) == before


def test_the_database_must_prove_who_it_is(project, postgres, tmp_path):
    postgres.serve(project)
    url = project.env["PARCHIN_STORE"]
    certify(tmp_path)
    for wrong, cause in [
        (url.replace(str(postgres.folder), str(tmp_path)), "invalid peer certificate"),
        (url.replace("127.0.0.1", "localhost"), "not valid for name"),
        (url.split("?")[0] + "?sslmode=require", "UnknownIssuer"),
        (url + "&sslmode=disable", "no encryption"),
        (url.replace(PASSWORD, PASSWORD + "2"), "password authentication failed"),
    ]:
        project.env["PARCHIN_STORE"] = wrong
        said = project.parchin("log", status=2).stderr
        assert cause in said and PASSWORD not in said
    project.env |= {"PARCHIN_STORE": url.replace(f":{PASSWORD}", ""), "PGPASSWORD": PASSWORD}
    assert project.json("log") == []


@pytest.mark.sqlite
def test_a_client_is_installed_only_where_it_will_find_the_database(project, postgres):
    postgres.serve(project)
    assert "store.url" in project.parchin("install", "codex", "--yes", status=2).stderr
    url = project.env.pop("PARCHIN_STORE")
    (project.state / "store.url").write_text(f"\ufeff{url}\r\n")
    project.parchin("install", "codex", "--yes")
    assert project.json("policy", "history") and not (project.state / "parchin.db").exists()


def test_a_stopping_server_drains_and_finishes_what_it_began(project, provider, serve):
    server, release = serve("", "--drain", "3"), threading.Event()
    provider.answer = lambda _: (len(provider.seen) > 1 or release.wait(60), Turn())[-1]
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(server.ask)
        wait_until(lambda: provider.seen)
        server.process.terminate()
        wait_until(lambda: not is_ready(server))
        assert server.ask().status == 200
        with pytest.raises(ConnectionError):
            wait_until(lambda: is_ready(server))
        release.set()
        assert slow.result().status == 200
    assert server.process.wait(30) == 0
    assert [row["basis"] for row in project.json("log", "--kind", "model")] == ["exact"] * 2
