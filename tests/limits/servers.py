"""The limits on what an MCP server sends."""

import json
import time

from support.limits import nested, trial
from support.wire import text


@trial("A tool's definition, or its instructions")
def _(door, most):
    for size, shown in (most + 1, False), (most - 200, True):
        words = "word " * (size // 5 + 1)
        with door.gateway({"description.txt": words, "instructions.txt": words}) as gateway:
            assert ("say" in gateway.tools(), "instructions" in gateway.greeting) == (shown, shown)


def listing_error(door, files):
    with door.gateway(files) as gateway:
        return gateway.request("tools/list")["message"]


@trial("Tools")
def _(door, most):
    assert f"{most} tools" in listing_error(door, {"names.txt": "a " * (most + 1)})


@trial("A listing")
def _(door, most):
    files = {"description.txt": "x" * (most // 16), "cursor.txt": "more"}
    assert f"{most >> 20} MB" in listing_error(door, files)


@trial("Pages of a listing")
def _(door, most):
    assert f"{most} pages" in listing_error(door, {"cursor.txt": "more"})


@trial("Objects and lists of a schema that hold a reference")
def _(door, most):
    # The longest chain, which the deepest value then goes along at each of its levels.
    for tool, links, answer in ("say", most - 5, "done"), ("web", most - 4, str(most)):
        chain = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(links)}
        chain[f"d{links}"] = {"items": {"$ref": "#/$defs/d0"}}
        schema = {"$defs": chain, "additionalProperties": {"$ref": "#/$defs/d0"}}
        with door.gateway({"schema.json": json.dumps(schema), "names.txt": tool}) as gateway:
            assert answer in text(gateway.call(tool, {"a": nested(120)}))


@trial("Rounds of questions in a call")
def _(door, most):
    with door.gateway() as gateway:
        result = gateway.call("say", {"result": {"resultType": "input_required"}})
        assert f"{most} rounds" in text(result)


def progress_heard(gateway, message, times):
    orders = {"progress": {"progress": 1, "message": message}, "times": times}
    gateway.heard.clear()
    assert text(gateway.call("say", orders, _meta={"progressToken": 1})) == "done"
    return len(gateway.heard)


@trial("A progress or log message")
def _(door, most):
    with door.gateway() as gateway:
        assert [progress_heard(gateway, "x" * n, 1) for n in (most - 100, most)] == [1, 0]


@trial("Progress and log messages in a second")
def _(door, most):
    with door.gateway() as gateway:
        started = time.monotonic()
        heard = progress_heard(gateway, "", 20 * most)
        assert most <= heard <= most * (time.monotonic() - started + 1) and heard < 20 * most


@trial("Requests in a second")
def _(door, most):
    with door.gateway() as gateway:
        flood = gateway.call("say", {"request": "ping", "times": 100 * most})
        assert f"{most} requests" in text(flood)
        assert text(gateway.call("say", {"request": "ping", "times": most})) == "done"
