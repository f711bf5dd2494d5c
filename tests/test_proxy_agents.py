"""Real agents through the model proxy, against a scripted model."""

import json
import subprocess
import sys

import pytest
from support import FILESYSTEM, NODE_BIN, PARCHIN
from support.provider import Turn, Usage
from support.proxy import KEY, requests_in, stored_bytes

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
WORKED_EXAMPLE = Usage(input=24_000, read=15_000, write=3_000, output=1_500)
ANY_TOOL = "[session]\nusd = 5\n[tools.'*']\neffect = 'read'"

AGENT = """
import asyncio, json, os, sys
from agents import Agent, Runner, function_tool
from agents.mcp import MCPServerStdio

@function_tool
def notes() -> str:
    return open("notes.txt").read()

async def main():
    command, *args = json.loads(sys.argv[2])
    gateway = {"command": command, "args": args, "env": dict(os.environ)}
    async with MCPServerStdio(gateway, client_session_timeout_seconds=60) as files:
        agent = Agent(name="a", model="gpt-6-astra", tools=[notes], mcp_servers=[files])
        if sys.argv[1] == "streamed":
            result = Runner.run_streamed(agent, "Read my notes.")
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, "Read my notes.")
    print(result.final_output)

asyncio.run(main())
"""


def call(name, number, **arguments):
    item = {"type": "function_call", "id": f"fc{number}", "call_id": f"call_{number}"}
    return item | {"name": name, "arguments": json.dumps(arguments), "status": "completed"}


@pytest.mark.parametrize("mode", ["plain", "streamed"])
def test_the_agents_sdk_is_metered_and_each_result_is_charged_once(project, provider, serve, mode):
    project.write("notes.txt", f"The token is {SECRET}")
    project.write("big.txt", "A line of the big file.\n" * 20_000)
    project.env["PARCHIN_SESSION"] = "run"
    server = serve(ANY_TOOL)
    project.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": KEY}
    project.env["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    turns = [[call("notes", 1)], [call("read_text_file", 2, path="big.txt")], None]
    provider.script = [Turn(items=items, usage=WORKED_EXAMPLE) for items in turns]

    gateway = json.dumps([PARCHIN, "mcp", "--", *FILESYSTEM])
    assert project.run(sys.executable, "-c", AGENT, mode, gateway).stdout == "Hello there.\n"

    last = provider.seen[-1].raw.decode()
    assert "The token is" in last and SECRET not in last
    assert "to go on" in last, "the gateway's note on paging is kept"
    assert project.json("cost", "--session", "run")["usd"] == "0.5625"
    ledger = project.json("log", "--session", "run", "--kind", "result")
    assert [row["tool"] for row in ledger] == ["notes", "read_text_file"]


def codex(project, server, route, protocol="binary", status=0):
    routes = {
        "custom": f"""model_provider = "p"
model_providers.p = {{ name = "p", base_url = "{server.url}/v1", env_key = "CODEX_API_KEY" }}""",
        "built-in": f'openai_base_url = "{server.url}/v1"',
    }
    config = f"""{routes[route]}
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false }}
otel.metrics_exporter = "none"
otel.exporter.otlp-http = {{ endpoint = "{server.url}/v1/logs", protocol = "{protocol}" }}
"""
    project.env["CODEX_HOME"] = str(
        project.write("../home/.codex/config.toml", config).parent.resolve()
    )
    project.env["CODEX_API_KEY"] = KEY
    project.run("git", "init", "-q")
    command = [NODE_BIN / "codex", "exec", "--json", "-s", "read-only", "PRIVATE wish"]
    return project.run(*command, stdin=subprocess.DEVNULL, status=status).stdout


@pytest.mark.parametrize(("route", "protocol"), [("custom", "json"), ("built-in", "binary")])
def test_codex_is_metered_once_and_its_logs_are_kept(project, provider, serve, route, protocol):
    project.write("notes.txt", f"PRIVATE notes. The token is {SECRET}")
    script = 'text(await tools.exec_command({cmd: "cat notes.txt"}))'
    run = {"type": "custom_tool_call", "call_id": "call_1", "name": "exec", "input": script}
    provider.script = [Turn(items=[run], usage=WORKED_EXAMPLE), Turn(usage=WORKED_EXAMPLE)]

    events = codex(project, serve(ANY_TOOL, settings="tools = 'observe'"), route, protocol)

    assert "Hello there." in events
    session = json.loads(events.splitlines()[0])["thread_id"]
    second = [seen.raw.decode() for seen in provider.seen if seen.path == "/v1/responses"][1]
    assert "PRIVATE notes" in second and SECRET not in second
    assert [(r["session"], r["basis"]) for r in requests_in(project)] == [(session, "exact")] * 2
    assert project.json("cost")["usd"] == "0.288"
    told = project.json("log", "--session", session, "--kind", "telemetry")
    assert {"tool_decision", "tool_result", "response"} == {record["event"] for record in told}
    assert b"PRIVATE" not in stored_bytes(project)


def test_codex_s_code_mode_is_stopped_while_no_hook_is_live(project, provider, serve):
    project.write("notes.txt", "PRIVATE notes")
    script = 'text(await tools.exec_command({cmd: "cat notes.txt"}))'
    run = {"type": "custom_tool_call", "call_id": "call_1", "name": "exec", "input": script}
    provider.script = [Turn(items=[run])]
    events = codex(project, serve(ANY_TOOL), "custom")
    assert "hooks are not live" in events and "PRIVATE notes" not in events
    assert len(provider.seen) == 1


def test_codex_shows_a_refusal_and_does_not_retry(project, provider, serve):
    events = codex(project, serve("[session]\nusd = 0.001"), "custom", status=1)
    assert "parchin session extend" in events
    assert not provider.seen
    assert [record["verdict"] for record in requests_in(project)] == ["deny"]
