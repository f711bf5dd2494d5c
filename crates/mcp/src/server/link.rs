//! One life of a connection to a server: requests out, and answers back to whoever asked.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use parchin_core::json::to_raw;
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use crate::client::Exchange;
use crate::lock;
use crate::wire::{Message, Object, Reply};

/// Takes a server's requests, and its notifications other than progress, each with the client's
/// request that it is about if the transport knows that.
pub(crate) type Inbox = Arc<dyn Fn(&Arc<Link>, Message, Option<Arc<Exchange>>) + Send + Sync>;

/// How many requests a server may make in a second, and how many progress and log messages it may
/// send. Each waits in memory for its turn, and may leave a record in the log.
const MAX_PER_SECOND: u32 = 1_000;

pub(crate) struct Link {
    outgoing: UnboundedSender<Message>,
    /// Our requests that are still open, or why the link has closed.
    open: Mutex<Result<BTreeMap<u64, Entry>, String>>,
    last_id: AtomicU64,
    inbox: Inbox,
    requests: Rate,
    notifications: Rate,
    /// Cancelled to make the transport hang up.
    pub hang_up: CancellationToken,
}

/// When the current second began, and how many messages have come in it.
struct Rate(Mutex<(Instant, u32)>);

impl Rate {
    fn new() -> Self {
        Self(Mutex::new((Instant::now(), 0)))
    }

    /// Counts a message, and says whether it is one too many.
    fn is_exceeded(&self) -> bool {
        let mut second = lock(&self.0);
        if second.0.elapsed() >= Duration::from_secs(1) {
            *second = (Instant::now(), 0);
        }
        second.1 = second.1.saturating_add(1);
        second.1 > MAX_PER_SECOND
    }
}

struct Entry {
    events: UnboundedSender<Event>,
    exchange: Option<Arc<Exchange>>,
}

/// What can happen to an open request.
pub(crate) enum Event {
    Answer(Reply),
    Progress(Object),
    /// No answer will come, for this reason, and the server may have carried the request out.
    Lost(String),
    /// It is certain that the server has not carried it out, for this reason.
    Unserved(Cause, String),
}

/// The kind of reason for which a request was not served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The server does not take such a request, and might in the other era.
    Declined,
    /// It wants a token that a person must get.
    Login,
    /// It wants a token with these scopes.
    Scopes(Vec<String>),
    Other,
}

/// A request that has been sent. Dropping it before its answer cancels it.
pub(crate) struct Sent {
    link: Arc<Link>,
    id: u64,
    events: UnboundedReceiver<Event>,
}

impl Link {
    /// A link, and the messages that its transport must deliver.
    pub fn new(inbox: Inbox) -> (Arc<Self>, UnboundedReceiver<Message>) {
        let (outgoing, to_deliver) = mpsc::unbounded_channel();
        let open = Mutex::new(Ok(BTreeMap::new()));
        let (last_id, hang_up) = (AtomicU64::default(), CancellationToken::new());
        let (requests, notifications) = (Rate::new(), Rate::new());
        (
            Arc::new(Self { outgoing, open, last_id, inbox, requests, notifications, hang_up }),
            to_deliver,
        )
    }

    pub fn is_open(&self) -> bool {
        lock(&self.open).is_ok()
    }

    pub fn send(&self, message: Message) {
        // If the transport has gone, `close` tells everyone who is waiting.
        let _ = self.outgoing.send(message);
    }

    /// Sends a request, on behalf of `exchange` if a client's request led to it. Fails, with the
    /// reason, if the link had closed and nothing was sent.
    pub fn request(
        self: &Arc<Self>,
        method: &str,
        mut params: Object,
        exchange: Option<&Arc<Exchange>>,
    ) -> Result<Sent, String> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        // Clients choose their own tokens, so two might choose the same.
        if exchange.and_then(|exchange| exchange.round()?.progress_token).is_some() {
            params.edit_meta(|meta| meta.set("progressToken", &id));
        }
        let (sender, events) = mpsc::unbounded_channel();
        let entry = Entry { events: sender, exchange: exchange.cloned() };
        lock(&self.open).as_mut().map_err(|reason| reason.clone())?.insert(id, entry);
        self.send(Message::Request { id: to_raw(&id), method: method.into(), params });
        Ok(Sent { link: Arc::clone(self), id, events })
    }

    /// The clients' requests that the server is working on, the latest first.
    pub fn exchanges(&self) -> Vec<Arc<Exchange>> {
        let open = lock(&self.open);
        open.iter()
            .flat_map(|open| open.values().rev())
            .filter_map(|e| e.exchange.clone())
            .collect()
    }

    /// The client's request behind our open request `id`.
    pub fn exchange(&self, id: u64) -> Option<Arc<Exchange>> {
        lock(&self.open).as_ref().ok()?.get(&id)?.exchange.clone()
    }

    pub fn awaits(&self, id: u64) -> bool {
        lock(&self.open).as_ref().is_ok_and(|open| open.contains_key(&id))
    }

    /// Ends our open request `id` with `event`.
    pub fn end(&self, id: u64, event: Event) {
        if let Some(entry) = self.forget(id) {
            let _ = entry.events.send(event);
        }
    }

    /// Takes a message from the transport, which may know the `exchange` on whose stream it came.
    pub fn receive(self: &Arc<Self>, message: Message, exchange: Option<Arc<Exchange>>) {
        match message {
            Message::Response { id, reply } => {
                if let Ok(id) = id.get().parse() {
                    self.end(id, Event::Answer(reply));
                }
            }
            // Neither dropping these nor answering them would stop it.
            Message::Request { .. } if self.requests.is_exceeded() => {
                self.close(&format!("it made more than {MAX_PER_SECOND} requests in a second"));
                self.hang_up.cancel();
            }
            Message::Notification { method, .. }
                if matches!(
                    method.as_str(),
                    "notifications/progress" | "notifications/message"
                ) && self.notifications.is_exceeded() => {}
            Message::Notification { method, params } if method == "notifications/progress" => {
                let (open, id) = (lock(&self.open), params.get::<u64>("progressToken"));
                if let Some(entry) = open.as_ref().ok().zip(id).and_then(|(open, id)| open.get(&id))
                {
                    let _ = entry.events.send(Event::Progress(params));
                }
            }
            other => (self.inbox)(self, other, exchange),
        }
    }

    /// Fails every open request, and all later ones, with `reason`.
    pub fn close(&self, reason: &str) {
        let open = std::mem::replace(&mut *lock(&self.open), Err(reason.into()));
        for entry in open.into_iter().flat_map(BTreeMap::into_values) {
            let _ = entry.events.send(Event::Lost(reason.into()));
        }
    }

    fn forget(&self, id: u64) -> Option<Entry> {
        lock(&self.open).as_mut().ok()?.remove(&id)
    }
}

impl Sent {
    pub async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or_else(|| Event::Lost("it has been stopped".into()))
    }

    /// Waits for the answer, ignoring progress. Fails with the reason if none will come, and with
    /// the cause if the request is known not to have been served.
    pub async fn answer(&mut self) -> Result<Reply, (Option<Cause>, String)> {
        loop {
            match self.next().await {
                Event::Answer(reply) => return Ok(reply),
                Event::Lost(reason) => return Err((None, reason)),
                Event::Unserved(cause, reason) => return Err((Some(cause), reason)),
                Event::Progress(_) => {}
            }
        }
    }

    /// Stops waiting without telling the server, which may not be ready for notifications.
    pub fn abandon(self) {
        self.link.forget(self.id);
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        if self.link.forget(self.id).is_some() {
            let params = Object::of(&json!({"requestId": self.id}));
            self.link.send(Message::notification("notifications/cancelled", params));
        }
    }
}
