"""A store that is lost or replaced stops every call, until a person steps in."""

import contextlib
import json
import os
import shutil
import sqlite3

import pytest
from support import SCRIPTED, wait_until
from support.package import raised
from support.wire import Wire, text

POLICY = f"""
servers.s.command = {json.dumps([*SCRIPTED, "legacy"])}
tools."s.echo".effect = "read"
tools.read.effect = "read"
session.max_repeats = 1_000
"""
READ = json.dumps({"op": "call", "session": "s", "tool": "read"})


def apply(project):
    project.policy(POLICY)
    project.parchin("policy", "apply")


def is_allowed(project):
    return '"allow"' in project.parchin("check", input=READ, status=None).stdout


def hook_refusal(project):
    """Why the hook refuses to read a file, which even the built-in policy allows."""
    tool_input = {"file_path": str(project.write("notes.txt", "apples"))}
    event = {"hook_event_name": "PreToolUse", "session_id": "h", "cwd": str(project.path)}
    event |= {"tool_name": "Read", "tool_input": tool_input}
    done = project.parchin("hook", "claude-code", input=json.dumps(event), status=None)
    return done.stdout + done.stderr if done.returncode or '"deny"' in done.stdout else None


def remove_files(state):
    for file in state.glob("parchin.db*"):
        file.unlink()


def put_file(source, state):
    remove_files(state)
    shutil.copy(source / "parchin.db", state)


def put_folder(source, state):
    shutil.rmtree(state)
    shutil.copytree(source, state)


def overwrite(source, state):
    shutil.copyfile(source / "parchin.db", state / "parchin.db")


def cut_the_tail(state):
    with contextlib.closing(sqlite3.connect(state / "parchin.db")) as database, database:
        database.execute("DELETE FROM records WHERE seq > 1")


#: Each takes the state folder, an older copy of it, and the folder of another store.
LOSSES = {
    "emptied": lambda state, old, other: os.truncate(state / "parchin.db", 0),
    "garbled": lambda state, old, other: (state / "parchin.db").write_bytes(b"x" * 8192),
    "deleted": lambda state, old, other: remove_files(state),
    "deleted with its folder": lambda state, old, other: shutil.rmtree(state),
    "an older file": lambda state, old, other: put_file(old, state),
    "an older folder": lambda state, old, other: put_folder(old, state),
    "overwritten by an older file": lambda state, old, other: overwrite(old, state),
    "another file": lambda state, old, other: put_file(other, state),
    "another folder": lambda state, old, other: put_folder(other, state),
    "overwritten by another file": lambda state, old, other: overwrite(other, state),
    "cut short": lambda state, old, other: cut_the_tail(state),
}


@pytest.mark.sqlite
@pytest.mark.parametrize("loss", LOSSES)
def test_no_process_goes_on_after_a_loss(project, provider, serve, parchin, tmp_path, loss):
    old, other = tmp_path / "old", tmp_path / "other"
    apply(project.with_env(PARCHIN_HOME=str(other)))
    apply(project)
    shutil.copytree(project.state, old)
    project.parchin("disable", "drop")
    server, guard, ran = serve(POLICY), parchin.Guard("parchin.toml"), []
    read = guard.tool(lambda: ran.append(1), name="read")
    with Wire(project, []) as gateway:
        read()
        assert text(gateway.call("s__echo", {"text": "before"})) == "before"
        assert (server.ask().status, hook_refusal(project)) == (200, None)

        LOSSES[loss](project.state, old, other)

        assert "parchin store new" in json.dumps(gateway.call("s__echo", {"text": "after"}))
        assert len(gateway.reached_server("tools/call")) == 1
    assert "parchin store new" in server.ask().message and len(provider.seen) == 1
    assert "parchin store new" in str(raised(parchin.StoreError, read)) and ran == [1]
    assert "parchin store new" in hook_refusal(project)
    assert "parchin store new" in project.parchin("disable", "--all", status=2).stderr
    assert "NOT intact" in project.parchin("log", "verify", status=1).stdout

    for action in ["new", "accept"]:
        refused = project.with_env(PARCHIN_AGENT="1").parchin("store", action, status=2)
        assert "is for the user" in refused.stderr
    assert hook_refusal(project)
    project.parchin("store", "new")
    assert hook_refusal(project) is None
    assert project.json("log", "--kind", "store")[0]["author"] == "tester"
    assert project.json("log", "verify")["ok"]
    # What was running has the old store, which no kill switch reaches any more.
    assert server.ask().status == 503 and len(provider.seen) == 1


@pytest.mark.sqlite
def test_a_sound_store_is_left_alone_and_one_that_is_moved_back_goes_on(project, tmp_path):
    apply(project)
    for action in ["new", "accept"]:
        assert "in order" in project.parchin("store", action, status=2).stderr
    project.state.rename(tmp_path / "away")
    assert not is_allowed(project) and not project.state.exists()
    assert "no store to accept" in project.parchin("store", "accept", status=2).stderr
    (tmp_path / "away").rename(project.state)
    assert is_allowed(project)


@pytest.mark.sqlite
def test_a_restored_backup_is_evidence_until_a_person_accepts_it(project, tmp_path):
    apply(project)
    assert is_allowed(project)
    shutil.copytree(project.state, tmp_path / "backup")
    assert is_allowed(project)
    head = project.json("log", "verify")["head"]
    put_folder(tmp_path / "backup", project.state)

    assert not is_allowed(project)
    bundle = json.loads(project.parchin("log", "export", "s", status=1).stdout)
    assert len(bundle["sessions"][0]["timeline"]) == 1 and "older" in bundle["log"]["problem"]
    project.parchin("store", "accept")
    assert is_allowed(project)
    assert project.json("log", "--kind", "store")[0]["earlier_head"] == head


@pytest.mark.sqlite
def test_a_file_under_another_files_log_cannot_be_accepted(project, tmp_path):
    apply(project)
    shutil.copytree(project.state, tmp_path / "backup")
    project.parchin("disable", "drop")
    assert hook_refusal(project) is None and (project.state / "parchin.db-wal").exists()
    overwrite(tmp_path / "backup", project.state)

    assert not is_allowed(project)
    assert "parchin.db-wal" in project.parchin("store", "accept", status=2).stderr
    put_file(tmp_path / "backup", project.state)
    project.parchin("store", "accept")
    assert is_allowed(project)


@pytest.mark.sqlite
def test_a_supervisor_ends_with_its_store(project):
    command = {"tool_name": "Bash", "tool_input": {"command": "touch made"}, "tool_use_id": "1"}
    reply = project.hook("claude-code", "PreToolUse", **command)
    project.run("bash", "-c", reply["updatedInput"]["command"])

    def sockets():
        return list(project.state.glob("sessions/*/socket"))

    assert sockets() and (project.path / "made").exists()
    remove_files(project.state)
    wait_until(lambda: not sockets())
    project.parchin("store", "new")


@pytest.mark.sqlite
def test_an_agent_cannot_write_to_the_mark_beside_the_state_folder(project):
    project.policy(
        'tools.write = { effect = "write", approval = "never", args.path.allow = ["../**"] }'
    )
    project.parchin("policy", "apply")
    [mark] = project.state.parent.glob(".*.mark")
    for path, verdict in [(mark, "deny"), (mark.with_name("other"), "allow")]:
        assert project.check("call", tool="write", args={"path": str(path)})["verdict"] == verdict


def test_replicas_stop_when_their_database_is_dropped_or_set_back(
    project, provider, serve, postgres, tmp_path
):
    name = postgres.serve(project)
    replica = project.with_env(PARCHIN_HOME=str(tmp_path / "replica"))
    apply(project)
    dump = "\n".join(postgres.dump(name, "--inserts"))
    server = serve(POLICY)
    assert server.ask().status == 200 and is_allowed(replica)

    def assert_all_stop(cause):
        seen = len(provider.seen)
        assert server.ask().status == 503 and len(provider.seen) == seen
        assert cause in replica.parchin("disable", "--all", status=2).stderr
        assert "NOT intact" in project.parchin("log", "verify", status=1).stdout

    postgres.sql("DROP SCHEMA parchin CASCADE", name)
    postgres.load(dump, name)
    assert_all_stop("older copy")
    assert "store accept" in project.parchin("store", "new", status=2).stderr
    project.parchin("store", "accept")
    assert server.ask().status == 200 and is_allowed(replica)

    postgres.sql(f"DROP DATABASE {name} WITH (FORCE)")
    postgres.sql(f"CREATE DATABASE {name} OWNER parchin")
    assert_all_stop("has been deleted")
    project.parchin("store", "new")
    apply(project)
    assert is_allowed(replica)
    assert "since this process opened it" in server.ask().message


@pytest.mark.sqlite
def test_losing_the_databases_address_does_not_start_a_local_store(project, postgres):
    postgres.serve(project)
    url = project.env.pop("PARCHIN_STORE")
    project.write("../state/store.url", url)
    apply(project)
    shutil.rmtree(project.state)
    assert "store.url" in hook_refusal(project)
    project.write("../state/store.url", url)
    assert is_allowed(project)
