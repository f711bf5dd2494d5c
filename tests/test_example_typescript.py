"""examples/typescript-agent as it stands, with the real SDK and server, and a scripted model."""

import json
import shutil
import subprocess

import pytest
from support import ROOT, wait_until
from support.provider import Turn
from support.proxy import KEY, Server, requests_in

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
BIN = "node_modules/.bin"


@pytest.fixture
def example(project):
    source = ROOT / "examples/typescript-agent"
    skipped = shutil.ignore_patterns("node_modules")
    shutil.copytree(source, project.path, dirs_exist_ok=True, ignore=skipped)
    (project.path / "node_modules").symlink_to(ROOT / "target/typescript/node_modules")
    return project


@pytest.fixture
def start(example, provider, tmp_path):
    """Starts the agent behind the example's policy. Its model makes `calls` in turn."""
    policy = example.path / "parchin.toml"
    policy.write_text(policy.read_text().replace("https://api.openai.com/v1", provider.url))
    env = example.env | {"PARCHIN_TOKEN": example.json("token", "create", "notes")["token"]}
    example.env["OPENAI_API_KEY"] = KEY
    server = Server(example, ["--policy", "parchin.toml"], tmp_path / "serve.log")
    env |= {"PARCHIN_URL": server.url, "PARCHIN_SESSION": "run"}
    agents = []

    def start(*calls):
        turns = [Turn(calls=[(f"fs__{tool}", json.dumps(args))]) for tool, args in calls]
        provider.script = [*turns, Turn(text="Done.")]
        command = [f"{BIN}/tsx", "agent.ts", "Summarise my notes."]
        options = {"cwd": example.path, "env": env, "stdout": subprocess.PIPE, "text": True}
        agents.append(subprocess.Popen(command, **options))
        return agents[-1]

    yield start
    for agent in agents:
        agent.terminate()
    server.kill()


def said(agent):
    output = agent.communicate()[0]
    assert agent.returncode == 0
    return output


def test_it_passes_the_type_checker(example):
    example.run(f"{BIN}/tsc")


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_it_reads_freely_and_writes_only_if_a_person_agrees(example, provider, start, answer):
    example.write("notes/monday.md", f"Cut the hedge. The token is {SECRET}")
    summary = example.path / "notes/summary.md"
    read = ("read_text_file", {"path": "notes/monday.md"})
    agent = start(read, ("write_file", {"path": "notes/summary.md", "content": "Hedge."}))

    wait_until(lambda: example.json("approvals") or agent.poll() is not None, seconds=120)
    [waiting] = example.json("approvals")
    assert waiting["tool"] == "fs.write_file" and not summary.exists()
    example.parchin(answer, waiting["call"])
    output = said(agent)

    shown = provider.seen[1].raw.decode()
    assert "Cut the hedge" in shown and SECRET not in shown
    assert {seen.headers["authorization"] for seen in provider.seen} == {f"Bearer {KEY}"}
    assert {record["session"] for record in requests_in(example)} == {"notes/run"}
    ran = [record["tool"] for record in example.json("log", "--kind", "result")]
    if answer == "approve":
        assert (output, summary.read_text()) == ("Done.\n", "Hedge.")
        assert ran == ["fs.read_text_file", "fs.write_file"], "two doors saw each, and one charged"
    else:
        assert b"a person rejected this call" in provider.seen[-1].raw
        assert output == "Done.\n" and not summary.exists()
        assert ran == ["fs.read_text_file"]


def test_it_cannot_leave_its_notes(example, provider, start):
    before = (example.path / "agent.ts").read_text()
    output = said(start(("write_file", {"path": "notes/../agent.ts", "content": ""})))
    assert b"parchin denied this call (args)" in provider.seen[-1].raw and output == "Done.\n"
    assert (example.path / "agent.ts").read_text() == before
