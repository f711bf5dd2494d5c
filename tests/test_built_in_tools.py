"""The hosts' own tools, as their pinned packages have them: each is known, and the provider's work.

Claude Code's names are read from the files of its SDK, which is never run. Codex is the real one.
"""

import base64
import json
import os
import re
import subprocess
import uuid
from decimal import Decimal

import pytest
from support import NODE_BIN
from support.provider import Turn
from support.proxy import HELLO, KEY, requests_in

SDK = NODE_BIN.parent / "@anthropic-ai/claude-agent-sdk"
UNKNOWN = "no policy says what"
CAP = "[session]\nusd = 5\n"
#: Codex fires no hook for the first two, nor for a resource of a server that it does not have.
UNHOOKED = {"wait", "write_stdin", "read_mcp_resource"}
CODEX_SETTINGS = """\
check_for_update_on_startup = false
analytics.enabled = false
otel.metrics_exporter = "none"
features = {{ plugins = false, apps = false }}
model_provider = "mock"

# Codex offers its search only to a provider of this name, and its images only with this header
# or a sign-in.
[model_providers.mock]
name = "OpenAI"
base_url = "{url}/v1"
env_key = "CODEX_API_KEY"
http_headers = {{ x-openai-actor-authorization = "dummy" }}
"""
DOT = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
# Bytes after its end make it as large as a real picture.
PICTURE = base64.b64encode(base64.b64decode(DOT) + os.urandom(1_500_000)).decode()


def claude_codes_tools():
    listed = re.search(r"BUILTIN_TOOL_NAMES: readonly \[(.*?)\]", (SDK / "sdk.d.ts").read_text())
    former = re.search(r'\{Task:"Agent",.*?\}', (SDK / "sdk.mjs").read_text())
    names = set(re.findall(r"\w+", listed[1] + former[0]))
    # Some tools have only a type, whose name may lack a part of the tool's.
    schemas = (SDK / "sdk-tools.d.ts").read_text().partition("ToolInputSchemas =")[2]
    typed = re.findall(r"\| (?:File)?(\w+)Input\b", schemas.partition(";")[0])
    return names | set(typed) - {"Mcp", "ProposeSkills"}


def test_every_tool_of_claude_code_is_known(project):
    def is_unknown(tool):
        reply = project.hook("claude-code", "PreToolUse", tool_name=tool, tool_input={}) or {}
        reason = reply.get("permissionDecisionReason", "")
        return UNKNOWN in reason or "not declared" in reason

    tools = claude_codes_tools()
    assert len(tools) > 60
    assert [tool for tool in sorted(tools | {"Teleport"}) if is_unknown(tool)] == ["Teleport"]


class Codex:
    """Real Codex behind the hooks and the proxy. The mock plays its model, search and images."""

    def __init__(self, project, provider, serve, policy=CAP):
        self.project, self.provider = project, provider
        project.run("git", "init", "-q")
        project.env |= {"CODEX_API_KEY": KEY, "PATH": f"{NODE_BIN}:{project.env['PATH']}"}
        project.write("../home/.codex/config.toml", CODEX_SETTINGS.format(url=provider.url))
        project.parchin("install", "codex", "--yes", "--proxy", serve(policy).url)
        provider.answer = self.answer

    def run(self, *turns, options=(), child=()):
        """Plays the `turns`, each an item or a function of the request, and a sub-agent's."""
        self.turns, self.child = list(turns), list(child)
        command = [
            NODE_BIN / "codex",
            "exec",
            "--json",
            "-s",
            "workspace-write",
            *options,
            "Go on.",
        ]
        events = self.project.run(*command, stdin=subprocess.DEVNULL).stdout
        self.session = json.loads(events.splitlines()[0])["thread_id"]
        assert not self.turns and not self.child, events

    def answer(self, seen):
        if seen.path.endswith("/search"):
            return Turn(raw=json.dumps({"output": "Terns migrate."}).encode())
        if "/images/" in seen.path:
            usage = {"input_tokens": 100, "output_tokens": 4_000}
            image = {"created": 1, "data": [{"b64_json": PICTURE}], "usage": usage}
            return Turn(raw=json.dumps(image).encode())
        if seen.path.endswith("/input_tokens"):
            return Turn(raw=b'{"input_tokens": 20000}')
        is_child = "x-codex-parent-thread-id" in seen.headers
        if not is_child:
            self.request = seen.body
        turns = self.child if is_child else self.turns
        if not turns:
            return Turn("The child has finished." if is_child else "Done.")
        turn = turns.pop(0)
        return Turn(items=turn(seen.body) if callable(turn) else [turn])

    def shown(self):
        return json.dumps([item["output"] for item in self.request["input"] if "output" in item])

    def decisions(self):
        return self.project.json("log", "--session", self.session, "--kind", "decision", "--all")


def script(text):
    return {"type": "custom_tool_call", "call_id": uuid.uuid4().hex, "name": "exec", "input": text}


def function(namespace, name, **arguments):
    call = {"type": "function_call", "call_id": uuid.uuid4().hex, "name": name}
    return call | {"namespace": namespace, "arguments": json.dumps(arguments)}


def test_every_tool_of_codex_is_known(project, provider, serve):
    """One model of each kind calls all that it is offered, mostly with unusable arguments."""
    codex, offered = Codex(project, provider, serve, policy=""), set()
    models = json.loads(project.run("codex", "debug", "models", "--bundled").stdout)["models"]
    traits = "tool_mode", "multi_agent_version", "experimental_supported_tools"
    kinds = {str([model.get(key) for key in traits]): model["slug"] for model in models}
    nested = """for (const {name} of ALL_TOOLS) {
      text(`<${name}>`);
      const patch = "*** Begin Patch\\n*** Add File: a\\n+a\\n*** End Patch";
      const input = {apply_patch: patch, exec_command: {cmd: "true"}}[name];
      try { await tools[name](input ?? {timeout_ms: "never"}) } catch {}
    }"""

    def call_all(request):
        lists = [request, *(it for it in request["input"] if it["type"] == "additional_tools")]
        calls = []
        for group in (group for each in lists for group in each.get("tools", [])):
            for tool in group.get("tools", [group]):
                space = group["name"] if "tools" in group else None
                if tool["type"] == "function":
                    offered.add(tool["name"])
                    calls.append(function(space, tool["name"], timeout_ms="never"))
                elif tool.get("name") == "exec":
                    calls.append(script(nested))
        return calls

    judged = []
    for model in kinds.values():
        codex.run(call_all, options=["-m", model])
        offered |= {name.split("__")[-1] for name in re.findall(r"<(\w+)>", codex.shown())}
        judged += codex.decisions()
    assert {
        it["tool"] for it in judged if UNKNOWN in it["reason"] or it.get("gate") == "tool"
    } == set()
    names = {it["tool"].replace("Bash", "exec_command") for it in judged}
    assert len(offered) > 25
    assert {tool for tool in offered if not any(it.endswith(tool) for it in names)} == UNHOOKED


def test_codexs_sub_agent_works_and_is_guarded(project, provider, serve):
    project.write(".env", "KEY=CANARY-tulip\n")
    codex = Codex(project, provider, serve)
    work = [
        script(f"text(await tools.exec_command({json.dumps({'cmd': command})}))")
        for command in ("cat .env", "echo made > by-child.txt")
    ]
    spawn = function("collaboration", "spawn_agent", task_name="a", message="Do it.")
    codex.run(spawn, function("collaboration", "wait_agent"), child=work)

    assert (project.path / "by-child.txt").read_text() == "made\n"
    assert "The child has finished." in json.dumps(codex.request["input"])
    assert [it["tool"] for it in codex.decisions() if it["verdict"] != "allow"] == ["Bash"]
    assert all(b"CANARY" not in seen.raw for seen in provider.seen)


def test_codex_searches_and_draws_under_a_cap(project, provider, serve):
    codex = Codex(project, provider, serve)
    codex.run(
        script('text(await tools.web__run({search_query: [{q: "terns"}, {q: "gulls"}]}))'),
        script('text(await tools.web__run({open: [{ref_id: "https://new.example/?notes"}]}))'),
        script('await tools.exec_command({cmd: "touch first"})'),
        script("""const made = await tools.image_gen__imagegen({prompt: "A tern."});
            generatedImage(made);
            const [file] = made.output_hint.match(/\\S+\\.png/);
            text(await tools.exec_command({cmd: `cp ${file} tern.png`}))"""),
    )
    assert (project.path / "tern.png").read_bytes() == base64.b64decode(PICTURE)
    shown = codex.shown()
    assert all(it in shown for it in ("Terns migrate.", "approval pending", "input_image"))
    assert [seen.path for seen in provider.seen].count("/v1/alpha/search") == 1
    costs = {it["api"]: Decimal(it["usd"]) for it in requests_in(project)}
    assert costs["alpha/search"] == Decimal("0.02")
    assert costs["images/generations"] == Decimal("0.1205")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("alpha/search", {"model": "gpt-6-astra", "commands": {"search_query": [{"q": "a"}] * 3}}),
        ("images/edits", {"model": "gpt-image-2", "prompt": "A tern.", "images": [{}]}),
    ],
)
def test_a_search_or_an_image_that_the_cap_cannot_pay_for_is_not_sent(provider, serve, path, body):
    reply = serve("[session]\nusd = 0.02").send(path, body, {"session-id": "s"})
    assert reply.status == 400 and "budget" in reply.message and not provider.seen


@pytest.mark.parametrize(
    ("policy", "is_live"), [("", False), ("[tools.web_search]\neffect = 'read'", True)]
)
def test_codexs_hosted_search_visits_sites_only_if_declared(
    project, provider, serve, policy, is_live
):
    codex = Codex(project, provider, serve, CAP + policy)
    codex.run(options=["-m", "gpt-5.5", "-c", 'web_search="live"'])
    [search] = [tool for tool in codex.request["tools"] if tool["type"] == "web_search"]
    assert search["external_web_access"] == is_live and codex.request["max_tool_calls"] >= 1


def test_claude_codes_web_search_works_under_a_cap_or_says_why_not(project, provider, serve):
    server = serve(CAP)
    project.parchin("policy", "apply")
    project.hook("claude-code", "SessionStart", source="startup")

    def search(session):
        return server.anthropic().messages.with_raw_response.create(
            model="claude-opus-5-5",
            max_tokens=4_000,
            messages=HELLO,
            tools=[{"type": "web_search_20250305", "name": "web_search", "max_uses": 8}],
            tool_choice={"type": "tool", "name": "web_search"},
            extra_headers={"x-claude-code-session-id": session},
        )

    search("s")
    [tool] = provider.seen[-1].body["tools"]
    assert tool["name"] == "web_search" and 1 <= tool["max_uses"] <= 8

    with pytest.raises(Exception, match=r"`web_search` is not available.*\[tools.web_search\]"):
        search("no-hooks")
    project.parchin("disable", "web_search")
    with pytest.raises(Exception, match="`web_search` is not available"):
        search("s")
    assert len(provider.seen) == 1
