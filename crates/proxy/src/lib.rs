//! The model proxy: a door between an SDK and a model provider.
//!
//! It translates. A request is read into the pipeline's terms, changed only as the pipeline says,
//! and sent on; the reply comes back as it came, and what it used goes to the pipeline's books.
//! The same server takes an agent's OTLP logs, serves Prometheus metrics and exports spans.
//!
//! It needs tokio's multi-threaded runtime.

mod access;
mod agents;
pub mod batch;
mod body;
pub mod cache;
mod clerk;
pub mod connections;
mod door;
mod exchange;
mod judge;
mod metrics;
pub mod otlp;
mod passage;
mod probe;
mod problem;
mod prompt;
mod relay;
mod seat;
mod upstream;
pub mod wire;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

pub use access::Access;
pub use agents::AgentProxy;
use axum::Router;
use axum::routing::{any, get, post};
use parchin::Guard;
use parchin_core::policy::{Provider, ToolCalls};
pub use probe::{Probe, ProbeError, Probed};
pub use seat::Seat;

/// The proxy for the providers of one policy.
pub struct Proxy {
    guard: Arc<Guard>,
    access: Arc<Access>,
    session: Option<String>,
    upstreams: HashMap<String, Arc<upstream::Upstream>>,
    clerk: clerk::Clerk,
    metrics: Mutex<metrics::Metrics>,
}

/// Why the proxy or an exporter cannot start.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum SetupError {
    #[error("the policy's `{key}` names the variable {variable}, which is not set; set it")]
    Unset { key: String, variable: String },
    #[error(
        "{0} cannot be sent as an HTTP header; check it for line breaks and other stray characters"
    )]
    NotAHeader(String),
    #[error("the policy has no provider `{0}`; add `[providers.{0}]`")]
    NoProvider(String),
    #[error("there is no key for the provider; set {0}")]
    NoKey(String),
    #[error("that is not a web address; write it in full, from `http://` or `https://`")]
    Address,
    #[error("cannot make an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] parchin::Error),
}

impl Proxy {
    /// A proxy that reads the providers' keys from the environment. `session` is that of the local
    /// user's requests that do not carry `x-parchin-session`.
    pub fn new(
        guard: Arc<Guard>,
        access: Arc<Access>,
        session: Option<String>,
    ) -> Result<Arc<Self>, SetupError> {
        let providers = guard.policy().providers.clone();
        Self::with(guard, access, session, &providers)
    }

    /// A proxy for one agent, whose base URLs are about to be pointed at it. A vendor for which the
    /// policy names no address of its own keeps the one that the agent would have used.
    fn for_agent(
        guard: Arc<Guard>,
        access: Arc<Access>,
        session: &str,
        observe: bool,
    ) -> Result<Arc<Self>, SetupError> {
        let mut providers = guard.policy().providers.clone();
        for (name, provider) in &mut providers {
            inherit_address(name, provider);
            if observe {
                provider.tools = ToolCalls::Observe;
            }
        }
        Self::with(guard, access, Some(session.into()), &providers)
    }

    fn with(
        guard: Arc<Guard>,
        access: Arc<Access>,
        session: Option<String>,
        providers: &BTreeMap<String, Provider>,
    ) -> Result<Arc<Self>, SetupError> {
        let mut upstreams = HashMap::new();
        for (name, provider) in providers {
            upstreams.insert(name.clone(), Arc::new(upstream::Upstream::new(name, provider)?));
        }
        let metrics = Mutex::new(metrics::Metrics::new(guard.store().head()?.seq));
        guard.store().expect_traffic()?;
        let clerk = clerk::Clerk::start(Arc::clone(&guard))?;
        Ok(Arc::new(Self { guard, access, session, upstreams, clerk, metrics }))
    }

    /// Whether `provider` is taken for a script that stands in for a model.
    pub fn seems_simulated(&self, provider: &str) -> bool {
        self.upstreams.get(provider).is_some_and(|upstream| upstream.seems_simulated)
    }

    /// Its routes: `/v1/…`, `/providers/NAME/v1/…` and `/metrics`. They do their own
    /// authentication. Pass the server's whole router through [`Access::screen`].
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/metrics", get(metrics::serve))
            .route("/v1/logs", post(otlp::receive))
            .route("/v1/{*path}", any(door::enter))
            .route("/providers/{*path}", any(door::enter))
            .with_state(Arc::clone(self))
    }
}

/// Gives a vendor for which the policy names no address or key the address that its SDK would use.
fn inherit_address(name: &str, provider: &mut Provider) {
    let is_default =
        provider.base_url == format!("https://api.{name}.com/v1") && provider.api_key_env.is_none();
    if is_default && let Ok(url) = variable("", &format!("{}_BASE_URL", name.to_uppercase())) {
        let version = if name == "anthropic" { "/v1" } else { "" };
        provider.base_url = format!("{}{version}", url.trim_end_matches('/'));
    }
}

/// The value of the `variable` that the policy's `key` names.
fn variable(key: &str, variable: &str) -> Result<String, SetupError> {
    let value = std::env::var(variable).ok().map(|value| value.trim().to_owned());
    let unset = || SetupError::Unset { key: key.into(), variable: variable.into() };
    value.filter(|value| !value.is_empty()).ok_or_else(unset)
}
