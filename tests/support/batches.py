"""The example's mock of the Batch API, with the faults that a provider can have."""

import sys

from openai.types import ErrorObject
from openai.types.chat import ChatCompletion

from . import ROOT, provider

sys.path.append(str(ROOT / "examples/sentinel"))
from mock_api import MockApi, Refusal, checked, say

#: At half of gpt-6-astra's $10 and $50 a million, each line costs $0.0075.
USAGE = provider.Usage(input=1_000, output=100)


class Batches(MockApi):
    """Its model answers with the input's last word. Other words say what becomes of the line."""

    def __init__(self):
        super().__init__(lambda request: ([say(request["input"].split()[-1])], 0))
        self.seen = []
        self.paused = False
        #: For the first request whose method and path start so: the status, and whether it is done.
        self.faults = {}

    def route(self, method, path, kind, body):
        self.seen.append(asked := f"{method} {path}")
        fault = next((start for start in self.faults if asked.startswith(start)), None)
        status, is_done = self.faults.pop(fault, (200, True))
        reply = super().route(method, path, kind, body) if is_done else None
        if status != 200:
            raise Refusal(status, "Not now.")
        return reply

    def respond(self, request):
        turn = provider.Turn(usage=USAGE)
        if "messages" in request:
            turn.text = request["messages"][-1]["content"].split()[-1]
            body = provider.reply("/completions", request, turn, 1)
            return checked(ChatCompletion, body | {"created": 1})
        body = super().respond(request)
        body["usage"] = provider.reply("/responses", request, turn, 1)["usage"]
        if "CUT" in request["input"]:
            body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return body

    def advance(self, batch):
        if batch["status"] == "cancelling":
            first, *rest = self.lines(batch)
            errors = [unrun(line, "batch_cancelled") for line in rest]
            self.finish(batch, "cancelled", [self.result(first)], errors)
        if batch["status"] not in ("validating", "in_progress") or self.paused:
            return batch
        status, results, errors, lost = "completed", [], [], 0
        for line in self.lines(batch):
            match str(line["body"].get("input")).split()[0]:
                case "INVALID":
                    error = {"code": "token_limit_exceeded", "message": "Too many tokens queued."}
                    batch |= {"status": "failed", "errors": {"object": "list", "data": [error]}}
                    return batch
                case "FAIL":
                    error = {
                        "message": "=Bad input.",
                        "type": "invalid_request_error",
                        "code": "no",
                    }
                    response = {"status_code": 400, "body": {"error": checked(ErrorObject, error)}}
                    errors.append({"custom_id": line["custom_id"], "response": response})
                case "EXPIRE":
                    status = "expired"
                    errors.append(unrun(line, "batch_expired"))
                case "LOSE":
                    lost += 1
                case "TWICE":
                    results += [self.result(line), self.result(line)]
                case _:
                    results.append(self.result(line))
        self.finish(batch, status, results, errors)
        done = {result["custom_id"] for result in results}
        batch["request_counts"]["completed"] = len(done) + lost
        return batch


def unrun(line, code):
    error = {"code": code, "message": "It was not run."}
    return {"id": "batch_req", "custom_id": line["custom_id"], "response": None, "error": error}
