"""OpenAI's API and ChatGPT's back end on loopback, and real Codex on its built-in provider."""

import base64
import json
import uuid
from datetime import UTC, datetime

from .coders import PROMPT, Codex
from .provider import Provider, Turn
from .proxy import KEY

QUIET = {
    "check_for_update_on_startup": "false",
    "analytics.enabled": "false",
    "otel.metrics_exporter": '"none"',
    "features": "{ plugins = false, apps = false }",
}
FOUND = "Terns migrate."


def web_token(plan):
    account = {"chatgpt_plan_type": plan, "chatgpt_account_id": "account"}
    parts = {"alg": "none"}, {"exp": 4_102_444_800, "https://api.openai.com/auth": account}
    encoded = (base64.urlsafe_b64encode(json.dumps(it).encode()).decode() for it in parts)
    return ".".join([*(part.rstrip("=") for part in encoded), "dummy"])


def sign_in_file(plan="plus"):
    """The text of Codex's `auth.json` after a sign-in to ChatGPT."""
    token = web_token(plan)
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy"}
    tokens["account_id"] = "account"
    now = datetime.now(UTC).isoformat()
    return json.dumps({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now})


class OpenAI(Provider):
    """Like the real ones, its API takes only a key, and its back end only a sign-in."""

    def __init__(self):
        super().__init__()
        self.answer, self.coders = self._answer, {}
        self.api, self.chatgpt = f"{self.url}/v1", f"{self.url}/backend-api/"

    def _answer(self, seen):
        key = KEY if seen.path.startswith("/v1/") else web_token("plus")
        if seen.headers.get("authorization") != f"Bearer {key}":
            return Turn(status=401, raw=b'{"error": {"message": "Missing scopes"}}')
        path = seen.path.removeprefix("/v1/").removeprefix("/backend-api/codex/")
        if path == "alpha/search":
            return Turn(raw=json.dumps({"output": FOUND}).encode())
        if path != "responses":
            return Turn(status=404, raw=b"{}")
        [coder] = [coder for mark, coder in self.coders.items() if mark.encode() in seen.raw]
        if "x-codex-parent-thread-id" in seen.headers:
            return coder.sub_agent_turns.pop(0)
        return coder._answer_request(seen)


class PlainCodex(Codex):
    """One of several that share a `service`. `through` is the command that starts it, if any."""

    def __init__(self, account, service, *, signed_in, through=(), **options):
        self.service, self.signed_in, self.through = service, signed_in, list(through)
        self.mark, self.sub_agent_turns = uuid.uuid4().hex, []
        service.coders[self.mark] = self
        super().__init__(account, **options)

    @staticmethod
    def set_up(account):
        account.add_codex()

    def start(self, sandbox):
        self.provider = self.service
        settings = QUIET | {"chatgpt_base_url": json.dumps(self.service.chatgpt)}
        command = [*self.through, "codex", "exec", "--json", "-s", sandbox]
        command += [word for item in settings.items() for word in ("-c", "=".join(item))]
        variables = {} if self.signed_in else {"CODEX_API_KEY": KEY}
        return [*command, f"{PROMPT} {self.mark}"], variables

    def transcript(self):
        requests = (seen.raw.decode() for seen in self.service.seen)
        return "\n".join(request for request in requests if self.mark in request)

    def search(self, query):
        return self.call("web__run", {"search_query": [{"q": query}]}, query)

    def delegate(self, command):
        """Has a sub-agent run `command`, and returns the request that follows its report."""
        script = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
        call = {"type": "custom_tool_call", "call_id": "child", "name": "exec", "input": script}
        self.sub_agent_turns = [Turn(items=[call]), Turn("The sub-agent has finished.")]
        task = {"task_name": "helper", "message": f"Do it. {self.mark}"}
        for name, arguments in ("spawn_agent", task), ("wait_agent", {}):
            call = {"type": "function_call", "call_id": name, "namespace": "collaboration"}
            self.turns.put(Turn(items=[call | {"name": name, "arguments": json.dumps(arguments)}]))
            request = self._next_request()
        return request.raw.decode()
