//! Keeping callers apart at a server.
//!
//! A legacy server does not say which call a question or a log message is about, and keeps state
//! for its client. So a remote caller gets a lane of its own to one: a session if the server has a
//! URL, and a process if it may ask the caller something. Everyone else shares one connection, on
//! which the server is told that it can ask nothing, and whatever it says unprompted is dropped
//! from the moment that a second caller has used it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::Gateway;
use crate::client::Client;
use crate::era::Hello;
use crate::listing::Route;
use crate::lock;
use crate::server::{Connection, Upstream};

/// The most lanes to one server, of which one caller may have a quarter. Past that, callers share.
const MAX_PROCESSES: usize = 32;
const MAX_SESSIONS: usize = 2_048;
/// A modern client never says that it has gone, so its lane is closed after this long.
const IDLE: Duration = Duration::from_secs(3_600);

/// Whose a connection to a server is.
pub(crate) enum Tenants {
    /// The gateway has one client.
    Sole,
    /// Anyone's. It holds the first two callers that have used it.
    Shared(Mutex<Vec<String>>),
    /// One caller's; and one client's, if that is a legacy one.
    Own(String, Option<Arc<Client>>),
}

/// The open lanes by their key, each with when it was last used.
#[derive(Default)]
pub(crate) struct Lanes(Mutex<HashMap<String, (Arc<Upstream>, Instant)>>);

impl Tenants {
    /// Whether only one caller can have caused what the server says.
    pub fn is_one(&self) -> bool {
        !matches!(self, Self::Shared(callers) if lock(callers).len() > 1)
    }

    /// Whether `client` may change the server's settings, since that affects nobody else.
    pub fn is_only(&self, client: &Arc<Client>) -> bool {
        match self {
            Self::Sole => true,
            Self::Shared(_) => false,
            Self::Own(_, owner) => owner.as_ref().is_some_and(|owner| Arc::ptr_eq(owner, client)),
        }
    }

    /// Whether `client` may hear of changes at the server.
    pub fn include(&self, client: &Client) -> bool {
        !matches!(self, Self::Own(caller, _) if *caller != client.caller.name)
    }

    fn note(&self, caller: &str) {
        if let Self::Shared(callers) = self {
            let mut callers = lock(callers);
            if callers.len() < 2 && callers.iter().all(|known| known != caller) {
                callers.push(caller.into());
            }
        }
    }
}

impl Gateway {
    /// The client's way to `upstream`, made now if need be. Fails with a message for the model.
    pub(crate) async fn connect(
        &self,
        upstream: &Arc<Upstream>,
        client: &Arc<Client>,
        hello: &Hello,
    ) -> Result<Route, String> {
        let open = async |upstream: Arc<Upstream>| {
            let renew =
                |connection: &Arc<Connection>| self.subscriptions.renew(&upstream, connection);
            let connection = upstream.connect(hello, renew).await?;
            Ok::<_, String>((upstream, connection))
        };
        let capabilities = upstream.introduce(hello).capabilities;
        let may_ask = capabilities.as_object().is_some_and(|all| !all.is_empty());
        let wants_lane = matches!(upstream.tenants, Tenants::Shared(_))
            && (may_ask || upstream.server.remote.is_some());
        // A modern server keeps nothing for its client, and puts its questions into its answers.
        if wants_lane && !(hello.is_modern() && open(Arc::clone(upstream)).await?.1.is_modern) {
            let owner = match hello.is_modern() {
                true => format!("{capabilities} {}", client.caller.name),
                false => client.id.to_string(),
            };
            let key = format!("{} {owner}", upstream.name());
            if let Some(lane) = self.lane(upstream, key, client, hello) {
                return open(lane).await;
            }
        }
        upstream.tenants.note(&client.caller.name);
        open(Arc::clone(upstream)).await
    }

    /// The policy's servers, and every lane to them.
    pub(crate) fn all_upstreams(&self) -> Vec<Arc<Upstream>> {
        let lanes = lock(&self.lanes.0);
        self.upstreams.iter().chain(lanes.values().map(|(lane, _)| lane)).cloned().collect()
    }

    fn lane(
        &self,
        shared: &Upstream,
        key: String,
        client: &Arc<Client>,
        hello: &Hello,
    ) -> Option<Arc<Upstream>> {
        let mut lanes = lock(&self.lanes.0);
        if let Some((lane, used)) = lanes.get_mut(&key) {
            *used = Instant::now();
            return Some(Arc::clone(lane));
        }
        let most = if shared.server.remote.is_some() { MAX_SESSIONS } else { MAX_PROCESSES };
        let others = lanes.values().map(|(lane, _)| lane).filter(|l| l.name() == shared.name());
        let callers = others.clone().filter(|lane| lane.tenants.include(client));
        if others.count() >= most || callers.count() >= most / 4 {
            return None;
        }
        let owner = (!hello.is_modern()).then(|| Arc::clone(client));
        let tenants = Tenants::Own(client.caller.name.clone(), owner.clone());
        let lane = Self::upstream(&self.this, |inbox| {
            let mut lane =
                Upstream::new(&shared.server, &self.guard, inbox, &self.processes, tenants);
            // All lanes to a server use the same credentials.
            (lane.key, lane.endpoint) = (key.clone(), shared.endpoint.clone());
            lane
        });
        lanes.insert(key.clone(), (Arc::clone(&lane), Instant::now()));
        tokio::spawn(self.this.upgrade()?.close_lane_later(key, owner));
        Some(lane)
    }

    async fn close_lane_later(self: Arc<Self>, key: String, owner: Option<Arc<Client>>) {
        let lane = loop {
            match &owner {
                Some(client) => client.gone.cancelled().await,
                None => tokio::time::sleep(IDLE / 12).await,
            }
            let mut lanes = lock(&self.lanes.0);
            // A request that is under way holds the lane.
            let is_idle = |(lane, used): &(_, Instant)| {
                Arc::strong_count(lane) == 1 && used.elapsed() >= IDLE
            };
            if owner.is_some() || lanes.get(&key).is_none_or(is_idle) {
                break lanes.remove(&key);
            }
        };
        self.subscriptions.forget(&key);
        lane.iter().for_each(|(lane, _)| lane.stop());
    }
}
