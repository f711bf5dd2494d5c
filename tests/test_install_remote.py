"""`install`, `uninstall` and `init` with remote MCP servers, which run on loopback."""

import json
import os
import pty
import tomllib

import pytest
from support.policies import BROWSER
from support.wire import Wire, text

TOKEN = "tulip-Qv7Xk29dLq0vB7mZ"
RULES = 'tools."wiki.echo".effect = "read"\n'
CODEX = """# Mine.
[mcp_servers.wiki]
url = "URL"
bearer_token_env_var = "WIKI_TOKEN"
http_headers = { X-Team = "orchard" }
env_http_headers = { X-User = "WIKI_USER" }
tool_timeout_sec = 90
"""


def settings(project, entry):
    return project.write(".mcp.json", json.dumps({"mcpServers": {"wiki": entry}}, indent=2))


def install(project, client, *options):
    return project.json("install", client, "--yes", "--no-proxy", *options)


def start(project, entry):
    """Starts a wrapped entry as its host would."""
    env = {name: value.replace("${T}", TOKEN) for name, value in entry.get("env", {}).items()}
    return Wire(project.with_env(**env), entry["args"][1:])


def wrapped(file):
    return json.loads(file.read_text())["mcpServers"]["wiki"]


@pytest.mark.parametrize("query", ["", "?key=${T}"])
def test_a_server_with_headers_is_guarded_and_restored(project, reference, query):
    headers = {"Authorization": "Bearer ${T}", "X-Key": TOKEN}
    entry = {"type": "http", "url": reference + query, "headers": headers}
    file = settings(project, entry)
    before = file.read_text()
    install(project.with_env(T=TOKEN), "claude-code")
    policy = project.path / "parchin.toml"
    assert "wiki.test_simple_text" in policy.read_text() and TOKEN not in policy.read_text()
    assert TOKEN not in str(wrapped(file)["args"]) and wrapped(file)["type"] == "stdio"
    assert not install(project, "claude-code")["written"]

    project.policy('tools."wiki.test_simple_text".effect = "read"')
    project.parchin("policy", "apply")
    with start(project, wrapped(file)) as wire:
        assert wire.tools() == ["test_simple_text", "parchin__more"]
        assert "simple text" in text(wire.call("test_simple_text"))
        assert "parchin denied" in str(wire.call("test_image_content"))

    if query:
        file.write_text(file.read_text().replace(TOKEN, "renewed"))
        headers["X-Key"] = "renewed"
    project.parchin("uninstall", "claude-code", "--yes")
    assert wrapped(file) == entry and (query or file.read_text() == before)


def test_codexs_headers_reach_the_server_and_a_denied_call_does_not(project, bridge):
    up = bridge("legacy")
    project.policy(RULES)
    file = project.write("../home/.codex/config.toml", CODEX.replace("URL", up.url))
    before = tomllib.loads(file.read_text())
    install(project, "codex", "--no-start")
    entry = tomllib.loads(file.read_text())["mcp_servers"]["wiki"]
    assert entry["env_vars"] == ["WIKI_USER", "WIKI_TOKEN"] and not up.requests
    with start(project.with_env(WIKI_USER="ann", WIKI_TOKEN=TOKEN), entry) as wire:
        assert "parchin denied" in str(wire.call("touch"))
        assert text(wire.call("echo", {"text": "in"})) == "in"
    [sent] = up.calls()
    assert [sent[it] for it in ("authorization", "x-team", "x-user")] == [
        f"Bearer {TOKEN}",
        "orchard",
        "ann",
    ]
    file.write_text(file.read_text() + "\n# Edited since.\n")
    project.parchin("uninstall", "codex", "--yes")
    assert tomllib.loads(file.read_text()) == before


def test_the_policys_token_goes_only_to_the_policys_url(project, bridge):
    own, other = bridge("modern"), bridge("modern")
    options = project.policy(f'{RULES}servers.wiki = {{ url = "{own.url}", token_env = "T" }}')
    for up in own, other:
        with Wire(project.with_env(T=TOKEN), [*options, "--as", "wiki", "--url", up.url]) as wire:
            wire.call("echo")
    assert [up.calls()[0]["authorization"] for up in (own, other)] == [f"Bearer {TOKEN}", None]


def test_a_server_with_oauth_works_after_a_login_that_the_policy_has_no_part_in(
    project, bridge, issuer
):
    up, project.env["BROWSER"] = bridge("modern", issuer), BROWSER
    project.policy(RULES)
    file = settings(project, {"type": "http", "url": up.url})
    assert "`parchin login wiki`" in str(install(project, "claude-code")["notes"])
    with start(project, wrapped(file)) as wire:
        assert "run `parchin login wiki`" in text(wire.call("echo"))
        project.parchin("login", "wiki")
        assert text(wire.call("echo", {"text": "in"})) == "in"


def test_at_a_terminal_install_logs_in_and_then_drafts_the_tools(project, bridge, issuer):
    up, project.env["BROWSER"] = bridge("modern", issuer), BROWSER
    settings(project, {"type": "http", "url": up.url})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n" * 3)
    project.parchin("install", "claude-code", "--no-proxy", stdin=terminal, timeout=90)
    os.close(keyboard), os.close(terminal)
    assert '"wiki.touch"' in (project.path / "parchin.toml").read_text()


@pytest.mark.parametrize(
    ("entry", "options", "why"),
    [
        ({"type": "sse"}, [], "Streamable HTTP"),
        ({"headersHelper": "get-headers"}, [], "runs a program"),
        ({"oauth": {"clientId": "theirs"}}, [], "OAuth settings"),
        ({"url": "http://wiki.example/mcp"}, [], "in the clear"),
        ({}, ["--no-remote"], ""),
    ],
)
def test_a_server_that_the_gateway_would_break_is_left_and_named(project, entry, options, why):
    file = settings(project, {"type": "http", "url": "https://wiki.example/mcp"} | entry)
    before = file.read_text()
    draft = project.parchin("init", "--no-start", "--print").stdout
    assert why in draft and "guards it where it is" not in draft
    assert why in str(install(project, "claude-code", "--no-start", *options)["notes"])
    assert file.read_text() == before


def test_a_draft_reaches_the_server_as_its_client_did(project, bridge):
    up = bridge("modern")
    headers = {"Authorization": "Bearer ${env:T}", "X-Key": TOKEN, "X-Region": "eu"}
    settings(project, {"url": up.url, "headers": headers})
    asked = project.with_env(T=TOKEN).parchin("init", status=2).stderr
    assert up.url in asked and "with your T" in asked and not up.requests
    project.with_env(T=TOKEN).parchin("init", "--yes")
    policy = project.path / "parchin.toml"
    assert TOKEN not in policy.read_text() and "MCP_WIKI_X_KEY" in policy.read_text()
    policy.write_text(f'{policy.read_text()}\n[tools."wiki.echo"]\neffect = "read"\n')
    with Wire(project.with_env(T="t", MCP_WIKI_X_KEY="k"), ["--policy", str(policy)]) as wire:
        assert text(wire.call("wiki__echo", {"text": "in"})) == "in"
    [sent] = up.calls()
    assert [sent[it] for it in ("authorization", "x-key", "x-region")] == ["Bearer t", "k", "eu"]
