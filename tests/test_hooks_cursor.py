"""The hooks that `install` writes for Cursor, by replayed events. See also `test_doors.py`."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import ECHO, wait_until
from support.cursor import Cursor, Refused
from support.wire import Wire, text

PASSWORD = "Vx4quinceTn83hRw5Lb9"


def install(project, *clients):
    for client in clients:
        project.parchin("install", client, "--yes", "--no-start", "--no-proxy")
    return Cursor(project)


def logged(project, kind):
    return project.json("log", "--session", "s", "--all", "--kind", kind)


@pytest.fixture(autouse=True)
def files(project):
    project.write("notes.txt", "apples\n")
    project.write("sub/notes.txt", "pears\n")
    project.write(".env", f"API_TOKEN={PASSWORD}\n")
    project.run("git", "init", "-q")


@pytest.mark.parametrize("clients", ["cursor", "claude-code", "cursor claude-code"])
def test_a_call_is_judged_and_charged_once_whichever_hooks_are_installed(project, clients):
    cursor = install(project, *clients.split())
    cursor.send("sessionStart")
    assert cursor.send("beforeSubmitPrompt", prompt="Read my notes") == {}
    assert cursor.shell("cat notes.txt") == "apples\n"
    assert cursor.shell("cat notes.txt", cwd="sub") == "pears\n"
    with pytest.raises(Refused, match="secret file"):
        cursor.shell("cat .env")
    assert [it["verdict"] for it in logged(project, "decision")] == ["allow", "allow", "deny"]
    assert [it["tool"] for it in logged(project, "result")] == ["Bash", "Bash"]
    assert logged(project, "bypass") == []
    assert [it["host"] for it in logged(project, "hook")] == ["cursor"]


def test_commands_are_confined_and_undo_takes_back_commands_and_edits(project):
    cursor, notes = install(project, "cursor"), project.path / "notes.txt"
    cursor.send("beforeSubmitPrompt", prompt="Tidy up")
    shown = cursor.shell("""python3 -c 'print(open(".e" + "nv").read())'; echo made > new.txt""")
    assert "API_TOKEN" in shown and PASSWORD not in shown

    def write(args):
        Path(args["file_path"]).write_text(args["content"])
        return {"success": True}

    def delete(args):
        Path(args["file_path"]).unlink()
        return {"deleted": True}

    # One edit by the model is a read and a write under one id.
    cursor.tool("Read", {"file_path": str(notes)}, ident="edit")
    cursor.tool("Write", {"file_path": str(notes), "content": "plums\n"}, write, ident="edit")
    cursor.tool("Delete", {"file_path": str(project.path / "sub/notes.txt")}, delete)
    assert [it["tool"] for it in logged(project, "result")] == ["Bash", "Read", "Write", "Delete"]
    assert (project.path / "new.txt").exists() and notes.read_text() == "plums\n"
    cursor.send("sessionEnd")

    for _ in range(3):
        project.parchin("undo")
    assert notes.read_text() == "apples\n" and not (project.path / "new.txt").exists()
    assert (project.path / "sub/notes.txt").read_text() == "pears\n"


def test_its_file_tools_are_judged_by_their_own_arguments(project):
    cursor, home = install(project, "cursor"), project.env["HOME"]
    slug = "-".join("".join(c if c.isalnum() else " " for c in str(project.path)).split())
    data = f"{home}/.cursor/projects/{slug}"
    for name in "terminals/1.txt", "mcp-auth.json":
        project.write(f"{data}/{name}", "{}")
    search = {"pattern": "TOKEN", "file_path": str(project.path)}
    for tool, runs, stopped in [
        ("Read", {"file_path": "notes.txt"}, {"file_path": ".env"}),
        ("Read", {"file_path": f"{data}/terminals/1.txt"}, {"file_path": f"{data}/mcp-auth.json"}),
        ("Write", {"file_path": "a.txt"}, {"file_path": f"{home}/.cursor/hooks.json"}),
        ("Delete", {"file_path": "notes.txt"}, {"file_path": f"{home}/.cursor/hooks.json"}),
        ("ReadLints", {"file_path": "notes.txt"}, {"file_path": ".env"}),
        # It takes no new glob from a hook, so a search that would read `.env` cannot be narrowed.
        ("Grep", search | {"glob": "*.txt"}, search),
        ("Grep", search | {"file_path": "sub"}, search | {"glob": "*.ENV"}),
    ]:
        cursor.tool(tool, runs)
        with pytest.raises(Refused, match=r"parchin (denied|approve)"):
            cursor.tool(tool, stopped, lambda args: pytest.fail(f"it ran with {args}"))
    assert cursor.shell(f"cat {data}/terminals/1.txt") == "{}"
    cursor.tool("List", {"file_path": "sub"})
    project.write(".gitignore", ".env\n")
    cursor.tool("Grep", search)


def test_a_question_waits_in_the_queue_and_a_yes_lets_the_call_run(project):
    cursor = install(project, "cursor")
    with pytest.raises(Refused, match="parchin approve"):
        cursor.shell("rm -r sub")
    assert (project.path / "sub").exists()
    project.approve()
    cursor.shell("rm -r sub")
    assert not (project.path / "sub").exists()


@pytest.fixture
def mcp(project):
    """Calls a user's wrapped server, under the name that the editor gives it."""
    project.write("names.txt", "read post")
    long = "".join(f"entry {n}\n" for n in range(400))
    project.write("result.json", json.dumps({"content": [{"type": "text", "text": long}]}))
    project.policy("""
        session.result_tokens = 200
        approvals.wait_seconds = 60
        tools."my_up.read".effect = "read"
        tools."my_up.post".effect = "write"
    """)
    servers = {"mcpServers": {"my up": {"command": ECHO[0], "args": ECHO[1:]}}}
    settings = project.write("../home/.cursor/mcp.json", json.dumps(servers))
    cursor = install(project, "cursor", "claude-code")
    args = json.loads(settings.read_text())["mcpServers"]["my up"]["args"]
    assert "--project" in args
    with Wire(project, args[1:]) as wire:
        yield lambda tool, **args: text(
            cursor.mcp("user-my up", tool, args, lambda: wire.call(tool, args))
        )


def story(project):
    """The calls of every session, which must all be in the conversation's."""
    records = [it for it in project.json("log", "--all") if it["tool"]]
    assert {it["session"] for it in records} == {"s"}
    return [it.get("verdict", it["kind"]) for it in records]


@pytest.mark.both_stores
def test_a_wrapped_servers_call_and_its_next_page_join_the_conversation(project, mcp):
    assert "entry 399" not in mcp("read")
    [decision] = logged(project, "decision")
    assert "entry 399" in mcp("parchin__more", call=decision["call"], search="399")
    assert story(project) == ["allow", "result"] * 2


def test_a_yes_while_the_gateway_waits_lets_the_call_run_once(project, mcp):
    with ThreadPoolExecutor() as pool:
        told = pool.submit(mcp, "post")
        wait_until(lambda: project.json("approvals"))
        project.approve()
        assert "entry 1" in told.result()
    assert story(project) == ["ask", "approval", "allow", "result"]


def test_the_hooks_fail_closed_and_come_out_again(project):
    theirs = {"version": 1, "hooks": {"preToolUse": [{"command": "echo {}"}]}}
    file = project.write("../home/.cursor/hooks.json", json.dumps(theirs))
    cursor, installed = install(project, "cursor"), file.read_text()
    cursor.tool("Read", {"file_path": "notes.txt"})
    file.write_text(installed.replace("/parchin hook", "/gone/parchin hook"))
    with pytest.raises(Refused):
        cursor.tool("Read", {"file_path": "notes.txt"})
    project.parchin("uninstall", "cursor", "--yes")
    assert json.loads(file.read_text()) == theirs


def test_vs_codes_terminal_is_judged_as_a_shell(project):
    def send(command):
        args = {"command": command, "explanation": "Look", "isBackground": False}
        return project.hook(
            "claude-code", "PreToolUse", tool_name="run_in_terminal", tool_input=args
        )

    assert send("cat .env")["permissionDecision"] == "deny"
    changed = send("cat notes.txt")["updatedInput"]
    assert "exec --ticket" in changed["command"] and changed["explanation"] == "Look"
    assert project.run("bash", "-c", changed["command"]).stdout == "apples\n"
