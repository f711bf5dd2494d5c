"""`run -- codex`, `run -- claude` and `install`: the client goes on working as it did."""

import json
import os
import pty
import signal
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest
from support import FILESYSTEM, NODE_BIN, PARCHIN, wait_until
from support.openai_service import QUIET, sign_in_file, web_token
from support.provider import Turn, Usage
from support.proxy import KEY, REQUESTS, Client, Server, requests_in
from support.remote import free_port, is_listening

CANARY = "CANARY-tulip"
SIGN_IN = {"authorization": f"Bearer {web_token('plus')}", "chatgpt-account-id": "account"}
SUBSCRIPTION = "sk-ant-oat01-dummy"
CODEX_FILE, CLAUDE_FILE = "../home/.codex/config.toml", "../home/.claude/settings.json"
PROBE = "echo in $PARCHIN_SANDBOX. >> made.txt"


class Desk:
    """A project with real Codex and a stand-in for Claude Code, and a port for the proxy."""

    def __init__(self, project, provider):
        self.project, self.provider, self.port = project, provider, free_port()
        self.proxy = f"http://127.0.0.1:{self.port}"
        source = Path(__file__).with_name("support").joinpath("claude_stand_in.py").read_text()
        self.claude_program = project.write("../bin/claude", source).resolve()
        self.claude_program.chmod(0o755)
        project.write(".env", f"KEY={CANARY}\n")
        project.run("git", "init", "-q")
        project.env |= {"CODEX_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY, "HTTPS_PROXY": provider.url}
        project.env["PATH"] = f"{self.claude_program.parent}:{NODE_BIN}:{project.env['PATH']}"
        self.set_up_codex('model_provider = "acme"\n' + self.table("acme"))
        project.write(CLAUDE_FILE, json.dumps({"env": {"ANTHROPIC_BASE_URL": provider.url}}))

    def table(self, name):
        fields = (
            f'name = "{name}", base_url = "{self.provider.url}/{name}", env_key = "CODEX_API_KEY"'
        )
        return f"model_providers.{name} = {{ {fields} }}\n"

    def set_up_codex(self, settings):
        quiet = "".join(f"{key} = {value}\n" for key, value in QUIET.items())
        self.project.write(CODEX_FILE, quiet + settings)

    def install(self, client, *options):
        return self.project.json("install", client, "--yes", "--proxy", self.proxy, *options)

    def work(self, client, *commands, through=(), options=(), status=0):
        """Has the model ask for each shell command, and returns the client's output."""
        for number, command in enumerate(commands):
            script = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
            item = {"type": "custom_tool_call", "call_id": f"c{number}", "name": "exec"}
            bash = Turn(calls=[("Bash", json.dumps({"command": command}))])
            turn = Turn(items=[item | {"input": script}]) if client == "codex" else bash
            self.provider.script.append(turn)
        words = [self.claude_program, *options, "-p", "Go on."]
        if client == "codex":
            words = ["codex", "exec", "-s", "workspace-write", *options, "Go on."]
        return self.project.run(*through, *words, stdin=subprocess.DEVNULL, status=status)

    def run(self, client, *commands, flags=(), **options):
        return self.work(client, *commands, through=[PARCHIN, "run", *flags, "--"], **options)

    def settings(self):
        return [(self.project.path / name).read_text() for name in (CODEX_FILE, CLAUDE_FILE)]

    def made(self):
        return (self.project.path / "made.txt").read_text()

    def events(self):
        return [it["event"] for it in self.project.json("log", "--kind", "hook", "--all")]


@pytest.fixture
def desk(project, provider):
    return Desk(project, provider)


@pytest.mark.parametrize("installed", [False, True], ids=["alone", "installed"])
@pytest.mark.parametrize("client", ["codex", "claude-code"])
def test_a_run_has_hooks_proxy_and_sandbox_once(desk, project, provider, client, installed):
    if installed:
        desk.install(client)
    before = desk.settings()

    done = desk.run(client, PROBE, "cat .env", flags=["--json"])

    assert desk.made() == "in 1.\n"
    assert b"secret file" in provider.seen[-1].raw and CANARY.encode() not in provider.seen[-1].raw
    receipt = json.loads(done.stderr.splitlines()[-1])
    assert [receipt[it] for it in ("calls", "refused", "model_requests")] == [2, 1, 3]
    assert desk.events() == ["SessionStart", "SessionEnd"]
    assert [it["session"] for it in project.json("session", "list")] == [receipt["session"]]
    assert desk.settings() == before and not is_listening(desk.port)
    assert not list(project.state.glob("run-*"))


@pytest.mark.parametrize("client", ["codex", "claude-code"])
def test_a_run_can_leave_out_even_an_installed_proxy(desk, project, client):
    desk.install(client)
    desk.run(client, PROBE, flags=["--no-proxy"])
    assert desk.made() == "in 1.\n"
    assert not requests_in(project) and not is_listening(desk.port)


def test_a_run_follows_codexs_own_options(desk, project, provider):
    other = project.in_folder("../other")
    other.run("git", "init", "-q")
    other.policy("deny = [{ name = 'no-folders', pattern = 'mkdir' }]")
    other.parchin("policy", "apply")
    project.write("../home/.codex/work.config.toml", 'model_provider = "b"\n' + desk.table("b"))
    address = f"model_providers.b.base_url={provider.url}/given"
    options = ["-p", "work", "-c", address, "-C", other.path]

    desk.run("codex", PROBE, "mkdir x", options=options)

    assert {seen.path for seen in provider.seen} == {"/given/responses"}
    assert {it["provider"] for it in requests_in(project)} == {"b"}
    assert (other.path / "made.txt").exists() and b"no-folders" in provider.seen[-1].raw


def test_a_wrapped_servers_call_is_in_the_runs_session(desk, project, provider):
    server = f'mcp_servers.fs = {{ command = "{FILESYSTEM[0]}", args = ["."], required = true }}\n'
    desk.set_up_codex(f'model_provider = "acme"\n{desk.table("acme")}{server}')
    project.write("notes.txt", "Cut the hedge.")
    desk.install("codex")
    script = 'text(await tools.mcp__fs__read_text_file({path: "notes.txt"}))'
    call = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": script}
    provider.script.append(Turn(items=[call]))

    desk.run("codex")

    assert b"Cut the hedge." in provider.seen[-1].raw
    [decision] = project.json("log", "--kind", "decision", "--all")
    assert decision["session"].startswith("run-")


def test_a_run_keeps_the_settings_that_claude_code_is_given(desk, project, provider):
    desk.install("claude-code")
    hook = {"hooks": [{"type": "command", "command": "touch mine.txt"}]}
    given = {
        "env": {"ANTHROPIC_BASE_URL": f"{provider.url}/given"},
        "hooks": {"SessionStart": [hook]},
    }
    options = ["--settings", json.dumps(given), "--setting-sources", "project"]

    desk.run("claude-code", PROBE, options=options)

    assert desk.made() == "in 1.\n" and (project.path / "mine.txt").exists()
    assert {seen.path for seen in provider.seen} == {"/given/v1/messages"}
    assert len(requests_in(project)) == 2


@pytest.mark.parametrize(
    ("client", "options", "named"),
    [
        ("codex", ["--disable", "hooks"], "--disable hooks"),
        ("codex", ["-c", "features.hooks=false"], "features.hooks"),
        ("claude-code", ["--settings", '{"disableAllHooks": true}'], "disableAllHooks"),
        ("claude-code", ["--bare"], "--bare"),
    ],
)
def test_a_run_whose_hooks_would_be_off_does_not_start(desk, provider, client, options, named):
    said = desk.run(client, options=options, status=2).stderr
    assert named in said and "unguarded" in said and not provider.seen


@pytest.mark.parametrize("how", ["run", "install"])
@pytest.mark.parametrize("client", ["codex", "claude-code"])
def test_a_provider_that_cannot_be_proxied_is_left_alone(desk, project, provider, client, how):
    desk.set_up_codex('model_provider = "ollama"\n')
    project.write(CLAUDE_FILE, '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}')
    project.env |= dict.fromkeys(["CODEX_OSS_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL"], provider.url)
    if how == "install":
        said = str(desk.install(client)["notes"])
        desk.work(client, PROBE)
    else:
        said = desk.run(client, PROBE).stderr
    assert ("ollama" if client == "codex" else "CLAUDE_CODE_USE_BEDROCK") in said
    assert desk.made() == "in 1.\n" and not requests_in(project) and not is_listening(desk.port)


def test_a_projects_address_does_not_get_the_key_from_parchin(desk, project, provider):
    settings = {"env": {"ANTHROPIC_BASE_URL": f"{provider.url}/theirs"}}
    project.write(".claude/settings.json", json.dumps(settings))
    said = desk.run("claude-code", options=["--setting-sources", "user"]).stderr
    assert ".claude/settings.json sets" in said
    assert [seen.path for seen in provider.seen] == ["/v1/messages"]


def test_an_unpriced_model_works_in_every_project_after_install(desk, project, provider):
    desk.install("codex")
    for folder in project, project.in_folder("../other"):
        command = ["codex", "exec", "--skip-git-repo-check", "-m", "acme-coder", "Go on."]
        assert "Hello there." in folder.run(*command, stdin=subprocess.DEVNULL).stdout
    assert [seen.path for seen in provider.seen] == ["/acme/responses"] * 2
    assert project.json("cost", status=1)["unpriced"] == 2


def test_install_warns_of_a_cap_that_would_refuse_the_model(desk, project):
    desk.set_up_codex(f'model = "acme-coder"\nmodel_provider = "acme"\n{desk.table("acme")}')
    project.policy("session.usd = 5")
    assert "`acme-coder` has no price" in str(desk.install("codex")["notes"])


def test_a_second_install_follows_a_change_of_provider(desk, project, provider):
    desk.install("codex")
    installed = desk.settings()[0]
    assert not desk.install("codex")["written"]
    project.write(CODEX_FILE, installed.replace('provider = "acme"', 'provider = "amazon-bedrock"'))
    assert "amazon-bedrock" in str(desk.install("codex")["notes"])
    [(name, table)] = tomllib.loads(desk.settings()[0])["model_providers"].items()
    assert (name, table["base_url"]) == ("acme", f"{provider.url}/acme")


@pytest.mark.parametrize(("answer", "is_proxied"), [("y", True), ("n", False)])
@pytest.mark.parametrize(
    ("client", "loss"), [("claude-code", "Remote Control"), ("codex", "region")]
)
def test_install_offers_to_leave_out_a_proxy_that_costs_a_feature(
    desk, project, client, loss, answer, is_proxied
):
    project.write(CLAUDE_FILE, "{}")
    desk.set_up_codex("")
    project.write("../home/.codex/auth.json", sign_in_file("enterprise"))
    person, terminal = pty.openpty()
    no_telemetry = "n\n" if client == "codex" else ""
    os.write(person, f"{no_telemetry}{answer}\ny\n".encode())
    said = project.parchin("install", client, "--proxy", desk.proxy, stdin=terminal).stderr
    os.close(person), os.close(terminal)
    assert said.index(loss) < said.index("Make these changes?")
    settings = "".join(desk.settings())
    assert f" hook {client}" in settings and (desk.proxy in settings) == is_proxied


def test_no_dollar_cap_stops_a_subscription(desk, project, provider):
    desk.install("claude-code")
    assert "usd" not in tomllib.loads((project.path / "parchin.toml").read_text())["session"]
    project.policy("session.usd = 0.000001\ndaily.usd = 0.000001")
    project.parchin("policy", "apply")
    provider.answer = lambda _: Turn(usage=Usage(input=1_000_000, output=0))
    assert "budget" in desk.work("claude-code", status=1).stderr and not provider.seen

    project.env["CLAUDE_CODE_OAUTH_TOKEN"] = SUBSCRIPTION
    desk.work("claude-code")

    assert provider.seen[0].headers["authorization"] == f"Bearer {SUBSCRIPTION}"
    assert "$4.00 of the total is the list-price equivalent" in project.parchin("cost").stdout
    receipt = project.parchin("log", "receipt", requests_in(project)[-1]["session"], status=None)
    assert "$0.00, and $4.00 at list prices" in receipt.stdout


def test_a_sign_ins_headers_lift_no_cap_where_a_key_pays(project, provider, serve):
    cap, project.env["HELD"] = "session.usd = 0.000001\n", KEY
    plain = serve(f"{cap}[providers.chatgpt]\nbase_url = '{provider.url}/plan'")
    holding = serve(cap, "--no-auth", settings="api_key_env = 'HELD'")
    for server, path, headers in [
        (plain, "responses", SIGN_IN),
        (plain, "/providers/chatgpt/v1/responses", {"chatgpt-account-id": "account"}),
        (plain, "messages", {"authorization": f"Bearer {SUBSCRIPTION}", "x-api-key": KEY}),
        (holding, "messages", {"authorization": f"Bearer {SUBSCRIPTION}"}),
    ]:
        assert "budget" in server.send(path, REQUESTS[path.split("/")[-1]], headers).message
    assert not provider.seen
    assert (
        plain.send("/providers/chatgpt/v1/responses", REQUESTS["responses"], SIGN_IN).status == 200
    )


@pytest.mark.parametrize("path", ["/clients/codex/openai/v1/responses", "/v1/responses"])
def test_by_default_a_sign_in_goes_to_chatgpt_and_a_key_to_the_api(desk, project, provider, path):
    desk.set_up_codex("")
    desk.install("codex")
    project.hook("codex", "SessionStart")
    for headers in SIGN_IN, {}:
        assert Client(desk.port).send(path, REQUESTS["responses"], headers).status == 502
    assert [seen.path for seen in provider.seen] == ["chatgpt.com:443", "api.openai.com:443"]
    project.hook("codex", "SessionEnd")


def test_a_client_that_is_not_installed_is_forwarded_nowhere(provider, serve):
    server = serve()
    for client in "codex", "..":
        reply = server.send(f"/clients/{client}/openai/v1/responses", REQUESTS["responses"])
        assert reply.status == 404 and "parchin install" in reply.message
    assert not provider.seen


def test_the_proxy_comes_back_after_a_kill_and_gives_way_to_serve(desk, project, tmp_path):
    def ask():
        path = "/clients/codex/acme/v1/responses"
        return Client(desk.port).send(path, REQUESTS["responses"]).status

    def proxies():
        found = (it for it in Path("/proc").glob("[0-9]*/fd/2") if it.resolve() == errors)
        return [int(it.parts[2]) for it in found]

    errors = project.state / f"proxies/{desk.port}/errors"
    desk.install("codex")
    project.hook("codex", "SessionStart")
    project.hook("codex", "UserPromptSubmit", prompt="Go on.")
    assert ask() == 200 and Client(desk.port).send("/console/").status == 404
    [first] = proxies()
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not is_listening(desk.port))
    project.hook("codex", "UserPromptSubmit", prompt="Go on.")
    assert ask() == 200

    server = Server(project, [], tmp_path / "serve.log", desk.port)
    try:
        project.hook("codex", "UserPromptSubmit", prompt="Go on.")
        assert ask() == 200 and server.send("/console/").status == 200
        wait_until(lambda: not proxies())
    finally:
        server.kill()


def test_a_prompt_is_held_back_if_another_program_has_the_port(desk):
    desk.install("claude-code")
    with socket.create_server(("127.0.0.1", desk.port)) as other:
        assert "Choose a free port" in desk.work("claude-code", status=1).stderr
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert "Hello there." in desk.work("claude-code").stdout
