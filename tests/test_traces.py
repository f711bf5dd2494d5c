"""Spans, metrics and Codex's logs, read and written with independent libraries."""

import json
import socket

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from prometheus_client.parser import text_string_to_metric_families
from support import wait_until
from support.provider import Provider, Turn, Usage
from support.proxy import KEY, REQUESTS, stored_bytes

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
WORKED_EXAMPLE = Usage(input=24_000, read=15_000, write=3_000, output=1_500)
TOOLS = "[tools.read]\neffect = 'read'\n"


@pytest.fixture
def collector():
    with Provider().running() as collector:
        collector.answer = lambda _: Turn(raw=b"")
        yield collector


def decoded(posts):
    requests = [ExportTraceServiceRequest.FromString(post.raw) for post in posts]
    return [span for r in requests for span in r.resource_spans[0].scope_spans[0].spans]


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def run_an_agent(project, provider, server):
    """A model call, an allowed tool that fails, a refused tool, and two failed model calls."""
    headers = {"traceparent": TRACEPARENT, "x-parchin-session": "s"}
    request = REQUESTS["responses"] | {"input": "PRIVATE prompt"}
    provider.script = [Turn(text="PRIVATE", usage=WORKED_EXAMPLE), Turn(status=500, raw=b"PRIVATE")]
    server.send("responses", request, headers)

    def check(**op):
        line = json.dumps({"session": "s"} | op)
        return json.loads(project.parchin("check", "--policy", "parchin.toml", input=line).stdout)

    call = check(op="call", tool="read", args={"path": "PRIVATE.txt"})["call"]
    check(op="result", call=call, content="PRIVATE failure", failed=True)
    check(op="call", tool="delete", args={"path": "PRIVATE.txt"}, traceparent=TRACEPARENT)
    server.send("responses", request, headers)
    server.send("responses", request | {"model": "mystery"}, headers)


def test_one_trace_joins_model_calls_tool_calls_and_gates(project, provider, serve, collector):
    project.env["OTLP_HEADERS"] = "authorization=Bearer%20abc"
    traces = f"[traces]\notlp_endpoint = '{collector.url}'\nheaders_env = 'OTLP_HEADERS'"
    run_an_agent(project, provider, serve(f"{TOOLS}[session]\nusd = 5\n{traces}"))
    wait_until(lambda: len(decoded(collector.seen)) >= 6)

    spans = decoded(collector.seen)
    assert [span.name for span in spans] == [
        "chat gpt-6-astra",
        "gate read",
        "execute_tool read",
        "gate delete",
        "chat gpt-6-astra",
        "chat mystery",
    ]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    turn = spans[0].span_id.hex()
    assert [span.parent_span_id.hex() for span in spans] == [PARENT, *[turn] * 3, PARENT, PARENT]
    assert provider.seen[0].headers["traceparent"] == f"00-{TRACE}-{spans[0].span_id.hex()}-01"
    model, allowed, tool, denied, failed, refused = map(attributes, spans)
    assert (model["gen_ai.usage.input_tokens"], model["parchin.cost.usd"]) == (24_000, "0.1875")
    assert model["gen_ai.usage.cache_read.input_tokens"] == 15_000
    assert model["gen_ai.usage.cache_creation.input_tokens"] == 3_000
    assert [a["parchin.refused"] for a in (model, allowed, denied, refused)] == [0, 0, 1, 1]
    assert (denied["parchin.gate"], refused["parchin.gate"]) == ("tool", "budget")
    assert (tool["error.type"], failed["error.type"]) == ("tool_error", "500")
    assert [span.status.code for span in spans] == [0, 0, 2, 0, 2, 0]

    post = collector.seen[0]
    assert (post.path, post.headers["authorization"]) == ("/v1/traces", "Bearer abc")
    lines = project.parchin("trace").stdout
    assert [json.loads(line)["span_id"] for line in lines.splitlines()] == [
        span.span_id.hex() for span in spans
    ]
    exported = b"".join(post.raw for post in collector.seen) + lines.encode()
    assert b"PRIVATE" not in exported and KEY.encode() not in exported


@pytest.mark.both_stores
def test_with_no_context_a_session_is_one_trace(project, serve, collector):
    server = serve()
    for session in "aab":
        server.ask(session=session)
    assert project.json("trace", "--otlp", collector.url) == {"sent": 3, "rejected": 0}
    first, second, other = (span.trace_id for span in decoded(collector.seen))
    assert first == second != other


def test_requests_go_on_while_the_collector_hangs(serve):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        server = serve(f"traces.otlp_endpoint = 'http://127.0.0.1:{deaf.getsockname()[1]}'")
        server.ask()
        export, _ = deaf.accept()
        with export:
            assert {server.ask().status for _ in range(20)} == {200}


@pytest.mark.both_stores
def test_a_collector_gets_what_it_missed(serve, collector):
    collector.script = [Turn(status=503, raw=b"")]
    serve(f"traces.otlp_endpoint = '{collector.url}'").ask()
    wait_until(lambda: len(collector.seen) == 2)
    assert decoded(collector.seen[:1]) == decoded(collector.seen[1:]) != []


@pytest.mark.both_stores
def test_a_call_nests_under_its_turn_unless_it_names_a_parent(project, serve):
    server = serve()
    for context in [None, None, TRACEPARENT]:
        server.ask(session="s")
        project.check("call", tool="read", args={}, traceparent=context)
    spans = [json.loads(line) for line in project.parchin("trace").stdout.splitlines()]
    parents = [None, spans[0]["span_id"], None, spans[2]["span_id"], None, PARENT]
    assert [span["parent_span_id"] for span in spans] == parents


def test_what_a_collector_rejects_is_reported_and_not_sent_again(project, serve, collector):
    server = serve()
    server.ask(), server.ask()
    partly = ExportTraceServiceResponse(
        partial_success={"rejected_spans": 1, "error_message": "old"}
    )
    busy = Turn(status=429, raw=b"", headers={"retry-after": "0"})
    collector.script = [busy, Turn(raw=partly.SerializeToString())]
    done = project.parchin("trace", "--otlp", collector.url, "--json", status=2)
    assert json.loads(done.stdout) == {"sent": 1, "rejected": 1} and len(collector.seen) == 2
    assert "Waiting 0 s" in done.stderr and "rejected 1 of the spans: old" in done.stderr


@pytest.mark.parametrize("status", [401, 500])
def test_the_server_skips_spans_that_cannot_be_retried(serve, collector, status):
    collector.script = [Turn(status=status, raw=b"")]
    server = serve(f"traces.otlp_endpoint = '{collector.url}'")
    server.ask()
    wait_until(lambda: collector.seen)
    server.ask(model="gpt-6-luna")
    wait_until(lambda: len(collector.seen) == 2)
    assert [span.name for span in decoded(collector.seen[1:])] == ["chat gpt-6-luna"]


def test_prometheus_reads_the_metrics(project, provider, serve):
    server = serve(f"{TOOLS}[session]\nusd = 5")
    run_an_agent(project, provider, server)
    server.send("/metrics")
    families = text_string_to_metric_families(server.send("/metrics").raw.decode())
    samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        named = (s for s in samples if s.name == f"parchin_{name}")
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    assert [total("model_requests_total", outcome=o) for o in ["ok", "error", "refused"]] == [1] * 3
    assert total("model_cost_usd_total", model="gpt-6-astra") == 0.1875
    assert total("model_tokens_total", bucket="input") == 6_000
    assert total("model_duration_seconds_count") == 2
    assert total("decisions_total", verdict="deny", tool="delete") == 1


def codex_logs(*events):
    logs = ExportLogsServiceRequest()
    records = logs.resource_logs.add().scope_logs.add().log_records
    for number, event in enumerate(events):
        record = records.add(observed_time_unix_nano=1_798_700_000_000_000_000 + number)
        for key, value in ({"conversation.id": "s", "user.email": "PRIVATE@x"} | event).items():
            kind = "int_value" if isinstance(value, int) else "string_value"
            setattr(record.attributes.add(key=key).value, kind, value)
    return logs


def completed(input, output, cached):
    return {
        "event.name": "codex.sse_event",
        "event.kind": "response.completed",
        "model": "gpt-6-astra",
        "input_token_count": str(input),
        "output_token_count": str(output),
        "cached_token_count": cached,
    }


def test_a_reported_request_under_a_sign_in_is_shown_as_a_subscriptions(project, serve):
    logs = codex_logs(completed(20, 5, 0) | {"auth_mode": "Chatgpt"}, completed(2_000, 100, 1_000))
    assert serve().send("logs", MessageToJson(logs).encode()).status == 200
    report = project.json("cost")
    assert (report["subscription_usd"], report["usd"]) == ("0.00045", "0.01645")


@pytest.mark.both_stores
def test_codex_s_logs_join_the_timeline_once_and_without_content(project, serve):
    server = serve()
    proxied = server.ask().headers["x-parchin-cost-usd"]
    tool = {"tool_name": "exec_command", "call_id": "c1"}
    logs = codex_logs(
        {"event.name": "codex.user_prompt", "prompt": "PRIVATE"},
        {"event.name": "codex.tool_decision", "decision": "approved", "source": "Config"} | tool,
        {"event.name": "codex.tool_result", "arguments": "PRIVATE", "output": "PRIVATE"} | tool,
        {"event.name": "codex.guardian_assessment", "outcome": "deny", "rationale": "PRIVATE"},
        completed(20, 5, 0),
        completed(2_000, 100, 1_000),
    )
    binary = {"content-type": "application/x-protobuf"}
    assert server.send("logs", logs.SerializeToString(), binary).status == 200
    assert server.send("logs", MessageToJson(logs).encode()).status == 200
    assert server.send("logs", b"\xff\xff", binary).status == 400

    told = project.json("log", "--session", "s", "--kind", "telemetry")
    assert [(r["event"], r.get("decision")) for r in told] == [
        ("tool_decision", "approved"),
        ("tool_result", None),
        ("review", "deny"),
        ("response", None),
    ]
    report = project.json("cost")
    assert (proxied, report["usd"], report["requests"]) == ("0.00045", "0.01645", 2)
    assert b"PRIVATE" not in stored_bytes(project)
