"""A call that two doors see is approved, charged and recorded once."""

import json
import subprocess

import pytest
from support import FILESYSTEM, PARCHIN

WRITE = {"path": "a.txt", "content": "new"}


class Host:
    """Plays an agent's host: it fires the hooks, and sends MCP calls to a wrapped server."""

    def __init__(self, project, gateway):
        self.project, self.gateway = project, gateway
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
        self.request("initialize", hello | {"clientInfo": {"name": "host", "version": "1"}})

    def request(self, method, params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(message), file=self.gateway.stdin, flush=True)
        replies = map(json.loads, self.gateway.stdout)
        return next(reply for reply in replies if reply.get("id") == 1)["result"]

    def call(self, tool, arguments, meta):
        return self.request("tools/call", {"name": tool, "arguments": arguments, "_meta": meta})

    def hook(self, agent, event, tool, arguments, **fields):
        fields = {"tool_use_id": "t1", "tool_name": f"mcp__fs__{tool}"} | fields
        return self.project.hook(agent, event, tool_input=arguments, **fields)

    def story(self):
        records = self.project.json("log", "--session", "s", "--all")
        records = [record for record in records if record["tool"] == "fs.write_file"]
        assert len({record["call"] for record in records}) == 1, records
        return [record.get("verdict", record["kind"]) for record in records]


@pytest.fixture
def host(project):
    project.policy(f"approvals.wait_seconds = 0\nservers.fs.command = {json.dumps(FILESYSTEM)}")
    project.parchin("policy", "apply")
    command = [PARCHIN, "mcp", "--as", "fs", "--", *FILESYSTEM]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.path, env=project.env, **pipes) as gateway:
        yield Host(project, gateway)


@pytest.mark.parametrize("meta", [{"callId": "t1"}, {"sessionId": "s"}])
@pytest.mark.both_stores
def test_by_id_or_by_arguments(host, project, meta):
    assert host.hook("codex", "PreToolUse", "write_file", WRITE)["permissionDecision"] == "deny"
    assert not host.hook("codex", "PermissionRequest", "write_file", WRITE, tool_use_id=None)
    project.approve()
    assert not host.hook("codex", "PreToolUse", "write_file", WRITE)
    spared = host.hook("codex", "PermissionRequest", "write_file", WRITE, tool_use_id=None)
    assert spared["decision"] == {"behavior": "allow"}

    result = host.call("write_file", WRITE, meta)
    assert not host.hook("codex", "PostToolUse", "write_file", WRITE, tool_response=result)
    assert (project.path / "a.txt").read_text() == "new"
    assert host.story() == ["ask", "approval", "allow", "result"]
    assert "approval pending" in str(host.call("write_file", WRITE, meta)), "it ran once"


@pytest.mark.both_stores
def test_a_yes_to_claude_codes_own_prompt_reaches_the_gateway(host, project):
    asked = host.hook("claude-code", "PreToolUse", "write_file", WRITE)
    assert asked["permissionDecision"] == "ask"
    result = host.call("write_file", WRITE, {"claudecode/toolUseId": "t1"})
    host.hook("claude-code", "PostToolUse", "write_file", WRITE, tool_response=result["content"])
    assert (project.path / "a.txt").read_text() == "new"
    assert host.story() == ["ask", "approval", "allow", "result"]
    assert len(project.json("undo", "--list")) == 1
    project.parchin("undo")
    assert not (project.path / "a.txt").exists()


@pytest.mark.parametrize(
    ("agent", "arguments", "call_id"),
    [
        ("claude-code", WRITE | {"content": "other"}, "t1"),
        ("claude-code", WRITE, "t2"),
        ("codex", WRITE, "t1"),
    ],
)
@pytest.mark.both_stores
def test_no_other_call_rides_on_a_question(host, project, agent, arguments, call_id):
    host.hook(agent, "PreToolUse", "write_file", WRITE)
    result = host.call("write_file", arguments, {"callId": call_id, "sessionId": "s"})
    assert "approval pending" in str(result) and not (project.path / "a.txt").exists()
