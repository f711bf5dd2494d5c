"""One table of scenarios on each real agent framework, with its own client and a mock provider.

Every step of a scenario is a new process. The model client is capped, unless a test says otherwise.
"""

import json
import multiprocessing
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from support import ROOT, scenario
from support.npm import TSX
from support.provider import Provider, Turn
from support.proxy import KEY, Server

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
POLICY = """session = {{ usd = 1, result_tokens = 200 }}
providers.openai.base_url = "{url}/v1"
tools.read = {{ effect = "read", args.path.kind = "path" }}
tools."notes.remove" = {{ effect = "write", approval = "always" }}
"""
TYPESCRIPT = ["@openai/agents", "ai"]
PYTHON = ["langchain", "langgraph", "pydantic-ai"]
PRELOADED = ["agents", "langchain.agents", "langchain_openai", "langgraph.checkpoint.sqlite"]
PRELOADED += ["openai.resources", "pydantic_ai.models.openai", "pytest"]


class Agent:
    """An agent with the tools `read` and `remove`, and the model that it talks to."""

    def __init__(self, framework, project, provider):
        self.framework, self.project, self.provider = framework, project, provider
        project.policy(POLICY.format(url=provider.url))
        project.write("ran.txt", "")
        project.write("a.txt", f"Cut the hedge. {SECRET}")
        project.env["OPENAI_API_KEY"] = KEY

    def start(self, *calls):
        """The model makes each call in a turn of its own, and then says "Done."."""
        first = [call("transfer_to_Files")] * (self.framework == "handoff")
        self.provider.script = [*first, *calls, turn(text="Done.")]
        return self.step("start")

    def step(self, name):
        """Runs until the agent ends, fails or is interrupted."""
        project = self.project
        if self.framework not in scenario.FRAMEWORKS:
            return project.run(TSX, "scenario.ts", self.framework, name).stdout.strip()
        # The frameworks take seconds to import. A fork server does so once, and runs no agent.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        with ProcessPoolExecutor(1, context) as new:
            return new.submit(
                scenario.main, project.path, project.env, self.framework, name
            ).result()

    def answer_in_console(self, **answer):
        project = self.project
        token = project.json("token", "create", "dana", "--operator")["token"]
        [waiting] = project.json("approvals")
        console = Server(project, ["--policy", "parchin.toml"], project.path / "serve.log")
        try:
            path = f"/api/operator/approvals/{waiting['call']}"
            assert console.send(path, answer, key=token).status == 200
        finally:
            console.kill()

    @property
    def ran(self):
        return (self.project.path / "ran.txt").read_text().splitlines()

    @property
    def shown(self):
        """The last request that the model got."""
        return self.provider.seen[-1].raw.decode()

    @property
    def answers(self):
        """What people have answered. No question may be left."""
        assert not self.project.json("approvals")
        return [it["answer"] for it in self.project.json("log", "--kind", "approval")]


@pytest.fixture
def agent(request, project, provider, framework):
    request.getfixturevalue("parchin" if framework in scenario.FRAMEWORKS else "node_project")
    return Agent(framework, project, provider)


def turn(tokens=20, **fields):
    """For both of OpenAI's APIs. The Agents SDK cannot save a run with nested details of usage."""
    usage = {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5}
    usage |= {"prompt_tokens": tokens, "completion_tokens": 5}
    return Turn(extra={"usage": usage, "created": 1, "created_at": 1}, **fields)


def call(tool, tokens=20, **args):
    return turn(tokens, calls=[(tool, json.dumps(args))])


READ, REMOVE = call("read", path="a.txt"), call("remove", path="a.txt")


def deny_carry_on_and_allow(agent):
    assert agent.start(call("read", path=".env"), READ) == "Done." and agent.ran == ["read a.txt"]
    assert "parchin denied this call" in agent.shown
    assert "Cut the hedge" in agent.shown and SECRET not in agent.shown
    assert agent.project.check("ledger")["tools"].keys() - {"transfer_to_Files"} == {"read"}
    assert agent.project.json("cost", "--session", "s")["requests"] == len(agent.provider.seen)


def approve_once_in_a_new_process(agent):
    assert agent.start(REMOVE, REMOVE) == "paused" and not agent.ran
    assert agent.step("approve") == "paused", "a yes covers one call"
    assert agent.ran == ["remove a.txt"] and "Removed." in agent.shown
    agent.answer_in_console(answer="approve")
    assert agent.step("console") == "Done." and agent.ran == ["remove a.txt"] * 2
    assert agent.answers == ["approved"] * 2


def reject_with_a_message(agent):
    assert agent.start(REMOVE, call("remove", path="b.txt")) == "paused"
    assert agent.step("reject") == "paused" and scenario.REASON in agent.shown
    agent.answer_in_console(answer="reject", message="Ask Sara first.")
    assert agent.step("console") == "Done." and "Ask Sara first." in agent.shown
    assert not agent.ran and agent.answers == ["rejected"] * 2


def a_no_outweighs_the_consoles_yes(agent):
    assert agent.start(REMOVE, REMOVE) == "paused"
    agent.answer_in_console(answer="approve")
    assert agent.step("reject") == "paused", "the model's second try is asked about afresh"
    assert not agent.ran and scenario.REASON in agent.shown


def several_calls_in_one_reply(agent):
    both = turn(calls=[*READ.calls, *REMOVE.calls, ("remove", '{"path": "b.txt"}')])
    assert agent.start(both) == "paused" and set(agent.ran) <= {"read a.txt"}
    first, second = agent.project.json("approvals")
    agent.project.parchin("approve", first["call"])
    agent.project.parchin("reject", second["call"], "Ask Sara first.")
    assert agent.step("console") == "Done." and "Ask Sara first." in agent.shown
    assert sorted(line.split()[0] for line in agent.ran) == ["read", "remove"]


def cut_and_page(agent):
    def follow_the_note(seen):
        if b"is blue" in seen.raw:
            return turn(text="Done.")
        [cut] = set(re.findall(r"\bc\d[0-9a-z]{4}\b", seen.raw.decode()))
        return call("parchin__more", call=cut, search="needle")

    agent.project.write("long.txt", "A line of the report.\n" * 500 + "The needle is blue.\n")
    agent.provider.script, agent.provider.answer = [call("read", path="long.txt")], follow_the_note
    assert agent.step("start") == "Done." and agent.ran == ["read long.txt"]
    first, _, _ = agent.provider.seen
    assert '"search"' in json.dumps(first.body["tools"])


def the_cap_stops_the_model(agent):
    ended = agent.start(call("read", tokens=100_000, path="a.txt"))
    assert re.match("failed: .*budget", ended) and len(agent.provider.seen) == 1


SCENARIOS = [
    deny_carry_on_and_allow,
    approve_once_in_a_new_process,
    reject_with_a_message,
    a_no_outweighs_the_consoles_yes,
    cut_and_page,
    the_cap_stops_the_model,
]
TABLE = [(it, row) for it in [*TYPESCRIPT, *PYTHON] for row in SCENARIOS]
# Rows for what the other tests of a framework, or of another way to build an agent, leave out.
TABLE += [(it, several_calls_in_one_reply) for it in TYPESCRIPT]
TABLE += [("openai-agents", a_no_outweighs_the_consoles_yes)]
TABLE += [("handoff", deny_carry_on_and_allow), ("handoff", a_no_outweighs_the_consoles_yes)]
TABLE += [("ToolLoopAgent", approve_once_in_a_new_process), ("ToolLoopAgent", cut_and_page)]


@pytest.mark.parametrize(("framework", "row"), TABLE)
def test_scenario(agent, row):
    row(agent)


@pytest.mark.both_stores
@pytest.mark.parametrize("framework", ["pydantic-ai"])
def test_a_withdrawn_yes_is_in_the_log(agent):
    a_no_outweighs_the_consoles_yes(agent)
    log = agent.project.json("log", "--kind", "approval")
    assert [it["answer"] for it in log] == ["approved", "withdrawn"]


@pytest.mark.parametrize("framework", TYPESCRIPT)
def test_with_no_cap_only_an_unguarded_tool_goes_unjudged(agent, provider, framework):
    agent.project.env |= {"UNCAPPED": provider.url, "UNGUARDED": "remove"}
    assert agent.start(call("read", path=".env"), READ, REMOVE) == "Done."
    assert agent.ran == ["read a.txt", "remove a.txt"] and SECRET not in agent.shown
    if framework == "@openai/agents":
        assert agent.project.json("cost")["usd"] == "0.0018", "local traces charge the replies"


@pytest.mark.parametrize("framework", TYPESCRIPT)
def test_the_run_ends_when_the_binary_dies(agent, provider):
    agent.project.env["UNCAPPED"] = provider.url
    agent.project.write("fatal.txt", SECRET)
    ended = agent.start(call("read", path="fatal.txt"), READ)
    assert re.match("failed: .*Install the npm package parchin-", ended)
    assert agent.ran == ["read fatal.txt"] and SECRET not in agent.shown


@pytest.mark.parametrize("framework", ["ai"])
def test_a_capped_client_keeps_its_own_address_if_the_policy_has_it(agent, provider):
    with Provider().running() as other:
        agent.project.env["UPSTREAM"] = f"{other.url}/v1"
        refused = agent.project.run(TSX, "scenario.ts", "ai", "start", status=1)
        assert "[providers.NAME]" in refused.stderr
        own = f'providers.own.base_url = "{other.url}/v1"'
        agent.project.policy(POLICY.format(url=provider.url) + own)
        other.script = [turn(text="Done.")]
        assert agent.step("start") == "Done." and not provider.seen
    assert agent.project.json("cost", "--session", "s")["requests"] == 1


@pytest.mark.parametrize(
    "example",
    [
        "typescript-agent/agent.ts",
        "typescript-agent/vercel.ts",
        "python-agents/with_langchain.py",
        "python-agents/with_pydantic_ai.py",
    ],
)
def test_an_example_asks_before_it_writes(request, project, provider, example):
    source = ROOT / "examples" / example
    if source.suffix == ".ts":
        request.getfixturevalue("node_project")
        command = [TSX, source.name]
    else:
        request.getfixturevalue("parchin")
        shutil.copytree(source.parent, project.path, dirs_exist_ok=True)
        command = [sys.executable, source.name]
    policy = source.with_name("parchin.toml").read_text()
    project.write("parchin.toml", policy.replace("https://api.openai.com/v1", provider.url))
    project.env["OPENAI_API_KEY"] = KEY
    paths = ["notes/../outside.md", "notes/no.md", "notes/yes.md"]
    writes = [call("write_note", path=path, content="Hedge.") for path in paths]
    provider.script = [call("read_note", path="notes/monday.md"), *writes, turn(text="Done.")]

    done = project.run(*command, "A private task.", input="n\ny\n")

    assert done.stdout.endswith("Done.\n")
    assert (done.stdout + done.stderr).count("Allow it?") == 2
    assert [(project.path / path).exists() for path in paths] == [False, False, True]
    assert project.json("cost")["requests"] == 5
    if source.name == "agent.ts":
        spans = project.json("log", "--kind", "telemetry")
        assert {"agent", "function", "response"} <= {span.get("event") for span in spans}
        assert "private task" not in json.dumps(spans)
