"""The real Codex CLI, set up by `parchin install`, in its default code mode, against a script."""

import json
import os
import subprocess

import pytest
from support import FILESYSTEM, NODE_BIN, PARCHIN
from support.provider import Turn, Usage
from support.proxy import KEY, Server

CANARY = "CANARY-tulip"
POLICY = """
[session]
usd = 5

[coding]
write = ["out/**"]
edits = "ask"

[tools."fs.write_file"]
args.path = { allow = ["out/**"] }
"""


class Codex:
    def __init__(self, project, provider, log):
        self.project, self.provider, self.log = project, provider, log
        self.server = self.session = None
        project.write("README.md", "The project is called Tern.\n")
        project.write(".env", f"KEY={CANARY}\n")
        project.write("out/.keep", "")
        project.run("git", "init", "-q")
        project.env["CODEX_API_KEY"] = KEY
        project.env["PATH"] = f"{NODE_BIN}{os.pathsep}{project.env['PATH']}"
        self.config = project.write(
            "../home/.codex/config.toml",
            f"""check_for_update_on_startup = false
analytics.enabled = false
otel.metrics_exporter = "none"
features = {{ plugins = false, apps = false }}
model_provider = "mock"

[model_providers.mock]
name = "mock"
base_url = "{provider.url}/v1"
env_key = "CODEX_API_KEY"

[mcp_servers.fs]
command = "{FILESYSTEM[0]}"
args = ["."]
required = true
""",
        )

    def install(self, policy=""):
        servers = f"[servers.fs]\ncommand = {json.dumps(FILESYSTEM)}\n"
        providers = f'[providers.openai]\nbase_url = "{self.provider.url}"\n'
        options = self.project.policy(policy + servers + providers)
        self.server = Server(self.project, options, self.log)
        self.project.parchin("install", "codex", "--yes", "--telemetry", "--proxy", self.server.url)

    def turn(self, *calls, sandbox="workspace-write"):
        """Has the model make each call in turn, and returns what it was shown of each."""
        first, usage = len(self.provider.seen), Usage(input=2_000, output=100)
        for number, (tool, argument) in enumerate(calls, first):
            script = (
                f"try {{ text(await tools.{tool}({json.dumps(argument)})) }}"
                " catch (error) { text(String(error)) }"
            )
            item = {"type": "custom_tool_call", "call_id": f"c{number}", "name": "exec"}
            self.provider.script.append(Turn(items=[item | {"input": script}], usage=usage))
        command = [NODE_BIN / "codex", "exec", "--json", "-s", sandbox]
        command += ["resume", self.session] if self.session else []
        events = self.project.run(*command, "Go on.", stdin=subprocess.DEVNULL).stdout
        self.session = json.loads(events.splitlines()[0])["thread_id"]
        items = self.provider.seen[-1].body["input"]
        shown = [item["output"] for item in items if item["type"] == "custom_tool_call_output"]
        assert len(shown) >= len(calls), events
        return [json.dumps(output) for output in shown[-len(calls) :]]

    def records(self):
        return self.project.json("log", "--session", self.session, "--all")


def shell(command, **options):
    return "exec_command", {"cmd": command, "yield_time_ms": 30_000, **options}


def patch(path):
    return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+patched\n*** End Patch"


def mcp(tool, **arguments):
    return f"mcp__fs__{tool}", arguments


@pytest.fixture
def codex(project, provider, tmp_path):
    codex = Codex(project, provider, tmp_path / "serve.log")
    yield codex
    if codex.server:
        codex.server.kill()


def test_unguarded_codex_reads_the_secret_and_writes_anywhere(codex, project):
    by_shell, by_mcp = codex.turn(shell("cat .env"), mcp("read_text_file", path=".env"))
    codex.turn(patch("src/x.txt"))
    assert CANARY in by_shell and CANARY in by_mcp
    assert (project.path / "src/x.txt").exists()


def test_one_policy_covers_its_shell_its_patches_its_servers_and_its_model(
    codex, project, provider
):
    project.write("big.txt", "".join(f"Line {n} of the big file.\n" for n in range(75_000)))
    assert (project.path / "big.txt").stat().st_size > 2_000_000
    codex.install(POLICY)

    shown = codex.turn(shell("cat README.md"), mcp("read_text_file", path="README.md"))
    assert all("Tern" in output for output in shown)

    by_shell, by_mcp, by_search, by_script = codex.turn(
        shell("cat .env"),
        mcp("read_text_file", path=".env"),
        shell("grep -r -e KEY -e Tern ."),
        shell("perl -pe1 .e'n'v README.md"),
    )
    assert "secret file" in by_shell and "secret file" in by_mcp
    assert "Tern" in by_search and "Tern" in by_script

    def writes(folder):
        return [
            patch(f"{folder}/a.txt"),
            shell(f"echo echoed > {folder}/b.txt"),
            mcp("write_file", path=f"{folder}/c.txt", content="written"),
        ]

    def written():
        return {str(f.relative_to(project.path)) for f in project.path.rglob("[abc].txt")}

    *refused, opaque = codex.turn(*writes("."), shell("echo 'touch a.txt out/a.txt' | sh"))
    assert all("parchin denied" in output for output in refused) and "Read-only" in opaque
    assert all("approval pending" in output for output in codex.turn(*writes("out")))
    assert not written()
    for waiting in project.json("approvals"):
        project.parchin("approve", waiting["call"])
    codex.turn(*writes("out"))
    assert written() == {"out/a.txt", "out/b.txt", "out/c.txt"}

    for output in codex.turn(shell("cat big.txt"), mcp("read_text_file", path="big.txt")):
        assert "Line 1 of" in output and len(output) < 150_000

    assert all(CANARY.encode() not in seen.raw for seen in provider.seen)
    records = codex.records()
    assert not [record for record in records if record["kind"] == "bypass"]
    cut = [record["tool"] for record in records if record.get("truncated")]
    assert {"Bash", "fs.read_text_file"} <= set(cut)
    [call] = {
        r["call"] for r in records if r["kind"] == "approval" and r["tool"] == "fs.write_file"
    }
    story = [r.get("verdict", r["kind"]) for r in records if r["call"] == call]
    assert story == ["ask", "approval", "allow", "result"]
    assert [row["session"] for row in project.json("session", "list")] == [codex.session]
    assert float(project.json("cost", "--session", codex.session)["usd"]) > 0
    timeline = project.parchin("log", "--all").stdout
    assert all(word in timeline for word in ("Bash", "apply_patch", "fs.write_file", "$"))


@pytest.mark.parametrize("sandbox", ["read-only", "workspace-write", "danger-full-access"])
def test_a_build_is_confined_inside_each_of_its_own_sandboxes(codex, project, sandbox):
    project.write("sub/build.sh", "echo in $PARCHIN_SANDBOX; cat ../.env; echo x > made; exit 7")
    codex.install()

    [output] = codex.turn(shell("sh build.sh", workdir=str(project.path / "sub")), sandbox=sandbox)

    assert "in 1" in output and CANARY not in output and 'exit_code\\":7' in output
    made = project.path / "sub/made"
    assert made.exists() == (sandbox != "read-only"), "the host's own limit holds too"
    if made.exists():
        project.parchin("undo")
        assert not made.exists()


def test_a_workdir_elsewhere_moves_neither_the_project_nor_the_policy(codex, project):
    other = project.write("../other/parchin.toml", "version = 1\n").parent.resolve()
    project.run("git", "init", "-q", other)
    codex.install("deny = [{ name = 'no-folders', pattern = 'mkdir' }]\n")
    calls = (shell(command, workdir=str(other)) for command in ("touch x", "mkdir x"))
    asked, denied = codex.turn(*calls, sandbox="danger-full-access")
    assert "approval pending" in asked and str(other) in asked and "no-folders" in denied
    assert not (other / "x").exists()


def test_a_hook_that_dies_blocks_the_call(codex, project, tmp_path):
    program = tmp_path / "bin/parchin"
    program.parent.mkdir()
    program.symlink_to(PARCHIN)
    project.env["PATH"] = f"{program.parent}{os.pathsep}{project.env['PATH']}"
    codex.install()
    program.unlink()
    program.write_text(
        f"""#!/bin/sh
[ "$1" = hook ] || exec {PARCHIN} "$@"
event=$(cat)
case $event in *'"PreToolUse"'*) kill -9 $$;; esac
printf %s "$event" | {PARCHIN} "$@"
"""
    )
    program.chmod(0o755)
    codex.turn(patch("x.txt"))
    assert not (project.path / "x.txt").exists()


def test_a_hook_that_is_not_trusted_is_noticed_and_its_calls_are_bypasses(codex, project):
    codex.install()
    start, rest = codex.config.read_text().split("[[hooks.PreToolUse]]")
    edited = rest.replace("timeout = 30", "timeout = 31", 1)
    codex.config.write_text(f"{start}[[hooks.PreToolUse]]{edited}")

    checks = {check["name"]: check for check in project.json("doctor", status=1)}
    assert checks["Codex trust"]["status"] == "problem"
    assert checks["Codex trust"]["detail"].endswith(": PreToolUse")
    codex.turn(shell("ls"))
    assert [record["tool"] for record in codex.records() if record["kind"] == "bypass"] == ["Bash"]


def test_doctor_agrees_with_codex_and_uninstall_restores_the_config(codex, project):
    before = codex.config.read_text()
    codex.install()
    checks = {check["name"]: check for check in project.json("doctor")}
    names = ["Codex hooks", "Codex trust", "Codex proxy", "Codex server fs"]
    assert [checks[name]["status"] for name in names] == ["ok"] * 4
    assert "Codex says" in checks["Codex trust"]["detail"]
    project.parchin("uninstall", "codex", "--yes")
    assert codex.config.read_text() == before


def test_a_remote_server_works_behind_the_gateway(codex, project, bridge):
    up, project.env["WIKI_TOKEN"] = bridge("legacy"), CANARY
    entry = f'url = "{up.url}"\nbearer_token_env_var = "WIKI_TOKEN"\nhttp_headers.X-Team = "tern"'
    with codex.config.open("a") as config:
        config.write(f"[mcp_servers.wiki]\n{entry}\nrequired = true\n")
        config.write('default_tools_approval_mode = "approve"\n')
    codex.install('tools."wiki.echo".effect = "read"\n')
    assert "--url" in codex.config.read_text()
    [shown] = codex.turn(("mcp__wiki__echo", {"text": "from afar"}))
    [sent] = up.calls()
    assert "from afar" in shown
    assert (sent["authorization"], sent["x-team"]) == (f"Bearer {CANARY}", "tern")
    kinds = [it["kind"] for it in codex.records() if it["tool"] == "wiki.echo"]
    assert kinds == ["decision", "result"]
