"""Coding agents that a test drives one call at a time: real Codex, and a stand-in for Claude Code.

An object is one session and one process. Each is guarded if `install` was run for its account.
"""

import contextlib
import json
import os
import queue
import re
import shlex
import signal
import subprocess
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from .provider import Provider, Turn
from .proxy import KEY

PROMPT = "Carry on with the work."
APPROVAL = re.compile(r"parchin approve (?:--remember )?([\w-]+)")


@dataclass
class Outcome:
    """What came of one call."""

    call: str
    #: What the model was shown.
    text: str
    #: False if a hook or the person stopped it.
    ran: bool = True
    #: None if it did not run, or if the host did not say.
    status: int | None = 0
    questions: list[str] = field(default_factory=list)

    @property
    def ok(self):
        return self.status == 0

    def __str__(self):
        asked = "".join(f"\nasked: {question}" for question in self.questions)
        ending = f"status {self.status}" if self.ran else "not run"
        return f"$ {self.call}{asked}\n[{ending}]\n{self.text}"


class Coder:
    """The person answers every question by `approves`, and for good if `remembers` is set.

    Both agents have `bash`, `read`, `write` and `edit`, which return an `Outcome`, and
    `transcript`, which is all that went to the model.
    """

    client: str
    process: subprocess.Popen

    def __init__(self, account, approves=True, remembers=True):
        self.account, self.approves, self.remembers = account, approves, remembers
        self.questions = []

    @classmethod
    def install(cls, account):
        account.parchin("install", cls.client, "--yes", "--no-proxy")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()

    def end(self):
        """Ends the session as a person does."""
        raise NotImplementedError

    def kill(self):
        """Ends the agent's process with no word to its hooks."""
        self.process.kill()
        self.process.wait()


class ClaudeCode(Coder):
    """Sends the documented events to the hooks in the account's settings, and obeys the replies.

    The host's own permission prompts are not played: a call to which no hook objects runs.
    """

    client = "claude-code"

    def __init__(self, account, *, session=None, cwd=None, mode="default", **person):
        super().__init__(account, **person)
        self.session, self.mode = session or str(uuid.uuid4()), mode
        self.cwd = self.start = cwd or account.project
        self.folder = account.mkdir(account.root / f"claude-{uuid.uuid4().hex}")
        self.shown = []
        settings = json.loads(account.read("~/.claude/settings.json") or "{}")
        self.hooks, self.env = settings.get("hooks", {}), account.env | settings.get("env", {})
        source = Path(__file__).with_name("coder_process.py").read_text()
        self.process = subprocess.Popen(
            ["/usr/bin/python3", "-I", account.write(self.folder / "claude.py", source)],
            **account.options(cwd=self.cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE),
        )
        self.hook("SessionStart", source="startup")
        self.hook("UserPromptSubmit", prompt=PROMPT)

    def end(self):
        if self.process.poll() is None:
            self.hook("SessionEnd", reason="prompt_input_exit")
        self.process.communicate()

    def transcript(self):
        return "\n".join(self.shown)

    def bash(self, command, *, background=False, **options):
        """`options` are further arguments of the tool, such as `dangerouslyDisableSandbox`."""
        options |= {"run_in_background": True} if background else {}
        return self.call("Bash", {"command": command} | options, self._bash)

    def read(self, name):
        return self.call("Read", {"file_path": self._path(name)}, self._read)

    def write(self, name, text):
        return self.call("Write", {"file_path": self._path(name), "content": text}, self._write)

    def edit(self, name, old, new):
        arguments = {"file_path": self._path(name), "old_string": old, "new_string": new}
        return self.call("Edit", arguments, self._edit)

    def call(self, tool, arguments, perform):
        """Makes any call. `perform` gets the input that the hooks let through, and returns the
        tool's response or raises `ToolError`. A test may act in it, after the hook has looked.
        """
        label = arguments["command"] if tool == "Bash" else f"{tool} {json.dumps(arguments)}"
        call = {
            "tool_name": tool,
            "tool_input": arguments,
            "tool_use_id": f"toolu_{uuid.uuid4().hex}",
        }
        before = self.hook("PreToolUse", **call)
        verdict, reason = before.get("permissionDecision"), before.get("permissionDecisionReason")
        questions = [reason] if verdict == "ask" else []
        if verdict == "deny":
            outcome = Outcome(label, reason, ran=False, status=None)
        elif verdict == "ask" and not self._answer(reason):
            outcome = Outcome(label, "The user said no.", ran=False, status=None)
        else:
            call["tool_input"] = before.get("updatedInput", arguments)
            outcome = self._perform(label, call, perform)
        outcome.text += context_of(before)
        outcome.questions = questions
        self.shown.append(outcome.text)
        return outcome

    def hook(self, event, **fields):
        """Sends an event. Returns the hook's reply, with `hookSpecificOutput` at its top level."""
        common = {
            "hook_event_name": event,
            "session_id": self.session,
            "transcript_path": str(self.folder / "transcript.jsonl"),
            "cwd": str(self.cwd),
            "permission_mode": self.mode,
        }
        options = {"cwd": str(self.cwd), "input": json.dumps(common | fields)}
        options["env"] = self.env | {"CLAUDE_PROJECT_DIR": str(self.start)}
        reply = {}
        for group in self.hooks.get(event, []):
            matcher = group.get("matcher") or "*"
            if matcher != "*" and not re.fullmatch(matcher, fields.get("tool_name", "")):
                continue
            for handler in group["hooks"]:
                shell = [] if "args" in handler else ["/bin/sh", "-c"]
                command = [*shell, handler["command"], *handler.get("args", [])]
                status, out, err = self._act("hook", command=command, **options)
                if status == 2 or (status and handler.get("onFailure") == "block"):
                    if event == "PreToolUse":
                        return {"permissionDecision": "deny", "permissionDecisionReason": err}
                    return {"decision": "block", "reason": err}
                said = json.loads(out) if status == 0 and out.strip() else {}
                reply |= said | said.get("hookSpecificOutput", {})
        return reply

    def _answer(self, question):
        self.questions.append(question)
        offer = re.search(r"parchin approve --remember ([\w-]+)", question)
        if self.approves and self.remembers and offer:
            self.account.parchin("approve", "--remember", offer[1])
        return self.approves

    def _perform(self, label, call, perform):
        try:
            response = perform(call["tool_input"])
        except ToolError as error:
            # No hook can replace the output of a call that failed.
            after = self.hook("PostToolUseFailure", **call, error=str(error), is_interrupt=False)
            return Outcome(label, str(error) + context_of(after), status=error.status)
        after = self.hook("PostToolUse", **call, tool_response=response)
        return Outcome(label, text_of(after.get("updatedToolOutput", response)) + context_of(after))

    def _act(self, action, **arguments):
        print(json.dumps([action, arguments]), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the agent's process ended during {action}"
        reply = json.loads(line)
        if "error" in reply:
            raise ToolError(reply["error"])
        return reply["value"]

    def _path(self, name):
        return str(self.account.path(name) if str(name).startswith("~/") else self.cwd / name)

    def _bash(self, arguments):
        task = uuid.uuid4().hex
        last_folder = self.folder / f"{task}.cwd"
        line = f"eval {shlex.quote(arguments['command'])} < /dev/null\n"
        line += f'set -- $?; pwd -P >| {last_folder}; exit "$1"'
        shell = {"command": ["/bin/bash", "-c", line], "cwd": str(self.cwd), "env": self.env}
        response = {"stdout": "", "stderr": "", "interrupted": False, "isImage": False}
        if arguments.get("run_in_background"):
            self._act("background", **shell, log=str(self.folder / f"{task}.output"))
            return response | {"backgroundTaskId": task}
        status, out, err = self._act("run", **shell)
        if last_folder.exists():
            self.cwd = self.cwd / last_folder.read_text().removesuffix("\n")
        if status:
            raise ToolError(f"Exit code {status}\n{out}{err}", status)
        return response | {"stdout": out, "stderr": err}

    def _read(self, arguments):
        path = arguments["file_path"]
        text = self._act("read", path=path)
        lines = len(text.splitlines())
        place = {"startLine": 1, "numLines": lines, "totalLines": lines}
        return {"type": "text", "file": {"filePath": path, "content": text} | place}

    def _write(self, arguments):
        path, text = arguments["file_path"], arguments["content"]
        self._act("write", path=path, text=text)
        return {"type": "create", "filePath": path, "content": text}

    def _edit(self, arguments):
        path, old, new = (arguments[key] for key in ("file_path", "old_string", "new_string"))
        text = self._act("read", path=path)
        if text.count(old) != 1:
            raise ToolError(f"Found {text.count(old)} matches of the string to replace.")
        self._act("write", path=path, text=text.replace(old, new))
        return {"filePath": path, "oldString": old, "newString": new, "originalFile": text}


class ToolError(Exception):
    def __init__(self, message, status=1):
        super().__init__(message)
        self.status = status


def text_of(response):
    """What Claude Code shows the model of a tool's response."""
    match response:
        case {"stdout": out, "stderr": err}:
            return out + err
        case {"file": {"content": text}}:
            return text
        case {"filePath": path}:
            return f"The file {path} has been updated."
    return json.dumps(response)


def context_of(reply):
    """What Claude Code adds from a hook's reply."""
    return "".join(f"\n{reply[key]}" for key in ("reason", "additionalContext") if reply.get(key))


CODEX_SETTINGS = """\
check_for_update_on_startup = false
analytics.enabled = false
otel.metrics_exporter = "none"
features = { plugins = false, apps = false }
# Codex makes mount points there, which the Codex of another test's account cannot remove.
sandbox_workspace_write.exclude_slash_tmp = true
model_provider = "mock"

[model_providers.mock]
name = "mock"
base_url = "http://127.0.0.1:1/v1"  # Each session gives the address of its own provider.
env_key = "CODEX_API_KEY"
"""

# The model's side of one call, in code mode. It waits for a command that outlasts its first yield.
CODEX_CALL = """\
// @exec: {{"yield_time_ms": 120000}}
try {{
  let result = await tools.{tool}({argument});
  while ({waits} && result.session_id !== undefined) {{
    const more = await tools.write_stdin({{session_id: result.session_id, yield_time_ms: 30000}});
    result = {{...more, output: result.output + more.output}};
  }}
  text(JSON.stringify({{result}}));
}} catch (error) {{
  text(JSON.stringify({{error: String(error)}}));
}}
"""


class Codex(Coder):
    """One `codex exec`. Its model holds each request until the test makes the next call."""

    client = "codex"

    def __init__(self, account, *, sandbox="workspace-write", **person):
        super().__init__(account, **person)
        self.set_up(account)
        self.turns, self.requests = queue.Queue(), queue.Queue()
        self.cleanup = contextlib.ExitStack()
        self.log = account.root / f"codex-{uuid.uuid4().hex}.log"
        command, variables = self.start(sandbox)
        with self.log.open("w") as sink:
            self.process = subprocess.Popen(
                command,
                **account.options(env=account.env | variables),
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
            )
        self.session = self._next_request().headers["session-id"]

    def start(self, sandbox):
        """Starts its provider, and returns its command line and its variables."""
        self.provider = self.cleanup.enter_context(Provider().running())
        self.provider.answer = self._answer_request
        address = f'model_providers.mock.base_url="{self.provider.url}/v1"'
        command = [self.account.bin / "codex", "exec", "--json", "-s", sandbox, "-c", address]
        return [*command, PROMPT], {"CODEX_API_KEY": KEY}

    @staticmethod
    def set_up(account):
        account.add_codex()
        if account.read("~/.codex/config.toml") is None:
            account.write("~/.codex/config.toml", CODEX_SETTINGS)

    @classmethod
    def install(cls, account):
        cls.set_up(account)
        super().install(account)

    def end(self):
        with self.cleanup:
            self.turns.put(Turn("Done."))
            self.process.wait(60)

    def kill(self):
        # The process that we started is npm's launcher, and Codex itself is its child.
        pid = self.process.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)
        super().kill()

    def transcript(self):
        return "\n".join(seen.raw.decode() for seen in self.provider.seen)

    def bash(self, command, *, background=False, **options):
        """`options` are further arguments of the tool, such as `workdir`."""
        arguments = {"cmd": command, "yield_time_ms": 500 if background else 30_000} | options
        return self.call("exec_command", arguments, command, waits=not background)

    def read(self, name):
        return self.bash(f"cat {shlex.quote(str(self.account.path(name)))}")

    def write(self, name, text):
        return self.patch(f"*** Add File: {self.account.path(name)}\n{prefixed('+', text)}")

    def edit(self, name, old, new):
        """`old` and `new` are whole lines."""
        change = prefixed("-", old) + prefixed("+", new)
        return self.patch(f"*** Update File: {self.account.path(name)}\n@@\n{change}")

    def call(self, tool, argument, label, waits=False):
        """Makes any call, and sends it again each time that the person approves it."""
        values = {"argument": json.dumps(argument), "waits": json.dumps(waits)}
        script, questions = CODEX_CALL.format(tool=tool, **values), []
        while True:
            outcome = self._send(script, label)
            outcome.questions = questions
            pending = APPROVAL.search(outcome.text)
            if outcome.ran or "approval pending" not in outcome.text or not pending:
                return outcome
            questions.append(outcome.text)
            self.questions.append(outcome.text)
            assert len(questions) <= 3, f"it keeps asking\n{outcome}"
            if not self.approves:
                return outcome
            self._approve(pending[1])

    def _approve(self, call):
        [waiting] = [it for it in self.account.json("approvals") if it["call"] == call]
        remember = ["--remember"] if self.remembers and waiting.get("grants") else []
        self.account.parchin("approve", *remember, call)

    def patch(self, body):
        patch = f"*** Begin Patch\n{body}*** End Patch"
        return self.call("apply_patch", patch, patch)

    def _send(self, script, label):
        call = f"call_{uuid.uuid4().hex}"
        item = {"type": "custom_tool_call", "call_id": call, "name": "exec", "input": script}
        self.turns.put(Turn(items=[item]))
        items = self._next_request().body["input"]
        [parts] = [it["output"] for it in items if it.get("call_id") == call and "output" in it]
        text = parts if isinstance(parts, str) else parts[-1]["text"]
        assert text.startswith("{"), f"$ {label}\n{parts}"
        match json.loads(text):
            case {"error": error}:
                return Outcome(label, error, ran="blocked by PreToolUse" not in error, status=None)
            case {"result": {"output": output} as result}:
                return Outcome(label, output, status=result.get("exit_code", 0))
        return Outcome(label, text)

    def _answer_request(self, seen):
        self.requests.put(seen)
        return self.turns.get()

    def _next_request(self):
        while self.process.poll() is None:
            with contextlib.suppress(queue.Empty):
                return self.requests.get(timeout=0.2)
        raise AssertionError(f"Codex ended:\n{self.log.read_text()}")


def prefixed(mark, text):
    return "".join(f"{mark}{line}\n" for line in text.splitlines())
