"""`parchin batch` against a loopback mock whose objects are of the openai SDK's types."""

import csv
import json
from decimal import Decimal
from pathlib import Path

import openai
import pytest
from support.batches import Batches
from support.proxy import KEY, requests_in

LINE = Decimal("0.0075")
SUBMIT = ["batch", "submit", "cases.jsonl", "--model", "gpt-6-astra"]


@pytest.fixture
def api(project):
    with Batches().running() as api:
        project.env |= {"OPENAI_BASE_URL": api.url, "OPENAI_API_KEY": KEY}
        yield api


def cases(project, *inputs):
    rows = [{"id": f"c{at}", "input": text, "labels": [f"w{at}"]} for at, text in enumerate(inputs)]
    write(project, rows)


def write(project, rows):
    project.write("cases.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def books(project):
    cost = project.json("cost")
    return Decimal(cost["usd"]), Decimal(cost["held_usd"])


def test_the_sdk_itself_can_use_the_mock(api):
    client = openai.OpenAI(base_url=api.url, api_key=KEY, _strict_response_validation=True)
    body = {"model": "m", "input": "a b"}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/responses", "body": body}
    file = client.files.create(file=("a.jsonl", json.dumps(line).encode()), purpose="batch")
    batch = client.batches.create(
        input_file_id=file.id, endpoint="/v1/responses", completion_window="24h"
    )
    output = client.files.content(client.batches.retrieve(batch.id).output_file_id).json()
    assert openai.types.responses.Response(**output["response"]["body"]).output_text == "b"
    assert [listed.id for listed in client.batches.list()] == [batch.id]
    assert client.files.delete(file.id).deleted


@pytest.mark.both_stores
def test_shuffled_failed_expired_and_missing_lines(project, api):
    good = [f"say w{at}" for at in range(6)]
    cases(project, *good, "say wrong", "FAIL w7", "EXPIRE w8", "LOSE w9", "CUT w10", "TWICE w11")
    project.write("how.txt", "\ufeffBe brief.\r\n")
    api.paused = True
    said = project.parchin(*SUBMIT, "--effort", "low", "--instructions", "how.txt").stdout
    assert "stay in files at http://127.0.0.1" in said and "is reserved" in said
    [sent] = api.batches.values()
    assert api.lines(sent)[0]["body"] == {
        "model": "gpt-6-astra",
        "input": "say w0",
        "instructions": "Be brief.\n",
        "reasoning": {"effort": "low"},
        "max_output_tokens": 4000,
        "store": False,
    }
    assert "--wait" in project.parchin("batch", "collect", status=1).stderr
    [job] = project.json("batch", "status")
    assert job["state"] == "running" and books(project) == (0, Decimal(job["reserved_usd"]))

    api.paused = False
    run = project.json("batch", "collect", status=1)
    assert run["lines"] == {
        "answered": ["c0", "c1", "c2", "c3", "c4", "c5", "c6", "c11"],
        "failed": ["c7", "c10"],
        "expired": ["c8"],
        "missing": ["c9"],
    }
    [summary] = run["summaries"]
    assert (summary["alone"], summary["failed"]) == ({"right": 7, "of": 12}, 4)
    assert (run["mode"], run["simulated"], run["stray_lines"]) == ("batch", True, 1)
    with Path(run["rows"]).with_suffix(".csv").open(encoding="utf-8-sig") as sheet:
        rows = {row["id"]: row for row in csv.DictReader(sheet)}
    assert [Decimal(rows[id]["usd"]) for id in ("c0", "c7", "c8", "c10")] == [LINE, 0, 0, LINE]
    worst = Decimal(rows["c9"]["usd"])
    assert Decimal("0.1") < worst < Decimal("0.11"), "4,000 tokens of output, and its input"
    assert books(project) == (9 * LINE + worst, 0) and summary["estimated"] == 1
    assert api.files == {} and project.json("batch", "status") == []

    asked = len(api.seen)
    again = project.json("batch", "collect", job["id"], "--scorer", "echo true", status=1)
    assert again["summaries"][0]["alone"]["right"] == 8
    assert books(project) == (9 * LINE + worst, 0) and len(api.seen) == asked
    retry = project.json("batch", "submit", run["retry"], "--model", "gpt-6-astra", "--dry-run")
    assert retry["requests"] == 4 and len(api.seen) == asked


@pytest.mark.both_stores
def test_a_reservation_counts_against_other_processes_until_it_is_collected(
    project, api, provider, serve
):
    policy = ["--policy", str(project.write("batch.toml", "version = 1\n[daily]\nusd = 0.25"))]
    cases(project, "say w0", "say w1")
    job = project.json(*SUBMIT, *policy)
    refusal = project.parchin(*SUBMIT, *policy, status=2).stderr
    assert "`daily.usd` leaves $0.04" in refusal and len(api.batches) == len(api.files) == 1

    server, long = serve("[daily]\nusd = 0.25"), "word " * 8_000
    assert "$0.20" in server.ask(input=long).message and not provider.seen
    project.parchin("batch", "collect", job["id"])
    assert server.ask(input=long).status == 200
    project.parchin(*SUBMIT, *policy)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("", ["--max-usd", "0.2"], "`--max-usd` leaves $0.20"),
        ("[session]\nusd = 0.1", [], "`session.usd` leaves $0.10"),
        ("[session]\nmodel_tokens = 5000", [], "`session.model_tokens` leaves 5000"),
        ("[daily]\nmodel_requests = 1", [], "2 requests, and `daily.model_requests` leaves 1"),
    ],
)
def test_a_batch_that_a_budget_cannot_pay_for_is_not_sent(project, api, policy, options, message):
    cases(project, "say w0", "say w1")
    options = [*options, *project.policy(policy)]
    assert message in project.parchin(*SUBMIT, *options, status=2).stderr
    assert not api.seen and books(project) == (0, 0) and project.json("batch", "status") == []
    cases(project, "say w0")
    project.parchin(*SUBMIT, *options, "--max-output-tokens", "1000")


def test_a_kill_switch_or_no_price_stops_it(project, api):
    cases(project, "say w0")
    unpriced = ["batch", "submit", "cases.jsonl", "--model", "mine"]
    assert "caps dollars" in project.parchin(*unpriced, status=2).stderr
    project.parchin("disable", "model.openai")
    project.parchin(*SUBMIT, status=2)
    assert not api.seen
    project.parchin("enable", "model.openai")
    project.parchin(*unpriced, "--max-usd", "none")
    assert project.json("batch", "collect")["summaries"][0]["usd"] is None


def request(id, **body):
    body = {"model": "gpt-6-astra", "messages": [{"role": "user", "content": "say hi"}]} | body
    return {"custom_id": id, "method": "POST", "url": "/v1/chat/completions", "body": body}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (request("b", model="gpt-6-luna"), "a batch has one model"),
        (request("a"), "line 1 has the id `a` too"),
        (request("b", stream=True), "cannot have `stream`"),
        (request("b", web_search_options={}), "no bound on its cost"),
        (request("b", max_tokens=-1), "output cap"),
        (request("b") | {"url": "/v1/images/generations"}, "its `url` must be"),
        (request("b") | {"body": []}, "must be a JSON object"),
    ],
)
def test_every_line_is_checked_before_any_is_sent(project, api, bad, message):
    write(project, [request("a"), bad])
    said = project.parchin("batch", "submit", "cases.jsonl", status=2).stderr
    assert "cases.jsonl, line 2: " in said and message in said and not api.seen


def test_the_api_s_own_lines_need_no_labels(project, api):
    write(project, [request("a"), request("b", max_tokens=50)])
    project.parchin("batch", "submit", "cases.jsonl")
    run = project.json("batch", "collect", "--wait")
    rows = [json.loads(line) for line in Path(run["rows"]).read_text().splitlines()]
    assert [(row["id"], row["output"], row["right"]) for row in rows] == [
        ("a", "hi", None),
        ("b", "hi", None),
    ]
    assert (run["summaries"], Decimal(run["spent"])) == ([], 2 * LINE)
    assert {record["tier"] for record in requests_in(project)} == {"batch"}


def test_more_than_50_000_requests_are_split(project, api):
    write(project, [{"input": "INVALID"}] * 50_000 + [{"input": "say last"}])
    project.json(*SUBMIT, "--max-output-tokens", "16", "--max-usd", "100")
    assert [batch["request_counts"]["total"] for batch in api.batches.values()] == [50_000, 1]
    run = project.json("batch", "collect", status=1)
    assert (run["lines"]["answered"], len(run["lines"]["failed"])) == (["50001"], 50_000)
    assert books(project) == (LINE, 0) and api.files == {}


def test_a_batch_whose_creation_was_not_confirmed_is_found_and_not_sent_twice(project, api):
    cases(project, "say w0")
    api.faults["POST /v1/batches"] = (502, True)
    assert "stays reserved" in project.parchin(*SUBMIT, status=2).stderr
    assert books(project)[1] > 0
    assert project.json("batch", "collect", "--wait")["lines"] == {"answered": ["c0"]}
    assert len(api.batches) == 1 and books(project) == (LINE, 0)

    api.faults["POST /v1/batches"] = (502, False)
    project.parchin(*SUBMIT, status=2)
    assert project.json("batch", "collect", status=1)["lines"] == {"unsent": ["c0"]}
    assert api.files == {} and books(project) == (LINE, 0)


def test_waiting_outlasts_a_rate_limit_and_not_a_refusal(project, api):
    cases(project, "say w0")
    project.parchin(*SUBMIT)
    api.faults["GET /v1/batches/"] = (403, False)
    project.parchin("batch", "collect", "--wait", status=2)
    api.faults["GET /v1/batches/"] = (429, False)
    assert project.json("batch", "collect", "--wait")["lines"] == {"answered": ["c0"]}
    assert api.faults == {}


def test_a_batch_that_the_provider_refuses_leaves_nothing_behind(project, api):
    cases(project, "say w0")
    api.faults["POST /v1/batches"] = (400, False)
    assert "Not now. No batch was started" in project.parchin(*SUBMIT, status=2).stderr
    assert api.files == {} and books(project) == (0, 0) and project.json("batch", "status") == []


def test_files_go_only_once_they_are_safe_and_collecting_can_be_repeated(project, api):
    cases(project, "say w0")
    project.parchin(*SUBMIT, "--scorer", "sh score.sh")
    api.faults["GET /v1/files"] = (500, False)
    project.parchin("batch", "collect", status=2)
    assert len(api.files) == 2 and books(project)[0] == 0

    api.faults["DELETE"] = (500, False)
    said = project.parchin("batch", "collect", status=2).stderr
    assert "is not deleted" in said and "the scorer failed" in said and len(api.files) == 1
    project.write("score.sh", "echo true")
    assert "files are deleted" in project.parchin("batch", "collect").stdout
    assert api.files == {} and books(project) == (LINE, 0)


def test_a_cancelled_batch_is_charged_for_what_ran(project, api):
    cases(project, "say w0", "say w1")
    api.paused = True
    project.parchin(*SUBMIT)
    assert "cancelling" in project.parchin("batch", "cancel").stdout
    run = project.json("batch", "collect", status=1)
    assert run["lines"] == {"answered": ["c0"], "cancelled": ["c1"]}
    assert books(project) == (LINE, 0)


def test_a_job_is_not_looked_for_at_another_address(project, api, provider):
    cases(project, "say w0")
    project.parchin(*SUBMIT)
    project.env["OPENAI_BASE_URL"] = provider.url
    assert "change it back" in project.parchin("batch", "collect", status=2).stderr
    assert not provider.seen and books(project)[1] > 0
