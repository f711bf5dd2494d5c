//! A server behind the gateway: started on demand, and started again after it dies.

mod confined;
mod connection;
mod link;
mod pipe;
mod process;
mod remote;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use connection::Connection;
use connection::{Greeting, Ungreeted};
pub(crate) use link::{Cause, Event, Inbox, Link, Sent};
use parchin::Guard;
use parchin_core::policy::Server;
use remote::Endpoint;
use serde_json::{Map, Value};
use tokio_util::task::TaskTracker;

use crate::era::Hello;
use crate::lanes::Tenants;
use crate::lock;

/// A server that could not start is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct Upstream {
    pub server: Server,
    /// Tells this way to the server from the lanes beside it.
    pub key: String,
    pub tenants: Tenants,
    /// Set if it has a URL.
    pub endpoint: Option<Arc<Endpoint>>,
    guard: Arc<Guard>,
    /// Where it starts.
    folder: PathBuf,
    /// The folders that it may read relative paths from, the likeliest first.
    folders: Mutex<Arc<[PathBuf]>>,
    /// The client capabilities that it may know of, because the policy lets it use them.
    usable: Vec<&'static str>,
    inbox: Inbox,
    tasks: TaskTracker,
    link: Mutex<Option<Arc<Link>>>,
    connection: Mutex<Option<Arc<Connection>>>,
    /// Held while connecting. It keeps the last failure.
    attempt: tokio::sync::Mutex<Option<(Instant, String)>>,
}

impl Upstream {
    pub fn new(
        server: &Server,
        guard: &Arc<Guard>,
        inbox: Inbox,
        tasks: &TaskTracker,
        tenants: Tenants,
    ) -> Self {
        let policy = guard.policy();
        let here = std::env::current_dir().ok().filter(|_| server.from_command_line);
        let folder = here.unwrap_or_else(|| policy.folders.policy.clone());
        let is_declared = |request| policy.tool(&server.policy_name(request)).is_some();
        let usable = [
            // A remote caller's roots are folders of another machine, and a server on this one would
            // take them for folders that it may serve.
            ("roots", matches!(tenants, Tenants::Sole) || server.remote.is_some()),
            ("sampling", is_declared("sampling/createMessage")),
            ("elicitation", is_declared("elicitation/create")),
        ];
        Self {
            server: server.clone(),
            guard: Arc::clone(guard),
            folders: Mutex::new(folders(server, &folder, policy.folders.home.as_deref()).into()),
            folder,
            usable: usable.into_iter().filter_map(|(name, is)| is.then_some(name)).collect(),
            key: server.name.clone(),
            tenants,
            endpoint: server
                .remote
                .as_ref()
                .map(|remote| Arc::new(Endpoint::new(&server.name, remote, guard))),
            inbox,
            tasks: tasks.clone(),
            link: Mutex::default(),
            connection: Mutex::default(),
            attempt: tokio::sync::Mutex::default(),
        }
    }

    pub fn may_use(&self, capability: &str) -> bool {
        self.usable.contains(&capability)
    }

    pub fn name(&self) -> &str {
        &self.server.name
    }

    pub fn folders(&self) -> Arc<[PathBuf]> {
        lock(&self.folders).clone()
    }

    /// Notes the roots that a client has given the server, which it may now read paths from.
    pub fn add_roots(&self, roots: &[PathBuf]) {
        let mut folders = lock(&self.folders);
        let mut all = match self.server.relative_to_served_folder {
            true => [roots, &folders].concat(),
            false => [&folders, roots].concat(),
        };
        let mut seen = std::collections::HashSet::new();
        all.retain(|folder| seen.insert(folder.clone()));
        *folders = all.into();
    }

    /// How a client is introduced to this server.
    pub fn introduce(&self, hello: &Hello) -> Hello {
        let usable = self
            .usable
            .iter()
            .filter_map(|name| Some(((*name).to_owned(), hello.capabilities.get(name)?.clone())));
        let capabilities = Value::from(usable.collect::<Map<_, _>>());
        Hello { version: hello.version, capabilities, info: hello.info.clone() }
    }

    /// The connection, if the server is up.
    pub fn connected(&self) -> Option<Arc<Connection>> {
        lock(&self.connection).clone().filter(|connection| connection.link.is_open())
    }

    /// The connection, after starting and greeting the server if need be. `on_new` is given a
    /// connection that was just made. Fails with a message for the model.
    pub async fn connect(
        &self,
        hello: &Hello,
        on_new: impl FnOnce(&Arc<Connection>),
    ) -> Result<Arc<Connection>, String> {
        if let Some(connection) = self.connected() {
            return Ok(connection);
        }
        let mut last_failure = self.attempt.lock().await;
        if let Some(connection) = self.connected() {
            return Ok(connection);
        }
        if let Some((_, problem)) = last_failure.as_ref().filter(|f| f.0.elapsed() < RETRY_AFTER) {
            return Err(problem.clone());
        }
        let is_shared = matches!(self.tenants, Tenants::Shared(_));
        let hello = if is_shared { hello.anonymous() } else { self.introduce(hello) };
        match self.greet(&hello).await.map(Arc::new) {
            Ok(connection) => {
                *lock(&self.connection) = Some(Arc::clone(&connection));
                on_new(&connection);
                Ok(connection)
            }
            Err((cause, reason)) => {
                self.stop();
                let problem = self.unavailable(&reason);
                crate::notice(&problem);
                // A login holds at once.
                let lasts = !matches!(cause, Some(Cause::Login | Cause::Scopes(_)));
                *last_failure = lasts.then(|| (Instant::now(), problem.clone()));
                Err(problem)
            }
        }
    }

    pub fn unavailable(&self, reason: &str) -> String {
        format!("the server `{}` is not available: {reason}", self.name())
    }

    /// Starts the server's process or transport, unless it is running.
    pub fn start(&self) -> Result<Arc<Link>, String> {
        let mut link = lock(&self.link);
        if let Some(link) = link.as_ref().filter(|link| link.is_open()) {
            return Ok(Arc::clone(link));
        } else if let Some(endpoint) = &self.endpoint {
            return Ok(Arc::clone(link.insert(remote::start(
                endpoint,
                self.inbox.clone(),
                &self.tasks,
            ))));
        }
        let started =
            pipe::start(&self.guard, &self.server, &self.folder, self.inbox.clone(), &self.tasks);
        let program = self.server.command.first().map_or("", String::as_str);
        let started = started.map_err(|error| format!("cannot run `{program}`: {error}"))?;
        Ok(Arc::clone(link.insert(started)))
    }

    pub fn stop(&self) {
        lock(&self.link).take().iter().for_each(|link| link.hang_up.cancel());
    }

    /// Tries the client's own era first, so that nothing needs translating if the server has both.
    async fn greet(&self, hello: &Hello) -> Result<Connection, Ungreeted> {
        use Greeting::{Discover, Initialize, Probe};
        let start = || self.start().map_err(|reason| (None, reason));
        if hello.is_modern() {
            // Over HTTP even a legacy server answers, so there is no need to give up early.
            let how = if self.endpoint.is_some() { Discover } else { Probe };
            match Connection::open(&start()?, how, hello).await {
                Err((None | Some(Cause::Declined), _)) => {}
                settled => return settled,
            }
        }
        // A legacy server may have died of the probe, so this may start it again.
        let link = start()?;
        match Connection::open(&link, Initialize, hello).await {
            Err((Some(Cause::Declined), _)) => Connection::open(&link, Discover, hello).await,
            settled => settled,
        }
    }
}

/// A request that was under way when its lane was closed may have started the server again.
impl Drop for Upstream {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The server's working folder, and the folders named on its command line.
fn folders(server: &Server, start: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let named = server.command.iter().skip(1).filter_map(|word| {
        let word = word.split_once('=').filter(|_| word.starts_with('-')).map_or(&**word, |w| w.1);
        parchin_core::path::locate(word, start, home)
            .canonicalize()
            .ok()
            .filter(|path| path.is_dir())
    });
    let mut folders: Vec<_> = named.collect();
    if !server.relative_to_served_folder || folders.is_empty() {
        folders.retain(|folder| folder != start);
        folders.insert(0, start.to_owned());
    }
    folders
}
