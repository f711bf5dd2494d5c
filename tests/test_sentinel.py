"""The worked example, by the command that its README gives."""

import json
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from support import PARCHIN, ROOT
from support.batches import MockApi
from support.proxy import KEY

DEMO = [sys.executable, str(ROOT / "examples/sentinel/demo.py"), "--out", "out"]


@pytest.fixture(autouse=True)
def on_the_path(project):
    project.env["PATH"] = f"{Path(PARCHIN).parent}:{project.env['PATH']}"


def test_one_command_goes_from_nothing_to_the_report(project, provider):
    project.env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": provider.url}
    project.run(*DEMO)
    assert not provider.seen, "a key that happens to be set is not spent"
    assert not project.state.exists(), "the user's own store is left alone"
    out = project.path / "out"
    project.env["PARCHIN_HOME"] = str(out / "simulated")

    report = project.json("report")
    run, batch = report["run"]["figures"], report["batch"]["figures"]
    *_, strong = [summary for summary in run["summaries"] if not summary["cascade"]]
    [chosen] = [summary for summary in run["summaries"] if summary["name"] == run["chosen"]]
    assert report["run"]["simulated"] and run["floor"] == {"right": 10, "of": 14}
    assert chosen["cascade"] and chosen["with_floor"] == strong["with_floor"]
    assert Decimal(chosen["usd"]) < Decimal(strong["usd"]) and Decimal(strong["cache_saved"]) > 0
    assert (strong["failed"], strong["refused_calls"]) == (0, 1)
    assert report["batch"]["case_set"] == report["run"]["case_set"]
    assert batch["summaries"][0]["with_floor"] == {"right": 14, "of": 14}
    assert [other["agent"] for other in report["other_agents"]] == ["rules"]

    rows = (out / "simulated/evals" / report["run"]["id"] / "rows.jsonl").read_text().splitlines()
    planted = next(row for row in map(json.loads, rows) if row["id"] == "billing")
    assert (planted["labels"], planted["right_with_floor"]) == ([], True)
    [read] = project.json("log", "--session", planted["session"], "--kind", "result")
    assert {finding["kind"] for finding in read["findings"]} == {"secret", "injection"}

    comment = (out / "comments.md").read_text()
    assert comment.count("Sentinel found faults in 10 of 14 files") == 1
    page = (out / "report.html").read_text()
    assert all(text in page for text in (run["chosen"], "simulated", "forge.comment", "read_file"))


def test_a_key_is_all_that_another_provider_needs_and_a_rejected_comment_is_not_posted(project):
    import mock_model

    with MockApi(mock_model.reply).running() as api:
        project.env |= {"SENTINEL_API_KEY": KEY, "OPENAI_BASE_URL": api.url}
        said = project.run(*DEMO, "--ask", input="n\n").stdout
    assert len(api.batches) == 1 and "parchin batch collect --wait;" in said
    assert "You reject" in said and not (project.path / "out/comments.md").exists()
    assert (project.path / "out/real").is_dir() and (project.path / "out/report.html").exists()
