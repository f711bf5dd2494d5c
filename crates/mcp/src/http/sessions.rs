//! The sessions of legacy clients.
//!
//! An id is no credential: to another caller it names nothing. Sessions live in this process, and a
//! client whose session is gone is told 404, which makes it start another.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use parchin::Caller;
use parchin_http::header_text;
use tokio::sync::mpsc::{self, Receiver};
use tokio_util::sync::CancellationToken;

use super::reply::{self, BACKLOG, Refusal, Until};
use crate::client::{Client, Identity};
use crate::wire::Message;
use crate::{Gateway, headers, lock};

const IDLE: Duration = Duration::from_secs(3_600);
/// Many clients never end their sessions, so a caller's oldest idle one makes room for a new one.
const MAX_PER_CALLER: usize = 512;
const MAX_SESSIONS: usize = 16_384;

/// By caller and id, so that one caller's sessions lie together.
#[derive(Default)]
pub(super) struct Sessions(Mutex<BTreeMap<(String, String), Arc<Session>>>);

pub(super) struct Session {
    pub client: Arc<Client>,
    used: Mutex<Instant>,
    /// The messages that belong to no request. An open stream holds the lock.
    unprompted: Arc<tokio::sync::Mutex<Receiver<Message>>>,
    /// Ends that stream, when the client opens another.
    stream: Mutex<CancellationToken>,
}

impl Sessions {
    /// A new session, and the header that names it.
    pub fn open(
        self: &Arc<Self>,
        gateway: &Arc<Gateway>,
        identity: &Identity,
    ) -> Result<((HeaderName, HeaderValue), Arc<Session>), Refusal> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(parchin::Error::from)?;
        let id = blake3::Hash::from(random).to_string();
        let (sender, unprompted) = mpsc::channel(BACKLOG);
        let outbox = Arc::new(move |message| drop(sender.try_send(message)));
        let session = Arc::new(Session {
            client: Client::new(identity.caller.clone(), identity.session.clone(), outbox),
            used: Mutex::new(Instant::now()),
            unprompted: Arc::new(unprompted.into()),
            stream: Mutex::default(),
        });
        let full =
            || Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many sessions are open; end some");
        let mut all = lock(&self.0);
        let caller = &identity.caller.name;
        let own =
            all.range((caller.clone(), String::new())..).take_while(|(key, _)| key.0 == *caller);
        let own = own.map(|(_, other)| other).filter(|other| other.is_open());
        if all.len() >= MAX_SESSIONS || own.clone().count() >= MAX_PER_CALLER {
            let oldest =
                own.filter(|other| !other.is_busy()).min_by_key(|other| *lock(&other.used));
            oldest.ok_or_else(full)?.client.gone.cancel();
        }
        let header = (HeaderName::from_static(headers::SESSION), id.parse().map_err(|_| full())?);
        let key = (caller.clone(), id);
        all.insert(key.clone(), Arc::clone(&session));
        let (sessions, gateway, watched) =
            (Arc::clone(self), Arc::clone(gateway), Arc::clone(&session));
        tokio::spawn(async move {
            watched.client.gone.run_until_cancelled(watched.idle()).await;
            watched.client.gone.cancel();
            lock(&sessions.0).remove(&key);
            gateway.forget(&watched.client).await;
        });
        Ok((header, session))
    }

    /// The caller's session that the headers name.
    pub fn find(&self, caller: &Caller, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        let unnamed = "send `initialize` first, and then its `Mcp-Session-Id` with each request";
        let id = header_text(headers, headers::SESSION);
        let id = id.ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, unnamed))?;
        let key = (caller.name.clone(), id.to_owned());
        let session = lock(&self.0).get(&key).filter(|session| session.is_open()).cloned();
        let unknown = || {
            Refusal::new(StatusCode::NOT_FOUND, "the session has ended; send `initialize` again")
        };
        session.inspect(|session| *lock(&session.used) = Instant::now()).ok_or_else(unknown)
    }
}

impl Session {
    /// The stream of messages that belong to no request, in place of any earlier one.
    pub async fn stream(&self, until: Until) -> Response {
        let ended = self.client.gone.child_token();
        std::mem::replace(&mut *lock(&self.stream), ended.clone()).cancel();
        let unprompted = Arc::clone(&self.unprompted).lock_owned().await;
        let messages = futures_util::stream::unfold(unprompted, async |mut unprompted| {
            Some((unprompted.recv().await?, unprompted))
        });
        reply::events(
            messages,
            Some(Box::pin(async move { _ = ended.run_until_cancelled(until).await })),
        )
    }

    fn is_open(&self) -> bool {
        !self.client.gone.is_cancelled()
    }

    fn is_busy(&self) -> bool {
        self.unprompted.try_lock().is_err() || self.client.is_busy()
    }

    async fn idle(&self) {
        while lock(&self.used).elapsed() < IDLE {
            tokio::time::sleep(IDLE / 60).await;
            if self.is_busy() {
                *lock(&self.used) = Instant::now();
            }
        }
    }
}
