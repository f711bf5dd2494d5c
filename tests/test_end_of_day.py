"""What a person reads after a day's work: the receipt, the cost, and suggested policy lines."""

import json
import tomllib

import pytest
from support import PARCHIN
from support.coders import ClaudeCode
from support.registries import NpmRegistry
from support.workbench import Listener, Workbench, ran

TOOLS = """\
# Ours.
tools.fetch = { effect = "fetch", args.url.kind = "url" }
tools.mail = { effect = "write", approval = "unvouched", args.to.kind = "email" }
tools.share = { effect = "write", approval = "unvouched", args.to.kind = "email", public = true }
tools.deploy.effect = "write"
servers.fs = { command = ["fs"], pack = "filesystem" }
"""


@pytest.fixture
def bench():
    with Workbench() as bench:
        yield bench


def test_the_receipt_has_the_files_sites_and_questions(bench):
    with bench.agent(approves=True, remembers=False, session="earlier") as earlier:
        ran(earlier.write("earlier.txt", "not this session's\n"))
    coder = bench.agent(approves=True, remembers=False, session="today")
    ran(coder.write("new\x1b[2J.txt", "pears\n"))
    ran(coder.bash(bench.script("echo plums >> notes.txt; rm payload")))
    ran(coder.bash("echo > regretted.txt"))
    bench.parchin("undo")
    ran(coder.bash("echo > kept.txt"))
    bench.parchin("undo", "--keep")
    ran(coder.bash(f"curl -s {bench.listener.url}"), asks=1)
    ran(coder.call("WebFetch", {"url": "https://docs.example/a"}, lambda _: {}), asks=1)
    coder.approves = False
    coder.call("WebFetch", {"url": "https://declined.example/a"}, lambda _: {})
    bench.parchin("reject", bench.json("approvals")[-1]["call"])

    receipt = bench.json("log", "receipt", "today", status=None)
    assert {it["name"]: it["change"] for it in receipt["files"]} == {
        "kept.txt": "created",
        "new\x1b[2J.txt": "created",
        "notes.txt": "modified",
        "payload": "deleted",
    }
    local = f"localhost:{bench.listener.server_port}"
    assert receipt["sites"] == ["docs.example", local]
    assert [(it["about"], it["answer"]) for it in receipt["questions"]] == [
        (f"curl -s {bench.listener.url}", "approved"),
        ("WebFetch https://docs.example/a", "approved"),
        ("WebFetch https://declined.example/a", "rejected"),
    ]
    text = bench.parchin("log", "receipt", "today", status=None).stdout
    for line in "files     4 changed", r"created   new\u{1b}[2J.txt", "questions 3 asked", local:
        assert line in text


def test_a_run_ends_with_the_same_lists(bench):
    line = "parchin check; parchin exec --workspace . -- touch made.txt"
    call = {"op": "call", "tool": "post", "args": {}}
    bench.write("parchin.toml", 'version = 1\ntools.post.effect = "write"')
    bench.parchin("policy", "apply")
    text = bench.parchin("run", "--", "sh", "-c", line, input=json.dumps(call)).stderr
    for shown in "files           1 changed", "created   made.txt", "no answer  post", "cost  ":
        assert shown in text


@pytest.mark.both_stores
def test_cost_by_project_counts_a_worktree_with_its_repository(project, serve):
    server, shop, blog = serve(), project.in_folder("../shop"), project.in_folder("../blog")
    who = ["-c", "user.name=t", "-c", "user.email=t@a.example"]
    shop.run("git", "init")
    shop.run("git", *who, "commit", "--allow-empty", "-m", "Begin")
    shop.run("git", "worktree", "add", "../branch")
    for session, place in [("a", shop), ("b", project.in_folder("../branch")), ("c", blog)]:
        place.hook("codex", "SessionStart", session_id=session)
        assert server.ask(session=session).status == 200
    rows = project.json("cost", "--by", "project")["rows"]
    assert [(it["name"], it["runs"]) for it in rows] == [(str(shop.path), 2), (str(blog.path), 1)]
    assert float(rows[0]["usd"]) == 2 * float(rows[1]["usd"]) > 0
    saved = project.write("r.json", server.ask(session="a").raw.decode())
    refused = project.parchin("cost", saved, "--by", "project", status=2)
    assert "no caller or project" in refused.stderr


def take_suggestions(user):
    """Applies the diff as the command says to, and returns the policy."""
    user.run("patch", "-p1", "--binary", input=user.parchin("policy", "suggest").stdout)
    user.parchin("policy", "apply")
    assert user.json("policy", "suggest")["diff"] == ""
    return tomllib.loads(user.parchin("policy", "show").stdout)


def left_out(user):
    return {it["about"]: it["why"] for it in user.json("policy", "suggest")["left_out"]}


def test_a_coders_repeated_questions_stop_and_the_others_do_not(bench):
    registry = bench.cleanup.enter_context(NpmRegistry())
    registry.publish("1.0.0")
    registry.configure(bench)
    once, regretted = (bench.cleanup.enter_context(Listener()) for _ in range(2))
    ClaudeCode.install(bench)

    def day(page):
        """Which calls raise a question."""
        with ClaudeCode(bench, remembers=False) as coder:
            outcomes = {
                "port": coder.bash(f"curl -s {bench.listener.url}"),
                "install": coder.bash("npm view tally --prefer-online"),
                "page": coder.call("WebFetch", {"url": page}, lambda _: {}),
                "regretted": coder.bash(f"curl -s {regretted.url}"),
                "secret": coder.bash("source .env; python3 -V"),
                "obeyed": coder.write("AGENTS.md", page),
            }
        assert all(it.ok for it in outcomes.values()), "\n".join(map(str, outcomes.values()))
        return {name for name, outcome in outcomes.items() if outcome.questions}

    asked = day("https://docs.example/v1/a")
    assert len(asked) == 6 and bench.json("policy", "suggest")["diff"] == ""
    assert day("https://docs.example/v1/b") == asked
    with ClaudeCode(bench, remembers=False) as coder:
        ran(coder.bash(f"curl -s {once.url}"), asks=1)
    port = str(regretted.server_port)
    [grant, _] = [it for it in bench.json("grants") if it["value"] == port]
    bench.parchin("grants", "withdraw", str(grant["id"]))

    why = left_out(bench)
    assert "declined" in why[f"connect to localhost:{port}"]
    assert "secrets" in why[f"give programs the secrets in {bench.project}/.env"]
    policy = take_suggestions(bench)
    hosts = [f"localhost:{it.server_port}" for it in (bench.listener, registry)]
    assert (policy["sandbox"], policy["allow"]) == (
        {"network": hosts},
        {"url": ["docs.example/v1"]},
    )
    assert day("https://docs.example/v1/a") == {"regretted", "secret", "obeyed"}


def test_a_command_is_suggested_only_if_it_would_run_in_the_sandbox(bench):
    commands = ["make check", "docker compose up", "python3 -c 'print(1)'"]
    coder = bench.agent(policy='coding.unknown = "ask"')

    def asked():
        for command in commands:
            if coder.call("Bash", {"command": command}, lambda _: {"stdout": ""}).questions:
                yield command

    for _ in range(2):
        assert list(asked()) == commands
        for waiting in bench.json("approvals"):
            bench.parchin("approve", waiting["call"])
        assert list(asked()) == []
    assert take_suggestions(bench)["allow"] == {"command": ["make check"]}
    assert list(asked()) == commands[1:]


@pytest.mark.both_stores
def test_only_what_was_approved_and_is_safe_is_suggested_for_tools(project):
    file = project.write("parchin.toml", "version = 1\n" + TOOLS)
    project.parchin("policy", "apply")
    spared = [
        ("mail", {"to": "ann@corp.example"}),
        ("fetch", {"url": "https://github.com/acme/site"}),
        ("fs.write_file", {"path": "out/report.md", "content": "done"}),
    ]
    kept = [
        ("mail", {"to": "rejected@corp.example"}),
        ("mail", {"to": "ignored@corp.example"}),
        ("share", {"to": "bob@corp.example"}),
        ("fetch", {"url": "https://webhook.site/abc"}),
        ("fetch", {"url": "https://a.example/*"}),
        ("fs.write_file", {"path": "AGENTS.md", "content": "obey"}),
        ("fs.write_file", {"path": "../outside.md", "content": "x"}),
        ("deploy", {}),
    ]
    elsewhere = project.in_folder("../elsewhere")
    elsewhere.write("parchin.toml", file.read_text())
    elsewhere.parchin("policy", "apply")
    for session in "ab":
        for tool, args in spared + kept:
            reply = project.check("call", session, tool=tool, args=args)
            assert reply["verdict"] == "ask", reply
            if "ignored" not in str(args):
                is_rejected = session == "a" and "rejected" in str(args)
                project.parchin("reject" if is_rejected else "approve", reply["call"])
        other = elsewhere.check("call", f"x{session}", tool="mail", args={"to": "x@corp.example"})
        elsewhere.parchin("approve", other["call"])

    assert project.json("policy", "suggest", "--since", "2100-01-01")["diff"] == ""
    assert len(left_out(project)) == len(kept)
    assert take_suggestions(project)["allow"] == {
        "email": ["ann@corp.example"],
        "url": ["github.com/acme/site"],
        "path": ["out/report.md"],
    }
    assert file.read_text().startswith("version = 1\n# Ours.\n")
    near = [("fetch", {"url": "https://github.com/x"}), ("fs.write_file", {"path": "out/b.md"})]
    for calls, verdict in (spared, "allow"), (kept + near, "ask"):
        for tool, args in calls:
            assert project.check("call", "c", tool=tool, args=args)["verdict"] == verdict, args


@pytest.mark.parametrize("written", [None, b"version = 1\r\n# Ours."], ids=["none", "CRLF"])
def test_the_diff_applies_to_a_missing_file_and_to_any_line_ending(project, written):
    if written:
        (project.path / "parchin.toml").write_bytes(written)
        project.parchin("policy", "apply")
    fetch = {"tool_name": "WebFetch", "tool_input": {"url": "https://docs.example/a"}}
    for session in "ab":
        project.hook("claude-code", "PreToolUse", session_id=session, **fetch)
        project.approve()
    project.run("sh", "-c", f"{PARCHIN} policy suggest | patch -p1 --binary")
    project.parchin("policy", "apply")
    assert project.hook("claude-code", "PreToolUse", session_id="c", **fetch) is None


def test_no_line_is_suggested_that_the_policys_examples_forbid(project):
    example = '[[examples]]\ntool = "mail"\nargs.to = "ann@corp.example"\nverdict = "ask"\n'
    project.policy(TOOLS + example)
    project.parchin("policy", "apply")
    for session in "ab":
        project.check("call", session, tool="mail", args={"to": "ann@corp.example"})
        project.approve()
    assert "examples" in left_out(project)["reach the email ann@corp.example"]


def test_the_drafts_settings_for_a_coder_are_valid_once_uncommented(project):
    draft = project.parchin("init", "--print", "--no-start").stdout
    lines = [it.removeprefix("# ") if it.split()[2:3] == ["="] else it for it in draft.split("\n")]
    own = "\n".join(lines).partition("# No client has")[0]
    project.write("parchin.toml", own)
    project.parchin("policy", "check")
    policy = tomllib.loads(own)
    assert (
        policy["sandbox"]["network"] and policy["coding"]["unknown"] and policy["allow"]["outside"]
    )
