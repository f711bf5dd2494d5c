"""A model's turn after a denial, as the official SDKs read it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from pydantic import BaseModel
from support import wait_until
from support.provider import Turn, Usage
from support.proxy import HELLO, REQUESTS, exchange, requests_in

POLICY = """
[tools.read]
effect = "read"
args.path = { kind = "path" }
[tools.post]
effect = "write"
"""
READ, SECRET_READ = ("read", '{"path": "a.txt"}'), ("read", '{"path": ".env"}')
DENIED = "denied this call (args)"
each_api = pytest.mark.parametrize("api", REQUESTS)
each_form = pytest.mark.parametrize("streamed", [False, True])


@dataclass
class Got:
    text: str
    calls: list[tuple[str, str]]
    tokens: tuple[int, int]


def ask(server, api, streamed, **fields):
    """Sends one request with the API's own SDK, and has that gather the stream."""
    request = REQUESTS[api] | fields
    if api == "responses":
        client = server.openai().responses
        if streamed:
            with client.stream(**request) as stream:
                events = list(stream)
                reply = stream.get_final_response()
            assert [it.type for it in events].count("response.created") == 1
            done = [it for it in events if it.type == "response.output_item.done"]
            assert [it.output_index for it in done] == list(range(len(reply.output)))
        else:
            reply = client.create(**request)
        calls = [(it.name, it.arguments) for it in reply.output if it.type == "function_call"]
        return Got(reply.output_text, calls, (reply.usage.input_tokens, reply.usage.output_tokens))
    if api == "messages":
        client = server.anthropic().messages
        if streamed:
            with client.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.create(**request)
        calls = [(it.name, json.dumps(it.input)) for it in reply.content if it.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        text = "".join(it.text for it in reply.content if it.type == "text")
        return Got(text, calls, (reply.usage.input_tokens, reply.usage.output_tokens))
    client = server.openai().chat.completions
    if streamed:
        with client.stream(**request, stream_options={"include_usage": True}) as stream:
            reply = stream.get_final_completion()
    else:
        reply = client.create(**request)
    [choice] = reply.choices
    calls = [(it.function.name, it.function.arguments) for it in choice.message.tool_calls or []]
    assert (choice.message.role, choice.finish_reason) == (
        "assistant",
        "tool_calls" if calls else "stop",
    )
    return Got(
        choice.message.content, calls, (reply.usage.prompt_tokens, reply.usage.completion_tokens)
    )


def history(seen):
    return seen.body.get("input") or seen.body["messages"]


def offer(api, *names):
    schema = {"type": "object"}
    return [
        {
            "responses": {"type": "function", "name": name, "parameters": schema},
            "messages": {"name": name, "input_schema": schema},
        }.get(api, {"type": "function", "function": {"name": name, "parameters": schema}})
        for name in names
    ]


def sse(*events):
    raw = "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in events)
    return Turn(raw=raw.encode(), headers={"content-type": "text/event-stream"})


@each_form
@each_api
def test_the_client_gets_the_model_s_next_move(project, provider, serve, api, streamed):
    server = serve(POLICY)
    provider.script = [
        Turn("One.", calls=[SECRET_READ], usage=Usage(100, 1)),
        Turn("Two.", calls=[("wipe", "{}")], usage=Usage(200, 2)),
        Turn("Three.", calls=[READ], usage=Usage(400, 4)),
    ]
    got = ask(server, api, streamed)

    assert (got.calls, got.tokens) == ([READ], (700, 7))
    assert got.text.replace("\n", "") == ("One.Two.Three." if streamed else "Three.")
    told = json.dumps(history(provider.seen[2]))
    assert all(it in told for it in ["One.", ".env", DENIED, "Two.", "`wipe` is not declared"])
    assert told.count('"call_1_0"') == told.count('"call_2_0"') == 2
    first, second, third = requests_in(project, 3)
    assert (second["follows"], third["follows"]) == (first["request"], second["request"])
    assert len({it["session"] for it in (first, second, third)}) == 1

    # The client's history lacks the stopped calls, so the model is reminded of them.
    later = HELLO + exchange(api, "call_3_0", "read", {"path": "a.txt"}, "Lunch is at noon.")
    for _ in range(2):
        ask(server, api, streamed, **{"input" if api == "responses" else "messages": later})
    told = json.dumps(history(provider.seen[3]))
    assert all(it in told for it in ["Lunch is at noon.", DENIED, "`wipe`"])
    assert provider.seen[4].raw == provider.seen[3].raw


def test_a_typed_answer_parses_and_its_cost_is_of_both_turns(provider, serve):
    class Summary(BaseModel):
        summary: str

    client = serve(POLICY).openai().chat.completions
    provider.script = [Turn("Let me look.", calls=[SECRET_READ]), Turn('{"summary": "none"}')] * 2
    with client.stream(**REQUESTS["chat/completions"], response_format=Summary) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == Summary(summary="none")
    reply = client.with_raw_response.parse(**REQUESTS["chat/completions"], response_format=Summary)
    assert reply.parse().choices[0].message.parsed == Summary(summary="none")
    assert (reply.headers["x-parchin-cost-usd"], reply.headers["x-parchin-turns"]) == (
        "0.0009",
        "2",
    )


@each_form
@each_api
def test_a_model_that_insists_is_asked_only_so_often(provider, serve, api, streamed):
    server = serve(POLICY)
    provider.answer = lambda _: Turn(calls=[SECRET_READ])
    named = {"type": "tool" if api == "messages" else "function", "name": "read"}
    if api == "chat/completions":
        named = {"type": "function", "function": {"name": "read"}}
    got = ask(server, api, streamed, tools=offer(api, "read"), tool_choice=named)

    assert got.calls == [] and got.text.count(DENIED) == 1 and got.tokens == (80, 20)
    choices = [seen.body["tool_choice"] for seen in provider.seen[1:]]
    assert [it["type"] if api == "messages" else it for it in choices] == ["auto", "auto", "none"]


def test_a_demand_for_any_tool_stays_while_there_is_another(provider, serve):
    server = serve(POLICY)
    for names, then in [(["read", "post"], "required"), (["read"], "auto")]:
        provider.script = [Turn(calls=[SECRET_READ])]
        server.ask(tools=offer("responses", *names), tool_choice="required")
        assert provider.seen[-1].body["tool_choice"] == then


@each_form
@pytest.mark.parametrize("why", ["budget", "error", "policy"])
def test_without_a_further_turn_the_client_gets_the_reason(provider, serve, why, streamed):
    setting = {"budget": "model_requests = 1", "error": "", "policy": "turns_after_denial = 0"}[why]
    server = serve(f"{POLICY}[session]\n{setting}")
    provider.script = [Turn(calls=[SECRET_READ]), Turn(status=500, raw=b"{}")]
    got = ask(server, "chat/completions", streamed)
    assert got.calls == [] and DENIED in got.text and got.tokens == (20, 5)
    assert len(provider.seen) == (2 if why == "error" else 1)


@each_form
def test_a_reviewer_s_note_gets_a_new_call(project, provider, serve, streamed):
    server, short = serve(POLICY), ("post", '{"text": "Hi."}')
    provider.script = [Turn(calls=[("post", '{"text": "Dear all, hello."}')]), Turn(calls=[short])]
    with ThreadPoolExecutor() as pool:
        got = pool.submit(ask, server, "messages", streamed)
        [first] = wait_until(lambda: project.json("approvals"))
        project.parchin("reject", first["call"], "--message", "make it shorter")
        wait_until(lambda: project.json("approvals"))
        project.approve()
        assert got.result().calls == [short]
    [result] = history(provider.seen[1])[-1]["content"]
    assert result["is_error"] and "make it shorter" in result["content"]


def test_a_rejected_call_is_not_put_to_the_person_again(project, provider, serve):
    server = serve(f"{POLICY}[approvals]\nwait_seconds = 20")
    provider.script = [Turn(calls=[("post", "{}")])] * 2 + [Turn("I may not.")]
    with ThreadPoolExecutor() as pool:
        got = pool.submit(ask, server, "messages", False)
        [waiting] = wait_until(lambda: project.json("approvals"))
        project.parchin("reject", waiting["call"])
        assert got.result().text == "I may not."


def test_an_item_that_ends_after_the_stopped_call_is_still_ended(provider, serve):
    said = {"type": "message", "id": "m1", "role": "assistant", "content": []}
    call = {"type": "function_call", "id": "f1", "call_id": "c1", "name": "wipe", "arguments": "{}"}
    steps = [(step, item) for step in ["added", "done"] for item in [said, call]]
    whole = {"id": "resp_1", "status": "completed", "output": [said, call]}
    provider.script = [
        sse(
            {"type": "response.created", "response": {"id": "resp_1"}},
            *({"type": f"response.output_item.{step}", "item": item} for step, item in steps),
            {"type": "response.completed", "response": whole},
        )
    ]
    events = list(serve(POLICY).openai().responses.create(**REQUESTS["responses"], stream=True))
    done = [it.item.id for it in events if it.type == "response.output_item.done"]
    assert done == [it.id for it in events[-1].response.output] == ["m1", "m2"]


def test_a_call_that_may_run_is_not_kept_back_for_one_that_may_not(provider, serve):
    provider.script = [Turn(calls=[("wipe", "{}"), READ])]
    got = ask(serve(POLICY), "chat/completions", False)
    assert got.calls == [READ] and "`wipe`: parchin denied" in got.text and len(provider.seen) == 1


def test_a_call_that_was_cut_short_is_not_asked_for_again(provider, serve):
    provider.script = [Turn(calls=[("read", '{"pa')], extra={"status": "incomplete"})]
    assert serve(POLICY).ask().json["status"] == "incomplete" and len(provider.seen) == 1


def test_a_client_that_hangs_up_ends_the_further_turn(project, provider, serve):
    server, gone = serve(POLICY), threading.Event()
    provider.script = [Turn(calls=[SECRET_READ]), Turn(midway=lambda: not gone.wait(30))]
    connection = server.open("responses", REQUESTS["responses"] | {"stream": True})
    response = connection.getresponse()
    wait_until(lambda: len(provider.seen) == 2)
    response.close()
    connection.close()
    assert requests_in(project, 2)[1]["error"] == "client_gone"
    gone.set()


@each_form
def test_thinking_goes_back_signed_and_the_client_keeps_what_fits_its_history(
    provider, serve, streamed
):
    def turn(number, last, stop_reason):
        thought = {"type": "thinking", "thinking": f"Hm {number}.", "signature": f"sig{number}"}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant"}
        message |= {"model": "claude-fable-5", "usage": {"input_tokens": 9, "output_tokens": 1}}
        if not streamed:
            return Turn(extra=message | {"content": [thought, last], "stop_reason": stop_reason})
        deltas = [{"type": f"{key}_delta", key: thought[key]} for key in ["thinking", "signature"]]
        empty = thought | {"thinking": "", "signature": ""}
        return sse(
            {"type": "message_start", "message": message | {"content": []}},
            {"type": "content_block_start", "index": 0, "content_block": empty},
            *({"type": "content_block_delta", "index": 0, "delta": it} for it in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "content_block_start", "index": 1, "content_block": last},
            {"type": "content_block_stop", "index": 1},
            {
                "type": "message_delta",
                "delta": {"stop_reason": stop_reason},
                "usage": {"output_tokens": 3},
            },
            {"type": "message_stop"},
        )

    call = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": ".env"}}
    provider.script = [
        turn(1, call, "tool_use"),
        turn(2, {"type": "text", "text": "No."}, "end_turn"),
    ]
    client = serve(POLICY).anthropic().messages
    if streamed:
        with client.stream(**REQUESTS["messages"]) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.create(**REQUESTS["messages"])

    thought = {"type": "thinking", "thinking": "Hm 1.", "signature": "sig1"}
    assert history(provider.seen[1])[1] == {"role": "assistant", "content": [thought, call]}
    assert [it.to_dict() for it in reply.content] == [thought, {"type": "text", "text": "No."}]


def test_what_the_provider_stores_is_not_sent_again_and_what_it_lacks_is(provider, serve):
    server = serve(POLICY)
    thoughts = [{"type": "reasoning", "id": f"rs_{it}", "summary": []} for it in "ab"]
    thoughts[1]["encrypted_content"] = "sealed"

    def follow_up(api="responses", **fields):
        items = list(thoughts) if api == "responses" else None
        provider.script = [Turn(items=items, calls=[SECRET_READ])]
        assert server.ask(api, **fields).status == 200
        return provider.seen[-1].body

    assert [it["type"] for it in follow_up(conversation="c")["input"]] == ["function_call_output"]
    assert [it.get("id") for it in follow_up(store=False)["input"]] == [None, "rs_b", None, None]
    threaded = follow_up("messages", thread={"type": "create"})
    assert threaded["thread"] == {"type": "continue", "previous_message_id": "msg_5"}
    assert [it["role"] for it in threaded["messages"]] == ["user"]


def test_a_stream_s_id_stands_for_its_last_turn(provider, serve):
    client = serve(POLICY).openai().responses
    provider.script = [Turn(calls=[SECRET_READ]), Turn(calls=[READ])]
    named = list(client.create(**REQUESTS["responses"], stream=True))[-1].response.id
    client.retrieve(named)
    assert (named, provider.seen[-1].path) == ("resp_1", "/v1/responses/resp_2")
    result = {"type": "function_call_output", "call_id": "call_2_0", "output": "Noon."}
    client.create(model="gpt-6-astra", previous_response_id=named, input=[result])
    assert provider.seen[-1].body["previous_response_id"] == "resp_2"
    assert [it["call_id"] for it in history(provider.seen[-1])] == ["call_2_0"]
