"""Structured proposals from Python."""

import asyncio
import json

import jsonschema
import openai
from support.package import raised
from support.provider import Turn

POLICY = """
[tools."issue.label"]
effect = "write"
approval = "never"
args.repo.allow = ["acme/*"]
proposal = { required = true, arguments = { label = "string" } }
"""
REQUEST = "Label it as a bug."


def reply(**changes):
    stated = {"action": "issue.label", "resource": "acme/site", "arguments": {"label": "bug"}}
    return json.dumps(stated | {"risk": "low", "rationale": "The user asked."} | changes)


def labeller(guard):
    done = []
    return guard.tool(lambda repo, label, number=1: done.append(repo), name="issue.label"), done


def test_a_sensitive_tool_runs_only_as_it_was_proposed(parchin, guard, provider):
    guard = guard(POLICY)
    (label, done), session, schema = labeller(guard), guard.session("s"), guard.proposal_schema()
    provider.script = [Turn(reply())]
    form = {"type": "json_schema", "name": "proposal", "strict": True, "schema": schema}
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="x")
    text = client.responses.create(model="m", input=REQUEST, text={"format": form}).output_text
    jsonschema.validate(json.loads(text), schema)

    with session.propose(REQUEST, text, args={"number": 12}) as proposal:
        assert proposal.args == {"repo": "acme/site", "label": "bug", "number": 12}
        label(**proposal.args)
        assert [it["kind"] for it in session.trail(REQUEST)] == ["proposal", "decision", "result"]
        assert raised(parchin.Denied, label, "acme/shop", "bug").gate == "proposal"
        with guard.session("another"):
            raised(parchin.Denied, label, **proposal.args)
    with session:
        assert raised(parchin.Denied, label, **proposal.args).gate == "proposal"
    assert done == ["acme/site"]


def test_the_models_view_of_the_risk_only_tightens(parchin, guard, project):
    guard = guard(POLICY)
    (label, done), session = labeller(guard), guard.session("s")
    with session.propose(REQUEST, reply(resource="other/site")) as harmless:
        assert raised(parchin.Denied, label, **harmless.args).gate == "args"

    @guard.tool("issue.label")
    async def label_async(repo, label):
        done.append(repo)

    async def act():
        with risky:
            await label_async(**risky.args)

    risky = session.propose(REQUEST, reply(risk="high"))
    raised(parchin.ApprovalPending, asyncio.run, act())
    assert done == [] and project.approve()["gate"] == "proposal"
    asyncio.run(act())
    assert done == ["acme/site"]


def test_a_reply_can_choose_nothing_or_be_no_proposal(parchin, guard):
    guard = guard(POLICY)
    session = guard.session("s")
    nothing = session.propose(REQUEST, reply(action="none", resource="", arguments={"label": None}))
    assert (nothing.action, nothing.args) == (None, {})
    assert "risk" in str(
        raised(parchin.InvalidProposal, session.propose, REQUEST, reply(risk="no"))
    )
    raised(parchin.InvalidValue, guard.proposal_schema, ["undeclared"])
    assert len(session.trail(REQUEST)) == 2
