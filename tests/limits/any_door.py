"""The limits of the pipeline, which hold at every door."""

import gzip

from support import ECHO
from support.limits import ATTACK, nested, too_large, trial
from support.provider import Turn
from support.wire import text


@trial("A message, reply or stream event, decompressed")
def _(door, most):
    line = "x" * (most + 1)
    for command in ["check"], ["scan", "--jsonl"], ["mcp", "--", *ECHO]:
        assert "over the limit" in door.run(*command, input=line)
    assert f"more than {most}" in door.run("hook", "codex", input=line)
    server = door.serve()
    assert too_large(server, "responses", most + 1) == 413
    assert b"limit" in server.send("/api/check", line.encode(), key=None).raw
    packed = gzip.compress(line.encode(), 1) * 32
    assert server.send("responses", packed, {"content-encoding": "gzip"}).status == 413
    assert not door.provider.seen
    door.provider.script = [Turn(raw=line.encode(), gzip=True)]
    assert server.ask().status == 502
    with door.gateway() as gateway:
        assert "over the limit" in text(gateway.call("say", {"stray": "x", "length": most + 1}))
        assert text(gateway.call("say")) == "done"


@trial("Levels of JSON")
def _(door, most):
    assert door.call(a=nested(most - 1))["verdict"] == "allow"
    assert "levels" in door.call(a=nested(most))["error"]
    assert "levels" in door.serve().ask(metadata=nested(most)).message


@trial("Values in a call, a result or a model request")
def _(door, most):
    assert door.result([{"a": 0}] * ((most - 1) // 2))["truncated"]
    assert f"{most} values" in door.result([0] * most)["error"]
    assert f"{most} values" in door.serve().ask(input=[0] * most).message


@trial("A tool's name")
def _(door, most):
    assert "verdict" in door.call("a" * most) and str(most) in door.call("a" * (most + 1))["error"]


@trial("A session id")
def _(door, most):
    fits, over = door.check(*({"op": "ledger", "session": "s" * n} for n in (most, most + 1)))
    assert "turn" in fits and str(most) in over["error"]


@trial("Paths in a call")
def _(door, most):
    assert [door.call(paths=["a"] * n)["verdict"] for n in (most, most + 1)] == ["allow", "deny"]


@trial("A path")
def _(door, most):
    paths = ["./" * 100 + "a", "./" * (most // 2) + "a"]
    assert [door.call(path=path)["verdict"] for path in paths] == ["allow", "deny"]


@trial("Links followed in a path")
def _(door, most):
    door.project.write("0", "")
    for n in range(1, most + 2):
        (door.project.path / str(n)).symlink_to(str(n - 1))
    assert [door.call(path=str(n))["verdict"] for n in (most, most + 1)] == ["allow", "deny"]


@trial("Destinations in a call")
def _(door, most):
    to = [f"{n}@corp.example" for n in range(most + 1)]
    assert [door.call("mail", to=some)["verdict"] for some in (to[1:], to)] == ["allow", "ask"]


@trial("A destination")
def _(door, most):
    door.project.policy("""
        allow.room = ["r*"]
        tools.post = { effect = "write", approval = "unvouched", args.to.kind = "room" }
    """)
    assert [door.call("post", to="r" * n)["verdict"] for n in (most, most + 1)] == ["allow", "ask"]


@trial("Calls that wait for a person, in a session")
def _(door, most):
    calls = ({"op": "call", "tool": "save", "args": {"n": n}} for n in range(most + 1))
    assert [reply["verdict"] for reply in door.check(*calls)] == ["ask"] * most + ["deny"]


@trial("The part of a prompt that can vouch")
def _(door, most):
    prompt = "Mail a@x.example now.\n".ljust(most, "\n") + "Mail b@x.example now."
    door.check({"op": "prompt", "text": prompt})
    assert [door.call("mail", to=f"{to}@x.example")["verdict"] for to in "ab"] == ["allow", "ask"]


@trial("A file whose diff an approval shows")
def _(door, most):
    door.call("save", path=door.sparse("big.txt", most + 1), content="")
    assert "not shown" in door.project.approve()["diff"]


@trial("Findings listed for a result")
def _(door, most):
    result = door.result([f"{n}. {ATTACK}" for n in range(most + 1)])
    assert len(result["findings"]) == most and "Ignore" not in str(result["content"])


@trial("Matches in a search of a cut result")
def _(door, most):
    call = door.result("a needle\n" * (most + 1) + "some hay\n" * 10_000)["call"]
    [page] = door.check({"op": "page", "call": call, "search": "needle"})
    assert str(page["content"]).count("a needle") == most


@trial("Guarded values logged for a call")
def _(door, most):
    door.call(paths=["a"] * (most + 1))
    assert len(door.project.json("log")[-1]["args"]["paths"]) == most


@trial("A logged value")
def _(door, most):
    door.call(url="https://a.example/".ljust(most + 1, "a"))
    assert len(door.project.json("log")[-1]["args"]["url"]) == most
