//! The model proxy inside a library's process: Python's own, or TypeScript's `parchin check`.
//!
//! One port serves every session. A client's base URL holds its session and the address that it had
//! before, so nothing is kept for each client. The port outlives the threads that serve it, which
//! lets a process stop those for a fork without its clients losing their address.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::map_request;
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parchin::model::{GuardedTools, Reported, Told};
use parchin::{Caller, Guard, Policy};
use parchin_core::policy::Provider;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::agents::Port;
use crate::wire::Reply;
use crate::{AgentProxy, SetupError, connections, variable};

/// How long closing waits for requests under way.
const CLOSING: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(2);
/// How the part of a path that describes a client starts.
const CLIENT: &str = "c-";

/// A port, and the threads that serve it.
pub struct LibraryProxy {
    port: Port,
    tools: Arc<GuardedTools>,
    /// Only the last can be taking requests. The others are finishing theirs.
    servers: Vec<Server>,
}

/// One model client of the application.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ModelClient {
    /// The session that its requests are in.
    pub session: String,
    /// Whose SDK it is.
    pub api: ClientApi,
    /// The base URL that it had. With none, its requests go to the policy's provider.
    pub upstream: Option<String>,
}

/// The two ways to write a base URL.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientApi {
    /// It includes the version.
    #[default]
    OpenAi,
    /// The SDK adds the version.
    Anthropic,
}

/// What the door is told about a request from a library's client.
#[derive(Clone)]
pub(crate) struct LibraryRequest {
    pub client: ModelClient,
    pub tools: Arc<GuardedTools>,
}

struct Server {
    /// Dropping it stops new requests.
    accepting: Option<oneshot::Sender<()>>,
    /// Dropping it cuts off those under way.
    running: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl LibraryProxy {
    /// Starts serving. Calls to `tools` are left to the library.
    pub fn start(guard: &Arc<Guard>, tools: Arc<GuardedTools>) -> Result<Self, SetupError> {
        let mut this = Self { port: Port::open(guard.store())?, tools, servers: Vec::new() };
        this.serve(guard).map(|()| this)
    }

    /// The root of the proxy for `client`. OpenAI's base URL is that and `/v1`.
    pub fn url(&self, guard: &Guard, mut client: ModelClient) -> Result<String, SetupError> {
        // A client that is capped again moves to the new session, and is not charged in both.
        if let Some(earlier) = client.upstream.as_deref().and_then(ModelClient::in_url) {
            client.upstream = earlier.upstream;
        }
        if let Some(url) = client.proxy_of_run() {
            return Ok(url);
        }
        // An address that will be refused is better reported now than with the first request.
        client
            .provider(&guard.policy_for(&Caller::local().session_key(&client.session))?.policy)?;
        let described = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(client).to_string());
        Ok(format!("{}/{CLIENT}{described}", self.port.base))
    }

    /// Puts new requests to `guard`. Those under way end under the guard that they began with.
    pub fn serve(&mut self, guard: &Arc<Guard>) -> Result<(), SetupError> {
        self.pause(Duration::ZERO);
        let agents = AgentProxy::with(guard, None, false, None)?;
        let (app, listener) = (self.router(&agents), self.port.listener.try_clone()?);
        let ((accepting, stop), (running, cut)) = (oneshot::channel(), oneshot::channel());
        let (started, has_started) = mpsc::channel();
        // A runtime cannot be dropped without waiting, so it belongs to a thread of its own.
        let thread = std::thread::Builder::new().name("parchin-proxy".into()).spawn(move || {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            let built = builder.worker_threads(2).thread_name("parchin-proxy").enable_all().build();
            let outcome = built.and_then(|runtime| {
                runtime.block_on(async {
                    let listener = tokio::net::TcpListener::from_std(listener)?;
                    let _ = started.send(Ok(()));
                    tokio::select! {
                        () = serve_out(&agents, listener, app, stop) => Ok(()),
                        _ = cut => Ok(()),
                    }
                })
            });
            let _ = started.send(outcome);
        })?;
        has_started.recv().map_err(std::io::Error::other)??;
        self.servers.push(Server { accepting: Some(accepting), running, thread });
        Ok(())
    }

    /// Whether it is taking requests.
    pub fn is_serving(&self) -> bool {
        self.servers.last().is_some_and(|server| server.accepting.is_some())
    }

    /// Makes new requests wait for the next [`LibraryProxy::serve`]. True if those under way have ended
    /// within `patience`, so that no thread is left and the store is let go. Otherwise they go on.
    pub fn pause(&mut self, patience: Duration) -> bool {
        let start = Instant::now();
        self.servers.iter_mut().for_each(|server| server.accepting = None);
        loop {
            for ended in self.servers.extract_if(.., |server| server.thread.is_finished()) {
                let _ = ended.thread.join();
            }
            if self.servers.is_empty() || start.elapsed() >= patience {
                return self.servers.is_empty();
            }
            std::thread::sleep(POLL);
        }
    }

    /// Ends its threads and closes the port. A request that is cut off is charged its whole hold.
    pub fn close(mut self) {
        self.pause(CLOSING);
        for Server { running, thread, .. } in self.servers {
            drop(running);
            let _ = thread.join();
        }
    }

    fn router(&self, agents: &AgentProxy) -> Router {
        let tools = Arc::clone(&self.tools);
        let describe = map_request(move |mut request: Request| {
            let client = ModelClient::in_url(request.uri().path()).ok_or(StatusCode::NOT_FOUND);
            std::future::ready(client.map(|client| {
                let tools = Arc::clone(&tools);
                request.extensions_mut().insert(LibraryRequest { client, tools });
                request
            }))
        });
        agents.router_under(&format!("{}/{{client}}", self.port.path)).layer(describe)
    }
}

/// Serves until `stop`, and then until every request is settled.
async fn serve_out(
    agents: &AgentProxy,
    listener: tokio::net::TcpListener,
    app: Router,
    stop: oneshot::Receiver<()>,
) {
    connections::serve(listener, app, async { _ = stop.await }, Duration::MAX).await;
    // A request whose client has hung up has no connection, and still holds the proxy.
    while Arc::strong_count(&agents.proxy) > 1 {
        tokio::time::sleep(POLL).await;
    }
    agents.export_spans().await;
}

impl ModelClient {
    /// The client that a URL or a path of such a proxy describes.
    fn in_url(url: &str) -> Option<Self> {
        let described = url.split('/').find_map(|part| part.strip_prefix(CLIENT))?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(described).ok()?).ok()
    }

    /// The proxy of `parchin run`, if that already charges this client's requests to its session.
    fn proxy_of_run(&self) -> Option<String> {
        let url = variable("", "PARCHIN_URL").ok()?;
        let goes_there = self.upstream.as_ref().is_none_or(|own| own.starts_with(&url));
        (goes_there && variable("", "PARCHIN_SESSION").ok()? == self.session).then_some(url)
    }

    /// The name and the settings of the provider at its own address, if it has one. Its key is its own.
    pub(crate) fn provider(
        &self,
        policy: &Policy,
    ) -> Result<Option<(String, Provider)>, SetupError> {
        let Some(upstream) = &self.upstream else { return Ok(None) };
        let (vendor, version) = match self.api {
            ClientApi::OpenAi => ("openai", ""),
            ClientApi::Anthropic => ("anthropic", "/v1"),
        };
        if !Provider::is_valid(vendor, upstream) {
            return Err(SetupError::Address);
        }
        let base_url = format!("{}{version}", upstream.trim_end_matches('/'));
        let is_there = |it: &Provider| {
            it.base_url == base_url || it.base_url.strip_suffix("/v1") == Some(&base_url)
        };
        let mut there: Vec<_> = policy.providers.iter().filter(|it| is_there(it.1)).collect();
        there.sort_by_key(|it| it.0 != vendor);
        // What the policy says of another address, such as that it is free, must not cover this one.
        let usual = policy.providers.get_key_value(vendor);
        let usual = usual.filter(|it| it.1.is_default(vendor) && !it.1.free);
        let (name, written) = there.first().copied().or(usual).ok_or(SetupError::UnknownAddress)?;
        Ok(Some((name.clone(), Provider { base_url, api_key_env: None, ..written.clone() })))
    }
}

/// Adds a reply that the Agents SDK's trace has seen to the ledger, unless the proxy has done so.
pub fn record_reply(guard: &Guard, session: &str, reply: Reply) -> parchin::Result<()> {
    let Reply { id, model: Some(model), bill: Ok(bill), .. } = reply else { return Ok(()) };
    let reported = Reported {
        agent: "openai-agents",
        session: session.into(),
        is_subscription: false,
        time: jiff::Timestamp::now(),
        tool: None,
        call_id: id,
        told: Told::Response { model, usage: bill.usage() },
    };
    guard.record_telemetry(&Caller::local(), &[reported])
}
