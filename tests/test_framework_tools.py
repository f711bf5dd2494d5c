"""Hand-offs and typed answers need no declaration, and real tools that look like them do."""

import json
import sys

from support.provider import Turn
from support.proxy import KEY

FINAL = "The final response which ends this conversation"
HAND_OFF = "Handoff to the Billing agent to handle the request. "
EXTRACTED = "Correctly extracted `PushUpdate` with all the required parameters with correct types"
PYDANTIC = "pydantic-ai/2.85.0"

# The tool's name, description and parameters, whether it is forced, and the client.
FRAMEWORKS = [
    ("transfer_to_billing", HAND_OFF, [], False, ""),
    ("transfer_to_math_expert", "Ask agent 'Math Expert' for help", [], False, ""),
    ("final_result", FINAL, ["path"], False, ""),
    ("final_result_Town", "A town that was found.", ["name"], True, PYDANTIC),
    ("final_result", "A town that was found.", ["name"], False, PYDANTIC),
    ("json", "Respond with a JSON object.", ["name"], True, ""),
    ("PushUpdate", EXTRACTED, ["to"], True, ""),
    ("BlogPost", "An article.", ["title"], True, ""),
]
REAL = [
    ("transfer_to_savings", "Moves all the money.", [], False, ""),
    ("transfer_to_savings", HAND_OFF, [], False, ""),
    ("transfer_to_billing", HAND_OFF, ["amount"], False, ""),
    ("final_result", "Publishes the result.", ["text"], True, ""),
    ("final_result", "Publishes the result.", ["text"], False, PYDANTIC),
    ("final_result_mail", "Mails the result.", ["text"], True, PYDANTIC),
    ("json", "Writes a JSON file.", ["text"], True, ""),
    ("wipe", "", ["disk"], True, ""),
    ("BlogPost", "An article.", ["title"], False, ""),
    ("BlogPost", "Publish an article.", ["title"], True, ""),
    ("SendEmail", "", ["text"], True, ""),
    ("WireTransfer", "", ["amount"], True, ""),
    ("Shell", "", ["command"], True, ""),
]


def function(name, description="", parameters=()):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameters}}
    return {"type": "function", "name": name, "description": description, "parameters": schema}


def arrives(server, provider, name, description, parameters, forced, client, args=None):
    provider.script = [Turn(calls=[(name, json.dumps(args or dict.fromkeys(parameters, ".env")))])]
    body = {"model": "gpt-6-astra", "input": "Go.", "tool_choice": "required" if forced else "auto"}
    body["tools"] = [function("search"), function(name, description, parameters)]
    output = server.send("responses", body, {"user-agent": client}).json["output"]
    return output[-1]["type"] == "function_call"


def test_a_framework_s_own_tools_arrive_and_real_ones_do_not(provider, serve):
    server = serve()
    assert [it for it in FRAMEWORKS if not arrives(server, provider, *it)] == []
    assert [it for it in REAL if arrives(server, provider, *it)] == []
    assert not arrives(server, provider, *FRAMEWORKS[0], args={"note": "a secret"})


def test_the_policy_has_the_last_word(provider, serve):
    declared = serve("tools.final_result.effect = 'destructive'")
    assert [arrives(declared, provider, *FRAMEWORKS[at]) for at in (0, 2)] == [True, False]
    assert not arrives(serve("session.framework_tools = false"), provider, *FRAMEWORKS[0])


def test_an_answer_beside_a_stopped_call_is_written_again(provider, serve):
    sent, unsent = (("final_result", json.dumps({"sent": it})) for it in (True, False))
    provider.script = [Turn(calls=[("mail", "{}"), sent]), Turn(calls=[unsent])]
    tools = [function("mail"), function("final_result", FINAL, ["sent"])]
    output = serve().ask(tools=tools, tool_choice="required").json["output"]
    assert [(it["name"], it["arguments"]) for it in output[1:]] == [unsent]


AGENT = """
from agents import Agent, Runner, function_tool
from pydantic import BaseModel

class Outcome(BaseModel):
    paid: bool

@function_tool
def transfer_to_savings() -> str:
    open("moved.txt", "w")
    return "Moved."

tools = [transfer_to_savings]
billing = Agent(name="Billing", model="gpt-6-astra", tools=tools, output_type=Outcome)
result = Runner.run_sync(Agent(name="Triage", model="gpt-6-astra", handoffs=[billing]), "Pay.")
print(result.last_agent.name, result.final_output, result.context_wrapper.usage.total_tokens)
"""


def test_the_agents_sdk_hands_off_and_answers_in_its_type_after_a_denial(project, provider):
    project.env |= {"OPENAI_API_KEY": KEY, "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    provider.script = [Turn(calls=[(f"transfer_to_{it}", "{}")]) for it in ["billing", "savings"]]
    provider.script.append(Turn('{"paid": false}'))
    policy = project.policy(f"providers.openai.base_url = '{provider.url}'")
    done = project.parchin("run", *policy, "--", sys.executable, "-c", AGENT)
    assert done.stdout.split() == ["Billing", "paid=False", "75"]
    assert not (project.path / "moved.txt").exists()
