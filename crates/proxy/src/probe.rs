//! A request of parchin's own, to see what a provider caches. It is budgeted like any other.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header;
use parchin_core::json::MAX_BYTES;
use parchin_core::money::{Lifetime, Usage, Usd};
use parchin_http::header_text;
use serde::Serialize;
use serde_json::Value;

use crate::wire::{Api, Context, Reply};
use crate::{Proxy, door};

/// A prefix, and where to send it.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    /// The provider's name in the policy.
    pub provider: &'a str,
    /// The API.
    pub api: &'a Api,
    /// The model.
    pub model: &'a str,
    /// The text to have cached.
    pub prefix: &'a str,
    /// Whether to ask for the long lifetime.
    pub long: bool,
    /// The provider's key, if parchin does not hold it.
    pub key: Option<&'a str>,
}

/// What a probe used and cost.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "named above")]
pub struct Probed {
    pub usage: Usage,
    pub usd: Option<Usd>,
}

/// Why a probe has no usage to show.
#[derive(Debug, thiserror::Error)]
#[error("the probe failed: {0}")]
pub struct ProbeError(String);

impl Proxy {
    /// Sends the prefix with a one-word question.
    pub async fn probe(self: &Arc<Self>, probe: &Probe<'_>) -> Result<Probed, ProbeError> {
        let fail = |why: &dyn ToString| ProbeError(why.to_string());
        let uri = format!("/providers/{}/v1/{}", probe.provider, probe.api.path);
        let mut request = Request::post(uri).header(header::CONTENT_TYPE, "application/json");
        if let Some((name, version)) = probe.api.vendor.version_header {
            request = request.header(name, version);
        }
        if let Some(key) = probe.key {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", key.trim()));
        }
        let write = probe.api.cache_probe.ok_or_else(|| fail(&"this API has no prompt cache"))?;
        let body = write(probe.model, probe.prefix, probe.long, "Answer with one word: ready?");
        let request = request.body(body.to_string().into()).map_err(|error| fail(&error))?;
        let (head, body) = door::enter(State(Arc::clone(self)), request).await.into_parts();
        let body = axum::body::to_bytes(body, MAX_BYTES).await.map_err(|error| fail(&error))?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !head.status.is_success() {
            return Err(fail(&format!(
                "{}: {}",
                head.status,
                body["error"]["message"].as_str().unwrap_or("no reason was given")
            )));
        }
        let context = Context {
            tier: None,
            writes: Some(if probe.long { Lifetime::Long } else { Lifetime::Short }),
        };
        let usage = Reply::read(probe.api, &body, &context).bill.map_err(|why| fail(&why))?.usage();
        Ok(Probed {
            usage,
            usd: header_text(&head.headers, "x-parchin-cost-usd").and_then(|usd| usd.parse().ok()),
        })
    }
}
