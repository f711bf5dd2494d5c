"""The Python package as a guest in a process: bad arguments, threads, forks, exit and its stubs."""

import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support import ROOT
from support.package import python

POLICY = 'session.max_repeats = 100_000\ntools."*".effect = "read"'
START = """
import os, sys, threading, parchin
guard = parchin.Guard("parchin.toml", session="s")
read = guard.tool(lambda: "text", name="read")
"""


def nested(depth, wrap):
    value = "x" * 1000
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.filterwarnings("ignore:.*is not in force")
def test_no_argument_gets_anything_but_a_typed_exception(parchin, guard, provider):
    guard, loop = guard(POLICY), []
    loop.append(loop)
    session, layers = guard.session("s"), parchin.InjectionGuard(guard)
    context, retriever = layers.screen(["text"]), layers.retriever(lambda question: [])
    odd = [None, -1, 2**70, 1.5, float("nan"), True, "", "\0", "\ud800", "x" * 5000, b"\xff"]
    odd += [object(), [None], {"\ud800": object()}, loop, len]
    usual = {"tool": "t", "id": "s", "call": "c1k7f3", "context": context, "documents": []}
    usual |= {"gate": lambda call: None, "search": lambda question: [], "function": lambda: 0}
    usual |= {"text": "version = 1", "question": "q", "answer": "a", "reason": "r", "result": ""}
    usual |= {"response": "{}", "input": "i", "reply": "{}"}
    usual["client"] = openai.OpenAI(base_url=provider.url, api_key="k")
    functions = [parchin.Guard, parchin.InjectionGuard, parchin.cost, parchin.deny, retriever]
    for owner in (session, layers, session.admit("read"), guard):
        public = (name for name in dir(type(owner)) if not name.startswith("_"))
        functions += [getattr(owner, n) for n in public if callable(getattr(type(owner), n))]
    refused = 0
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        needed = {it.name: usual[it.name] for it in parameters if it.default is it.empty}
        for parameter, value in ((it, value) for it in parameters for value in odd):
            given = needed | {parameter.name: value}
            first = [given.pop(parameter.name)] if parameter.kind == 0 else []
            try:
                function(*first, **given)
            except parchin.Error as error:
                assert not isinstance(error, parchin.InternalError)
                refused += 1
    guard.close()
    assert refused > 600


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nested(100_000, lambda it: [it]), "levels of nesting"),
        (lambda: nested(200, lambda it: (it,)), "levels of nesting"),
        (lambda: nested(60, lambda it: [it, it]), "over the limit"),
        (lambda: "x" * (65 << 20), "over the limit"),
        (lambda: {1: "a", "1": "b"}, "two keys"),
        (lambda: 10**5000, "digits"),
    ],
)
def test_a_value_past_a_limit_is_refused_both_ways(parchin, guard, make, message):
    session, value = guard(POLICY).session("s"), make()
    with pytest.raises(parchin.InvalidValue, match=message):
        session.admit("read", {"value": value})
    with session.admit("read") as permit, pytest.raises(parchin.InvalidValue, match=message):
        permit.finish(value)


def test_mistakes_in_setting_up_are_named(parchin, project):
    with pytest.raises(parchin.PolicyError, match=r"missing\.toml"):
        parchin.Guard("missing.toml")
    with pytest.raises(parchin.PolicyError, match="line 2"):
        parchin.Guard(text="version = 1\ntools.a.efect = 'read'")
    with pytest.raises(parchin.StoreError):
        parchin.Guard(home=project.write("a-file", ""))
    saved = project.path / "saved.toml"
    saved.write_text("version = 1\r\ntools.a.effect = 'read'\r\n", encoding="utf-16")
    for guard in parchin.Guard(saved), parchin.Guard(text="\ufeff" + saved.read_text("utf-16")):
        assert guard.current().admit("a").finish("ran").content == "ran"


@pytest.mark.sqlite
def test_other_threads_run_while_a_call_waits_for_the_store(parchin, guard, project):
    read = guard(POLICY).tool(lambda: "text", name="read")
    hold = """import sqlite3, sys
store = sqlite3.connect(sys.argv[1])
store.execute("BEGIN IMMEDIATE")
print(flush=True)
input()"""
    command = [sys.executable, "-c", hold, project.state / "parchin.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        # If the call kept the interpreter, this could not free the store, and the call would fail.
        threading.Timer(0.3, holder.communicate, [b"\n"]).start()
        assert read() == "text"
        holder.wait()


@pytest.mark.both_stores
def test_threads_share_a_guard_whose_gate_needs_the_interpreter(guard, project):
    seen = []
    guard = guard(POLICY, gates=[lambda call: seen.append(call.tool)])
    read = guard.tool(lambda number: "text", name="read")
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(read, range(400))) == {"text"}
    assert (guard.ledger().results, len(seen)) == (400, 400)
    project.parchin("log", "verify")


@pytest.mark.both_stores
def test_children_forked_amid_calls_lose_no_record_when_their_parent_ends(parchin, project):
    project.policy(POLICY)
    program = """
guard.gate(lambda call: None)
busy = [threading.Thread(target=lambda: [read() for _ in range(50)]) for _ in range(2)]
read()
for thread in busy:
    thread.start()
ended, alive = os.pipe()
for _ in range(4):
    if os.fork() == 0:
        os.close(alive)
        read()
        os.read(ended, 1)
        for _ in range(24):
            read()
        os._exit(0)
for thread in busy:
    thread.join()
guard.close()
"""
    python(project, START + program)
    assert len(project.json("log", "--kind", "result")) == 1 + 2 * 50 + 4 * 25
    project.parchin("log", "verify")


def test_a_child_forked_inside_a_gate_refuses_to_work(parchin, project):
    project.policy(POLICY)
    program = """
@guard.gate
def forks(call):
    if os.fork() == 0:
        try:
            parchin.InjectionGuard().detect("text")
        except parchin.UsageError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
print(read())
"""
    refusal, result = python(project, START + program).splitlines()
    assert "`spawn`" in refusal and result == "text"


def test_the_interpreter_can_exit_while_threads_are_in_calls(parchin, project):
    project.policy(POLICY)
    program = """
import itertools
guard.gate(lambda call: None)
for _ in range(4):
    threading.Thread(target=lambda: [read() for _ in itertools.count()], daemon=True).start()
while guard.ledger().results < 20:
    pass
"""
    for _ in range(3):
        assert project.run(sys.executable, "-c", START + program).stderr == ""
    project.parchin("log", "verify")


def test_the_stubs_describe_the_compiled_module(parchin, project, package):
    project.env["MYPYPATH"] = str(package)
    # The rest of the package is its own description, and `mypy` checks that.
    project.write("mypy.ini", "[mypy]\n[mypy-agents.*,pydantic.*]\nfollow_imports = skip")
    check = ["-m", "mypy.stubtest", "--mypy-config-file", "mypy.ini", "parchin._native"]
    assert "no issues" in project.run(sys.executable, *check).stdout


def test_the_manuals_first_example_runs(parchin, project):
    manual = (ROOT / "docs/python.md").read_text()
    project.write("parchin.toml", manual.split("```toml\n")[1].split("```")[0])
    project.write("notes.txt", "Buy tea.")
    program = manual.split("```python\n")[1].split("```")[0]
    assert python(project, program + "print(read_file('notes.txt'))") == "Buy tea.\n"
    python(project, program + "read_file('.env')", status=1)
    assert [it["verdict"] for it in project.json("log", "--kind", "decision")] == ["allow", "deny"]
