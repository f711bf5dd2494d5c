"""`parchin eval run`: real processes behind the real proxy, and a mock provider."""

import csv
import json
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from support import NODE_BIN, PARCHIN, ROOT, wait_until
from support.provider import Turn, Usage
from support.proxy import KEY

AGENT = [sys.executable, "-S", str(ROOT / "tests/support/case_agent.py")]
MODES = {"each": ["--", *AGENT], "kept": ["--keep-alive", "--", *AGENT, "--lines"]}
USAGE = Usage(input=20, output=100)
#: What that costs.
LUNA, ASTRA = Decimal("0.000052"), Decimal("0.0052")


@pytest.fixture(autouse=True)
def model(project, provider):
    """The dear model says its input's last word. The cheap one says the word before."""

    def answer(seen):
        words = seen.body["input"].split()
        return Turn(text=words[-2 if "luna" in seen.body["model"] else -1], usage=USAGE)

    provider.answer = answer
    project.env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}


def cases(project, *rows, header="id,input,labels"):
    project.write("cases.csv", "\n".join([header, *(f"c{n},{r}" for n, r in enumerate(rows))]))


def evaluate(project, *args, status=0):
    done = project.parchin("eval", "run", "cases.csv", "--json", *args, status=status)
    run = json.loads(done.stdout)
    run["csv"] = Path(run["rows"]).with_suffix(".csv")
    run["rows"] = [json.loads(line) for line in Path(run["rows"]).read_text().splitlines()]
    return run


def refusal(project, *args):
    return project.parchin("eval", "run", "cases.csv", *args, status=2).stderr


def started(project):
    file = project.path / "started.txt"
    return [line.split()[:2] for line in file.read_text().splitlines()] if file.exists() else []


def has_ended(project):
    status = Path(f"/proc/{(project.path / 'child.pid').read_text()}/status")
    try:
        return "zombie" in status.read_text()
    except OSError:
        return True


@pytest.mark.parametrize("mode", MODES)
def test_each_combination_is_measured_and_the_cheapest_good_one_is_named(project, provider, mode):
    cases(project, "a a,a", "b b,B", "x c,c", "none none,")
    grid = ["--model", "gpt-6-luna,gpt-6-astra", "--effort", "low,high", "-j", "2"]
    run = evaluate(project, *grid, *MODES[mode])

    asked = [(seen.body["model"], seen.body["reasoning"]["effort"]) for seen in provider.seen]
    assert len(asked) == 16 and len(set(asked)) == 4
    assert len({pid for pid, _ in started(project)}) == (16 if mode == "each" else 2)
    luna, _, astra, _ = run["summaries"]
    assert (luna["name"], luna["alone"]) == ("gpt-6-luna (low)", {"right": 3, "of": 4})
    assert luna["interval"] == pytest.approx([0.3006, 0.9544], abs=1e-4)
    assert (luna["usage"]["input"], luna["usage"]["output"], luna["requests"]) == (80, 400, 4)
    assert Decimal(luna["usd_per_case"]) == LUNA
    assert Decimal(astra["usd_per_thousand"]) == 1000 * ASTRA and astra["median_ms"] is not None
    assert run["chosen"].startswith("gpt-6-astra") and run["simulated"]
    assert Decimal(run["spent"]) == 8 * (LUNA + ASTRA) == Decimal(project.json("cost")["usd"])
    assert len({row["session"] for row in run["rows"]}) == 16

    lower = evaluate(project, "--resume", "--target", "75%", "--real", *MODES[mode])
    assert lower["chosen"].startswith("gpt-6-luna") and not lower["simulated"]
    assert len(provider.seen) == 16


def test_a_missed_target_is_a_finding(project):
    cases(project, "a a,a", "x c,c")
    said = project.parchin("eval", "run", "cases.csv", "--target", "0.9", *MODES["each"], status=1)
    assert "Nothing reaches 90%. The best is gpt-6-luna: 1/2 50% (9–91%)" in said.stdout
    assert "case_agent on 2 cases of cases.csv, with a simulated model" in said.stdout


SDKS = """
import anthropic, openai, sys
asked = [{"role": "user", "content": "hi"}]
openai.OpenAI().chat.completions.create(model="own", messages=asked, max_tokens=99)
openai.OpenAI().responses.create(model="own", input="hi", reasoning={"summary": "auto"})
reply = anthropic.Anthropic().messages.create(model="own", messages=asked, max_tokens=99)
print(reply.content[0].text)
"""


def test_an_agent_on_the_real_sdks_needs_no_change(project, provider):
    project.env |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    provider.answer = lambda _: Turn(text="a")
    cases(project, "a,a")
    options = ["--model", "gpt-6-luna", "--effort", "high", "--", sys.executable, "-c", SDKS]
    assert evaluate(project, *options)["rows"][0]["right"]
    chat, responses, messages = [seen.body for seen in provider.seen]
    assert {chat["model"], responses["model"], messages["model"]} == {"gpt-6-luna"}
    assert chat["reasoning_effort"] == messages["output_config"]["effort"] == "high"
    assert responses["reasoning"] == {"summary": "auto", "effort": "high"}


def test_codex_is_an_agent_like_any_other(project, provider):
    provider.answer = lambda _: Turn(text='["a"]', usage=USAGE)
    config = """check_for_update_on_startup = false
analytics.enabled = false
features = { plugins = false, apps = false }
otel.metrics_exporter = "none"
"""
    home = project.write("../home/.codex/config.toml", config).parent.resolve()
    project.env |= {"CODEX_HOME": str(home), "CODEX_API_KEY": KEY}
    project.env["PATH"] = f"{NODE_BIN}:{project.env['PATH']}"
    project.run("git", "init", "-q")
    cases(project, "Review this.,a")
    codex = 'codex exec -s read-only -c openai_base_url="$OPENAI_BASE_URL" -'
    run = evaluate(project, "--name", "codex", "--model", "gpt-6-astra", "--", "sh", "-c", codex)
    assert run["chosen"] == "gpt-6-astra" and Decimal(run["spent"]) == ASTRA


def test_placeholders_are_whole_values_and_no_rewrite_leaves_requests_alone(project, provider):
    cases(project, "$(touch hit) a a,a,red", header="id,input,labels,Team")
    script = 'printf "%s|" "$@" {input} $PARCHIN_CASE $PARCHIN_MODEL >args; exec ' + " ".join(AGENT)
    agent = ["--", "sh", "-c", script, "sh", "{input}", "--model={model}", "{team}"]
    run = evaluate(project, "--model", "gpt-6-astra", "--no-rewrite", *agent)
    given = "$(touch hit) a a|--model=gpt-6-astra|red|{input}|c0|gpt-6-astra|"
    assert (project.path / "args").read_text() == given and not (project.path / "hit").exists()
    assert run["rows"][0]["models"] == [provider.seen[0].body["model"]] == ["gpt-6-luna"]
    assert "give the answer away" in refusal(project, "--", "echo", "{labels}")
    assert "line 2: it has no `taem`" in refusal(project, "--", "echo", "{taem}")
    assert "cannot start `no-such-agent`" in refusal(project, "--", "no-such-agent")


@pytest.mark.parametrize("mode", MODES)
def test_an_agent_that_crashes_or_hangs_fails_that_case_alone(project, mode):
    cases(project, "CRASH a a,a", "a a,a", "HANG a a,a", "FLOOD a a,a", "SILENT,", "a a,a")
    run = evaluate(project, "--timeout", "4s", "-j", "1", *MODES[mode])
    assert [row["right"] for row in run["rows"]] == [False, True, False, True, False, True]
    crash, hang, silence = [row["failure"] for row in run["rows"] if row["failure"]]
    assert "status 1: Bad key" in crash and "a1B2c3" not in crash
    assert "within 4s" in hang and "is empty" in silence
    wait_until(lambda: has_ended(project))

    project.write("fixed", "")
    again = evaluate(project, "--resume", "--retry-failed", *MODES[mode])
    assert again["summaries"][0]["alone"] == {"right": 5, "of": 6} and len(started(project)) == 9


@pytest.mark.both_stores
@pytest.mark.parametrize("mode", MODES)
def test_the_cap_holds_over_parallel_cases_and_the_run_can_be_resumed(project, provider, mode):
    cases(project, *["a a,a"] * 10)

    def answer(seen):
        cap = seen.body["max_output_tokens"]
        extra = {"status": "incomplete"} if cap < 100 else {}
        return Turn(text="a", usage=Usage(input=20, output=cap), extra=extra)

    provider.answer = answer
    run = evaluate(project, "--model", "gpt-6-astra", "--max-usd", "0.02", *MODES[mode], status=1)
    assert "--max-usd" in run["unfinished"] and run["chosen"] is None
    assert Decimal(run["spent"]) == Decimal(project.json("cost")["usd"]) <= Decimal("0.02")
    assert [row["right"] for row in run["rows"]] == [True] * 3, "what was cut short is not wrong"

    sent = len(provider.seen)
    evaluate(project, "--resume", "--max-usd", "0.02", *MODES[mode], status=1)
    assert len(provider.seen) == sent, "the cap covers every sitting"
    done = evaluate(project, "--resume", "--max-usd", "1", *MODES[mode])
    assert (done["id"], done["summaries"][0]["alone"]) == (run["id"], {"right": 10, "of": 10})
    assert len(provider.seen) == sent + 7


def test_a_session_s_own_limit_fails_the_case_and_a_daily_one_stops_the_run(project, provider):
    cases(project, "a a,a", "a a,a")
    own = project.policy("[session]\nusd = 0.000001")
    run = evaluate(project, *own, *MODES["each"], status=1)
    assert run["unfinished"] is None and not provider.seen
    assert (run["summaries"][0]["refused_requests"], run["summaries"][0]["failed"]) == (2, 2)
    daily = project.policy("[daily]\nmodel_requests = 1")
    run = evaluate(project, *daily, *MODES["each"], status=1)
    assert "today's budget" in run["unfinished"] and len(run["rows"]) == len(provider.seen) == 1


def test_a_model_with_no_price_needs_the_cap_lifted(project, provider):
    cases(project, "a a,a")
    run = evaluate(project, "--model", "mine", *MODES["each"], status=1)
    assert "a dollar cap is set" in run["unfinished"] and not provider.seen
    run = evaluate(project, "--model", "mine", "--max-usd", "none", *MODES["each"])
    assert (run["summaries"][0]["usd"], run["chosen"]) == (None, None)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_was_stopped_goes_on_where_it_was(project, provider, stop):
    cases(project, "a a,a", "b b,b", "c c,c")
    pause = (
        '[ $PARCHIN_CASE != c1 ] || [ -e go ] || { echo -n $$ >child.pid; exec sleep 20; }; "$@"'
    )
    options = ["-j", "1", "--", "sh", "-c", pause, "sh", *AGENT]
    command = [PARCHIN, "eval", "run", "cases.csv", *options]
    with subprocess.Popen(command, cwd=project.path, env=project.env) as first:
        wait_until((project.path / "child.pid").exists)
        assert "another process is working" in refusal(project, "--resume", *options)
        first.send_signal(stop)
    assert stop == signal.SIGKILL or wait_until(lambda: has_ended(project), 10)
    project.write("go", "")
    run = evaluate(project, "--resume", *options)
    assert run["summaries"][0]["alone"]["right"] == len(provider.seen) == 3
    assert Decimal(run["spent"]) == 3 * LUNA
    cases(project, "a a,a", "b b,other", "c c,c")
    assert "no run to resume" in refusal(project, "--resume", *options)


def test_the_floor_and_the_cascade(project):
    cases(project, "a a a,a", "b none b,b", "none x c,c", "none none none,")
    options = ["--model", "gpt-6-astra,gpt-6-luna", "--floor", "cut -d' ' -f1", "--target", "100"]
    run = evaluate(project, *options, *MODES["each"])
    _, luna, both = run["summaries"]
    assert run["floor"] == {"right": 3, "of": 4}
    assert (luna["alone"]["right"], luna["with_floor"]["right"]) == (2, 3)
    assert both["cascade"]["escalated"] == 2 and both["with_floor"]["right"] == 4
    assert Decimal(both["usd"]) == 4 * LUNA + 2 * ASTRA
    assert run["chosen"] == "gpt-6-luna → gpt-6-astra"
    assert "the floor failed on case `c0`" in refusal(project, "--floor", "exit 3", *MODES["each"])


@pytest.mark.parametrize(
    ("scorer", "right"),
    [
        ("exact", [True, False, False, False]),
        ("superset", [True, True, False, False]),
        ("contains", [True, True, True, False]),
        ("""grep -q '"output":"It is' && echo true || echo false""", [False, False, True, True]),
    ],
)
def test_scorers(project, scorer, right):
    cases(project, "12,12", "12;13,12", "It is 12.,12", "It is 120.,12")
    run = evaluate(project, "--scorer", scorer, "--", "cat")
    assert [row["right"] for row in run["rows"]] == right
    assert run["summaries"][0]["usd"] is None, "no request came, so no cost is known"


def test_a_scorer_that_crashes_stops_the_run_and_loses_no_answer(project, provider):
    cases(project, "a a,a", "b b,b")
    options = ["-j", "1", "--scorer", "sh score.sh", *MODES["each"]]
    project.write("score.sh", "exit 1")
    assert "the scorer failed on case `c0`" in refusal(project, *options)
    project.write("score.sh", "echo true")
    assert evaluate(project, "--resume", *options)["summaries"][0]["alone"]["right"] == 2
    assert len(provider.seen) == 2


def test_refused_calls_and_approvals_are_counted(project, provider):
    cases(project, "a a,a")
    provider.script = [Turn(calls=[(tool, "{}") for tool in ("look", "send", "unknown")])]
    policy = project.policy("[tools.look]\neffect = 'read'\n[tools.send]\neffect = 'write'")
    [summary] = evaluate(project, *policy, "--unattended", *MODES["each"])["summaries"]
    assert (summary["refused_calls"], summary["approvals"]) == (2, 1)


def test_rows_are_private_and_no_text_in_them_is_a_formula(project):
    project.write("cases.csv", "id,input,labels\n=1+1,@sum(a1),-2\n")
    run = evaluate(project, "--csv", "rows.csv", "--", "cat")
    with (project.path / "rows.csv").open(encoding="utf-8-sig") as sheet:
        [row] = csv.DictReader(sheet)
    assert (row["id"], row["labels"], row["expected"]) == ("'=1+1", "'@sum(a1)", "'-2")
    assert not any(file.stat().st_mode & 0o077 for file in run["csv"].parent.iterdir())
    assert "names the case file" in refusal(project, "--csv", "cases.csv", "--", "cat")


def test_a_bad_row_stops_the_run_before_it_starts(project):
    cases(project, "a a,a", "b, b,b")
    assert "cases.csv, line 3: it has more cells" in refusal(project, *MODES["each"])
    assert not started(project)
