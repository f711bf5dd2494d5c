"""The price table: how it is made, that it agrees with its source, and loading a newer one."""

import json
import random
import re
import sys
import tomllib
from datetime import UTC, date, datetime, time
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers
from genai_prices.types import TieredPrices
from support import ROOT
from support.provider import Turn, Usage, reply

TEXT = (ROOT / "crates/core/src/money/prices.toml").read_text()
COMMENTS = "\n".join(line for line in TEXT.splitlines() if line.startswith("#"))
TABLE = tomllib.loads(TEXT)
AS_OF = TABLE.pop("as_of")
LISTED = {"openai", "anthropic", "google", "deepseek", "x-ai", "mistral", "groq", "openrouter"}
CONTEXTS = {
    "standard": [{}],
    "batch": [{"processing": "batch"}],
    "flex": [{"service_tier": "flex"}],
    "fast": [{"service_tier": "priority"}, {"service_tier": "fast"}, {"speed": "fast"}],
    "ultrafast": [{"service_tier": "ultrafast"}],
}


def message(model, usage):
    return json.dumps(reply("/messages", {"model": model}, Turn(usage=usage), 1))


def test_the_table_is_what_the_script_makes(project):
    made = project.run(sys.executable, ROOT / "scripts/generate-prices", "--as-of", AS_OF)
    assert made.stdout.splitlines() == TEXT.splitlines()


@pytest.fixture(scope="module")
def shared():
    """Each name in the table, with each provider's model of that name."""

    def serves(provider, name):
        if provider.id == "openrouter":
            return "/" in name
        return not (provider.id == "x-ai" and "/" in name) and not (
            provider.id == "google" and ("claude" in name or name.count("/") == 1)
        )

    found = [
        (name, provider, provider.find_model(name))
        for provider in providers
        if provider.id in LISTED
        for name in TABLE
        if serves(provider, name)
    ]
    return [(name, provider, model) for name, provider, model in found if model]


def is_tiered(prices):
    return any(isinstance(price, TieredPrices) for price in vars(prices).values())


@pytest.mark.parametrize("day", ["2026-09-01", AS_OF, "2027-03-01"])
def test_prices_agree_with_genai_prices_or_the_table_says_why(project, shared, day):
    chance, noon = random.Random(day), datetime.combine(date.fromisoformat(day), time(12), UTC)
    compared, wrong = set(), []
    for tier, size in [(tier, size) for tier in CONTEXTS for size in [5_000, 300_000]]:
        usages, expected = {}, []
        for name, provider, model in shared:
            variants = model.price_variants or []
            active = [v.when for v in variants if not v.constraint or v.constraint.active(noon)]
            context = next((it for it in CONTEXTS[tier] if not it or it in active), None)
            if context is None:
                continue
            prices = model.get_prices(noon, context)
            if size > 5_000 and is_tiered(model.get_prices(noon)) and not is_tiered(prices):
                continue
            plain, read, write, long, output = (size + chance.randrange(999) for _ in range(5))
            long *= vars(prices).get("cache_write_1h_mtok") is not None
            usage = Usage(plain + read + write + long, output, read, write, long)
            usage = usages.setdefault(name, usage)
            counts = genai_prices.Usage(
                input_tokens=usage.input,
                output_tokens=usage.output,
                cache_read_tokens=usage.read,
                cache_write_tokens=usage.write + usage.long_write,
                cache_write_1h_tokens=usage.long_write,
            )
            expected.append((name, provider.id, prices.calc_price(counts)["total_price"]))
        file = project.write("r.jsonl", "\n".join(message(*item) for item in usages.items()))
        report = project.json("cost", file, "--date", day, "--tier", tier, status=None)
        ours = {row["name"]: row for row in report["rows"]}
        for name, provider, theirs in expected:
            row, usd = ours[name], Decimal(ours[name]["usd"])
            main = TABLE[name] if isinstance(TABLE[name], str) else name
            why = " ".join(re.findall(rf"^# {re.escape(main)}: (.*)", COMMENTS, re.M))
            compared.add((provider, name))
            # A token's price is rounded up to a picodollar.
            agrees = not row["unpriced"] and 0 <= usd - theirs <= Decimal(size * 6) / 10**12
            is_explained = (
                (row["estimated"] and usd >= theirs)
                or f"{provider} has another" in why
                or ("the higher of" in why and tier != "standard" and row["unpriced"])
                or ("rates for long context" in why and size > 5_000)
            )
            if not agrees and not is_explained:
                wrong.append((provider, name, tier, size, usd, theirs))
    assert wrong == []
    assert {provider for provider, _ in compared} == LISTED and len(compared) > 1_200


def cost(project, model, *options, status=0):
    file = project.write("r.json", message(model, Usage(input=100_000, output=10_000)))
    return project.json("cost", file, "--date", AS_OF, *options, status=status)


def test_a_rate_that_may_be_too_high_is_an_estimate_until_the_policy_sets_one(project):
    report = cost(project, "deepseek-v4-pro")
    assert (report["usd"], report["estimated"]) == ("0.1716", 1)
    policy = project.policy("prices.deepseek-v4-pro = { input = 0.66, output = 1.98 }")
    report = cost(project, "deepseek-v4-pro", *policy)
    assert (report["usd"], report["estimated"]) == ("0.0858", 0)
    assert cost(project, "models/gemini-2.5-pro")["usd"] == "0.1125"


def test_a_newer_table_needs_no_new_build(project, provider, serve):
    assert cost(project, "gpt-7", status=1)["prices_as_of"] == AS_OF
    table = project.state / "prices.toml"
    newer = TEXT + '"gpt-7" = { input = 1, output = 2, max_output = 1000 }\n'
    table.write_text(newer.replace(f'as_of = "{AS_OF}"', 'as_of = "2099-01-01"'))
    report = cost(project, "gpt-7")
    assert (report["usd"], report["prices_as_of"]) == ("0.12", "2099-01-01")
    provider.script = [Turn(usage=Usage(input=100, output=10))]
    answer = serve("session.usd = 1").ask(model="gpt-7")
    assert answer.headers["x-parchin-cost-usd"] == "0.00012"

    table.write_text(newer.replace(f'as_of = "{AS_OF}"', 'as_of = "2020-01-01"'))
    assert cost(project, "gpt-7", status=1)["prices_as_of"] == AS_OF


def test_a_broken_table_stops_what_needs_a_price_and_no_hook(project, provider, serve):
    project.parchin("cost")
    (project.state / "prices.toml").write_text(TEXT + '"gpt-7" = { input = -1 }\n')
    assert "prices.toml cannot be used: `gpt-7`" in project.parchin("cost", status=2).stderr
    assert serve("session.usd = 1").ask().status == 400 and provider.seen == []
    read = {"tool_name": "Read", "tool_input": {"file_path": "a.txt"}, "tool_use_id": "t"}
    answer = project.hook("claude-code", "PreToolUse", **read) or {}
    assert answer.get("permissionDecision") != "deny"
