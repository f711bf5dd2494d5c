"""The model proxy, with the official SDKs and with raw HTTP."""

import gzip
import http.client
import json
import socket
import threading
import zlib

import anthropic
import openai
import pytest
import zstandard
from support.provider import Turn, Usage
from support.proxy import HELLO, KEY, REQUESTS, requests_in, stored_bytes

WORKED_EXAMPLE = Usage(input=24_000, read=15_000, write=3_000, output=1_500)


def test_each_sdk_prices_streamed_and_plain_calls_alike(project, provider, serve):
    server = serve()
    provider.answer = lambda _: Turn(usage=WORKED_EXAMPLE)
    client, claude = server.openai(), server.anthropic()
    responses, chat, messages = REQUESTS.values()

    plain = client.responses.with_raw_response.create(**responses)
    assert plain.headers["x-parchin-cost-usd"] == "0.1875"
    texts = [
        plain.parse().output_text,
        client.chat.completions.create(**chat).choices[0].message.content,
        claude.messages.create(**messages).content[0].text,
        list(client.responses.create(**responses, stream=True))[-1].response.output_text,
        # Every chunk has a choice: the usage that parchin asked for is kept from the client.
        "".join(
            chunk.choices[0].delta.content or ""
            for chunk in client.chat.completions.create(**chat, stream=True)
        ),
    ]
    with claude.messages.stream(**messages) as stream:
        texts.append(stream.get_final_text())

    assert texts == ["Hello there."] * 6
    assert [(r["usd"], r["basis"]) for r in requests_in(project)] == [("0.1875", "exact")] * 6
    assert project.json("cost")["usd"] == "1.125"
    assert project.json("log", "verify")["ok"]


def test_a_client_that_asks_for_streamed_usage_gets_it(serve):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = serve().openai().chat.completions.create(**REQUESTS["chat/completions"], **options)
    assert list(chunks)[-1].usage.prompt_tokens == 20


def test_an_allowed_request_and_its_reply_are_unchanged(provider, serve):
    body = (
        b'{ "model":"gpt-6-luna", "new":[1.10, 123456789012345678901234567890], "input":"\\u00e9"}'
    )
    answer = b'{"usage": {"input_tokens":9, "output_tokens":1},  "novel": 1.50}'
    provider.script = [Turn(raw=answer, headers={"x-request-id": "r1"})]
    headers = {"openai-beta": "next=1", "x-novel": "kept", "x-parchin-session": "s"}

    reply = serve("[session]\nusd = 5").send("responses?api-version=2", body, headers)

    [seen] = provider.seen
    assert (seen.raw, seen.path) == (body, "/v1/responses?api-version=2")
    assert (seen.headers["openai-beta"], seen.headers["x-novel"]) == ("next=1", "kept")
    assert seen.headers["authorization"] == f"Bearer {KEY}"
    assert "x-parchin-session" not in seen.headers
    assert (reply.raw, reply.headers["x-request-id"]) == (answer, "r1")


@pytest.mark.parametrize("api", REQUESTS)
def test_a_chunk_arrives_while_the_provider_is_still_writing(provider, serve, api):
    read = threading.Event()
    provider.script = [Turn(midway=lambda: not read.wait(30))]
    response = serve().open(api, REQUESTS[api] | {"stream": True}).getresponse()
    while b"Hello there." not in response.readline():
        pass
    read.set()
    assert response.read().endswith(b"\n\n")


@pytest.mark.parametrize("api", REQUESTS)
def test_a_broken_stream_breaks_for_the_client_and_is_estimated(project, provider, serve, api):
    provider.script = [Turn(midway=lambda: True)]
    with pytest.raises(http.client.IncompleteRead):
        serve().ask(api, stream=True)
    [record] = requests_in(project)
    assert (record["basis"], record["note"]) == ("estimate", "the stream was cut")
    assert float(record["usd"]) > 0


def test_a_client_that_hangs_up_is_still_charged(project, provider, serve):
    server, gone = serve(), threading.Event()
    provider.script = [Turn(midway=lambda: not gone.wait(30))]
    connection = server.open("responses", REQUESTS["responses"] | {"stream": True})
    response = connection.getresponse()
    response.readline()
    response.close()
    connection.close()
    [cut] = requests_in(project, 1)
    gone.set()
    assert (cut["error"], cut["basis"]) == ("client_gone", "estimate")

    arrived, gone = threading.Event(), threading.Event()
    provider.answer = lambda _: (arrived.set(), gone.wait(30), Turn(usage=WORKED_EXAMPLE))[-1]
    connection = server.open("responses", REQUESTS["responses"])
    assert arrived.wait(30)
    connection.close()
    gone.set()
    assert requests_in(project, 2)[1]["usd"] == "0.1875"


@pytest.mark.parametrize("usage", [None, Usage(input=10, read=11), Usage(input=0, output=0)])
def test_a_missing_or_impossible_usage_is_marked(project, provider, serve, usage):
    provider.script = [Turn(usage=usage)]
    reply = serve().ask()
    assert (reply.status, reply.headers["x-parchin-cost-basis"]) == (200, "estimate")
    report = project.json("cost")
    assert report["estimated"] == 1 and float(report["usd"]) > 0


def test_a_provider_s_error_passes_as_it_came_and_costs_nothing(project, provider, serve):
    body = b'{"error": {"message": "slow down, PRIVATE"}}'
    provider.script = [Turn(status=429, raw=body, headers={"retry-after": "7"})]
    reply = serve().ask(stream=True)
    assert (reply.status, reply.raw, reply.headers["retry-after"]) == (429, body, "7")
    assert [(r["status"], r["usd"]) for r in requests_in(project)] == [(429, "0")]
    assert b"PRIVATE" not in stored_bytes(project)


def test_an_unreachable_provider_is_a_502_that_costs_nothing(project, serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = serve(f"providers.down.base_url = 'http://127.0.0.1:{closed.getsockname()[1]}'")
        reply = server.send("/providers/down/v1/responses", REQUESTS["responses"])
    assert reply.status == 502 and "`down` cannot be reached" in reply.message
    assert project.json("cost")["usd"] == "0"


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress)],
)
def test_compressed_bodies_are_read_within_a_limit(provider, serve, encoding, compress):
    server, headers = serve(), {"content-encoding": encoding}
    bomb = server.send("responses", compress(b" " * (65 << 20)), headers)
    assert (bomb.status, server.send("responses", b"junk", headers).status) == (413, 400)
    assert not provider.seen

    provider.script = [Turn(usage=WORKED_EXAMPLE, gzip=True)]
    reply = server.send("responses", compress(json.dumps(REQUESTS["responses"]).encode()), headers)
    assert provider.seen[0].body == REQUESTS["responses"]
    assert (reply.headers["x-parchin-cost-usd"], reply.json["id"]) == ("0.1875", "resp_1")


def test_a_reply_that_decompresses_past_the_limit_is_refused(provider, serve):
    provider.script = [Turn(raw=b" " * (65 << 20), gzip=True)]
    assert serve().ask().status == 502


def test_what_cannot_be_judged_is_not_sent(provider, serve):
    server = serve("[session]\nusd = 5")
    bodies = [b"", b"[]", b"{}", b"\xff", b'{"model":"a","model":"gpt-6-luna"}', b"[" * 1000]
    assert {server.send("responses", body).status for body in bodies} == {400}
    for path in ["files/../responses", "%72esponses", "files/%2e%2e/responses"]:
        assert server.send(path, REQUESTS["responses"]).status == 400
    upgrade = {"connection": "upgrade", "upgrade": "websocket"}
    assert server.send("responses", None, upgrade).status == 426
    assert not provider.seen
    assert server.send("responses/", REQUESTS["responses"]).headers["x-parchin-cost-usd"]


def test_a_continued_response_stays_in_its_session(project, serve):
    server = serve()
    first = server.ask(session="mine").json["id"]
    server.ask(session=None, previous_response_id=first)
    server.ask(session=None, previous_response_id=first, key="sk-someone-else")
    mine, continued, other = (record["session"] for record in requests_in(project))
    assert mine == continued == "mine" and other.startswith("key-")


def test_a_background_response_is_settled_once_when_it_is_fetched(project, provider, serve):
    server, done = serve(), {"id": "resp_1", "model": "gpt-6-astra", "service_tier": "default"}
    provider.script = [Turn(usage=None, extra={"status": "queued"})]
    provider.answer = lambda _: Turn(usage=WORKED_EXAMPLE, extra=done)
    server.ask(background=True, background_options={"completion_window": "8h"})
    assert project.json("cost")["estimated"] == 1

    assert server.send("responses/resp_1").headers["x-parchin-cost-usd"] == "0.1125"
    assert server.send("responses/resp_1").status == 200
    report = project.json("cost")
    assert (report["usd"], report["requests"], report["estimated"]) == ("0.1125", 1, 0)


def test_flex_backs_off_for_nothing_and_then_falls_back(project, provider, serve):
    server = serve(settings="flex = true")
    busy = b'{"error": {"message": "Resource Unavailable", "code": "resource_unavailable"}}'
    no_capacity = Turn(status=429, raw=busy, headers={"retry-after": "0"})
    provider.answer = lambda _: Turn(usage=WORKED_EXAMPLE)

    provider.script = [no_capacity]
    assert server.ask().headers["x-parchin-cost-usd"] == "0.09375"
    provider.script = [no_capacity] * 4
    assert server.ask().headers["x-parchin-cost-usd"] == "0.1875"
    provider.script = [Turn(status=429, raw=b'{"error": {"code": "insufficient_quota"}}')]
    assert server.ask().status == 429
    server.ask(model="gpt-4o")

    tiers = [seen.body.get("service_tier") for seen in provider.seen]
    assert tiers == ["flex"] * 6 + [None, "flex", None]
    assert len(requests_in(project)) == 4


def test_a_held_key_is_lent_only_for_a_live_token_with_the_scope(project, provider, serve):
    project.env["REAL_KEY"] = "sk-real-key-held-by-parchin"
    server = serve(settings="api_key_env = 'REAL_KEY'")
    token = project.parchin("token", "create", "ci", "--scope", "model.openai").stdout.strip()

    with pytest.raises(openai.AuthenticationError):
        server.openai().responses.create(**REQUESTS["responses"])
    with pytest.raises(anthropic.BadRequestError, match=r"model\.anthropic"):
        server.anthropic(token).messages.create(**REQUESTS["messages"])
    assert server.send("models", None, {"anthropic-version": "1"}, token).status == 400
    assert server.send("organization/users", key=token).status == 403
    assert not provider.seen

    assert server.ask(key=token).headers["x-parchin-session"] == "ci/s"
    assert provider.seen[0].headers["authorization"] == "Bearer sk-real-key-held-by-parchin"
    project.parchin("token", "revoke", "ci")
    assert server.ask(key=token).status == 401
    assert len(provider.seen) == 1
    assert token.encode() not in stored_bytes(project)
    assert b"sk-real-key" not in stored_bytes(project)


def test_anthropic_gets_a_held_key_where_its_version_wants_it(project, provider, serve):
    project.env["REAL_KEY"] = "real"
    server = serve("", "--no-auth", settings="api_key_env = 'REAL_KEY'")
    for version in ["2023-06-01", "2026-10-21"]:
        server.send("messages", REQUESTS["messages"], {"anthropic-version": version})
    keys = [(s.headers.get("x-api-key"), s.headers.get("authorization")) for s in provider.seen]
    assert keys == [("real", None), (None, "Bearer real")]


def test_a_web_page_cannot_reach_the_server(provider, serve):
    server = serve("", "--allow-origin", "https://app.example")

    def status(**headers):
        return server.send("responses", REQUESTS["responses"], headers).status

    assert status(host="rebound.example") == status(origin="https://page.example") == 403
    assert status(origin="null") == status(origin="http://127.0.0.1:1") == 403
    assert not provider.seen
    assert status(host="localhost:1") == status(origin="https://app.example") == 200


def test_an_exposed_server_wants_a_token_for_everything(project, provider, serve):
    refused = project.parchin("serve", "--listen", "192.0.2.1:1", status=2)
    assert "--behind-tls-proxy" in refused.stderr
    server = serve("", "--behind-tls-proxy")
    assert server.ask().status == server.send("/metrics").status == 401
    assert server.send("logs", b"").status == 401
    assert not provider.seen

    token = project.json("token", "create")["token"]
    assert server.send("responses", REQUESTS["responses"], {"x-parchin-token": token}).status == 200
    assert server.ask(key=token).status == 200
    assert [s.headers.get("authorization") for s in provider.seen] == [f"Bearer {KEY}", None]
    assert token not in str(provider.seen)


@pytest.mark.sqlite
def test_no_prompt_reply_or_key_reaches_the_disk(project, provider, serve):
    server = serve("[session]\nusd = 1")
    provider.answer = lambda _: Turn(text="PRIVATE reply")
    messages = [{"role": "system", "content": "PRIVATE orders"}, *HELLO]
    for stream in [False, True]:
        assert server.ask("chat/completions", messages=messages, stream=stream).status == 200
    assert server.ask("chat/completions", messages=messages, model="unlisted").status == 400
    written = stored_bytes(project) + server.log.read_bytes()
    assert b"gpt-6-astra" in written
    assert b"PRIVATE" not in written and KEY.encode() not in written
