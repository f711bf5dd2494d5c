//! The model proxy for agents that this process starts, as `run` and `eval run` do, or that it is itself.

use std::fs::File;
use std::io;
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use parchin::agent::AGENT_MARKER;
use parchin::model::{AgentSandbox, ClientRoutes};
use parchin::{Guard, Store};
use tokio::net::TcpListener;

use crate::otlp::Collector;
use crate::{Access, Proxy, SetupError, sdks};

/// One proxy, which can listen on a port for each agent.
pub struct AgentProxy {
    /// The guard that it asks.
    pub guard: Arc<Guard>,
    /// The proxy that serves every port.
    pub proxy: Arc<Proxy>,
    access: Arc<Access>,
    collector: Option<Collector>,
}

/// A port on loopback, and the secret path that the proxy is under there.
pub(crate) struct Port {
    pub listener: std::net::TcpListener,
    pub path: String,
    /// The URL of that path.
    pub base: String,
    claim: File,
}

impl AgentProxy {
    /// `session` is that of requests that have no other.
    pub fn new(guard: &Arc<Guard>, session: &str, observe: bool) -> Result<Self, SetupError> {
        Self::with(guard, Some(session), observe, None)
    }

    pub(crate) fn with(
        guard: &Arc<Guard>,
        session: Option<&str>,
        observe: bool,
        sandbox: Option<Arc<dyn AgentSandbox>>,
    ) -> Result<Self, SetupError> {
        // An agent needs no token, since only it knows the path that the proxy is under.
        let access = Access::local(guard.store());
        let proxy = Proxy::with(
            Arc::clone(guard),
            Arc::clone(&access),
            session.map(String::from),
            Some(observe),
            sandbox,
        )?;
        let traces = &guard.policy().traces;
        let endpoint = traces.otlp_endpoint.as_ref();
        let collector =
            endpoint.map(|url| Collector::new(url, traces.headers_env.as_deref())).transpose()?;
        collector.iter().try_for_each(|collector| collector.add_follower(guard.store()))?;
        Ok(Self { guard: Arc::clone(guard), proxy, access, collector })
    }

    /// A port for one agent, the routes to serve on it, and their secret address.
    pub async fn listen(&self) -> io::Result<(TcpListener, Router, String)> {
        let Port { listener, path, base, claim } = Port::open(self.guard.store())?;
        // The claim ends with this process, as the port does.
        std::mem::forget(claim);
        Ok((TcpListener::from_std(listener)?, self.router_under(&path), base))
    }

    pub(crate) fn router_under(&self, path: &str) -> Router {
        self.access.screen(Router::new().nest(path, self.proxy.router()))
    }

    /// Says where the coding agent that it serves would have sent its requests.
    pub fn forward_for(&self, routes: ClientRoutes) {
        self.proxy.agent_routes.get_or_init(|| routes);
    }

    /// The command line `words`, with its SDKs pointed at `base`.
    pub fn command(&self, words: &[String], session: &str, base: &str) -> Command {
        let mut command = self.program(&words[0], session);
        command
            .args(&words[1..])
            .env("OPENAI_BASE_URL", format!("{base}/v1"))
            .env("ANTHROPIC_BASE_URL", base)
            .env("PARCHIN_URL", base)
            .envs(sdks::variables(&self.guard.policy(), base, self.proxy.sandbox.is_some()));
        // A custom base URL would otherwise make Claude Code send every tool's definition.
        if std::env::var_os("ENABLE_TOOL_SEARCH").is_none() {
            command.env("ENABLE_TOOL_SEARCH", "true");
        }
        command
    }

    /// The program of an agent in `session`, with no key that parchin holds. It does not know of the proxy yet.
    pub fn program(&self, program: &str, session: &str) -> Command {
        let mut command = Command::new(program);
        command.env("PARCHIN_SESSION", session).env(AGENT_MARKER, "1");
        for (name, provider) in &self.guard.policy().providers {
            // An SDK wants some key. It is not to have the one that parchin holds.
            let held = provider.api_key_env.iter().flat_map(|held| {
                [held.clone(), format!("{}_API_KEY", name.to_uppercase()), sdks::key_variable(name)]
            });
            command.envs(held.map(|variable| (variable, "held-by-parchin")));
        }
        command
    }

    /// Sends the spans of what has run to the policy's collector, if it names one.
    pub async fn export_spans(&self) {
        if let Some(collector) = &self.collector
            && let Err(error) = collector.catch_up(self.guard.store()).await
        {
            eprintln!("parchin: {error}. They are sent with the next run's.");
        }
    }
}

impl Port {
    pub fn open(store: &Store) -> io::Result<Self> {
        let path = format!("/p-{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let claim = store.claim_port(address.port(), false)?;
        Ok(Self { listener, base: format!("http://{address}{path}"), path, claim })
    }
}
