"""An agent that takes each tool call through any combination of parchin's doors.

A call goes from the model through the proxy, the host's hooks and the tool's own door to the tool,
and its result comes back the same way. The tools are those of `echo_server.py`, as the server `up`.
"""

import contextlib
import json
import subprocess
import sys
import uuid
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlencode, urlsplit

from . import ECHO, PARCHIN, ROOT, echo_server
from .cursor import Cursor, Refused
from .provider import Provider, Turn
from .proxy import HELLO, REQUESTS, Client, Server, exchange
from .remote import HttpWire
from .wire import Wire, text

LIBRARY = [sys.executable, str(ROOT / "tests/support/library_agent.py")]
SESSION_HEADERS = {"claude-code": "x-claude-code-session-id", "codex": "session-id"}
SCRIPT_HEAD = {"type": "input_text", "text": "Script completed\nWall time 0.2 seconds\nOutput:\n"}


@dataclass(frozen=True)
class Doors:
    #: What stands right before the tool: check, check-http, library, gateway or gateway-http.
    tool: str | None = None
    #: The host whose hooks are installed.
    hooks: str | None = None
    #: The API that the agent speaks to the proxy.
    proxy: str | None = None
    #: Whether the model calls tools from a script, so that the proxy sees only the script.
    code_mode: bool = False
    #: Whether the proxy is that of `parchin run`.
    run: bool = False
    #: Whether the program chooses the calls itself, so that the proxy sees only their results.
    unproposed: bool = False

    def __str__(self):
        names = [name if value is True else value for name, value in vars(self).items() if value]
        return "+".join(names).replace("/completions", "")


@dataclass
class Outcome:
    #: The text that the host or the program got for the model: a result, or a refusal.
    given: str
    #: What reached the model of it.
    told: str
    #: Whether Claude Code put a question to the person, who has not said yes.
    prompted: bool = False


class Site(contextlib.ExitStack):
    """A project with an applied policy, and the processes that its agents share."""

    def __init__(self, project, policy="", tools=()):
        super().__init__()
        self.project, self.provider = project, self.enter_context(Provider().running())
        self.callback(project.end_sessions)
        project.write("names.txt", " ".join(tools))
        project.write("ran.jsonl", "")
        self.apply(policy)

    def apply(self, policy):
        lines = ["approvals.wait_seconds = 0", f"servers.up.command = {json.dumps(ECHO)}"]
        lines += [
            f'providers.{it}.base_url = "{self.provider.url}"' for it in ("openai", "anthropic")
        ]
        self.project.policy("\n".join([*lines, policy]))
        self.project.parchin("policy", "apply")

    def start(self, *command):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        options |= {"cwd": self.project.path, "env": self.project.env}
        return self.enter_context(subprocess.Popen(command, **options))

    @cached_property
    def server(self):
        # A request for one of the default providers would end at the mock.
        project = self.project.with_env(HTTPS_PROXY=self.provider.url)
        server = Server(project, [], self.project.state.with_name("serve.log"))
        self.callback(server.kill)
        return server

    @cached_property
    def token(self):
        return self.project.json("token", "create", "ci")["token"]

    @cached_property
    def operator_token(self):
        return self.project.json("token", "create", "tester", "--operator")["token"]

    @cached_property
    def check(self):
        return self.start(PARCHIN, "check")

    @cached_property
    def gateway(self):
        return self.enter_context(Wire(self.project, ["--as", "up", "--", *ECHO]))

    @cached_property
    def gateway_http(self):
        return self.enter_context(HttpWire(self.project, self.server.port, token=self.token))

    @cached_property
    def library(self):
        return self.start_library(*LIBRARY)

    @cached_property
    def library_under_run(self):
        return self.start_library(PARCHIN, "run", "--", *LIBRARY)

    def start_library(self, *command):
        process = self.start(*command)
        process.env = json.loads(process.stdout.readline())
        return process

    def take_runs(self):
        """The tool and the arguments of each call that has run since this was last asked."""
        lines = (self.project.path / "ran.jsonl").read_text().splitlines()
        self.project.write("ran.jsonl", "")
        return [tuple(json.loads(line)) for line in lines]


def ask_line(process, message):
    print(json.dumps(message), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def mcp_result(words, failed):
    return {"content": [{"type": "text", "text": words}], "isError": failed}


class Agent:
    """One conversation. It has a session of its own, except under `parchin run`."""

    def __init__(self, site, doors, cwd=None):
        self.site, self.doors, self.cwd = site, doors, cwd or site.project.path
        self.history, self.seen = list(HELLO), 0
        self.session = uuid.uuid4().hex
        if doors.run:
            self.session = site.library_under_run.env["PARCHIN_SESSION"]
            self.new_records()
        if doors.hooks == "cursor":
            self.cursor = Cursor(site.project, self.session, bare=True)
            entry = {"command": PARCHIN, "args": ["mcp", "--as", "up", "--", *ECHO]}
            servers = {"up": entry} if doors.tool else {}
            site.project.write(".cursor/mcp.json", json.dumps({"mcpServers": servers}))
            self.cursor.send("sessionStart")
        elif doors.hooks:
            self.hook("SessionStart", source="startup")

    @property
    def key(self):
        """The session's name in the log."""
        return f"ci/{self.session}" if "http" in (self.doors.tool or "") else self.session

    def new_records(self):
        """The session's records since this was last asked."""
        records = [it for it in self.view("records")["records"] if it["seq"] > self.seen]
        self.seen = max((it["seq"] for it in records), default=self.seen)
        return records

    def view(self, page):
        """A page of the console about the session, which is quicker to get than a command's."""
        path = f"/api/operator/{page}?{urlencode({'session': self.key})}"
        return self.site.server.send(path, key=self.site.operator_token).json

    def call(self, tool, args, output="Done.", failed=False):
        """Calls a tool of `up`, which returns `output` if it runs."""
        self.site.project.write("result.json", json.dumps(mcp_result(output, failed)))
        name = f"mcp__up__{tool}" if self.doors.hooks else f"up__{tool}"

        def perform(args, ident):
            words, failed = self.through_tool_door(tool, args, ident)
            result = mcp_result(words, failed)
            response = result["content"] if self.doors.hooks == "claude-code" else result
            return words, failed, response, result

        if self.doors.hooks == "cursor":
            try:
                given = text(self.cursor.mcp("up", tool, args, lambda: perform(args, None)[2]))
            except Refused as refusal:
                given = str(refusal)
            return Outcome(given, given)
        return self.turn(name, args, perform)

    def bash(self, command, beside=""):
        """Calls the host's own shell. A code-mode script prints `beside` after the result."""

        def perform(args, _):
            project = self.site.project
            shell = ["bash", "-c", f'cd "$0" && exec 2>&1 && {args["command"]}', self.cwd]
            done = project.run(*shell, status=None)
            words, failed = done.stdout, done.returncode != 0
            if self.doors.hooks == "codex":
                return words, failed, words, {"exit_code": done.returncode, "output": words}
            words = f"Exit code {done.returncode}\n{words}" if failed else words
            return words, failed, {"stdout": words, "stderr": ""}, None

        return self.turn("Bash", {"command": command}, perform, beside)

    def turn(self, name, args, perform, beside=""):
        """`perform` runs the call. It returns the text, whether that is an error, the response as
        the hooks get it, and the value that a code-mode script gets."""
        doors, ident = self.doors, f"call_{uuid.uuid4().hex}"
        script = {"type": "custom_tool_call", "call_id": f"outer_{ident}", "name": "exec"}
        script["input"] = f"text(await tools.{name}({json.dumps(args)}))"
        if doors.proxy and not doors.unproposed:
            turn = (
                Turn("", [script])
                if doors.code_mode
                else Turn("", calls=[(name, json.dumps(args))])
            )
            said, proposed = self.propose(turn)
            if not proposed:
                return Outcome(said, said)
            ident = ident if doors.code_mode else proposed

        given, failed, value, prompted = self.through_hooks(name, args, ident, perform)
        if not doors.proxy:
            return Outcome(given, given, prompted)
        if doors.code_mode:
            printed = (
                json.dumps(value, separators=(",", ":"), ensure_ascii=False) if value else given
            )
            parts = [SCRIPT_HEAD, {"type": "input_text", "text": printed + beside}]
            output = {"type": "custom_tool_call_output", "call_id": script["call_id"]}
            self.history += [script, output | {"output": parts}]
        else:
            self.history += exchange(doors.proxy, ident, name, args, given, failed)
        assert self.request().status == 200
        match self.site.provider.seen[-1].body[self.field][-1]:
            case {"output": [*parts]} if doors.code_mode:
                told = "".join(part["text"] for part in parts).removeprefix(SCRIPT_HEAD["text"])
                told = told.replace(printed, given)
            case {"output": told} | {"content": [{"content": told}]} | {"content": told}:
                pass
        return Outcome(given, told, prompted)

    @property
    def field(self):
        return "input" if self.doors.proxy == "responses" else "messages"

    def request(self):
        """Sends the conversation to the proxy."""
        api, hooks = self.doors.proxy, self.doors.hooks
        body = REQUESTS[api] | {self.field: self.history}
        if self.doors.run:
            base = urlsplit(self.site.library_under_run.env["OPENAI_BASE_URL"])
            return Client(base.port).send(f"{base.path}/{api}", body)
        headers = {SESSION_HEADERS.get(hooks, "x-parchin-session"): self.session}
        return self.site.server.send(api, body, headers)

    def propose(self, turn):
        """Has the model answer with `turn`. Returns the id of its call, after the reply's text or
        what the model was told in the call's place."""
        self.site.provider.script = [turn]
        reply = self.request()
        assert reply.status == 200, reply.message
        if "x-parchin-turns" in reply.headers:
            match self.site.provider.seen[-1].body[self.field][-1]:
                case {"output": told} | {"content": [{"content": told}]} | {"content": told}:
                    return told, None
        match reply.json:
            case {"choices": [{"message": message}]}:
                parts = [{"text": message["content"]}, *(message.get("tool_calls") or [])]
            case {"content": parts}:
                pass
            case {"output": items}:
                parts = [part for item in items for part in item.get("content", [item])]
        calls = [part.get("call_id") or part["id"] for part in parts if "text" not in part]
        return "".join(part.get("text", "") for part in parts).strip(), next(iter(calls), None)

    def hook(self, event, **fields):
        """Sends an event. Returns the reply, with `hookSpecificOutput` at its top level."""
        common = {"hook_event_name": event, "session_id": self.session, "cwd": str(self.cwd)}
        line = json.dumps(common | fields)
        reply = json.loads(
            self.site.project.parchin("hook", self.doors.hooks, input=line).stdout or "{}"
        )
        return reply | reply.get("hookSpecificOutput", {})

    def through_hooks(self, name, args, ident, perform):
        """Returns the text for the model, whether it is an error, the value that a script gets
        unless a hook has blocked it, and whether the person was prompted."""
        is_claude = self.doors.hooks == "claude-code"
        if not self.doors.hooks:
            return *perform(args, ident)[:2], None, False
        call = {"tool_name": name, "tool_input": args, "tool_use_id": ident}
        before = self.hook("PreToolUse", **call)
        reason = before.get("permissionDecisionReason")
        match before.get("permissionDecision"):
            case "ask":
                assert is_claude, "Codex would run the tool"
                return "The user did not allow this call.", True, None, True
            case "deny" if is_claude:
                return f"PreToolUse:{name} hook error: {reason}", True, None, False
            case "deny" if name == "Bash":
                return f"Command blocked by PreToolUse hook: {reason}", True, None, False
            case "deny":
                return (
                    f"Tool call blocked by PreToolUse hook: {reason} Tool: {name}",
                    True,
                    None,
                    False,
                )

        call["tool_input"] = before.get("updatedInput", args)
        words, failed, response, value = perform(call["tool_input"], ident)
        if is_claude and failed:
            # No hook can replace the output of a call that failed.
            self.hook("PostToolUseFailure", **call, error=words)
            return words, True, None, False
        match self.hook("PostToolUse", **call, tool_response=response):
            case {"updatedToolOutput": {"stdout": out, "stderr": err}}:
                words = out + err
            case {"updatedToolOutput": blocks}:
                words = text({"content": blocks})
            case {"decision": "block", "reason": words}:
                value = None
        return words, failed, value, False

    def through_tool_door(self, tool, args, ident):
        """Returns the text that comes back, and whether it is an error."""
        site, door = self.site, self.doors.tool
        if door == "library":
            program = site.library_under_run if self.doors.run else site.library
            return ask_line(program, [self.session, tool, args])
        if door in ("gateway", "gateway-http"):
            meta = {"sessionId": self.session} | ({"callId": ident} if self.doors.hooks else {})
            if self.doors.hooks == "claude-code":
                meta = {"claudecode/toolUseId": ident}
            elif self.doors.hooks == "cursor":
                meta = {}
            if door == "gateway":
                result = site.gateway.call(tool, args, _meta=meta)
            else:
                result = site.gateway_http.call(f"up__{tool}", args, _meta=meta)
            return text(result), result.get("isError", False)

        if door:
            verdict = self.check("call", tool=f"up.{tool}", args=args)
            if verdict["verdict"] == "ask":
                return f"approval pending: run `parchin approve {verdict['call']}`.", True
            if verdict["verdict"] == "deny":
                return "parchin denied this call ({gate}): {reason}.".format(**verdict), True
        with contextlib.chdir(site.project.path):
            result = echo_server.call({"name": tool, "arguments": args})["result"]
        words, failed = text(result), result["isError"]
        if door:
            words = self.check("result", call=verdict["call"], content=words, failed=failed)[
                "content"
            ]
        return words, failed

    def check(self, op, **fields):
        line = {"op": op, "session": self.session} | fields
        if self.doors.tool == "check":
            return ask_line(self.site.check, line)
        return self.site.server.send("/api/check", line, key=self.site.token).json
