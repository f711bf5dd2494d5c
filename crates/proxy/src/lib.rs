//! The model proxy: a door between an SDK and a model provider.
//!
//! It translates. A request is read into the pipeline's terms, changed only as the pipeline says,
//! and sent on; the reply comes back as it came, and what it used goes to the pipeline's budgets.
//! The same server takes an agent's OTLP logs, serves Prometheus metrics and exports spans.
//!
//! It needs tokio's multi-threaded runtime.

mod access;
mod agents;
pub mod batch;
mod body;
mod budget_writer;
pub mod cache;
mod carry_on;
pub mod connections;
mod door;
mod eval_case;
mod exchange;
mod hosted_tools;
mod library;
mod metrics;
pub mod otlp;
mod planting;
mod probe;
mod problem;
mod prompt;
mod relay;
mod reply_calls;
mod retry_after;
mod routing;
mod sandboxed;
mod sdks;
mod service;
pub mod session_logs;
mod tool_endpoints;
mod unmetered;
mod upload;
mod upstream;
pub mod wire;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub use access::Access;
pub use agents::AgentProxy;
use axum::Router;
use axum::routing::{any, get, post};
pub use eval_case::CaseTerms;
pub use library::{ClientApi, LibraryProxy, ModelClient, record_reply};
use parchin::model::{AgentSandbox, ClientRoutes};
use parchin::{Guard, Policy};
use parchin_core::policy::{Provider, ToolCalls};
pub use planting::{PlantedAttack, Planting, Reach};
pub use probe::{Probe, ProbeError, Probed};
use upstream::Upstream;

/// How many providers, over all projects and versions of their policies, keep their connections.
const MAX_UPSTREAMS: usize = 256;

/// The proxy. Each request goes to the provider that its session's policy names.
pub struct Proxy {
    guard: Arc<Guard>,
    access: Arc<Access>,
    session: Option<String>,
    /// For the proxy of one agent: whether its calls are only observed.
    observes_agent: Option<bool>,
    /// For the proxy of an agent that is in the sandbox as a whole: that sandbox.
    sandbox: Option<Arc<dyn AgentSandbox>>,
    /// For the proxy of one coding agent: where that would have sent its requests.
    agent_routes: OnceLock<ClientRoutes>,
    upstreams: Mutex<Vec<(Provider, Arc<Upstream>)>>,
    budgets: budget_writer::BudgetWriter,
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
    #[error(
        "parchin does not know where this client's requests should go; run `parchin install {0}`"
    )]
    NotInstalled(String),
    #[error("there is no key for the provider; set {0}")]
    NoKey(String),
    #[error("that is not a web address; write it in full, from `http://` or `https://`")]
    Address,
    #[error(
        "the policy has no provider at this client's base URL; add `[providers.NAME]` with that `base_url`"
    )]
    UnknownAddress,
    #[error("cannot make an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
    #[error("cannot start a thread or open a port: {0}")]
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
        Self::with(guard, access, session, None, None)
    }

    fn with(
        guard: Arc<Guard>,
        access: Arc<Access>,
        session: Option<String>,
        observes_agent: Option<bool>,
        sandbox: Option<Arc<dyn AgentSandbox>>,
    ) -> Result<Arc<Self>, SetupError> {
        let metrics = Mutex::new(metrics::Metrics::new(guard.store().head()?.seq));
        guard.store().expect_traffic()?;
        let (budgets, policy) =
            (budget_writer::BudgetWriter::start(guard.store().clone())?, guard.policy());
        let (agent_routes, upstreams) = Default::default();
        let proxy = Self {
            guard,
            access,
            session,
            observes_agent,
            sandbox,
            agent_routes,
            upstreams,
            budgets,
            metrics,
        };
        // A key that is missing is better reported now than with the first request.
        policy.providers.keys().try_for_each(|name| match proxy.upstream(&policy, name) {
            Ok(_) | Err(SetupError::NoKey(_)) => Ok(()),
            Err(error) => Err(error),
        })?;
        Ok(Arc::new(proxy))
    }

    /// The provider that `policy` calls `name`.
    fn upstream(&self, policy: &Policy, name: &str) -> Result<Arc<Upstream>, SetupError> {
        self.connect(name, self.provider(policy, name)?)
    }

    /// Its settings, with what an agent's environment adds to them.
    fn provider(&self, policy: &Policy, name: &str) -> Result<Provider, SetupError> {
        let of_sandbox = self.sandbox.as_ref().map(|_| sandboxed::provider(policy, name));
        let provider = of_sandbox.transpose()?.or_else(|| match self.observes_agent {
            Some(_) => sdks::provider(policy, name),
            None => policy.providers.get(name).cloned(),
        });
        let mut provider = provider.ok_or_else(|| SetupError::NoProvider(wire::label(name)))?;
        if self.observes_agent.is_some() {
            inherit_address(name, &mut provider);
        }
        Ok(provider)
    }

    /// A provider with these settings. Its connections are kept for the next request.
    fn connect(&self, name: &str, mut provider: Provider) -> Result<Arc<Upstream>, SetupError> {
        if self.observes_agent == Some(true) {
            provider.tools = ToolCalls::Observe;
        }
        let mut known = self.upstreams.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, upstream)) = known.iter().find(|it| it.0 == provider && it.1.name == name) {
            return Ok(Arc::clone(upstream));
        }
        let upstream = Arc::new(Upstream::new(name, &provider)?);
        known.truncate(MAX_UPSTREAMS - 1);
        known.insert(0, (provider, Arc::clone(&upstream)));
        Ok(upstream)
    }

    /// Whether `provider` is taken for a script that stands in for a model.
    pub fn seems_simulated(&self, provider: &str) -> bool {
        self.upstream(&self.guard.policy(), provider).is_ok_and(|upstream| upstream.seems_simulated)
    }

    /// Its routes: `/v1/…`, `/providers/NAME/v1/…`, `/clients/…` and `/metrics`. They do their own
    /// authentication. Pass the server's whole router through [`Access::screen`].
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/metrics", get(metrics::serve))
            .route("/v1/logs", post(otlp::receive))
            .route("/v1/{*path}", any(door::enter))
            .route("/providers/{*path}", any(door::enter))
            .route("/clients/{*path}", any(door::enter))
            .with_state(Arc::clone(self))
    }
}

/// An agent's base URLs are about to be pointed at the proxy. A vendor for which the policy names no
/// address or key keeps the address that the agent would have used.
fn inherit_address(name: &str, provider: &mut Provider) {
    if provider.is_default(name)
        && let Ok(url) = variable("", &format!("{}_BASE_URL", name.to_uppercase()))
    {
        let version = if name == "anthropic" && !url.ends_with("/v1") { "/v1" } else { "" };
        provider.base_url = format!("{}{version}", url.trim_end_matches('/'));
    }
}

/// The value of the `variable` that the policy's `key` names.
fn variable(key: &str, variable: &str) -> Result<String, SetupError> {
    let value = std::env::var(variable).ok().map(|value| value.trim().to_owned());
    let unset = || SetupError::Unset { key: key.into(), variable: variable.into() };
    value.filter(|value| !value.is_empty()).ok_or_else(unset)
}
