"""`parchin cost` and `parchin cache`."""

import csv
import json

import pytest
from support.provider import Turn, Usage, reply
from support.proxy import HELLO

WORKED_EXAMPLE = Usage(input=24_000, read=15_000, write=3_000, output=1_500)


def saved(api, model, usage, **extra):
    return reply(f"/{api}", {"model": model}, Turn(usage=usage, extra=extra), 1)


def cost(project, *replies, options=(), status=0):
    file = project.write("replies.jsonl", "\n".join(map(json.dumps, replies)))
    return project.json("cost", file, *options, status=status)


def test_the_worked_examples(project):
    for model, usd in [("gpt-6-astra", "0.1875"), ("gpt-6-luna", "0.001875")]:
        for api in ["responses", "chat/completions"]:
            assert cost(project, saved(api, model, WORKED_EXAMPLE))["usd"] == usd
    long_lived = Usage(input=12_000, read=4_000, write=3_000, long_write=4_000, output=0)
    assert cost(project, saved("responses", "gpt-6.1-terra", long_lived))["usd"] == "0.01495"


def test_a_reply_is_priced_as_of_its_own_day(project):
    sale = saved("responses", "gpt-5.6-sol", Usage(input=100_000, output=0), created_at=1790000000)
    assert cost(project, sale)["usd"] == "0.4"
    assert cost(project, sale, options=["--date", "2026-12-01"])["usd"] == "0.5"
    assert cost(project, sale, options=["--tier", "background_2h"])["usd"] == "0.28"


def test_what_has_no_price_or_no_usage_is_a_finding(project):
    replies = [
        saved("responses", "gpt-6-astra", WORKED_EXAMPLE),
        saved("responses", "mystery", Usage(input=1000, output=0)),
        saved("responses", "gpt-6-astra", None),
    ]
    report = cost(project, *replies, status=1)
    assert (report["usd"], report["unpriced"], len(report["notes"])) == ("0.1875", 2, 2)
    policy = project.policy("[prices.mystery]\ninput = 2\noutput = 4")
    assert cost(project, *replies[:2], options=policy)["usd"] == "0.1895"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_costs_the_same(project, encoding):
    text = json.dumps(saved("responses", "gpt-6-astra", WORKED_EXAMPLE), indent=2) + "\n\n"
    (project.path / "r.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert project.json("cost", "r.json")["usd"] == "0.1875"
    assert project.json("cost", "-", input=text)["usd"] == "0.1875"


def test_a_file_that_is_not_replies_is_named(project):
    for text, cause in [("", "no reply"), ('{"a": 1}', "line 1 is not"), ("{", "not JSON")]:
        assert cause in project.parchin("cost", project.write("r", text), status=2).stderr


def test_reports_by_session_model_tool_and_day(project, provider, serve):
    server = serve()
    provider.answer = lambda _: Turn(usage=WORKED_EXAMPLE)
    call = {"type": "function_call", "call_id": "c", "name": "search", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "word " * 2000}
    server.ask(session="=1+1", input=[call, result])
    server.ask(session="b", model="gpt-6-luna")

    def rows(by):
        return {row["name"]: row["usd"] for row in project.json("cost", "--by", by)["rows"]}

    assert rows("session") == {"=1+1": "0.1875", "b": "0.001875"}
    assert rows("model") == {"gpt-6-astra": "0.1875", "gpt-6-luna": "0.001875"}
    assert list(rows("day").values()) == ["0.189375"]
    assert 0.11 < float(rows("tool")["search"]) < 0.1125
    total = project.json("cost")
    assert (total["usd_per_run"], total["usd_per_1000_runs"]) == ("0.0946875", "94.6875")
    assert (total["cache_hit_rate"], total["cache_saved_usd"]) == (0.625, "0.128775")
    first, _ = csv.DictReader(project.parchin("cost", "--csv").stdout.splitlines())
    assert (first["name"], first["usd"], first["cache_read"]) == ("'=1+1", "0.1875", "15000")
    assert "$94.6875 for a thousand" in project.parchin("cost").stdout
    project.parchin("cost", "--session", "nobody", status=2)


def test_an_estimate_compares_models_and_tiers(project):
    counts = ["--input", "24,000", "--cached", "15k", "--cache-write", "3000", "--output", "1500"]
    rows = project.json("cost", "estimate", *counts, "--model", "gpt-6-astra,gpt-6-luna")
    costs = {(row["model"], row["tier"]): row["usd"] for row in rows}
    assert costs["gpt-6-astra", "standard"] == "0.1875"
    assert costs["gpt-6-luna", "flex"] == rows[0]["usd"] == "0.0009375"
    project.parchin("cost", "estimate", "--input", "1", "--cached", "2", "--output", "1", status=2)


ORDERS = "Follow the house rules. " * 1000
TOOLS = [{"type": "function", "name": name, "parameters": {}} for name in ["read", "write"]]


def test_each_cache_miss_is_explained_without_stored_text(project, provider, serve):
    server, history = serve(), list(HELLO)

    def turn(read, tools=TOOLS, day="Monday 28"):
        history.extend([{"role": "assistant", "content": "Hi."}, *HELLO])
        provider.script = [Turn(usage=Usage(input=5_000, read=read, write=5_000 - read))]
        server.ask(instructions=f"Today is {day}. {ORDERS}", tools=tools, input=history)

    turn(0)
    turn(4_990)
    assert project.json("cache")["findings"] == []
    turn(0, day="Tuesday 29")
    turn(0, TOOLS[::-1], "Tuesday 29")
    turn(0, TOOLS[1:], "Tuesday 29")

    report = project.json("cache", status=1)
    assert [(f["turn"], f["cause"], f["block"]["kind"]) for f in report["findings"]] == [
        (3, "date_in_instructions", "instructions"),
        (4, "tools_reordered", "tool"),
        (5, "tools_changed", "tool"),
    ]
    assert report["findings"][0]["usd"] == "0.0575"
    assert "allowed_tools" in project.parchin("cache", status=1).stdout


def test_an_unread_prewarm_is_priced_as_a_write_and_flagged(project, provider, serve):
    provider.script = [Turn(usage=Usage(input=5_000, long_write=5_000, output=0))]
    options = {"prewarm": True, "ttl": "12h"}
    answer = serve().ask(model="gpt-6-luna", input=ORDERS, prompt_cache_options=options)
    assert answer.headers["x-parchin-cost-usd"] == "0.00125"
    report = project.json("cache", status=1)
    [wasted] = report["findings"]
    assert (wasted["cause"], wasted["usd"]) == ("never_read", "0.00075")
    assert "`explicit`" in wasted["remedy"]
    assert report["lifetimes"] == project.json("cache", "lifetimes", "gpt-6-luna")
    assert {r["lifetime"]: r["uses_to_repay"] for r in report["lifetimes"]} == {"30m": 2, "12h": 3}


@pytest.mark.parametrize("model", ["gpt-6-astra", "claude-fable-5"])
def test_a_probe_sends_one_prefix_twice(project, provider, model):
    vendor = "anthropic" if "claude" in model else "openai"
    policy = project.policy(f"providers.{vendor}.base_url = '{provider.url}'")
    project.env[f"{vendor.upper()}_API_KEY"] = "dummy"
    provider.script = [Turn(usage=Usage(5_000, 0, write=5_000)), Turn(usage=Usage(5_000, 0, 5_000))]
    report = project.json("cache", "probe", "--model", model, *policy)
    assert [request["usd"] for request in report["requests"]] == ["0.0625", "0.005"]
    first, second = provider.seen
    assert first.raw == second.raw and first.headers["authorization"] == "Bearer dummy"
    assert project.json("cost")["usd"] == "0.0675"
    assert "No hit" in project.parchin("cache", "probe", "--model", model, *policy, status=1).stdout
