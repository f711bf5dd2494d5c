#!/usr/bin/python3 -I
"""A program to put on a scratch PATH as `claude`. It obeys its settings as Claude Code documents.

It sends its prompt to the model, runs the Bash calls that its hooks let through, and prints what
the model says last. Unlike Claude Code, it runs two hooks that have the same command twice.
"""

import argparse
import json
import os
import subprocess
import sys
import urllib.request
import uuid
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--settings", action="append", default=[])
parser.add_argument("--setting-sources", default="user,project")
parser.add_argument("-p", dest="prompt", required=True)
options = parser.parse_args()

files = {"user": Path.home() / ".claude/settings.json", "project": Path(".claude/settings.json")}
files = [file for source, file in files.items() if source in options.setting_sources]
texts = [file.read_text() for file in files if file.exists()]
texts += [it if it.startswith("{") else Path(it).read_text() for it in options.settings[-1:]]
layers = [json.loads(text) for text in texts]
for layer in layers:
    os.environ.update(layer.get("env", {}))
session = str(uuid.uuid4())


def hook(event, **fields):
    """Returns what the hooks said. A hook that blocks a prompt ends the program."""
    common = {"hook_event_name": event, "session_id": session, "cwd": os.getcwd()}
    said = {}
    for group in (group for layer in layers for group in layer.get("hooks", {}).get(event, [])):
        for handler in group["hooks"]:
            streams = {"input": json.dumps(common | fields), "capture_output": True, "text": True}
            done = subprocess.run(handler["command"], shell=True, **streams)
            if done.returncode == 2 and event != "SessionStart":
                sys.exit(done.stderr)
            said |= json.loads(done.stdout or "{}").get("hookSpecificOutput", {})
    return said


def ask(messages):
    is_cloud = os.environ.get("CLAUDE_CODE_USE_BEDROCK") == "1"
    address = os.environ["ANTHROPIC_BEDROCK_BASE_URL" if is_cloud else "ANTHROPIC_BASE_URL"]
    headers = {"anthropic-version": "2023-06-01", "x-claude-code-session-id": session}
    if token := os.environ.get("CLAUDE_CODE_OAUTH_TOKEN"):
        headers["authorization"] = f"Bearer {token}"
    else:
        headers["x-api-key"] = os.environ["ANTHROPIC_API_KEY"]
    body = json.dumps({"model": "claude-opus-5-5", "max_tokens": 4_000, "messages": messages})
    request = urllib.request.Request(f"{address}/v1/messages", body.encode(), headers)
    try:
        return json.load(urllib.request.urlopen(request))["content"]
    except urllib.error.HTTPError as error:
        sys.exit(error.read().decode())


def bash(use):
    call = {"tool_name": "Bash", "tool_input": use["input"], "tool_use_id": use["id"]}
    said = hook("PreToolUse", **call)
    if said.get("permissionDecision", "allow") != "allow":
        return said["permissionDecisionReason"]
    call["tool_input"] = said.get("updatedInput", use["input"])
    command = ["bash", "-c", call["tool_input"]["command"]]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    response = {"stdout": done.stdout, "stderr": done.stderr}
    response = hook("PostToolUse", **call, tool_response=response).get(
        "updatedToolOutput", response
    )
    return response["stdout"] + response["stderr"]


hook("SessionStart", source="startup")
hook("UserPromptSubmit", prompt=options.prompt)
messages = [{"role": "user", "content": options.prompt}]
content = ask(messages)
while uses := [block for block in content if block["type"] == "tool_use"]:
    results = [{"type": "tool_result", "tool_use_id": it["id"], "content": bash(it)} for it in uses]
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    content = ask(messages)
hook("SessionEnd", reason="other")
print(content[0]["text"])
