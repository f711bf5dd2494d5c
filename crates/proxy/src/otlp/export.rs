//! Sending spans to a collector.
//!
//! The exporter follows the log from a task of its own, so a collector that is slow or dead costs
//! a request nothing, and gets what it missed when it is back.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, any_value,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{
    self as otlp, ResourceSpans, ScopeSpans, Status, span, status,
};
use parchin::Store;
use parchin::model::{Span, SpanKind};
use parchin_core::visible;
use parchin_http::cause;
use prost::Message;
use reqwest::Url;
use serde_json::Value;
use tokio::task::block_in_place;

use crate::retry_after::retry_after;
use crate::upstream::{client, secret};
use crate::{SetupError, variable};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause when the log has nothing new, and the longest after a failure.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// How often [`Collector::send_patiently`] asks a busy collector again.
const RETRIES: u32 = 4;
const MAX_REPLY_BYTES: usize = 64 << 10;

/// An OTLP/HTTP collector.
pub struct Collector {
    url: Url,
    headers: HeaderMap,
    client: reqwest::Client,
}

/// Why a collector did not take some spans.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// It did not answer, and may later.
    #[error("the collector did not take the spans: {0}")]
    Unreachable(String),
    /// It may take them later, perhaps after the wait that it names.
    #[error("the collector did not take the spans: {0}")]
    Busy(StatusCode, Option<Duration>),
    /// It never will.
    #[error("the collector rejected the spans with {0}")]
    Rejected(StatusCode),
}

/// The part of a request that a collector turned down. OTLP forbids sending it again.
#[derive(Debug, Default)]
pub struct Rejection {
    /// How many spans.
    pub spans: u64,
    /// Its reason, or with no spans, a warning.
    pub message: String,
}

impl Rejection {
    /// Says what the collector said, if anything.
    pub fn tell(&self) {
        match (self.spans, self.message.trim_end_matches('.')) {
            (0, "") => {}
            (0, warning) => eprintln!("parchin: the collector warns: {warning}."),
            (spans, "") => eprintln!("parchin: the collector rejected {spans} of the spans."),
            (spans, why) => {
                eprintln!("parchin: the collector rejected {spans} of the spans: {why}.")
            }
        }
    }
}

impl Collector {
    /// Records read for one request to a collector.
    pub const BATCH: u32 = 500;

    /// The collector at `endpoint`, with or without `/v1/traces`. `headers_env` names a variable
    /// with headers for it, as in `OTEL_EXPORTER_OTLP_HEADERS`.
    pub fn new(endpoint: &str, headers_env: Option<&str>) -> Result<Self, SetupError> {
        let base = endpoint.trim_end_matches('/').trim_end_matches("/v1/traces");
        let url = Url::parse(&format!("{base}/v1/traces"))
            .ok()
            .filter(|url| url.scheme().starts_with("http"));
        let url = url.ok_or(SetupError::Address)?;
        let mut headers = HeaderMap::new();
        if let Some(source) = headers_env {
            for pair in variable("traces.headers_env", source)?.split(',') {
                let pair = pair.split_once('=').and_then(|(name, value)| {
                    Some((name.trim().parse::<HeaderName>().ok()?, value))
                });
                let (name, value) = pair.ok_or_else(|| SetupError::NotAHeader(source.into()))?;
                let value = percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy();
                headers.insert(name, secret(source, &value)?);
            }
        }
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        Ok(Self { client: client(&url)?, url, headers })
    }

    /// Sends some spans.
    pub async fn send(&self, spans: &[Span]) -> Result<Rejection, ExportError> {
        if spans.is_empty() {
            return Ok(Rejection::default());
        }
        let request =
            self.client.post(self.url.clone()).headers(self.headers.clone()).timeout(TIMEOUT);
        let mut reply = request
            .body(encode(spans))
            .send()
            .await
            .map_err(|error| ExportError::Unreachable(cause(error)))?;
        let status = reply.status();
        // The specification has these tried again, and no others.
        if matches!(status.as_u16(), 429 | 502 | 503 | 504) {
            return Err(ExportError::Busy(status, retry_after(reply.headers(), Timestamp::now())));
        }
        if !status.is_success() {
            return Err(ExportError::Rejected(status));
        }
        let mut body = Vec::new();
        while body.len() < MAX_REPLY_BYTES
            && let Ok(Some(chunk)) = reply.chunk().await
        {
            body.extend(chunk);
        }
        let answer = ExportTraceServiceResponse::decode(&body[..]).unwrap_or_default();
        let partial = answer.partial_success.unwrap_or_default();
        Ok(Rejection {
            spans: partial.rejected_spans.clamp(0, spans.len() as i64) as u64,
            message: visible::line(&partial.error_message.chars().take(400).collect::<String>())
                .to_string(),
        })
    }

    /// As [`Collector::send`], but a busy collector is asked again a few times.
    pub async fn send_patiently(&self, spans: &[Span]) -> Result<Rejection, ExportError> {
        for attempt in 0..RETRIES {
            match self.send(spans).await {
                Err(ExportError::Busy(status, asked)) => {
                    let pause = asked.unwrap_or(PAUSES.0 * (1 << attempt));
                    eprintln!(
                        "parchin: the collector answered {status}. Waiting {} s.",
                        pause.as_secs()
                    );
                    tokio::time::sleep(pause).await;
                }
                sent => return sent,
            }
        }
        self.send(spans).await
    }

    /// Makes a new collector's share of the log start here.
    pub fn add_follower(&self, store: &Store) -> Result<(), SetupError> {
        Ok(store.add_follower(self.url.as_str())?)
    }

    /// A task that sends the spans of whatever is logged from now on, or since it last did.
    pub fn follow(self, store: Store) -> Result<impl Future<Output = ()>, SetupError> {
        self.add_follower(&store)?;
        Ok(async move {
            let mut pause = PAUSES.0;
            loop {
                let mut asked = Duration::ZERO;
                match self.catch_up(&store).await {
                    Ok(()) => pause = PAUSES.0,
                    Err(error) => {
                        if pause == PAUSES.0 {
                            eprintln!("parchin: {error}. It will be tried again");
                        }
                        pause = (pause * 2).min(PAUSES.1);
                        if let Some(ExportError::Busy(_, Some(wait))) = error.downcast_ref() {
                            asked = *wait;
                        }
                    }
                }
                tokio::time::sleep(pause.max(asked)).await;
            }
        })
    }

    /// Sends the spans that the collector has not taken yet.
    pub async fn catch_up(
        &self,
        store: &Store,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let (name, head) = (self.url.as_str(), block_in_place(|| store.head())?.seq);
        while block_in_place(|| store.is_behind(name, head))? {
            let Some(mut cursor) = block_in_place(|| store.take_cursor(name))? else {
                tokio::time::sleep(PAUSES.0 / 10).await;
                continue;
            };
            let (spans, last) = block_in_place(|| store.spans(None, cursor.after, Self::BATCH))?;
            match self.send(&spans).await {
                Err(error @ ExportError::Rejected(_)) => {
                    eprintln!("parchin: {error}, so they are skipped")
                }
                sent => sent?.tell(),
            }
            block_in_place(|| cursor.advance(last))?;
        }
        Ok(())
    }
}

/// The body of an OTLP/HTTP request with `spans`.
pub fn encode(spans: &[Span]) -> Vec<u8> {
    let version = env!("CARGO_PKG_VERSION");
    let attributes =
        vec![pair("service.name", &"parchin".into()), pair("service.version", &version.into())];
    let scope = InstrumentationScope {
        name: "parchin".into(),
        version: version.into(),
        ..Default::default()
    };
    let scoped = ScopeSpans {
        scope: Some(scope),
        spans: spans.iter().map(span).collect(),
        ..Default::default()
    };
    let resource = Some(Resource { attributes, ..Default::default() });
    let resource_spans =
        vec![ResourceSpans { resource, scope_spans: vec![scoped], ..Default::default() }];
    ExportTraceServiceRequest { resource_spans }.encode_to_vec()
}

fn span(span: &Span) -> otlp::Span {
    let bytes = |hex: &str| {
        u128::from_str_radix(hex, 16).unwrap_or(0).to_be_bytes()[16 - hex.len().min(32) / 2..]
            .to_vec()
    };
    let nanos = |time: Timestamp| time.as_nanosecond().try_into().unwrap_or(0);
    let kind = if span.kind == SpanKind::Client {
        span::SpanKind::Client
    } else {
        span::SpanKind::Internal
    };
    otlp::Span {
        trace_id: bytes(&span.trace_id),
        span_id: bytes(&span.span_id),
        parent_span_id: span.parent_span_id.as_deref().map(bytes).unwrap_or_default(),
        name: span.name.clone(),
        kind: kind.into(),
        start_time_unix_nano: nanos(span.start),
        end_time_unix_nano: nanos(span.end),
        attributes: span.attributes.iter().map(|(key, value)| pair(key, value)).collect(),
        status: span
            .error
            .then(|| Status { code: status::StatusCode::Error.into(), ..Default::default() }),
        ..Default::default()
    }
}

fn pair(key: &str, value: &Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(any(value)), ..Default::default() }
}

fn any(value: &Value) -> AnyValue {
    use any_value::Value::{ArrayValue as List, BoolValue, DoubleValue, IntValue, StringValue};
    let value = match value {
        Value::Bool(truth) => Some(BoolValue(*truth)),
        Value::Number(number) => number.as_i64().map(IntValue).or(number.as_f64().map(DoubleValue)),
        Value::String(text) => Some(StringValue(text.clone())),
        Value::Array(items) => Some(List(ArrayValue { values: items.iter().map(any).collect() })),
        Value::Null | Value::Object(_) => None,
    };
    AnyValue { value }
}
