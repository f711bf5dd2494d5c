"""`parchin.langgraph` and `parchin.pydantic_ai` in the real frameworks, with a scripted model."""

import base64
import json
import random
import re
from types import SimpleNamespace
from typing import Annotated

import pydantic
import pydantic_ai
import pytest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command, interrupt
from support import ROOT
from support.frameworks import ChatModel, LangChain, LangGraph, PydanticAI, graph_builder
from support.package import python, raised

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
POLICY = """
session.result_tokens = 300
tools.read.effect = "read"
tools.wipe.effect = "destructive"
tools.write = { effect = "write", args.path.allow = ["out/**"] }
"""
READ = ("read", {})
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x10\0\0\0\x10" + random.Random(1).randbytes(9000)

FRAMEWORKS = [LangChain, LangGraph, PydanticAI]
everywhere = pytest.mark.parametrize("framework", FRAMEWORKS)
both_ways = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


def writing(name):
    return ("write", {"path": f"out/{name}", "text": "new"})


@pytest.fixture
def rig(parchin, guard):
    """Starts an agent with three tools, which note what they do in `ran`."""
    ran, session = [], guard(POLICY).session("s")

    def start(framework, *script, is_async=False, tools=None, session=session, **options):
        def write(context: framework.Context, path: str, text: str) -> str:
            """Writes."""
            assert context.tool_call_id
            ran.append(path)
            return "written"

        def wipe() -> str:
            """Wipes."""
            ran.append("wipe")
            return "wiped"

        def read(page: float = 1):
            """Reads."""
            ran.append("read")
            if isinstance(rig.result, Exception):
                raise rig.result
            return rig.result

        async def read_async(page: float = 1):
            """Reads."""
            return read(page)

        read_async.__name__ = "read"
        tools = tools or [read_async if is_async else read, write, wipe]
        return framework(list(script), tools, session, is_async, **options).start()

    def logged(kind, field):
        return [record[field] for record in session.log(kind=kind)]

    rig = SimpleNamespace(**locals(), result="text")
    return rig


@everywhere
@both_ways
def test_the_model_reads_a_denial_and_carries_on(rig, framework, is_async):
    outside = ("write", {"path": "../a", "text": ""})
    script = [[("wipe", {})]] * 3 + [[outside], [("read", {"page": "1"})], [READ]]
    run = rig.start(framework, *script, is_async=is_async)
    *denials, allowed = run.seen.told
    assert [text.startswith("parchin denied") for text in denials] == [True] * 5
    assert (allowed, rig.ran, run.waiting) == ("text", ["read"], 0)


@everywhere
@both_ways
def test_each_call_is_asked_about_once_and_runs_once(rig, project, framework, is_async):
    run = rig.start(framework, [READ, *map(writing, "abc")], is_async=is_async)
    assert run.waiting == 3 and set(rig.ran) <= {"read"}
    assert [set(it.args) for it in rig.session.approvals()] == [{"path", "text"}] * 3

    run.answer(lambda args: args["path"] != "out/b" or "use a branch")

    assert sorted(rig.ran) == ["out/a", "out/c", "read"]
    assert (run.waiting, project.json("approvals")) == (0, [])
    assert sum("use a branch" in text for text in run.seen.told) == 1
    assert sorted(rig.logged("approval", "answer")) == ["approved", "approved", "rejected"]


@everywhere
def test_answers_in_a_terminal_reach_a_paused_run(rig, project, framework):
    run = rig.start(framework, [writing("a"), writing("b")])
    calls = {it.args["path"]: it.call for it in rig.session.approvals()}
    run.take_answers()
    assert (run.waiting, rig.ran) == (2, [])
    project.parchin("reject", calls["out/b"], "use a branch")
    run.take_answers()
    project.parchin("approve", calls["out/a"])
    run.take_answers()
    assert (run.waiting, rig.ran) == (0, ["out/a"])
    assert sum("use a branch" in text for text in run.seen.told) == 1


@everywhere
def test_a_no_in_either_place_stands(rig, framework):
    run = rig.start(framework, [writing("a"), writing("b")], [writing("b")])
    calls = {it.args["path"]: it.call for it in rig.session.approvals()}
    rig.session.guard.reject(calls["out/a"])
    rig.session.guard.approve(calls["out/b"])
    run.answer(lambda args: args["path"] == "out/a" or "no")
    assert (run.waiting, rig.ran) == (1, []), "the model's second try is asked about afresh"


@everywhere
def test_a_yes_covers_only_the_call_that_was_shown(rig, project, framework):
    run = rig.start(framework, [writing("a")], [writing("b")], [writing("b")])
    project.write("out/a", "somebody's work")
    run.answer(lambda _: True)
    assert rig.ran == [] and "approval pending" in run.seen.told[0]
    run.answer(lambda _: True)
    assert (rig.ran, run.waiting) == (["out/b"], 1)


@everywhere
@both_ways
def test_results_are_screened_cut_and_paged(rig, framework, is_async):
    rig.result = f"The token is {SECRET}\n" + "".join(f"line {n}\n" for n in range(999))

    def more(told):
        note = told[0].rpartition("Call parchin__more with ")[2].partition(" to go on")[0]
        return [("parchin__more", json.loads(note) | {"search": "line 777"})]

    run = rig.start(framework, [READ], more, is_async=is_async)
    first, page = run.seen.told
    assert SECRET not in first and "line 777" not in first and "line 777" in page
    assert "parchin__more" in run.seen.offered


@everywhere
@both_ways
def test_an_exception_is_screened(rig, parchin, framework, is_async):
    rig.result = ValueError(f"bad token {SECRET}")
    error = raised(parchin.ToolFailed, rig.start, framework, [READ], is_async=is_async)
    assert SECRET not in str(error) and rig.logged("result", "outcome") == ["failed"]


@everywhere
def test_an_argument_that_json_cannot_carry_is_refused_by_name(rig, framework):
    run = rig.start(framework, [("read", {"page": float("nan")})], [("read", {"page": 2.5})])
    assert "'page'" in run.seen.told[0] and rig.ran == ["read"]


@everywhere
@pytest.mark.sqlite
def test_with_no_store_no_tool_runs(rig, parchin, project, framework):
    rig.session.guard.close()
    for file in project.state.glob("*.db*"):
        file.write_bytes(b"not a database" * 100)
    raised(parchin.StoreError, rig.start, framework, [READ])
    assert rig.ran == []


@everywhere
def test_names_exceptions_and_a_session_for_each_run(rig, parchin, framework):
    options = {"names": {"read": "wipe"}, "unguarded": ["wipe"], "session": lambda _: rig.session}
    rig.start(framework, [READ], [("wipe", {})], **options)
    assert rig.ran == ["wipe"] and rig.logged("decision", "tool") == ["wipe"]
    raised(parchin.InvalidType, rig.start, framework, session=rig.session.guard)


@pytest.mark.parametrize("framework", [LangChain, LangGraph])
def test_langgraphs_commands_images_and_own_interrupts(rig, framework):
    image = {"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}

    def read(runtime: ToolRuntime, state: Annotated[dict, InjectedState]):
        """Reads."""
        key = interrupt({"action_requests": [{"name": "Which key?"}]})
        content = [image, {"type": "text", "text": f"{state['messages'][0].text} {key}"}]
        message = ToolMessage(content, tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [message]})

    run = rig.start(framework, [READ], tools=[read])
    assert run.adapter.take_answers(run.pauses, rig.session) == {}
    [[picture, text]] = run.run(Command(resume=SECRET)).seen.told
    assert picture == image and re.match(r"Go\. .*redacted", text["text"])
    assert rig.logged("decision", "args") == [{}, {}]


@pytest.mark.parametrize("framework", [LangChain, LangGraph])
def test_a_wrong_answer_leaves_langgraphs_question_open(rig, framework):
    run = rig.start(framework, [writing("a")], [writing("b")])
    assert run.run(None).waiting == 1
    for answer in ["no", 1, {"decisions": []}, {"decisions": [{"type": "edit"}]}]:
        raised(pydantic.ValidationError, run.run, Command(resume=answer))
    assert run.run(Command(resume=True)).waiting == 1 and rig.ran == ["out/a"]
    assert run.run(Command(resume=False)).waiting == 0 and rig.ran == ["out/a"]


def test_a_tool_that_requires_approval_in_pydantic_ai_is_asked_about_once(rig):
    def tool(name):
        def run(path: str = "", text: str = ""):
            rig.ran.append(name)

        return pydantic_ai.Tool(run, name=name, requires_approval=True)

    tools = [tool(name) for name in ("read", "write", "wipe")]
    run = rig.start(PydanticAI, [READ, writing("a"), ("wipe", {})], tools=tools)
    asked = [run.adapter.approval_of(it, rig.session) for it in run.result.output.approvals]
    assert [it and it.tool for it in asked] == [None, "write"] and rig.ran == []
    assert run.answer(lambda _: True).waiting == 0 and sorted(rig.ran) == ["read", "write"]


def test_a_handler_in_pydantic_ai_answers_without_ending_the_run(rig):
    def handle(_, requests):
        return requests.build_results(approve_all=True)

    run = rig.start(PydanticAI, [writing("a")])
    run.run("Go.", capabilities=[pydantic_ai.capabilities.HandleDeferredToolCalls(handle)])
    assert (run.waiting, rig.ran, rig.session.approvals()) == (0, ["out/a"], [])


def test_every_form_of_result_in_pydantic_ai_is_screened(rig, parchin):
    class Account(pydantic.BaseModel):
        @pydantic.computed_field
        def token(self) -> str:
            return SECRET

    image = pydantic_ai.BinaryContent(PNG, media_type="image/png")
    for rig.result in [
        Account(),
        pydantic_ai.ModelRetry(SECRET),
        pydantic_ai.exceptions.ToolFailed(SECRET),
        pydantic_ai.BinaryContent(SECRET.encode(), media_type="text/plain"),
        pydantic_ai.ToolReturn("found", content=[SECRET, image]),
    ]:
        run = rig.start(PydanticAI, [READ])
        assert SECRET not in repr(run.messages) and "redacted" in repr(run.told)
    assert image in run.told[0]
    rig.result = object()
    assert "object" in str(raised(parchin.InvalidType, rig.start, PydanticAI, [READ]))


def examples(heading):
    section = (ROOT / "docs/python.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```python\n(.*?)^```$", section, re.M | re.S)


START = '''
import sqlite3, types, parchin
from langgraph.checkpoint.sqlite import SqliteSaver
from support.frameworks import ChatModel, function_model

def write(path: str, text: str) -> str:
    """Writes."""
    print("wrote", path)
    return "written"

guard, tools = parchin.Guard("parchin.toml"), [write]
script = [[("write", {"path": "out/a", "text": "new"})]]
'''
MODELS = {
    "LangGraph and LangChain": """
model = ChatModel(script=script)
saver = SqliteSaver(sqlite3.connect("graph.db", check_same_thread=False))
""",
    "Pydantic AI": "model = function_model(script, types.SimpleNamespace())\n",
}


@pytest.mark.parametrize("heading", MODELS)
def test_the_manuals_example_resumes_in_a_new_process(rig, project, capsys, heading):
    build, start, resume = examples(heading)[:3]
    program, scope = START + MODELS[heading] + build, {}
    exec(program + start, scope)
    shown = capsys.readouterr().out
    assert "+new" in shown and "wrote" not in shown

    project.env["PYTHONPATH"] += f":{ROOT / 'tests'}"
    kept = f"saved, call_id = {scope.get('saved'), scope.get('call_id')}\n"
    assert python(project, program + kept + resume) == "wrote out/a\n"
    assert project.json("approvals") == []
    assert len(project.json("log", "--kind", "approval")) == 1


def test_the_manuals_tool_node(rig):
    def wipe():
        """Wipes."""
        rig.ran.append("wipe")

    model = ChatModel(script=[[("wipe", {})]])
    builder = graph_builder(model)
    scope = {"tools": [wipe], "session": rig.session, "builder": builder, "model": model}
    exec(examples("LangGraph and LangChain")[3], scope)
    builder.compile(InMemorySaver()).invoke({"messages": "Go."}, {"thread_id": "t"})
    assert rig.ran == [] and "parchin denied" in model.told[0]
    assert model.offered == ["wipe", "parchin__more"]


def test_a_missing_framework_is_named_with_what_to_install(parchin, project):
    program = """
import importlib, sys
sys.modules["langchain"] = sys.modules["pydantic_ai"] = None
for name in ("langgraph", "pydantic_ai"):
    try:
        importlib.import_module(f"parchin.{name}")
    except ImportError as error:
        print(error)
"""
    assert re.findall(r"parchin\[(.*)\]", python(project, program)) == ["langgraph", "pydantic-ai"]
