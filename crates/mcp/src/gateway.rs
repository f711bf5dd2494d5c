//! The gateway: taking a client's messages, and passing each to the code for its method.

use std::collections::HashSet;
use std::future::Future;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use parchin::store::Subject;
use parchin::{CallId, Guard, Json, Purpose};
use parchin_core::json::to_raw;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;

use crate::client::{Client, Exchange, Identity, Outbox, Round, Rounds};
use crate::era::{self, Hello};
use crate::lanes::{Lanes, Tenants};
use crate::listing::{MAX_DESCRIPTION_BYTES, too_wordy};
use crate::lock;
use crate::oversight::SwitchReading;
use crate::server::{Connection, Inbox, Upstream};
#[cfg(unix)]
use crate::shells::Shells;
use crate::subscriptions::Subscriptions;
use crate::wire::{Failure, Message, Object, Raw, Reply};

/// How long healthy servers are kept waiting for a slow one.
const STRAGGLER_WAIT: Duration = Duration::from_secs(3);

/// The MCP servers of a policy, offered as one, behind a guard.
pub struct Gateway {
    pub(crate) guard: Arc<Guard>,
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    pub(crate) rounds: Rounds,
    pub(crate) subscriptions: Subscriptions,
    /// The approvals for which a client is showing a form.
    pub(crate) forms: Mutex<HashSet<CallId>>,
    /// The client, if there can only ever be one. What a server says unprompted is meant for it.
    pub(crate) sole_client: OnceLock<Arc<Client>>,
    /// The clients' requests in progress.
    pub(crate) requests: TaskTracker,
    pub(crate) processes: TaskTracker,
    pub(crate) lanes: Lanes,
    #[cfg(unix)]
    pub(crate) shells: Shells,
    pub(crate) latest_reading: tokio::sync::Mutex<Option<SwitchReading>>,
    pub(crate) this: Weak<Self>,
}

impl Gateway {
    /// A gateway to the servers of the guard's policy. It needs a multi-threaded Tokio runtime.
    pub fn new(guard: Arc<Guard>) -> Arc<Self> {
        Self::with(guard, || Tenants::Sole)
    }

    /// A gateway whose connections to its servers start out with these `tenants`.
    pub(crate) fn with(guard: Arc<Guard>, tenants: fn() -> Tenants) -> Arc<Self> {
        let (policy, processes) = (guard.policy(), TaskTracker::new());
        Arc::new_cyclic(|gateway: &Weak<Self>| {
            tokio::spawn(Self::follow_policy(gateway.clone(), Arc::clone(&policy)));
            let upstreams = policy.servers.iter().map(|server| {
                Self::upstream(gateway, |inbox| {
                    Upstream::new(server, &guard, inbox, &processes, tenants())
                })
            });
            Self {
                upstreams: upstreams.collect(),
                guard,
                rounds: Rounds::default(),
                subscriptions: Subscriptions::default(),
                forms: Mutex::default(),
                sole_client: OnceLock::new(),
                requests: TaskTracker::new(),
                processes,
                lanes: Lanes::default(),
                #[cfg(unix)]
                shells: Shells::default(),
                latest_reading: None.into(),
                this: gateway.clone(),
            }
        })
    }

    /// An upstream whose messages go to `gateway`.
    pub(crate) fn upstream(
        gateway: &Weak<Self>,
        make: impl FnOnce(Inbox) -> Upstream,
    ) -> Arc<Upstream> {
        Arc::new_cyclic(|upstream: &Weak<Upstream>| {
            let (gateway, upstream) = (gateway.clone(), upstream.clone());
            make(Arc::new(move |link, message, about| {
                if let Some((gateway, upstream)) = gateway.upgrade().zip(upstream.upgrade()) {
                    gateway.receive_from_server(&upstream, link, message, about);
                }
            }))
        })
    }

    /// Starts the servers' processes now, so that they load while the client does.
    pub fn start_servers(&self) {
        // One that cannot start is tried again, and reported, when it is first needed.
        self.upstreams.iter().for_each(|upstream| drop(upstream.start()));
    }

    /// Stops the servers, and waits until they have ended.
    pub async fn stop_servers(&self) {
        self.all_upstreams().iter().for_each(|upstream| upstream.stop());
        #[cfg(unix)]
        tokio::task::block_in_place(|| self.shells.end());
        self.processes.close();
        self.processes.wait().await;
    }

    /// Takes one message from `client`. Anything said about it goes to `outbox`.
    pub(crate) fn receive(
        self: &Arc<Self>,
        client: &Arc<Client>,
        identity: &Identity,
        message: Message,
        outbox: Outbox,
    ) {
        match message {
            Message::Request { id, method, params } => {
                if let Err(failure) =
                    self.begin(client, identity, id.clone(), &method, params, outbox.clone())
                {
                    outbox(Message::Response { id, reply: Err(failure) });
                }
            }
            Message::Response { id, reply } => client.answered(&id, reply),
            Message::Notification { method, params } => match method.as_str() {
                "notifications/cancelled" => {
                    params.raw("requestId").into_iter().for_each(|id| client.cancel(id))
                }
                "notifications/roots/list_changed" => {
                    for connection in
                        self.connections(client).iter().filter(|connection| !connection.is_modern)
                    {
                        connection.link.send(Message::notification(&method, Object::default()));
                    }
                }
                _ => {}
            },
        }
    }

    fn begin(
        self: &Arc<Self>,
        client: &Arc<Client>,
        identity: &Identity,
        id: Raw,
        method: &str,
        params: Object,
        outbox: Outbox,
    ) -> Result<(), Failure> {
        let meta: Object = params.get("_meta").unwrap_or_default();
        let hello = if let Some(hello) = Hello::from_meta(&meta)? {
            Arc::new(hello)
        } else if method == "initialize" {
            self.subscriptions.add_legacy(client);
            Arc::clone(lock(&client.hello).insert(Arc::new(Hello::from_initialize(&params))))
        } else if method == "ping" {
            Arc::new(Hello::from_initialize(&params))
        } else {
            let unknown = "send `initialize` first, or the protocol version in `_meta`";
            lock(&client.hello).clone().ok_or_else(|| Failure::bad_params(unknown))?
        };
        let round = Round {
            client: Arc::clone(client),
            id,
            outbox,
            progress_token: meta.get("progressToken"),
        };
        let mut exchange = Exchange::new(client, identity, hello, method, meta);
        if exchange.hello.is_modern() {
            exchange.subject = Some(Rounds::subject(method, &params));
            if params.raw("requestState").is_some() {
                return self.rounds.resume(&exchange, round, &params);
            }
        }
        exchange.begin(round);
        let (gateway, exchange) = (Arc::clone(self), Arc::new(exchange));
        self.requests.spawn(async move {
            let reply = gateway.serve(&exchange, params).await;
            exchange.answer(reply);
        });
        Ok(())
    }

    async fn serve(self: &Arc<Self>, exchange: &Arc<Exchange>, params: Object) -> Reply {
        match (exchange.method.as_str(), exchange.hello.is_modern()) {
            ("tools/call", _) => self.call_tool(exchange, params).await,
            ("resources/read", _) => self.read_resource(exchange, params).await,
            ("prompts/get", _) => self.get_prompt(exchange, params).await,
            ("tools/list", _) => self.list_tools(exchange).await,
            ("resources/list", _) => self.list(exchange, "resources").await,
            ("resources/templates/list", _) => self.list(exchange, "resourceTemplates").await,
            ("prompts/list", _) => self.list(exchange, "prompts").await,
            ("completion/complete", _) => self.complete(exchange, params).await,
            ("initialize", false) | ("server/discover", true) => self.describe(exchange).await,
            ("subscriptions/listen", true) => self.listen(exchange, &params).await,
            ("resources/subscribe", false) => self.subscribe(exchange, &params).await,
            ("resources/unsubscribe", false) => self.unsubscribe(exchange, &params).await,
            ("logging/setLevel", false) => self.set_log_level(exchange, &params).await,
            ("ping", false) => Ok(to_raw(&json!({}))),
            (method, _) => Err(Failure::unknown_method(method)),
        }
    }

    /// Answers a client's greeting with what the servers can do between them.
    async fn describe(self: &Arc<Self>, exchange: &Arc<Exchange>) -> Reply {
        let greetings = self.gather(exchange, |_, _, connection| async { Ok(connection) }).await?;
        let mut capabilities = json!({"tools": {"listChanged": true}});
        let mut instructions = Vec::new();
        for (upstream, connection) in &greetings {
            for name in ["resources", "prompts", "logging", "completions"] {
                if connection.capability(name).is_object() && capabilities.get(name).is_none() {
                    let changes = matches!(name, "resources" | "prompts");
                    capabilities[name] =
                        if changes { json!({"listChanged": true}) } else { json!({}) };
                }
            }
            if connection.capability("resources")["subscribe"] == true {
                capabilities["resources"]["subscribe"] = true.into();
            }
            if let text @ Value::String(words) = &connection.greeting["instructions"] {
                if words.len() > MAX_DESCRIPTION_BYTES {
                    crate::notice(&too_wordy("the instructions", upstream));
                    continue;
                }
                let text =
                    self.screen(upstream, "instructions", Purpose::Guidance, text.clone())?;
                instructions.extend(text.value().as_str().map(String::from));
            }
        }
        let mut result = json!({"capabilities": capabilities});
        if exchange.hello.is_modern() {
            result["supportedVersions"] = json!([era::MODERN]);
            result["_meta"] = json!({era::SERVER_INFO: era::own_info()});
        } else {
            result["protocolVersion"] = exchange.hello.version.into();
            result["serverInfo"] = era::own_info();
        }
        if !instructions.is_empty() {
            result["instructions"] = instructions.join("\n\n").into();
        }
        Ok(to_raw(&result))
    }

    /// The open connections that serve `client` and nobody else.
    pub(crate) fn connections(&self, client: &Arc<Client>) -> Vec<Arc<Connection>> {
        let own =
            self.all_upstreams().into_iter().filter(|upstream| upstream.tenants.is_only(client));
        own.filter_map(|upstream| upstream.connected()).collect()
    }

    /// Runs `work` on every server at once, and returns what the healthy ones gave, in the policy's
    /// order. A slow one is left behind, and the caller is told to list again when it is ready. Fails
    /// only if there are servers and all of them do.
    pub(crate) async fn gather<T: Send + 'static, F: Future<Output = Result<T, String>> + Send>(
        self: &Arc<Self>,
        exchange: &Exchange,
        work: impl Fn(Arc<Self>, Arc<Upstream>, Arc<Connection>) -> F + Copy + Send + 'static,
    ) -> Result<Vec<(Arc<Upstream>, T)>, Failure> {
        let mut tasks = JoinSet::new();
        for (index, upstream) in self.upstreams.iter().cloned().enumerate() {
            let (gateway, hello) = (Arc::clone(self), Arc::clone(&exchange.hello));
            let client = Arc::clone(&exchange.client);
            tasks.spawn(async move {
                let (upstream, connection) = gateway.connect(&upstream, &client, &hello).await?;
                let result = work(gateway, Arc::clone(&upstream), connection).await;
                let result = result.map_err(|reason| upstream.unavailable(&reason));
                Ok::<_, String>((index, upstream, result.inspect_err(|why| crate::notice(why))?))
            });
        }
        let (mut results, mut problems) = (Vec::new(), Vec::new());
        let deadline = Instant::now() + STRAGGLER_WAIT;
        while let Some(Ok(result)) = match results.is_empty() {
            true => tasks.join_next().await,
            false => timeout_at(deadline, tasks.join_next()).await.unwrap_or_default(),
        } {
            result.map(|result| results.push(result)).unwrap_or_else(|why| problems.push(why));
        }
        if results.is_empty() && !problems.is_empty() {
            return Err(Failure::internal(&format!("parchin: {}", problems.join("; "))));
        }
        if !tasks.is_empty() {
            let (gateway, caller) = (Arc::clone(self), exchange.caller.name.clone());
            tokio::spawn(async move {
                if tasks.join_all().await.iter().any(Result::is_ok) {
                    gateway.subscriptions.announce_all(Some(&caller));
                }
            });
        }
        results.sort_by_key(|(index, ..)| *index);
        Ok(results.into_iter().map(|(_, upstream, result)| (upstream, result)).collect())
    }

    /// Screens something that `upstream` said outside a result. `what` names it for the log.
    pub(crate) fn screen(
        &self,
        upstream: &Upstream,
        what: &str,
        purpose: Purpose,
        content: impl Into<Json>,
    ) -> parchin::Result<Json> {
        let source = format!("{what} of the server `{}`", upstream.name());
        self.guard.screen_aside(Subject::default(), &source, purpose, content.into())
    }

    /// Like [`Self::screen`], for a whole object.
    pub(crate) fn screen_object(
        &self,
        upstream: &Upstream,
        what: &str,
        purpose: Purpose,
        raw: Raw,
    ) -> Result<Object, Failure> {
        let unreadable = |problem: String| Failure::internal(&format!("{what}: {problem}"));
        let content = Json::from_raw(raw).map_err(|error| unreadable(error.to_string()))?;
        let screened = self.screen(upstream, what, purpose, content)?.into_raw();
        Object::parse(&screened).ok_or_else(|| unreadable("not an object".into()))
    }
}

impl From<parchin::Error> for Failure {
    fn from(error: parchin::Error) -> Self {
        Self::internal(&error.to_string())
    }
}
