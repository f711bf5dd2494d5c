"""A client capped inside the application's own process, with the real SDKs and a mock provider."""

import asyncio
import json
import os
import subprocess
import sys
from decimal import Decimal

import agents
import anthropic
import openai
import pytest
from langchain_openai import ChatOpenAI
from support import PARCHIN
from support.frameworks import graph_builder
from support.package import python, raised
from support.provider import Provider, Turn, Usage

MODEL = "gpt-6-astra"
HELLO = [{"role": "user", "content": "Hello."}]
REPORT = "".join(f"Line {n} of the report.\n" for n in range(200))
# Both vendors are at the mock, so that a wrong route cannot reach a real one.
POLICY = """
session.usd = 1
approvals.wait_seconds = 0
providers.openai.base_url = "{url}/v1"
providers.anthropic.base_url = "{url}"
tools.read.effect = "read"
tools."notes.remove" = {{ effect = "write", approval = "always" }}
tools.wipe.effect = "destructive"
"""


@pytest.fixture
def session(guard, provider, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        monkeypatch.delenv(name)
    with guard(POLICY.format(url=provider.url)) as made:
        yield made.session("s")


def client_of(provider, kind=openai.OpenAI):
    version = "/v1" if "OpenAI" in kind.__name__ else ""
    return kind(base_url=provider.url + version, api_key="own-key", max_retries=0)


def calling(tool, **args):
    return Turn(calls=[(tool, json.dumps(args))])


def chat(client, messages=HELLO):
    return client.chat.completions.create(model=MODEL, messages=messages).choices[0].message


def charges(session):
    return [it["tokens"] for it in session.log(kind="result") if it.get("tokens")]


@pytest.mark.parametrize(
    "kind", [openai.OpenAI, openai.AsyncOpenAI, anthropic.Anthropic, anthropic.AsyncAnthropic]
)
def test_the_cap_refuses_once_the_money_is_spent(session, provider, kind):
    is_openai = "OpenAI" in kind.__name__

    async def ask(client):
        if is_openai:
            reply = client.responses.create(model=MODEL, input="Hello.")
        else:
            reply = client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=HELLO)
        return await reply if "Async" in kind.__name__ else reply

    async def spend():
        client = session.cap(own := client_of(provider, kind))
        await ask(client)
        with pytest.raises((openai.APIStatusError, anthropic.APIStatusError), match="budget"):
            await ask(client)
        assert len(provider.seen) == 1
        await ask(session.guard.session("other").cap(client))
        await ask(own)
        if "Async" in kind.__name__:
            await own.close()

    provider.script = [Turn(usage=Usage(output=1_000_000))]
    asyncio.run(spend())
    *capped, direct = [
        (it.path, it.headers.get("authorization"), it.headers.get("x-api-key"))
        for it in provider.seen
    ]
    assert capped == [direct] * 2 and "own-key" in str(direct)
    assert (session.ledger().requests, session.guard.session("other").ledger().requests) == (1, 1)


def test_a_client_keeps_its_address_and_its_key(parchin, guard, provider, monkeypatch):
    monkeypatch.setenv("HELD", "held-key")
    monkeypatch.setenv("HTTPS_PROXY", provider.url)
    with Provider().running() as other:
        named = f'providers.openai = {{ base_url = "{provider.url}", api_key_env = "HELD" }}\n'
        own = f'providers.own = {{ base_url = "{other.url}", api_key_env = "HELD" }}'
        for policy in (named + own, "session.usd = 1"):
            with guard(policy) as made:
                chat(made.current().cap(client_of(other)))
        assert [it.headers["authorization"] for it in other.seen] == ["Bearer own-key"] * 2
        with guard(named) as made:
            error = raised(parchin.PolicyError, made.current().cap, client_of(other))
    assert "[providers.NAME]" in str(error) and not provider.seen


def test_what_cannot_be_capped_is_named(parchin, session, provider):
    azure = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="k", api_version="1")
    assert "AzureOpenAI" in str(raised(parchin.InvalidType, session.cap, azure))
    raised(parchin.InvalidType, session.cap, "client")
    raised(parchin.InvalidValue, session.base_url, "gemini")
    raised(parchin.InvalidValue, session.base_url, upstream="localhost")


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
def test_an_agent_asks_once_and_is_charged_once(session, provider, streams):
    from parchin.agents import protect

    ran = []

    @agents.function_tool
    def remove(path: str) -> str:
        ran.append(path)
        return REPORT

    async def run(agent, input):
        config = agents.RunConfig(tracing_disabled=True)
        if not streams:
            return await agents.Runner.run(agent, input, run_config=config)
        result = agents.Runner.run_streamed(agent, input, run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    async def converse():
        client = session.cap(client_of(provider, openai.AsyncOpenAI))
        model = agents.OpenAIResponsesModel(MODEL, client)
        agent = agents.Agent("Files", model=model, tools=[remove])
        paused = await run(protect(agent, session, names={"remove": "notes.remove"}), "Tidy up.")
        [question], state = paused.interruptions, paused.to_state()
        assert not ran and len(session.approvals()) == 1
        state.approve(question)
        return await run(agent, state)

    provider.script = [calling("remove", path="a"), Turn(text="Done.")]
    assert asyncio.run(converse()).final_output == "Done." and ran == ["a"]
    assert [it["verdict"] for it in session.log(kind="decision")] == ["ask", "allow"]
    assert len(session.log(kind="approval")) == 1 and not session.approvals()
    ledger = session.ledger()
    assert (ledger.results, ledger.requests, [ledger.total]) == (1, 2, charges(session))
    assert list(ledger.tools) == ["notes.remove"] and 0 < ledger.usd < Decimal(1)


def test_a_tool_node_with_a_session_for_each_run_gets_the_question(session, provider):
    from parchin.langgraph import tool_node

    def remove() -> str:
        """Removes."""
        raise AssertionError("nobody has approved it")

    node = tool_node([remove], lambda _: session, names={"remove": "notes.remove"})
    model = ChatOpenAI(model=MODEL, base_url=session.base_url(guarded=["remove"]), api_key="k")
    graph = graph_builder(model.bind_tools(node.tools)).add_node("tools", node).compile()
    provider.script = [calling("remove")]
    assert len(graph.invoke({"messages": "Go."})["__interrupt__"]) == len(session.approvals()) == 1


@pytest.mark.parametrize("shape", [str, lambda text: {"text": text}], ids=["text", "object"])
def test_results_are_charged_once_though_defaults_were_filled_in(session, provider, shape):
    @session.tool
    def read(times: int, page: int = 1):
        return shape(REPORT * times)

    client = session.cap(client_of(provider))
    provider.script = [Turn(calls=[("read", '{"times": 1}'), ("read", '{"times": 2}')])]
    messages = [*HELLO, reply := chat(client)]
    for call in reply.tool_calls:
        result = read(**json.loads(call.function.arguments))
        content = result if shape is str else json.dumps(result)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    before = session.ledger()
    chat(client, messages)
    assert (session.ledger().results, session.ledger().total) == (2, before.total)
    assert before.total > 2000 and len(session.log(kind="decision")) == 2


def test_a_call_that_no_library_guards_is_still_judged(parchin, session, provider):
    client = session.cap(client_of(provider))

    def passes(tool):
        provider.script = [calling(tool)]
        return bool(chat(client).tool_calls)

    assert passes("read") and not passes("wipe")

    @session.guard.gate
    def uses_the_guard(call):
        session.ledger()

    assert not passes("read"), "the proxy takes up a new gate, whose mistake denies"
    session.cap(client, guarded=["wipe"])
    assert passes("wipe")
    raised(parchin.Denied, session.admit, "wipe")


PROGRAM = """
import os, openai, parchin

guard = parchin.Guard("parchin.toml")
session = guard.current()
own = openai.OpenAI(api_key="k", max_retries=0, timeout=60)

def ask(client, **options):
    return client.responses.create(model="gpt-6-astra", input="Hello.", **options)

def in_child(work):
    if not (child := os.fork()):
        try:
            work()
        except parchin.UsageError:
            os._exit(2)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


@pytest.fixture
def program(parchin, project, provider):
    project.policy(POLICY.format(url=provider.url))
    project.env["OPENAI_BASE_URL"] = f"{provider.url}/v1"
    return lambda rest: python(project, PROGRAM + rest, timeout=120).split()


def test_closing_leaves_no_thread_and_no_port(program):
    assert program("""
import socket
before = os.listdir("/proc/self/task")
ask(client := session.cap(own))
print(len(os.listdir("/proc/self/task")) > len(before))
guard.close()
print(set(os.listdir("/proc/self/task")) <= set(before))
print(socket.socket().connect_ex(("127.0.0.1", client.base_url.port)) != 0)
ask(session.cap(client))
print(session.ledger().requests)
""") == ["True", "True", "True", "2"]


def test_both_sides_of_a_fork_stay_capped(program):
    assert program("""
ask(client := session.cap(own))
print(in_child(lambda: (ask(client), ask(session.cap(client)), guard.close())))
ask(client)
print(session.ledger().requests)
""") == ["0", "4"]


def test_a_fork_neither_waits_for_a_stream_nor_cuts_it(program, project, provider):
    def until_the_fork_is_over():
        (project.path / "forked").read_text()

    project.run("mkfifo", "forked")
    provider.script = [Turn(midway=until_the_fork_is_over)]
    assert program("""
stream = ask(client := session.cap(own), stream=True)
print(in_child(session.ledger))
open("forked", "w").close()
print(list(stream)[-1].type)
ask(client)
print(session.ledger().requests)
""") == ["2", "response.completed", "2"]


def test_under_parchin_run_a_request_is_charged_once(program, project):
    rest = "ask(session.cap(own)); print(session.ledger().requests)"
    done = project.parchin(
        "run", "--policy", "parchin.toml", "--", sys.executable, "-c", PROGRAM + rest
    )
    assert done.stdout == "1\n"


def test_check_serves_the_proxy_until_its_input_ends(project, provider):
    command = [PARCHIN, "check", *project.policy(POLICY.format(url=provider.url))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.path, env=project.env, **pipes) as check:
        line = {"op": "proxy", "session": "s", "guarded": {"remove": "notes.remove"}}
        print(json.dumps(line), file=check.stdin, flush=True)
        url = json.loads(check.stdout.readline())["url"]
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0)
        provider.script = [Turn(calls=[("remove", "{}"), ("wipe", "{}")])]
        assert [it.function.name for it in chat(client).tool_calls] == ["remove"]
    assert check.returncode == 0 and project.json("cost", "--session", "s")["requests"] == 1
    raised(openai.APIConnectionError, chat, client)
