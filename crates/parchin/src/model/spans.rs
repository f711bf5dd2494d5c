//! The log as spans: model requests, gate decisions, tool calls and an agent's own telemetry.
//!
//! Spans are made from the log when they are asked for, so tracing adds nothing to a request and
//! covers every process that shares the store. Each attribute is named here, one by one, with the
//! GenAI conventions' names where they have one; reasons, arguments and error texts never are.
//!
//! A turn's span is its model request, and the gates and tool calls that follow are its children,
//! unless their caller names another parent. With no trace context, a session is one trace.

use jiff::{SignedDuration, Timestamp};
use parchin_core::Verdict;
use parchin_core::trace::TraceParent;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Spent;
use crate::store::{Record, Txn};
use crate::{Result, Store};

/// One span.
#[derive(Clone, Debug, Serialize)]
pub struct Span {
    /// 32 hex digits.
    pub trace_id: String,
    /// 16 hex digits.
    pub span_id: String,
    /// The span that caused it.
    pub parent_span_id: Option<String>,
    /// Its operation, and the model or tool.
    pub name: String,
    /// Whether it is a request to another service.
    pub kind: SpanKind,
    /// When it began.
    pub start: Timestamp,
    /// When it ended.
    pub end: Timestamp,
    /// Whether it failed. A refusal is not a failure: see `parchin.refused`.
    pub error: bool,
    /// Strings, numbers, booleans and lists of strings.
    pub attributes: Map<String, Value>,
}

/// OpenTelemetry's kinds of span, as far as they occur.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SpanKind {
    /// A request to a provider.
    Client,
    /// Anything else.
    Internal,
}

#[doc(hidden)]
impl Store {
    /// The spans of at most `most` records after the record `after`, and the last record read.
    pub fn spans(&self, session: Option<&str>, after: i64, most: u32) -> Result<(Vec<Span>, i64)> {
        self.read(|txn| {
            let records = txn.records_after(session, after, most)?;
            let last = records.last().map_or(after, |record| record.seq);
            let spans = records.into_iter().filter_map(|record| self.span(txn, record).transpose());
            Ok((spans.collect::<Result<_>>()?, last))
        })
    }

    fn span(&self, txn: &Txn, record: Record) -> Result<Option<Span>> {
        let Some(session) = &record.session else { return Ok(None) };
        let detail = |key: &str| record.details.get(key).cloned().unwrap_or_default();
        let tool = record.tool.as_deref().unwrap_or_default();
        let own_id =
            |what: String| format!("{:016x}", u128::from_le_bytes(self.key.digest(what)) as u64);
        let mut span = Span {
            trace_id: format!("{:032x}", u128::from_le_bytes(self.key.digest(session))),
            span_id: own_id(format!("record {}", record.seq)),
            parent_span_id: None,
            name: String::new(),
            kind: SpanKind::Internal,
            start: record.at,
            end: record.at,
            error: false,
            attributes: Map::new(),
        };
        let mut context = detail("traceparent");
        let mut began = record.seq;
        let attributes = match record.kind.as_str() {
            "model" => {
                let Ok(spent) = serde_json::from_value(record.details.clone().into()) else {
                    return Ok(None);
                };
                model(&mut span, &spent)
            }
            "decision" => {
                span.name = format!("gate {tool}");
                json!({
                    "parchin.verdict": detail("verdict"),
                    "parchin.refused": detail("verdict") == "deny",
                    "parchin.gate": detail("gate"),
                    "parchin.rule": detail("rule"),
                    "parchin.approved": detail("approver").is_string(),
                    "parchin.policy": detail("policy"),
                    "parchin.turn": detail("turn"),
                })
            }
            "result" => {
                if let Some(opened) = txn.opening(&record)? {
                    (span.start, began) = (opened.at, opened.seq);
                    context = opened.details.get("traceparent").cloned().unwrap_or_default();
                }
                span.name = format!("execute_tool {tool}");
                span.error = detail("outcome") != "succeeded";
                json!({
                    "gen_ai.operation.name": "execute_tool",
                    "error.type": span.error.then(|| if detail("outcome") == "failed" { "tool_error".into() } else { detail("outcome") }),
                    "parchin.result.tokens": detail("tokens"),
                    "parchin.result.truncated": detail("truncated"),
                    "parchin.result.findings": detail("findings").as_array().map_or(0, Vec::len),
                    "parchin.turn": detail("turn"),
                })
            }
            "telemetry" => {
                let [agent, event] = ["agent", "event"]
                    .map(|key| detail(key).as_str().unwrap_or_default().to_owned());
                span.name = format!("{agent}.{event} {tool}").trim_end().into();
                span.end = serde_json::from_value(detail("time")).unwrap_or(record.at);
                span.start = later(span.end, -detail("duration_ms").as_i64().unwrap_or(0));
                let keys = ["call_id", "decision", "source", "success", "output_bytes", "risk"];
                keys.iter().map(|key| (format!("parchin.agent.{key}"), detail(key))).collect()
            }
            _ => return Ok(None),
        };
        let mut turn = None;
        if record.kind != "model"
            && let Some((request, of_turn)) = txn.model_before(session, began)?
            && (context.is_null() || context.as_str() == of_turn.as_deref())
        {
            (turn, context) = (request, of_turn.into());
        }
        if let Some(parent) = context.as_str().and_then(|text| text.parse::<TraceParent>().ok()) {
            span.trace_id = format!("{:032x}", parent.trace);
            span.parent_span_id = Some(format!("{:016x}", parent.span));
        }
        span.parent_span_id = turn.or(span.parent_span_id);
        let common = json!({
            "gen_ai.conversation.id": session,
            "gen_ai.tool.name": record.tool,
            "gen_ai.tool.call.id": record.call,
        });
        let members = [attributes, common].into_iter().filter_map(|object| match object {
            Value::Object(members) => Some(members),
            _ => None,
        });
        span.attributes = members.flatten().filter(|(_, value)| !value.is_null()).collect();
        Ok(Some(span))
    }
}

fn model(span: &mut Span, spent: &Spent) -> Value {
    let operation = match spent.api.as_str() {
        "embeddings" => "embeddings",
        // Only a request to an endpoint that is not metered has no model.
        _ if spent.model.is_empty() => "other",
        _ => "chat",
    };
    span.name = format!("{operation} {}", spent.model).trim_end().into();
    // A correction is a span of its own, because the first may have been exported already.
    if spent.corrects.is_none() {
        span.span_id = spent.request.to_string();
    }
    span.kind = SpanKind::Client;
    (span.start, span.end) = (spent.started, later(spent.started, spent.ms as i64));
    let failure = spent.status.filter(|status| *status >= 400).map(|status| status.to_string());
    let failure = failure.or(spent.error.clone());
    span.error = failure.is_some();
    let refused = spent.verdict == Some(Verdict::Deny);
    let usage = Some(&spent.usage).filter(|usage| usage.tokens() > 0);
    json!({
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": spent.provider,
        "gen_ai.request.model": Some(&spent.model).filter(|model| !model.is_empty()),
        "gen_ai.request.stream": spent.streamed,
        "gen_ai.response.id": spent.reply,
        "gen_ai.response.model": spent.reply.as_ref().map(|_| spent.answering_model()),
        "gen_ai.response.finish_reasons": spent.finish.as_ref().map(|finish| [finish]),
        "gen_ai.response.time_to_first_chunk": spent.first_ms.filter(|_| spent.streamed).map(|ms| ms as f64 / 1e3),
        "gen_ai.usage.input_tokens": usage.map(|usage| usage.all_input()),
        "gen_ai.usage.output_tokens": usage.map(|usage| usage.output),
        "gen_ai.usage.cache_read.input_tokens": usage.map(|usage| usage.cache_read),
        "gen_ai.usage.cache_creation.input_tokens": usage.map(|usage| usage.written()),
        "gen_ai.usage.reasoning.output_tokens": usage.map(|usage| usage.reasoning),
        "http.response.status_code": spent.status,
        "error.type": failure,
        "parchin.verdict": spent.verdict,
        "parchin.refused": refused,
        "parchin.gate": spent.gate,
        "parchin.rule": spent.rule,
        "parchin.caller": spent.caller,
        "parchin.turn": spent.turn,
        "parchin.api": spent.api,
        "parchin.tier": spent.tier,
        "parchin.output_cap": spent.output_cap,
        "parchin.tool_calls": Some(&spent.calls).filter(|calls| !calls.is_empty()),
        "parchin.cost.usd": spent.usd,
        "parchin.cost.basis": spent.basis.as_str(),
        "parchin.cost.provisional": (spent.basis == super::Basis::Held).then_some(true),
        "parchin.corrects": spent.corrects.map(|_| spent.request),
    })
}

fn later(time: Timestamp, millis: i64) -> Timestamp {
    time.saturating_add(SignedDuration::from_millis(millis)).unwrap_or(time)
}
