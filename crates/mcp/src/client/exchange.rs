//! One request from a client, from its arrival to its answer.

use std::sync::{Arc, Mutex, OnceLock};

use axum::http::HeaderMap;
use parchin::{Call, Caller, Json};
use tokio_util::sync::CancellationToken;

use super::{Client, Identity, Outbox};
use crate::era::{self, Hello};
use crate::lock;
use crate::wire::{Message, Object, Raw, Reply};

const MAX_LACKING: usize = 1_024;

pub(crate) struct Exchange {
    pub client: Arc<Client>,
    pub caller: Caller,
    pub hello: Arc<Hello>,
    pub method: String,
    pub session: String,
    /// Whether neither the host nor the request has named that session.
    lacks_session: bool,
    pub meta: Object,
    /// The headers that it came with, if it is a modern one over HTTP.
    pub headers: Option<HeaderMap>,
    /// The headers that repeat its judged arguments, for a modern server over HTTP.
    pub mirrored: OnceLock<HeaderMap>,
    /// What the request is for, which a modern client's later rounds must repeat.
    pub subject: Option<[u8; 32]>,
    pub cancelled: CancellationToken,
    /// `None` between rounds, and once the request is answered.
    round: Mutex<Option<Round>>,
}

/// The message that an answer is owed to. A modern client sends a new one after each question.
#[derive(Clone)]
pub(crate) struct Round {
    /// Over HTTP, each round of a modern request comes from a client of its own.
    pub client: Arc<Client>,
    pub id: Raw,
    pub outbox: Outbox,
    pub progress_token: Option<Raw>,
}

impl Exchange {
    /// An exchange with no round yet.
    pub fn new(
        client: &Arc<Client>,
        identity: &Identity,
        hello: Arc<Hello>,
        method: &str,
        meta: Object,
    ) -> Self {
        Self {
            client: Arc::clone(client),
            hello,
            method: method.into(),
            caller: identity.caller.clone(),
            session: identity.session.of(&meta),
            lacks_session: matches!(&identity.session, super::Session::Implicit(_))
                && meta.get::<String>("sessionId").is_none(),
            headers: identity.headers.clone(),
            mirrored: OnceLock::new(),
            meta,
            subject: None,
            cancelled: client.gone.child_token(),
            round: Mutex::default(),
        }
    }

    pub fn begin(&self, round: Round) {
        lock(&round.client.running).insert(round.id.get().into(), self.cancelled.clone());
        *lock(&self.round) = Some(round);
    }

    pub fn round(&self) -> Option<Round> {
        lock(&self.round).clone()
    }

    /// A call to `tool` by this client, in this session.
    pub fn call(&self, tool: String, args: Json) -> Call {
        let id = ["callId", "claudecode/toolUseId"].into_iter().find_map(|key| self.meta.get(key));
        let via = parchin_core::Via::new(parchin_core::Door::Gateway, id);
        Call {
            via: Some(parchin_core::Via { lacks_session: self.lacks_session, ..via }),
            caller: self.caller.clone(),
            traceparent: self.meta.get("traceparent"),
            ..Call::new(&self.session, tool, args)
        }
    }

    /// Answers the current round, unless the client has cancelled it.
    pub fn answer(&self, reply: Reply) {
        let Some(Round { client, id, outbox, .. }) = lock(&self.round).take() else { return };
        if lock(&client.running).remove(id.get()).is_none() && self.cancelled.is_cancelled() {
            return;
        }
        let reply = match self.hello.is_modern() {
            true => reply
                .map(|result| era::modernise(&self.method, result))
                .map_err(era::modernise_failure),
            false => reply,
        };
        outbox(Message::Response { id, reply });
    }

    /// Notes that the request is refused because the caller's token lacks `scope`.
    pub fn lacks(&self, scope: &str) {
        if let Some(Round { client, id, .. }) = self.round() {
            let mut lacking = lock(&client.lacking);
            // Those of a batch, or of a client that has hung up, are never taken.
            if lacking.len() >= MAX_LACKING {
                lacking.clear();
            }
            lacking.insert(id.get().into(), scope.into());
        }
    }

    /// Sends a notification about this request.
    pub fn notify(&self, method: &str, mut params: Object) {
        let Some(round) = self.round() else { return };
        if method == "notifications/progress" {
            let Some(token) = &round.progress_token else { return };
            params.set("progressToken", token);
        }
        (round.outbox)(Message::notification(method, params));
    }
}
