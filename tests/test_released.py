"""Today's binary opens all that the released one stored, and goes on from there."""

import json
import shlex
from decimal import Decimal

import pytest
import released
from released import PASSWORD, RESULTS, conversation
from support.batches import Batches
from support.proxy import KEY, Server
from support.wire import text

pytestmark = pytest.mark.both_stores
DEAD_RULES = r"""
[[deny]]
name = "misses"
pattern = "secret"
tools = ["raed"]
[[deny]]
name = "backspace"
pattern = "\bsecret\b"
[[deny]]
name = "holds"
pattern = "forbidden"
"""


@pytest.fixture
def project(store, request):
    postgres = request.getfixturevalue("postgres") if store == "postgres" else None
    with released.empty_project() as project:
        released.restore(project, store, postgres, getattr(request, "param", ""))
        yield project


@pytest.fixture
def shown(store):
    return released.read(store, "shown")


@pytest.fixture
def server(project, provider):
    """The applied policy names a provider that is gone, so this one names another."""
    policy = (project.path / "parchin.toml").read_text().partition("[providers]")[0]
    project.write("parchin.toml", f'{policy}[providers]\nopenai.base_url = "{provider.url}"')
    project.parchin("policy", "apply")
    server = Server(project, [], released.FOLDER / "serve.log")
    yield server
    server.kill()


def within(old, new):
    """`new` without the fields that `old` did not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: within(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(within, old, new))
    return new


def verdict(project, session, tool, **args):
    reply = project.check("call", session, tool=tool, args=args)
    return " ".join(filter(None, [reply["verdict"], reply["gate"]]))


def without_lapses(records):
    """The calls that were open have been so for long enough to be logged as unknown."""
    return [record for record in records if record.get("outcome") != "unknown"]


def results_of(project, session):
    return without_lapses(project.json("log", "--session", session, "--kind", "result"))


def still_verifies(project, shown):
    return project.json("log", "verify", "--head", shown["parchin log verify"]["head"])["ok"]


def test_everything_shows_as_it_did(project, shown):
    for approval in shown["parchin approvals"]:
        del approval["expires"]
    del shown["parchin report"]["at"]
    views = {view: old for view, old in shown.items() if view.startswith("parchin ")}
    del views["parchin log verify"]
    assert len(views) > 20
    for view, old in views.items():
        new = project.json(*shlex.split(view)[1:], status=None)
        new = without_lapses(new) if view == "parchin log --all" else new
        assert within(old, new) == old, view
    assert still_verifies(project, shown)


def test_approvals_grants_and_switches_hold(project, shown):
    assert verdict(project, "work", "post", text="waiting") == "ask approval"
    project.parchin("approve", shown["waiting"])
    for words in "waiting", "approved":
        assert verdict(project, "work", "post", text=words) == "allow"
        assert verdict(project, "work", "post", text=words) == "ask approval"
    assert "نه" in project.check("call", "work", tool="post", args={"text": "rejected"})["reason"]

    for name in "ann", "bob", "cy":
        assert verdict(project, "work", "mail", to=f"{name}@x.example") == "allow"
    assert verdict(project, "done", "mail", to="bob@x.example") == "allow"
    assert verdict(project, "done", "mail", to="cy@x.example") == "ask flow"

    assert "it wiped too much" in project.check("call", "new", tool="wipe", args={})["reason"]
    project.parchin("enable", "wipe")
    assert verdict(project, "new", "wipe") == "allow"
    project.parchin("policy", "rollback", "2")
    assert verdict(project, "new", "read") == "deny tool"
    assert still_verifies(project, shown)


@pytest.mark.parametrize("project", [DEAD_RULES], ids=["dead"], indirect=True)
def test_an_applied_policy_with_dead_rules_loads_and_has_them_reported(project):
    assert verdict(project, "new", "read", text="secret") == "allow"
    assert verdict(project, "new", "read", text="forbidden") == "deny pattern"
    for command in ["policy", "explain", "read"], ["policy", "rollback", "1"]:
        report = project.parchin(*command).stderr
        assert "`raed` matches no tool" in report and "U+0008" in report, report

    project.write("parchin.toml", project.parchin("policy", "show").stdout)
    assert "U+0008" in project.parchin("policy", "apply", status=2).stderr


def test_a_session_keeps_its_budgets_labels_and_secrets(project):
    assert verdict(project, "work", "small") == "deny budget"
    assert verdict(project, "extended", "small", n=1) == "allow"
    assert verdict(project, "work", "pay", amount=5) == "ask flow"
    assert verdict(project, "work", "pay", amount=4) == "allow"
    assert verdict(project, "work", "post", text=PASSWORD) == "deny pattern"
    planted = project.check("call", "work", tool="mail", args={"to": "eve@x.example"})
    assert planted["verdict"] == "ask" and "result of read" in planted["reason"]
    shared = project.check("call", "work", tool="append", args={"file": "d1"})
    assert shared["verdict"] == "ask" and "zed@x.example" in shared["reason"]
    for session in "secret", "child":
        assert verdict(project, session, "mail", to="dan@x.example") == "deny flow"

    assert verdict(project, "work", "save", path="notes.txt") == "allow"
    project.write("notes.txt", "changed by another hand")
    assert verdict(project, "work", "save", path="notes.txt") == "deny recency"


def test_a_cut_result_pages_and_open_calls_settle(project, shown):
    page = project.check("page", "work", call=shown["cut"], search="row 119")
    assert "row 119 ردیف" in page["content"]
    assert project.check("result", "work", call=shown["open"], content="late")["tokens"] == 1
    assert "error" in project.check("result", "work", call=shown["open"], content="again")

    read = {"tool_name": "Read", "tool_input": {"file_path": str(project.path / "notes.txt")}}
    read |= {"tool_use_id": "open", "session_id": "hooked"}
    response = {"type": "text", "file": {"content": f"token: {PASSWORD}"}}
    replaced = project.hook("claude-code", "PostToolUse", **read, tool_response=response)
    assert PASSWORD not in json.dumps(replaced["updatedToolOutput"])
    decision, *_, result = project.json("log", "--session", "hooked")
    assert (result["kind"], result["call"]) == ("result", decision["call"])
    assert not project.json("log", "--kind", "bypass") and still_verifies(project, shown)


def test_a_conversation_is_sent_on_in_the_same_form(project, provider, server, shown):
    def ask(*more):
        return server.ask("chat/completions", "chat", messages=conversation([*RESULTS, *more]))

    charged = results_of(project, "chat")
    assert shown["sent"] != conversation(RESULTS)
    for more in [], [f"again: {PASSWORD}"], [f"again: {PASSWORD}"]:
        assert ask(*more).status == 200
        assert provider.seen[-1].body["messages"][: len(shown["sent"])] == shown["sent"]
        assert PASSWORD.encode() not in provider.seen[-1].raw
        assert len(results_of(project, "chat")) == len(charged) + len(more)
    assert ask().status == 400 and len(provider.seen) == 3, "two of its five requests were made"


def test_a_proposed_call_gets_its_result_and_tokens_work(project, server, shown):
    [proposed] = project.json("log", "--session", "proposer", "--kind", "decision")
    reply = shown["proposed"]
    output = {"type": "function_call_output", "call_id": reply["output"][-1]["call_id"]}
    fields = {"previous_response_id": reply["id"], "input": [output | {"output": "a note"}]}
    assert server.ask(session=None, **fields).status == 200
    assert [result["call"] for result in results_of(project, "proposer")] == [proposed["call"]]

    line = {"op": "call", "session": "job", "tool": "read", "args": {}}
    assert server.send("/api/check", line, key=shown["token"]).json["verdict"] == "allow"
    assert server.send("/api/check", line, key=shown["revoked"]).status == 401


def test_a_changed_tool_stays_withheld_until_it_is_accepted(project):
    with released.gateway(project, "Echoes twice.") as wire:
        assert "echo" not in wire.tools()
        [change] = project.json("pins", status=1)
        project.parchin("pins", "accept", change["id"])
        assert text(wire.call("echo", {"text": "hi"})) == "hi"


def test_runs_are_undone_and_clients_get_their_settings_back(project):
    for _ in range(2):
        project.parchin("undo", "-w", ".")
    files = {file.name: file.read_text() for file in project.path.iterdir()}
    assert files["draft.txt"] == "first\n" and files["cases.csv"].startswith("id,input")
    assert not {"made.txt", "tidy.txt"} & set(files)

    for client in "codex", "claude-code":
        project.parchin("uninstall", client, "--yes")
    home = released.FOLDER / "home"
    assert (home / ".codex/config.toml").read_text() == '# Mine.\nmodel = "gpt-6-luna"\n'
    assert (home / ".claude/settings.json").read_text() == '{"theme":   "dark"}\n'


def test_a_batch_that_was_under_way_is_collected(project, shown):
    before = shown["parchin cost --by day"]
    with Batches().running() as api:
        api.batches = shown["batches"]
        api.files = {name: content.encode() for name, content in shown["uploads"].items()}
        for file in [project.path / "batch.toml", *project.state.glob("evals/*/batch.json")]:
            file.write_text(
                file.read_text().replace(shown["batch_origin"], api.url.removesuffix("/v1"))
            )
        run = project.with_env(OPENAI_API_KEY=KEY).json("batch", "collect", "--wait")
    assert run["lines"]["answered"] == ["c0", "c1"]
    after = project.json("cost")
    assert Decimal(before["held_usd"]) > 0 and Decimal(after["held_usd"]) == 0
    assert Decimal(after["usd"]) - Decimal(before["usd"]) == Decimal("0.015")


def test_spend_by_session_is_worked_out_from_the_requests_that_were_kept(project, server):
    operator = project.json("token", "create", "upgrader", "--operator")["token"]
    day = project.json("log", "--kind", "model")[0]["started"][:10]
    path = f"/api/operator/spend?from={day}&to={day}&by="
    rows = server.send(path + "session", key=operator).json["rows"]
    assert rows and all(row["cached"] <= row["input"] for row in rows)
    for row in rows:
        cost = project.json("cost", "--session", row["name"])
        assert (row["usd"], row["requests"]) == (cost["usd"], cost["requests"])
        assert row["cached"] == cost["usage"].get("cache_read", 0)
    assert sum(row["requests"] for row in rows) == project.json("cost")["requests"]
