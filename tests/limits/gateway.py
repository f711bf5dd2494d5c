"""The limits on what one client sends to the gateway."""

import json

from support.limits import too_large, trial
from support.wire import text


@trial("A request over HTTP")
def _(door, most):
    assert too_large(door.serve(), "/mcp", most + 1) == 413


@trial("Messages in a batch")
def _(door, most):
    pings = [{"jsonrpc": "2.0", "id": n, "method": "ping"} for n in range(most + 1)]
    with door.gateway() as gateway:
        gateway.write(json.dumps(pings[1:]))
        assert len(gateway.read()) == most
        gateway.write(json.dumps(pings))
        assert str(most) in gateway.read()["error"]["message"]
    assert str(most) in door.serve().send("/mcp", json.dumps(pings), key=None).message


@trial("Members of a request's `params`")
def _(door, most):
    with door.gateway() as gateway:
        fits, over = ({f"k{n}": 0 for n in range(size)} for size in (most, most + 1))
        assert gateway.request("ping", **fits) == {}
        assert str(most) in gateway.request("ping", **over)["message"]


@trial("An approval shown as a form")
def _(door, most):
    with door.gateway(era="modern", capabilities={"elicitation": {}}) as gateway:
        assert "inputRequests" in gateway.call("save", {"a": "x" * (most - 500)})
        assert "approval pending" in text(gateway.call("save", {"a": "x" * most}))
