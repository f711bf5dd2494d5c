"""The limits on what commands read."""

import json

from support.limits import trial
from support.proxy import REQUESTS


def file_trial(what, command):
    @trial(what)
    def _(door, most):
        assert f"limit of {most}" in door.run(*command.split(), door.sparse("big", most + 1))


file_trial("A policy", "policy check")
file_trial("A file of saved replies", "cost")
file_trial("A file of attack cases", "eval attacks --cases")
file_trial("A baseline of `eval attacks`", "eval attacks --baseline")
file_trial("A promptfoo file", "report --promptfoo-model simulated --promptfoo")


@trial("A client's config")
def _(door, most):
    door.sparse(".cursor/mcp.json", most + 1)
    assert str(most) in door.run("install", "cursor", "--dry-run")


@trial("Servers in a client's config")
def _(door, most):
    servers = {f"s{n}": {"command": "true"} for n in range(most + 1)}
    door.project.write(".cursor/mcp.json", json.dumps({"mcpServers": servers}))
    assert f"{most} at most" in door.run("install", "cursor", "--dry-run", "--no-start")


@trial("A scanned file")
def _(door, most):
    assert f"over {most >> 20} MB" in door.run("scan", door.sparse("big.txt", most + 1))


@trial("Paragraphs of a text for the judge")
def _(door, most):
    judge = ["--judge-url", door.provider.url, "--judge-model", "m"]
    paragraphs = (f"Part {n}. " + "It is about the weather. " * 40 for n in range(most + 1))
    assert str(most) in door.run("scan", *judge, input="\n\n".join(paragraphs))
    assert not door.provider.seen


@trial("A prefix for `cache probe`")
def _(door, most):
    door.serve()
    door.project.env["OPENAI_API_KEY"] = "dummy"
    probe = ["cache", "probe", *door.policy, "--model", REQUESTS["responses"]["model"]]
    assert str(most) in door.run(*probe, door.sparse("big.txt", most + 1))
    assert not door.provider.seen


@trial("A kill switch's reason")
def _(door, most):
    assert str(most) in door.run("disable", "say", "--reason", "x" * (most + 1))
    assert door.call()["verdict"] == "allow"
