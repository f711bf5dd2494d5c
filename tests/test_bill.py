"""What a request is charged, whichever provider answers and however it ends."""

import base64
import contextlib
import json
import socket
import sqlite3
import struct
import threading
from decimal import Decimal

import anthropic
import openai
import pytest
from support import wait_until
from support.provider import Turn, Usage
from support.proxy import HELLO, REQUESTS, requests_in

PRICES = "[prices.m]\ninput = 1\ncache_read = 0.1\ncache_write = 2\noutput = 10\ntiers.flex = 0.5\n"
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
SDK_ERRORS = (openai.APIError, anthropic.APIError)


def reasoning(tokens):
    return {"completion_tokens_details": {"reasoning_tokens": tokens}}


def stream_of(*events):
    def framed(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    raw = "".join(map(framed, events)).encode()
    return Turn(raw=raw, headers={"content-type": "text/event-stream"})


def create(server, api, **fields):
    """Asks through the API's official SDK, once, and reads a stream to its end."""
    client = server.anthropic() if api == "messages" else server.openai()
    client = client.with_options(max_retries=0)
    endpoint = client.chat.completions if api == "chat/completions" else getattr(client, api)
    reply = endpoint.create(**REQUESTS[api] | fields)
    return list(reply) if fields.get("stream") else reply


def charges(project):
    return [(record["usd"], record["basis"]) for record in requests_in(project)]


USAGES = {
    "reasoning within the output": (reasoning(60), "0.002", "exact"),
    "reasoning beside it": (reasoning(900) | {"total_tokens": 2000}, "0.011", "exact"),
    "a little reasoning beside it": (reasoning(50) | {"total_tokens": 1150}, "0.0025", "exact"),
    "reasoning only in the total": ({"total_tokens": 2000}, "0.011", "estimate"),
    "nothing but reasoning": ({"completion_tokens": None}, "0.002", "estimate"),
    "more reasoning than the total has": (reasoning(900), "0.011", "estimate"),
    "a total that is too low": ({"total_tokens": 900}, "0.002", "estimate"),
    "DeepSeek's hits": (
        {"prompt_cache_hit_tokens": 800, "prompt_cache_miss_tokens": 200},
        "0.00128",
        "exact",
    ),
    "hits and misses that disagree": (
        {"prompt_cache_hit_tokens": 800, "prompt_cache_miss_tokens": 900},
        "0.00128",
        "estimate",
    ),
    "Moonshot's hits": ({"cached_tokens": 800}, "0.00128", "exact"),
    "Mistral's hits": ({"num_cached_tokens": 800}, "0.00128", "exact"),
    "Anthropic's names, within the input": (
        {"cache_read_input_tokens": 800, "cache_creation_input_tokens": 100},
        "0.00138",
        "exact",
    ),
    "Anthropic's names, beside it": (
        {"cache_read_input_tokens": 800, "total_tokens": 1900},
        "0.00208",
        "exact",
    ),
    "Groq's tier": ({"service_tier": "on_demand"}, "0.002", "exact"),
    "Vertex's tier": (
        {"extra_properties": {"google": {"traffic_type": "ON_DEMAND_FLEX"}}},
        "0.001",
        "exact",
    ),
    "OpenRouter's cost": ({"cost": 4.5e-06}, "0.0000045", "exact"),
    "its fee on the caller's own key": (
        {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}},
        "0.021",
        "exact",
    ),
    "Perplexity's cost": ({"cost": {"total_cost": 0.007}}, "0.007", "exact"),
    "xAI's cost": ({"cost_in_usd_ticks": 37_756_000}, "0.0037756", "exact"),
    "a cost that cannot be": ({"cost": -1}, "0.002", "exact"),
}


def test_usage_is_priced_as_each_provider_means_it(project, provider, serve):
    server = serve(PRICES)
    for usage, _, _ in USAGES.values():
        provider.script = [Turn(extra={"usage": COUNTS | usage})] * 2
        create(server, "chat/completions", model="m")
        create(server, "chat/completions", model="m", stream=True)
    expected = {name: (usd, basis) for name, (_, usd, basis) in USAGES.items()}
    found = charges(project)
    assert dict(zip(USAGES, found[::2], strict=True)) == expected
    assert dict(zip(USAGES, found[1::2], strict=True)) == expected


def test_a_stream_may_have_its_usage_in_a_place_of_its_own(project, provider, serve):
    server, last = serve(PRICES), {"index": 0, "delta": {}, "finish_reason": "stop"}
    groq = {"choices": [last], "x_groq": {"usage": COUNTS}}
    for chunk in groq, {"choices": [last | {"usage": COUNTS}]}:
        provider.script = [stream_of(chunk)]
        create(server, "chat/completions", model="m", stream=True)
    assert charges(project) == [("0.002", "exact")] * 2


def test_a_reported_cost_needs_no_price_in_any_api(project, provider, serve):
    server, counts = serve(), {"input_tokens": 9, "output_tokens": 1}
    for api in REQUESTS:
        usage = COUNTS if api == "chat/completions" else counts
        provider.script = [Turn(extra={"usage": usage | {"cost": 0.25}})]
        create(server, api, model="nobody/knows")
    assert charges(project) == [("0.25", "exact")] * 3


def test_reasoning_that_only_the_total_counts_fills_a_cap(project, provider, serve):
    server = serve(f"[session]\nusd = 0.05\n{PRICES}")

    def think(seen):
        total = 10 + seen.body["max_tokens"]
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": total}
        return Turn(extra={"usage": usage})

    provider.answer = think
    with pytest.raises(openai.BadRequestError, match="budget"):
        for _ in range(7):
            create(server, "chat/completions", model="m", max_tokens=1000)
    billed = sum(Decimal(10 + 10 * seen.body["max_tokens"]) for seen in provider.seen) / 10**6
    assert Decimal("0.049") < billed == Decimal(project.json("cost")["usd"]) <= Decimal("0.05")


@pytest.mark.parametrize("api", REQUESTS)
def test_an_error_under_a_status_of_200_costs_nothing(project, provider, serve, api):
    server = serve("[session]\nusd = 5")
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    provider.script = [Turn(raw=json.dumps(error).encode()), stream_of(error)]
    create(server, api)
    with pytest.raises(SDK_ERRORS, match="Overloaded"):
        create(server, api, stream=True)
    assert charges(project) == [("0", "exact")] * 2
    assert [record["error"] for record in requests_in(project)] == ["failed"] * 2


def test_a_response_that_fails_is_charged_only_if_it_had_begun(project, provider, serve):
    server, response = serve(), {"id": "r", "output": [], "usage": None}
    created = {"type": "response.created", "response": response}
    thinking = {"type": "response.output_item.added", "item": {"type": "reasoning"}}
    failed = {"type": "response.failed", "response": response | {"error": {"code": "server_error"}}}
    provider.script = [stream_of(created, failed), stream_of(created, thinking, failed)]
    for _ in range(2):
        create(server, "responses", stream=True)
    nothing, (usd, basis) = charges(project)
    assert nothing == ("0", "exact") and basis == "estimate" and Decimal(usd) > 0


@contextlib.contextmanager
def dropping_server(reads):
    """The address of a provider that calls `reads` with each connection, and then resets it."""

    def drop():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as link:
                    reads(link)
                    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        threading.Thread(target=drop, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_broken_request_is_estimated_by_its_time(project, serve):
    def read_all(link):
        while (data := link.recv(4096)) and not data.endswith(b"}"):
            pass

    with dropping_server(read_all) as url:
        server = serve(f"daily.usd = 5\nproviders.flaky.base_url = '{url}'")
        client = anthropic.Anthropic(base_url=f"{server.url}/providers/flaky", api_key="k")
        for _ in range(10):
            with pytest.raises(anthropic.InternalServerError, match="broke off"):
                client.with_options(max_retries=0, timeout=60).messages.create(
                    model="claude-opus-5", max_tokens=32_000, messages=HELLO
                )
    for record in requests_in(project, 10):
        assert record["basis"] == "estimate" and record["usage"]["input"] > 0
        assert record["usage"]["output"] == 250 * (record["ms"] // 1000 + 1)


def test_a_request_of_which_only_a_part_was_sent_costs_nothing(project, serve):
    with dropping_server(lambda link: link.recv(100)) as url:
        server = serve(f"providers.flaky.base_url = '{url}'")
        client = openai.OpenAI(base_url=f"{server.url}/providers/flaky/v1", api_key="k")
        with pytest.raises(openai.InternalServerError, match="broke off"):
            client.with_options(max_retries=0).responses.create(
                **REQUESTS["responses"], extra_body={"padding": "a" * (12 << 20)}
            )
    assert charges(project) == [("0", "exact")]


@pytest.mark.sqlite
@pytest.mark.parametrize("calls", [[], [("look", "{}")]])
@pytest.mark.parametrize("is_killed", [False, True])
def test_usage_outlasts_an_outage_of_the_store(project, provider, serve, calls, is_killed):
    def sql(statement):
        with contextlib.closing(sqlite3.connect(project.state / "parchin.db")) as database:
            database.execute(statement)

    def fail_and_answer(_):
        sql(
            "CREATE TRIGGER down BEFORE INSERT ON model_requests BEGIN SELECT raise(FAIL, 'x'); END"
        )
        return Turn(usage=Usage(input=1000, output=100), calls=calls)

    server = serve("session.usd = 5\ntools.look.effect = 'read'")
    provider.answer = fail_and_answer
    assert not create(server, "chat/completions").choices[0].message.tool_calls
    [kept] = project.state.glob("unsettled/*/*")
    copy = kept.read_bytes()
    if is_killed:
        server.kill()
    sql("DROP TRIGGER down")
    if not is_killed:
        wait_until(lambda: not kept.exists())
    for _ in range(2):
        report = project.json("cost")
        assert (report["usd"], report["held_usd"], report["estimated"]) == ("0.015", "0", 0)
        assert not kept.exists()
        # As if the process had ended between its commit and the removal.
        kept.write_bytes(copy)
    assert project.json("log", "verify")["ok"]


def test_usage_outlasts_a_crash_of_the_database(project, provider, serve, postgres):
    postgres.serve(project)
    server = serve("session.usd = 5")
    provider.answer = lambda _: (postgres.crash(), Turn(usage=Usage(input=1000, output=100)))[-1]
    try:
        assert create(server, "responses").output_text == "Hello there."
    finally:
        postgres.start()
    assert [(it["usd"], it["basis"]) for it in requests_in(project, 1)][-1] == ("0.015", "exact")
    assert project.json("cost")["usd"] == "0.015"


def images(api, side):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, side)
    data = base64.b64encode(header).decode()
    url = f"data:image/png;base64,{data}"
    source = {"type": "base64", "media_type": "image/png", "data": data}
    part = {
        "responses": {"type": "input_image", "image_url": url, "detail": "high"},
        "chat/completions": {"type": "image_url", "image_url": {"url": url}},
        "messages": {"type": "image", "source": source},
    }[api]
    return {
        "input" if api == "responses" else "messages": [{"role": "user", "content": [part] * 20}]
    }


@pytest.mark.parametrize("api", REQUESTS)
def test_images_are_held_for_by_their_size(provider, serve, api):
    server = serve("[session]\nusd = 0.1")
    create(server, api, **images(api, 1))
    with pytest.raises(SDK_ERRORS, match="budget"):
        create(server, api, **images(api, 1000))
    assert len(provider.seen) == 1
