//! The gateway's side of its connection to one client.

mod exchange;
mod rounds;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::HeaderMap;
pub(crate) use exchange::{Exchange, Round};
use parchin::Caller;
use parchin_core::json::to_raw;
pub(crate) use rounds::{PATIENCE, Rounds};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::era::Hello;
use crate::lock;
use crate::wire::{Failure, Message, Object, Reply};

/// Where messages for a client go.
pub(crate) type Outbox = Arc<dyn Fn(Message) + Send + Sync>;

/// The session that a client's calls belong to.
#[derive(Clone, Debug)]
pub enum Session {
    /// The one that the host named.
    Named(String),
    /// The one that the client names in each request, else this one.
    Implicit(String),
}

/// Whom one message is from. Over HTTP, a client's token and headers may differ each time.
pub(crate) struct Identity {
    pub caller: Caller,
    pub session: Session,
    /// The headers of a modern request over HTTP, which must agree with its arguments.
    pub headers: Option<HeaderMap>,
}

pub(crate) struct Client {
    /// No other client of this process has it.
    pub id: u64,
    /// Who it was at its first message.
    pub caller: Caller,
    session: Session,
    /// What a legacy client set with `logging/setLevel`.
    pub log_level: Mutex<Option<String>>,
    /// Its requests that were refused for its token's scopes, by id, each with the scope.
    lacking: Mutex<HashMap<String, String>>,
    /// For messages that belong to no request.
    pub outbox: Outbox,
    /// What a legacy client said in `initialize`.
    pub hello: Mutex<Option<Arc<Hello>>>,
    /// Its requests that we are working on, by id.
    running: Mutex<HashMap<String, CancellationToken>>,
    /// Our requests that it has not answered yet.
    waiting: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
    last_id: AtomicU64,
    /// Cancelled when the client has gone.
    pub gone: CancellationToken,
}

impl Session {
    /// The session of a request with this `_meta`, which the client writes and the model cannot.
    fn of(&self, meta: &Object) -> String {
        match self {
            Self::Named(session) => session.clone(),
            Self::Implicit(session) => meta.get("sessionId").unwrap_or_else(|| session.clone()),
        }
    }
}

impl Client {
    pub fn new(caller: Caller, session: Session, outbox: Outbox) -> Arc<Self> {
        static CLIENTS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: CLIENTS.fetch_add(1, Ordering::Relaxed),
            log_level: Mutex::default(),
            lacking: Mutex::default(),
            caller,
            session,
            outbox,
            hello: Mutex::default(),
            running: Mutex::default(),
            waiting: Mutex::default(),
            last_id: AtomicU64::default(),
            gone: CancellationToken::new(),
        })
    }

    /// Who it is, if that never changes.
    pub fn identity(&self) -> Identity {
        Identity { caller: self.caller.clone(), session: self.session.clone(), headers: None }
    }

    pub fn is_busy(&self) -> bool {
        !lock(&self.running).is_empty()
    }

    /// The scope for whose lack the request `id` was refused, if it was.
    pub fn take_lacking_scope(&self, id: &RawValue) -> Option<String> {
        lock(&self.lacking).remove(id.get())
    }

    /// Sends a legacy client a request. Dropping the future withdraws it.
    pub async fn request(&self, outbox: &Outbox, method: &str, params: Object) -> Reply {
        struct Withdrawal<'a>(&'a Client, &'a Outbox, u64);
        impl Drop for Withdrawal<'_> {
            fn drop(&mut self) {
                let Self(client, outbox, id) = *self;
                if lock(&client.waiting).remove(&id).is_some() {
                    let params = Object::of(&json!({"requestId": id}));
                    outbox(Message::notification("notifications/cancelled", params));
                }
            }
        }
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (sender, answer) = oneshot::channel();
        lock(&self.waiting).insert(id, sender);
        let _withdrawal = Withdrawal(self, outbox, id);
        outbox(Message::Request { id: to_raw(&id), method: method.into(), params });
        let answer = self.gone.run_until_cancelled(answer).await.and_then(Result::ok);
        answer.unwrap_or_else(|| Err(Failure::internal("the client has gone")))
    }

    /// Takes the client's answer to one of our requests.
    pub fn answered(&self, id: &RawValue, reply: Reply) {
        if let Some(sender) = id.get().parse().ok().and_then(|id| lock(&self.waiting).remove(&id)) {
            let _ = sender.send(reply);
        }
    }

    /// Gives up on one of the client's requests.
    pub fn cancel(&self, id: &RawValue) {
        lock(&self.running).remove(id.get()).iter().for_each(CancellationToken::cancel);
    }
}
