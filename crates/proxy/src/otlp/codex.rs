//! Receiving Codex's OTLP logs.
//!
//! They hold prompts, arguments, outputs and the user's address. Only the attributes named here are
//! read, and each is kept only if it is a number or a single word.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use parchin::Caller;
use parchin::model::{Reported, Told};
use parchin_core::money::Usage;
use parchin_http::header_text;
use prost::Message;

use crate::problem::Problem;
use crate::wire::label;
use crate::{Proxy, body};

/// Events written in one transaction, so that a large export does not hold up requests.
const BATCH: usize = 100;
/// An empty record is two bytes, and a hundred times that once it is decoded.
const MAX_BYTES: usize = 8 << 20;

pub(crate) async fn receive(
    State(proxy): State<Arc<Proxy>>,
    request: Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let holder = proxy.access.token_holder(&head.headers, false)?;
    let session = header_text(&head.headers, "x-parchin-session")
        .or(proxy.session.as_deref().filter(|_| holder.is_none()));
    let is_json =
        header_text(&head.headers, "content-type").is_some_and(|kind| kind.contains("json"));
    let body = body::read(&head.headers, body).await?;
    if body.len() > MAX_BYTES {
        let message = format!("the logs are over the limit of {} MiB; send fewer", MAX_BYTES >> 20);
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
    }
    tokio::task::block_in_place(|| {
        let logs = match is_json {
            true => serde_json::from_slice(&body)
                .map_err(|error| format!("at column {}", error.column())),
            false => ExportLogsServiceRequest::decode(body).map_err(|error| error.to_string()),
        };
        let logs = logs.map_err(|why| {
            Problem::invalid(format!("the body is not an OTLP logs request: {why}"))
        })?;
        let records = logs
            .resource_logs
            .iter()
            .flat_map(|logs| &logs.scope_logs)
            .flat_map(|logs| &logs.log_records);
        let events: Vec<_> = records.filter_map(|record| Event(record).read(session)).collect();
        let caller = holder.unwrap_or_else(Caller::local);
        events
            .chunks(BATCH)
            .try_for_each(|events| proxy.guard.record_telemetry(&caller, events))
            .map_err(Problem::from)
    })?;
    let (kind, body) =
        if is_json { ("application/json", "{}") } else { ("application/x-protobuf", "") };
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}

struct Event<'a>(&'a LogRecord);

impl Event<'_> {
    fn read(&self, session: Option<&str>) -> Option<Reported> {
        let name = self.word("event.name").unwrap_or_else(|| self.0.event_name.clone());
        let first = |keys: &[&str]| keys.iter().find_map(|key| self.word(key));
        let told = match name.strip_prefix("codex.")? {
            "tool_decision" => {
                Told::ToolDecision { decision: self.word("decision"), source: self.word("source") }
            }
            "tool_result" => Told::ToolResult {
                success: self.word("success").and_then(|word| word.parse().ok()),
                duration_ms: self.count("duration_ms"),
                output_bytes: self
                    .count("output_length")
                    .or_else(|| Some(self.text("output")?.len() as u64)),
            },
            "guardian_assessment" => Told::Review {
                decision: first(&["outcome", "decision", "status"]),
                risk: first(&["risk_level", "risk"]),
            },
            "sse_event" | "websocket_event"
                if self.text("event.kind") == Some("response.completed") =>
            {
                Told::Response { model: self.word("model")?, usage: self.usage()? }
            }
            _ => return None,
        };
        let tool = self.word("tool_name").map(|tool| match self.word("tool_namespace") {
            Some(namespace) if namespace.starts_with("mcp") => {
                format!("{}__{tool}", namespace.trim_end_matches('_'))
            }
            _ => tool,
        });
        let nanos = [self.0.time_unix_nano, self.0.observed_time_unix_nano]
            .into_iter()
            .find(|nanos| *nanos > 0);
        let stated = self.text("event.timestamp").and_then(|time| time.parse().ok());
        Some(Reported {
            agent: "codex",
            session: session.map(String::from).or_else(|| self.word("conversation.id"))?,
            is_subscription: self.text("auth_mode").is_some_and(|mode| mode.starts_with("Chatgpt")),
            time: nanos
                .and_then(|nanos| Timestamp::from_nanosecond(nanos.into()).ok())
                .or(stated)
                .unwrap_or_else(Timestamp::now),
            call_id: first(&["call_id", "target_item_id", "item.id"]),
            tool,
            told,
        })
    }

    /// `None` if it is missing or impossible, as on the twin event that only times the stream.
    fn usage(&self) -> Option<Usage> {
        let count = |name: &str| self.count(&format!("{name}_token_count"));
        let [cache_read, cache_write, reasoning] =
            ["cached", "cache_write", "reasoning"].map(|name| count(name).unwrap_or(0));
        let input =
            count("input").filter(|input| *input > 0)?.checked_sub(cache_read + cache_write)?;
        Some(Usage {
            input,
            cache_read,
            cache_write,
            output: count("output")?,
            reasoning,
            ..Usage::default()
        })
    }

    fn value(&self, key: &str) -> Option<&Value> {
        self.0.attributes.iter().find(|pair| pair.key == key)?.value.as_ref()?.value.as_ref()
    }

    fn text(&self, key: &str) -> Option<&str> {
        if let Value::StringValue(text) = self.value(key)? { Some(text) } else { None }
    }

    fn word(&self, key: &str) -> Option<String> {
        match self.value(key)? {
            Value::StringValue(text) => {
                Some(label(text)).filter(|word| word == text && !word.is_empty())
            }
            Value::IntValue(number) => Some(number.to_string()),
            Value::BoolValue(truth) => Some(truth.to_string()),
            _ => None,
        }
    }

    fn count(&self, key: &str) -> Option<u64> {
        self.word(key)?.parse().ok().filter(|count| *count < 1 << 40)
    }
}
