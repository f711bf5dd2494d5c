//! The Streamable HTTP transport to a server: each message is a POST, and its response holds what
//! the server has to say about it.
//!
//! A request whose stream breaks is never sent again. If a legacy server numbers its events, the
//! stream is picked up where it broke; otherwise the outcome is unknown.

mod endpoint;
mod events;
mod messages;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
pub(crate) use endpoint::Endpoint;
use events::Bookmark;
use messages::{Messages, Stop};
use parchin_core::json;
use parchin_http::read_body;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use serde_json::json;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::link::{Cause, Event, Inbox, Link};
use crate::client::PATIENCE;
use crate::wire::{Failure, Message, Object};
use crate::{era, headers, lock};

const CANCELLED: &str = "notifications/cancelled";
const INITIALIZED: &str = "notifications/initialized";
/// For greetings and notifications, which take a server no work.
const BRIEF: Duration = Duration::from_secs(20);
/// How long the first request waits for the stream on which the server may ask about it.
const STREAM_WAIT: Duration = Duration::from_millis(500);
/// The least, the usual and the longest pause before a stream is opened again.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_secs(1), Duration::from_secs(60)];
const MAX_ERROR_BYTES: usize = 1024 * 1024;

struct Transport {
    endpoint: Arc<Endpoint>,
    link: Arc<Link>,
    session: Mutex<Session>,
    /// Held while a session that the server has forgotten is replaced.
    renewal: tokio::sync::Mutex<()>,
    renewed: Notify,
}

/// What a legacy server knows us by.
#[derive(Default)]
struct Session {
    /// Its id and protocol version.
    headers: HeaderMap,
    /// The requests that would set it up again: `initialize`, and those with a lasting effect.
    greeting: Bytes,
    settings: BTreeMap<String, Bytes>,
}

/// A request on its way.
struct Request {
    id: u64,
    method: String,
    body: Bytes,
    /// `None` for a legacy one, which goes in the session.
    modern: Option<HeaderMap>,
}

/// A link to the server at `endpoint`. `tasks` is done when it has been hung up.
pub(super) fn start(endpoint: &Arc<Endpoint>, inbox: Inbox, tasks: &TaskTracker) -> Arc<Link> {
    let (link, outgoing) = Link::new(inbox);
    let transport = Arc::new(Transport {
        endpoint: Arc::clone(endpoint),
        link: Arc::clone(&link),
        session: Mutex::default(),
        renewal: tokio::sync::Mutex::default(),
        renewed: Notify::new(),
    });
    tasks.spawn(async move {
        transport.link.hang_up.run_until_cancelled(transport.dispatch(outgoing)).await;
        transport.link.close("it has been disconnected");
        let session = lock(&transport.session).headers.clone();
        if session.contains_key(headers::SESSION) {
            let nothing = Bytes::new();
            let _ = timeout(PAUSES[1], transport.endpoint.send(Method::DELETE, &session, &nothing))
                .await;
        }
    });
    link
}

impl Transport {
    async fn dispatch(self: &Arc<Self>, mut outgoing: UnboundedReceiver<Message>) {
        let mut tasks = JoinSet::new();
        let mut open = HashMap::<u64, (AbortHandle, bool)>::new();
        while let Some(message) = outgoing.recv().await {
            while let Some(done) = tasks.try_join_next() {
                done.into_iter().flatten().for_each(|id| drop(open.remove(&id)));
            }
            let (this, body) = (Arc::clone(self), Bytes::from(message.encode()));
            match message {
                Message::Request { id, method, params } => {
                    let Ok(id) = id.get().parse() else { continue };
                    let request = self.prepare(id, method, &params, body);
                    let is_modern = request.modern.is_some();
                    let task = tasks.spawn(async move { this.call(request).await });
                    open.insert(id, (task, is_modern));
                    continue;
                }
                // Nothing may overtake this.
                Message::Notification { method, .. } if method == INITIALIZED => {
                    self.tell(&body).await;
                    let (opened, is_open) = tokio::sync::oneshot::channel();
                    tasks.spawn(async move { this.listen(opened).await });
                    let _ = timeout(STREAM_WAIT, is_open).await;
                    continue;
                }
                Message::Notification { method, params } if method == CANCELLED => {
                    let Some((task, is_modern)) =
                        params.get("requestId").and_then(|id: u64| open.remove(&id))
                    else {
                        continue;
                    };
                    // To a modern server, closing the stream says it all.
                    task.abort();
                    if is_modern {
                        continue;
                    }
                }
                _ => {}
            }
            tasks.spawn(async move {
                this.tell(&body).await;
                None
            });
        }
    }

    fn prepare(&self, id: u64, method: String, params: &Object, body: Bytes) -> Request {
        let is_modern = era::version_in(params).is_some();
        let modern = is_modern.then(|| {
            let mirrored = self.link.exchange(id).and_then(|asker| asker.mirrored.get().cloned());
            let mut all = headers::standard(&method, params);
            all.extend(mirrored.unwrap_or_default());
            all
        });
        let (mut session, uri) = (lock(&self.session), params.get("uri").unwrap_or_default());
        match method.as_str() {
            "initialize" => *session = Session { greeting: body.clone(), ..Session::default() },
            "resources/subscribe" | "logging/setLevel" => {
                drop(session.settings.insert(uri, body.clone()))
            }
            "resources/unsubscribe" => drop(session.settings.remove(&uri)),
            _ => {}
        }
        Request { id, method, body, modern }
    }

    /// Sees a request through to its answer or its failure, and returns its id.
    async fn call(&self, request: Request) -> Option<u64> {
        let mut outcome = self.converse(&request).await;
        // Listening has no effect, so it alone can be repeated.
        let mut pause = PAUSES[1];
        while request.method == "subscriptions/listen" && outcome.is_err() {
            let started = Instant::now() + pause;
            sleep(pause).await;
            outcome = self.converse(&request).await;
            pause = if started.elapsed() > pause { PAUSES[1] } else { PAUSES[2].min(pause * 2) };
        }
        if let Err(event) = outcome {
            let may_be_running = matches!(event, Event::Lost(_)) && request.method != "initialize";
            self.link.end(request.id, event);
            if may_be_running && request.modern.is_none() {
                let params = Object::of(&json!({"requestId": request.id}));
                self.tell(&Message::notification(CANCELLED, params).encode().into()).await;
            }
        }
        Some(request.id)
    }

    async fn converse(&self, request: &Request) -> Result<(), Event> {
        let patience = match request.method.as_str() {
            "initialize" | "server/discover" => self.endpoint.timeout().min(BRIEF),
            "subscriptions/listen" => Duration::from_secs(24 * 3_600),
            _ => self.endpoint.timeout(),
        };
        let silent = |_| Event::Lost(format!("it timed out after {} seconds", patience.as_secs()));
        let cut = || Event::Lost("its response was cut off before the answer".into());
        let mut deadline = Instant::now() + patience;
        let response = timeout_at(deadline, self.post(request)).await.map_err(silent)??;
        let mut messages = Messages::new(response, Bookmark::default());
        loop {
            let message = match timeout_at(deadline, messages.next()).await.map_err(silent)? {
                Ok(message) => message,
                Err(Stop::Unreadable(reason)) => return Err(Event::Lost(reason)),
                Err(Stop::Ended) => {
                    let bookmark = messages.bookmark;
                    if bookmark.id.is_none() || request.modern.is_some() {
                        return Err(cut());
                    }
                    let resumed = async {
                        sleep(pause_after(&bookmark)).await;
                        self.get(bookmark).await
                    };
                    messages =
                        timeout_at(deadline, resumed).await.map_err(silent)?.map_err(|_| cut())?;
                    continue;
                }
            };
            // A server that has asked a person something is not the one that is silent.
            let asks = matches!(message, Message::Request { .. });
            deadline = Instant::now() + patience + if asks { PATIENCE } else { Duration::ZERO };
            if request.method == "initialize" {
                note_version(&mut lock(&self.session).headers, &message);
            }
            self.link.receive(message, self.link.exchange(request.id));
            if !self.link.awaits(request.id) {
                return Ok(());
            }
        }
    }

    /// A successful response to `request`.
    async fn post(&self, request: &Request) -> Result<Response, Event> {
        let mut is_first = true;
        loop {
            let known_by =
                request.modern.clone().unwrap_or_else(|| lock(&self.session).headers.clone());
            let mut response = self.send(&known_by, &request.body).await?;
            let status = response.status();
            if status.is_success() {
                if request.method == "initialize" {
                    lock(&self.session).headers = session_in(&response);
                }
                return Ok(response);
            }
            let body =
                read_body(&mut response, MAX_ERROR_BYTES).await.ok().flatten().unwrap_or_default();
            let body = String::from_utf8_lossy(&body);
            // The specification says 404, but servers made from the SDKs' examples say 400.
            let is_forgotten = status == StatusCode::NOT_FOUND
                || (status == StatusCode::BAD_REQUEST
                    && body.to_lowercase().contains("session id"));
            if is_forgotten
                && known_by.contains_key(headers::SESSION)
                && std::mem::take(&mut is_first)
            {
                self.renew(&known_by).await?;
                continue;
            }
            let mut body = json::parse(&body).unwrap_or_default();
            // A 5xx may come from a proxy in between, which cannot know what became of the call.
            let is_servers =
                body["id"] == request.id || (status.is_client_error() && status != 429);
            return Err(
                match is_servers && body["jsonrpc"] == "2.0" && body["error"]["code"].is_i64() {
                    true => Event::Answer(Err(Failure(body["error"].take()))),
                    false => endpoint::refusal(status),
                },
            );
        }
    }

    /// Starts a new session in place of `forgotten`, unless another request has done so.
    async fn renew(&self, forgotten: &HeaderMap) -> Result<(), Event> {
        let _turn = self.renewal.lock().await;
        let (greeting, settings) = match &*lock(&self.session) {
            session if session.headers != *forgotten => return Ok(()),
            session => (session.greeting.clone(), session.settings.clone()),
        };
        let failed = || {
            Event::Unserved(
                Cause::Other,
                "it has ended our session, and will not start another".into(),
            )
        };
        let greeted = async |headers: &HeaderMap, body: &Bytes| match self.send(headers, body).await
        {
            Ok(response) if response.status().is_success() => Ok(response),
            Err(event @ Event::Unserved(Cause::Login, _)) => Err(event),
            _ => Err(failed()),
        };
        let response = greeted(&HeaderMap::new(), &greeting).await?;
        let mut known_by = session_in(&response);
        let mut messages = Messages::new(response, Bookmark::default());
        while !note_version(&mut known_by, &messages.next().await.map_err(|_| failed())?) {}
        greeted(&known_by, &Message::notification(INITIALIZED, Object::default()).encode().into())
            .await?;
        for body in settings.values() {
            let _ = read_body(&mut greeted(&known_by, body).await?, MAX_ERROR_BYTES).await;
        }
        lock(&self.session).headers = known_by;
        self.renewed.notify_one();
        Ok(())
    }

    /// Keeps open the stream on which a legacy server says what belongs to no request.
    async fn listen(&self, opened: tokio::sync::oneshot::Sender<()>) -> Option<u64> {
        let (mut opened, mut bookmark, mut pause) = (Some(opened), Bookmark::default(), PAUSES[1]);
        loop {
            let stream = self.get(bookmark.clone()).await;
            drop(opened.take());
            match stream {
                Ok(mut messages) => {
                    while let Ok(message) = messages.next().await {
                        self.link.receive(message, None);
                    }
                    bookmark = messages.bookmark;
                    pause = pause_after(&bookmark).max(PAUSES[1]);
                }
                Err(Some(StatusCode::METHOD_NOT_ALLOWED)) => return None,
                Err(_) => pause = PAUSES[2].min(pause * 2),
            }
            if timeout(pause, self.renewed.notified()).await.is_ok() {
                bookmark = Bookmark::default();
            }
        }
    }

    /// Opens a stream of the session. Fails with the status, if there was one.
    async fn get(&self, bookmark: Bookmark) -> Result<Messages, Option<StatusCode>> {
        let mut headers = lock(&self.session).headers.clone();
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        let id = bookmark.id.as_deref().and_then(|id| HeaderValue::from_bytes(id).ok());
        id.into_iter().for_each(|id| drop(headers.insert("last-event-id", id)));
        let response =
            self.endpoint.send(Method::GET, &headers, &Bytes::new()).await.map_err(|_| None)?;
        let (status, messages) = (response.status(), Messages::new(response, bookmark));
        (status.is_success() && messages.is_stream()).then_some(messages).ok_or(Some(status))
    }

    /// Sends a legacy server a message that has no answer. If it is lost, a later request will fail.
    async fn tell(&self, body: &Bytes) {
        let known_by = lock(&self.session).headers.clone();
        let _ = timeout(BRIEF, self.send(&known_by, body)).await;
    }

    async fn send(&self, known_by: &HeaderMap, body: &Bytes) -> Result<Response, Event> {
        let mut headers = known_by.clone();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.endpoint.send(Method::POST, &headers, body).await
    }
}

fn pause_after(bookmark: &Bookmark) -> Duration {
    bookmark.retry.unwrap_or(PAUSES[1]).max(PAUSES[0])
}

fn session_in(response: &Response) -> HeaderMap {
    let mut known_by = HeaderMap::new();
    if let Some(id) = response.headers().get(headers::SESSION) {
        known_by.insert(headers::SESSION, id.clone());
    }
    known_by
}

/// Notes the version that the answer to `initialize` chose. False if `message` is not the answer.
fn note_version(known_by: &mut HeaderMap, message: &Message) -> bool {
    let Message::Response { reply, .. } = message else { return false };
    let result = reply.as_ref().ok().and_then(|result| Object::parse(result));
    let version =
        result.and_then(|result| result.get::<String>("protocolVersion")?.try_into().ok());
    version.into_iter().for_each(|version| drop(known_by.insert(headers::VERSION, version)));
    true
}
