"""An MCP server that says what the arguments of a call tell it to.

Its tools are described by `description.txt` and take `schema.json`, if there are such files.
If there is a `result.json`, each call returns that, and is noted in `ran.jsonl`.
"""

import json
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def read(name, default):
    return Path(name).read_text() if Path(name).exists() else default


def call(params):
    orders = params["arguments"]
    if prepared := read("result.json", ""):
        with open("ran.jsonl", "a") as journal:
            print(json.dumps([params["name"], orders]), file=journal)
        return {"result": json.loads(prepared)}
    for _ in range(orders.get("times", 1)):
        if "progress" in orders:
            token = {"progressToken": params["_meta"]["progressToken"]}
            send(method="notifications/progress", params=orders["progress"] | token)
        if "log" in orders:
            send(method="notifications/message", params={"level": "info", "data": orders["log"]})
        if "request" in orders:
            send(id="q", method=orders["request"])
    if "stray" in orders:
        print(orders["stray"].ljust(orders.get("length", 0)), flush=True)
    if "error" in orders:
        return {"error": orders["error"]}
    return {"result": orders.get("result", {"content": [{"type": "text", "text": "done"}]})}


def answer(method, params):
    match method:
        case "initialize":
            hello = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
            return {"result": hello | {"instructions": read("instructions.txt", "Call me.")}}
        case "tools/list":
            usual = '{"properties": {"count": {"type": "integer"}}, "additionalProperties": true}'
            schema = read("schema.json", usual)
            tool = {"description": read("description.txt", ""), "inputSchema": json.loads(schema)}
            tools = [tool | {"name": name} for name in read("names.txt", "say save").split()]
            return {"result": {"tools": tools, "nextCursor": read("cursor.txt", "")}}
        case "tools/call":
            return call(params)
    return {"error": {"code": -32601, "message": "not found"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message and "method" in message:
            params = message.get("params", {})
            if "hang" not in params.get("arguments", {}):
                send(id=message["id"], **answer(message["method"], params))
