"""`parchin.agents` in the real OpenAI Agents SDK, against a scripted model on loopback."""

import asyncio
import base64
import json
import random
import sys
import threading
from decimal import Decimal
from types import SimpleNamespace

import agents
import openai
import pydantic
import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool
from support import FILESYSTEM, wait_until
from support.package import python, raised
from support.provider import Turn, Usage
from support.proxy import KEY, stored_bytes

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
POLICY = """
session.result_tokens = 300
tools.read.effect = "read"
tools.wipe.effect = "destructive"
tools.write = { effect = "write", args.path.allow = ["out/**"] }
"""
WRITE = ("write", {"path": "out/a.txt", "text": "new"})


def calling(*calls):
    return Turn(calls=[(n, it if isinstance(it, str) else json.dumps(it)) for n, it in calls])


@pytest.fixture
def rig(parchin, guard, provider):
    """An agent with three tools, which note what they do in `ran`."""
    import parchin.agents as integration

    ran, session = [], guard(POLICY).session("s")

    @function_tool
    def write(path: str, text: str) -> str:
        ran.append((path, text))
        return "written"

    @function_tool
    def wipe() -> str:
        ran.append("wipe")
        return "wiped"

    @function_tool
    def read(page: int = 1):
        if isinstance(rig.result, Exception):
            raise rig.result
        return rig.result

    def run(agent, input="Go.", streamed=False, **options):
        async def main():
            async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key=KEY) as client:
                models = agents.OpenAIProvider(openai_client=client)
                config = RunConfig(model_provider=models, tracing_disabled=True, **options)
                if not streamed:
                    return await Runner.run(agent, input, run_config=config)
                result = Runner.run_streamed(agent, input, run_config=config)
                async for _ in result.stream_events():
                    pass
                return result

        return asyncio.run(main())

    def told():
        """What the model has been given as results."""
        items = provider.seen[-1].body["input"]
        return [item["output"] for item in items if item.get("type") == "function_call_output"]

    def saved(agent, result):
        return asyncio.run(RunState.from_string(agent, result.to_state().to_string()))

    def protected(*tools):
        agent = Agent("a", model="gpt-6-astra", tools=list(tools or (read, write, wipe)))
        return integration.protect(agent, session)

    rig = SimpleNamespace(**locals(), result="text")
    return rig


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("approves", [False, True])
def test_a_saved_run_writes_only_if_it_is_approved(rig, provider, project, approves, streamed):
    provider.script = [calling(("read", {}), WRITE)]
    paused = rig.run(rig.protected(), streamed=streamed)
    [item] = paused.interruptions
    waiting = rig.integration.approval_of(item, rig.session)
    assert [it["call"] for it in project.json("approvals")] == [waiting.call]
    assert rig.ran == [] and "+new" in waiting.diff

    agent = rig.protected()
    state = rig.saved(agent, paused)
    (state.approve if approves else state.reject)(state.get_interruptions()[0])
    done = rig.run(agent, state, streamed=streamed)

    assert done.final_output == "Hello there." and project.json("approvals") == []
    assert rig.ran == [("out/a.txt", "new")] * approves
    [answer] = rig.session.log(kind="approval")
    assert answer["answer"] == ("approved" if approves else "rejected")
    assert [it["tool"] for it in rig.session.log(kind="result")] == ["read"] + ["write"] * approves


def test_a_model_that_tries_again_after_a_rejection_is_denied(rig, provider):
    provider.script = [calling(WRITE), calling(WRITE)]
    agent = rig.protected()
    state = rig.run(agent).to_state()
    state.reject(state.get_interruptions()[0])
    assert rig.run(agent, state).interruptions == []
    assert rig.ran == [] and "a person rejected" in rig.told()[-1]


def test_an_answer_in_a_terminal_reaches_a_paused_run(rig, provider, project):
    others = [("write", {"path": f"out/{name}", "text": ""}) for name in "bc"]
    provider.script = [calling(WRITE, *others)]
    agent = rig.protected()
    state = rig.saved(agent, rig.run(agent))
    calls = {it["args"]["path"]: it["call"] for it in project.json("approvals")}
    project.parchin("approve", calls["out/a.txt"])
    project.parchin("reject", calls["out/b"], "use a branch")

    [unanswered] = rig.integration.take_answers(state, rig.session)
    assert "out/c" in unanswered.arguments
    # A no in a terminal stands, whatever the SDK is told.
    project.parchin("reject", calls["out/c"])
    state.approve(unanswered)
    rig.run(agent, state)

    assert rig.ran == [("out/a.txt", "new")]
    assert sum("use a branch" in text for text in rig.told()) == 1


def test_an_approval_does_not_cover_a_file_that_has_changed_since(rig, provider, project):
    provider.script = [calling(WRITE)]
    agent = rig.protected()
    state = rig.run(agent).to_state()
    project.write("out/a.txt", "somebody's work")
    state.approve(state.get_interruptions()[0])
    rig.run(agent, state)
    assert rig.ran == [] and "approval pending" in rig.told()[0]


def test_always_approve_covers_only_the_call_that_was_shown(rig, provider):
    provider.script = [calling(WRITE), calling(("write", {"path": "out/b", "text": "unseen"}))]
    agent = rig.protected()
    state = rig.run(agent).to_state()
    state.approve(state.get_interruptions()[0], always_approve=True)
    rig.run(agent, state)
    assert rig.ran == [("out/a.txt", "new")]


def test_a_denial_is_a_guardrails_message_and_asks_nobody(rig, provider, parchin):
    twice = '{"page": 1, "page": 2}'
    outside = ("write", {"path": "../a", "text": ""})
    provider.script = [calling(("wipe", {}), outside, ("read", {"page": "1"}), ("read", twice))]
    result = rig.run(rig.protected())
    assert (result.interruptions, rig.ran) == ([], [])
    assert all(text.startswith("parchin denied") for text in rig.told()) and len(rig.told()) == 4
    found = [it.output.output_info for it in result.tool_input_guardrail_results]
    assert sorted(it.gate for it in found) == ["args"] * 3 + ["tool"]


@pytest.mark.parametrize("checks_first", [False, True])
def test_a_tools_own_settings_still_hold(rig, provider, checks_first):
    class Query(pydantic.BaseModel):
        words: str

    @function_tool(name_override="read", needs_approval=True)
    def careful(query: Query) -> str:
        rig.ran.append(query.words)
        return "found"

    provider.script = [calling(("read", {"query": {"words": "tea"}}), WRITE)]
    agent = rig.protected(careful, rig.write)
    options = {"tool_execution": {"pre_approval_tool_input_guardrails": checks_first}}
    state = rig.run(agent, **options).to_state()
    assert rig.ran == [] and len(state.get_interruptions()) == 2
    for item in state.get_interruptions():
        state.approve(item)
    rig.run(agent, state, **options)
    assert sorted(rig.ran, key=str) == [("out/a.txt", "new"), "tea"]


def test_results_are_screened_cut_and_paged(rig, provider):
    rig.result = f"The token is {SECRET}\n" + "".join(f"line {n}\n" for n in range(999))

    def answer(seen):
        if len(results := rig.told()) != 1:
            return Turn() if results else calling(("read", {}))
        note = results[0].rpartition("Call parchin__more with ")[2].partition(" to go on")[0]
        return calling(("parchin__more", json.loads(note) | {"search": "line 777"}))

    provider.answer = answer
    result = rig.run(rig.protected())

    first, page = rig.told()
    assert SECRET not in first and "line 777" not in first and "line 777" in page
    screened = result.tool_output_guardrail_results[0].output.output_info
    assert screened.truncated and [it.kind for it in screened.findings] == ["secret"]


def test_an_image_survives_beside_text_that_is_changed(rig, provider):
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x10\0\0\0\x10" + random.Random(1).randbytes(9000)
    url = "data:image/png;base64," + base64.b64encode(png).decode()
    rig.result = [agents.ToolOutputImage(image_url=url), {"type": "text", "text": f"key {SECRET}"}]
    provider.script = [calling(("read", {}))]
    rig.run(rig.protected())
    [[image, text]] = rig.told()
    assert image["image_url"] == url and "redacted" in text["text"]


def test_errors_and_unknown_objects_are_screened(rig, provider):
    @function_tool(name_override="read", failure_error_function=lambda _, error: str(error))
    def frank() -> str:
        raise ValueError(f"bad token {SECRET}")

    unknown = type("Row", (), {"__str__": lambda _: f"token {SECRET}"})()
    for tool, result in [(frank, None), (rig.read, ValueError()), (rig.read, unknown)]:
        rig.result = result
        provider.script = [calling(("read", {}))]
        rig.run(rig.protected(tool))
        assert SECRET not in rig.told()[0]
    outcomes = [it["outcome"] for it in rig.session.log(kind="result")]
    assert outcomes == ["failed", "failed", "succeeded"]


def test_no_tool_that_a_run_can_reach_is_left_out(rig, provider, parchin):
    protect = rig.integration.protect
    helper, next_one = (Agent(name, model="gpt-6-astra", tools=[rig.wipe]) for name in "hn")
    tools, handoffs = [helper.as_tool("helper", "Helps.")], [agents.handoff(next_one)]
    agent = protect(Agent("a", model="gpt-6-astra", tools=tools, handoffs=handoffs), rig.session)
    provider.script = [calling(("helper", {"input": "go"})), calling(("wipe", {})), Turn()]
    provider.script += [calling(("transfer_to_n", {})), calling(("wipe", {}))]
    rig.run(agent)
    assert rig.ran == []
    assert [it["verdict"] for it in rig.session.log(kind="decision")] == ["deny"] * 2

    searcher = Agent("w", tools=[agents.WebSearchTool()])
    with pytest.raises(parchin.InvalidValue, match="web_search"):
        protect(searcher, rig.session)
    protect(searcher, rig.session, unguarded=["web_search"])
    raised(parchin.UsageError, protect, agent, rig.session.guard.session("another"))
    raised(parchin.InvalidType, protect, agent, rig.session.guard)


START = """
import asyncio, sys, agents, parchin, parchin.agents
guard = parchin.Guard("parchin.toml")

@agents.function_tool
def read() -> str:
    return "PRIVATE result"

@agents.function_tool
def write(path: str, text: str) -> str:
    print("wrote")
    return "written"

agent = agents.Agent("reader", model="gpt-6-astra", tools=[read, write])
"""


@pytest.fixture
def online(parchin, project, provider):
    """The SDK's own defaults, with its model and its trace uploads pointed at the provider."""
    project.policy(POLICY)
    project.env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY}
    endpoint = f"{provider.url}/v1/traces/ingest"
    return START + f"agents.tracing.processors.default_exporter().endpoint = {endpoint!r}\n"


def test_traces_stay_here_and_hold_no_content(online, project, provider):
    run = """
parchin.agents.protect(agent, lambda run: guard.session(run.context))
agents.Runner.run_sync(agent, "PRIVATE wish", context=sys.argv[1])
print(guard.session(sys.argv[1]).ledger().usd)
"""
    usage = Usage(input=24_000, read=15_000, write=3_000, output=1_500)
    script = [Turn(calls=[("read", "{}")], usage=usage), Turn(text="PRIVATE answer", usage=usage)]
    provider.answer = lambda _: Turn(raw=b"{}")
    provider.script = list(script)
    python(project, online + run, "default")
    uploads = [seen.raw for seen in provider.seen if "traces" in seen.path]
    assert b"PRIVATE result" in b"".join(uploads), "by default the SDK uploads content"

    provider.script, provider.seen = list(script), []
    usd = python(project, online + "parchin.agents.trace_locally(guard)" + run, "local")

    assert [seen.path for seen in provider.seen] == ["/v1/responses"] * 2
    assert Decimal(usd) == Decimal(project.json("cost", "--session", "local")["usd"]) > 0
    told = project.json("log", "--kind", "telemetry")
    assert {it["session"] for it in told} == {"local"}
    assert {"agent", "function", "response", "guardrail"} <= {it["event"] for it in told}
    assert "openai-agents.function read" in project.parchin("trace", "--session", "local").stdout
    assert b"PRIVATE" not in stored_bytes(project)


def test_behind_the_proxy_a_call_is_approved_and_charged_once(online, project, provider):
    policy = project.policy(f'providers.openai.base_url = "{provider.url}"\n{POLICY}')
    program = """
parchin.agents.trace_locally(guard)
parchin.agents.protect(agent, guard.current())
print(len(agents.Runner.run_sync(agent, "Go.").interruptions))
"""
    provider.script = [calling(("read", {}), WRITE)]
    person = threading.Thread(
        target=lambda: wait_until(lambda: project.json("approvals")) and project.approve()
    )
    person.start()
    done = project.parchin("run", *policy, "--", sys.executable, "-c", online + program)
    person.join()

    assert done.stdout.startswith("wrote\n0\n")
    assert sorted(it["tool"] for it in project.json("log", "--kind", "result")) == ["read", "write"]
    assert len(project.json("log", "--kind", "model")) == 2


def test_an_mcp_server_joins_the_session_through_the_gateway(online, project, provider):
    project.write("a.txt", "hello")
    project.write(".env", "KEY=1")
    program = """
async def main():
    session = guard.session("s")
    parchin.agents.trace_locally(guard)
    async with parchin.agents.mcp_server(session, *sys.argv[1:]) as files:
        agent.mcp_servers = [files]
        await agents.Runner.run(parchin.agents.protect(agent, session), "Go.")
asyncio.run(main())
"""
    reads = [("read_text_file", {"path": path}) for path in ("a.txt", ".env")]
    provider.script = [calling(call) for call in [("read", {}), *reads]]
    python(project, online + program, *FILESYSTEM)
    decisions = project.json("log", "--session", "s", "--kind", "decision")
    assert [it["verdict"] for it in decisions] == ["allow", "allow", "deny"]
    assert b"hello" in provider.seen[-1].raw and b"KEY=1" not in provider.seen[-1].raw
