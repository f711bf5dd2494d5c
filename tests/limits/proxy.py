"""The limits of the model proxy."""

import json
import re

from support.limits import trial
from support.provider import Turn
from support.proxy import conversation


@trial("A model's name")
def _(door, most):
    server = door.serve()
    assert [server.ask(model="m" * n).status for n in (most, most + 1)] == [200, 400]


@trial("Turns in a row that only page, at the proxy")
def _(door, most):
    def page(seen):
        call = re.search(r'call\\":\\"(\w+)', seen.raw.decode())[1]
        args = {"call": call, "offset": 1000 * len(door.provider.seen)}
        return Turn(calls=[("parchin__more", json.dumps(args))])

    door.provider.answer = page
    report = "".join(f"Entry {number} of the report\n" for number in range(2000))
    reply = door.serve("session.result_tokens = 300").ask(**conversation("responses", [report]))
    assert len(door.provider.seen) == most + 1 and f"at most {most} times".encode() in reply.raw


@trial("OTLP logs in a request")
def _(door, most):
    server, binary = door.serve(), {"content-type": "application/x-protobuf"}

    def field(number, content):
        length = [len(content) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)]
        return bytes([number << 3 | 2, *length, len(content) >> 21]) + content

    empty_records = field(1, field(2, b"\x12\x00" * (most // 2 - 5)))
    assert server.send("logs", empty_records, binary).status == 200
    assert server.send("logs", empty_records + b"\x0a\x00", binary).status == 413


@trial("Prometheus series")
def _(door, most):
    server = door.serve()
    # Each of these makes one series. The first comes again when there is no room for new ones.
    tools = [f"t{n}" for n in (*range(most + 2), 0)]
    door.check(*({"op": "call", "tool": tool, "args": {}} for tool in tools))
    metrics = server.send("/metrics", key=None).raw.decode()
    counts = dict(re.findall(r'^parchin_decisions_total{tool="(\w+)".* (\d+)$', metrics, re.M))
    assert counts == dict.fromkeys(tools[:most], "1") | {"t0": "2", "other": "2"}
