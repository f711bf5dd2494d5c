"""A structured proposal, from the real OpenAI SDK through the proxy to a decision."""

import copy
import json

from jsonschema import Draft202012Validator
from openai.lib._pydantic import _ensure_strict_json_schema
from support.provider import Turn

POLICY = """
tools.search = { effect = "read", proposal.resource = "query" }

[tools.comment]
effect = "write"
approval = "never"
args.repo = { allow = ["acme/site"] }
proposal = { required = true, arguments = { body = "string", issue = "integer", tags = "list" } }
"""


def test_the_sdk_sends_the_schema_as_strict_and_its_reply_becomes_a_call(provider, serve):
    server = serve(POLICY, "--no-auth")

    def op(op, **fields):
        return server.send("/api/check", {"op": op, "session": "s", **fields}).json

    schema = op("schema")["schema"]
    Draft202012Validator.check_schema(schema)
    strict = copy.deepcopy(schema)
    assert _ensure_strict_json_schema(strict, path=(), root=strict) == schema

    reply = {"action": "comment", "resource": "acme/site", "risk": "low", "rationale": "Asked."}
    reply["arguments"] = {"body": "Thanks!", "issue": 12, "tags": None}
    Draft202012Validator(schema).validate(reply)
    args = {"repo": "acme/site", "body": "Thanks!", "issue": 12}
    provider.script = [Turn(text=json.dumps(reply)), Turn(calls=[("comment", json.dumps(args))])]
    request = {"model": "gpt-6-astra", "input": "Thank the reporter."}
    form = {"type": "json_schema", "name": "proposal", "strict": True, "schema": schema}
    response = server.openai().responses.create(**request, text={"format": form})
    assert provider.seen[0].body["text"]["format"] == form

    decided = op("propose", input=request["input"], reply=response.output_text)
    assert (decided["verdict"], decided["tool"], decided["args"]) == ("allow", "comment", args)

    unproposed = server.openai().responses.create(**request)
    assert b"parchin denied this call (proposal)" in provider.seen[-1].raw
    assert all(item.type != "function_call" for item in unproposed.output)
