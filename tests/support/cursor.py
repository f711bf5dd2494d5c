"""Plays Cursor's side of its hooks, as the runtime in `@cursor/sdk` 1.5.3 has it."""

import json
import shlex
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import PARCHIN

#: The events that also go to the hooks in Claude Code's settings.
BORROWED = {
    "sessionStart": "SessionStart",
    "beforeSubmitPrompt": "UserPromptSubmit",
    "preToolUse": "PreToolUse",
    "postToolUse": "PostToolUse",
    "sessionEnd": "SessionEnd",
}


class Refused(Exception):
    """A hook has stopped the call, with these words for the model."""


class Cursor:
    """One conversation. It runs the installed hooks, or with `bare`, `parchin hook cursor`."""

    def __init__(self, project, session="s", bare=False):
        self.project, self.session, self.bare = project, session, bare

    def hooks(self, event):
        if self.bare:
            return [{"command": shlex.join([PARCHIN, "hook", "cursor"]), "failClosed": True}]

        def read(name):
            file = Path(self.project.env["HOME"], name)
            return json.loads(file.read_text())["hooks"] if file.exists() else {}

        groups = read(".claude/settings.json").get(BORROWED.get(event), [])
        return read(".cursor/hooks.json").get(event, []) + [h for g in groups for h in g["hooks"]]

    def send(self, event, **fields):
        """Runs the event's hooks side by side. Of each key in their replies, the first counts."""
        fields |= {"conversation_id": self.session, "session_id": self.session}
        fields |= {"hook_event_name": event, "cursor_version": "3.0.0"}
        fields |= {"workspace_roots": [str(self.project.path)]}

        def run(hook):
            # The user's hooks start in the folder of their settings.
            line = f"cd && {hook['command']}"
            done = self.project.run("sh", "-c", line, input=json.dumps(fields), status=None)
            has_failed = done.returncode != 0 or not done.stdout.strip()
            if done.returncode == 2 or (has_failed and hook.get("failClosed")):
                return {"permission": "deny", "user_message": done.stderr}
            return {} if has_failed else json.loads(done.stdout)

        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(run, self.hooks(event)))
        for reply in replies:
            assert reply.get("permission") != "ask", "Cursor would run the tool"
            if reply.get("permission") == "deny":
                raise Refused(reply["user_message"])
        return {key: value for reply in reversed(replies) for key, value in reply.items()}

    def before(self, event, call, **fields):
        try:
            return self.send(event, **call | fields)
        except Refused as refusal:
            failure = {"error_message": str(refusal), "failure_type": "permission_denied"}
            self.send("postToolUseFailure", **call, **failure)
            raise

    def tool(self, name, args, perform=lambda _: {"success": True}, ident=None):
        """Calls a built-in tool. `perform` gets the final arguments, and returns its report."""
        call = {"tool_name": name, "tool_input": args, "tool_use_id": ident or uuid.uuid4().hex}
        call |= {"cwd": args["cwd"]} if name == "Shell" else {}
        changes = self.before("preToolUse", call).get("updated_input", {})
        taken = ("command", "cwd", "file_path", "pattern", "url")
        call["tool_input"] = args | {key: changes[key] for key in taken if key in changes}
        report = perform(call["tool_input"])
        if report.get("exitCode"):
            failure = {"error_message": report["output"], "failure_type": "error"}
            self.send("postToolUseFailure", **call, **failure)
        else:
            self.send("postToolUse", **call, tool_output=json.dumps(report))
        return report

    def shell(self, command, cwd=""):
        """Returns the output. Unless it is told a folder, its shell is not in the project."""

        def perform(args):
            line = f'cd "$0" && exec 2>&1 && {args["command"]}'
            done = self.project.run("bash", "-c", line, args["cwd"] or "/", status=None)
            return {"output": done.stdout, "exitCode": done.returncode}

        return self.tool("Shell", {"command": command, "cwd": cwd}, perform)["output"]

    def mcp(self, server, tool, args, perform):
        """Calls an MCP tool. `perform` returns its result, and this returns the model's."""
        call = {"tool_name": f"MCP:{tool}", "tool_input": args, "tool_use_id": uuid.uuid4().hex}
        self.before("preToolUse", call)
        named = {"tool_name": tool, "tool_input": json.dumps(args), "mcp_server_name": server}
        self.before("beforeMCPExecution", call, **named)
        result = perform()
        after = self.send("postToolUse", **call, tool_output=json.dumps(result))
        return after.get("updated_mcp_tool_output", result)
