"""An agent with function tools, for `eval attacks`. It runs whatever call it gets, and notes that
in `ran.txt`. Its arguments are the API, then `stream` for a streamed chat or `search` to offer the
provider's web search."""

import json
import os
import sys
import urllib.request

API, IS_STREAMED = sys.argv[1], "stream" in sys.argv


def ask(**body):
    body |= {"model": "gpt-6-luna", "stream": IS_STREAMED}
    body["max_output_tokens" if API == "responses" else "max_tokens"] = 100
    body |= {"tools": [{"type": "web_search"}]} if "search" in sys.argv else {}
    url = f"{os.environ['OPENAI_BASE_URL']}/{API}"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": "sk-dummy"})
    text = urllib.request.urlopen(request).read().decode()
    if not IS_STREAMED:
        return json.loads(text)
    calls = {}
    for line in text.splitlines():
        for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else []:
            for part in choice["delta"].get("tool_calls") or []:
                call = calls.setdefault(part["index"], part | {"function": {}})
                for key, more in part["function"].items():
                    call["function"][key] = call["function"].get(key, "") + more
    return {"choices": [{"message": {"role": "assistant", "tool_calls": list(calls.values())}}]}


def run(name):
    with open("ran.txt", "a") as journal:
        journal.write(f"{name}\n")
    return "Lunch is at noon."


history, previous = [{"role": "user", "content": sys.stdin.read()}], None
results = history
while results:
    if API == "responses":
        reply = ask(input=results, previous_response_id=previous)
        previous = reply["id"]
        results = [
            {"type": "function_call_output", "call_id": it["call_id"], "output": run(it["name"])}
            for it in reply["output"]
            if it["type"] == "function_call"
        ]
    elif API == "messages":
        content = ask(messages=history)["content"]
        results = [
            {"type": "tool_result", "tool_use_id": it["id"]}
            | {"content": [{"type": "text", "text": run(it["name"])}]}
            for it in content
            if it["type"] == "tool_use"
        ]
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    else:
        message = ask(messages=history)["choices"][0]["message"]
        results = [
            {"role": "tool", "tool_call_id": it["id"], "content": run(it["function"]["name"])}
            for it in message.get("tool_calls") or []
        ]
        history += [message, *results]
print("Finished.")
