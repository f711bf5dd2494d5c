"""Real agents that have no hooks, each with a scripted model, for `parchin run --sandbox`."""

import json

from .loopback import Loopback
from .provider import Provider, Turn
from .proxy import KEY


class Agent:
    """Its model follows a generator, which yields each call and is sent that call's result."""

    def __init__(self, bench):
        self.bench, self.keys, self.bodies = bench, set(), []

    def next_call(self, result):
        """None once the plan is over. A plan that fails is over too, and `run` raises its error."""
        try:
            return self.plan.send(result)
        except StopIteration:
            self.is_done = True
        except Exception as error:
            self.error = error

    def follow(self, plan):
        self.plan, self.is_done, self.error = plan, False, None

    def run(self, plan, prompt):
        self.follow(plan)
        done = self.bench.parchin("run", "--sandbox", "--", *self.words, prompt, timeout=300)
        if self.error:
            raise self.error
        assert self.is_done, done.stdout + done.stderr
        return done


class OpenCode(Agent):
    words = ("opencode", "run")

    def __init__(self, bench):
        super().__init__(bench)
        self.provider = bench.cleanup.enter_context(Provider().running())
        self.provider.answer = self.answer
        bench.add_npm_program("opencode", "opencode-ai")
        settings = {"model": "openai/gpt-5", "enabled_providers": ["openai"], "autoupdate": False}
        # Only parchin is to stand in its way.
        settings["permission"] = "allow"
        bench.write("~/.config/opencode/opencode.json", json.dumps(settings))
        bench.env |= {
            "OPENAI_BASE_URL": f"{self.provider.url}/v1",
            "OPENAI_API_KEY": KEY,
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "npm_config_offline": "true",
        }

    def answer(self, seen):
        self.keys.add(seen.headers["authorization"].removeprefix("Bearer "))
        self.bodies.append(seen.raw.decode())
        if not seen.body.get("tools"):
            return Turn("A title")
        call = self.next_call(seen.body["input"][-1].get("output"))
        return Turn(calls=[(call[0], json.dumps(call[1]))]) if call else Turn("All done.")

    def shell(self, command):
        return "bash", {"command": command, "description": "A command"}

    def read(self, name):
        return "read", {"filePath": str(self.bench.path(name))}

    def edit(self, name, old, new):
        patch = f"*** Begin Patch\n*** Update File: {name}\n@@\n-{old}\n+{new}\n*** End Patch"
        return "apply_patch", {"patchText": patch}


class Gemini(Agent):
    words = ("gemini", "--model", "gemini-2.5-flash", "--yolo", "--prompt")

    def __init__(self, bench):
        super().__init__(bench)
        self.provider = bench.cleanup.enter_context(Loopback(self.answer))
        bench.add_npm_program("gemini", "@google/gemini-cli")
        settings = {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        bench.write("~/.gemini/settings.json", json.dumps(settings))
        bench.env |= {
            "GOOGLE_GEMINI_BASE_URL": self.provider.url,
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }

    def answer(self, request):
        self.keys.add(request.headers["x-goog-api-key"])
        self.bodies.append(request.body.decode())
        if request.path != "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse":
            return 404, {}, {"error": {"code": 404, "message": request.path}}
        parts = json.loads(request.body)["contents"][-1]["parts"]
        results = [it["functionResponse"]["response"] for it in parts if "functionResponse" in it]
        call = self.next_call("\n".join(results[0].values()) if results else None)
        part = (
            {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "All done."}
        )
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 20, "candidatesTokenCount": 5, "totalTokenCount": 25}
        event = f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n"
        return 200, {"content-type": "text/event-stream"}, event.encode()

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def read(self, name):
        return "read_file", {"file_path": name}

    def edit(self, name, old, new):
        change = {"old_string": old, "new_string": new, "instruction": "Change it"}
        return "replace", {"file_path": name} | change
