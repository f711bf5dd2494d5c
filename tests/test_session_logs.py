"""`parchin cost` and `parchin cache` on the logs of real Codex, and on Claude Code's shape."""

import json
import subprocess

import pytest
import zstandard
from support import NODE_BIN
from support.provider import Turn, Usage, reply

FIRST = Usage(input=24_000, write=24_000, output=1_000)
HIT = Usage(input=25_000, read=24_000, write=1_000, output=1_000)
MISS = Usage(input=26_000, write=26_000, output=1_000)


def rows(project, *options):
    report = project.json("cost", *options)
    return {row["name"]: (row["requests"], row["usd"]) for row in report["rows"]}


def test_codex_s_replies_are_counted_once_through_resume_and_fork(project, provider):
    settings = f"""check_for_update_on_startup = false
analytics.enabled = false
otel.metrics_exporter = "none"
features = {{ plugins = false, apps = false }}
model = "gpt-6-astra"
model_provider = "mock"
model_providers.mock = {{ name = "m", base_url = "{provider.url}/v1", env_key = "CODEX_API_KEY" }}
"""
    home = project.write("../home/.codex/config.toml", settings).parent
    project.env["CODEX_API_KEY"] = "dummy"

    def codex(*args):
        command = [NODE_BIN / "codex", "exec", "--json", "--skip-git-repo-check", *args]
        events = project.run(*command, stdin=subprocess.DEVNULL).stdout
        return json.loads(events.splitlines()[0])["thread_id"]

    call = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "text('hi')"}
    provider.script = [Turn(items=[call], usage=FIRST), *(Turn(usage=u) for u in [HIT, MISS, HIT])]
    session = codex("hello")
    codex("-m", "gpt-6-luna", "resume", session, "go on")
    fork = codex("-c", 'service_tier="priority"', "fork", session, "try another way")
    assert provider.seen[-1].body["service_tier"] == "priority"

    expected = {session: (3, "0.44025"), fork: (1, "0.173")}
    assert rows(project, "--logs", "--by", "session") == expected
    assert rows(project, "--logs", "codex", "--by", "project") == {
        str(project.path): (4, "0.61325")
    }
    [miss] = project.json("cache", "--logs", "--session", session, status=1)["findings"]
    assert (miss["turn"], miss["cause"], miss["tokens"]) == (3, "model_changed", 25_000)
    assert project.json("cache", "--logs")["session"] == fork

    # An older Codex wrote only `token_count`, and wrote it again when its rate limits changed.
    for log in list(home.glob("sessions/**/*.jsonl")):
        lines = [it for it in log.read_text().splitlines(True) if "token_usage_record" not in it]
        older = "".join(line * (2 if '"token_count"' in line else 1) for line in lines)
        log.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(older.encode()))
        log.unlink()
    assert rows(project, home / "sessions", "--by", "session") == expected


def claude(number, usage, minute=0, session="s1", model="claude-opus-5", **fields):
    """A reply as Claude Code logs it: a line for each block, and the full usage on the last."""
    message = reply("/messages", {"model": model}, Turn(usage=usage), number)
    begun = message | {"stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    record = {"type": "assistant", "sessionId": session, "requestId": f"req_{number}"}
    record |= {"cwd": "/w/tern", "timestamp": f"2026-12-30T10:{minute:02}:00.000Z"} | fields
    return [record | {"message": it} for it in [begun, begun, message]]


def write_log(project, name, *records, end=""):
    text = "".join(json.dumps(record) + "\n" for record in records) + end
    return project.write(f"../home/.claude/projects/-w-tern/{name}.jsonl", text)


@pytest.fixture
def log(project):
    # Claude Code cuts text between the halves of a surrogate pair.
    prompt = {"type": "user", "sessionId": "s1", "message": {"role": "user", "content": "\ud83d"}}
    start = [
        {"type": "summary", "summary": "A tern"},
        prompt,
        *claude(1, FIRST),
        *claude(2, HIT, 1),
    ]
    error = claude(3, Usage(0, 0), 2, model="<synthetic>")
    log = write_log(project, "s1", *start, *error, *claude(4, MISS, 20), *claude(5, MISS, 21))
    agent = claude(6, FIRST, 1, isSidechain=True, agentId="a1")
    write_log(project, "s1/subagents/agent-a1", *agent)
    later = claude(7, HIT, session="s2", timestamp="2026-12-31T09:00:00Z")
    write_log(project, "s2", *claude(1, FIRST, session="s2"), *later, end='{"type": "assis')
    return log


def test_claude_code_s_replies_are_counted_once(project, log):
    assert "--logs" in project.parchin("cost").stdout
    assert rows(project, "--logs", "--by", "session") == {
        "s1": (5, "0.76825"),
        "s2": (1, "0.04325"),
    }
    assert rows(project, "--logs", "--by", "caller") == {"claude-code": (6, "0.8115")}
    assert rows(project, "--logs", "--since", "2026-12-31") == {"claude-opus-5": (1, "0.04325")}
    assert project.json("cost", log)["estimated"] == 0
    assert "s2.jsonl: left out line 7," in project.parchin("cost", "--logs").stderr
    assert "no session log" in project.parchin("cost", "--logs", "codex", status=2).stderr
    moved = project.with_env(HOME=str(project.path), CLAUDE_CONFIG_DIR=str(log.parents[2]))
    assert moved.json("cost", "--logs", "claude-code", "--session", "s2")["usd"] == "0.04325"


def test_a_reply_whose_end_was_not_logged_is_an_estimate(project):
    assert project.json("cost", write_log(project, "s", *claude(1, FIRST)[:2]))["estimated"] == 1


def test_misses_are_found_in_claude_code_s_log(project, log):
    report = project.json("cache", "--logs", "--session", "s1", status=1)
    assert [(it["turn"], it["cause"], it["usd"]) for it in report["findings"]] == [
        (4, "expired", "0.14375"),
        (5, "unseen", "0.1495"),
    ]
    compacted = claude(2, Usage(input=5_000, write=5_000), 1)
    assert (
        project.json("cache", write_log(project, "c", *claude(1, FIRST), *compacted))["usd"] == "0"
    )


def test_a_saved_reply_that_is_repeated_is_charged_once(project):
    one, two = (json.dumps(claude(number, FIRST)[-1]["message"]) + "\n" for number in [1, 2])
    assert rows(project, project.write("r.jsonl", one * 3 + two)) == {"claude-opus-5": (2, "0.35")}
