//! Sending spans to a collector.
//!
//! The exporter follows the log from a task of its own, so a collector that is slow or dead costs
//! a request nothing, and gets what it missed when it is back.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, any_value,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{
    self as otlp, ResourceSpans, ScopeSpans, Status, span, status,
};
use parchin::Store;
use parchin::model::{Span, SpanKind};
use parchin_http::cause;
use prost::Message;
use reqwest::Url;
use serde_json::Value;
use tokio::task::block_in_place;

use crate::upstream::{client, secret};
use crate::{SetupError, variable};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause when the log has nothing new, and the longest after a failure.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// An OTLP/HTTP collector.
pub struct Collector {
    url: Url,
    headers: HeaderMap,
    client: reqwest::Client,
}

/// Why a collector did not take some spans.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// It may take them later.
    #[error("the collector did not take the spans: {0}")]
    Later(String),
    /// It never will.
    #[error("the collector rejected the spans with {0}")]
    Rejected(StatusCode),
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
    pub async fn send(&self, spans: &[Span]) -> Result<(), ExportError> {
        if spans.is_empty() {
            return Ok(());
        }
        let request =
            self.client.post(self.url.clone()).headers(self.headers.clone()).timeout(TIMEOUT);
        let reply = request
            .body(encode(spans))
            .send()
            .await
            .map_err(|error| ExportError::Later(cause(error)))?;
        match reply.status() {
            status if status.is_success() => Ok(()),
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => {
                Err(ExportError::Rejected(status))
            }
            status => Err(ExportError::Later(status.to_string())),
        }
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
                match self.catch_up(&store).await {
                    Ok(()) => pause = PAUSES.0,
                    Err(error) => {
                        if pause == PAUSES.0 {
                            eprintln!("parchin: {error}. It will be tried again");
                        }
                        pause = (pause * 2).min(PAUSES.1);
                    }
                }
                tokio::time::sleep(pause).await;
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
                sent => sent?,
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
    let nanos = |time: jiff::Timestamp| time.as_nanosecond().try_into().unwrap_or(0);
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
