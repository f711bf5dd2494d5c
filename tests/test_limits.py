"""Each row of docs/limits.md is tried just past its figure, under a cap on memory and time.

The figures come from the table, so neither it nor the code can change alone. The trials are in
`tests/limits`, by area.
"""

import importlib
import json
import re

import pytest
from support import ROOT
from support.limits import ATTACK, PAGE, TABLE, TRIALS, Capped
from support.wire import text

pytest.register_assert_rewrite("limits")
for area in sorted((ROOT / "tests/limits").glob("*.py")):
    importlib.import_module(f"limits.{area.stem}")


@pytest.fixture
def capped(project, provider, serve, request):
    return Capped(project, provider, serve, request.getfixturevalue)


@pytest.mark.parametrize("what", TABLE | TRIALS)
def test_just_past_the_limit(capped, what):
    TRIALS[what](capped, TABLE[what])


def test_each_row_is_tried_unless_it_is_marked():
    rows = re.findall(r"^\|[^|]*\| (.+?) \|.+\|.+\|$", PAGE, re.M)[1:]
    assert [what for what in rows if not what.endswith("†")] == list(TABLE)


def test_text_made_to_be_slow_is_screened_within_the_cap(capped):
    """Work that grew with the square of these 300 KB would take hours."""
    units = ["[", "![a](", "<a ", "<!--", "password=", "cookie=a=; ", "key: ", "://a:", "&amp;"]
    units += ["name=pwd value=", "-----BEGIN PRIVATE KEY-----", "a b ", "|a\n", "\u0301", ATTACK]
    for unit in units:
        assert "tokens" in capped.result(unit * (300_000 // len(unit)), "web")
        capped.project.parchin("session", "reset", "s")


def test_a_pipeline_that_ends_in_a_mistake_is_read_within_the_cap(capped):
    for length in TABLE["Pipe signs in a command"], 50_000:
        assert not capped.is_understood("a|" * length)


def test_a_deep_mismatch_with_a_recursive_schema_is_found_within_the_cap(capped):
    branches = [{"properties": {"n": {"$ref": "#"}}, "required": [key]} for key in "xyz"]
    value = {}
    for _ in range(60):
        value = {"x": 1, "y": 1, "z": 1, "n": value}
    with capped.gateway({"schema.json": json.dumps({"anyOf": branches})}) as gateway:
        assert "input schema" in text(gateway.call("say", value))
        assert text(gateway.call("say", {"x": 1})) == "done"
