//! Prometheus metrics, counted from the log when they are scraped.
//!
//! They start at zero with the server, and cover every process that shares the store.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, PoisonError};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use parchin::Store;
use parchin::model::{Span, SpanKind};
use parchin_core::money::Usd;
use serde_json::Value;

use crate::Proxy;
use crate::problem::Problem;

/// Callers choose the names of models and tools. Past this many series, new names are `other`.
const MOST_SERIES: usize = 5_000;
const BUCKETS: [f64; 11] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0, f64::INFINITY];

/// The name, type and meaning of each metric.
const FAMILIES: [(&str, &str, &str); 7] = [
    ("parchin_model_requests_total", "counter", "Model requests, by outcome."),
    ("parchin_model_tokens_total", "counter", "Tokens, by bucket."),
    ("parchin_model_cost_usd_total", "counter", "What model requests cost, in US dollars."),
    ("parchin_model_duration_seconds", "histogram", "How long model requests took."),
    ("parchin_decisions_total", "counter", "Decisions on tool calls."),
    ("parchin_result_tokens_total", "counter", "Tokens of tool results that were charged."),
    ("parchin_findings_total", "counter", "Secrets and planted instructions in tool results."),
];

pub(crate) struct Metrics {
    after: i64,
    /// By family, labels, and the place of a histogram's part.
    series: BTreeMap<(usize, String, usize), f64>,
}

pub(crate) async fn serve(
    State(proxy): State<Arc<Proxy>>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let scopes = proxy.access.token_holder(&headers, false)?.and_then(|caller| caller.scopes);
    if scopes.is_some_and(|held| !held.iter().any(|scope| scope.matches("metrics"))) {
        let message = "this token lacks the scope `metrics`";
        return Err(Problem::new(StatusCode::FORBIDDEN, "scope", message));
    }
    let text = tokio::task::block_in_place(|| {
        proxy.metrics.lock().unwrap_or_else(PoisonError::into_inner).scrape(proxy.guard.store())
    })?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

impl Metrics {
    pub fn new(after: i64) -> Self {
        Self { after, series: BTreeMap::new() }
    }

    fn scrape(&mut self, store: &Store) -> parchin::Result<String> {
        let end = store.head()?.seq;
        while self.after < end {
            let (spans, last) = store.spans(None, self.after, 500)?;
            spans.iter().for_each(|span| self.count(span));
            self.after = last;
        }
        let mut text = String::new();
        for (family, (name, kind, help)) in FAMILIES.iter().enumerate() {
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for ((_, labels, part), value) in self.series.iter().filter(|(key, _)| key.0 == family)
            {
                let _ = match (*kind, BUCKETS.get(*part)) {
                    ("counter", _) => writeln!(text, "{name}{{{labels}}} {value}"),
                    (_, Some(&f64::INFINITY)) => writeln!(
                        text,
                        "{name}_bucket{{{labels},le=\"+Inf\"}} {value}\n{name}_count{{{labels}}} {value}"
                    ),
                    (_, Some(bound)) => {
                        writeln!(text, "{name}_bucket{{{labels},le=\"{bound}\"}} {value}")
                    }
                    (_, None) => writeln!(text, "{name}_sum{{{labels}}} {value}"),
                };
            }
        }
        Ok(text)
    }

    fn count(&mut self, span: &Span) {
        let get = |key: &str| span.attributes.get(key).unwrap_or(&Value::Null);
        let word = |key: &str| get(key).as_str().unwrap_or_default();
        let number = |key: &str| get(key).as_f64().unwrap_or(0.0);
        if span.kind != SpanKind::Client {
            let tool = self.name("tool", word("gen_ai.tool.name"));
            if get("parchin.verdict").is_string() {
                let (verdict, gate) =
                    (word("parchin.verdict"), self.name("gate", word("parchin.gate")));
                self.add(4, format!("{tool},verdict=\"{verdict}\",{gate}"), 0, 1.0);
            } else if get("parchin.result.tokens").is_number() {
                self.add(5, tool.clone(), 0, number("parchin.result.tokens"));
                self.add(6, tool, 0, number("parchin.result.findings"));
            }
            return;
        }
        let provider = self.name("provider", word("gen_ai.provider.name"));
        let model = format!("{provider},{}", self.name("model", word("gen_ai.request.model")));
        let refused = *get("parchin.refused") == true;
        if get("parchin.corrects").is_null() {
            let outcome = if refused {
                "refused"
            } else if span.error {
                "error"
            } else {
                "ok"
            };
            self.add(0, format!("{model},outcome=\"{outcome}\""), 0, 1.0);
        }
        // A counter cannot go down, so a charge that may be corrected waits for that.
        if refused || *get("parchin.cost.provisional") == true {
            return;
        }
        let [input, read, written, output] = [
            "input_tokens",
            "cache_read.input_tokens",
            "cache_creation.input_tokens",
            "output_tokens",
        ]
        .map(|key| number(&format!("gen_ai.usage.{key}")));
        for (bucket, tokens) in [
            ("input", input - read - written),
            ("cache_read", read),
            ("cache_write", written),
            ("output", output),
        ] {
            self.add(1, format!("{model},bucket=\"{bucket}\""), 0, tokens);
        }
        if let Ok(usd) = word("parchin.cost.usd").parse::<Usd>() {
            self.add(
                2,
                format!("{model},basis=\"{}\"", word("parchin.cost.basis")),
                0,
                usd.to_f64(),
            );
        }
        let seconds = span.end.duration_since(span.start).as_secs_f64();
        let parts = BUCKETS.iter().map(|bound| f64::from(seconds <= *bound)).chain([seconds]);
        parts.enumerate().for_each(|(part, amount)| self.add(3, model.clone(), part, amount));
    }

    fn name(&self, label: &str, name: &str) -> String {
        let pair = format!("{label}=\"{}\"", crate::wire::label(name));
        let is_known = || self.series.keys().any(|(_, labels, _)| labels.contains(&pair));
        if self.series.len() < MOST_SERIES || is_known() {
            pair
        } else {
            format!("{label}=\"other\"")
        }
    }

    fn add(&mut self, family: usize, labels: String, part: usize, amount: f64) {
        *self.series.entry((family, labels, part)).or_default() += amount;
    }
}
