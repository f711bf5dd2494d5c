"""Reading the log from a copy, exporting a long one, and pruning."""

import contextlib
import json
import shutil
import sqlite3
import sys

import pytest
from support import PARCHIN

POLICY = """
session.max_repeats = 1_000_000
tools.read.effect = "read"
tools.ask.effect = "write"
tools.write = { effect = "write", approval = "never", args.path.deny = ["no*"] }
"""
#: A child's peak starts at the size of its parent, so that has to be small.
PEAK_KB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def calls(project, count, tool="write", name="no", session="s"):
    call = {"op": "call", "session": session, "tool": tool}
    lines = (json.dumps(call | {"args": {"path": f"{name}{n}"}}) + "\n" for n in range(count))
    replies = project.parchin("check", *project.policy(POLICY), input="".join(lines)).stdout
    return [json.loads(line) for line in replies.splitlines()]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.sqlite
def test_a_read_only_copy_is_verified_and_exported_untouched(project, tmp_path):
    calls(project, 3)
    # A hook leaves its record in the write-ahead log.
    project.hook("claude-code", "SessionStart")
    copy = shutil.copytree(project.state, tmp_path / "evidence/state")
    assert (copy / "parchin.db-wal").stat().st_size
    for path in [*copy.iterdir(), copy]:
        path.chmod(0o500)
    head, before = project.json("log", "verify")["head"], contents(copy.parent)

    for reader, options in [
        (project, ["--copy", str(copy)]),
        (project, ["--copy", str(copy / "parchin.db")]),
        (project.with_env(PARCHIN_HOME=str(copy)), []),
    ]:
        assert reader.json("log", "verify", *options)["head"] == head
        bundle = json.loads(reader.parchin("log", "export", "s", *options).stdout)
        assert bundle["sessions"][0]["timeline"] == project.json("log", "--session", "s")
        assert bundle["log"]["head"] == head
        refused = reader.parchin("log", "prune", "--before", "0s", *options, status=2)
        assert "only to be read" in refused.stderr
    assert contents(copy.parent) == before

    copy.chmod(0o700)
    (copy / "parchin.db-wal").unlink()
    assert "latest records" in project.parchin("log", "verify", "--copy", copy, status=1).stdout
    assert len(project.json("log", "--copy", copy)) == 3
    empty = project.write("empty.db", "")
    assert "NOT intact" in project.parchin("log", "verify", "--copy", empty, status=1).stdout


@pytest.mark.sqlite
def test_a_longer_session_is_exported_whole_in_no_more_memory(project):
    def export(name):
        peak = project.run(sys.executable, "-c", PEAK_KB, PARCHIN, "log", "export", "s", "-o", name)
        return json.loads((project.path / name).read_text())["sessions"][0], int(peak.stdout)

    # The first write fails only at the end, and a later one makes the first refusals good.
    [slow] = calls(project, 1, name="slow")
    calls(project, 1_000)
    [good] = calls(project, 1, name="good")
    project.check("result", call=good["call"], content="")
    _, short = export("short.json")
    calls(project, 1_500, name="not")
    project.check("result", call=slow["call"], content="", failed=True)
    story, long = export("long.json")

    receipt = project.json("log", "receipt", "s", status=1)
    assert {name: story[name] for name in receipt} == receipt
    assert slow["call"] in story["cause"] and len(story["timeline"]) == 2_504
    assert long < short * 1.2


def rows(project):
    with contextlib.closing(sqlite3.connect(project.state / "parchin.db")) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        count = "SELECT count(*) FROM {}".format
        return {name: database.execute(count(name)).fetchone()[0] for [name] in tables}


@pytest.mark.sqlite
@pytest.mark.parametrize("auto_vacuum", ["INCREMENTAL", "NONE"], ids=["new", "released"])
def test_pruning_empties_the_tables_and_shrinks_the_file(project, serve, auto_vacuum):
    server = serve()
    assert server.ask().status == 200
    server.kill()
    calls(project, 1_500)
    calls(project, 3, tool="ask")
    project.parchin("token", "create", "old")
    file = project.state / "parchin.db"
    with contextlib.closing(sqlite3.connect(file)) as database:
        # As they will be in a year.
        database.executescript(f"""
            UPDATE tokens SET expires = 1;
            UPDATE spending SET day = '2020-01-01' WHERE day <> '';
            INSERT INTO reported VALUES (x'01', 1);
            INSERT INTO step_ups VALUES (1, 's', '');
            PRAGMA auto_vacuum = {auto_vacuum};
            VACUUM;
        """)
    size = file.stat().st_size

    project.parchin("log", "prune", "--before", "0s")

    assert {table for table, count in rows(project).items() if count} == KEPT
    assert sum(it.stat().st_size for it in project.state.glob("parchin.db*")) < size / 4
    assert project.json("log", "verify")["records"] == 1


#: The store's key, the record of the pruning, and the daily totals.
KEPT = {"meta", "records", "model_usage"}


def test_pruning_shrinks_a_postgres_database(project, postgres):
    name = postgres.serve(project)
    calls(project, 300)
    size = "SELECT pg_total_relation_size('parchin.records')"
    before = int(postgres.sql(size, name))
    assert project.json("log", "prune", "--before", "0s")["records"] == 300
    assert int(postgres.sql(size, name)) < before / 2
    assert project.json("log", "verify")["ok"]
