"""What the conformance suite runs as a client: an agent and its user, in front of `parchin mcp`.

The agent speaks stdio, so all that the suite's server sees is parchin's doing. The user runs the
commands that parchin's messages ask for.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

from support import Project
from support.policies import BROWSER, EVERYTHING, MODERN, server
from support.wire import Wire

URL, SCENARIO = sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
ERA = "modern" if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] == MODERN else "legacy"
SAMPLES = {"string": "x", "integer": 1, "number": 1, "boolean": True, "object": {}, "array": []}


def oauth(project):
    """What an operator would write into the policy for this scenario."""
    keys = {}
    if SCENARIO == "auth/basic-cimd":
        keys["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if "client_id" in CONTEXT:
        metadata = URL.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
        [issuer] = json.load(urlopen(metadata))["authorization_servers"]
        keys |= {"client_id": CONTEXT["client_id"], "issuer": issuer}
        keys["client_credentials"] = "client-credentials" in SCENARIO
    if "client_secret" in CONTEXT:
        project.env["SECRET"], keys["client_secret_env"] = CONTEXT["client_secret"], "SECRET"
    if "private_key_pem" in CONTEXT:
        keys["private_key_file"] = project.write("key.pem", CONTEXT["private_key_pem"]).name
    return {f"oauth.{key}": value for key, value in keys.items()}


def answer(question):
    fields = question["params"]["requestedSchema"]["properties"].items()
    content = {name: field.get("default", SAMPLES[field["type"]]) for name, field in fields}
    return {"action": "accept", "content": content}


class Agent(Wire):
    logins = 0

    def read(self):
        while (message := super().read()).get("method") == "elicitation/create":
            self.write(json.dumps({"id": message["id"], "result": answer(message)}))
        return message

    def request(self, method, **params):
        result = super().request(method, **params)
        if result.get("resultType") == "input_required":
            answers = {key: answer(asked) for key, asked in result["inputRequests"].items()}
            again = {"inputResponses": answers, "requestState": result["requestState"]}
            return self.request(method, **params | again)
        said = json.dumps(result)
        print(method, said[:500], file=sys.stderr)
        commands = re.findall(r"`parchin ((?:approve|login) [^`]+)`", said)
        if not commands or self.logins == 3:
            return result
        self.logins += 1
        for words in map(str.split, commands):
            self.project.parchin(*words, *(["--policy=parchin.toml"] if "login" in words else []))
        return self.request(method, **params)


def work(agent):
    if ERA == "legacy":
        agent.write(json.dumps({"method": "notifications/initialized"}))
    tools = [t for t in agent.request("tools/list")["tools"] if t["name"] != "parchin__more"]
    if SCENARIO == "json-schema-2020-12-preservation":
        [schema] = (t["inputSchema"] for t in tools if t["name"] == "json_schema_2020_12_tool")
        CONTEXT["toolCalls"] = [{"name": "json_schema_echo", "arguments": {"schema": schema}}]
    for call in CONTEXT.get("toolCalls") or map(sample_call, tools):
        agent.call(call["name"], call["arguments"])
    for resource in agent.request("resources/list").get("resources", []):
        agent.request("resources/read", uri=resource["uri"])
    for prompt in agent.request("prompts/list").get("prompts", []):
        agent.request("prompts/get", name=prompt["name"])


def sample_call(tool):
    schema = tool["inputSchema"]
    kinds = {name: schema["properties"][name].get("type") for name in schema.get("required", [])}
    return {"name": tool["name"], "arguments": {n: SAMPLES.get(k) for n, k in kinds.items()}}


with tempfile.TemporaryDirectory() as folder:
    project = Project(Path(folder).resolve())
    project.env["BROWSER"] = BROWSER
    # One scenario sends null where its schema wants a boolean, to see that no header is made of it.
    lenient = 'tools."*".check_schema = false\n'
    policy = project.policy(EVERYTHING + lenient + server(url=URL, **oauth(project)))
    with Agent(project, policy, ERA, {"elicitation": {}, "sampling": {}, "roots": {}}) as agent:
        work(agent)
