"""Hard budgets on model requests."""

import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import openai
import pytest
from support import wait_until
from support.provider import Turn, Usage
from support.proxy import REQUESTS, requests_in

INPUT = 14
ANY_TOOL = "[tools.'*']\neffect = 'read'"


def to_the_cap(seen):
    return Turn(usage=Usage(input=INPUT, output=seen.body["max_output_tokens"]))


def billed(provider):
    """What gpt-6-astra would bill for every request that reached it, each written to its cap."""
    caps = (seen.body["max_output_tokens"] for seen in provider.seen)
    return sum(Decimal(INPUT * 10 + cap * 50) for cap in caps) / 1_000_000


def spend_until_refused(server, cap):
    try:
        while (reply := server.ask(**cap)).status == 200:
            pass
    except (OSError, http.client.HTTPException):
        return "killed"
    return reply.json["error"]["code"]


@pytest.mark.parametrize("cap", [{"max_output_tokens": 20}, {"max_output_tokens": 300}, {}])
def test_32_requests_and_a_kill_use_a_cap_and_never_pass_it(project, provider, serve, cap):
    first, second = serve("[session]\nusd = 0.05"), serve("[session]\nusd = 0.05")
    killed = threading.Event()
    provider.answer = lambda seen: (killed.wait(60), to_the_cap(seen))[-1]

    with ThreadPoolExecutor(96) as pool:
        doomed = [pool.submit(spend_until_refused, first, cap) for _ in range(16)]
        wait_until(lambda: provider.seen)
        others = [pool.submit(spend_until_refused, second, cap) for _ in range(16)]
        time.sleep(0.5)
        first.kill()
        killed.set()
        restarted = serve("[session]\nusd = 0.05")
        others += [pool.submit(spend_until_refused, restarted, cap) for _ in range(16)]
        assert {future.result() for future in doomed} == {"killed"}
        assert {future.result() for future in others} == {"parchin_budget"}

    report = project.json("cost")
    assert Decimal("0.04") <= billed(provider) <= Decimal(report["usd"]) <= Decimal("0.05")
    assert report["estimated"] > 0 and report["held_usd"] == "0"
    assert project.json("log", "verify")["ok"]


def test_requests_wait_for_holds_and_are_not_locked_out(provider, serve):
    server = serve("[session]\nusd = 0.05")
    provider.answer = lambda _: (time.sleep(0.02), Turn())[-1]
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda _: server.ask(max_output_tokens=600), range(32)))
    assert {reply.status for reply in replies} == {200}
    assert {seen.body["max_output_tokens"] for seen in provider.seen} == {600}


def test_a_slow_request_keeps_its_hold(project, provider, serve):
    provider.answer = lambda _: (time.sleep(7), Turn())[-1]
    server = serve("[session]\nusd = 1")
    connection = server.open("responses", REQUESTS["responses"])
    time.sleep(6)
    project.json("cost")
    assert connection.getresponse().status == 200
    assert [record["basis"] for record in requests_in(project)] == ["exact"]


@pytest.mark.both_stores
def test_the_cap_is_lowered_and_then_each_sdk_is_refused_once(project, provider, serve):
    server = serve("[session]\nusd = 0.05")
    provider.answer = to_the_cap
    reply = server.ask(session=None, max_output_tokens=5000)
    assert 980 < int(reply.headers["x-parchin-output-cap"]) < 1000

    with pytest.raises(openai.BadRequestError, match=r"budget of \$0\.05.*\$0\.00 held") as refusal:
        server.openai().responses.create(**REQUESTS["responses"])
    assert refusal.value.response.headers["x-should-retry"] == "false"
    with pytest.raises(anthropic.BadRequestError) as refusal:
        server.anthropic().messages.create(**REQUESTS["messages"])
    assert refusal.value.body["type"] == "error"
    assert len(provider.seen) == 1
    assert [r["rule"] for r in project.json("log", "--verdict", "deny")] == ["session.usd"] * 2

    project.parchin("session", "extend", reply.headers["x-parchin-session"])
    assert server.ask(session=None).status == 200
    assert server.ask(session=None).status == 400
    project.parchin("session", "reset", reply.headers["x-parchin-session"])
    assert server.ask(session=None).status == 200


def test_a_new_session_does_not_reset_a_caller_s_day(provider, serve):
    server = serve("[daily]\nmodel_requests = 2")
    assert [server.ask(session=name).status for name in "abc"] == [200, 200, 400]
    assert "daily.model_requests" in server.ask(session="d").message
    assert server.ask(key="sk-another-caller").status == 200
    assert len(provider.seen) == 3


def test_tokens_bind_a_model_with_no_price(project, provider, serve):
    server = serve("[session]\nmodel_tokens = 1000")
    provider.answer = to_the_cap
    assert server.send("completions", {"model": "mystery"}).status == 400
    assert [server.ask(model="mystery").status for _ in range(2)] == [200, 400]
    report = project.json("cost", status=1)
    assert report["unpriced"] == 1
    assert 950 < report["usage"]["input"] + report["usage"]["output"] <= 1000


def test_what_has_no_price_is_refused_only_under_a_dollar_cap(provider, serve):
    def statuses(server):
        return [
            server.ask(model="mystery").status,
            server.ask(service_tier="scale").status,
            server.ask(model="gpt-6.2-cyber", input="word " * 2000, **long_lived).status,
            server.ask(tools=[{"type": "image_generation"}]).status,
            server.send("audio/speech", {"input": "Hello."}).status,
        ]

    long_lived = {"prompt_cache_options": {"ttl": "12h"}}
    capped = serve(f"[session]\nusd = 5\n[prices.'llama*']\nfree = true\n{ANY_TOOL}")
    assert statuses(capped) == [400] * 5
    assert '[prices."mystery"]' in capped.ask(model="mystery").message
    assert not provider.seen

    assert capped.ask(model="llama3").headers["x-parchin-cost-usd"] == "0"
    assert "max_output_tokens" not in provider.seen[0].body
    assert capped.send("models").status == 200
    assert statuses(serve()) == [200] * 5
    assert "x-parchin-cost-usd" not in serve().ask(model="mystery").headers


def test_a_free_provider_is_bound_by_no_dollar_cap(provider, serve):
    request = REQUESTS["responses"] | {"model": "mystery", "tools": [{"type": "web_search"}]}
    reply = serve(f"[session]\nusd = 0\n{ANY_TOOL}", settings="free = true").send(
        "responses", request
    )
    assert (reply.headers["x-parchin-cost-usd"], provider.seen[0].body) == ("0", request)


def test_compaction_and_embeddings_are_metered_under_a_cap(provider, serve):
    short = serve("[session]\nusd = 5").send("responses/compact", REQUESTS["responses"])
    assert "needs $6.4" in short.message, "it takes no cap, so the longest reply is held"
    server = serve("[session]\nusd = 10")
    compacted = server.send("responses/compact", REQUESTS["responses"])
    assert provider.seen[0].body == REQUESTS["responses"]
    provider.script = [Turn(raw=b'{"object": "list", "usage": {"prompt_tokens": 1000}}')]
    embedded = server.send("embeddings", {"model": "text-embedding-3-small", "input": ["a"]})
    costs = [reply.headers["x-parchin-cost-usd"] for reply in (compacted, embedded)]
    assert costs == ["0.00045", "0.00002"]


def test_a_continued_conversation_is_held_for(provider, serve):
    server = serve("[session]\nusd = 2")
    provider.script = [Turn(usage=Usage(input=100_000))]
    first = server.ask().json["id"]
    assert "needs $1.25" in server.ask(previous_response_id=first).message
    assert server.ask(input="Something new.").status == 200


def test_the_provider_counts_what_parchin_cannot(provider, serve):
    server = serve("[session]\nusd = 1")
    file = [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]
    provider.script = [Turn(status=404, raw=b"{}"), Turn(raw=b'{"input_tokens": 9000}')]
    assert [server.ask(input=file).status for _ in range(2)] == [400, 200]
    paths = [seen.path for seen in provider.seen]
    assert paths == ["/v1/responses/input_tokens"] * 2 + ["/v1/responses"]


def test_tools_that_the_provider_runs_are_limited_under_a_cap(provider, serve):
    stated = "[tools.web_search]\neffect = 'read'\nresult_tokens = 12_000"
    server = serve(f"[session]\nusd = 1\n{stated}")
    server.ask(tools=[{"type": "web_search"}])
    server.ask("messages", tools=[{"type": "web_search_20260318", "name": "web_search"}])
    assert provider.seen[0].body["max_tool_calls"] == 1
    assert provider.seen[1].body["tools"][0]["max_uses"] == 1


@pytest.mark.parametrize(("usd", "calls"), [(5, 0), (60, 1)])
def test_a_search_that_fills_the_context_window_passes_no_cap(project, provider, serve, usd, calls):
    def flood(seen):
        searches = seen.body["max_tool_calls"] if seen.body["tools"] else 0
        return Turn(usage=Usage(input=INPUT + 1_000_000 * searches))

    provider.answer = flood
    server = serve(f"[session]\nusd = {usd}\n{ANY_TOOL}")
    replies = [server.ask(tools=[{"type": "web_search"}]) for _ in range(4)]
    assert [reply.headers["x-parchin-hosted-calls"] for reply in replies] == [str(calls), *"000"]
    assert 20 * calls < Decimal(project.json("cost")["usd"]) <= usd
    assert server.log.read_text().count("result_tokens") == 1


def test_a_server_that_anthropic_calls_without_limit_is_refused_under_a_cap(provider, serve):
    servers = [{"type": "url", "name": "a", "url": "https://a.example/mcp"}]
    capped = serve(f"[session]\nusd = 5\n{ANY_TOOL}").ask("messages", mcp_servers=servers)
    assert "cannot be metered" in capped.message and not provider.seen
    assert serve(ANY_TOOL).ask("messages", mcp_servers=servers).status == 200
