"""Calls that come with no index, and the tools and calls that are the provider's own."""

import json

import pytest
from support.provider import Turn
from support.proxy import HELLO, REQUESTS

TIDE = "[tools.tide]\neffect = 'read'\n"
SEARCH = {"type": "web_search_20260318", "name": "web_search"}


def call(ident, name, **args):
    function = {"name": name, "arguments": json.dumps(args)}
    return {"id": ident, "type": "function", "function": function}


@pytest.mark.parametrize("index", [{}, {"index": 0}])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_each_call_is_judged_by_itself_without_an_index(provider, serve, index, is_streamed):
    calls = [call("a", "tide", town="Ayr"), call("b", "wipe"), call("c", "tide", town="Rye")]
    reply = {"id": "r", "model": "gpt-6-astra", "created": 1, "object": "chat.completion.chunk"}

    def calls_that_arrive(calls):
        calls = [it | index for it in calls]
        message, end = {"role": "assistant"}, {"index": 0, "finish_reason": "tool_calls"}
        if not is_streamed:
            choice = end | {"message": message | {"tool_calls": calls}}
            provider.answer = lambda _: Turn(extra={"choices": [choice]})
            final = completions.create(**REQUESTS["chat/completions"])
        else:
            choices = [{"index": 0, "delta": message | {"tool_calls": [it]}} for it in calls]
            chunks = [reply | {"choices": [it]} for it in [*choices, end | {"delta": {}}]]
            raw = "".join(f"data: {json.dumps(it)}\n\n" for it in chunks) + "data: [DONE]\n\n"
            headers = {"content-type": "text/event-stream"}
            provider.answer = lambda _: Turn(raw=raw.encode(), headers=headers)
            with completions.stream(**REQUESTS["chat/completions"]) as stream:
                final = stream.get_final_completion()
        arrived = final.choices[0].message.tool_calls
        return [(it.function.name, json.loads(it.function.arguments)) for it in arrived]

    completions = serve(TIDE).openai().chat.completions
    allowed = [("tide", {"town": "Ayr"}), ("tide", {"town": "Rye"})]
    assert calls_that_arrive(calls[::2]) == allowed
    assert calls_that_arrive([it | {"id": ""} for it in calls[::2]]) == allowed
    assert calls_that_arrive([it | {"id": it["id"] * 2} for it in calls]) == allowed


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_the_provider_ran_is_not_the_client_s(provider, serve, stream):
    def kinds(server, *items):
        items = [{"id": f"i{at}", "call_id": f"c{at}"} | item for at, item in enumerate(items)]
        provider.script = [Turn(items=items)]
        reply = server.openai().responses.create(**REQUESTS["responses"], stream=stream)
        return [item.type for item in (list(reply)[-1].response if stream else reply).output]

    container = {"type": "container_reference", "container_id": "c"}
    ran = [
        {"type": "clock_call"},
        {"type": "clock_call_output"},
        {"type": "video_read_call", "execution": "server", "file_id": "f"},
        {"type": "tool_search_call", "execution": "server", "arguments": {}},
        {"type": "shell_call", "environment": container, "action": {"commands": ["ls"]}},
    ]
    server = serve()
    assert kinds(server, *ran) == [item["type"] for item in ran]

    read = {"type": "video_read_call", "execution": "client", "video_id": "v"}
    posing = {"type": "function_call", "execution": "server", "name": "wipe", "arguments": "{}"}
    assert set(kinds(server, read, posing)) == {"message"}
    declared = serve("[tools.video_read]\neffect = 'read'")
    assert kinds(declared, read | {"call_id": "new"}) == ["video_read_call"]


def test_a_tool_that_is_taken_out_is_named_in_the_reply(provider, serve):
    def ask(server, *tools):
        responses = server.openai().responses.with_raw_response
        reply = responses.create(**REQUESTS["responses"], tools=list(tools))
        return reply.headers.get("x-parchin-tools-removed"), provider.seen[-1].body["tools"]

    clock, video = {"type": "clock"}, {"type": "video_read", "execution": "server"}
    own = video | {"execution": "client"}
    assert ask(serve(), clock, video, own) == ("clock, video_read", [own])
    any_tool = "[tools.'*']\neffect = 'read'"
    assert ask(serve(any_tool), clock, video) == (None, [clock, video])
    assert ask(serve(f"session.usd = 1\n{any_tool}"), video) == ("video_read", [])


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_tool_defined_inline_counts_like_one_in_tools(provider, serve, is_compacted):
    def addition(definition):
        tool = {"type": "tool_definition", "definition": definition}
        return {"type": "tool_addition", "tool": tool}

    def sent(server, *changes):
        message = {"role": "system", "content": list(changes)}
        if is_compacted:
            block = {"type": "compaction", "content": "So far.", "tool_changes": list(changes)}
            message = {"role": "assistant", "content": [block]}
        request = REQUESTS["messages"] | {"messages": [*HELLO, message, *HELLO]}
        reply = server.anthropic().beta.messages.with_raw_response.create(**request)
        blocks = provider.seen[-1].body["messages"][1]["content"]
        blocks = blocks[0]["tool_changes"] if is_compacted else blocks
        removed = reply.headers.get("x-parchin-tools-removed")
        return removed, [block for block in blocks if block["type"] != "text"]

    own = addition({"name": "tide", "input_schema": {"type": "object"}})
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "web_search"}}
    assert sent(serve(), addition(SEARCH), own, removal) == ("web_search", [own])

    stated = "[tools.web_search]\neffect = 'read'\nresult_tokens = 12_000"
    limited = addition(SEARCH | {"max_uses": 1})
    assert sent(serve(f"session.usd = 2\n{stated}"), addition(SEARCH), own) == (
        None,
        [limited, own],
    )
