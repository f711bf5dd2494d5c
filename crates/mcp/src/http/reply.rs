//! The response to a POST: plain JSON if the answer is all that there is to say, else a stream.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use parchin::Caller;
use parchin_core::json::to_raw;
use parchin_http::header_text;
use tokio::sync::mpsc::{self, Receiver};
use tokio::time::timeout;

use super::Door;
use crate::client::{Client, Identity, Outbox};
use crate::wire::{Failure, Message, Raw};

/// A connection that is silent for longer may be closed by a proxy on the way.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Notifications past this many are dropped while a client is not reading.
pub(super) const BACKLOG: usize = 256;

/// Done when a stream is to end.
pub(super) type Until = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A request that the door itself turns away.
pub(super) struct Refusal {
    status: StatusCode,
    failure: Failure,
    id: Option<Raw>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

/// What the gateway says about the messages of one POST.
pub(super) struct Replies {
    door: Arc<Door>,
    client: Arc<Client>,
    caller: Caller,
    messages: Receiver<Message>,
    /// How many answers are still to come.
    owed: usize,
    /// The id of a modern request, which its client cancels by hanging up.
    modern: Option<Raw>,
    can_stream: bool,
    pub is_batch: bool,
    pub until: Option<Until>,
}

impl Replies {
    /// The replies to `messages`, and the outbox that feeds them.
    pub fn new(
        door: &Arc<Door>,
        client: &Arc<Client>,
        identity: &Identity,
        messages: &[Message],
        headers: &HeaderMap,
    ) -> Result<(Self, Outbox), Refusal> {
        let ids = messages.iter().filter_map(|message| match message {
            Message::Request { id, .. } => Some(id),
            _ => None,
        });
        let owed = ids.clone().count();
        let open = door.entry.count_open(&identity.caller, owed)?;
        let accepted = header_text(headers, "accept").unwrap_or("*/*");
        let can_stream = accepted.contains("text/event-stream") || accepted.contains("*/*");
        let (sender, messages) = mpsc::channel(BACKLOG + owed);
        let elsewhere = client.outbox.clone();
        let outbox: Outbox = Arc::new(move |message| {
            // A call that goes on after its client has hung up still counts as open.
            let _ = &open;
            let spare = match message {
                Message::Response { .. } => return drop(sender.try_send(message)),
                Message::Request { .. } => 0,
                Message::Notification { .. } => BACKLOG / 8,
            };
            match can_stream && !sender.is_closed() && sender.capacity() > owed + spare {
                true => drop(sender.try_send(message)),
                false => elsewhere(message),
            }
        });
        let replies = Self {
            door: Arc::clone(door),
            client: Arc::clone(client),
            caller: identity.caller.clone(),
            messages,
            owed,
            modern: identity.headers.as_ref().and_then(|_| ids.clone().next().cloned()),
            can_stream,
            is_batch: false,
            until: None,
        };
        Ok((replies, outbox))
    }

    pub async fn respond(mut self) -> Response {
        let mut said = Vec::new();
        while self.owed > 0 {
            match timeout(KEEP_ALIVE, self.next()).await {
                Ok(Some(Message::Response { id, reply })) if !self.is_batch => {
                    let (status, challenge) = self.status(&id, reply.as_ref().err());
                    let mut response = json(status, Message::Response { id, reply }.encode());
                    response.headers_mut().extend(challenge.map(|c| (header::WWW_AUTHENTICATE, c)));
                    return response;
                }
                Ok(Some(answer @ Message::Response { .. })) => said.push(answer),
                Ok(None) if !said.is_empty() => break,
                Err(_) if !self.can_stream => {}
                other => {
                    let until = self.until.take();
                    let rest =
                        stream::unfold(self, async |mut this| Some((this.next().await?, this)));
                    let said = said.into_iter().chain(other.ok().flatten());
                    return events(stream::iter(said).chain(rest), until);
                }
            }
        }
        let answers = said.iter().map(Message::encode).collect::<Vec<_>>().join(&b',');
        match answers.is_empty() {
            true => StatusCode::ACCEPTED.into_response(),
            false => json(StatusCode::OK, [b"[", answers.as_slice(), b"]"].concat()),
        }
    }

    /// `None` after the last answer, or if the request has been cancelled and will get none.
    async fn next(&mut self) -> Option<Message> {
        self.owed.checked_sub(1)?;
        let message = self.messages.recv().await?;
        self.owed -= usize::from(matches!(message, Message::Response { .. }));
        Some(message)
    }

    fn status(&self, id: &Raw, failure: Option<&Failure>) -> (StatusCode, Option<HeaderValue>) {
        if let Some(scope) = self.client.take_lacking_scope(id) {
            let challenge = self.door.entry.insufficient(&self.caller, &scope);
            return (StatusCode::FORBIDDEN, challenge.try_into().ok());
        }
        let status = match failure.filter(|_| self.modern.is_some()).and_then(Failure::code) {
            Some(Failure::UNKNOWN_METHOD) => StatusCode::NOT_FOUND,
            Some(-32022..=Failure::HEADER_MISMATCH) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
        (status, None)
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.modern.iter().for_each(|id| self.client.cancel(id));
    }
}

/// A response of server-sent events.
pub(super) fn events(
    messages: impl Stream<Item = Message> + Send + 'static,
    until: Option<Until>,
) -> Response {
    let until = until.unwrap_or_else(|| Box::pin(std::future::pending()));
    let chunks = stream::unfold(Box::pin(messages.take_until(until)), async |mut messages| {
        let chunk = match timeout(KEEP_ALIVE, messages.next()).await {
            Ok(message) => [b"event: message\ndata: ", &*message?.encode(), b"\n\n"].concat(),
            Err(_) => b":\n\n".to_vec(),
        };
        Some((Ok::<_, Infallible>(chunk), messages))
    });
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(chunks)).into_response()
}

fn json(status: StatusCode, body: Vec<u8>) -> Response {
    let headers = [("content-type", "application/json"), ("cache-control", "no-store")];
    (status, headers, body).into_response()
}

impl Refusal {
    pub fn new(status: StatusCode, message: &str) -> Self {
        Self { status, ..Self::of(Failure::invalid(&format!("parchin: {message}"))) }
    }

    /// A bad request.
    pub fn of(failure: Failure) -> Self {
        Self { status: StatusCode::BAD_REQUEST, failure, id: None, header: None }
    }

    pub fn about(self, id: Option<Raw>) -> Self {
        Self { id, ..self }
    }

    pub fn with(self, name: HeaderName, value: &str) -> Self {
        Self { header: value.try_into().ok().map(|value| Box::new((name, value))), ..self }
    }
}

impl From<parchin::Error> for Refusal {
    fn from(error: parchin::Error) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, ..Self::of(error.into()) }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let id = self.id.unwrap_or_else(|| to_raw(&()));
        let mut response =
            json(self.status, Message::Response { id, reply: Err(self.failure) }.encode());
        response.headers_mut().extend(self.header.map(|header| *header));
        response
    }
}
