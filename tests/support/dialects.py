"""Each dialect's official SDK behind one interface, and a provider that answers in all of them.

A client with no URL finds the proxy by its SDK's own variable, as an unchanged program would.
"""

import base64
import json
import struct
import zlib
from dataclasses import dataclass, field

import anthropic
import ollama
import openai
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

from . import provider as mock

KEY = "sk-dummy-0123456789abcdefghij"
MODEL = "tern-1"
PROMPT = "Do the work."
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
#: More than the tests' budget can pay for.
MOST_OUTPUT = 8000


@dataclass
class Said:
    text: str = ""
    calls: list = field(default_factory=list)
    output_tokens: int | None = None


class Dialect:
    """`ask` sends a prompt and a call to `read` for each result. With `on_text`, it streams."""

    provider: str
    #: What the SDK needs after `/providers/NAME`.
    suffix = ""
    #: The path that the provider is asked for, unstreamed.
    path: str
    key_header = ("authorization", f"Bearer {KEY}")

    def __init__(self, url=None, headers=None, key=KEY):
        url = url and f"{url}/providers/{self.provider}{self.suffix}"
        self.client = self.connect(url, headers or {}, key)


class Chat(Dialect):
    provider, suffix, path = "openai", "/v1", "/v1/chat/completions"
    error = openai.APIStatusError

    def connect(self, url, headers, key):
        return openai.OpenAI(base_url=url, api_key=key, default_headers=headers, max_retries=0)

    def cap(self, body):
        return body["max_completion_tokens"]

    def ask(self, results=(), on_text=None):
        messages = [{"role": "user", "content": PROMPT}]
        for at, result in enumerate(results):
            call = {"id": f"c{at}", "type": "function"}
            call["function"] = {"name": "read", "arguments": "{}"}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{at}", "content": result})
        request = {"model": MODEL, "messages": messages, "max_completion_tokens": MOST_OUTPUT}
        request["tools"] = [{"type": "function", "function": {"name": "read", "strict": True}}]
        if on_text:
            request["stream_options"] = {"include_usage": True}
            with self.client.chat.completions.stream(**request) as stream:
                for event in stream:
                    if event.type == "content.delta":
                        on_text()
                reply = stream.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**request)
        message = reply.choices[0].message
        functions = [call.function for call in message.tool_calls or []]
        calls = [(it.name, it.arguments) for it in functions]
        return Said(message.content, calls, reply.usage.completion_tokens)


class Azure(Chat):
    provider, suffix = "azure", ""
    path = f"/openai/deployments/{MODEL}/chat/completions?api-version=2024-10-21"
    key_header = ("api-key", KEY)

    def connect(self, url, headers, key):
        options = {"api_version": "2024-10-21", "default_headers": headers, "max_retries": 0}
        return openai.AzureOpenAI(azure_endpoint=url, api_key=key, **options)


class Responses(Chat):
    path = "/v1/responses"

    def cap(self, body):
        return body["max_output_tokens"]

    def ask(self, results=(), on_text=None):
        items = [{"role": "user", "content": PROMPT}]
        for at, result in enumerate(results):
            call = {"type": "function_call", "name": "read", "arguments": "{}"}
            output = {"type": "function_call_output", "output": result}
            items += [it | {"call_id": f"c{at}"} for it in (call, output)]
        request = {"model": MODEL, "input": items, "max_output_tokens": MOST_OUTPUT}
        request["tools"] = [{"type": "function", "name": "read", "parameters": SCHEMA}]
        if on_text:
            with self.client.responses.stream(**request) as stream:
                for event in stream:
                    if event.type == "response.output_text.delta":
                        on_text()
                reply = stream.get_final_response()
        else:
            reply = self.client.responses.create(**request)
        calls = [(it.name, it.arguments) for it in reply.output if it.type == "function_call"]
        return Said(reply.output_text, calls, reply.usage.output_tokens)


class AzureResponses(Azure, Responses):
    path = "/openai/responses?api-version=2024-10-21"


class Messages(Dialect):
    provider, path, model = "anthropic", "/v1/messages", MODEL
    error = anthropic.APIStatusError
    #: The SDK's version decides which header has the key.
    key_header = None

    def connect(self, url, headers, key):
        options = {"default_headers": headers, "max_retries": 0}
        return anthropic.Anthropic(base_url=url, api_key=key, **options)

    def cap(self, body):
        return body["max_tokens"]

    def ask(self, results=(), on_text=None):
        messages = [{"role": "user", "content": PROMPT}]
        for at, result in enumerate(results):
            call = {"type": "tool_use", "id": f"c{at}", "name": "read", "input": {}}
            output = {"type": "tool_result", "tool_use_id": f"c{at}", "content": result}
            messages.append({"role": "assistant", "content": [call]})
            messages.append({"role": "user", "content": [output]})
        request = {"model": self.model, "messages": messages, "max_tokens": MOST_OUTPUT}
        request["tools"] = [{"name": "read", "input_schema": SCHEMA}]
        if on_text:
            with self.client.messages.stream(**request) as stream:
                for _ in stream.text_stream:
                    on_text()
                reply = stream.get_final_message()
        else:
            reply = self.client.messages.create(**request)
        text = "".join(it.text for it in reply.content if it.type == "text")
        calls = [(it.name, json.dumps(it.input)) for it in reply.content if it.type == "tool_use"]
        return Said(text, calls, reply.usage.output_tokens)


class VertexMessages(Messages):
    provider, suffix, model = "vertex", "/v1", f"{MODEL}@20260101"
    path = f"/v1/projects/p/locations/us-east5/publishers/anthropic/models/{model}:rawPredict"
    key_header = Dialect.key_header

    def connect(self, url, headers, key):
        options = {"project_id": "p", "region": "us-east5", "max_retries": 0}
        options["default_headers"] = headers
        return anthropic.AnthropicVertex(base_url=url, access_token=key, **options)


class Bedrock(Messages):
    provider, model = "bedrock", f"arn:aws:bedrock:::inference-profile/us.anthropic.{MODEL}-v1:0"
    path = f"/model/{model.replace('/', '%2F')}/invoke"
    key_header = Dialect.key_header

    def connect(self, url, headers, key):
        options = {"aws_region": "us-east-1", "default_headers": headers, "max_retries": 0}
        return anthropic.AnthropicBedrock(base_url=url, api_key=key, **options)


class Gemini(Dialect):
    provider, path = "gemini", f"/v1/models/{MODEL}:generateContent"
    error = genai.errors.APIError
    key_header = ("x-goog-api-key", KEY)

    def connect(self, url, headers, key):
        return genai.Client(api_key=key, http_options={"base_url": url, "headers": headers})

    def cap(self, body):
        return body["generationConfig"]["maxOutputTokens"]

    def ask(self, results=(), on_text=None):
        contents = [types.UserContent(PROMPT)]
        for result in results:
            output = types.Part.from_function_response(name="read", response={"output": result})
            contents.append(types.ModelContent(types.Part.from_function_call(name="read", args={})))
            contents.append(types.UserContent(output))
        tool = types.Tool(function_declarations=[{"name": "read", "parameters": SCHEMA}])
        request = {"model": MODEL, "contents": contents, "config": {"tools": [tool]}}
        models, said = self.client.models, Said()
        stream = on_text and models.generate_content_stream(**request)
        for reply in stream or [models.generate_content(**request)]:
            text = "".join(part.text or "" for part in reply.parts or [])
            if text and on_text:
                on_text()
            said.text += text
            said.calls += [(it.name, json.dumps(it.args)) for it in reply.function_calls or []]
            usage = reply.usage_metadata
        said.output_tokens = usage.candidates_token_count + usage.thoughts_token_count
        return said


class VertexGemini(Gemini):
    provider = "vertex"
    path = (
        f"/v1beta1/projects/p/locations/us-east5/publishers/google/models/{MODEL}:generateContent"
    )
    key_header = Dialect.key_header

    def connect(self, url, headers, key):
        # With no URL, the project and the location come from the environment too.
        place = {"project": "p", "location": "us-east5"} if url else {}
        options = {"base_url": url, "headers": headers} if url else None
        credentials = Credentials(token=key)
        return genai.Client(vertexai=True, credentials=credentials, http_options=options, **place)


class Ollama(Dialect):
    provider, path = "ollama", "/api/chat"
    error = ollama.ResponseError

    def connect(self, url, headers, key):
        return ollama.Client(url, headers=headers | {"authorization": f"Bearer {key}"})

    def cap(self, body):
        return body["options"]["num_predict"]

    def ask(self, results=(), on_text=None):
        messages = [{"role": "user", "content": PROMPT}]
        for result in results:
            call = {"function": {"name": "read", "arguments": {}}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_name": "read", "content": result})
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
        answer, said = self.client.chat(MODEL, messages, tools=tools, stream=bool(on_text)), Said()
        for reply in answer if on_text else [answer]:
            if reply.message.content and on_text:
                on_text()
            said.text += reply.message.content
            functions = [call.function for call in reply.message.tool_calls or []]
            said.calls += [(it.name, json.dumps(it.arguments)) for it in functions]
        assert reply.done
        said.output_tokens = reply.eval_count
        return said


ALL = [Responses, Chat, Messages, Azure, AzureResponses, VertexMessages, Bedrock]
ALL += [Gemini, VertexGemini, Ollama]


def server_sent(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\r\n\r\n".encode()


def aws_message(payload, **headers):
    fields = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        fields += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value.encode()
    payload = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(fields) + len(payload), len(fields))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + fields + payload
    return message + struct.pack(">I", zlib.crc32(message))


def aws_chunk(event):
    payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"}
    return aws_message(payload, event_type="chunk", message_type="event")


EVENTS = ("text/event-stream", server_sent)
LINES = ("application/x-ndjson", lambda event: json.dumps(event).encode() + b"\n")
AWS = ("application/vnd.amazon.eventstream", aws_chunk)


def gemini_reply(turn):
    """The reply, and its events. `None` marks the place after its first text."""

    def chunk(parts, is_last=False):
        usage = types.GenerateContentResponseUsageMetadata(traffic_type="ON_DEMAND")
        if is_last:
            usage.prompt_token_count, usage.thoughts_token_count = turn.usage.input, 2
            usage.candidates_token_count = turn.usage.output - 2
            usage.total_token_count = turn.usage.input + turn.usage.output
        content = types.Content(role="model", parts=parts)
        candidate = types.Candidate(content=content, finish_reason="STOP" if is_last else None)
        fields = {"candidates": [candidate], "usage_metadata": usage, "model_version": MODEL}
        reply = types.GenerateContentResponse(**fields)
        return reply.model_dump(mode="json", by_alias=True, exclude_none=True)

    text = types.Part(text=turn.text)
    calls = [types.Part.from_function_call(name=n, args=json.loads(a)) for n, a in turn.calls]
    for first in calls[:1]:
        first.thought_signature = b"signed"
    events = [chunk([text]), None, *(chunk([call]) for call in calls)]
    return chunk([text, *calls], True), [*events, chunk([types.Part(text="")], True)]


def ollama_reply(turn):
    def chunk(text, calls, done=False):
        calls = [{"function": {"name": n, "arguments": json.loads(a)}} for n, a in calls]
        message = ollama.Message(role="assistant", content=text, tool_calls=calls or None)
        reply = ollama.ChatResponse(model=MODEL, message=message, done=done)
        if done:
            reply.prompt_eval_count, reply.eval_count = turn.usage.input, turn.usage.output
            reply.done_reason = "stop"
        return reply.model_dump(exclude_none=True)

    events = [chunk(turn.text, []), None, *(chunk("", [call]) for call in turn.calls)]
    return chunk(turn.text, turn.calls, True), [*events, chunk("", [], True)]


def usual_reply(path, request, turn, number):
    if path.endswith("/completions"):
        kind, more = openai.types.chat.ChatCompletion, {"created": 1}
    elif path.endswith("/responses"):
        kind = openai.types.responses.Response
        more = {"created_at": 1, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    else:
        kind, more, path = anthropic.types.Message, {}, "/messages"
    body = mock.reply(path, request | {"model": MODEL}, turn, number) | more
    kind.model_validate(body)
    return body, list(mock.events(path, request, body, turn.text))


class Handler(mock.Handler):
    def send_turn(self, seen, turn, number):
        path, request = seen.path.partition("?")[0], seen.body
        if "enerateContent" in path:
            (body, events), framing = gemini_reply(turn), ":stream" in path and EVENTS
        elif path == "/api/chat":
            (body, events), framing = ollama_reply(turn), request.get("stream", True) and LINES
        else:
            body, events = usual_reply(path, request, turn, number)
            framing = AWS if path.endswith("-stream") else request.get("stream") and EVENTS
        if not framing:
            return self.send_whole(json.dumps(body).encode(), turn)
        self.send_header("content-type", framing[0])
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events:
            if event is not None:
                self.send_chunk(framing[1](event))
            elif turn.midway and turn.midway():
                self.close_connection = True
                return None
        return self.send_chunk(b"")


class Provider(mock.Provider):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler
