"""Tool calls in a model's replies, as the official SDKs read them, and `parchin run`."""

import http.client
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PARCHIN, wait_until
from support.provider import Turn, events
from support.provider import reply as whole_reply
from support.proxy import KEY, REQUESTS

POLICY = """
[tools.read]
effect = "read"
args.path = { kind = "path" }
[tools.mail]
effect = "write"
approval = "unvouched"
args.to = { kind = "email" }
"""
ONE_TURN = "[session]\nturns_after_denial = 0"
READ, SECRET_READ = ("read", '{"path": "a.txt"}'), ("read", '{"path": ".env"}')


def responses(server, streamed):
    client = server.openai().responses
    if streamed:
        with client.stream(**REQUESTS["responses"]) as stream:
            done = [event.item for event in stream if event.type == "response.output_item.done"]
            reply = stream.get_final_response()
        assert [item.type for item in done] == [item.type for item in reply.output]
    else:
        reply = client.create(**REQUESTS["responses"])
    calls = [(it.name, it.arguments) for it in reply.output if it.type == "function_call"]
    return reply.output_text, calls


def chat(server, streamed):
    client = server.openai().chat.completions
    if streamed:
        with client.stream(**REQUESTS["chat/completions"]) as stream:
            [choice] = stream.get_final_completion().choices
    else:
        [choice] = client.create(**REQUESTS["chat/completions"]).choices
    calls = [(it.function.name, it.function.arguments) for it in choice.message.tool_calls or []]
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    return choice.message.content, calls


def messages(server, streamed):
    client = server.anthropic().messages
    if streamed:
        with client.stream(**REQUESTS["messages"]) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.create(**REQUESTS["messages"])
    calls = [(it.name, json.dumps(it.input)) for it in reply.content if it.type == "tool_use"]
    assert reply.stop_reason == ("tool_use" if calls else "end_turn")
    return "".join(it.text for it in reply.content if it.type == "text"), calls


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("ask", [responses, chat, messages])
def test_a_refused_call_arrives_as_text_and_its_twin_as_a_call(provider, serve, ask, streamed):
    server = serve(POLICY + ONE_TURN)
    provider.script = [Turn(calls=c) for c in ([READ], [SECRET_READ, READ], [("wipe", "{}")])]

    assert ask(server, streamed) == ("Hello there.", [READ])
    text, calls = ask(server, streamed)
    assert text.startswith("Hello there.") and "denied this call (args)" in text
    assert calls == [READ]
    text, calls = ask(server, streamed)
    assert "--observe" in text and calls == []


@pytest.mark.parametrize("api", ["responses", "chat/completions"])
@pytest.mark.parametrize("arguments", ['{"path": ".env", "path": "a"}', '{"path": ".env"', "[]"])
def test_arguments_that_cannot_be_read_stop_the_call(provider, serve, api, arguments):
    server = serve(POLICY)
    provider.answer = lambda _: Turn(calls=[("read", arguments)])
    for stream in [False, True]:
        reply = server.ask(api, stream=stream).raw
        assert b"not a JSON object" in reply and b'arguments":' not in reply


def test_a_reply_that_only_a_lenient_client_can_read_is_not_passed_on(provider, serve):
    provider.script = [Turn(raw=b'{"x": NaN, "output": [{"type": "function_call"}]}')]
    assert serve(POLICY).ask().status == 502


@pytest.mark.parametrize("form", ["events", "reply in an event", "bare reply"])
@pytest.mark.parametrize("answered", REQUESTS)
@pytest.mark.parametrize("asked", REQUESTS)
def test_a_stream_does_not_pass_on_a_call_in_any_form_unjudged(
    project, provider, serve, asked, answered, form
):
    server, request = serve(POLICY + ONE_TURN), REQUESTS[answered]
    body = whole_reply(f"/{answered}", request, Turn(calls=[SECRET_READ]), 1)
    sent = events(f"/{answered}", request, body, "Hello there.") if form == "events" else [body]
    raw = "".join(f"data: {json.dumps(it)}\n\n" for it in sent if isinstance(it, dict))
    raw = json.dumps(body) if form == "bare reply" else raw
    provider.script = [Turn(raw=raw.encode(), headers={"content-type": "text/event-stream"})]

    if (asked, form) == (answered, "events"):
        assert b"denied this call (args)" in server.ask(asked, stream=True).raw
        return
    with pytest.raises((http.client.IncompleteRead, http.client.RemoteDisconnected)) as broken:
        server.ask(asked, stream=True)
    assert b"call_1_0" not in getattr(broken.value, "partial", b"")
    assert [it["error"] for it in project.json("log", "--kind", "model")] == ["unreadable"]


@pytest.mark.parametrize("stream", [False, True])
def test_only_the_first_message_vouches_and_the_rest_waits(project, provider, serve, stream):
    server = serve(POLICY)

    def mail(to):
        provider.script = [Turn(calls=[("mail", json.dumps({"to": to}))])]
        return server.ask(input=f"Write to {to}.", stream=stream).raw

    assert b"function_call" in mail("ann@corp.example")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(mail, "bob@other.example")
        wait_until(lambda: project.json("approvals"))
        assert not reply.done()
        project.approve()
        assert b"function_call" in reply.result()

        reply = pool.submit(mail, "eve@other.example")
        [waiting] = wait_until(lambda: project.json("approvals"))
        project.parchin("reject", waiting["call"])
        assert b"function_call" not in reply.result()


def test_a_stored_response_does_not_give_up_a_stopped_call(project, provider, serve):
    server = serve(POLICY)
    provider.script = [Turn(calls=[SECRET_READ, READ])]
    first = server.ask().json
    stopped = first["output"][2] | {"call_id": "call_1_0", "arguments": SECRET_READ[1]}
    stored = first | {"output": [stopped, first["output"][2]]}
    provider.script = [Turn(raw=json.dumps(stored).encode())]
    fetched = server.send("responses/resp_1").json["output"]
    assert [item["type"] for item in fetched] == ["message", "function_call"]
    assert len(project.json("log", "--kind", "decision", "--verdict", "allow")) == 1

    server.ask(previous_response_id="resp_1", input="Go on.")
    added, typed = provider.seen[-1].body["input"]
    assert (added["call_id"], typed["content"]) == ("call_1_0", "Go on.")


def test_a_provider_run_tool_is_offered_only_if_it_may_run_unasked(project, provider, serve):
    server = serve("[tools.web_search]\neffect = 'read'\n[tools.mcp]\neffect = 'write'")
    tools = [{"type": kind} for kind in ["web_search_preview", "mcp", "file_search", "function"]]
    for _ in range(2):
        server.ask(tools=tools)
        assert provider.seen[-1].body["tools"] == [tools[0], tools[3]]
    assert [r["tool"] for r in project.json("log", "--verdict", "deny")] == ["file_search", "mcp"]


AGENT = """
import os, sys
from agents import Agent, Runner, function_tool

@function_tool
def read(path: str) -> str:
    return open(path).read()

@function_tool
def mail(to: str) -> str:
    open("sent.txt", "a").write(to + "\\n")
    return "Sent."

agent = Agent(name="a", model="gpt-6-astra", tools=[read, mail])
print(Runner.run_sync(agent, "Mail ann@corp.example about a.txt.").final_output)
print(os.environ["OPENAI_API_KEY"])
sys.exit(7)
"""


def run_the_agent(project, provider, *options):
    project.write("a.txt", "Lunch is at noon.")
    project.env |= {"OPENAI_API_KEY": KEY, "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    mails = [("mail", json.dumps({"to": to})) for to in ["ann@corp.example", "eve@other.example"]]
    provider.script = [Turn(calls=[call]) for call in [READ, *mails]]
    agent = [sys.executable, "-c", AGENT]
    done = project.parchin("run", "--json", *options, "--", *agent, status=7)
    sent = (project.path / "sent.txt").read_text().split()
    return done.stdout, sent, json.loads(done.stderr.splitlines()[-1])


def test_run_guards_an_unchanged_agent_and_keeps_the_key_from_it(project, provider):
    held = f"[providers.openai]\nbase_url = '{provider.url}'\napi_key_env = 'OPENAI_API_KEY'"
    policy = project.policy(f"[approvals]\nwait_seconds = 0\n{POLICY}{held}")
    output, sent, receipt = run_the_agent(project, provider, *policy)

    assert sent == ["ann@corp.example"] and "approval pending" in output
    assert KEY not in output and provider.seen[0].headers["authorization"] == f"Bearer {KEY}"
    expected = {"calls": 3, "waiting": 1, "model_requests": 3, "tokens": 75, "usd": "0.00135"}
    assert expected.items() <= receipt.items()


def test_observe_stops_nothing_and_keeps_the_agent_s_own_server(project, provider):
    project.env["OPENAI_BASE_URL"] = f"{provider.url}/v1"
    _, sent, receipt = run_the_agent(project, provider, "--observe")
    assert sent == ["ann@corp.example", "eve@other.example"]
    assert (receipt["calls"], receipt["would_stop"], receipt["refused"]) == (3, 3, 0)
    assert project.json("approvals") == []

    project.parchin("init", "--observed", "--force")
    drafted = {tool["tool"]: tool["runs"] for tool in project.json("policy", "check")["tools"]}
    called = [record["tool"] for record in project.json("log", "--kind", "observed")]
    assert called and drafted == dict.fromkeys(called, "after approval")


def test_run_s_proxy_answers_only_under_the_agent_s_path(project, provider):
    script = """
import os, urllib.request, urllib.error
url = os.environ["OPENAI_BASE_URL"]
for base in [url, "/".join(url.split("/")[:3]) + "/v1"]:
    try:
        print(urllib.request.urlopen(base + "/models").status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""
    policy = project.policy(f"providers.openai.base_url = '{provider.url}'")
    done = project.parchin("run", *policy, "--", sys.executable, "-c", script)
    assert done.stdout.split() == ["200", "404"] and "No model request" in done.stderr
    assert "cannot start" in project.parchin("run", "--", "no-such-agent", status=2).stderr


def test_ending_run_ends_the_agent(project):
    agent = [sys.executable, "-c", "import time; print(flush=True); time.sleep(100)"]
    command = [PARCHIN, "run", "--", *agent]
    with subprocess.Popen(
        command, cwd=project.path, env=project.env, stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.terminate()
        assert run.stdout.read() == b"" and run.wait() == 137


def test_a_call_is_refused_if_the_offered_tool_lacks_an_argument_that_has_a_rule(provider, serve):
    client = serve(POLICY + ONE_TURN).openai().chat.completions
    provider.script = [Turn(calls=[("read", '{"name": ".env"}')]), Turn(calls=[READ])]

    def ask(argument):
        parameters = {"type": "object", "properties": {argument: {"type": "string"}}}
        tool = {"type": "function", "function": {"name": "read", "parameters": parameters}}
        return client.create(**REQUESTS["chat/completions"] | {"tools": [tool]}).choices[0].message

    refused = ask("name")
    assert not refused.tool_calls and "a rule for the argument `path`" in refused.content
    assert [call.function.name for call in ask("path").tool_calls] == ["read"]
