"""The limits on proposals, and on Python values."""

import json
import sys

from support.limits import trial

RETURNS = """
import parchin
try:
    parchin.Guard("parchin.toml").tool(lambda: {}, name="say")()
except parchin.InvalidValue as error:
    print("Refused:", error)
"""


@trial("A model's proposal")
def _(door, most):
    reply = json.dumps({"action": "say", "resource": "", "risk": "low", "rationale": "Asked."})
    ops = ({"op": "propose", "input": "Hi.", "reply": reply.ljust(n)} for n in (most, most + 1))
    fits, over = door.check(*ops)
    assert (fits["verdict"], over["verdict"], over["proposal"]) == ("allow", "deny", None)
    assert f"more than {most} bytes" in over["reason"]


@trial("Actions that a proposal chooses among")
def _(door, most):
    door.project.policy('tools."*".effect = "read"')
    actions = [f"t{n}" for n in range(most + 1)]
    fits, over = door.check(*({"op": "schema", "actions": it} for it in (actions[1:], actions)))
    assert set(fits["schema"]["properties"]["action"]["enum"]) == {*actions[1:], "none"}
    assert f"at most {most} actions" in over["error"]


@trial("Arguments of a proposal")
def _(door, most):
    def schema(count):
        arguments = "".join(f'proposal.arguments.a{n} = "string"\n' for n in range(count))
        policy = door.project.policy(f'[tools.say]\neffect = "read"\n{arguments}')
        return door.run("check", *policy, input='{"op": "schema", "session": "s"}')

    assert len(json.loads(schema(most))["schema"]["properties"]["arguments"]["properties"]) == most
    assert f"at most {most} arguments" in schema(most + 1)


def python_trial(what, one_item):
    @trial(what)
    def _(door, most):
        door.project.env["PYTHONPATH"] = str(door.fixture("package"))
        said = door.run("-c", RETURNS.format(f"{one_item} * {most}"), program=sys.executable)
        assert said.startswith("Refused:") and f"{most} values" in said


python_trial("Values in a Python object", "[None]")
python_trial("Values in one that holds a type which JSON lacks, such as a tuple", "(None,)")
